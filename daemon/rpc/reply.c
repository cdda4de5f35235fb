/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/reply.h"

#include "daemon/rpc/call.h"
#include "nvme/support/undumped.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

void reply_buffer_release(struct reply_buffer *buffer)
{
	undumped_free(buffer->bytes);
	*buffer = (struct reply_buffer){.broken = buffer->broken};
}

static void mark_broken(struct reply_buffer *buffer)
{
	buffer->broken = true;
	reply_buffer_release(buffer);
}

/* Moves what is unsent to a buffer with room for `extra` bytes more. */
static void make_room(struct reply_buffer *buffer, size_t extra)
{
	size_t backlog = reply_backlog(buffer);
	size_t capacity = 2 * (backlog + extra);
	char *bytes = undumped_alloc(capacity);

	if (!bytes) {
		mark_broken(buffer);
		return;
	}
	if (buffer->bytes)
		memcpy(bytes, buffer->bytes + buffer->sent, backlog);
	undumped_free(buffer->bytes);
	*buffer = (struct reply_buffer){.bytes = bytes, .length = backlog, .capacity = capacity};
}

static bool reserve(struct reply_buffer *buffer, size_t length)
{
	if (!buffer->broken && length > buffer->capacity - buffer->length)
		make_room(buffer, length);
	return buffer->bytes;
}

void reply_add_bytes(struct reply_buffer *buffer, const char *bytes, size_t length)
{
	if (!length || !reserve(buffer, length))
		return;
	memcpy(buffer->bytes + buffer->length, bytes, length);
	buffer->length += length;
}

void reply_add_punctuation(struct reply_buffer *buffer, const char *text)
{
	reply_add_bytes(buffer, text, strlen(text));
}

/* Control characters count as valid: JSON has its own escapes for those that need one. */
static size_t valid_prefix_length(const char *text)
{
	const char *end = text;

	while (*end) {
		uint8_t first = end[0], second = end[1];
		bool is_c1_control = first == 0xc2 && second >= 0x80 && second < 0xa0;
		size_t length = first < 0x80 ? 1 : is_c1_control ? 2 : utf8_printable_length(end);

		if (!length)
			break;
		end += length;
	}
	return end - text;
}

/* Paths, names from hosts and messages that were cut short may hold any bytes. */
static void append_as_utf8(struct reply_buffer *buffer, const char *text)
{
	while (*text) {
		size_t length = valid_prefix_length(text);

		reply_add_bytes(buffer, text, length);
		text += length;
		if (*text) {
			reply_add_bytes(buffer, REPLACEMENT_CHARACTER,
					strlen(REPLACEMENT_CHARACTER));
			text++;
		}
	}
}

struct attachment {
	const char *key;
	struct byte_queue bytes;
};

static void free_attachment(json_object *result, void *attachment)
{
	(void)result;
	byte_queue_free(&((struct attachment *)attachment)->bytes);
	free(attachment);
}

void reply_attach(json_object *result, const char *key, struct byte_queue *bytes)
{
	struct attachment *attachment = result ? malloc(sizeof(*attachment)) : NULL;

	if (!attachment) {
		byte_queue_free(bytes);
		json_fail(NULL);
		return;
	}
	*attachment = (struct attachment){key, *bytes};
	json_object_set_userdata(result, attachment, free_attachment);
}

/* Puts it before the braces that end the result and the reply. */
static void insert_attachment(struct reply_buffer *buffer, const struct attachment *attachment)
{
	const struct byte_queue *bytes = &attachment->bytes;
	size_t length = byte_queue_length(bytes);

	if (buffer->broken)
		return;
	buffer->length -= strlen("}}");
	reply_add_punctuation(buffer, ",\"");
	reply_add_punctuation(buffer, attachment->key);
	reply_add_punctuation(buffer, "\":\"");
	if (length && reserve(buffer, EVP_ENCODE_LENGTH(length)))
		buffer->length += EVP_EncodeBlock((uint8_t *)buffer->bytes + buffer->length,
						  bytes->bytes + bytes->start, (int)length);
	reply_add_punctuation(buffer, "\"}}");
}

/* The message that SPDK gives for a code. Scripts look for it, so our messages start with it. */
static const char *standard_message(int code)
{
	switch (code) {
	case RPC_PARSE_ERROR:
		return "Parse error";
	case RPC_INVALID_REQUEST:
		return "Invalid request";
	case RPC_METHOD_NOT_FOUND:
		return "Method not found";
	case RPC_INVALID_PARAMS:
		return "Invalid parameters";
	case RPC_INTERNAL_ERROR:
		return NULL;
	default:
		return strerror(-code);
	}
}

static json_object *describe_failure(const struct error *failure)
{
	json_object *object = json_object_new_object();
	const char *words = standard_message(failure->code);
	struct error message = *failure;

	if (words)
		error_prefix(&message, "%s", words);
	json_set(object, "code", json_object_new_int(failure->code));
	json_set_text(object, "message", message.text);
	return object;
}

/* Takes `result`. False, with nothing added, without memory. */
static bool try_to_add(struct reply_buffer *buffer, json_object *id, json_object *result,
		       const struct error *failure)
{
	json_object *reply = json_object_new_object();

	json_set_text(reply, "jsonrpc", "2.0");
	json_set(reply, "id", json_object_get(id));
	if (failure)
		json_set(reply, "error", describe_failure(failure));
	else
		json_set(reply, "result", result);

	const char *text = json_object_to_json_string_ext(reply, JSON_C_TO_STRING_NOSLASHESCAPE);

	if (text)
		append_as_utf8(buffer, text);
	if (text && !failure && json_object_is_type(result, json_type_object) &&
	    json_object_get_userdata(result))
		insert_attachment(buffer, json_object_get_userdata(result));
	json_object_put(reply);
	return !json_recover();
}

void reply_add(struct reply_buffer *buffer, json_object *id, json_object *result,
	       const struct error *failure)
{
	json_recover();
	if (!try_to_add(buffer, id, result, failure) &&
	    !try_to_add(buffer, id, NULL, failure ?: &rpc_no_memory_for_reply))
		mark_broken(buffer);
}

void reply_flush(struct reply_buffer *buffer, int fd)
{
	while (reply_backlog(buffer)) {
		ssize_t sent = send(fd, buffer->bytes + buffer->sent, reply_backlog(buffer),
				    MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0) {
			if (errno != EAGAIN)
				mark_broken(buffer);
			return;
		}
		buffer->sent += sent;
	}
	reply_buffer_release(buffer);
}
