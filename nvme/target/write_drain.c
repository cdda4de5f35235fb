/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/write_drain.h"

static void arrive(struct message *message);

static bool must_wait(const struct write_drain *drain)
{
	list_for_each(struct target_request, write, &drain->thread->writes_in_backend, in_writes) {
		if (write->write_number > drain->last_write)
			break;
		if (drain->concerns(drain, write))
			return true;
	}
	return false;
}

static void come_home(struct message *message)
{
	struct write_drain *drain = container_of(message, struct write_drain, message);

	drain->passed(drain);
}

static void move_on(struct write_drain *drain)
{
	struct target_thread *thread = drain->thread;

	if (thread->index + 1 == thread->target->worker_count) {
		mailbox_post(drain->home, &drain->message, come_home);
		return;
	}
	drain->thread = thread + 1;
	mailbox_post(drain->thread->mailbox, &drain->message, arrive);
}

static void arrive(struct message *message)
{
	struct write_drain *drain = container_of(message, struct write_drain, message);

	drain->last_write = drain->thread->writes_begun;
	if (must_wait(drain))
		list_append(&drain->thread->drains, &drain->in_thread);
	else
		move_on(drain);
}

void write_drain_start(struct write_drain *drain, struct target *target)
{
	drain->thread = &target->workers[0];
	mailbox_post(drain->thread->mailbox, &drain->message, arrive);
}

void write_drains_advance(struct target_thread *thread)
{
	list_for_each_safe(struct write_drain, drain, &thread->drains, in_thread) {
		if (must_wait(drain))
			continue;
		list_remove(&drain->in_thread);
		move_on(drain);
	}
}
