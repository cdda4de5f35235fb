/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/loop.h"

#include "nvme/support/undumped.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define MAX_EXACT_SLEEP (100 * MILLISECOND) /* a longer one is rounded up to milliseconds */

int loop_init(struct loop *loop, uint64_t spin_time, struct error *error)
{
	*loop = (struct loop){.now = clock_now(), .spin_time = spin_time, .next_timer_scan = NEVER};
	list_init(&loop->tasks);
	list_init(&loop->last_tasks);
	list_init(&loop->pollers);

	int result = mailbox_init(&loop->mailbox);

	if (result < 0)
		return error_set(error, result, "cannot create an eventfd: %s", strerror(-result));
	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	loop->mailbox_watch.fd = loop->mailbox.wake_fd;
	/* Edge-triggered, so that the eventfd never has to be read. */
	result = loop->epoll_fd < 0 ? -errno
				    : loop_watch(loop, &loop->mailbox_watch, EPOLLIN | EPOLLET);
	if (result < 0) {
		loop_destroy(loop);
		return error_set(error, result, "cannot set up epoll: %s", strerror(-result));
	}
	return 0;
}

void loop_destroy(struct loop *loop)
{
	if (loop->epoll_fd >= 0)
		close(loop->epoll_fd);
	mailbox_destroy(&loop->mailbox);
}

static int control_watch(struct loop *loop, int operation, struct loop_watch *watch,
			 uint32_t events)
{
	struct epoll_event event = {.events = events, .data.ptr = watch};

	return epoll_ctl(loop->epoll_fd, operation, watch->fd, &event) < 0 ? -errno : 0;
}

int loop_watch(struct loop *loop, struct loop_watch *watch, uint32_t events)
{
	int result = control_watch(loop, EPOLL_CTL_ADD, watch, events);

	if (result == 0 && watch->ready)
		loop->active_watches++;
	return result;
}

int loop_rewatch(struct loop *loop, struct loop_watch *watch, uint32_t events)
{
	return control_watch(loop, EPOLL_CTL_MOD, watch, events);
}

void loop_unwatch(struct loop *loop, struct loop_watch *watch)
{
	if (control_watch(loop, EPOLL_CTL_DEL, watch, 0) == 0 && watch->ready)
		loop->active_watches--;
	for (int i = 0; i < loop->event_count; i++)
		if (loop->events[i].data.ptr == watch)
			loop->events[i].data.ptr = NULL;
}

void loop_add_poller(struct loop *loop, struct loop_poller *poller)
{
	list_append(&loop->pollers, &poller->in_loop);
}

static int wait_for_events(struct loop *loop, uint64_t timeout)
{
	if (timeout && timeout <= MAX_EXACT_SLEEP && !loop->lacks_exact_sleep) {
		int count = epoll_pwait2(loop->epoll_fd, loop->events, LOOP_EVENT_BUDGET,
					 &(struct timespec){.tv_nsec = (long)timeout}, NULL);

		if (count >= 0 || errno == EINTR)
			return count;
		loop->lacks_exact_sleep =
			true; /* before Linux 5.11, or under an old seccomp filter */
	}
	return epoll_wait(loop->epoll_fd, loop->events, LOOP_EVENT_BUDGET,
			  timeout == NEVER ? -1 : (int)MIN(howmany(timeout, MILLISECOND), INT_MAX));
}

static bool serve_descriptors(struct loop *loop, uint64_t timeout)
{
	/* A sleeping thread's registers would show the last data that it copied in a core file. */
	if (timeout)
		undumped_scrub_thread();
	loop->event_count = wait_for_events(loop, timeout);
	if (timeout)
		loop->now = clock_now();

	bool any = loop->event_count > 0;

	for (int i = 0; i < loop->event_count; i++) {
		struct loop_watch *watch = loop->events[i].data.ptr;

		if (watch && watch->ready)
			watch->ready(watch, loop->events[i].events);
	}
	loop->event_count = 0;
	return any;
}

static void link_timer(struct loop_timer **link, struct loop_timer *timer)
{
	*link = timer;
	if (timer)
		timer->link = link;
}

/* Makes one heap of two, either of which may be NULL. The caller sets the root's sibling. */
static struct loop_timer *meld(struct loop_timer *one, struct loop_timer *other)
{
	if (!one || !other)
		return one ?: other;

	struct loop_timer *earlier = other->queued_for < one->queued_for ? other : one;
	struct loop_timer *later = earlier == one ? other : one;

	link_timer(&later->sibling, earlier->child);
	link_timer(&earlier->child, later);
	return earlier;
}

/* Melding in pairs first is what keeps a removal logarithmic. */
static struct loop_timer *meld_siblings(struct loop_timer *first)
{
	struct loop_timer *pairs = NULL, *root = NULL;

	while (first) {
		struct loop_timer *rest = first->sibling ? first->sibling->sibling : NULL;
		struct loop_timer *pair = meld(first, first->sibling);

		pair->sibling = pairs;
		pairs = pair;
		first = rest;
	}
	while (pairs) {
		struct loop_timer *pair = pairs;

		pairs = pair->sibling;
		root = meld(pair, root);
	}
	return root;
}

/* Its children take its place. */
static void unlink_timer(struct loop_timer *timer)
{
	struct loop_timer *children = meld_siblings(timer->child);

	if (children)
		link_timer(&children->sibling, timer->sibling);
	link_timer(timer->link, children ?: timer->sibling);
	timer->child = timer->sibling = NULL;
	timer->link = NULL;
}

void loop_timer_cancel(struct loop_timer *timer)
{
	if (timer->link)
		unlink_timer(timer);
	timer->deadline = timer->queued_for = NEVER;
}

void loop_timer_queue(struct loop *loop, struct loop_timer *timer, uint64_t deadline)
{
	loop_timer_cancel(timer);
	timer->deadline = timer->queued_for = deadline;
	link_timer(&loop->timers, meld(loop->timers, timer));
	loop->next_timer_scan = MIN(loop->next_timer_scan, deadline);
}

/* Those that are due are set aside first, so that one that arms itself waits for the next pass. */
static void run_timers(struct loop *loop)
{
	struct loop_timer *due = NULL, **end = &due;

	while (loop->timers && loop->timers->queued_for <= loop->now) {
		struct loop_timer *timer = loop->timers;

		unlink_timer(timer);
		link_timer(end, timer);
		end = &timer->sibling;
	}
	while (due) {
		struct loop_timer *timer = due;
		uint64_t deadline = timer->deadline;

		loop_timer_cancel(timer);
		if (deadline > loop->now)
			loop_timer_set(loop, timer, deadline);
		else
			timer->expired(timer);
	}
	loop->next_timer_scan = loop->timers ? loop->timers->queued_for : NEVER;
}

static bool run_tasks(struct list *tasks)
{
	struct list batch;

	if (list_is_empty(tasks))
		return false;
	list_init(&batch);
	list_move_all(&batch, tasks);
	while (!list_is_empty(&batch)) {
		struct loop_task *task = list_first(&batch, struct loop_task, in_loop);

		list_remove(&task->in_loop);
		task->run(task);
	}
	return true;
}

static uint64_t time_to_next_timer(const struct loop *loop)
{
	if (loop->next_timer_scan == NEVER)
		return NEVER;
	return loop->next_timer_scan - MIN(loop->next_timer_scan, loop->now);
}

/* `may_sleep`: the loop has been idle for its spin time. */
static enum poll_result run_pass(struct loop *loop, bool may_sleep)
{
	enum poll_result polled = mailbox_deliver(&loop->mailbox) ? POLL_WORKED : POLL_IDLE;
	bool worked = false;

	loop->may_sleep = may_sleep;
	list_for_each(struct loop_poller, poller, &loop->pollers, in_loop) {
		enum poll_result result = poller->poll(poller);

		polled = MAX(polled, result);
	}
	/* Descriptors may leave work for pollers, which the next pass finds. */
	if (may_sleep && polled == POLL_IDLE && list_is_empty(&loop->tasks) &&
	    list_is_empty(&loop->last_tasks) && !loop->stopping)
		worked = serve_descriptors(loop, time_to_next_timer(loop));
	else if (loop->active_watches)
		worked = serve_descriptors(loop, 0);
	if (loop->now >= loop->next_timer_scan)
		run_timers(loop);
	worked |= run_tasks(&loop->tasks);
	return run_tasks(&loop->last_tasks) || worked ? POLL_WORKED : polled;
}

void loop_run(struct loop *loop)
{
	uint64_t last_active = 0;

	loop->stopping = false;
	loop->now = clock_now();
	while (!loop->stopping) {
		enum poll_result result =
			run_pass(loop, loop->now - last_active >= loop->spin_time);
		uint64_t end = clock_now();

		if (result == POLL_WORKED)
			counter_add(&loop->busy_time, end - loop->now);
		if (result != POLL_IDLE)
			last_active = end;
		loop->now = end;
	}
}

void loop_stop(struct loop *loop)
{
	loop->stopping = true;
}
