/* SPDX-License-Identifier: BSD-3-Clause */
/* A subsystem with ANA on the fake transport, which the input changes as an operator would. */
#pragma once

#include "tests/fuzz/support/draw.h"

#define STAGE_SUBSYSTEM FAKE_SUBSYSTEM "-ana"
#define STAGE_HOSTS 3
#define STAGE_PORTS 2

extern struct stage {
	struct target_subsystem *subsystem; /* NULL from the moment that its deletion starts */
	struct target_address addresses[STAGE_PORTS];
	struct slow_bdev *disks[DRAWN_NAMESPACES]; /* by NSID - 1 */
	unsigned changes_under_way;
} stage;

extern const char *const stage_hosts[STAGE_HOSTS];

/* After fake_setup(). */
void stage_set_up(void);
void stage_reconfigure(void);
