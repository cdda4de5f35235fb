/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Waits for writes that are in a backend, on every worker, without putting a lock in their way.
 *
 * A drain visits each worker in turn, and stays until the writes that it found there, and that
 * concern it, have ended. It does not stop new ones, so publish what stops them first, such as a
 * namespace's flag. Every worker has seen that by the time the drain is done.
 */
#pragma once

#include "nvme/target/core/request.h"
#include "nvme/target/core/thread.h"

struct target;

/* On any thread. The owner keeps the workers running until `done`, as a queue reference does. */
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
