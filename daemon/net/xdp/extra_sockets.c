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
	struct xdp_port *port;
	struct worker *worker;
	struct list in_port;
	enum {
		SOCKET_IN_USE,
		SOCKET_UNMAPPED, /* for a tick, so that packets already past XDP can arrive */
		SOCKET_LEAVING
	} state;
	uint32_t received;
	uint64_t received_at;
	int last_fd;
	struct message arrival, departure;
};

static void finish_closing(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, departure);

	if (extra->last_fd >= 0)
		close(extra->last_fd);
	free(extra);
}

/* The last close waits milliseconds for the kernel, so it is left to the set-up thread. */
static void close_socket(struct extra_socket *extra)
{
	list_remove(&extra->in_port);
	extra->last_fd = fcntl(extra->socket.watch.fd, F_DUPFD_CLOEXEC, 0);
	xsk_queue_remove_socket(&extra->socket);
	mailbox_post(&extra->port->fast_path->thread.mailbox, &extra->departure, finish_closing);
}

void extra_sockets_close_all(struct xdp_port *port)
{
	list_for_each_safe(struct extra_socket, extra, &port->extra_sockets, in_port)
		close_socket(extra);
}

static void arrive(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, arrival);

	xdp_worker_take_socket(extra->worker->xdp, &extra->socket, extra->port->interface.index);
}

static int add_socket(struct xdp_port *port, struct xsk_queue *queue, unsigned worker)
{
	struct fast_path *fast_path = port->fast_path;
	struct extra_socket *extra = aligned_alloc(_Alignof(struct extra_socket), sizeof(*extra));

	if (!extra)
		return -ENOMEM;
	*extra = (struct extra_socket){.socket.worker = worker,
				       .port = port,
				       .worker = &fast_path->setting.workers[worker],
				       .received_at = fast_path->control->loop.now};

	int result = xsk_queue_add_socket(queue, &extra->socket, false);

	if (result < 0) {
		free(extra);
		return result;
	}
	list_append(&port->extra_sockets, &extra->in_port);
	port->report.sockets++;
	worker_post(extra->worker, &extra->arrival, arrive);
	return xdp_program_add_socket(&fast_path->setting.program, port->interface.index,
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
static void add_wanted_sockets(struct xdp_port *port, struct xsk_queue *queue)
{
	uint64_t wanted =
		__atomic_exchange_n(&queue->state->workers_without_socket, 0, __ATOMIC_RELAXED);

	for (; wanted; wanted &= wanted - 1) {
		unsigned worker = __builtin_ctzll(wanted);
		int result = has_socket(queue, worker) ? 0 : add_socket(port, queue, worker);

		if (result < 0)
			log_warning("%s: core %u gets the packets of queue %u by way of another, "
				    "which is slow: cannot open an AF_XDP socket: %s",
				    port->interface.name, port->fast_path->setting.cores[worker],
				    queue->id, strerror(-result));
	}
}

static void serve_request(struct message *message)
{
	struct fast_path *fast_path = container_of(message, struct fast_path, socket_request);

	atomic_flag_clear(&fast_path->wants_sockets);
	for (unsigned i = 0; !fast_path->is_stopping && i < fast_path->port_count; i++) {
		struct xdp_port *port = &fast_path->ports[i];
		const struct queue_set *set = &port->interface.queues;

		if (!xdp_port_is_in_service(port))
			continue;
		for (unsigned id = set->first; id < set->end; id++)
			add_wanted_sockets(port, &set->queues[id]);
	}
}

void extra_sockets_request(struct fast_path *fast_path)
{
	if (!atomic_flag_test_and_set(&fast_path->wants_sockets))
		worker_post(fast_path->control, &fast_path->socket_request, serve_request);
}

static void note_departure(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, departure);
	struct xdp_port *port = extra->port;

	/* A port that is changing has counted all of its sockets as closed. */
	if (xdp_port_is_in_service(port)) {
		queue_socket_add_statistics(&extra->socket, &port->fast_path->closed_sockets);
		port->report.sockets--;
	}
	close_socket(extra);
}

static void depart(struct message *message)
{
	struct extra_socket *extra = container_of(message, struct extra_socket, departure);

	xdp_worker_leave_socket(extra->worker->xdp, &extra->socket);
	worker_post(extra->port->fast_path->control, message, note_departure);
}

static bool is_idle(struct extra_socket *extra, uint64_t now)
{
	uint32_t received = __atomic_load_n(extra->socket.receive.producer, __ATOMIC_RELAXED);

	if (received != extra->received)
		extra->received_at = now;
	extra->received = received;
	return now - extra->received_at >= IDLE_LIFETIME;
}

void extra_sockets_tick(struct xdp_port *port, uint64_t now)
{
	list_for_each(struct extra_socket, extra, &port->extra_sockets, in_port) {
		if (extra->state == SOCKET_UNMAPPED) {
			extra->state = SOCKET_LEAVING;
			worker_post(extra->worker, &extra->departure, depart);
		} else if (extra->state == SOCKET_IN_USE && is_idle(extra, now)) {
			extra->state = SOCKET_UNMAPPED;
			xdp_program_remove_socket(&port->fast_path->setting.program,
						  port->interface.index, &extra->socket);
		}
	}
}
