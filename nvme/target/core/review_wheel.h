/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker's timer wheel of the queues whose requests wait for a time. A wake-up looks only at the
 * queues that are due, however many wait. There is at most one for each tick, so that the answers
 * to a connection's commands leave together.
 */
#pragma once

#include "nvme/support/clock.h"
#include "nvmfx/list.h"

#define REVIEW_TICK MILLISECOND
#define REVIEW_WHEEL_SLOTS 64

struct target_queue;
struct target_thread;

struct review_wheel {
	struct list due, slots[REVIEW_WHEEL_SLOTS];
	uint64_t last_tick; /* whose slot has been emptied */
};

void review_wheel_init(struct review_wheel *wheel);

/*
 * Has the queue reviewed at the first tick from `deadline` on, unless its cancellable waits have
 * ended by then. A deadline that is a whole turn of the wheel away may bring the review early.
 */
void queue_review_by(struct target_queue *queue, uint64_t deadline);

/* For the worker's alarm. Calls `review`, under a reference, for each queue that is due. */
void thread_review_due(struct target_thread *thread, void (*review)(struct target_queue *queue));
