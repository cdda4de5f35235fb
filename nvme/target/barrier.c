/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/barrier.h"

static void arrive(struct message *message);

static bool must_wait(const struct write_barrier *barrier)
{
	list_for_each(struct target_request, write, &barrier->thread->writes_in_backend,
		      in_writes) {
		if (write->write_number > barrier->last_write)
			break;
		if (barrier->concerns(barrier, write))
			return true;
	}
	return false;
}

static void come_home(struct message *message)
{
	struct write_barrier *barrier = container_of(message, struct write_barrier, message);

	barrier->passed(barrier);
}

static void move_on(struct write_barrier *barrier)
{
	struct target_thread *thread = barrier->thread;

	if (thread->index + 1 == thread->target->worker_count) {
		mailbox_post(barrier->home, &barrier->message, come_home);
		return;
	}
	barrier->thread = thread + 1;
	mailbox_post(barrier->thread->mailbox, &barrier->message, arrive);
}

static void arrive(struct message *message)
{
	struct write_barrier *barrier = container_of(message, struct write_barrier, message);

	barrier->last_write = barrier->thread->writes_begun;
	if (must_wait(barrier))
		list_append(&barrier->thread->barriers, &barrier->in_thread);
	else
		move_on(barrier);
}

void write_barrier_start(struct write_barrier *barrier, struct target *target)
{
	barrier->thread = &target->workers[0];
	mailbox_post(barrier->thread->mailbox, &barrier->message, arrive);
}

void write_barriers_advance(struct target_thread *thread)
{
	list_for_each_safe(struct write_barrier, barrier, &thread->barriers, in_thread) {
		if (must_wait(barrier))
			continue;
		list_remove(&barrier->in_thread);
		move_on(barrier);
	}
}
