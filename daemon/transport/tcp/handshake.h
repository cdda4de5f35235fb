/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TLS handshakes of new connections. The control thread gathers each record and finds the key, and
 * a thread of low priority runs OpenSSL, one step at a time.
 *
 * Peers are hashed by IP address into lanes that take turns, so a flood delays mostly its own lane.
 * Within a lane, handshakes that have begun go first. Only so many may have begun, since each holds
 * OpenSSL's buffers; past that, the lane with the most loses its oldest.
 */
#pragma once

#include "nvme/support/mailbox_thread.h"
#include "nvmfx/list.h"

#define HANDSHAKE_LANES 64

struct nvme_tcp_connection;

struct handshake_lane {
	struct list ready; /* for their next step */
	struct list begun; /* oldest first */
	unsigned begun_count;
};

/* Starts zeroed. All calls are for the control thread. */
struct handshaker {
	struct mailbox_thread thread;
	struct nvme_tcp_handshake *running;
	unsigned begun_count, next_lane;
	struct handshake_lane lanes[HANDSHAKE_LANES];
};

/* When all connections have finished. */
void handshaker_destroy(struct handshaker *handshaker);

/* Takes over the stream's input, until the connection is secured or has ended. */
void nvme_tcp_handshake_begin(struct nvme_tcp_connection *connection);

/* For a connection that ends. It keeps its `handshake` until the thread has let go of that. */
void nvme_tcp_handshake_cancel(struct nvme_tcp_connection *connection);
