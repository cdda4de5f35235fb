/* SPDX-License-Identifier: BSD-3-Clause */
/* JSON-RPC replies on their way to a client that may be slow, or gone. */
#pragma once

#include "daemon/net/stream/byte_queue.h"
#include "nvme/support/error.h"
#include "nvme/support/json.h"

/* Starts zeroed. Its bytes stay out of core files. */
struct reply_buffer {
	char *bytes;
	size_t sent, length, capacity;
	bool broken; /* nothing more can be delivered, so all is dropped */
};

/*
 * Gives the object `result` a last member, with `bytes` in base64, which only reply_add() sees.
 * This is for hosts' data, since json-c would leave copies on the heap. It takes the bytes, and
 * `key` is static. An object can have one such member, and needs another beside it.
 */
void reply_attach(json_object *result, const char *key, struct byte_queue *bytes);

/* Takes `result`; with a `failure` it makes an error reply. The text is always valid UTF-8. */
void reply_add(struct reply_buffer *buffer, json_object *id, json_object *result,
	       const struct error *failure);
void reply_add_punctuation(struct reply_buffer *buffer, const char *text);
void reply_add_bytes(struct reply_buffer *buffer, const char *bytes, size_t length);

/* Sends as much as `fd` takes without blocking. */
void reply_flush(struct reply_buffer *buffer, int fd);
void reply_buffer_release(struct reply_buffer *buffer);

static inline size_t reply_backlog(const struct reply_buffer *buffer)
{
	return buffer->length - buffer->sent;
}
