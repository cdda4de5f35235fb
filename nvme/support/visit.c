/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/visit.h"

static void run_on_worker(struct message *message)
{
	struct worker_visit *visit = container_of(message, struct worker_visit, message);

	visit->run(visit);
}

static void finish_at_home(struct message *message)
{
	struct worker_visit *visit = container_of(message, struct worker_visit, message);

	visit->done(visit);
}

void worker_visit_repeat(struct worker_visit *visit)
{
	mailbox_post(visit->workers[visit->worker], &visit->message, run_on_worker);
}

void worker_visit_start(struct worker_visit *visit)
{
	visit->worker = 0;
	worker_visit_repeat(visit);
}

void worker_visit_continue(struct worker_visit *visit)
{
	if (++visit->worker < visit->worker_count)
		worker_visit_repeat(visit);
	else
		mailbox_post(visit->home, &visit->message, finish_at_home);
}
