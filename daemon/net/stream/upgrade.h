/* SPDX-License-Identifier: BSD-3-Clause */
/* Carries a stream to a successor. It is open, on its socket, and no thread is serving it. */
#pragma once

#include "daemon/net/stream/stream.h"
#include "nvme/parcel/parcel.h"

/* The parcel borrows its socket. */
void stream_save(struct stream *stream, struct parcel *parcel);

/* For stream_init(). Returns the socket, or -1. */
int stream_load_socket(struct parcel_node *saved, struct endpoints *endpoints);

/* After stream_init(). It does not touch the socket. Returns false if there is no memory. */
bool stream_load(struct stream *stream, struct parcel_node *saved);

/* Writes its bytes as one field. */
void send_queue_save(struct send_queue *sends, const char *name, struct parcel *parcel);
