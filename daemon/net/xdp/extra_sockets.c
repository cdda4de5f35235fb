/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/extra_sockets.h"

#include "daemon/net/xdp/xdp_worker.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IDLE_LIFETIME (10 * SECOND)

struct extra_socket {
	struct queue_socket socket;
	struct xdp_interface *interface;
	struct worker *worker;
	struct list in_interface;
	enum {
		SOCKET_IN_USE,
		SOCKET_UNMAPPED, /* for a tick, so that packets already past XDP can arrive */
		SOCKET_REMOVING
	} state;
	uint32_t received;
	uint64_t received_at;
	int last_fd;
	struct message addition, removal;
};

static void finish_closing(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, removal);

	if (extra->last_fd >= 0)
		close(extra->last_fd);
	free(extra);
}

/* The last close waits milliseconds for the kernel, so it is left to the set-up thread. */
static void close_socket(struct extra_socket *extra)
{
	list_remove(&extra->in_interface);
	extra->last_fd = fcntl(extra->socket.watch.fd, F_DUPFD_CLOEXEC, 0);
	xsk_queue_remove_socket(&extra->socket);
	mailbox_post(&extra->interface->fast_path->thread.mailbox, &extra->removal, finish_closing);
}

void extra_sockets_close_all(struct xdp_interface *interface)
{
	list_for_each_safe(struct extra_socket, extra, &interface->extra_sockets, in_interface)
		close_socket(extra);
}

static void add_to_worker(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, addition);

	xdp_worker_add_socket(extra->worker->xdp, &extra->socket,
			      extra->interface->attachment.index);
}

static int add_socket(struct xdp_interface *interface, struct xsk_queue *queue, unsigned worker)
{
	struct fast_path *fast_path = interface->fast_path;
	struct extra_socket *extra = aligned_alloc(_Alignof(struct extra_socket), sizeof(*extra));

	if (!extra)
		return -ENOMEM;
	*extra = (struct extra_socket){.socket.worker = worker,
				       .interface = interface,
				       .worker = &fast_path->shared.workers[worker],
				       .received_at = fast_path->control->loop.now};

	int result = xsk_queue_add_socket(queue, &extra->socket, false);

	if (result < 0) {
		free(extra);
		return result;
	}
	list_append(&interface->extra_sockets, &extra->in_interface);
	interface->report.sockets++;
	worker_post(extra->worker, &extra->addition, add_to_worker);
	return xdp_program_add_socket(&fast_path->shared.program, interface->attachment.index,
				      &extra->socket);
}

static bool has_socket(const struct xsk_queue *queue, unsigned worker)
{
	list_for_each(struct queue_socket, socket, &queue->sockets, in_queue)
		if (socket->worker == worker)
			return true;
	return false;
}

/* A request that cannot be met now comes again with the next packet. */
static void add_wanted_sockets(struct xdp_interface *interface, struct xsk_queue *queue)
{
	uint64_t wanted =
		__atomic_exchange_n(&queue->state->workers_without_socket, 0, __ATOMIC_RELAXED);

	for (; wanted; wanted &= wanted - 1) {
		unsigned worker = __builtin_ctzll(wanted);
		int result = has_socket(queue, worker) ? 0 : add_socket(interface, queue, worker);

		if (result < 0)
			log_warning("%s: core %u gets the packets of queue %u by way of another, "
				    "which is slow: cannot open an AF_XDP socket: %s",
				    interface->attachment.name,
				    interface->fast_path->shared.cores[worker], queue->id,
				    strerror(-result));
	}
}

static void serve_request(struct message *message)
{
	struct fast_path *fast_path = container_of(message, struct fast_path, socket_request);

	atomic_flag_clear(&fast_path->wants_sockets);
	for (unsigned i = 0; !fast_path->is_stopping && i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];
		const struct queue_set *set = &interface->attachment.queues;

		if (!xdp_interface_is_in_service(interface))
			continue;
		for (unsigned id = set->first; id < set->end; id++)
			add_wanted_sockets(interface, &set->queues[id]);
	}
}

void extra_sockets_request(struct fast_path *fast_path)
{
	if (!atomic_flag_test_and_set(&fast_path->wants_sockets))
		worker_post(fast_path->control, &fast_path->socket_request, serve_request);
}

static void finish_removal(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, removal);
	struct xdp_interface *interface = extra->interface;

	/* An interface that is being reopened has already counted its sockets as closed. */
	if (xdp_interface_is_in_service(interface)) {
		queue_socket_add_statistics(&extra->socket, &interface->fast_path->closed_sockets);
		interface->report.sockets--;
	}
	close_socket(extra);
}

static void remove_from_worker(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, removal);

	xdp_worker_remove_socket(extra->worker->xdp, &extra->socket);
	worker_post(extra->interface->fast_path->control, message, finish_removal);
}

static bool is_idle(struct extra_socket *extra, uint64_t now)
{
	uint32_t received = __atomic_load_n(extra->socket.receive.producer, __ATOMIC_RELAXED);

	if (received != extra->received)
		extra->received_at = now;
	extra->received = received;
	return now - extra->received_at >= IDLE_LIFETIME;
}

void extra_sockets_tick(struct xdp_interface *interface, uint64_t now)
{
	list_for_each(struct extra_socket, extra, &interface->extra_sockets, in_interface) {
		if (extra->state == SOCKET_UNMAPPED) {
			extra->state = SOCKET_REMOVING;
			worker_post(extra->worker, &extra->removal, remove_from_worker);
		} else if (extra->state == SOCKET_IN_USE && is_idle(extra, now)) {
			extra->state = SOCKET_UNMAPPED;
			xdp_program_remove_socket(&interface->fast_path->shared.program,
						  interface->attachment.index, &extra->socket);
		}
	}
}
