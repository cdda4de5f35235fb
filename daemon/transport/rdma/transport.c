/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/rdma/transport.h"

#include "daemon/net/route.h"
#include "daemon/transport/rdma/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netlink/netlink.h>
#include <string.h>

#define EVENT_BUDGET 16
#define MESSAGE_BUDGET 64

int descriptor_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? -errno : 0;
}

static bool is_listed(const struct ifaddrs *entries, const union socket_address *address)
{
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		const union socket_address *own = (const union socket_address *)entry->ifa_addr;

		if (!own || own->any.sa_family != address->any.sa_family)
			continue;
		if (own->any.sa_family == AF_INET
			    ? own->v4.sin_addr.s_addr == address->v4.sin_addr.s_addr
			    : IN6_ARE_ADDR_EQUAL(&own->v6.sin6_addr, &address->v6.sin6_addr))
			return true;
	}
	return false;
}

/* A trial bind would not do: it still succeeds for a moment after netlink reports a deletion. */
bool socket_address_is_local(const union socket_address *address)
{
	struct ifaddrs *entries;

	if (getifaddrs(&entries) < 0)
		return true;

	bool is_local = is_listed(entries, address);

	freeifaddrs(entries);
	return is_local;
}

static void take_events(struct loop_watch *watch, uint32_t events)
{
	struct rdma_transport *transport =
		container_of(watch, struct rdma_transport, channel_watch);
	struct rdma_cm_event *original;

	(void)events;
	for (unsigned i = 0; i < EVENT_BUDGET && !rdma_get_cm_event(transport->channel, &original);
	     i++) {
		/* A copy, since destroying an id waits until its events have been acknowledged. */
		struct rdma_cm_event event = *original;
		struct cm_handler *handler = event.id->context;
		uint8_t private_data[UINT8_MAX];

		if (event.param.conn.private_data)
			event.param.conn.private_data =
				memcpy(private_data, event.param.conn.private_data,
				       event.param.conn.private_data_len);
		rdma_ack_cm_event(original);
		handler->handle(handler, &event);
	}
}

/* The connection manager does not report that an address is deleted, but netlink does. */
static void addresses_changed(struct loop_watch *watch, uint32_t events)
{
	struct rdma_transport *transport =
		container_of(watch, struct rdma_transport, address_watch);
	struct ifaddrs *entries;
	char byte;

	(void)events;
	for (unsigned i = 0; i < MESSAGE_BUDGET; i++)
		if (recv(watch->fd, &byte, sizeof(byte), MSG_DONTWAIT) < 0 && errno != ENOBUFS)
			break;
	rdma_listeners_review(transport);
	if (getifaddrs(&entries) < 0)
		return;
	list_for_each(struct rdma_device, device, &transport->devices, in_transport)
		list_for_each(struct rdma_connection, connection, &device->connections, in_device)
			if (!is_listed(entries, &connection->endpoints.local))
				rdma_connection_break(connection,
						      "its local address has been deleted");
	freeifaddrs(entries);
}

static void relisten(struct loop_timer *timer)
{
	rdma_listeners_review(container_of(timer, struct rdma_transport, relisten));
}

void rdma_transport_init(struct rdma_transport *transport)
{
	list_init(&transport->listeners);
	list_init(&transport->devices);
	loop_timer_init(&transport->relisten, relisten);
	transport->channel_watch.ready = take_events;
	transport->address_watch.ready = addresses_changed;
}

void rdma_transport_report(const struct rdma_transport *transport, counter_visitor *visit,
			   void *context)
{
	struct rdma_counters sums = transport->of_closed_devices;

	list_for_each(struct rdma_device, device, &transport->devices, in_transport)
		rdma_device_add_counters(device, &sums);
	visit(context, "rdma_completions", counter_read(&sums.completions));
	visit(context, "rdma_send_requests", counter_read(&sums.total_send_wrs));
	visit(context, "rdma_send_doorbells", counter_read(&sums.send_doorbell_updates));
	visit(context, "rdma_receive_requests", counter_read(&sums.total_recv_wrs));
	visit(context, "rdma_receive_doorbells", counter_read(&sums.recv_doorbell_updates));
	visit(context, "rdma_invalidations", counter_read(&sums.invalidations));
	visit(context, "rdma_capsule_copies", counter_read(&sums.capsule_copies));
}

int rdma_check_machine(struct error *error)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (devices)
		ibv_free_device_list(devices);
	if (!devices || !count)
		return error_set(
			error, -ENODEV,
			"this machine has no RDMA device (`rdma link` lists them); load the "
			"NIC's RDMA driver and install ibverbs-providers, or use TCP");

	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (!channel)
		return error_set(
			error, -ENODEV,
			"cannot open /dev/infiniband/rdma_cm: %s; `modprobe rdma_ucm` makes it",
			strerror(errno));
	rdma_destroy_event_channel(channel);
	return 0;
}

bool rdma_device_has_address(const struct target_address *address)
{
	union socket_address socket_address;
	struct rdma_cm_id *id;
	struct error error;

	if (address_to_socket(address, &socket_address, &error) < 0 ||
	    rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) < 0)
		return false;
	socket_address.v4.sin_port = 0; /* in the same place for IPv6 */

	bool has_device = rdma_bind_addr(id, &socket_address.any) == 0 && id->verbs;

	rdma_destroy_id(id);
	return has_device;
}

static void close_channels(struct rdma_transport *transport)
{
	struct loop *loop = &transport->control->loop;

	if (transport->channel) {
		loop_unwatch(loop, &transport->channel_watch);
		rdma_destroy_event_channel(transport->channel);
	}
	if (transport->address_changes)
		loop_unwatch(loop, &transport->address_watch);
	route_close(transport->address_changes);
	transport->channel = NULL;
	transport->address_changes = NULL;
}

static bool open_channels(struct rdma_transport *transport)
{
	struct loop *loop = &transport->control->loop;

	transport->channel = rdma_create_event_channel();
	if (!transport->channel)
		return false;
	transport->channel_watch.fd = transport->channel->fd;
	transport->address_changes = route_open();
	if (!transport->address_changes)
		return false;
	transport->address_watch.fd = nl_socket_get_fd(transport->address_changes);
	return descriptor_set_nonblocking(transport->channel->fd) == 0 &&
	       nl_socket_add_memberships(transport->address_changes, RTNLGRP_IPV4_IFADDR,
					 RTNLGRP_IPV6_IFADDR, 0) == 0 &&
	       loop_watch(loop, &transport->channel_watch, EPOLLIN) == 0 &&
	       loop_watch(loop, &transport->address_watch, EPOLLIN) == 0;
}

int rdma_transport_open(struct rdma_transport *transport, struct error *error)
{
	if (rdma_check_machine(error) < 0)
		return error->code;
	if (transport->channel || open_channels(transport))
		return 0;
	error_set(error, -EIO, "cannot follow RDMA's events: %s", strerror(errno));
	close_channels(transport);
	return error->code;
}

void rdma_transport_destroy(struct rdma_transport *transport)
{
	loop_timer_cancel(&transport->relisten);
	list_for_each_safe(struct rdma_device, device, &transport->devices, in_transport)
		rdma_device_close(device);
	close_channels(transport);
}
