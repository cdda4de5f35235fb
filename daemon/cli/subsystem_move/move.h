/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the files of `nvmfxd subsystem move` share. The command keeps nothing itself: each step
 * looks at what the two daemons have, and adds what is missing. So a second run goes on where the
 * first was cut off. daemon/subsystem_move/record.h has the phases.
 *
 *   plan      what the options ask for at the destination
 *   prepare   its storage, the subsystem, the private one, and the source's link to that
 *   switch    waits for the copy and the hosts, and hands the subsystem over
 *   end       takes the link down, and undoes a move that was cancelled
 */
#pragma once

#include "daemon/cli/verbs/verb.h"
#include "daemon/subsystem_move/record.h"

/* One of the two daemons. */
struct move_side {
	struct verb verb;
	const char *role; /* for messages */

	json_object *report;		 /* from nvmfx_get_subsystem_move */
	json_object *record, *subsystem; /* within that; either may be NULL */
	enum subsystem_phase phase;
};

struct move_command {
	struct move_side source, destination;
	struct option_list listeners, storage;
	const char *via, *store;
	uint64_t max_rate, wait_seconds;
	bool has_max_rate, stops_before_switch, cancels, forgets;
	bool allows_plain_text, allows_torn_writes, allows_missing_paths;

	char nqn[TARGET_NQN_SIZE], id[UUID_STR_LEN];
	json_object *plan;
};

#define MOVE_POLL_MICROSECONDS 50000

/* side.c. This takes `params`. A failure names the side. */
int move_call(struct move_side *side, const char *method, json_object *params, json_object **result,
	      struct error *error);

/* The same for an ordinary call, which a side last seen as arriving makes only if it still is. */
int move_change(const struct move_command *move, struct move_side *side, const char *method,
		json_object *params, struct error *error);

/* Makes those changes one after the other, and puts `calls`. */
int move_change_all(const struct move_command *move, struct move_side *side, json_object *calls,
		    struct error *error);

/* Reads the destination's report anew, and fails unless this move is arriving there. */
int move_look_at_arrival(struct move_command *move, struct error *error);

/* {"nqn"}, and for a step of the move "id" too. */
json_object *move_params_for(const char *nqn);
json_object *move_params(const struct move_command *move);

/* Reads the side's report anew. */
int move_look(const struct move_command *move, struct move_side *side, struct error *error);

/* Whether the side's record is of this move. */
bool move_is_known_to(const struct move_command *move, const struct move_side *side);

/* A subsystem, or NULL, within the side's `exports`. */
json_object *move_find_export(const struct move_side *side, const char *nqn);

/* As the source has it, or had it when it gave the subsystem up. */
json_object *move_definition(const struct move_command *move);

struct move_names {
	char private_nqn[TARGET_NQN_SIZE], host_nqn[TARGET_NQN_SIZE], link[16];
};

struct move_names move_names(const struct move_command *move);

/*
 * plan.c. Sets `plan`, and changes nothing:
 *
 *   {"options": as they were given, "listeners": [ADDRESS], "via": ADDRESS,
 *    "namespaces": {NSID: {"bdev", "open", "close": calls or null, and what must not change}}}
 */
int move_make_plan(struct move_command *move, struct error *error);

/* Takes it from the destination's record. Fails if other options, or namespaces, are given now. */
int move_load_plan(struct move_command *move, struct error *error);
int move_check_namespaces(const struct move_command *move, struct error *error);

/* prepare.c. Each does nothing where all is as it should be. */
int move_prepare_subsystem(struct move_command *move, struct error *error);
int move_prepare_link(struct move_command *move, struct error *error);

/* switch.c. The first returns once the source has given up, or is ready to with --no-switch. */
int move_wait_and_switch(struct move_command *move, struct error *error);
int move_hand_over(struct move_command *move, struct error *error);

/* end.c. For a side whose record is cancelled, given up, arriving or accepted. */
int move_end_source(struct move_command *move, bool keeps_record, struct error *error);
int move_end_destination(struct move_command *move, struct move_side *side, struct error *error);

/* Cancels the source's part, and then undoes the destination's if that is known to be reachable. */
int move_undo(struct move_command *move, bool has_destination, struct error *error);
