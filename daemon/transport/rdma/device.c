/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/rdma/device.h"

#include "daemon/transport/rdma/connection.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define EVENT_BUDGET 64

int rdma_device_fail(const struct rdma_device *device, const char *what, struct error *error)
{
	int cause = errno ?: EIO;

	return error_set(error, -cause, "%s: cannot %s: %s%s", rdma_device_name(device), what,
			 strerror(cause),
			 cause == ENOMEM ? "; raise `ulimit -l`, or give the daemon CAP_IPC_LOCK"
					 : "");
}

void rdma_device_add_counters(const struct rdma_device *device, struct rdma_counters *sums)
{
#define ADD(name) counter_add(&sums->name, counter_read(&device->counters[i].name));
	for (unsigned i = 0; i <= device->transport->control->index; i++) {
		RDMA_COUNTERS(ADD)
	}
#undef ADD
}

void rdma_device_close(struct rdma_device *device)
{
	rdma_device_add_counters(device, &device->transport->of_closed_devices);
	list_remove(&device->in_transport);
	loop_unwatch(&device->transport->control->loop, &device->events);
	if (device->pools)
		ibv_dereg_mr(device->pools);
	if (device->domain)
		ibv_dealloc_pd(device->domain);
	if (device->bound_id)
		rdma_destroy_id(device->bound_id);
	free(device);
}

void rdma_device_close_if_gone(struct rdma_device *device)
{
	if (!device->is_gone || !list_is_empty(&device->connections))
		return;
	rdma_device_close(device);
	rdma_forget_removed_devices();
}

static void give_up(struct rdma_device *device, const char *cause)
{
	if (!device->is_gone)
		log_warning("%s: closing its connections: %s", rdma_device_name(device), cause);
	device->is_gone = true;
	loop_unwatch(&device->transport->control->loop, &device->events);
	list_for_each(struct rdma_connection, connection, &device->connections, in_device)
		rdma_connection_break(connection, NULL);
	rdma_device_close_if_gone(device);
}

static void handle_cm_event(struct cm_handler *handler, const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		give_up(container_of(handler, struct rdma_device, cm_handler),
			"it has been removed");
}

static void break_poller(struct rdma_device *device, struct rdma_poller *poller, const char *cause)
{
	poller->is_broken = true;
	list_for_each(struct rdma_connection, connection, &device->connections, in_device)
		if (connection->poller == poller)
			rdma_connection_break(connection, cause);
}

/* librdmacm opens a device once in a process, so remote controllers' events come here too. */
static bool is_foreign(const struct rdma_device *device, const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_COMM_EST:
		return event->element.qp->pd != device->domain;
	case IBV_EVENT_CQ_ERR:
		return !event->element.cq->cq_context;
	default:
		return false;
	}
}

void rdma_device_handle_event(struct rdma_device *device, const struct ibv_async_event *event)
{
	const char *name = ibv_event_type_str(event->event_type);

	if (is_foreign(device, event))
		return;
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		rdma_connection_break(event->element.qp->qp_context, name);
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		rdma_connection_note_last_receive(event->element.qp->qp_context);
		break;
	case IBV_EVENT_COMM_EST: /* a command has overtaken the handshake's last message */
		rdma_notify(((struct rdma_connection *)event->element.qp->qp_context)->id,
			    IBV_EVENT_COMM_EST);
		break;
	case IBV_EVENT_CQ_ERR:
		break_poller(device, event->element.cq->cq_context, name);
		break;
	case IBV_EVENT_SRQ_ERR:
		break_poller(device, event->element.srq->srq_context, name);
		break;
	default:
		log_debug("%s: %s", rdma_device_name(device), name);
	}
}

static void take_async_events(struct loop_watch *watch, uint32_t events)
{
	struct rdma_device *device = container_of(watch, struct rdma_device, events);
	bool has_failed = events & (EPOLLERR | EPOLLHUP);
	struct ibv_async_event event;

	for (unsigned i = 0; i < EVENT_BUDGET && !ibv_get_async_event(device->verbs, &event); i++) {
		has_failed |= event.event_type == IBV_EVENT_DEVICE_FATAL;
		rdma_device_handle_event(device, &event);
		ibv_ack_async_event(&event);
	}
	if (has_failed)
		give_up(device, "it has failed or been removed");
}

static int register_pools(struct rdma_device *device, struct error *error)
{
	const struct buffer_pool *first = &device->transport->workers[0].pool;
	const struct buffer_pool *last = &device->transport->control->pool;
	/* On iWARP the answer to a Read arrives as a remote write. */
	unsigned access = IBV_ACCESS_LOCAL_WRITE | (device->is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);

	if (device->is_iwarp && !device->transport->options.trusts_iwarp_hosts)
		return error_set(
			error, -EPERM,
			"%s: on iWARP any host could overwrite other hosts' data in flight; "
			"use TCP, or give nvmf_create_transport nvmfx_trust_iwarp_hosts",
			rdma_device_name(device));
	device->domain = ibv_alloc_pd(device->verbs);
	if (!device->domain)
		return rdma_device_fail(device, "make a protection domain", error);
	device->pools = rdma_register_relaxed(device->domain, first->base,
					      last->base + last->size - first->base, access);
	return device->pools ? 0 : rdma_device_fail(device, "register the buffer pools", error);
}

static int set_up(struct rdma_device *device, struct rdma_cm_id *id, struct error *error)
{
	struct rdma_transport *transport = device->transport;
	union socket_address address;

	memcpy(&address, rdma_get_local_addr(id), sizeof(address));
	address.v4.sin_port = 0; /* in the same place for IPv6 */
	if (rdma_create_id(transport->channel, &device->bound_id, &device->cm_handler,
			   RDMA_PS_TCP) < 0 ||
	    rdma_bind_addr(device->bound_id, &address.any) < 0 ||
	    descriptor_set_nonblocking(device->events.fd) < 0 ||
	    loop_watch(&transport->control->loop, &device->events, EPOLLIN) < 0)
		return rdma_device_fail(device, "follow its events", error);
	errno = ibv_query_device(device->verbs, &device->attributes);
	if (errno)
		return rdma_device_fail(device, "read its attributes", error);
	device->is_iwarp = device->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
	device->can_invalidate =
		device->attributes.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS;
	return register_pools(device, error);
}

struct rdma_device *rdma_device_get(struct rdma_transport *transport, struct rdma_cm_id *id,
				    struct error *error)
{
	list_for_each(struct rdma_device, known, &transport->devices, in_transport) {
		if (known->verbs != id->verbs)
			continue;
		if (!known->is_gone)
			return known;
		error_set(error, -ENODEV, "%s has failed or is being removed",
			  rdma_device_name(known));
		return NULL;
	}

	struct rdma_device *device = aligned_alloc(_Alignof(struct rdma_device), sizeof(*device));

	if (!device) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	*device = (struct rdma_device){
		.transport = transport,
		.verbs = id->verbs,
		.cm_handler = {handle_cm_event},
		.events = {id->verbs->async_fd, take_async_events},
	};
	list_init(&device->connections);
	list_init(&device->pollers);
	list_append(&transport->devices, &device->in_transport);
	if (set_up(device, id, error) == 0)
		return device;
	rdma_device_close(device);
	return NULL;
}
