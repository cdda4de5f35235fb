/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs a command on the control thread, for a queue that has yet to connect or authenticate. */
#include "daemon/transport/rdma/connection.h"
#include "nvme/support/log.h"

#define CONNECT_QID_OFFSET (offsetof(struct nvme_sqe, cdw10) + 2)

static struct rdma_connection *from_message(struct message *message)
{
	return container_of(message, struct rdma_connection, forward);
}

/* The connection's thread and depth were chosen for the queue id in its private data. */
static bool connects_another_queue(const struct rdma_connection *connection)
{
	const struct nvme_sqe *sqe = &connection->forwarded->base.target.sqe;

	return sqe->opcode == nvme_admin_fabrics && sqe->fctype == nvme_fabrics_type_connect &&
	       sqe->cdw10 >> 16 != connection->qid;
}

static void execute(struct message *message)
{
	struct rdma_connection *connection = from_message(message);
	struct rdma_request *request = connection->forwarded;
	nvme_status_t status = rdma_request_prepare(request);

	if (!status && connects_another_queue(connection)) {
		log_warning("%s: refusing a Connect: the RDMA connection was made for queue %u",
			    connection->peer, connection->qid);
		target_request_fail(
			&request->base.target,
			NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_PARAM) |
				NVME_SC_DNR);
		request->base.target.cqe.result = CONNECT_QID_OFFSET;
	} else if (status) {
		target_request_fail(&request->base.target, status);
	} else {
		target_request_execute(&request->base.target);
	}
}

void rdma_forward_to_control(struct rdma_connection *connection)
{
	worker_post(connection->control, &connection->forward, execute);
}

static void complete_on_worker(struct message *message)
{
	struct rdma_connection *connection = from_message(message);
	struct rdma_request *request = connection->forwarded;

	if (connection->forward_made_ready && connection->phase == RDMA_SERVING) {
		connection->owns_queue = true;
		connection->buffers.user.host = target_queue_host(&connection->queue);
		if (connection->qid)
			target_queue_set_thread(&connection->queue, connection->worker->target);
	}
	connection->forwarded = NULL;
	request->is_forwarded = false;
	rdma_request_complete(&request->base.target);
	rdma_connection_schedule_work(connection);
}

static void return_to_worker(struct message *message)
{
	struct rdma_connection *connection = from_message(message);

	if (connection->forward_made_ready)
		connection->events->connected(connection);
	worker_post(connection->worker, message, complete_on_worker);
}

/* Posts to this thread first, so that the target has returned before the worker gets the queue. */
void rdma_forward_complete(struct rdma_connection *connection)
{
	connection->forward_made_ready = target_queue_is_ready(&connection->queue);
	worker_post(connection->control, &connection->forward, return_to_worker);
}
