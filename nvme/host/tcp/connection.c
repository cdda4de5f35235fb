/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and ending a connection: TCP, TLS if there is a key, then ICReq and ICResp. */
#include "nvme/host/tcp/connection.h"

#include "nvme/host/keys.h"
#include "nvme/host/tcp/tcp.h"
#include "nvme/host/tcp/tls.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIN_H2C_DATA 4096

void host_tcp_fail(struct host_tcp_connection *connection, int cause)
{
	if (cause)
		error_set(&connection->queue.failure, -cause, "connection lost: %s",
			  strerror(cause));
	else
		error_set(&connection->queue.failure, -ECONNRESET,
			  "connection lost: the target closed it");
}

static ssize_t send_pdu(struct host_tcp_connection *connection, void *pdu, size_t length)
{
	return connection->tls ? host_tls_send(connection, &(struct iovec){pdu, length}, 1)
			       : send(connection->socket, pdu, length, MSG_NOSIGNAL);
}

void host_tcp_terminate(struct host_tcp_connection *connection, const struct pdu_fault *fault,
			const void *header, uint32_t header_length)
{
	uint8_t pdu[PDU_MAX_TERMINATE_SIZE];
	uint32_t length = pdu_build_terminate(pdu, PDU_FROM_HOST, fault, header, header_length);

	/* In the middle of another PDU, the request would be taken for data. */
	if (connection->sender.sent == connection->sender.batched)
		send_pdu(connection, pdu, length);
	shutdown(connection->socket, SHUT_WR);
	error_set(&connection->queue.failure, -EPROTO, "the target broke the protocol: %s",
		  fault->cause);
}

/* Returns a socket or a negative errno. */
static int connect_to(const struct host_connector *connector, const struct addrinfo *peer)
{
	const struct addrinfo *source = connector->source;
	const int on = 1;
	int cause = 0;
	socklen_t size = sizeof(cause);
	int descriptor = socket(peer->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (descriptor < 0)
		return -errno;
	if (setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    (source && bind(descriptor, source->ai_addr, source->ai_addrlen)) ||
	    (connect(descriptor, peer->ai_addr, peer->ai_addrlen) && errno != EINPROGRESS))
		cause = errno;
	if (!cause)
		cause = host_connector_wait(connector, descriptor, POLLOUT);
	if (!cause && getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &cause, &size))
		cause = errno;
	if (!cause)
		return descriptor;
	close(descriptor);
	return -cause;
}

static int connect_to_any(const struct host_connector *connector, struct error *error)
{
	int result = -EADDRNOTAVAIL;

	for (const struct addrinfo *peer = connector->peers; peer && result < 0;
	     peer = peer->ai_next)
		result = connect_to(connector, peer);
	return result < 0 ? host_connector_fail(connector, -result, error) : result;
}

size_t host_tcp_receive_some(struct host_tcp_connection *connection, uint8_t *bytes, size_t room,
			     const struct host_connector *connector)
{
	int cause = host_connector_wait(connector, connection->socket, POLLIN);
	ssize_t received = cause ? -1 : recv(connection->socket, bytes, room, 0);

	if (received > 0)
		return received;
	host_tcp_fail(connection, received && !cause ? errno : cause);
	return 0;
}

static bool receive_exactly(struct host_tcp_connection *connection, uint8_t *bytes, size_t length,
			    const struct host_connector *connector)
{
	if (connection->tls)
		return host_tls_receive_initial(connection, bytes, length, connector);
	while (length) {
		size_t received = host_tcp_receive_some(connection, bytes, length, connector);

		if (!received)
			return false;
		bytes += received;
		length -= received;
	}
	return true;
}

static bool check_response(const struct pdu_initialize *response, uint8_t digests,
			   struct pdu_fault *fault)
{
	if (response->common.length != sizeof(*response))
		return pdu_fail_field(fault, common.length, "ICResp has the wrong PLEN");
	if (response->version)
		return pdu_fail(fault, PDU_FATAL_UNSUPPORTED,
				offsetof(struct pdu_initialize, version), "unknown PFV");
	if (response->alignment > PDU_MAX_ALIGNMENT_CODE)
		return pdu_fail_field(fault, initialize.alignment, "CPDA is out of range");
	if (response->digests & ~digests & (PDU_DIGEST_HEADER | PDU_DIGEST_DATA))
		return pdu_fail_field(fault, initialize.digests, "a digest that was not asked for");
	if (response->max_h2c_data < MIN_H2C_DATA || response->max_h2c_data % 4)
		return pdu_fail_field(fault, initialize.max_h2c_data, "MAXH2CDATA is invalid");
	return true;
}

static bool receive_response(struct host_tcp_connection *connection, union pdu_header *header,
			     uint8_t digests, const struct host_connector *connector)
{
	const size_t common = sizeof(header->common);
	struct pdu_fault fault;

	if (!receive_exactly(connection, header->bytes, common, connector))
		return false;
	if (header->common.type != PDU_IC_RESPONSE ||
	    !pdu_header_size(&header->common, &connection->format, PDU_FROM_CONTROLLER, &fault)) {
		error_set(&connection->queue.failure, -EPROTO,
			  "the answer is not ICResp; check that this is an NVMe/TCP port");
		return false;
	}
	if (!receive_exactly(connection, header->bytes + common,
			     sizeof(header->initialize) - common, connector))
		return false;
	if (check_response(&header->initialize, digests, &fault))
		return true;
	host_tcp_terminate(connection, &fault, header, sizeof(header->initialize));
	return false;
}

static bool initialize(struct host_tcp_connection *connection,
		       const struct host_connector *connector)
{
	const struct nvmfx_options *options = connector->options;
	const uint8_t digests = (options->header_digest ? PDU_DIGEST_HEADER : 0) |
				(options->data_digest ? PDU_DIGEST_DATA : 0);
	union pdu_header header = {
		.initialize = {.digests = digests, .max_r2t = HOST_TCP_MAX_R2TS - 1},
	};
	uint32_t length = pdu_seal(&header, PDU_IC_REQUEST, 0, &connection->format, 0);

	/* The send buffer is empty, so the whole ICReq fits. */
	if (send_pdu(connection, &header, length) != (ssize_t)length) {
		host_tcp_fail(connection, errno);
		return false;
	}
	if (!receive_response(connection, &header, digests, connector))
		return false;
	if (digests & ~header.initialize.digests) {
		error_set(&connection->queue.failure, -ENOTSUP,
			  "the target declines digests; connect without them");
		return false;
	}
	connection->format.digests = digests;
	connection->format.send_alignment = header.initialize.alignment;
	connection->max_h2c_data = header.initialize.max_h2c_data;
	return true;
}

static void close_connection(struct nvmfx_queue *queue)
{
	struct host_tcp_connection *connection = host_tcp_connection_of(queue);

	host_tls_close(connection);
	if (connection->socket >= 0)
		close(connection->socket);
	free(connection);
}

static void disconnect(struct nvmfx_queue *queue)
{
	struct host_tcp_connection *connection = host_tcp_connection_of(queue);
	const struct linger discard = {.l_onoff = 1};

	/* After a breach of the protocol, the socket still has our H2CTermReq to deliver. */
	if (connection->socket < 0 || queue->failure.code == -EPROTO)
		return;
	/* A write left in the socket must not arrive after the ones that replace it. */
	setsockopt(connection->socket, SOL_SOCKET, SO_LINGER, &discard, sizeof(discard));
	close(connection->socket);
	connection->socket = -1;
}

static void take_connection(struct nvmfx_queue *queue, struct nvmfx_queue *from)
{
	struct host_tcp_connection *connection = host_tcp_connection_of(queue);
	struct host_tcp_connection *donor = host_tcp_connection_of(from);

	host_tls_close(connection);
	connection->socket = donor->socket;
	connection->tls = donor->tls;
	connection->format = donor->format;
	connection->max_h2c_data = donor->max_h2c_data;
	donor->socket = -1;
	donor->tls = NULL;
	memset(&connection->sender, 0, sizeof(connection->sender));
	memset(&connection->receiver, 0, sizeof(connection->receiver));
	memset(connection->commands, 0, queue->depth * sizeof(connection->commands[0]));
	list_init(&connection->sender.outgoing);
}

static struct pollfd connection_pollfd(const struct nvmfx_queue *queue)
{
	const struct host_tcp_connection *connection = host_tcp_connection_of(queue);
	const struct host_tcp_sender *sender = &connection->sender;
	bool has_output = sender->sent < sender->batched || !list_is_empty(&sender->outgoing) ||
			  host_tls_has_output(connection);

	return (struct pollfd){connection->socket, POLLIN | (has_output ? POLLOUT : 0), 0};
}

static const struct host_transport host_tcp_transport = {
	.disconnect = disconnect,
	.take_connection = take_connection,
	.close = close_connection,
	.submit = host_tcp_submit,
	.send = host_tcp_send,
	.receive = host_tcp_receive,
	.pollfd = connection_pollfd,
};

static bool wants_tls(const struct host_connector *connector)
{
	return connector->keys && connector->keys->tls.size;
}

static bool start(struct host_tcp_connection *connection, const struct host_connector *connector)
{
	struct error *failure = &connection->queue.failure;

	if (wants_tls(connector) &&
	    !host_tls_connect(connection, connector, *connector->tls_variant))
		return false;
	if (initialize(connection, connector))
		return true;
	if (failure->code == -ECONNRESET && !connection->tls) {
		const struct error cause = *failure;

		error_set(failure, cause.code, "%s; it may want TLS", cause.text);
	}
	error_prefix(failure, "ICReq");
	return false;
}

static struct nvmfx_queue *open_once(const struct host_connector *connector, uint16_t id,
				     uint16_t depth, struct error *error)
{
	int descriptor = connect_to_any(connector, error);

	if (descriptor < 0)
		return NULL;

	struct host_tcp_connection *connection = cache_lines_alloc_zeroed(
		sizeof(*connection) + depth * sizeof(connection->commands[0]));

	if (!connection) {
		close(descriptor);
		error_set(error, -ENOMEM, "no memory for a connection");
		return NULL;
	}
	connection->socket = descriptor;
	connection->queue.transport = &host_tcp_transport;
	connection->queue.in_capsule_size = PDU_ADMIN_IN_CAPSULE_SIZE;
	list_init(&connection->sender.outgoing);
	if (!host_queue_init(&connection->queue, connector->options, id, depth, error)) {
		if (start(connection, connector))
			return &connection->queue;
		*error = connection->queue.failure;
	}
	nvmfx_queue_close(&connection->queue);
	return NULL;
}

struct nvmfx_queue *host_tcp_open(const struct host_connector *connector, uint16_t id,
				  uint16_t depth, struct error *error)
{
	for (unsigned i = 0; i < HOST_TLS_VARIANTS; i++) {
		struct nvmfx_queue *queue = open_once(connector, id, depth, error);

		/* One variant has no room for long NQNs, and the next has. */
		if (queue || (error->code != -EKEYREJECTED && error->code != -ENAMETOOLONG))
			return queue;
		*connector->tls_variant = (*connector->tls_variant + 1) % HOST_TLS_VARIANTS;
	}
	return NULL;
}
