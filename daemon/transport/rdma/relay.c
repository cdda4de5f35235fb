/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs a command on the control thread, for a queue that has yet to connect or authenticate. */
#include "daemon/transport/rdma/connection.h"
#include "nvme/support/log.h"

#define CONNECT_QID_OFFSET (offsetof(struct nvme_sqe, cdw10) + 2)

static struct rdma_connection *from_relay(struct message *message)
{
	return container_of(message, struct rdma_connection, relay);
}

/* The connection's thread and depth were chosen for the queue id in its private data. */
static bool connects_another_queue(const struct rdma_connection *connection)
{
	const struct nvme_sqe *sqe = &connection->relayed->target.sqe;

	return sqe->opcode == nvme_admin_fabrics && sqe->fctype == nvme_fabrics_type_connect &&
	       sqe->cdw10 >> 16 != connection->qid;
}

static void execute(struct message *message)
{
	struct rdma_connection *connection = from_relay(message);
	struct rdma_request *request = connection->relayed;
	nvme_status_t status = rdma_request_prepare(request);

	if (!status && connects_another_queue(connection)) {
		log_warning("%s: refusing a Connect: the RDMA connection was made for queue %u",
			    connection->peer, connection->qid);
		target_request_fail(&request->target, NVME_STATUS(NVME_SCT_CMD_SPECIFIC,
								  NVME_SC_CONNECT_INVALID_PARAM) |
							      NVME_SC_DNR);
		request->target.cqe.result = CONNECT_QID_OFFSET;
	} else if (status) {
		target_request_fail(&request->target, status);
	} else {
		target_request_execute(&request->target);
	}
}

void rdma_relay_start(struct rdma_connection *connection)
{
	worker_post(connection->control, &connection->relay, execute);
}

static void come_back(struct message *message)
{
	struct rdma_connection *connection = from_relay(message);
	struct rdma_request *request = connection->relayed;

	if (connection->relay_made_ready && connection->phase == RDMA_SERVING) {
		connection->owns_queue = true;
		if (connection->qid)
			target_queue_set_thread(&connection->queue, connection->worker->target);
	}
	connection->relayed = NULL;
	request->is_relayed = false;
	rdma_request_complete(&request->target);
	rdma_connection_advance(connection);
}

static void send_back(struct message *message)
{
	struct rdma_connection *connection = from_relay(message);

	if (connection->relay_made_ready)
		connection->events->connected(connection);
	worker_post(connection->worker, message, come_back);
}

/* By way of our own mailbox, so that the target's call has returned before the queue leaves. */
void rdma_relay_complete(struct rdma_connection *connection)
{
	connection->relay_made_ready = target_queue_is_ready(&connection->queue);
	worker_post(connection->control, &connection->relay, send_back);
}
