/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/listener.h"

#include "daemon/net/socket_option.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ACCEPT_BUDGET 32U
#define ACCEPT_PAUSE (100 * MILLISECOND) /* when no connection can be accepted */

struct nvme_tcp_listener {
	struct list in_listeners;
	struct nvme_tcp_listeners *listeners;
	struct target_address address;
	unsigned users;
	struct loop_watch watch;
	struct loop_timer pause;
};

static void end_pause(struct loop_timer *timer)
{
	struct nvme_tcp_listener *listener = container_of(timer, struct nvme_tcp_listener, pause);

	loop_rewatch(listener->listeners->loop, &listener->watch, EPOLLIN);
}

static int accept_one(struct nvme_tcp_listener *listener)
{
	struct endpoints endpoints = {0};
	socklen_t peer_size = sizeof(endpoints.peer), local_size = sizeof(endpoints.local);
	int fd = accept4(listener->watch.fd, &endpoints.peer.any, &peer_size,
			 SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return errno == ECONNABORTED || errno == EINTR ? 0 : -errno;

	int result = getsockname(fd, &endpoints.local.any, &local_size) < 0
			     ? -errno
			     : listener->listeners->accepted(listener->listeners, fd,
							     &listener->address, &endpoints);

	if (result < 0)
		close(fd);
	return result;
}

static void accept_ready(struct loop_watch *watch, uint32_t events)
{
	struct nvme_tcp_listener *listener = container_of(watch, struct nvme_tcp_listener, watch);
	struct loop *loop = listener->listeners->loop;
	char text[ADDRESS_TEXT_SIZE];
	unsigned room = listener->listeners->make_room(listener->listeners);
	int result = 0;

	(void)events;
	for (unsigned i = 0; i < MIN(room, ACCEPT_BUDGET) && result == 0; i++)
		result = accept_one(listener);
	if (room && (result == 0 || result == -EAGAIN))
		return;
	if (room)
		log_error("%s: cannot accept a connection: %s%s",
			  address_format(&listener->address, text), strerror(-result),
			  result == -EMFILE ? "; raise `ulimit -n` or LimitNOFILE=" : "");
	loop_rewatch(loop, watch, 0);
	loop_timer_set(loop, &listener->pause, loop->now + ACCEPT_PAUSE);
}

static void set_port_sharing(int fd, int shared)
{
	setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &shared, sizeof(shared));
}

/* Sets SO_REUSEPORT on our sockets of that port and family. Returns whether there is any. */
static bool set_sharing_on_port(struct nvme_tcp_listeners *listeners,
				const struct target_address *address, bool shared)
{
	bool any = false;

	list_for_each(struct nvme_tcp_listener, listener, &listeners->all, in_listeners) {
		if (listener->address.port == address->port &&
		    listener->address.family == address->family) {
			set_port_sharing(listener->watch.fd, shared);
			any = true;
		}
	}
	return any;
}

static int open_socket(const union socket_address *address, bool shares_port)
{
	int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int on = 1;

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	set_port_sharing(fd, shares_port);
	if (address->any.sa_family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
	if (bind(fd, &address->any, socket_address_size(address)) == 0 &&
	    listen(fd, SOMAXCONN) == 0) {
		set_port_sharing(fd, false);
		return fd;
	}

	int result = -errno;

	close(fd);
	return result;
}

/*
 * A wildcard and a specific address can have the same port only if both sockets have SO_REUSEPORT.
 * It is set just while binding, so that a second daemon is still refused.
 */
static int open_shared_if_needed(struct nvme_tcp_listeners *listeners,
				 const struct target_address *address,
				 const union socket_address *socket_address)
{
	int fd = open_socket(socket_address, false);

	if (fd == -EADDRINUSE && set_sharing_on_port(listeners, address, true)) {
		fd = open_socket(socket_address, true);
		set_sharing_on_port(listeners, address, false);
	}
	return fd;
}

static int explain_failure(const struct target_address *address, int result, struct error *error)
{
	const char *way_out = "choose another address";
	char text[ADDRESS_TEXT_SIZE];

	if (result == -EADDRINUSE)
		way_out = "stop what uses the port (`ss -ltnp` names it), or choose another";
	else if (result == -EADDRNOTAVAIL)
		way_out = "give an address of this machine (`ip address` lists them)";
	else if (result == -EACCES)
		way_out = "run as root, or choose a port above 1023";
	return error_set(error, result, "%s: cannot listen: %s; %s", address_format(address, text),
			 strerror(-result), way_out);
}

static struct nvme_tcp_listener *find(struct nvme_tcp_listeners *listeners,
				      const struct target_address *address)
{
	list_for_each(struct nvme_tcp_listener, listener, &listeners->all, in_listeners)
		if (listener->address.port == address->port &&
		    strcmp(listener->address.host, address->host) == 0)
			return listener;
	return NULL;
}

int nvme_tcp_listeners_add(struct nvme_tcp_listeners *listeners,
			   const struct target_address *address, struct error *error)
{
	struct nvme_tcp_listener *listener = find(listeners, address);
	union socket_address socket_address;

	if (listener) {
		listener->users++;
		return 0;
	}
	if (address_to_socket(address, &socket_address, error) < 0)
		return error->code;

	int fd = open_shared_if_needed(listeners, address, &socket_address);

	if (fd < 0)
		return explain_failure(address, fd, error);
	if (listeners->filter_fd >= 0 &&
	    !set_option(fd, SOL_SOCKET, SO_ATTACH_BPF, listeners->filter_fd)) {
		int result = -errno;

		close(fd);
		return explain_failure(address, result, error);
	}
	listener = malloc(sizeof(*listener));
	if (listener)
		*listener = (struct nvme_tcp_listener){
			.listeners = listeners,
			.address = *address,
			.users = 1,
			.watch = {fd, accept_ready},
		};
	if (!listener || loop_watch(listeners->loop, &listener->watch, EPOLLIN) < 0) {
		free(listener);
		close(fd);
		return explain_failure(address, -ENOMEM, error);
	}
	loop_timer_init(&listener->pause, end_pause);
	list_append(&listeners->all, &listener->in_listeners);
	return 0;
}

static void close_listener(struct nvme_tcp_listener *listener)
{
	list_remove(&listener->in_listeners);
	loop_timer_cancel(&listener->pause);
	loop_unwatch(listener->listeners->loop, &listener->watch);
	close(listener->watch.fd);
	free(listener);
}

void nvme_tcp_listeners_remove(struct nvme_tcp_listeners *listeners,
			       const struct target_address *address)
{
	struct nvme_tcp_listener *listener = find(listeners, address);

	if (listener && --listener->users == 0)
		close_listener(listener);
}

void nvme_tcp_listeners_remove_all(struct nvme_tcp_listeners *listeners)
{
	list_for_each_safe(struct nvme_tcp_listener, listener, &listeners->all, in_listeners)
		close_listener(listener);
}
