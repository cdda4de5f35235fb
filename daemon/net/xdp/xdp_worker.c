/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/xdp_worker.h"

#include "daemon/net/xdp/compat.h"
#include "daemon/net/xdp/late_frames.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#define RECEIVE_BUDGET 256 /* frames from one socket in one pass */
#define DRAIN_BUDGET 4	   /* passes */
#define MAX_CHUNKS 64	   /* a 64 KiB packet takes 37 of the smallest frames */

/* The kernel stops a queue some time after its socket is closed, and does not say when. */
#define QUEUE_STOP_TIME (30 * SECOND)

void xdp_worker_deliver(struct xdp_worker *xdp, const struct segment *segment)
{
	struct flow_slot *slot = flow_table_find(&xdp->flows, &segment->key);

	if (likely(slot))
		slot->deliver(slot, segment);
	else if (!late_frames_forward_by_map(xdp, segment))
		counter_add(&xdp->worker->counters.xdp_rx_no_flow, 1);
}

static void receive_packet(struct xdp_worker *xdp, const struct xsk_queue *queue,
			   const struct iovec *chunks, unsigned count)
{
	struct segment segment;

	if (likely(count <= MAX_CHUNKS && frame_parse(chunks, count, queue->is_virtual, &segment)))
		xdp_worker_deliver(xdp, &segment);
	else
		counter_add(&xdp->worker->counters.xdp_rx_malformed, 1);
}

static void receive_batch(struct xdp_worker *xdp, struct queue_socket *socket)
{
	struct iovec chunks[MAX_CHUNKS];
	uint32_t first = 0, count = xsk_ring_cons__peek(&socket->receive, RECEIVE_BUDGET, &first);
	uint8_t *frames = socket->queue->frames;
	unsigned chunk_count = 0;

	for (uint32_t i = 0; i < count; i++) {
		const struct xdp_desc *descriptor =
			xsk_ring_cons__rx_desc(&socket->receive, first + i);

		if (i + 1 < count) {
			uint8_t *next =
				frames +
				xsk_ring_cons__rx_desc(&socket->receive, first + i + 1)->addr;

			__builtin_prefetch(next);
			__builtin_prefetch(next + CACHE_LINE);
		}
		if (likely(chunk_count < MAX_CHUNKS))
			chunks[chunk_count] =
				(struct iovec){frames + descriptor->addr, descriptor->len};
		chunk_count++;
		if (descriptor->options & XDP_PKT_CONTD)
			continue;
		receive_packet(xdp, socket->queue, chunks, chunk_count);
		chunk_count = 0;
	}
	/* A packet that the budget cut short is read whole in the next pass. */
	if (chunk_count < RECEIVE_BUDGET) {
		xsk_ring_cons__cancel(&socket->receive, chunk_count);
		count -= chunk_count;
	}
	socket->unreturned += count;
	counter_add(&xdp->worker->counters.xdp_rx_frames, count);
}

/* Returns whether it had frames. */
static bool poll_socket(struct xdp_worker *xdp, struct queue_socket *socket, bool may_busy_poll)
{
	if (xsk_cons_nb_avail(&socket->receive, 1))
		receive_batch(xdp, socket);

	bool has_frames = socket->unreturned;

	if (has_frames)
		queue_socket_return_frames(socket);
	queue_socket_run_driver(socket, has_frames, may_busy_poll && !has_frames);
	return has_frames;
}

static enum poll_result poll_sockets(struct loop_poller *poller)
{
	struct xdp_worker *xdp = container_of(poller, struct xdp_worker, poller);
	unsigned position = 0;
	bool worked = false;

	/* Several queues take turns at busy polling, which costs a system call. */
	if (++xdp->busy_poll_turn >= xdp->socket_count)
		xdp->busy_poll_turn = 0;
	list_for_each(struct queue_socket, socket, &xdp->sockets, in_worker)
		worked |= poll_socket(xdp, socket, position++ == xdp->busy_poll_turn);
	return worked ? POLL_WORKED : POLL_IDLE;
}

void xdp_worker_drain(struct xdp_worker *xdp)
{
	for (unsigned pass = 0; pass < DRAIN_BUDGET; pass++)
		if (poll_sockets(&xdp->poller) == POLL_IDLE)
			return;
}

void xdp_worker_add_socket(struct xdp_worker *xdp, struct queue_socket *socket,
			   unsigned interface_index)
{
	int result = loop_watch(&xdp->worker->loop, &socket->watch, EPOLLIN | EPOLLET);

	socket->interface_index = interface_index;
	list_append(&xdp->sockets, &socket->in_worker);
	xdp->socket_count++;
	if (result < 0) {
		xdp->worker->loop.spin_time = NEVER;
		log_warning("%s: core %d polls from now on: cannot wait for queue %u: %s",
			    socket->queue->interface_name, xdp->worker->core, socket->queue->id,
			    strerror(-result));
	}
}

void xdp_worker_remove_socket(struct xdp_worker *xdp, struct queue_socket *socket)
{
	/*
	 * Drain the socket: the queue may stay in use, and would lose the frames left in this ring.
	 */
	for (unsigned left = socket->queue->receive_frames / RECEIVE_BUDGET + 1;
	     left && poll_socket(xdp, socket, false); left--)
		while (socket->unreturned && sched_yield() == 0)
			queue_socket_return_frames(socket);
	loop_unwatch(&xdp->worker->loop, &socket->watch);
	list_remove(&socket->in_worker);
	xdp->socket_count--;
}

void xdp_worker_add_interface(struct xdp_worker *xdp, const struct xdp_attachment *attachment)
{
	const struct queue_set *queues = &attachment->queues;
	struct loop *loop = &xdp->worker->loop;

	/* Its earlier sockets have been closed by now. */
	if (xdp->releases[attachment->index])
		loop_timer_set(loop, xdp->releases[attachment->index], loop->now + QUEUE_STOP_TIME);
	xdp->releases[attachment->index] = NULL;
	for (unsigned i = 0; i < queues->socket_count; i++)
		if (queues->sockets[i].worker == xdp->worker->index)
			xdp_worker_add_socket(xdp, &queues->sockets[i], attachment->index);
	xdp->transmitters[attachment->index] = attachment->transmitters[xdp->worker->index];
}

void xdp_worker_remove_interface(struct xdp_worker *xdp, const struct xdp_attachment *attachment)
{
	list_for_each_safe(struct queue_socket, socket, &xdp->sockets, in_worker)
		if (socket->interface_index == attachment->index)
			xdp_worker_remove_socket(xdp, socket);

	struct transmitter *transmitter = xdp->transmitters[attachment->index];

	if (transmitter && transmitter->stop)
		xdp->releases[attachment->index] = transmitter->stop(transmitter);
	xdp->transmitters[attachment->index] = NULL;
}

int xdp_worker_open(struct worker *worker, struct fast_path *fast_path, struct error *error)
{
	struct xdp_worker *xdp = cache_lines_alloc_zeroed(sizeof(*xdp));

	if (!xdp)
		return error_set(error, -ENOMEM, "out of memory while setting up the fast path");
	worker->xdp = xdp;
	xdp->worker = worker;
	xdp->fast_path = fast_path;
	list_init(&xdp->sockets);
	list_init(&xdp->senders);
	loop_task_init(&xdp->send, NULL);
	flow_table_init(&xdp->flows);
	late_frames_init(xdp);
	xdp->poller.poll = poll_sockets;
	loop_add_poller(&worker->loop, &xdp->poller);
	return 0;
}

void xdp_worker_close(struct worker *worker)
{
	if (!worker->xdp)
		return;
	late_frames_destroy(worker->xdp);
	free(worker->xdp);
	worker->xdp = NULL;
}
