/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/feed.h"

#include "daemon/steer/steering.h"

#include <errno.h>

/* Bounds the time that one read takes from the control loop. */
#define BATCH_SIZE (256 * KIB)

static void free_if_unused(struct rpc_feed *feed)
{
	if (feed->caller || !feed->is_quiet)
		return;
	feed_destroy(&feed->records);
	feed->operations->free(feed);
}

static void note_quiet(struct worker_visit *visit)
{
	struct rpc_feed *feed = container_of(visit, struct rpc_feed, visit);

	rpc_service_release(feed->service);
	feed->is_quiet = true;
	free_if_unused(feed);
}

static int set_up(struct rpc_feed *feed, size_t ring_size, struct error *error)
{
	const struct flows *flows = &server_steering(feed->service->server)->flows;

	if (!feed->caller || !flows->worker_count)
		return error_set(
			error, -EINVAL,
			"only a client of a running daemon's control socket can call this");
	if (feed->caller->feed)
		return error_set(error, -EBUSY,
				 "this connection has a feed already; read that to its end, or use "
				 "another connection");
	if (feed_init(&feed->records, flows->worker_count, ring_size) < 0)
		return error_set(error, -ENOMEM, "out of memory for the workers' rings");
	for (unsigned i = 0; i < flows->worker_count; i++)
		feed->mailboxes[i] = &flows->workers[i].loop.mailbox;
	feed->visit = (struct worker_visit){.workers = feed->mailboxes,
					    .worker_count = flows->worker_count,
					    .home = &flows->control->loop.mailbox,
					    .run = worker_visit_continue,
					    .done = note_quiet};
	return 0;
}

bool rpc_feed_open(struct rpc_call *call, struct rpc_feed *feed,
		   const struct rpc_feed_operations *operations, size_t ring_size)
{
	struct error error;

	*feed = (struct rpc_feed){.operations = operations,
				  .service = call->service,
				  .caller = call->service->caller};
	if (set_up(feed, ring_size, &error) < 0) {
		rpc_fail(call, error.code, "%s", error.text);
		return false;
	}
	feed->caller->feed = feed;
	return true;
}

void rpc_feed_end(struct rpc_feed *feed, const char *reason)
{
	if (feed->end_reason)
		return;
	feed->end_reason = reason;
	feed->operations->stop(feed);
	rpc_service_hold(feed->service);
	worker_visit_start(&feed->visit);
}

void rpc_feed_read(struct rpc_feed *feed, json_object *result)
{
	json_set_number(result, "dropped", feed_dropped(&feed->records));
	feed_begin_batch(&feed->records, BATCH_SIZE);
	feed->operations->describe(feed, result);
	feed_end_batch(&feed->records);

	bool has_ended = rpc_feed_is_exhausted(feed);

	json_set_flag(result, "more", !feed->records.batch_room);
	json_set_text(result, "ended", has_ended ? feed->end_reason : NULL);
	if (has_ended)
		rpc_feed_abandon(feed->caller);
}

void rpc_feed_abandon(struct rpc_caller *caller)
{
	struct rpc_feed *feed = caller->feed;

	if (!feed)
		return;
	rpc_feed_end(feed, "its client has gone");
	caller->feed = NULL;
	feed->caller = NULL;
	free_if_unused(feed);
}
