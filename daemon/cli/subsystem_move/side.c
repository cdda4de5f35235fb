/* SPDX-License-Identifier: BSD-3-Clause */
/* Talks to one of a move's two daemons. */
#include "daemon/cli/subsystem_move/move.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static int blame(const struct move_side *side, struct error *error)
{
	return error_prefix(error, "the %s", side->role);
}

int move_call(struct move_side *side, const char *method, json_object *params, json_object **result,
	      struct error *error)
{
	if (json_has_failed()) {
		json_object_put(params);
		return error_set(error, -ENOMEM, "out of memory");
	}
	if (verb_call_patiently(&side->verb, method, params, result, error) == 0)
		return 0;
	if (error->code == RPC_METHOD_NOT_FOUND)
		error_set(error, -ENOTSUP, "it has no method %s; upgrade it", method);
	return blame(side, error);
}

int move_change(const struct move_command *move, struct move_side *side, const char *method,
		json_object *params, struct error *error)
{
	if (side->phase != SUBSYSTEM_ARRIVING)
		return move_call(side, method, params, NULL, error);

	json_object *guarded = move_params(move);

	json_set_text(guarded, "method", method);
	json_set(guarded, "params", params);
	return move_call(side, "nvmfx_subsystem_move_change", guarded, NULL, error);
}

int move_change_all(const struct move_command *move, struct move_side *side, json_object *calls,
		    struct error *error)
{
	int result = 0;

	for (size_t i = 0; i < json_count(calls) && result == 0; i++)
		result = move_change(move, side, json_get_text(json_at(calls, i), "method"),
				     json_object_get(json_get(json_at(calls, i), "params")), error);
	json_object_put(calls);
	return result;
}

json_object *move_params_for(const char *nqn)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", nqn);
	return params;
}

json_object *move_params(const struct move_command *move)
{
	json_object *params = move_params_for(move->nqn);

	json_set_text(params, "id", move->id);
	return params;
}

int move_look(const struct move_command *move, struct move_side *side, struct error *error)
{
	json_object *report = NULL;

	if (client_connect(&side->verb.client, error) < 0)
		return blame(side, error);
	if (move_call(side, "nvmfx_get_subsystem_move", move_params_for(move->nqn), &report,
		      error) < 0)
		return error->code;
	json_object_put(side->report);
	side->report = report;
	side->record = json_get(report, "move");
	side->subsystem = json_get(report, "subsystem");
	side->phase = subsystem_move_phase(side->record);
	if (side->phase != SUBSYSTEM_PHASE_UNKNOWN)
		return 0;
	error_set(error, -ENOTSUP, "a later nvmfxd began this move; go on with that");
	return blame(side, error);
}

bool move_is_known_to(const struct move_command *move, const struct move_side *side)
{
	return side->record && strcmp(json_get_text(side->record, "id"), move->id) == 0;
}

int move_look_at_arrival(struct move_command *move, struct error *error)
{
	struct move_side *far = &move->destination;

	if (move_look(move, far, error) < 0)
		return error->code;
	if (move_is_known_to(move, far) && far->phase == SUBSYSTEM_ARRIVING)
		return 0;
	return error_set(error, -EALREADY,
			 "the destination no longer waits for subsystem %s, as another command has "
			 "cancelled or switched the move",
			 move->nqn);
}

json_object *move_find_export(const struct move_side *side, const char *nqn)
{
	return verb_find(json_get(side->verb.exports, "subsystems"), "nqn", nqn);
}

json_object *move_definition(const struct move_command *move)
{
	const struct move_side *source = &move->source;

	return json_get(source->phase == SUBSYSTEM_GIVEN_UP ? source->record : source->subsystem,
			"definition");
}

struct move_names move_names(const struct move_command *move)
{
	struct move_names names;

	snprintf(names.private_nqn, sizeof(names.private_nqn), SUBSYSTEM_MOVE_PRIVATE_NQN "%s",
		 move->id);
	snprintf(names.host_nqn, sizeof(names.host_nqn), SUBSYSTEM_MOVE_HOST_NQN "%s", move->id);
	snprintf(names.link, sizeof(names.link), SUBSYSTEM_MOVE_LINK_FORMAT, move->id);
	return names;
}
