/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfx_start_capture: a feed whose batches, joined, are a pcapng file. The client writes it. */
#include "daemon/capture/packets.h"
#include "daemon/capture/pcapng.h"
#include "daemon/methods/methods.h"
#include "daemon/rpc/feed.h"
#include "daemon/rpc/reply.h"
#include "daemon/steer/steering.h"
#include "daemon/steer/tcp_flow.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define RING_SIZE (8 * MIB)
#define DEFAULT_MAX_SIZE (64 * MIB)
#define SMALLEST_MAX_SIZE KIB

struct request {
	const char *match;
	uint64_t id, max_size, max_packets;
	bool data;
};

struct capture {
	struct rpc_feed feed;
	struct packet_recorder recorder;
	struct flow_tap flow_tap;
	struct flows *flows;
	pid_t client;

	/* With neither, every flow matches. */
	uint64_t flow_id;
	const struct pin *rule;
	struct pins rules; /* which hold it */

	uint64_t max_size, max_packets, size, packets;
	const char *limit_reached;     /* from then on, what is left in the rings is discarded */
	uint64_t dropped[MAX_WORKERS]; /* before each worker's last packet in the file */
	uint64_t clock_to_epoch;
};

static bool matches(const struct flow_tap *tap, const struct flow *flow)
{
	const struct capture *capture = container_of(tap, struct capture, flow_tap);
	const struct target_queue_identity identity = target_queue_identify(flow->queue);

	return (!capture->flow_id || flow->id == capture->flow_id) &&
	       (!capture->rule ||
		pin_matches(capture->rule, &flow->key, identity.host_nqn, identity.subsystem_nqn));
}

/* Takes what a pcapng_write_*() has returned. */
static void note_written(struct capture *capture, size_t size)
{
	capture->size += size;
	if (!size)
		json_fail(NULL);
}

static void add_packet(struct capture *capture, const struct feed_record *record,
		       struct byte_queue *file)
{
	const struct captured_packet *packet = (const struct captured_packet *)record->bytes;
	size_t length = record->length - offsetof(struct captured_packet, bytes);

	if (capture->size + pcapng_packet_size(length) + PCAPNG_STATISTICS_SIZE >
	    capture->max_size) {
		capture->limit_reached = "it reached its size limit";
		return;
	}
	note_written(capture, pcapng_write_packet(file, record->time + capture->clock_to_epoch,
						  packet->bytes, length, packet->original_length,
						  packet->is_inbound));
	capture->dropped[record->worker] = packet->dropped_before;
	if (++capture->packets == capture->max_packets)
		capture->limit_reached = "it reached its count of packets";
}

/* What is dropped beyond a limit is not missing from the file. */
static uint64_t count_dropped(const struct capture *capture)
{
	uint64_t dropped = 0;

	if (!capture->limit_reached)
		return feed_dropped(&capture->feed.records);
	for (unsigned i = 0; i < capture->feed.records.ring_count; i++)
		dropped += capture->dropped[i];
	return dropped;
}

static void write_batch(struct capture *capture, struct byte_queue *file)
{
	struct feed *records = &capture->feed.records;
	const char *comment = capture->recorder.keeps_data
				      ? "Segments are cut before PDU headers, and have no TCP "
					"checksums. This file holds hosts' data."
				      : "Segments are cut before PDU headers, and have no TCP "
					"checksums. Data is left out, or replaced by zeros.";

	if (!capture->size)
		note_written(capture, pcapng_write_start(file, comment));
	for (const struct feed_record *record;
	     !capture->limit_reached && (record = feed_next(records));)
		add_packet(capture, record, file);
	if (capture->limit_reached) {
		rpc_feed_end(&capture->feed, capture->limit_reached);
		capture->feed.end_reason = capture->limit_reached; /* even after a stop */
		feed_discard(records);
	}
	if (rpc_feed_is_exhausted(&capture->feed))
		note_written(capture,
			     pcapng_write_statistics(file, clock_now() + capture->clock_to_epoch,
						     capture->packets, count_dropped(capture)));
}

static void describe(struct rpc_feed *feed, json_object *result)
{
	struct capture *capture = container_of(feed, struct capture, feed);
	struct byte_queue file = {0};

	write_batch(capture, &file);
	reply_attach(result, "pcapng", &file);
	json_set_number(result, "packets", capture->packets);
	json_set_number(result, "dropped", count_dropped(capture));
}

static void stop(struct rpc_feed *feed)
{
	struct capture *capture = container_of(feed, struct capture, feed);

	tcp_flows_set_tap(capture->flows, NULL);
	log_info("the capture of pid %d has ended: %s", capture->client, feed->end_reason);
}

static void free_capture(struct rpc_feed *feed)
{
	struct capture *capture = container_of(feed, struct capture, feed);

	pins_destroy(&capture->rules);
	free(capture);
}

static int check_flow(const struct flows *flows, uint64_t id, struct error *error)
{
	const struct flow *flow = flows_find(flows, id);

	if (!flow || !flow_is_live(flow))
		return error_set(error, -ENOENT,
				 "there is no flow %" PRIu64 "; `steerctl flows` lists them", id);
	if (!flow_is_tcp(flow) || !flow->queue->qid)
		return error_set(error, -EOPNOTSUPP, "flow %" PRIu64 " is never lifted: %s", id,
				 flow_is_tcp(flow) ? "it is an admin queue; tcpdump can see it"
						   : "it is on RDMA");
	return 0;
}

static int check_request(const struct rpc_call *call, const struct flows *flows,
			 const struct request *request, struct error *error)
{
	if (request->max_size < SMALLEST_MAX_SIZE)
		return error_set(error, RPC_INVALID_PARAMS, "max_size: must be at least %zu bytes",
				 SMALLEST_MAX_SIZE);
	if (!flows->fast_path)
		return error_set(error, -EOPNOTSUPP,
				 "the daemon was started without --iface, so it lifts no flow; "
				 "tcpdump can see them all");
	if (flows->tap)
		return error_set(error, -EBUSY,
				 "pid %d is capturing, and there can be one capture at a time; "
				 "wait for it, or end it",
				 container_of(flows->tap, struct capture, flow_tap)->client);
	return json_get(call->params, "id") ? check_flow(flows, request->id, error) : 0;
}

static struct capture *create(struct flows *flows, const struct request *request,
			      struct error *error)
{
	struct capture *capture = calloc(1, sizeof(*capture));
	struct timespec now;

	if (!capture) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	pins_init(&capture->rules);
	if (request->match && !(capture->rule = pins_set(&capture->rules, request->match,
							 PIN_ANY_WORKER, PATH_WISH_AUTO, error))) {
		free_capture(&capture->feed);
		return NULL;
	}
	packet_recorder_init(&capture->recorder, &capture->feed.records, request->data);
	capture->flow_tap = (struct flow_tap){&capture->recorder.tap, matches};
	capture->flows = flows;
	capture->flow_id = request->id;
	capture->max_size = request->max_size;
	capture->max_packets = request->max_packets;
	clock_gettime(CLOCK_REALTIME, &now);
	capture->clock_to_epoch = now.tv_sec * SECOND + now.tv_nsec - clock_now();
	return capture;
}

static json_object *describe_start(const struct capture *capture)
{
	json_object *result = json_object_new_object();
	unsigned lifted = 0, on_sockets = 0;

	list_for_each(struct flow, flow, &capture->flows->all, in_flows)
		if (flow_is_live_io(flow) && flow_is_tcp(flow) && matches(&capture->flow_tap, flow))
			++*(flow_is_lifted(flow) ? &lifted : &on_sockets);
	json_set_number(result, "lifted", lifted);
	json_set_number(result, "on_sockets", on_sockets);
	return result;
}

static void start_capture(struct rpc_call *call, void *state)
{
	static const struct rpc_feed_operations operations = {describe, stop, free_capture};
	struct flows *flows = &server_steering(call->service->server)->flows;
	struct capture *capture = NULL;
	struct error error;

	if (check_request(call, flows, state, &error) < 0 ||
	    !(capture = create(flows, state, &error))) {
		rpc_fail(call, error.code == -EINVAL ? RPC_INVALID_PARAMS : error.code, "%s",
			 error.text);
		return;
	}
	if (!rpc_feed_open(call, &capture->feed, &operations, RING_SIZE)) {
		free_capture(&capture->feed);
		return;
	}
	capture->client = capture->feed.caller->pid;
	tcp_flows_set_tap(flows, &capture->flow_tap);
	rpc_succeed(call, describe_start(capture));
}

static void set_defaults(void *state)
{
	((struct request *)state)->max_size = DEFAULT_MAX_SIZE;
}

static const struct rpc_param start_params[] = {
	{"match", RPC_TEXT(struct request, match)},
	{"id", RPC_NUMBER(struct request, id)},
	{"data", RPC_FLAG(struct request, data)},
	{"max_size", RPC_NUMBER(struct request, max_size)},
	{"max_packets", RPC_NUMBER(struct request, max_packets)},
	{0},
};

const struct rpc_method rpc_capture_methods[] = {
	{"nvmfx_start_capture", start_capture, start_params, sizeof(struct request),
	 .bad_params_code = RPC_INVALID_PARAMS, .set_defaults = set_defaults},
	{0},
};
