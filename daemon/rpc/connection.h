/* SPDX-License-Identifier: BSD-3-Clause */
/* A client of the control socket, for listener.c and carry.c. */
#pragma once

#include "daemon/rpc/listener.h"
#include "daemon/rpc/reader.h"
#include "daemon/rpc/reply.h"

#define RPC_READ_BUDGET (16 * KIB)

struct rpc_connection {
	struct rpc_listener *listener;
	struct list in_listener;
	struct rpc_caller caller;
	struct loop_watch watch;
	struct loop_task step;
	struct reply_buffer replies;

	struct rpc_reader reader;
	struct byte_queue unfinished; /* what the reader has had of its message, for a successor */
	struct byte_queue inherited;  /* input that a predecessor had read */
	bool input_ended;
	size_t input_start, input_end;
	char input[RPC_READ_BUDGET];

	bool in_batch, batch_has_reply;
	json_object *held_request; /* a change that waits for the end of an upgrade */

	bool has_asked_to_stop;
	bool calling;
	bool wants_reply; /* not a notification */
	json_object *id;
	const struct rpc_method *change; /* the call's method, if it is to be logged */
	json_object *change_params;
};

/* Takes `fd`. NULL, with errno, on failure. */
struct rpc_connection *rpc_connection_add(struct rpc_listener *listener, int fd);

/* Ends the call of the connection that is `context`. */
rpc_done_t rpc_connection_call_done;
