/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A tick looks only at the active controllers. A quiet one rests in a timer wheel, and its queues
 * report their next input. So an idle controller costs nothing, and a busy one costs its workers
 * one test of a flag.
 */
#include "nvme/target/ordering/controller_watch.h"

#include "nvme/support/clock.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#define TICK (TARGET_TICK_MS * MILLISECOND)

void watch_init(struct target *target)
{
	list_init(&target->watch.active);
	for (size_t i = 0; i < WATCH_WHEEL_SLOTS; i++)
		list_init(&target->watch.wheel[i]);
}

void watch_add(struct target_controller *controller)
{
	controller->watch.is_watched = true;
	list_init(&controller->watch.in_watch);
	watch_activate(controller);
}

void watch_remove(struct target_controller *controller)
{
	if (controller->watch.is_watched)
		list_remove(&controller->watch.in_watch);
	controller->watch.is_watched = false;
}

void watch_stay_active(struct target_controller *controller)
{
	controller->watch.has_asked_for_reports = false;
}

void watch_activate(struct target_controller *controller)
{
	if (!controller->watch.is_watched)
		return;
	list_remove(&controller->watch.in_watch);
	list_append(&controller->subsystem->target->watch.active, &controller->watch.in_watch);
	watch_stay_active(controller);
}

static void ask_for_reports(struct target_controller *controller)
{
	atomic_store(&controller->admin_queue->reports_input, true);
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller)
		atomic_store(&queue->reports_input, true);
	controller->watch.has_asked_for_reports = true;
}

void watch_rest(struct target_controller *controller, uint64_t deadline)
{
	struct target *target = controller->subsystem->target;
	struct controller_watch_entry *entry = &controller->watch;

	/* Workers use no barrier, so input can cross the request. The next tick finds that. */
	if (!entry->has_asked_for_reports) {
		ask_for_reports(controller);
		return;
	}
	entry->due_tick = deadline / TICK;
	if (entry->due_tick <= target->watch.last_tick)
		return;
	list_remove(&entry->in_watch);
	if (deadline != NEVER)
		list_append(&target->watch.wheel[entry->due_tick % WATCH_WHEEL_SLOTS],
			    &entry->in_watch);
}

void watch_expire(struct target *target)
{
	struct controller_watch *watch = &target->watch;
	uint64_t tick = target->now / TICK;

	for (uint64_t ago = MIN(tick - watch->last_tick, WATCH_WHEEL_SLOTS); ago--;) {
		struct list *slot = &watch->wheel[(tick - ago) % WATCH_WHEEL_SLOTS];

		list_for_each_safe(struct target_controller, controller, slot, watch.in_watch) {
			if (controller->watch.due_tick <= tick)
				watch_activate(controller);
		}
	}
	watch->last_tick = tick;
}

void watch_report(const struct target_queue *queue)
{
	_Atomic(struct target_controller *) *reported = &queue->target->watch.reported;
	struct controller_watch_entry *entry = &queue->controller->watch;

	if (atomic_exchange(&entry->is_reported, true))
		return;

	struct target_controller *first = atomic_load(reported);

	do
		entry->next_reported = first;
	while (!atomic_compare_exchange_weak(reported, &first, queue->controller));
}

void watch_collect_reports(struct target *target, void (*each)(struct target_controller *))
{
	struct target_controller *next = atomic_exchange(&target->watch.reported, NULL);

	while (next) {
		struct target_controller *controller = next;

		next = controller->watch.next_reported;
		atomic_store(&controller->watch.is_reported, false);
		watch_activate(controller);
		if (controller->watch.is_watched)
			each(controller);
	}
}
