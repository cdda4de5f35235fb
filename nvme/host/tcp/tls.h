/* SPDX-License-Identifier: BSD-3-Clause */
/* TLS between a connection's PDUs and its socket. A failure sets the queue's `failure`. */
#pragma once

#include "nvme/host/connector.h"
#include "nvme/host/tcp/connection.h"

/* How many ways there are to get an identity and a PSK from one key. */
#define HOST_TLS_VARIANTS 4

/*
 * Does the handshake on a fresh socket, and sets `connection->tls`. After -EKEYREJECTED, another
 * variant may work.
 */
bool host_tls_connect(struct host_tcp_connection *connection,
		      const struct host_connector *connector, unsigned variant);

/* Blocks until `length` more bytes of the ICResp have come. */
bool host_tls_receive_initial(struct host_tcp_connection *connection, uint8_t *bytes, size_t length,
			      const struct host_connector *connector);

/* As sendmsg(). What it has taken may still wait in a record, for host_tls_flush(). */
ssize_t host_tls_send(struct host_tcp_connection *connection, const struct iovec *vectors,
		      size_t count);

/* Returns false, with errno set, while a record is unsent. */
bool host_tls_flush(struct host_tcp_connection *connection);
bool host_tls_has_output(const struct host_tcp_connection *connection);

/* Advances `input` past the next record with content. False at its end, or after a failure. */
bool host_tls_next_content(struct host_tcp_connection *connection, struct iovec *input,
			   struct iovec *content);

/* Tells the target, if that needs no waiting, and frees the session. Harmless without one. */
void host_tls_close(struct host_tcp_connection *connection);
