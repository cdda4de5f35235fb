/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "daemon/upgrade/part.h"

/* From the hosts down to the storage. It ends with NULL. */
extern const struct upgrade_part *const upgrade_parts[];
