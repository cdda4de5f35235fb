/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/parts.h"

const struct upgrade_part *const upgrade_parts[] = {
	NULL,
};
