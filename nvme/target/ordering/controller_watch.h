/* SPDX-License-Identifier: BSD-3-Clause */
/* Which controllers a tick must look at for stale_controller.c. For the control thread. */
#pragma once

#include "nvme/target/core/queue.h"

struct target;
struct target_controller;

void watch_init(struct target *target);

/* From `add` until `remove`, a controller is either active or resting. It starts active. */
void watch_add(struct target_controller *controller);
void watch_remove(struct target_controller *controller);
void watch_activate(struct target_controller *controller);

/* For a tick that finds an active controller quiet. It rests until `deadline`, or its next input.
 */
void watch_rest(struct target_controller *controller, uint64_t deadline);

/* For a tick that does not. */
void watch_stay_active(struct target_controller *controller);

/* Activates those whose deadline falls in this tick. */
void watch_expire(struct target *target);

/* Activates those that have been reported, and calls `each` for them. */
void watch_collect_reports(struct target *target, void (*each)(struct target_controller *));

/* On the queue's thread. The report must be collected before the controller is freed. */
void watch_report(const struct target_queue *queue);

/* On the queue's thread, when its `arrivals` or `input_pauses` may have changed. */
static inline void watch_note_input(struct target_queue *queue)
{
	if (unlikely(atomic_load_explicit(&queue->reports_input, memory_order_relaxed))) {
		atomic_store(&queue->reports_input, false);
		watch_report(queue);
	}
}
