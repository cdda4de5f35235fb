/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Listening ids. A listener whose device or address has gone stays configured, and listens again
 * when they are back.
 */
#include "daemon/transport/rdma/device.h"
#include "nvme/support/log.h"
#include "nvmfx/rdma_wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define RELISTEN_PERIOD SECOND

struct rdma_listener {
	struct list in_transport;
	struct rdma_transport *transport;
	struct target_address address;
	union socket_address socket_address;
	unsigned users;
	struct cm_handler cm_handler;
	struct rdma_cm_id *id; /* NULL while it cannot listen */
};

/* Returns 0, or the negative of the reason to give the host. */
static int check_request(const struct target_limits *limits, const struct rdma_conn_param *param,
			 struct rdma_incoming *incoming, struct error *error)
{
	struct rdma_connect_request request;

	if (!param->private_data || param->private_data_len < sizeof(request))
		return error_set(error, -RDMA_REJECT_LENGTH, "its private data is too short");
	memcpy(&request, param->private_data, sizeof(request));

	uint32_t max_depth = request.qid ? limits->max_queue_depth : limits->max_admin_queue_depth;

	if (request.record_format)
		return error_set(error, -RDMA_REJECT_RECORD_FORMAT,
				 "its private data has the unknown format %u",
				 request.record_format);
	if (request.qid > limits->max_io_queues)
		return error_set(error, -RDMA_REJECT_QID,
				 "queue id %u is above max_io_qpairs_per_ctrlr", request.qid);
	/* HSQSIZE is 0's based, but a host that counts from one is accepted too. */
	if (!request.send_queue_size || request.send_queue_size > max_depth)
		return error_set(error, -RDMA_REJECT_SEND_QUEUE_SIZE,
				 "it asks for %u entries, and a queue may have 2 to %u",
				 request.send_queue_size + 1, max_depth);
	if (!request.receive_queue_size)
		return error_set(error, -RDMA_REJECT_RECEIVE_QUEUE_SIZE,
				 "it has no room for responses");
	/* An event has the host's two depths swapped, so this is how many Reads it will answer. */
	if (!param->initiator_depth)
		return error_set(error, -RDMA_REJECT_INBOUND_READ_DEPTH, "it accepts no RDMA Read");
	incoming->qid = request.qid;
	incoming->cntlid = request.cntlid;
	incoming->depth = MIN(request.send_queue_size + 1U, max_depth);
	incoming->read_depth = param->initiator_depth;
	return 0;
}

static void reject(struct rdma_cm_id *id, enum rdma_reject_reason reason, const char *why)
{
	const struct rdma_connect_reject data = {.reason = reason};
	union socket_address from;
	struct target_address peer;
	char text[ADDRESS_TEXT_SIZE];

	memcpy(&from, rdma_get_peer_addr(id), sizeof(from));
	address_from_socket(&peer, &from);
	log_warning("%s: refusing an RDMA connection: %s", address_format(&peer, text), why);
	rdma_reject(id, &data, sizeof(data));
	rdma_destroy_id(id);
}

static void answer_request(struct rdma_listener *listener, const struct rdma_cm_event *event)
{
	struct rdma_transport *transport = listener->transport;
	struct rdma_incoming incoming = {.id = event->id, .listen_address = &listener->address};
	struct error error;

	if (check_request(&transport->options.limits, &event->param.conn, &incoming, &error) < 0) {
		reject(event->id, -error.code, error.text);
		return;
	}
	incoming.device = rdma_device_get(transport, event->id, &error);
	if (!incoming.device || transport->accepted(transport, &incoming, &error) < 0)
		reject(event->id, RDMA_REJECT_NO_RESOURCES, error.text);
}

static void stop_listening(struct rdma_listener *listener)
{
	if (listener->id)
		rdma_destroy_id(listener->id);
	listener->id = NULL;
}

static void relisten_later(struct rdma_transport *transport)
{
	struct loop *loop = &transport->control->loop;

	loop_timer_set(loop, &transport->relisten, loop->now + RELISTEN_PERIOD);
}

static void suspend(struct rdma_listener *listener, const char *cause)
{
	char text[ADDRESS_TEXT_SIZE];

	log_warning("rdma://%s: not listening for now: %s",
		    address_format(&listener->address, text), cause);
	stop_listening(listener);
	relisten_later(listener->transport);
}

static void handle_event(struct cm_handler *handler, const struct rdma_cm_event *event)
{
	struct rdma_listener *listener = container_of(handler, struct rdma_listener, cm_handler);

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		answer_request(listener, event);
	} else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		suspend(listener, "its device has been removed");
		rdma_forget_removed_devices();
	} else if (event->event == RDMA_CM_EVENT_ADDR_CHANGE) {
		suspend(listener, "the address has moved to another device");
	}
}

static bool has_its_address(const struct rdma_listener *listener)
{
	return address_is_wildcard(&listener->address) ||
	       socket_address_is_local(&listener->socket_address);
}

static int explain_failure(const struct rdma_listener *listener, int result, struct error *error)
{
	if (!has_its_address(listener))
		return error_set(error, -EADDRNOTAVAIL,
				 "this machine has no such address (`ip address` lists them)");
	if (result == -ENODEV || (!address_is_wildcard(&listener->address) &&
				  !rdma_device_has_address(&listener->address)))
		return error_set(
			error, -ENODEV,
			"no RDMA device has this address; give one of an interface that `rdma "
			"link` lists");
	/* The kernel reports a clash with a wildcard as EADDRNOTAVAIL. */
	if (result == -EADDRINUSE || result == -EADDRNOTAVAIL)
		return error_set(
			error, result,
			"the port is in use; stop what uses it (`rdma resource show cm_id` "
			"names it, and on iWARP it may be TCP), or choose another");
	return error_set(error, result, "%s", strerror(-result));
}

static int bind_and_listen(struct rdma_listener *listener, struct error *error)
{
	struct rdma_transport *transport = listener->transport;
	int on = 1;

	if (!has_its_address(listener))
		return explain_failure(listener, -EADDRNOTAVAIL, error);
	if (rdma_create_id(transport->channel, &listener->id, &listener->cm_handler, RDMA_PS_TCP) <
	    0)
		return explain_failure(listener, -errno, error);

	struct rdma_cm_id *id = listener->id;

	if (listener->address.family == NVMF_ADDR_FAMILY_IP6)
		rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on));
	if (rdma_bind_addr(id, &listener->socket_address.any) < 0)
		return explain_failure(listener, -errno, error);
	/* The kernel takes loopback for a wildcard, which the operator did not ask for. */
	if (!id->verbs && !address_is_wildcard(&listener->address))
		return explain_failure(listener, -ENODEV, error);
	/* Open the device now, so that a failure to register memory reaches the operator. */
	if (id->verbs && !rdma_device_get(transport, id, error))
		return error->code;
	return rdma_listen(id, RDMA_LISTEN_BACKLOG) < 0 ? explain_failure(listener, -errno, error)
							: 0;
}

static int start_listening(struct rdma_listener *listener, struct error *error)
{
	int result = bind_and_listen(listener, error);

	if (result < 0)
		stop_listening(listener);
	return result;
}

void rdma_listeners_review(struct rdma_transport *transport)
{
	char text[ADDRESS_TEXT_SIZE];
	struct error error;

	list_for_each(struct rdma_listener, listener, &transport->listeners, in_transport) {
		if (listener->id) {
			if (!has_its_address(listener))
				suspend(listener, "the address has been deleted");
		} else if (start_listening(listener, &error) < 0) {
			relisten_later(transport);
		} else {
			log_info("rdma://%s: listening again",
				 address_format(&listener->address, text));
		}
	}
}

static struct rdma_listener *find(struct rdma_transport *transport,
				  const struct target_address *address)
{
	list_for_each(struct rdma_listener, listener, &transport->listeners, in_transport)
		if (address_equals(&listener->address, address))
			return listener;
	return NULL;
}

int rdma_listeners_add(struct rdma_transport *transport, const struct target_address *address,
		       struct error *error)
{
	struct rdma_listener *listener = find(transport, address);
	char text[ADDRESS_TEXT_SIZE];

	if (listener) {
		listener->users++;
		return 0;
	}
	listener = malloc(sizeof(*listener));
	if (!listener)
		return error_set(error, -ENOMEM, "out of memory");
	*listener = (struct rdma_listener){.transport = transport,
					   .address = *address,
					   .users = 1,
					   .cm_handler = {handle_event}};
	if (address_to_socket(address, &listener->socket_address, error) < 0 ||
	    rdma_transport_open(transport, error) < 0 || start_listening(listener, error) < 0) {
		free(listener);
		return error_prefix(error, "rdma://%s: cannot listen",
				    address_format(address, text));
	}
	list_append(&transport->listeners, &listener->in_transport);
	return 0;
}

static void close_listener(struct rdma_listener *listener)
{
	list_remove(&listener->in_transport);
	stop_listening(listener);
	free(listener);
}

void rdma_listeners_remove(struct rdma_transport *transport, const struct target_address *address)
{
	struct rdma_listener *listener = find(transport, address);

	if (listener && --listener->users == 0)
		close_listener(listener);
}

void rdma_listeners_remove_all(struct rdma_transport *transport)
{
	list_for_each_safe(struct rdma_listener, listener, &transport->listeners, in_transport)
		close_listener(listener);
}
