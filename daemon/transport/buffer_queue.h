/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Takes a connection's commands from their arrival to where they have a data buffer, for every
 * transport. daemon/worker/buffers.h decides who gets one.
 *
 * A command with no data, or with in-capsule data, executes at once. Any other first passes its
 * rate limit, then gets a buffer, and then executes or has its data fetched from the host. If there
 * is no buffer, it waits in the connection's lane for its device. A lane is served in the order of
 * arrival, and one that waits for a hung device holds up no other.
 *
 * In-capsule data needs its buffer before the command is taken in. Without one, the connection's
 * input pauses. No wait may then depend on more input:
 *
 * - Data that was asked for by R2T may be behind the capsule. While a connection has such buffers,
 *   its capsules are urgent, and may overdraw. It is given no new R2T while one waits, so it is
 *   read only as far as those already granted. If the overdraft runs out too, the buffers of its
 *   unanswered R2Ts are taken back, as from a host that has stalled (see tcp/r2t.c).
 * - Half of a fused pair keeps its buffer until the other has its data too, and until then its host
 *   holds it. Once the first has a buffer, no share limits the second, and it passes every lane.
 *   Before that, it waits directly behind the first.
 * - A write that is held for an older controller's sake waits for no device, and must not stop that
 *   controller's commands. So it counts against its own controller in place of the device.
 * - Keep Alive needs no buffer, and its queue has the control thread's pool, which no device holds.
 *   The target is told of each pause, which its liveness check allows for.
 * - A move does not wait for buffers. Waiters leave the old worker, and ask again on the new one.
 *
 * RDMA cannot pause one connection, since capsules land in receives that all share. Its in-capsule
 * data waits on the heap, up to a limit, and the command later needs a buffer like any other. So
 * does a write whose data came along in an upgrade.
 */
#pragma once

#include "daemon/worker/buffers.h"
#include "nvme/support/stopwatch.h"
#include "nvme/target/queue.h"

struct command_observer;

/* What every transport's request embeds. */
struct transport_request {
	struct target_request target;
	struct buffer_queue *buffers; /* its connection's */
	nvme_status_t failure; /* if not 0, it is failed with this instead of being executed */
	bool has_answer_buffer;
	bool is_held_by_host; /* its buffer has yet to pass to the device */
	bool has_data;	      /* for half of a fused pair: it only waits for the other's */
	uint32_t spilled;     /* bytes of `heap_data` that count against the worker's limit */
	void *heap_data;      /* the same as `target.data`, or the data while that is NULL */
	uintptr_t device;     /* from target_queue_device(), at its arrival */
	uint64_t
		overlap_from; /* the reading of one of its queue's stopwatches, when a wait began */

	/* The oldest request of a lane stands for it, and the others are in a ring with that. */
	struct list in_lanes;
	struct buffer_waiter waiter;
};

struct buffer_queue_ops {
	/* Calls buffer_queue_get(), unless the transport has its own reason to wait. */
	bool (*get_buffer)(struct buffer_queue *queue, struct transport_request *request);

	/* The request has an empty buffer, for data that the host has yet to transfer. */
	void (*fetch_data)(struct buffer_queue *queue, struct transport_request *request);

	/* The request is ready for the target, or has a `failure` to report. */
	void (*execute)(struct buffer_queue *queue, struct transport_request *request);

	/* A request has joined a lane. If it is first, call buffer_queue_serve() soon. */
	void (*queued)(struct buffer_queue *queue, bool is_first);

	/* From a task: a lane or the input has its turn. Call buffer_queue_serve(), and read on. */
	void (*retry)(struct buffer_queue *queue);
};

struct buffer_queue {
	struct buffer_user user;
	const struct buffer_queue_ops *ops;
	struct list lanes;
	struct buffer_waiter input; /* for data that the host has sent */
	bool is_paused;		    /* nothing new starts, as during a move */

	/*
	 * One wait can hide another. While the host does not keep up, time in a lane is the
	 * network's. While the input waits for a buffer, so does the data that was asked for.
	 */
	struct stopwatch host_is_behind, input_is_blocked;

	/* The transport's. See timing.h. */
	void (*report_in_progress)(struct buffer_queue *queue, struct command_observer *observer);
};

void buffer_queue_init(struct buffer_queue *queue, const struct buffer_queue_ops *ops);

/* Once, on a zeroed request. */
void transport_request_init(struct transport_request *request, struct target_queue *target_queue,
			    struct buffer_queue *buffers);

/* Gives the request a buffer on the heap, which no device can use. Returns false if it cannot. */
bool transport_request_use_heap(struct transport_request *request, uint32_t length);

/* Keeps in-capsule data that has no buffer on the heap. Returns false if that is full. */
bool transport_request_spill(struct transport_request *request, const void *data, uint32_t length);

/* Lets the requests of each lane go on, unless it waits for its turn. */
void buffer_queue_serve(struct buffer_queue *queue);

/* Gives up every place among the worker's waiters. buffer_queue_serve() takes new ones. */
void buffer_queue_stop_waiting(struct buffer_queue *queue);

/* Takes a request out of its lane, if it is in one. No callback is made. */
void buffer_queue_remove(struct transport_request *request);

static inline bool buffer_queue_is_empty(const struct buffer_queue *queue)
{
	return list_is_empty(&queue->lanes);
}

static inline bool transport_request_is_read(const struct transport_request *request)
{
	return nvme_sqe_direction(&request->target.sqe) == NVME_DIRECTION_TO_HOST;
}

/* Whether a completed request has data for the host. */
static inline bool transport_request_returns_data(const struct transport_request *request)
{
	return request->has_answer_buffer && !nvme_cqe_status(&request->target.cqe);
}

static inline bool transport_request_has_fuse_flags(const struct transport_request *request)
{
	return request->target.sqe.flags & NVME_SQE_FUSE_MASK;
}

/* Where its data is, or NULL. */
static inline void *transport_request_data(const struct transport_request *request)
{
	return likely(request->target.data) ? request->target.data : request->heap_data;
}

/* All the host's data is at the start of `heap_data`, so it goes on as if that were its capsule. */
static inline void transport_request_note_data_on_heap(struct transport_request *request)
{
	request->target.sqe.sgl.kind = NVME_SGL_IN_CAPSULE;
	request->target.sqe.sgl.address = 0;
}

bool transport_request_is_in_lane(const struct transport_request *request);

/* These add the request's current wait, as of `now`, to the times in `waited`. */
void transport_request_add_lane_time(const struct transport_request *request, uint64_t *waited,
				     uint64_t now);
void transport_request_add_fetch_time(const struct transport_request *request, uint64_t *waited,
				      uint64_t now);

static inline uint64_t buffer_queue_now(const struct buffer_queue *queue)
{
	return queue->user.worker->loop.now;
}

/* For `get_buffer`, when its own reason to wait is the host. It holds until the next serving. */
static inline void buffer_queue_note_host_behind(struct buffer_queue *queue)
{
	stopwatch_start(&queue->host_is_behind, buffer_queue_now(queue));
}

/* For a request that has only just been admitted, though its command came at `arrived_at`. */
static inline void transport_request_backdate(struct transport_request *request,
					      uint64_t arrived_at)
{
	request->target.waited[WAIT_BUFFER] = time_since(arrived_at, request->target.admitted_at);
	request->target.admitted_at -= request->target.waited[WAIT_BUFFER];
}

/* Call when all the data that `fetch_data` asked for has come. */
static inline void transport_request_note_fetched(struct transport_request *request)
{
	transport_request_add_fetch_time(request, request->target.waited,
					 buffer_queue_now(request->buffers));
}

/* The rare cases of the inline functions below. */
bool buffer_queue_defer(struct transport_request *request);
void buffer_queue_add(struct buffer_queue *queue, struct transport_request *request);
bool buffer_queue_has_lane_for(const struct buffer_queue *queue,
			       const struct transport_request *request);
bool transport_request_is_awaited(const struct transport_request *request);
void transport_request_pass_half_to_device(struct transport_request *request);
void transport_request_restore_data(struct transport_request *request);
void transport_request_free_heap(struct transport_request *request);

/* After false, the request must join its lane, or stay there. */
static inline bool buffer_queue_get(struct buffer_queue *queue, struct transport_request *request)
{
	struct target_request *target = &request->target;
	bool is_read = transport_request_is_read(request);
	struct buffer_claim claim = {request->device, target->length,
				     is_read ? BUFFER_FOR_ANSWER : BUFFER_FOR_FETCH};

	if (unlikely(transport_request_has_fuse_flags(request)) &&
	    transport_request_is_awaited(request))
		claim.purpose = BUFFER_FOR_PARTNER;
	target->data = buffer_get(&queue->user, claim, &request->waiter);
	if (unlikely(!target->data))
		return false;
	request->has_answer_buffer = is_read;
	request->is_held_by_host = !is_read;
	return true;
}

/*
 * Gets a buffer for data that the host has sent, for a request that has its `device`. `sqe` is its
 * command. After false, `retry` is called when it is worth asking again.
 */
static inline bool buffer_queue_get_for_input(struct buffer_queue *queue,
					      struct transport_request *request,
					      const struct nvme_sqe *sqe, uint32_t length,
					      bool is_urgent)
{
	const struct target_request *first = request->target.queue->lone_half;
	struct buffer_claim claim = {request->device, length,
				     is_urgent ? BUFFER_FOR_URGENT_INPUT : BUFFER_FOR_INPUT};

	if (unlikely(first) && first->data && is_second_half(sqe))
		claim.purpose = BUFFER_FOR_PARTNER;
	request->target.data = buffer_get(&queue->user, claim, &queue->input);
	request->is_held_by_host = request->target.data;
	return request->target.data;
}

/* Call before a request executes. Its host has sent all that it had to. */
static inline void transport_request_pass_to_device(struct transport_request *request)
{
	if (unlikely(transport_request_has_fuse_flags(request))) {
		transport_request_pass_half_to_device(request);
	} else if (request->is_held_by_host) {
		request->is_held_by_host = false;
		buffer_pass_to_device(&request->buffers->user, request->target.data);
	}
}

/* Frees the request's buffer. A transport that has taken it over sets `target.data` to NULL. */
static inline void buffer_queue_put(struct buffer_queue *queue, struct transport_request *request)
{
	if (unlikely(request->heap_data))
		transport_request_free_heap(request);
	if (request->target.data)
		buffer_put(&queue->user, request->target.data);
	request->target.data = NULL;
	request->has_answer_buffer = request->is_held_by_host = request->has_data = false;
}

static inline bool transport_request_needs_buffer(const struct transport_request *request)
{
	return !request->target.data && request->target.length && likely(!request->failure);
}

static ALWAYS_INLINE void buffer_queue_use_buffer(struct buffer_queue *queue,
						  struct transport_request *request,
						  const struct buffer_queue_ops *ops)
{
	if (transport_request_is_read(request)) {
		ops->execute(queue, request);
	} else if (likely(request->target.sqe.sgl.kind != NVME_SGL_IN_CAPSULE)) {
		request->target.wait.since = buffer_queue_now(queue);
		request->overlap_from =
			stopwatch_read(&queue->input_is_blocked, buffer_queue_now(queue));
		ops->fetch_data(queue, request);
	} else {
		transport_request_restore_data(request);
		ops->execute(queue, request);
	}
}

/* Returns false if the request has joined a lane. */
static ALWAYS_INLINE bool buffer_queue_dispatch(struct buffer_queue *queue,
						struct transport_request *request,
						const struct buffer_queue_ops *ops)
{
	if (!transport_request_needs_buffer(request)) {
		ops->execute(queue, request);
	} else if ((likely(buffer_queue_is_empty(queue)) ||
		    !buffer_queue_has_lane_for(queue, request)) &&
		   ops->get_buffer(queue, request)) {
		buffer_queue_use_buffer(queue, request, ops);
	} else {
		buffer_queue_add(queue, request);
		return false;
	}
	return true;
}

/*
 * Starts a request that has been prepared, and has its `device` and any in-capsule data. Returns
 * false if it waits, for its rate limit or for a buffer. `ops` is the queue's own; as a constant,
 * it lets the compiler make the calls direct.
 */
static ALWAYS_INLINE bool buffer_queue_submit(struct buffer_queue *queue,
					      struct transport_request *request,
					      const struct buffer_queue_ops *ops)
{
	if (unlikely(request->target.is_rate_limited) && buffer_queue_defer(request))
		return false;
	return buffer_queue_dispatch(queue, request, ops);
}
