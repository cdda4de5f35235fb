/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/ordering/write_drain.h"

#include "nvme/target/core/target.h"

static struct target_thread *current_worker(const struct write_drain *drain)
{
	return &drain->target->workers[drain->visit.worker];
}

static bool must_wait(const struct write_drain *drain)
{
	list_for_each(struct target_request, write, &current_worker(drain)->writes_in_backend,
		      in_writes) {
		if (write->write_number > drain->last_write)
			break;
		if (drain->concerns(drain, write))
			return true;
	}
	return false;
}

static void arrive(struct worker_visit *visit)
{
	struct write_drain *drain = container_of(visit, struct write_drain, visit);

	drain->last_write = current_worker(drain)->writes_begun;
	if (must_wait(drain))
		list_append(&current_worker(drain)->drains, &drain->in_thread);
	else
		worker_visit_continue(visit);
}

static void finish(struct worker_visit *visit)
{
	struct write_drain *drain = container_of(visit, struct write_drain, visit);

	drain->done(drain);
}

void write_drain_start(struct write_drain *drain, struct target *target)
{
	drain->target = target;
	target_visit_workers(target, &drain->visit, arrive, drain->home, finish);
}

void write_drains_advance(struct target_thread *thread)
{
	list_for_each_safe(struct write_drain, drain, &thread->drains, in_thread) {
		if (must_wait(drain))
			continue;
		list_remove(&drain->in_thread);
		worker_visit_continue(&drain->visit);
	}
}
