/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/xsk_queue.h"

#include "daemon/net/socket_option.h"
#include "daemon/net/xdp/compat.h"
#include "nvme/support/race_hints.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define BUSY_POLL_US 20
#define BUSY_POLL_BUDGET 64
#define SENDING_TIMEOUT SECOND
#define SENDING_PAUSE_US 1000
#define FAILURES_OF_A_SPINNING_DRIVER 1000 /* in a tick */

static void fill_with_all_frames(struct xsk_queue *queue)
{
	uint32_t position = 0;
	uint32_t count = xsk_ring_prod__reserve(&queue->fill, queue->receive_frames, &position);

	for (uint32_t i = 0; i < count; i++)
		*xsk_ring_prod__fill_addr(&queue->fill, position + i) =
			(uint64_t)i * queue->frame_size;
	xsk_ring_prod__submit(&queue->fill, count);
}

static int register_frames(const struct xsk_queue *queue)
{
	size_t frames =
		(size_t)(queue->receive_frames + queue->transmit_frames) * queue->frame_size;

	return xsk_register_umem(queue->umem_fd, queue->frames,
				 queue->pool_offset ? queue->pool_offset + WORKER_POOL_SIZE
						    : frames,
				 queue->frame_size, queue->metadata_size);
}

static int set_up_umem(struct xsk_queue *queue)
{
	/* The kernel updates its consumer index late, so an exact fit would seem full. */
	uint32_t fill_size = round_up_to_power_of_two(queue->receive_frames) * 2;
	uint32_t completion_size = queue->pool_offset
					   ? XSK_POOL_DESCRIPTORS
					   : round_up_to_power_of_two(queue->transmit_frames);
	int fd = queue->umem_fd;

	return (queue->inherited_fds ? 0 : register_frames(queue))
		       ?: xsk_map_producer(fd, XDP_UMEM_FILL_RING, fill_size, &queue->fill,
					   &queue->fill_mapping)
		       ?: xsk_map_consumer(fd, XDP_UMEM_COMPLETION_RING, completion_size,
					   &queue->completion, &queue->completion_mapping);
}

static int open_socket(struct xsk_queue *queue)
{
	if (queue->inherited_fds) {
		int inherited = *queue->inherited_fds;

		*queue->inherited_fds++ = -1;
		return inherited < 0 ? -EBADF : inherited;
	}

	int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

	return fd < 0 ? -errno : fd;
}

int xsk_queue_open(struct xsk_queue *queue)
{
	list_init(&queue->sockets);
	queue->umem_fd = open_socket(queue);
	if (queue->umem_fd < 0)
		return queue->umem_fd;
	queue->is_open = true;

	int result = set_up_umem(queue);

	if (result < 0)
		xsk_queue_close(queue);
	else if (!queue->inherited_fds)
		fill_with_all_frames(queue);
	return result;
}

static int map_rings(const struct xsk_queue *queue, struct queue_socket *socket, bool sends)
{
	/* It must not overflow: igb and ixgbe would go on using a frame that is free. */
	int result = xsk_map_consumer(socket->watch.fd, XDP_RX_RING,
				      round_up_to_power_of_two(queue->receive_frames),
				      &socket->receive, &socket->receive_mapping);

	socket->transmit = (struct xsk_ring_prod){0};
	if (result < 0 || !sends)
		return result;
	return xsk_map_producer(socket->watch.fd, XDP_TX_RING,
				queue->pool_offset ? XSK_POOL_DESCRIPTORS : XSK_TRANSMIT_FRAMES * 2,
				&socket->transmit, &socket->transmit_mapping);
}

static int bind_socket(const struct xsk_queue *queue, int fd)
{
	struct sockaddr_xdp address = {
		.sxdp_family = AF_XDP,
		.sxdp_ifindex = queue->ifindex,
		.sxdp_queue_id = queue->id,
		/* Left to choose, the kernel would fall back to copying in silence. */
		.sxdp_flags = (queue->zero_copy ? XDP_ZEROCOPY : XDP_COPY) |
			      (queue->multi_buffer || queue->pool_offset ? XDP_USE_SG : 0) |
			      XDP_USE_NEED_WAKEUP,
	};

	if (fd != queue->umem_fd) {
		address.sxdp_flags = XDP_SHARED_UMEM;
		address.sxdp_shared_umem_fd = queue->umem_fd;
	}
	return bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;
}

static void close_socket(struct queue_socket *socket)
{
	xsk_unmap(&socket->receive_mapping);
	xsk_unmap(&socket->transmit_mapping);
	if (socket->watch.fd != socket->queue->umem_fd)
		close(socket->watch.fd);
}

int xsk_queue_add_socket(struct xsk_queue *queue, struct queue_socket *socket, bool sends)
{
	int fd = list_is_empty(&queue->sockets) ? queue->umem_fd : open_socket(queue);

	if (fd < 0)
		return fd;
	socket->queue = queue;
	socket->watch.fd = fd;

	int result = map_rings(queue, socket, sends)
			     ?: (queue->inherited_fds ? 0 : bind_socket(queue, fd));

	if (result < 0)
		close_socket(socket);
	else
		list_append(&queue->sockets, &socket->in_queue);
	return result;
}

void xsk_queue_remove_socket(struct queue_socket *socket)
{
	list_remove(&socket->in_queue);
	close_socket(socket);
}

void xsk_queue_close(struct xsk_queue *queue)
{
	if (!queue->is_open)
		return;
	list_for_each_safe(struct queue_socket, socket, &queue->sockets, in_queue)
		xsk_queue_remove_socket(socket);
	xsk_unmap(&queue->fill_mapping);
	xsk_unmap(&queue->completion_mapping);
	close(queue->umem_fd);
	queue->is_open = false;
}

int queue_socket_start_busy_polling(struct queue_socket *socket)
{
	int fd = socket->watch.fd;

	socket->busy_polls = set_option(fd, SOL_SOCKET, SO_PREFER_BUSY_POLL, 1) &&
			     set_option(fd, SOL_SOCKET, SO_BUSY_POLL_BUDGET, BUSY_POLL_BUDGET) &&
			     set_option(fd, SOL_SOCKET, SO_BUSY_POLL, BUSY_POLL_US);
	return socket->busy_polls ? 0 : -errno;
}

void queue_socket_add_statistics(const struct queue_socket *socket, struct xdp_statistics *total)
{
	struct xdp_statistics own = {0};
	socklen_t size = sizeof(own);

	getsockopt(socket->watch.fd, SOL_XDP, XDP_STATISTICS, &own, &size);
	/* Every socket reports this for the whole queue. */
	if (socket != xsk_queue_home_socket(socket->queue))
		own.rx_fill_ring_empty_descs = 0;
#define ADD_STATISTIC(name) total->name += own.name;
	XSK_STATISTICS(ADD_STATISTIC)
}

/* Unlike sendto() and recvfrom(), this wakes the driver even if the socket prefers to busy-poll. */
static void wake_in_both_directions(const struct queue_socket *socket)
{
	poll(&(struct pollfd){.fd = socket->watch.fd}, 1, 0);
}

static bool must_refill(const struct xsk_queue *queue)
{
	return queue->zero_copy && xsk_ring_prod__needs_wakeup(&queue->fill);
}

/*
 * A driver without frames either asks to be woken or keeps trying. The count of failures alone
 * proves nothing: ice adds to it whenever a refill stops at the end of its ring.
 */
unsigned xsk_queue_count_starved_ticks(struct xsk_queue *queue)
{
	const struct queue_socket *home = xsk_queue_home_socket(queue);
	struct xdp_statistics statistics = {0};
	bool waits = must_refill(queue);

	if (waits)
		wake_in_both_directions(home);
	queue_socket_add_statistics(home, &statistics);

	uint64_t failures = statistics.rx_fill_ring_empty_descs - queue->fill_failures;

	queue->fill_failures += failures;
	if ((waits && (failures || queue->starved_ticks)) ||
	    failures >= FAILURES_OF_A_SPINNING_DRIVER)
		return ++queue->starved_ticks;
	queue->starved_ticks = 0;
	return 0;
}

/*
 * On a socket that busy-polls, sendto() runs the receive queue's NAPI in place of a wake-up. That
 * sends too, except where the driver sends from another NAPI, as virtio-net and igb do.
 */
static void kick(struct queue_socket *socket, bool refills)
{
	uint32_t sent = __atomic_load_n(socket->transmit.consumer, __ATOMIC_RELAXED);
	bool had_no_effect =
		socket->busy_polls && socket->was_kicked && sent == socket->sent_at_kick;

	if (refills || had_no_effect)
		wake_in_both_directions(socket);
	else
		sendto(socket->watch.fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
	socket->was_kicked = !had_no_effect;
	socket->sent_at_kick = sent;
}

void queue_socket_run_driver(struct queue_socket *socket, bool has_returned_frames,
			     bool may_busy_poll)
{
	bool refills = has_returned_frames && must_refill(socket->queue);

	if (queue_socket_has_unsent_frames(socket) &&
	    xsk_ring_prod__needs_wakeup(&socket->transmit))
		kick(socket, refills);
	else if (refills || (may_busy_poll && socket->busy_polls))
		recvfrom(socket->watch.fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
}

void queue_socket_return_frames(struct queue_socket *socket)
{
	struct xsk_queue *queue = socket->queue;
	uint32_t first = socket->receive.cached_cons - socket->unreturned, position = 0;

	/* Acquire and release: one claimant's use of the ring comes before the next one's. */
	if (atomic_flag_test_and_set_explicit(&queue->fill_claimed, memory_order_acquire))
		return;

	uint32_t count = xsk_ring_prod__reserve(&queue->fill, socket->unreturned, &position);
	uint32_t packets = queue->state->returned + count;

	for (uint32_t i = 0; i < count; i++) {
		const struct xdp_desc *frame = xsk_ring_cons__rx_desc(&socket->receive, first + i);

		*xsk_ring_prod__fill_addr(&queue->fill, position + i) = frame->addr;
		packets -= frame->options & XDP_PKT_CONTD;
	}
	/* First, so that the receive ring has room for the frames as soon as they can be used. */
	xsk_ring_cons__release(&socket->receive, count);
	xsk_ring_prod__submit(&queue->fill, count);
	__atomic_store_n(&queue->state->returned, packets, __ATOMIC_RELAXED);
	atomic_flag_clear_explicit(&queue->fill_claimed, memory_order_release);
	socket->unreturned -= count;
}

unsigned xsk_queue_reclaim(struct xsk_queue *queue, uint64_t *frames, unsigned capacity)
{
	uint32_t position = 0;

	if (atomic_flag_test_and_set_explicit(&queue->completion_claimed, memory_order_acquire))
		return 0;

	uint32_t count = xsk_ring_cons__peek(&queue->completion, capacity, &position);

	for (uint32_t i = 0; i < count; i++)
		frames[i] = *xsk_ring_cons__comp_addr(&queue->completion, position + i);
	race_hint_acquire(&queue->completion);
	xsk_ring_cons__release(&queue->completion, count);
	atomic_flag_clear_explicit(&queue->completion_claimed, memory_order_release);
	return count;
}

/* Each frame that a socket has sent comes back on the completion ring, and all counts start at 0.
 */
static bool has_sent_all(struct xsk_queue *queue)
{
	uint32_t position, sent = 0;

	list_for_each(struct queue_socket, socket, &queue->sockets, in_queue) {
		sent += socket->transmit.cached_prod;
		queue_socket_run_driver(socket, true, false);
	}
	xsk_ring_cons__release(&queue->completion,
			       xsk_ring_cons__peek(&queue->completion, UINT32_MAX, &position));
	return queue->completion.cached_cons == sent;
}

int xsk_queue_recover_frames(struct xsk_queue *queue)
{
	uint64_t deadline = clock_now() + SENDING_TIMEOUT;
	struct xdp_statistics statistics = {0};

	queue->inherited_fds = NULL;
	list_for_each(struct queue_socket, socket, &queue->sockets, in_queue) {
		uint32_t position;

		socket->unreturned = xsk_ring_cons__peek(&socket->receive, UINT32_MAX, &position);
		queue_socket_return_frames(socket);
	}
	queue->state->returned = 0; /* it was another program that counted them as redirected */
	queue_socket_add_statistics(xsk_queue_home_socket(queue), &statistics);
	queue->fill_failures = statistics.rx_fill_ring_empty_descs;
	while (!has_sent_all(queue)) {
		if (clock_now() >= deadline)
			return -ETIMEDOUT;
		usleep(SENDING_PAUSE_US);
	}
	return 0;
}
