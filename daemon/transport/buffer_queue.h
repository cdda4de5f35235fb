/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Takes a connection's commands from their arrival to where they have a data buffer, for every
 * transport.
 *
 * A command with no data, or with in-capsule data, executes at once. Any other gets a buffer within
 * its connection's quota (see buffers.h), and then executes or has its data fetched from the host.
 * If there is no buffer, it waits in the queue, which is served in the order of arrival.
 *
 * Two kinds of command can wait for long, and must not use up the pool meanwhile:
 *
 * - A rate-limited command waits for its limit before it gets a buffer.
 * - The first command of a fused pair keeps its buffer until the second has executed too. So the
 *   second is exempt from the quota, and waits behind no command but the first.
 *
 * If either came with in-capsule data and the pool is low, that data moves to the heap, and the
 * command later needs a buffer like any other.
 */
#pragma once

#include "daemon/worker/buffers.h"
#include "nvme/target/queue.h"

/* What every transport's request embeds. */
struct transport_request {
	struct target_request target;
	struct buffer_queue *buffers; /* its connection's */
	nvme_status_t failure; /* if not 0, it is failed with this instead of being executed */
	uint32_t charged_size; /* of `target.data`, or 0 if that is not charged to the quota */
	void *heap_data;       /* the same as `target.data`, or the data while that is NULL */
};

struct buffer_queue_ops {
	/* Calls buffer_queue_get(), unless the transport has its own reason to wait. */
	bool (*get_buffer)(struct buffer_queue *queue, struct transport_request *request);

	/* The request has an empty buffer, for data that the host has yet to transfer. */
	void (*fetch_data)(struct buffer_queue *queue, struct transport_request *request);

	/* The request is ready for the target, or has a `failure` to report. */
	void (*execute)(struct buffer_queue *queue, struct transport_request *request);

	/* A request has joined the queue. If it is first, call buffer_queue_serve() soon. */
	void (*queued)(struct buffer_queue *queue, bool is_first);
};

struct buffer_queue {
	struct buffer_user user; /* its `retry` should call buffer_queue_serve() */
	const struct buffer_queue_ops *ops;
	struct list waiting; /* requests, by their wait records */
	bool is_paused;	     /* nothing new starts, as during a move */
};

void buffer_queue_init(struct buffer_queue *queue, const struct buffer_queue_ops *ops);

/* Once, on a zeroed request. */
void transport_request_init(struct transport_request *request, struct target_queue *target_queue,
			    struct buffer_queue *buffers);

/* Gives the request a buffer on the heap, which no device can use. Returns false if it cannot. */
bool transport_request_use_heap(struct transport_request *request, uint32_t length);

/* Lets waiting requests go on, up to the first that gets no buffer. */
void buffer_queue_serve(struct buffer_queue *queue);

/* Takes a request out of the queue, if it is there. No callback is made. */
void buffer_queue_remove(struct transport_request *request);

static inline bool buffer_queue_is_empty(const struct buffer_queue *queue)
{
	return list_is_empty(&queue->waiting);
}

static inline bool transport_request_is_read(const struct transport_request *request)
{
	return nvme_sqe_direction(&request->target.sqe) == NVME_DIRECTION_TO_HOST;
}

/* Whether a completed request has data for the host. */
static inline bool transport_request_returns_data(const struct transport_request *request)
{
	return request->charged_size && transport_request_is_read(request) &&
	       !nvme_cqe_status(&request->target.cqe);
}

/* The rare cases of the inline functions below. */
bool buffer_queue_defer(struct buffer_queue *queue, struct transport_request *request);
void buffer_queue_add(struct buffer_queue *queue, struct transport_request *request);
void *buffer_queue_handle_shortage(struct buffer_queue *queue,
				   const struct transport_request *request);
void transport_request_restore_data(struct transport_request *request);
void transport_request_free_heap(struct transport_request *request);

/* After false, the user's `retry` is called when buffers have come back. */
static inline bool buffer_queue_get(struct buffer_queue *queue, struct transport_request *request)
{
	struct target_request *target = &request->target;

	target->data = buffer_get_within_quota(&queue->user, target->length);
	if (unlikely(!target->data) &&
	    !(target->data = buffer_queue_handle_shortage(queue, request)))
		return false;
	request->charged_size = target->length;
	return true;
}

/* Frees the request's buffer. A transport that has taken it over sets `target.data` to NULL. */
static inline void buffer_queue_put(struct buffer_queue *queue, struct transport_request *request)
{
	if (unlikely(request->heap_data))
		transport_request_free_heap(request);

	void *buffer = request->target.data;

	if (buffer && request->charged_size)
		buffer_put_charged(&queue->user, buffer, request->charged_size);
	else if (buffer)
		buffer_put_uncharged(&queue->user, buffer);
	request->target.data = NULL;
	request->charged_size = 0;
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
		ops->fetch_data(queue, request);
	} else {
		transport_request_restore_data(request);
		ops->execute(queue, request);
	}
}

/* Returns false if the request has joined the queue. */
static ALWAYS_INLINE bool buffer_queue_dispatch(struct buffer_queue *queue,
						struct transport_request *request,
						const struct buffer_queue_ops *ops)
{
	if (!transport_request_needs_buffer(request)) {
		ops->execute(queue, request);
	} else if (buffer_queue_is_empty(queue) && ops->get_buffer(queue, request)) {
		buffer_queue_use_buffer(queue, request, ops);
	} else {
		buffer_queue_add(queue, request);
		return false;
	}
	return true;
}

/*
 * Starts a request that has been prepared and has any in-capsule data in an uncharged buffer.
 * Returns false if it waits, for its rate limit or for a buffer. `ops` is the queue's own; as a
 * constant, it lets the compiler make the calls direct.
 */
static ALWAYS_INLINE bool buffer_queue_submit(struct buffer_queue *queue,
					      struct transport_request *request,
					      const struct buffer_queue_ops *ops)
{
	const struct target_request *target = &request->target;

	if (unlikely(target->is_rate_limited | (target->sqe.flags & NVME_SQE_FUSE_MASK)) &&
	    buffer_queue_defer(queue, request))
		return false;
	return buffer_queue_dispatch(queue, request, ops);
}
