/* SPDX-License-Identifier: BSD-3-Clause */
/* A connection's verbs objects, on the control thread. */
#include "daemon/transport/rdma/connection.h"
#include "nvmfx/rdma_wire.h"

#include <errno.h>

#define OWN_RECEIVE_BATCH 16
#define RETRY_FOR_EVER 7
#define MIN_RNR_TIMER 12 /* 0.64 ms; the connection manager's choice is 655 ms */

/* Up to a batch of receives may be waiting to be posted, and the host must still find enough. */
static uint32_t own_receive_count(const struct rdma_connection *connection)
{
	return connection->depth + OWN_RECEIVE_BATCH;
}

/* After an error, even unsignalled work requests complete. */
static uint32_t completion_entries(const struct rdma_connection *connection)
{
	bool may_own = connection->device->transport->options.no_srq ||
		       connection->device->is_iwarp ||
		       connection->device->attributes.max_srq <= 0 ||
		       connection->device->attributes.max_srq_sge < 2;

	return connection->send_capacity + (may_own ? own_receive_count(connection) : 0);
}

/* A sender that finds no receive tries again, except on iWARP, where its connection ends. */
static bool can_share_receives(const struct rdma_connection *connection)
{
	const struct rdma_poller *poller = connection->poller;

	return poller->shared.shared_queue &&
	       (!connection->device->is_iwarp ||
		poller->shared_demand + connection->depth + poller->shared.batch_size <=
			poller->shared.count);
}

static int choose_receives(struct rdma_connection *connection, struct error *error)
{
	connection->shares_receives = can_share_receives(connection);
	if (connection->shares_receives) {
		connection->receives = &connection->poller->shared;
		connection->poller->shared_demand += connection->depth;
		return 0;
	}
	connection->receives = &connection->own_receives;
	return rdma_receives_init(connection->receives, connection->device, connection->worker,
				  own_receive_count(connection), OWN_RECEIVE_BATCH,
				  work_tag(WORK_OWN_RECEIVE, connection->serial), error);
}

static int create(struct rdma_connection *connection, struct error *error)
{
	if (choose_receives(connection, error) < 0)
		return error->code;

	struct ibv_qp_init_attr attributes = {
		.qp_context = connection,
		.qp_type = IBV_QPT_RC,
		.send_cq = connection->poller->completions,
		.recv_cq = connection->poller->completions,
		.srq = connection->receives->shared_queue,
		.cap.max_send_wr = connection->send_capacity,
		.cap.max_send_sge = 1, /* which is all that iWARP allows a Read */
		.cap.max_inline_data = sizeof(struct nvme_cqe),
		.cap.max_recv_wr = connection->own_receives.count,
		.cap.max_recv_sge = connection->shares_receives ? 0 : 2,
	};

	if (rdma_create_qp(connection->id, connection->device->domain, &attributes) < 0)
		return rdma_device_fail(connection->device, "make a queue pair", error);
	connection->queue_pair = connection->own_receives.queue_pair = connection->id->qp;
	connection->queue_pair_number = connection->queue_pair->qp_num;
	return 0;
}

int rdma_queue_pair_create(struct rdma_connection *connection, struct error *error)
{
	struct rdma_device *device = connection->device;

	connection->serial = ++device->last_serial & WORK_SERIAL_MASK;
	connection->read_depth =
		MIN(connection->read_depth, (uint32_t)device->attributes.max_qp_init_rd_atom);
	/* A Write and a response for each command, and room for the longest SGL besides. */
	connection->send_capacity = MIN(2 * connection->depth + RDMA_MAX_SEGMENTS,
					(uint32_t)device->attributes.max_qp_wr);
	connection->poller =
		rdma_poller_get(device, connection->worker, completion_entries(connection), error);
	return connection->poller ? create(connection, error) : error->code;
}

int rdma_queue_pair_accept(struct rdma_connection *connection)
{
	const struct rdma_connect_accept data = {.receive_queue_size = connection->depth};
	struct rdma_conn_param param = {
		.private_data = &data,
		.private_data_len = sizeof(data),
		.initiator_depth = connection->read_depth,
		/* Hosts never read our memory, though some, such as ESXi, ask for a depth. */
		.responder_resources = 0,
		.flow_control = 1,
		.rnr_retry_count = RETRY_FOR_EVER,
	};
	struct ibv_qp_attr delay = {.min_rnr_timer = MIN_RNR_TIMER};

	if (rdma_accept(connection->id, &param) < 0)
		return -errno;
	if (connection->shares_receives && !connection->device->is_iwarp)
		ibv_modify_qp(connection->queue_pair, &delay, IBV_QP_MIN_RNR_TIMER);
	return 0;
}

void rdma_queue_pair_halt(struct rdma_connection *connection)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

	/* On iWARP a disconnect only begins an orderly close, which a dead host would hold up. */
	rdma_disconnect(connection->id);
	ibv_modify_qp(connection->queue_pair, &attributes, IBV_QP_STATE);
}

void rdma_queue_pair_destroy(struct rdma_connection *connection)
{
	if (connection->queue_pair)
		rdma_destroy_qp(connection->id);
	if (connection->shares_receives)
		connection->poller->shared_demand -= connection->depth;
	if (connection->poller)
		connection->is_last_of_poller =
			rdma_poller_put(connection->poller, completion_entries(connection));
}

void rdma_queue_pair_release_rest(struct rdma_connection *connection)
{
	rdma_receives_destroy(&connection->own_receives);
	if (connection->is_last_of_poller)
		rdma_poller_destroy(connection->poller);
}
