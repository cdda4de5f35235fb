/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The send queue. All that a connection has to post in one pass goes in one call. Work requests
 * complete in order, so few are signalled: a batch's last, a command's last Read, and one in every
 * SIGNAL_SPACING bytes, so that a long batch frees its buffers as it goes.
 */
#include "daemon/transport/rdma/connection.h"
#include "daemon/worker/observer.h"
#include "nvme/support/log.h"

#define BATCH_SIZE 96
#define SIGNAL_SPACING (256 * KIB)

struct batch {
	struct rdma_connection *connection;
	uint32_t count, invalidations;
	size_t unsignalled_bytes;
	struct ibv_send_wr requests[BATCH_SIZE];
	struct ibv_sge sges[BATCH_SIZE];
};

static uint32_t send_queue_room(const struct rdma_connection *connection)
{
	return connection->send_capacity - (connection->sends_posted - connection->sends_completed);
}

static struct ibv_send_wr *add(struct batch *batch, enum ibv_wr_opcode opcode, const void *bytes,
			       uint32_t length)
{
	struct rdma_connection *connection = batch->connection;
	struct ibv_send_wr *work = &batch->requests[batch->count];
	struct ibv_sge *sge = &batch->sges[batch->count++];

	*sge = (struct ibv_sge){(uintptr_t)bytes, length, connection->device->pools->lkey};
	*work = (struct ibv_send_wr){
		.wr_id = work_tag(WORK_SEND, connection->serial) + ++connection->sends_posted,
		.next = work + 1,
		.sg_list = sge,
		.num_sge = 1,
		.opcode = opcode,
	};
	batch->unsignalled_bytes += length;
	return work;
}

static bool has_data_to_move(const struct rdma_request *request)
{
	return request->moved < request->base.target.length &&
	       request->next_segment < request->sgl.segment_count;
}

static void add_segment(struct batch *batch, struct rdma_request *request,
			enum ibv_wr_opcode opcode)
{
	const struct rdma_segment *segment = &request->sgl.segments[request->next_segment++];
	uint32_t length = MIN(segment->length, request->base.target.length - request->moved);
	struct ibv_send_wr *work =
		add(batch, opcode, (uint8_t *)request->base.target.data + request->moved, length);

	work->wr.rdma.remote_addr = segment->address;
	work->wr.rdma.rkey = segment->key;
	request->moved += length;
}

static void signal_last(struct batch *batch)
{
	batch->requests[batch->count - 1].send_flags |= IBV_SEND_SIGNALED;
	batch->unsignalled_bytes = 0;
}

static void note_posted(struct rdma_connection *connection, struct rdma_request *request)
{
	/* Time spent in the backend does not count towards a stall of the host. */
	if (list_is_empty(&connection->posted))
		connection->progressed_at = connection->worker->loop.now;
	request->done_after = connection->sends_posted;
	list_remove(&request->in_connection);
	list_append(&connection->posted, &request->in_connection);
}

static bool add_response(struct batch *batch, struct rdma_request *request)
{
	struct rdma_connection *connection = batch->connection;
	bool has_data = transport_request_returns_data(&request->base);

	if (unlikely(send_queue_room(connection) <= (has_data ? request->sgl.segment_count : 0U))) {
		counter_add(has_data ? &connection->counters->pending_rdma_write
				     : &connection->counters->pending_rdma_send,
			    1);
		return false;
	}
	while (has_data && has_data_to_move(request))
		add_segment(batch, request, IBV_WR_RDMA_WRITE);

	struct ibv_send_wr *response = add(batch, IBV_WR_SEND, &request->base.target.cqe,
					   sizeof(request->base.target.cqe));

	response->send_flags = IBV_SEND_INLINE;
	if (request->sgl.invalidates &&
	    atomic_load_explicit(&connection->device->can_invalidate, memory_order_relaxed)) {
		response->opcode = IBV_WR_SEND_WITH_INV;
		response->invalidate_rkey = request->sgl.segments[0].key;
		batch->invalidations++;
	}
	if (batch->unsignalled_bytes >= SIGNAL_SPACING)
		signal_last(batch);
	note_posted(connection, request);
	return true;
}

static bool may_read(const struct rdma_connection *connection)
{
	return connection->reads_posted < connection->read_depth && send_queue_room(connection);
}

/* An SGL with more segments than the read depth is posted in several batches. */
static bool add_reads(struct batch *batch, struct rdma_request *request)
{
	struct rdma_connection *connection = batch->connection;

	if (!may_read(connection)) {
		counter_add(&connection->counters->pending_rdma_read, 1);
		return false;
	}
	do {
		add_segment(batch, request, IBV_WR_RDMA_READ);
		request->posted_reads++;
		connection->reads_posted++;
	} while (has_data_to_move(request) && may_read(connection));
	signal_last(batch);
	note_posted(connection, request);
	return true;
}

static bool is_full(const struct batch *batch)
{
	return batch->count + RDMA_MAX_SEGMENTS + 1 > BATCH_SIZE;
}

static void fill(struct batch *batch, struct list *waiting,
		 bool (*add_request)(struct batch *batch, struct rdma_request *request))
{
	while (!list_is_empty(waiting) && !is_full(batch))
		if (!add_request(batch, list_first(waiting, struct rdma_request, in_connection)))
			return;
}

/*
 * A provider may refuse Send with Invalidate although the kernel's driver has it, as bnxt_re does
 * before rdma-core 47. A host invalidates the key itself when the response has not.
 */
static bool post_without_invalidating(struct batch *batch, struct ibv_send_wr *refused)
{
	struct rdma_device *device = batch->connection->device;

	if (!refused || refused->opcode != IBV_WR_SEND_WITH_INV)
		return false;
	for (struct ibv_send_wr *work = refused; work; work = work->next) {
		if (work->opcode == IBV_WR_SEND_WITH_INV) {
			work->opcode = IBV_WR_SEND;
			work->invalidate_rkey = 0;
			batch->invalidations--;
		}
	}
	/* If this fails too, the fault is the queue pair's and says nothing of the device. */
	if (ibv_post_send(batch->connection->queue_pair, refused, &refused))
		return false;
	if (atomic_exchange(&device->can_invalidate, false))
		log_info("%s: its provider refuses Send with Invalidate, so hosts invalidate their "
			 "own keys",
			 rdma_device_name(device));
	return true;
}

static void post_waiting(struct loop_task *task)
{
	struct rdma_connection *connection = container_of(task, struct rdma_connection, send);
	struct ibv_send_wr *refused = NULL;
	struct batch batch;

	batch.connection = connection;
	do {
		batch.count = batch.invalidations = batch.unsignalled_bytes = 0;
		fill(&batch, &connection->to_respond, add_response);
		fill(&batch, &connection->to_fetch, add_reads);
		if (!batch.count)
			return;
		signal_last(&batch);
		batch.requests[batch.count - 1].next = NULL;
		counter_add(&connection->counters->total_send_wrs, batch.count);
		counter_add(&connection->counters->send_doorbell_updates, 1);
		if (unlikely(ibv_post_send(connection->queue_pair, batch.requests, &refused)) &&
		    !post_without_invalidating(&batch, refused)) {
			rdma_connection_abort(connection, "its queue pair takes no work request");
			return;
		}
		counter_add(&connection->counters->invalidations, batch.invalidations);
	} while (is_full(&batch));
}

void rdma_sends_init(struct rdma_connection *connection)
{
	list_init(&connection->to_fetch);
	list_init(&connection->to_respond);
	list_init(&connection->posted);
	loop_task_init(&connection->send, post_waiting);
}

static void enqueue(struct rdma_connection *connection, struct rdma_request *request,
		    enum rdma_request_state state, struct list *waiting)
{
	request->state = state;
	request->moved = request->next_segment = request->posted_reads = 0;
	list_append(waiting, &request->in_connection);
	loop_task_schedule(&connection->worker->loop, &connection->send);
}

void rdma_sends_fetch(struct rdma_connection *connection, struct rdma_request *request)
{
	enqueue(connection, request, RDMA_REQUEST_AWAITS_DATA, &connection->to_fetch);
}

void rdma_sends_respond(struct rdma_connection *connection, struct rdma_request *request)
{
	struct worker *worker = connection->worker;

	latency_sample(&worker->latency, request->base.target.admitted_at);
	counter_add(&connection->counters->request_latency,
		    worker->loop.now - request->base.target.admitted_at);
	request->responded_at = worker_has_observers(worker) ? clock_now() : worker->loop.now;
	enqueue(connection, request, RDMA_REQUEST_AWAITS_DELIVERY, &connection->to_respond);
}

static void complete(struct rdma_connection *connection, struct rdma_request *request)
{
	connection->reads_posted -= request->posted_reads;
	request->posted_reads = 0;
	if (request->state == RDMA_REQUEST_AWAITS_DELIVERY || connection->phase != RDMA_SERVING) {
		rdma_request_free(connection, request);
	} else if (has_data_to_move(request)) {
		list_prepend(&connection->to_fetch, &request->in_connection);
	} else {
		transport_request_note_fetched(&request->base);
		rdma_request_execute(connection, request);
	}
}

void rdma_sends_complete(struct rdma_connection *connection, uint32_t count)
{
	connection->sends_completed = count;
	connection->progressed_at = connection->worker->loop.now;
	while (!list_is_empty(&connection->posted)) {
		struct rdma_request *request =
			list_first(&connection->posted, struct rdma_request, in_connection);

		if ((int32_t)(count - request->done_after) < 0)
			break;
		list_remove(&request->in_connection);
		complete(connection, request);
	}
	if (!list_is_empty(&connection->to_respond) || !list_is_empty(&connection->to_fetch))
		loop_task_schedule(&connection->worker->loop, &connection->send);
	if (unlikely(connection->backlog_length || connection->phase != RDMA_SERVING))
		rdma_connection_schedule_work(connection);
}
