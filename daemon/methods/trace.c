/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The method behind `steerctl trace`: a feed of every command of one flow. The flow may move, so
 * each worker gets an observer.
 */
#include "daemon/methods/methods.h"
#include "daemon/rpc/commands.h"
#include "daemon/rpc/feed.h"
#include "daemon/steer/steering.h"
#include "daemon/transport/timing.h"
#include "nvme/target/core/target.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define RING_SIZE MIB /* about 10,000 commands */
#define MAX_TRACES 16

struct trace_tap {
	struct command_observer observer;
	struct trace *trace;
	struct worker *worker;
	struct message attach, detach;
};

struct trace {
	struct rpc_feed feed;
	const struct flows *flows;
	uint64_t flow_id;
	struct trace_tap taps[]; /* one for each worker */
};

static unsigned trace_count;

static struct trace *from_feed(struct rpc_feed *feed)
{
	return container_of(feed, struct trace, feed);
}

/* On the workers. */

static void add_record(struct command_observer *observer, const struct target_queue *queue,
		       const struct command_record *record)
{
	const struct trace_tap *tap = container_of(observer, struct trace_tap, observer);
	struct feed *records = &tap->trace->feed.records;
	struct command_record *copy = feed_reserve(records, tap->worker->index, sizeof(*copy));

	(void)queue;
	if (!copy)
		return;
	*copy = *record;
	feed_commit(records, tap->worker->index);
}

static void add_if_answered(struct command_observer *observer, const struct target_queue *queue,
			    const struct command_record *record)
{
	if (queue->flow_id == observer->flow_id && record->outcome == COMMAND_ANSWERED)
		add_record(observer, queue, record);
}

static void attach(struct message *message)
{
	struct trace_tap *tap = container_of(message, struct trace_tap, attach);

	list_append(&tap->worker->observers, &tap->observer.in_worker);
}

static void detach(struct message *message)
{
	struct trace_tap *tap = container_of(message, struct trace_tap, detach);

	list_remove(&tap->observer.in_worker);
	/* The last answers would otherwise be lost, for want of their ACKs. */
	tap->observer.observe = add_if_answered;
	transport_report_in_progress(tap->worker, &tap->observer);
}

/* On the control thread. */

static void describe(struct rpc_feed *feed, json_object *result)
{
	const struct trace *trace = from_feed(feed);
	json_object *commands = json_set(result, "commands", json_object_new_array());
	uint64_t offset = rpc_wall_clock_offset();
	const struct feed_record *record;

	while ((record = feed_next(&feed->records)))
		json_append(commands, rpc_describe_command(
					      (const struct command_record *)record->bytes,
					      trace->flows->workers[record->worker].core, offset));
	if (!flows_find(trace->flows, trace->flow_id))
		rpc_feed_end(feed, "the flow has ended");
}

/* The feed's own visit comes after these messages, so it ends after them. */
static void stop(struct rpc_feed *feed)
{
	struct trace *trace = from_feed(feed);

	for (unsigned i = 0; i < trace->flows->worker_count; i++)
		worker_post(trace->taps[i].worker, &trace->taps[i].detach, detach);
}

static void free_trace(struct rpc_feed *feed)
{
	trace_count--;
	free(from_feed(feed));
}

struct trace_call {
	uint64_t id;
	struct rpc_call *call;
	struct worker_visit visit;
};

static void reply_with_true(struct worker_visit *visit)
{
	rpc_succeed_with_true(container_of(visit, struct trace_call, visit)->call);
}

static int check_flow(const struct flows *flows, uint64_t id, struct error *error)
{
	const struct flow *flow = flows_find(flows, id);

	if (!flow || !flow_is_live(flow))
		return error_set(error, -ENOENT,
				 "there is no flow %" PRIu64 "; `steerctl flows` lists them", id);
	if (!flow->queue->qid)
		return error_set(
			error, RPC_INVALID_PARAMS,
			"flow %" PRIu64 " is an admin queue; choose one whose QID is not 0", id);
	if (trace_count == MAX_TRACES)
		return error_set(error, -EBUSY, "%d traces are running; end one", MAX_TRACES);
	return 0;
}

static void start_trace(struct rpc_call *call, void *argument)
{
	static const struct rpc_feed_operations operations = {describe, stop, free_trace};
	struct trace_call *state = argument;
	struct server *server = call->service->server;
	const struct flows *flows = &server_steering(server)->flows;
	struct error error;

	if (check_flow(flows, state->id, &error) < 0) {
		rpc_fail(call, error.code, "%s", error.text);
		return;
	}

	struct trace *trace =
		calloc(1, sizeof(*trace) + flows->worker_count * sizeof(struct trace_tap));

	if (!trace) {
		rpc_fail(call, -ENOMEM, "out of memory for a trace");
		return;
	}
	if (!rpc_feed_open(call, &trace->feed, &operations, RING_SIZE)) {
		free(trace);
		return;
	}
	trace_count++;
	trace->flows = flows;
	trace->flow_id = state->id;
	for (unsigned i = 0; i < flows->worker_count; i++) {
		struct trace_tap *tap = &trace->taps[i];

		tap->observer =
			(struct command_observer){.flow_id = state->id, .observe = add_record};
		tap->trace = trace;
		tap->worker = &flows->workers[i];
		worker_post(tap->worker, &tap->attach, attach);
	}
	/* So that the trace has every command which is sent after the reply. */
	state->call = call;
	target_visit_workers(server_target(server), &state->visit, worker_visit_continue,
			     &server_loop(server)->mailbox, reply_with_true);
}

static const struct rpc_param trace_params[] = {
	{"id", RPC_NUMBER(struct trace_call, id), .required = true},
	{0},
};

const struct rpc_method rpc_trace_methods[] = {
	{"nvmfx_start_trace", start_trace, trace_params, sizeof(struct trace_call),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
