/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/subsystem_move/record.h"

#include "nvme/target/handover.h"

#include <errno.h>
#include <string.h>

#define MOVES "subsystem_moves" /* the store's section, by NQN */

const char *const subsystem_phase_names[] = {
	[SUBSYSTEM_STAYS] = "none",
	[SUBSYSTEM_PREPARING] = "preparing",
	[SUBSYSTEM_COPYING] = "copying",
	[SUBSYSTEM_CANCELLED] = "cancelled",
	[SUBSYSTEM_GIVEN_UP] = "given_up",
	[SUBSYSTEM_MOVED] = "moved",
	[SUBSYSTEM_ARRIVING] = "arriving",
	[SUBSYSTEM_ACCEPTED] = "accepted",
	[SUBSYSTEM_PHASE_UNKNOWN] = "unknown",
};

enum subsystem_phase subsystem_move_phase(const json_object *record)
{
	if (!record)
		return SUBSYSTEM_STAYS;
	for (int phase = SUBSYSTEM_PREPARING; phase < SUBSYSTEM_PHASE_UNKNOWN; phase++)
		if (json_get_number(record, "version") == SUBSYSTEM_MOVE_VERSION &&
		    strcmp(json_get_text(record, "phase"), subsystem_phase_names[phase]) == 0)
			return phase;
	return SUBSYSTEM_PHASE_UNKNOWN;
}

json_object *subsystem_move_get(const struct state *state, const char *nqn)
{
	return state ? store_get_json(state->store, MOVES, nqn) : NULL;
}

json_object *subsystem_moves(const struct state *state)
{
	return state ? store_find_section(state->store, MOVES) : NULL;
}

int subsystem_move_put(struct state *state, const char *nqn, json_object *record,
		       struct error *error)
{
	const char *text = record ? json_serialize(record, JSON_C_TO_STRING_NOSLASHESCAPE) : NULL;

	if (json_has_failed())
		return error_set(error, -ENOMEM, "out of memory");
	store_put(state->store, MOVES, nqn, text);
	if (strcmp(store_get(state->store, MOVES, nqn) ?: "", text ?: "") != 0)
		return error_set(error, -ENOMEM, "out of memory");
	return 0;
}

int subsystem_move_put_phase(struct state *state, const char *nqn, json_object *record,
			     enum subsystem_phase phase, struct error *error)
{
	json_set_number(record, "version", SUBSYSTEM_MOVE_VERSION);
	json_set_text(record, "phase", subsystem_phase_names[phase]);
	return subsystem_move_put(state, nqn, record, error);
}

static bool is_arriving(const struct state *state, const char *id)
{
	bool is_found = false;

	model_for_each(nqn, text, subsystem_moves(state)) {
		json_object *record = subsystem_move_get(state, nqn);

		is_found |= subsystem_move_phase(record) == SUBSYSTEM_ARRIVING &&
			    strcmp(json_get_text(record, "id"), id) == 0;
		json_object_put(record);
	}
	return is_found;
}

static uint8_t forced_state_of(enum subsystem_phase phase)
{
	switch (phase) {
	case SUBSYSTEM_GIVEN_UP:
	case SUBSYSTEM_MOVED:
		return NVME_ANA_STATE_PERSISTENT_LOSS;
	case SUBSYSTEM_ARRIVING:
	case SUBSYSTEM_PHASE_UNKNOWN:
		return NVME_ANA_STATE_INACCESSIBLE;
	default:
		return 0;
	}
}

void subsystem_move_apply(const struct state *state, struct target_subsystem *subsystem)
{
	if (subsystem->is_private) {
		const char *id = subsystem->nqn + strlen(SUBSYSTEM_MOVE_PRIVATE_NQN);

		target_subsystem_force_ana_state(
			subsystem, is_arriving(state, id) ? 0 : NVME_ANA_STATE_PERSISTENT_LOSS,
			NULL);
		return;
	}

	json_object *record = subsystem_move_get(state, subsystem->nqn);
	enum subsystem_phase phase = subsystem_move_phase(record);
	bool is_source = phase >= SUBSYSTEM_PREPARING && phase <= SUBSYSTEM_MOVED;

	/* A record that cannot be read, if only for lack of memory, may be one that forbids I/O. */
	if (!record && json_get(subsystem_moves(state), subsystem->nqn))
		phase = SUBSYSTEM_PHASE_UNKNOWN;
	target_subsystem_force_ana_state(subsystem, forced_state_of(phase), NULL);
	target_subsystem_avoid_cntlids(subsystem,
				       is_source ? json_get_number(record, "min_cntlid") : 0,
				       is_source ? json_get_number(record, "max_cntlid") : 0);
	json_object_put(record);
}
