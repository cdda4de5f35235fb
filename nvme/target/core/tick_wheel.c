/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/tick_wheel.h"

#include "nvme/support/clock.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#define TICK (TARGET_TICK_MS * MILLISECOND)

void tick_wheel_init(struct tick_wheel *wheel)
{
	list_init(&wheel->due);
	for (size_t i = 0; i < TICK_WHEEL_SLOTS; i++)
		list_init(&wheel->slots[i]);
}

void controller_tick_soon(struct target_controller *controller)
{
	if (controller->ended)
		return;
	list_remove(&controller->in_ticks);
	list_append(&controller->subsystem->target->ticks.due, &controller->in_ticks);
}

void controller_note_heard(struct target_controller *controller)
{
	controller->heard_from_host = true;
	controller_tick_soon(controller);
}

void tick_wheel_turn(struct target *target, uint64_t (*look)(struct target_controller *controller))
{
	struct tick_wheel *wheel = &target->ticks;
	uint64_t tick = target->now / TICK;
	struct list due;

	list_init(&due);
	list_move_all(&due, &wheel->due);
	for (uint64_t ago = MIN(tick - wheel->last_tick, TICK_WHEEL_SLOTS); ago--;)
		list_move_all(&due, &wheel->slots[(tick - ago) % TICK_WHEEL_SLOTS]);
	wheel->last_tick = tick;
	while (!list_is_empty(&due)) {
		struct target_controller *controller =
			container_of(list_take_first(&due), struct target_controller, in_ticks);
		uint64_t next = look(controller) / TICK;

		/* Rounded down, or a whole turn early, a look only comes too soon. */
		if (!controller->ended && !list_is_linked(&controller->in_ticks))
			list_append(next <= tick ? &wheel->due
						 : &wheel->slots[next % TICK_WHEEL_SLOTS],
				    &controller->in_ticks);
	}
}
