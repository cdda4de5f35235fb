/* SPDX-License-Identifier: BSD-3-Clause */
/* Reasons for keeping a flow on its socket are static strings. These are the ones with a name. */
#pragma once

#include "nvme/support/error.h"

/* Returns a string that lasts as long as the daemon, and the same one for the same text. */
const char *reason_format(const char *format, ...) PRINTF_LIKE(1);
