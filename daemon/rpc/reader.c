/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/reader.h"

#include "daemon/rpc/call.h"

#include <stdlib.h>
#include <string.h>

#define MAX_MESSAGE_SIZE MIB
#define MAX_NESTING 32
#define MAX_CONTAINERS 1024
#define MAX_COMMAS 100000 /* enough to name every bdev */
#define MEMORY_PER_BYTE 300
#define MAX_REQUEST_MEMORY (16 * MIB)

void rpc_reader_release(struct rpc_reader *reader)
{
	if (reader->parser) {
		/* It has had each string, and one may have been a key. */
		explicit_bzero(reader->parser->pb->buf, reader->parser->pb->size);
		json_tokener_free(reader->parser);
	}
	free(reader->batch);
	*reader = (struct rpc_reader){0};
}

int rpc_reader_lacks_memory(struct error *error)
{
	return error_set(error, RPC_INTERNAL_ERROR,
			 "out of memory, so the request was not read; try again later");
}

/* json-c's parser crashes or drops text when an allocation fails, so try one first. */
static bool has_memory_to_parse(size_t length, size_t earlier)
{
	void *volatile trial =
		malloc(MIN(length * MEMORY_PER_BYTE, MAX_REQUEST_MEMORY) + 4 * earlier + 4 * KIB);
	bool has_memory = trial;

	free(trial);
	return has_memory;
}

static int fail_parsing(enum json_tokener_error status, struct error *error)
{
	return error_set(error, RPC_PARSE_ERROR, "%s; send JSON, nested at most %d deep",
			 json_tokener_error_desc(status), MAX_NESTING);
}

static int keep(struct rpc_reader *reader, const char *bytes, size_t length, struct error *error)
{
	if (reader->length + length > reader->capacity) {
		size_t capacity = round_up_to_power_of_two(reader->length + length);
		char *larger = realloc(reader->batch, capacity);

		if (!larger)
			return rpc_reader_lacks_memory(error);
		reader->batch = larger;
		reader->capacity = capacity;
	}
	if (length)
		memcpy(reader->batch + reader->length, bytes, length);
	reader->length += length;
	return 0;
}

/* What is within strings counts too, which errs on the safe side. */
static int count_values(struct rpc_reader *reader, const char *bytes, size_t length,
			struct error *error)
{
	for (size_t i = 0; i < length; i++) {
		reader->containers += bytes[i] == '{' || bytes[i] == '[';
		reader->commas += bytes[i] == ',';
	}
	if (reader->containers <= MAX_CONTAINERS && reader->commas < MAX_COMMAS)
		return 0;
	return error_set(error, RPC_INVALID_REQUEST,
			 "a request has at most %d objects and arrays, and %d values; split it",
			 MAX_CONTAINERS, MAX_COMMAS);
}

static int read_value(struct rpc_reader *reader, const char **bytes, const char *end,
		      json_object **request, struct error *error)
{
	const char *start = *bytes;
	json_object *value = json_tokener_parse_ex(reader->parser, start, (int)(end - start));
	enum json_tokener_error status = json_tokener_get_error(reader->parser);
	bool is_whole = status == json_tokener_success;

	if (!is_whole && status != json_tokener_continue)
		return fail_parsing(status, error);
	*bytes = is_whole ? start + json_tokener_get_parse_end(reader->parser) : end;

	int result = count_values(reader, start, *bytes - start, error);

	if (result == 0 && is_whole && reader->state == READER_IN_REQUEST) {
		*request = value;
		return RPC_MESSAGE_REQUEST;
	}
	json_object_put(value);
	if (result < 0 || reader->state == READER_IN_REQUEST)
		return result;
	result = keep(reader, start, *bytes - start, error);
	if (result < 0 || !is_whole)
		return result;
	json_tokener_reset(reader->parser);
	reader->containers = reader->commas = 0;
	reader->state = READER_AFTER_ELEMENT;
	return keep(reader, "", 1, error);
}

static int start_message(struct rpc_reader *reader, const char **bytes, struct error *error)
{
	bool is_batch = **bytes == '[';

	reader->parser = json_tokener_new_ex(MAX_NESTING - is_batch);
	if (!reader->parser)
		return rpc_reader_lacks_memory(error);
	/* Not JSON_TOKENER_VALIDATE_UTF8, which fails on a character that two reads share. */
	json_tokener_set_flags(reader->parser,
			       JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);
	reader->state = is_batch ? READER_BEFORE_FIRST : READER_IN_REQUEST;
	*bytes += is_batch;
	return RPC_MESSAGE_UNFINISHED;
}

static bool is_white_space(char character)
{
	return character == ' ' || character == '\t' || character == '\n' || character == '\r';
}

static int read_some(struct rpc_reader *reader, const char **bytes, const char *end,
		     json_object **request, struct error *error)
{
	char next = **bytes;

	if (reader->state == READER_IN_REQUEST || reader->state == READER_IN_ELEMENT)
		return read_value(reader, bytes, end, request, error);
	if (is_white_space(next)) {
		++*bytes;
		return RPC_MESSAGE_UNFINISHED;
	}
	if (reader->state == READER_BETWEEN_MESSAGES)
		return start_message(reader, bytes, error);
	if (next == ']') {
		++*bytes;
		/* An empty batch is answered as one invalid request. */
		return reader->length ? RPC_MESSAGE_BATCH : RPC_MESSAGE_REQUEST;
	}
	if (reader->state == READER_AFTER_ELEMENT && *(*bytes)++ != ',')
		return fail_parsing(json_tokener_error_parse_array, error);
	reader->state = READER_IN_ELEMENT;
	return RPC_MESSAGE_UNFINISHED;
}

int rpc_reader_feed(struct rpc_reader *reader, const char **bytes, const char *end,
		    json_object **request, struct error *error)
{
	int result = RPC_MESSAGE_UNFINISHED;

	*request = NULL;
	if (!has_memory_to_parse(end - *bytes, reader->message_size))
		return rpc_reader_lacks_memory(error);
	while (result == RPC_MESSAGE_UNFINISHED && *bytes < end) {
		const char *start = *bytes;
		size_t room = MAX_MESSAGE_SIZE - reader->message_size;

		result = read_some(reader, bytes, start + MIN((size_t)(end - start), room), request,
				   error);
		if (reader->state != READER_BETWEEN_MESSAGES)
			reader->message_size += *bytes - start;
		if (result == RPC_MESSAGE_UNFINISHED && reader->message_size == MAX_MESSAGE_SIZE)
			return error_set(error, RPC_INVALID_REQUEST,
					 "a request or batch has at most %zu bytes; split it",
					 MAX_MESSAGE_SIZE);
	}
	return result;
}

int rpc_reader_next(struct rpc_reader *reader, json_object **request, struct error *error)
{
	const char *text = reader->batch + reader->next;
	size_t size = strnlen(text, reader->length - reader->next - 1) + 1;

	reader->next += size;
	if (!has_memory_to_parse(size, size))
		return rpc_reader_lacks_memory(error);
	json_tokener_reset(reader->parser);
	*request = json_tokener_parse_ex(reader->parser, text, (int)size);
	return 0;
}

bool rpc_reader_resume_batch(struct rpc_reader *reader, const char *requests, size_t size)
{
	struct error ignored;

	return start_message(reader, &(const char *){"["}, &ignored) >= 0 &&
	       (!size ||
		(requests[size - 1] == '\0' && keep(reader, requests, size, &ignored) == 0));
}
