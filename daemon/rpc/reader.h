/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Cuts a client's bytes into messages, each a request or a batch. Parsed JSON can be 250 times the
 * size of its text. So a batch is checked as it arrives but kept as text, its requests are parsed
 * again one at a time, and the values of one request are limited.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

/* Starts zeroed. */
struct rpc_reader {
	enum {
		READER_BETWEEN_MESSAGES,
		READER_IN_REQUEST,
		READER_BEFORE_FIRST,
		READER_IN_ELEMENT,
		READER_AFTER_ELEMENT,
	} state;
	json_tokener *parser;
	size_t message_size;
	unsigned containers, commas; /* of the request that is being read */

	/* A batch's requests, each followed by a NUL. */
	char *batch;
	size_t length, capacity, next;
};

enum rpc_message {
	RPC_MESSAGE_UNFINISHED,
	RPC_MESSAGE_REQUEST,
	RPC_MESSAGE_BATCH,
};

/*
 * Advances `*bytes` to `end`, or to the end of a message. Returns an rpc_message, or a code for the
 * client, after which nothing more can be read. The caller puts `*request`. Release the reader
 * after each message.
 */
int rpc_reader_feed(struct rpc_reader *reader, const char **bytes, const char *end,
		    json_object **request, struct error *error);

static inline bool rpc_reader_has_next(const struct rpc_reader *reader)
{
	return reader->next < reader->length;
}

/* Takes a batch's next request, which the caller puts. */
int rpc_reader_next(struct rpc_reader *reader, json_object **request, struct error *error);

void rpc_reader_release(struct rpc_reader *reader);

/* For a new reader: takes the rest of another's `batch`. False if it cannot. */
bool rpc_reader_resume_batch(struct rpc_reader *reader, const char *requests, size_t size);

/* The error for a request that cannot be kept. */
int rpc_reader_lacks_memory(struct error *error);
