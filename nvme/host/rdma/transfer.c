/* SPDX-License-Identifier: BSD-3-Clause */
/* Posts capsules, reaps responses, and lets a caller sleep until there are some. */
#include "nvme/host/rdma/connection.h"
#include "nvme/support/clock.h"
#include "nvmfx/rdma_wire.h"

#include <errno.h>
#include <string.h>

#define SEND_ID UINT64_MAX /* a receive's identifier is its index */
#define EVENT_CHECK_INTERVAL (10 * MILLISECOND)

static void fail_connection(struct nvmfx_queue *queue, const char *cause)
{
	error_set(&queue->failure, -ECONNRESET, "connection lost: %s", cause);
}

static void set_keyed(struct nvme_sgl *sgl, const void *data, uint32_t length, uint32_t key)
{
	const struct nvme_keyed_sgl keyed = {(uintptr_t)data, length, key, NVME_SGL_KEYED};

	memcpy(sgl, &keyed, sizeof(keyed));
}

static int stage(struct nvmfx_queue *queue, struct host_command *command)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;

	if (connection->staged || command->length > HOST_RDMA_STAGING_SIZE)
		return error_set(&queue->failure, -EFAULT,
				 "admin and Fabrics commands move one page at a time; send less");
	connection->staged = command;
	memset(connection->staging, 0, HOST_RDMA_STAGING_SIZE);
	if (nvme_sqe_direction(&command->sqe) & NVME_DIRECTION_TO_CONTROLLER)
		memcpy(connection->staging, command->data, command->length);
	set_keyed(&command->sqe.sgl, connection->staging, command->length,
		  connection->staging_region->rkey);
	return 0;
}

static int describe_data(struct nvmfx_queue *queue, struct host_command *command,
			 struct host_rdma_command *state)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;
	enum nvme_direction direction = nvme_sqe_direction(&command->sqe);

	if (unlikely(!command->length)) {
		set_keyed(&command->sqe.sgl, NULL, 0, 0);
		return 0;
	}
	if (unlikely(!queue->id || command->sqe.opcode == nvme_admin_fabrics))
		return stage(queue, command);
	if (unlikely(command->length > HOST_RDMA_MAX_TRANSFER))
		return error_set(&queue->failure, -EFAULT,
				 "a command has more than %zu MiB; split it",
				 HOST_RDMA_MAX_TRANSFER / MIB);

	const struct host_rdma_key *key = host_rdma_key_for(
		&connection->memory, command->data, command->length, direction, &queue->failure);

	if (unlikely(!key))
		return queue->failure.code;
	if (direction != NVME_DIRECTION_TO_CONTROLLER || command->length > queue->in_capsule_size) {
		set_keyed(&command->sqe.sgl, command->data, command->length, key->remote);
		return 0;
	}
	command->sqe.sgl =
		(struct nvme_sgl){.length = command->length, .kind = NVME_SGL_IN_CAPSULE};
	state->pieces[state->piece_count++] =
		(struct ibv_sge){(uintptr_t)command->data, command->length, key->local};
	return 0;
}

void host_rdma_submit(struct nvmfx_queue *queue, uint16_t cid)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;
	struct host_rdma_command *state = &connection->commands[cid];
	struct host_command *command = &queue->commands[cid];
	struct nvme_sqe *capsule = &connection->capsules[cid];

	state->pieces[0] = (struct ibv_sge){(uintptr_t)capsule, sizeof(*capsule),
					    connection->capsule_region->lkey};
	state->piece_count = 1;
	command->sqe.flags |= NVME_SQE_PSDT_SGL;
	if (unlikely(describe_data(queue, command, state)))
		return;
	*capsule = command->sqe;
	list_append(&connection->unposted, &state->link);
}

static bool can_post(const struct host_rdma_connection *connection)
{
	return !list_is_empty(&connection->unposted) && connection->credits &&
	       connection->send_room;
}

static struct ibv_send_wr next_send(struct host_rdma_connection *connection)
{
	struct host_rdma_command *state = container_of(list_take_first(&connection->unposted),
						       struct host_rdma_command, link);

	connection->credits--;
	connection->send_room--;
	connection->unsignalled = (connection->unsignalled + 1) % HOST_RDMA_SIGNAL_INTERVAL;
	return (struct ibv_send_wr){
		.wr_id = SEND_ID,
		.sg_list = state->pieces,
		.num_sge = state->piece_count,
		.opcode = IBV_WR_SEND,
		.send_flags = connection->unsignalled ? 0 : IBV_SEND_SIGNALED,
	};
}

void host_rdma_send(struct nvmfx_queue *queue)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;
	struct ibv_send_wr requests[HOST_RDMA_BATCH], *refused;

	while (can_post(connection)) {
		for (unsigned i = 0; i < HOST_RDMA_BATCH && can_post(connection); i++) {
			requests[i] = next_send(connection);
			if (i)
				requests[i - 1].next = &requests[i];
		}

		int cause = ibv_post_send(connection->id->qp, requests, &refused);

		if (unlikely(cause)) {
			fail_connection(queue, strerror(cause));
			return;
		}
	}
}

int host_rdma_post_receives(struct host_rdma_connection *connection, const uint32_t *indexes,
			    unsigned count)
{
	struct ibv_recv_wr requests[HOST_RDMA_BATCH], *refused;
	struct ibv_sge pieces[HOST_RDMA_BATCH];

	for (unsigned i = 0; i < count; i++) {
		pieces[i] =
			(struct ibv_sge){(uintptr_t)&connection->responses[indexes[i]],
					 sizeof(struct nvme_cqe), connection->capsule_region->lkey};
		requests[i] = (struct ibv_recv_wr){
			.wr_id = indexes[i],
			.next = i + 1 < count ? &requests[i + 1] : NULL,
			.sg_list = &pieces[i],
			.num_sge = 1,
		};
	}
	return count ? ibv_post_recv(connection->id->qp, requests, &refused) : 0;
}

static void handle_response(struct nvmfx_queue *queue, const struct ibv_wc *completion)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;
	const struct nvme_cqe *cqe = &connection->responses[completion->wr_id];
	const struct host_command *command = host_queue_find(queue, cqe->cid);

	if (unlikely(completion->byte_len != sizeof(*cqe) || !command ||
		     list_is_linked(&connection->commands[cqe->cid].link))) {
		error_set(&queue->failure, -EPROTO, "the target broke the protocol: %s",
			  completion->byte_len != sizeof(*cqe) ? "a response of the wrong size"
							       : "a response to no command");
		return;
	}
	if (unlikely(command == connection->staged)) {
		if (nvme_sqe_direction(&command->sqe) & NVME_DIRECTION_TO_HOST)
			memcpy(command->data, connection->staging, command->length);
		connection->staged = NULL;
	}
	connection->credits++;
	host_queue_complete(queue, cqe->cid, nvme_cqe_status(cqe), cqe->result);
}

/* A target that hangs up leaves no completion. Asking costs a system call, so it is done seldom. */
static void check_events(struct nvmfx_queue *queue)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;
	uint64_t now = clock_now();
	struct rdma_cm_event *event;

	if (likely(now < connection->next_event_check))
		return;
	connection->next_event_check = now + EVENT_CHECK_INTERVAL;
	if (rdma_get_cm_event(connection->events, &event))
		return;
	if (event->event == RDMA_CM_EVENT_DISCONNECTED)
		fail_connection(queue, "the target closed it");
	else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		fail_connection(queue, "the RDMA device was removed");
	else
		fail_connection(queue, rdma_event_str(event->event));
	rdma_ack_cm_event(event);
}

/* Returns whether host_rdma_receive() has something to deal with. */
static bool reap(struct host_rdma_connection *connection)
{
	if (!connection->reaped_count)
		connection->reaped_count =
			ibv_poll_cq(connection->completions, HOST_RDMA_BATCH, connection->reaped);
	return connection->reaped_count;
}

void host_rdma_receive(struct nvmfx_queue *queue)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;
	uint32_t used[HOST_RDMA_BATCH];
	unsigned used_count = 0;

	if (!reap(connection)) {
		check_events(queue);
		return;
	}
	if (unlikely(connection->reaped_count < 0))
		fail_connection(queue, "the completion queue has failed");
	for (int i = 0; i < connection->reaped_count && !queue->failure.code; i++) {
		const struct ibv_wc *completion = &connection->reaped[i];

		if (unlikely(completion->status == IBV_WC_WR_FLUSH_ERR)) {
			fail_connection(queue, "the queue pair has stopped");
		} else if (unlikely(completion->status != IBV_WC_SUCCESS)) {
			fail_connection(queue, ibv_wc_status_str(completion->status));
		} else if (completion->wr_id == SEND_ID) {
			connection->send_room += HOST_RDMA_SIGNAL_INTERVAL;
		} else {
			handle_response(queue, completion);
			used[used_count++] = completion->wr_id;
		}
	}
	connection->reaped_count = 0;

	int cause = queue->failure.code ? 0 : host_rdma_post_receives(connection, used, used_count);

	if (unlikely(cause))
		fail_connection(queue, strerror(cause));
}

/* Only a caller that is about to sleep pays for arming the completion queue. */
struct pollfd host_rdma_pollfd(const struct nvmfx_queue *queue)
{
	struct host_rdma_connection *connection = host_rdma_queue_of(queue)->connection;
	struct ibv_cq *woken;
	void *context;

	if (!connection)
		return (struct pollfd){.fd = -1};

	const struct pollfd at_once = {connection->always_ready, POLLOUT, 0};

	if (host_queue_can_issue(queue) || can_post(connection) || reap(connection))
		return at_once;
	if (!ibv_get_cq_event(connection->wakeups, &woken, &context))
		ibv_ack_cq_events(woken, 1);
	ibv_req_notify_cq(connection->completions, 0);
	/* A completion that came just before the arming raises no event. */
	return reap(connection) ? at_once : (struct pollfd){connection->wakeups->fd, POLLIN, 0};
}
