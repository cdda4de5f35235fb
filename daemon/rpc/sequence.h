/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes calls one after the other, without blocking the loop. */
#pragma once

#include "daemon/rpc/call.h"

struct rpc_sequence;

/*
 * Runs once, perhaps within rpc_sequence_start(). `failure` is that of the first call that failed,
 * or NULL.
 */
typedef void rpc_sequence_done_t(struct rpc_sequence *sequence, const struct error *failure);

struct rpc_sequence {
	struct rpc_service *service;
	json_object *calls;
	size_t next;
	bool is_starting_call, call_has_ended;
	struct error failure;
	rpc_sequence_done_t *done;
};

/* Takes `calls`, an array of {"method", "params"}. It goes on after one that fails. */
void rpc_sequence_start(struct rpc_sequence *sequence, struct rpc_service *service,
			json_object *calls, rpc_sequence_done_t *done);
