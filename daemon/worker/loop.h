/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One thread's event loop. Each pass delivers messages, runs the pollers, serves descriptors and
 * timers, and then runs the tasks that those scheduled. It sleeps when nothing is left to do.
 * Only posting to its mailbox is safe from another thread.
 */
#pragma once

#include "nvme/support/clock.h"
#include "nvme/support/error.h"
#include "nvme/support/mailbox.h"
#include "nvmfx/list.h"

#include <sys/epoll.h>

#define LOOP_EVENT_BUDGET 64

struct loop_watch {
	int fd;
	void (*ready)(struct loop_watch *watch, uint32_t events); /* NULL only wakes the loop */
};

/*
 * Fires once. A sleeping loop is late by the kernel's timer slack of 50 us, or by up to a
 * millisecond after a long sleep. Timers are in a pairing heap, so those that are not due cost
 * nothing. One that is put off, as on every I/O, keeps its place until that comes up.
 */
struct loop_timer {
	uint64_t deadline;
	uint64_t queued_for; /* its key in the heap: at most `deadline`, and NEVER outside */
	struct loop_timer *child, *sibling;
	struct loop_timer **link; /* the pointer to it, or NULL */
	void (*expired)(struct loop_timer *timer);
};

/* Runs once at the end of the pass, however often it was scheduled, which batches work. */
struct loop_task {
	struct list in_loop;
	void (*run)(struct loop_task *task);
};

enum poll_result {
	POLL_IDLE,
	POLL_WAITING, /* nothing yet, and nothing will announce it: the loop must not sleep */
	POLL_WORKED,
};

/* Runs in every pass. */
struct loop_poller {
	struct list in_loop;
	enum poll_result (*poll)(struct loop_poller *poller);
};

struct loop {
	_Alignas(CACHE_LINE) struct mailbox mailbox;
	_Alignas(CACHE_LINE) uint64_t now; /* read once a pass */
	uint64_t spin_time;	  /* how long to keep polling after the last work; may be NEVER */
	uint64_t next_timer_scan; /* no timer is due before this */
	counter_t busy_time;	  /* in passes that did work */
	bool stopping;
	bool lacks_exact_sleep;
	bool may_sleep; /* after this pass, if the pollers are idle: they must arm their wake-ups */
	int epoll_fd;
	unsigned active_watches; /* those with a callback */
	struct loop_timer *timers;
	struct list tasks, last_tasks, pollers;
	struct loop_watch mailbox_watch;
	struct epoll_event events[LOOP_EVENT_BUDGET];
	int event_count;
};

int loop_init(struct loop *loop, uint64_t spin_time, struct error *error);
void loop_destroy(struct loop *loop);

/* Runs until loop_stop(), and may then be run again. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);

/* `events` are epoll's. After loop_unwatch() the watch may be freed, even from a callback. */
int loop_watch(struct loop *loop, struct loop_watch *watch, uint32_t events);
int loop_rewatch(struct loop *loop, struct loop_watch *watch, uint32_t events);
void loop_unwatch(struct loop *loop, struct loop_watch *watch);

void loop_add_poller(struct loop *loop, struct loop_poller *poller);

static inline void loop_timer_init(struct loop_timer *timer, void (*expired)(struct loop_timer *))
{
	*timer = (struct loop_timer){.deadline = NEVER, .queued_for = NEVER, .expired = expired};
}

void loop_timer_cancel(struct loop_timer *timer);

/* The slow part of loop_timer_set(). */
void loop_timer_queue(struct loop *loop, struct loop_timer *timer, uint64_t deadline);

/* Arms the timer, or moves it if it is armed. */
static inline void loop_timer_set(struct loop *loop, struct loop_timer *timer, uint64_t deadline)
{
	timer->deadline = deadline;
	if (unlikely(deadline < timer->queued_for))
		loop_timer_queue(loop, timer, deadline);
}

static inline void loop_task_init(struct loop_task *task, void (*run)(struct loop_task *))
{
	list_init(&task->in_loop);
	task->run = run;
}

/* A task that is scheduled by a task runs in the next pass. */
static inline void loop_task_schedule(struct loop *loop, struct loop_task *task)
{
	if (!list_is_linked(&task->in_loop))
		list_append(&loop->tasks, &task->in_loop);
}

/* Runs after all the other tasks of this pass, so it can batch what they have left for it. */
static inline void loop_task_schedule_last(struct loop *loop, struct loop_task *task)
{
	if (!list_is_linked(&task->in_loop))
		list_append(&loop->last_tasks, &task->in_loop);
}

static inline void loop_task_cancel(struct loop_task *task)
{
	list_remove(&task->in_loop);
}
