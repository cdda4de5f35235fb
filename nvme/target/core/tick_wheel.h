/* SPDX-License-Identifier: BSD-3-Clause */
/* Says which controllers a tick must look at, so that it does not touch the quiet ones at all. */
#pragma once

#include "nvmfx/list.h"

#define TICK_WHEEL_SLOTS 16

struct target;
struct target_controller;

struct tick_wheel {
	struct list due, slots[TICK_WHEEL_SLOTS];
	uint64_t last_tick; /* whose slot has been emptied */
};

void tick_wheel_init(struct tick_wheel *wheel);

/* Has the next tick look at the controller, unless it has ended. */
void controller_tick_soon(struct target_controller *controller);

/* For a sign of life that Keep Alive must count. */
void controller_note_heard(struct target_controller *controller);

/* Calls `look` for each controller that is due. It returns when that one is due again. */
void tick_wheel_turn(struct target *target, uint64_t (*look)(struct target_controller *controller));
