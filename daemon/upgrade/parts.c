/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/parts.h"

#include "daemon/upgrade/hosts.h"

const struct upgrade_part *const upgrade_parts[] = {
	&hosts_part,
	NULL,
};
