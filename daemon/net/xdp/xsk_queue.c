/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/xsk_queue.h"

#include "nvme/support/log.h"
#include "nvme/support/race_hints.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define BUSY_POLL_US 20
#define BUSY_POLL_BUDGET 64

static int open_sockets(struct xsk_queue *queue, unsigned worker_count, uint16_t bind_flags)
{
	const struct xsk_socket_config config = {
		.rx_size = round_up_to_power_of_two(
			queue->receive_frames), /* so that it cannot overflow */
		.tx_size = XSK_TRANSMIT_FRAMES * 2,
		.libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
		.bind_flags = bind_flags,
	};

	queue->sockets = aligned_alloc(CACHE_LINE, worker_count * sizeof(*queue->sockets));
	if (!queue->sockets)
		return -ENOMEM;
	while (queue->socket_count < worker_count) {
		struct queue_socket *socket = &queue->sockets[queue->socket_count];
		bool sends = queue->socket_count % queue->interface->queue_count == queue->id;

		*socket = (struct queue_socket){.queue = queue};

		int result = xsk_socket__create_shared(&socket->socket, queue->interface->name,
						       queue->id, queue->umem, &socket->receive,
						       sends ? &socket->transmit : NULL,
						       &queue->fill, &queue->completion, &config);

		if (result < 0)
			return result;
		queue->socket_count++;
	}
	return 0;
}

static void fill_with_all_frames(struct xsk_queue *queue)
{
	uint32_t position = 0;
	uint32_t count = xsk_ring_prod__reserve(&queue->fill, queue->receive_frames, &position);

	for (uint32_t i = 0; i < count; i++)
		*xsk_ring_prod__fill_addr(&queue->fill, position + i) =
			(uint64_t)i * queue->interface->frame_size;
	xsk_ring_prod__submit(&queue->fill, count);
}

void queue_socket_start_busy_polling(struct queue_socket *socket)
{
	const int on = 1, time_us = BUSY_POLL_US, budget = BUSY_POLL_BUDGET;
	int fd = xsk_socket__fd(socket->socket);

	socket->drives_queue =
		setsockopt(fd, SOL_SOCKET, SO_PREFER_BUSY_POLL, &on, sizeof(on)) == 0 &&
		setsockopt(fd, SOL_SOCKET, SO_BUSY_POLL, &time_us, sizeof(time_us)) == 0 &&
		setsockopt(fd, SOL_SOCKET, SO_BUSY_POLL_BUDGET, &budget, sizeof(budget)) == 0;
	if (!socket->drives_queue)
		log_warning("%s: queue %u is left to interrupts: cannot busy-poll: %s",
			    socket->queue->interface->name, socket->queue->id, strerror(errno));
}

void queue_socket_run_driver(const struct queue_socket *socket)
{
	recvfrom(xsk_socket__fd(socket->socket), NULL, 0, MSG_DONTWAIT, NULL, NULL);
}

void queue_socket_wake_driver(const struct queue_socket *socket)
{
	if (socket->queue->interface->zero_copy &&
	    xsk_ring_prod__needs_wakeup(&socket->queue->fill))
		queue_socket_run_driver(socket);
}

int xsk_queue_open(struct xsk_queue *queue, unsigned worker_count, uint16_t bind_flags)
{
	const struct xsk_umem_config config = {
		/* The kernel says late what it has taken, so a ring that just fits would seem full.
		 */
		.fill_size = round_up_to_power_of_two(queue->receive_frames) * 2,
		.comp_size = round_up_to_power_of_two(queue->transmit_frames),
		.frame_size = queue->interface->frame_size,
	};
	size_t size = (size_t)(queue->receive_frames + queue->transmit_frames) * config.frame_size;

	/* libxdp leaves the positions as they are, and an earlier attempt has moved them. */
	queue->fill = (struct xsk_ring_prod){0};
	queue->completion = (struct xsk_ring_cons){0};

	int result = xsk_umem__create(&queue->umem, queue->frames, size, &queue->fill,
				      &queue->completion, &config);

	if (result < 0) {
		queue->umem = NULL;
		return result;
	}
	fill_with_all_frames(queue);
	result = open_sockets(queue, worker_count, bind_flags | XDP_USE_NEED_WAKEUP);
	if (result < 0)
		xsk_queue_close(queue);
	else
		queue_socket_wake_driver(&queue->sockets[0]);
	return result;
}

void xsk_queue_close(struct xsk_queue *queue)
{
	while (queue->socket_count)
		xsk_socket__delete(queue->sockets[--queue->socket_count].socket);
	free(queue->sockets);
	queue->sockets = NULL;
	if (queue->umem)
		xsk_umem__delete(queue->umem);
	queue->umem = NULL;
}

void queue_socket_return_frames(struct queue_socket *socket)
{
	struct xsk_queue *queue = socket->queue;
	uint32_t first = socket->receive.cached_cons - socket->unreturned, position = 0;

	/* Acquire and release: one claimant's use of the ring comes before the next one's. */
	if (atomic_flag_test_and_set_explicit(&queue->fill_claimed, memory_order_acquire))
		return;

	uint32_t count = xsk_ring_prod__reserve(&queue->fill, socket->unreturned, &position);

	for (uint32_t i = 0; i < count; i++)
		*xsk_ring_prod__fill_addr(&queue->fill, position + i) =
			xsk_ring_cons__rx_desc(&socket->receive, first + i)->addr;
	/* First, so that the receive ring has room for the frames as soon as they can be used. */
	xsk_ring_cons__release(&socket->receive, count);
	xsk_ring_prod__submit(&queue->fill, count);
	atomic_flag_clear_explicit(&queue->fill_claimed, memory_order_release);
	socket->unreturned -= count;
	queue_socket_wake_driver(socket);
}

unsigned xsk_queue_reclaim(struct xsk_queue *queue, uint64_t *frames, unsigned capacity)
{
	uint32_t position = 0;

	if (atomic_flag_test_and_set_explicit(&queue->completion_claimed, memory_order_acquire))
		return 0;

	uint32_t count = xsk_ring_cons__peek(&queue->completion, capacity, &position);

	for (uint32_t i = 0; i < count; i++)
		frames[i] = *xsk_ring_cons__comp_addr(&queue->completion, position + i);
	race_hint_take(&queue->completion);
	xsk_ring_cons__release(&queue->completion, count);
	atomic_flag_clear_explicit(&queue->completion_claimed, memory_order_release);
	return count;
}
