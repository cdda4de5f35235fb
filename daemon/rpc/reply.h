/* SPDX-License-Identifier: BSD-3-Clause */
/* JSON-RPC replies on their way to a client that may be slow, or gone. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

/* Starts zeroed. */
struct reply_buffer {
	char *bytes;
	size_t sent, length, capacity;
	bool broken; /* nothing more can be delivered, so all is dropped */
};

/* Takes `result`; with a `failure` it makes an error reply. The text is always valid UTF-8. */
void reply_add(struct reply_buffer *buffer, json_object *id, json_object *result,
	       const struct error *failure);
void reply_add_punctuation(struct reply_buffer *buffer, const char *text);

/* Sends as much as `fd` takes without blocking. */
void reply_flush(struct reply_buffer *buffer, int fd);
void reply_buffer_release(struct reply_buffer *buffer);

static inline size_t reply_backlog(const struct reply_buffer *buffer)
{
	return buffer->length - buffer->sent;
}
