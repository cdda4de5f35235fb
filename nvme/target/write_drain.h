/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Waits for writes that are in a backend, on every worker, without a lock in their way.
 *
 * A drain visits each worker in turn, and stays until the writes that it found there, and that
 * concern it, have ended. It does not stop new ones: publish what stops them first (a gate, say).
 * Every worker has seen that by the time the drain has passed.
 */
#pragma once

#include "nvme/target/internal.h"

/* Its owner keeps the workers running until `passed`, as a reference on a queue does. */
struct write_drain {
	/* On each worker, of any command that modifies data. */
	bool (*concerns)(const struct write_drain *drain, const struct target_request *write);

	/* Runs once, from `home`, and never within write_drain_start(). */
	void (*passed)(struct write_drain *drain);
	struct mailbox *home;

	/* The drain's own. */
	struct message message;
	struct list in_thread;
	struct target_thread *thread;
	uint64_t last_write;
};

/* On any thread. */
void write_drain_start(struct write_drain *drain, struct target *target);

void write_drains_advance(struct target_thread *thread);

static inline void write_drains_note_begun(struct target_thread *thread,
					   struct target_request *write)
{
	write->write_number = ++thread->writes_begun;
	list_append(&thread->writes_in_backend, &write->in_writes);
}

static inline void write_drains_note_ended(struct target_thread *thread,
					   struct target_request *write)
{
	list_remove(&write->in_writes);
	if (unlikely(!list_is_empty(&thread->drains)))
		write_drains_advance(thread);
}
