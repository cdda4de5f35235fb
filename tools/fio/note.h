/* SPDX-License-Identifier: BSD-3-Clause */
/* Remarks on settings that have no effect. */
#pragma once

#include "nvmfx/util.h"

#define ENGINE_NAME "nvmfx"

/* Prints on standard error, unless another job of this process has printed the same. */
void note_once(const char *format, ...) PRINTF_LIKE(1);
