/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/rdma_flow.h"

#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void post_close(struct flow *flow, uint64_t linger)
{
	rdma_connection_post_close(flow_rdma_connection(flow), linger);
}

static void free_flow(struct flow *flow)
{
	rdma_connection_destroy(flow_rdma_connection(flow));
	free(container_of(flow, struct rdma_flow, flow));
}

static struct flow *from_connection(struct rdma_connection *connection)
{
	return &container_of(connection, struct rdma_flow, connection)->flow;
}

static void connected(struct rdma_connection *connection)
{
	struct flow *flow = from_connection(connection);

	flow_note_connected(flow);
	if (connection->qid) {
		flow->flows->io_queues_so_far[flow->worker->index]++;
		flow->flows->identified(flow);
	}
}

static void ended(struct rdma_connection *connection)
{
	flow_note_ended(from_connection(connection));
}

static void finished(struct rdma_connection *connection)
{
	flow_note_finished(from_connection(connection));
}

static void control_op_done(struct rdma_connection *connection)
{
	flow_note_op_done(from_connection(connection), NULL);
}

static void disconnect(struct rdma_connection *connection)
{
	flow_close(from_connection(connection));
}

static bool has_same_addresses(const struct flow_key *one, const struct flow_key *other)
{
	return one->local_port == other->local_port &&
	       memcmp(one->local_address, other->local_address, sizeof(one->local_address)) == 0 &&
	       memcmp(one->peer_address, other->peer_address, sizeof(one->peer_address)) == 0;
}

/*
 * An I/O queue is placed before its Connect has named a host and a subsystem. To match pins, assume
 * that it belongs to the newest controller with the same addresses.
 */
static const struct target_queue *guess_admin_queue(const struct flow *flow, uint16_t cntlid)
{
	const struct list *all = &flow->flows->all;

	/* From the newest, so that only the flows that came after that controller are passed. */
	for (struct list *node = all->previous; node != all; node = node->previous) {
		const struct flow *other = container_of(node, struct flow, in_flows);

		if (!flow_is_live(other) || flow_is_tcp(other) || other->queue->qid ||
		    !has_same_addresses(&flow->key, &other->key))
			continue;

		const struct target_queue_identity identity = target_queue_identify(other->queue);

		if ((!cntlid || identity.cntlid == cntlid) &&
		    strcmp(identity.subsystem_nqn, NVME_DISC_SUBSYS_NAME) != 0)
			return other->queue;
	}
	return NULL;
}

int rdma_flow_accept(struct flows *flows, const struct rdma_incoming *incoming, struct error *error)
{
	static const struct flow_operations operations = {
		.immovable_reason =
			"an RDMA queue is tied to its core's completion queue and has no other "
			"path; pin it, and have the host reconnect",
		.post_close = post_close,
		.free = free_flow,
	};
	static const struct rdma_connection_events events = {connected, ended, finished,
							     control_op_done, disconnect};

	if (admission_make_room_for_rdma(&flows->admission, flows->control->loop.now, error) < 0)
		return error->code;

	struct rdma_flow *rdma = cache_lines_alloc_zeroed(sizeof(*rdma));

	if (!rdma)
		return error_set(error, -ENOMEM, "out of memory");

	struct rdma_connection *connection = &rdma->connection;
	struct flow *flow = &rdma->flow;

	connection->events = &events;
	rdma_connection_init(connection, flows->target, incoming);
	*flow = (struct flow){
		.operations = &operations,
		.queue = &connection->queue,
		.peer = connection->peer,
		.endpoints = &connection->endpoints,
		.commands = &connection->commands,
		.bytes = connection->bytes,
	};
	flows_add(flows, flow);
	if (incoming->qid) {
		flow->worker = flows->place(flow, guess_admin_queue(flow, incoming->cntlid));
		flow_set_destination(flow, flow->worker);
	}
	if (rdma_connection_start(connection, flow->worker, error) == 0)
		return 0;
	flow_note_ended(flow);
	flow_note_finished(flow);
	return error->code;
}
