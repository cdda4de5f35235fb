/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/background.h"

#include "nvme/support/log.h"

#include <string.h>

static void join_and_finish(struct message *message)
{
	struct rpc_background *background = container_of(message, struct rpc_background, work_done);

	pthread_join(background->thread, NULL);
	background->finish(background->call, background->call->state);
}

static void *run(void *argument)
{
	struct rpc_background *background = argument;

	background->work(background->call->state);
	mailbox_post(background->mailbox, &background->work_done, join_and_finish);
	return NULL;
}

void rpc_run_in_background(struct rpc_call *call, struct rpc_background *background,
			   void (*work)(void *state),
			   void (*finish)(struct rpc_call *call, void *state))
{
	*background = (struct rpc_background){
		.call = call,
		.work = work,
		.finish = finish,
		.mailbox = &server_loop(call->service->server)->mailbox,
	};

	if (!call->service->may_block) {
		int cause = pthread_create(&background->thread, NULL, run, background);

		if (cause == 0)
			return;
		/* Blocking is better than failing, which would leave a device half deleted. */
		log_warning("cannot start a thread: %s; admin commands wait while a device is busy",
			    strerror(cause));
	}
	work(call->state);
	finish(call, call->state);
}
