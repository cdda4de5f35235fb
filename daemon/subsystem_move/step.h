/* SPDX-License-Identifier: BSD-3-Clause */
/* What the nvmfx_subsystem_move_* methods share. Each may be repeated after a lost reply. */
#pragma once

#include "daemon/subsystem_move/record.h"

/* The first member of such a call's state. */
struct move_step {
	const char *nqn, *id;

	struct rpc_call *call;
	json_object *record, *result;
	enum subsystem_phase phase;
	struct error error;
	struct target_store_sync sync;
};

/* clang-format off */
#define MOVE_STEP_PARAMS \
	{"nqn", RPC_TEXT(struct move_step, nqn), .required = true}, \
	{"id", RPC_TEXT(struct move_step, id), .required = true}
/* clang-format on */
#define MOVE_STEP_STATE(type) .state_size = sizeof(type), .bad_params_code = RPC_INVALID_PARAMS

extern const struct rpc_param move_step_params[];

/* Reads the record, if there is one. Fails the call and returns false if none could be kept. */
bool move_step_open(struct rpc_call *call, struct move_step *step);

/* The same, but it needs the record of that move, in one of `phases`: a set of PHASE_BIT(). */
bool move_step_begin(struct rpc_call *call, struct move_step *step, unsigned phases);

/* Reads the record again after a wait, in which other calls may have changed it. */
int move_step_check(struct move_step *step, unsigned phases);

/* NULL if there is none, or it is being deleted. */
struct target_subsystem *move_step_subsystem(const struct move_step *step);

/* Ends the call now, with `error` if that is set, and otherwise with `result` or true. */
void move_step_end(struct move_step *step);

/* Makes another call, which takes `params`, and ends with its outcome. */
void move_step_end_with_call(struct move_step *step, const char *method, json_object *params);

/* Unless `error` is set, waits until the records are durable, and then applies them. */
void move_step_end_when_stored(struct move_step *step);

/* The methods, for the daemon's list. */
extern const struct rpc_method rpc_subsystem_move_methods[], rpc_departure_methods[],
	rpc_arrival_methods[], rpc_move_key_methods[];
