/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TLS records between a connection's PDUs and its stream, which sees only ciphertext and so is
 * lifted, moved and retransmitted like any other. docs/internals/tls.md has the design.
 *
 * PDUs are queued in `answers`. Just before the stream sends, they are sealed, many to a record.
 * Data is encrypted where it lies, and its buffer goes on to the stream's queue with its charge.
 */
#pragma once

#include "daemon/transport/tcp/connection.h"
#include "nvme/parcel/parcel.h"
#include "nvme/tls/psk.h"
#include "nvme/tls/record.h"

/* In undumped memory. */
struct secure_channel {
	struct tls_session session;
	struct send_queue answers;
	struct iovec refused;	/* of the last record's content, which is in `input` */
	uint64_t updates_until; /* the end of the second in which key updates are being counted */
	struct tls_identity identity;
	struct tls_partial input;
};

/* On the control thread, from which the connection's bytes are records. Returns a negative errno.
 */
int secure_channel_open(struct nvme_tcp_connection *connection, const struct tls_state *state,
			const struct tls_identity *identity);

/* The rest is only for a connection that has `tls`. */

/* Seals the last answers, and close_notify or the alert for a failure. */
void secure_channel_end(struct nvme_tcp_connection *connection);

/* When the stream has closed. */
void secure_channel_drop_answers(struct nvme_tcp_connection *connection);
void secure_channel_destroy(struct nvme_tcp_connection *connection);

/* Seals every answer that it can, and moves the stream's queue to the heap to make room. */
void secure_channel_flush(struct nvme_tcp_connection *connection);

/* For a live upgrade. Load it after the PDU receiver. That returns a negative errno. */
void secure_channel_save(struct secure_channel *channel, struct parcel *parcel);
int secure_channel_load(struct nvme_tcp_connection *connection, struct parcel_node *saved);
