/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/review_wheel.h"

#include "nvme/target/core/queue.h"
#include "nvme/target/core/thread.h"

void review_wheel_init(struct review_wheel *wheel)
{
	list_init(&wheel->due);
	for (size_t i = 0; i < REVIEW_WHEEL_SLOTS; i++)
		list_init(&wheel->slots[i]);
}

static struct list *slot_of(struct review_wheel *wheel, uint64_t tick)
{
	return &wheel->slots[tick % REVIEW_WHEEL_SLOTS];
}

static void wake_by(struct target_thread *thread, uint64_t tick)
{
	if (tick * REVIEW_TICK >= thread->alarm_at)
		return;
	thread->alarm_at = tick * REVIEW_TICK;
	thread->set_alarm(thread->alarm_context, thread->alarm_at);
}

void queue_review_by(struct target_queue *queue, uint64_t deadline)
{
	struct review_wheel *wheel = &queue->thread->reviews;
	uint64_t tick = howmany(deadline, REVIEW_TICK);

	if (list_is_linked(&queue->in_reviews) && queue->review_tick <= tick)
		return;
	queue->review_tick = tick;
	list_remove(&queue->in_reviews);
	list_append(tick <= wheel->last_tick ? &wheel->due : slot_of(wheel, tick),
		    &queue->in_reviews);
	wake_by(queue->thread, tick);
}

void thread_review_due(struct target_thread *thread, void (*review)(struct target_queue *queue))
{
	struct review_wheel *wheel = &thread->reviews;
	uint64_t tick = MAX(*thread->clock.pass_time / REVIEW_TICK, wheel->last_tick);
	struct list due;

	list_init(&due);
	list_move_all(&due, &wheel->due);
	for (uint64_t ago = MIN(tick - wheel->last_tick, REVIEW_WHEEL_SLOTS); ago--;)
		list_move_all(&due, slot_of(wheel, tick - ago));
	wheel->last_tick = tick;
	thread->alarm_at = NEVER;
	while (!list_is_empty(&due)) {
		struct target_queue *queue =
			container_of(list_take_first(&due), struct target_queue, in_reviews);

		queue_take_reference(queue);
		review(queue);
		queue_drop_reference(queue);
	}
	for (uint64_t next = tick + 1; next <= tick + REVIEW_WHEEL_SLOTS; next++) {
		if (!list_is_empty(slot_of(wheel, next))) {
			wake_by(thread, next);
			return;
		}
	}
}
