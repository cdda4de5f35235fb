/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/feed.h"

#include "nvme/support/clock.h"

#include <signal.h>

#define POLL_INTERVAL (10 * MILLISECOND)

static volatile sig_atomic_t is_interrupted;

static void note_signal(int number)
{
	(void)number;
	is_interrupted = true;
}

void feed_catch_signals(void)
{
	static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};
	const struct sigaction once = {.sa_handler = note_signal,
				       .sa_flags = SA_RESETHAND | SA_RESTART};

	for (size_t i = 0; i < ARRAY_SIZE(stopping); i++) {
		struct sigaction before;

		/* nohup asks for SIGHUP to be ignored. */
		if (sigaction(stopping[i], NULL, &before) == 0 &&
		    (stopping[i] != SIGHUP || before.sa_handler != SIG_IGN))
			sigaction(stopping[i], &once, NULL);
	}
}

int feed_follow(struct rpc_client *client, feed_batch_handler *handle, void *context,
		struct error *error)
{
	bool wants_stop = false;

	feed_catch_signals();
	for (;;) {
		json_object *params = json_object_new_object(), *batch = NULL;

		json_set_flag(params, "stop", wants_stop || is_interrupted);
		if (rpc_client_call(client, "nvmfx_read_feed", params, &batch, error) < 0)
			return error->code;

		int result = handle(context, batch, error);
		bool has_ended = json_get(batch, "ended"), has_more = json_get_flag(batch, "more");

		json_object_put(batch);
		if (result < 0 || has_ended)
			return MIN(result, 0);
		wants_stop |= result == FEED_STOP;
		if (!has_more)
			nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL}, NULL);
	}
}
