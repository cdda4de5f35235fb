/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/listener.h"

#include "daemon/net/socket_option.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <net/if.h>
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
	unsigned room = listener->listeners->is_held
				? 0
				: listener->listeners->make_room(listener->listeners);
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

static const char *find_way_out(const struct target_address *address, int cause)
{
	if (cause == EADDRINUSE)
		return "stop what uses the port (`ss -ltnp` names it), or choose another";
	if (cause == EADDRNOTAVAIL && *address_device(address))
		return "give an address of that VRF or interface (`ip address` lists them)";
	if (cause == EADDRNOTAVAIL)
		return "give an address of this machine (`ip address` lists them), "
		       "as ADDR%VRF if it is in a VRF";
	return cause == EACCES ? "run as root, or choose a port above 1023"
			       : "choose another address";
}

static int explain_failure(const struct target_address *address, int cause, struct error *error)
{
	return error_set(error, -cause, "%s; %s", strerror(cause), find_way_out(address, cause));
}

static int open_socket(const struct nvme_tcp_listeners *listeners,
		       const struct target_address *address, bool shares_port, struct error *error)
{
	union socket_address local;
	int fd = address_open_socket(address, &local, error);

	if (fd < 0)
		return fd;
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	set_port_sharing(fd, shares_port);
	if (local.any.sa_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	if (bind(fd, &local.any, socket_address_size(&local)) == 0 &&
	    (listeners->filter_fd < 0 ||
	     set_option(fd, SOL_SOCKET, SO_ATTACH_BPF, listeners->filter_fd)) &&
	    listen(fd, SOMAXCONN) == 0) {
		set_port_sharing(fd, false);
		return fd;
	}
	explain_failure(address, errno, error);
	close(fd);
	return error->code;
}

/*
 * A wildcard and a specific address can have the same port only if both sockets have SO_REUSEPORT.
 * It is set just while binding, so that a second daemon is still refused.
 */
static int open_shared_if_needed(struct nvme_tcp_listeners *listeners,
				 const struct target_address *address, struct error *error)
{
	int fd = open_socket(listeners, address, false, error);

	if (fd == -EADDRINUSE && set_sharing_on_port(listeners, address, true)) {
		fd = open_socket(listeners, address, true, error);
		set_sharing_on_port(listeners, address, false);
	}
	return fd;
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

/* An address that the old daemon does not listen on is pending there, and stays so for now. */
static int inherit_socket(struct nvme_tcp_listeners *listeners,
			  const struct target_address *address, struct error *error)
{
	int fd = -1;

	parcel_for_each(each, &listeners->inherited, "tcp")
		if (parcel_get_number(&each, "port") == address->port &&
		    strcmp(parcel_get_text(&each, "host") ?: "", address->host) == 0)
			fd = parcel_take_fd(&each, "socket");
	return fd < 0 ? error_set(error, -EAGAIN, "an upgrade is under way") : fd;
}

static int open_listener(struct nvme_tcp_listeners *listeners, const struct target_address *address,
			 struct error *error)
{
	int fd = (parcel_exists(&listeners->inherited) ? inherit_socket : open_shared_if_needed)(
		listeners, address, error);

	if (fd < 0)
		return fd;

	struct nvme_tcp_listener *listener = malloc(sizeof(*listener));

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
		return explain_failure(address, ENOMEM, error);
	}
	loop_timer_init(&listener->pause, end_pause);
	list_append(&listeners->all, &listener->in_listeners);
	return 0;
}

int nvme_tcp_listeners_add(struct nvme_tcp_listeners *listeners,
			   const struct target_address *address, struct error *error)
{
	struct nvme_tcp_listener *listener = find(listeners, address);
	char text[ADDRESS_TEXT_SIZE];

	if (listener)
		listener->users++;
	else if (open_listener(listeners, address, error) < 0)
		return error_prefix(error, "%s: cannot listen", address_format(address, text));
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

static bool has_new_device(const struct nvme_tcp_listener *listener)
{
	const char *device = address_device(&listener->address);
	int ifindex = *device ? if_nametoindex(device) : 0;

	return ifindex && ifindex != get_option(listener->watch.fd, SOL_SOCKET, SO_BINDTOIFINDEX);
}

/* A failure keeps the old socket, for the next attempt: the address may come later. */
static bool renew_socket(struct nvme_tcp_listener *listener)
{
	struct loop *loop = listener->listeners->loop;
	struct loop_watch old = listener->watch;
	struct error ignored;
	int fd = open_shared_if_needed(listener->listeners, &listener->address, &ignored);

	if (fd < 0)
		return false;
	listener->watch.fd = fd;
	if (loop_watch(loop, &listener->watch, EPOLLIN) < 0) {
		listener->watch.fd = old.fd;
		close(fd);
		return false;
	}
	loop_unwatch(loop, &old);
	close(old.fd);
	return true;
}

void nvme_tcp_listeners_follow_devices(struct nvme_tcp_listeners *listeners)
{
	char text[ADDRESS_TEXT_SIZE];

	list_for_each(struct nvme_tcp_listener, listener, &listeners->all, in_listeners)
		if (has_new_device(listener) && renew_socket(listener))
			log_info("%s is back, and is listened on",
				 address_format(&listener->address, text));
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

void nvme_tcp_listeners_describe(const struct nvme_tcp_listeners *listeners, struct parcel *parcel)
{
	list_for_each(struct nvme_tcp_listener, listener, &listeners->all, in_listeners) {
		parcel_begin(parcel, "tcp");
		parcel_put_number(parcel, "port", listener->address.port);
		parcel_put_text(parcel, "host", listener->address.host);
		parcel_put_fd(parcel, "socket", listener->watch.fd);
		parcel_end(parcel);
	}
}

void nvme_tcp_listeners_hold(struct nvme_tcp_listeners *listeners, bool is_held)
{
	listeners->is_held = is_held;
	list_for_each(struct nvme_tcp_listener, listener, &listeners->all, in_listeners)
		if (!is_held && listener->pause.deadline != NEVER)
			loop_timer_set(listeners->loop, &listener->pause, listeners->loop->now);
}

void nvme_tcp_listeners_take_over(struct nvme_tcp_listeners *listeners)
{
	char text[ADDRESS_TEXT_SIZE];

	listeners->inherited = (struct parcel_node){0};
	/* The old filter looks at the old daemon's table of flows. */
	list_for_each(struct nvme_tcp_listener, listener, &listeners->all, in_listeners)
		if (listeners->filter_fd >= 0 && !set_option(listener->watch.fd, SOL_SOCKET,
							     SO_ATTACH_BPF, listeners->filter_fd))
			log_error(
				"%s: cannot attach the filter that keeps the kernel from resetting "
				"lifted flows: %m",
				address_format(&listener->address, text));
	nvme_tcp_listeners_hold(listeners, false);
}
