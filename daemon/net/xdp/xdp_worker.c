/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/xdp_worker.h"

#include "daemon/net/xdp/compat.h"
#include "daemon/net/xdp/stragglers.h"
#include "daemon/net/xdp/xsk_queue.h"

#include <errno.h>
#include <stdlib.h>

#define RECEIVE_BUDGET 256 /* frames from one socket in one pass */
#define DRIVER_CHECK_PERIOD (50 * MILLISECOND)
#define DRAIN_BUDGET 4 /* passes */
#define MAX_CHUNKS 64  /* a 64 KiB packet takes 37 of the smallest frames */

void xdp_worker_deliver(struct xdp_worker *xdp, const struct segment *segment)
{
	struct flow_slot *slot = flow_table_find(&xdp->flows, &segment->key);

	if (likely(slot))
		slot->deliver(slot, segment);
	else
		counter_add(&xdp->worker->counters.xdp_rx_no_flow, 1);
}

static void receive_packet(struct xdp_worker *xdp, const struct xsk_queue *queue,
			   const struct iovec *chunks, unsigned count)
{
	struct segment segment;

	if (likely(count <= MAX_CHUNKS &&
		   frame_parse(chunks, count, queue->interface->is_virtual, &segment)))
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

static enum poll_result poll_sockets(struct loop_poller *poller)
{
	struct xdp_worker *xdp = container_of(poller, struct xdp_worker, poller);
	bool worked = false;

	for (unsigned i = 0; i < xdp->socket_count; i++) {
		struct queue_socket *socket = xdp->sockets[i];

		if (xsk_cons_nb_avail(&socket->receive, 1))
			receive_batch(xdp, socket);
		else if (socket->drives_queue)
			queue_socket_run_driver(socket);
		if (socket->unreturned) {
			queue_socket_return_frames(socket);
			worked = true;
		}
	}
	return worked ? POLL_WORKED : POLL_IDLE;
}

void xdp_worker_drain(struct xdp_worker *xdp)
{
	for (unsigned pass = 0; pass < DRAIN_BUDGET; pass++)
		if (poll_sockets(&xdp->poller) == POLL_IDLE)
			return;
}

/* A driver may ask to be woken just after we looked, and then no packet comes to make us look. */
static void wake_drivers(struct loop_timer *timer)
{
	struct xdp_worker *xdp = container_of(timer, struct xdp_worker, driver_timer);
	struct loop *loop = &xdp->worker->loop;

	for (unsigned i = 0; i < xdp->socket_count; i++)
		queue_socket_wake_driver(xdp->sockets[i]);
	loop_timer_set(loop, timer, loop->now + DRIVER_CHECK_PERIOD);
}

static int open_interface(struct xdp_worker *xdp, unsigned index)
{
	const struct xdp_interface *interface = &xdp->fast_path->interfaces[index];
	struct worker *worker = xdp->worker;

	for (unsigned id = 0; id < interface->queue_count; id++) {
		struct queue_socket *socket = &interface->queues[id].sockets[worker->index];
		struct loop_watch *watch = &xdp->watches[xdp->socket_count];

		xdp->sockets[xdp->socket_count++] = socket;
		if (xdp->fast_path->busy_poll && xdp_interface_home(interface, id) == worker->index)
			queue_socket_start_busy_polling(socket);
		watch->fd = xsk_socket__fd(socket->socket);

		int result = loop_watch(&worker->loop, watch, EPOLLIN | EPOLLET);

		if (result < 0)
			return result;
	}
	if (interface->zero_copy && worker->index == xdp_interface_home(interface, 0))
		loop_timer_set(&worker->loop, &xdp->driver_timer, 0);
	xdp->transmitters[index] = interface->transmit == XDP_TRANSMIT_RING
					   ? ring_transmitter_open(interface, worker)
					   : super_frame_transmitter_open(interface, worker);
	return xdp->transmitters[index] ? 0 : -errno;
}

int xdp_worker_open(struct worker *worker, const struct fast_path *fast_path, struct error *error)
{
	struct xdp_worker *xdp = calloc(1, sizeof(*xdp));
	unsigned queues = 0;

	if (!xdp)
		return error_set(error, -ENOMEM, "out of memory while setting up the fast path");
	worker->xdp = xdp;
	xdp->worker = worker;
	xdp->fast_path = fast_path;
	flow_table_init(&xdp->flows);
	stragglers_init(xdp);
	loop_timer_init(&xdp->driver_timer, wake_drivers);
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		queues += fast_path->interfaces[i].queue_count;
	xdp->sockets = calloc(MAX(queues, 1), sizeof(struct queue_socket *));
	xdp->watches = calloc(MAX(queues, 1), sizeof(*xdp->watches));
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		int result = xdp->sockets && xdp->watches ? open_interface(xdp, i) : -ENOMEM;

		if (result < 0)
			return error_set(
				error, result,
				"%s: cannot set up a worker's sockets: %s; run as root or with "
				"CAP_NET_RAW and CAP_NET_ADMIN, or omit --iface",
				fast_path->interfaces[i].name, strerror(-result));
	}
	xdp->poller.poll = poll_sockets;
	loop_add_poller(&worker->loop, &xdp->poller);
	return 0;
}

void xdp_worker_close(struct worker *worker)
{
	struct xdp_worker *xdp = worker->xdp;

	if (!xdp)
		return;
	stragglers_destroy(xdp);
	loop_timer_cancel(&xdp->driver_timer);
	for (size_t i = 0; i < ARRAY_SIZE(xdp->transmitters); i++)
		if (xdp->transmitters[i])
			xdp->transmitters[i]->ops->close(xdp->transmitters[i]);
	free(xdp->watches);
	free(xdp->sockets);
	free(xdp);
	worker->xdp = NULL;
}
