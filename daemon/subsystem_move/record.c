/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/subsystem_move/record.h"

#include "daemon/rpc/describe.h"
#include "daemon/state/identity.h"
#include "nvme/target/handover.h"

#include <errno.h>
#include <string.h>

/* The store's sections. */
#define MOVES "subsystem_moves"	    /* by NQN */
#define OUTDATED "outdated_storage" /* by a device's UUID: the "nqn" and "identifiers" it had */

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

void subsystem_move_outdate_storage(struct state *state, const struct target_subsystem *subsystem)
{
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		const struct bdev *bdev = each->bdev;
		json_object *row = json_object_new_object();
		char uuid[UUID_STR_LEN];

		uuid_unparse_lower(bdev->uuid, uuid);
		json_set_text(row, "nqn", subsystem->nqn);
		identity_list_identifiers(each,
					  json_set(row, "identifiers", json_object_new_array()));
		if (bdev->retention == BDEV_KEEPS_DATA)
			store_put_json(state->store, OUTDATED, uuid, row);
		json_object_put(row);
	}
}

void subsystem_move_renew_storage(struct state *state, const struct bdev *bdev)
{
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(bdev->uuid, uuid);
	if (store_get(state->store, OUTDATED, uuid))
		store_put(state->store, OUTDATED, uuid, NULL);
}

void subsystem_move_forget_storage(struct state *state, const char *nqn)
{
	model_for_each(uuid, text, store_find_section(state->store, OUTDATED)) {
		json_object *row = store_get_json(state->store, OUTDATED, uuid);

		if (strcmp(json_get_text(row, "nqn"), nqn) == 0)
			store_put(state->store, OUTDATED, uuid, NULL);
		json_object_put(row);
	}
}

static bool share_a_member(const json_object *left, const json_object *right)
{
	for (size_t i = 0; i < json_count(left); i++)
		for (size_t k = 0; k < json_count(right); k++)
			if (json_object_equal(json_at(left, i), json_at(right, k)))
				return true;
	return false;
}

int subsystem_move_check_storage(const struct state *state,
				 const struct target_subsystem *subsystem,
				 const struct target_namespace_options *options,
				 struct error *error)
{
	const struct bdev *bdev = options->bdev;
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(bdev->uuid, uuid);
	if (!state || subsystem->forced_ana_state || !store_get(state->store, OUTDATED, uuid))
		return 0;

	json_object *row = store_get_json(state->store, OUTDATED, uuid);
	json_object *identifiers = json_object_new_array();
	struct target_namespace wanted = {0};
	int result = 0;

	memcpy(wanted.uuid, options->uuid ?: bdev->uuid, sizeof(wanted.uuid));
	memcpy(wanted.nguid, options->nguid ?: bdev->nguid, sizeof(wanted.nguid));
	memcpy(wanted.eui64, options->eui64 ?: bdev->eui64, sizeof(wanted.eui64));
	identity_list_identifiers(&wanted, identifiers);
	if (!row || share_a_member(identifiers, json_get(row, "identifiers")))
		result = error_set(error, -ESTALE,
				   "%.200s: holds the old data of subsystem %.230s, which has been "
				   "moved, and hosts would take it for the current; to export it, "
				   "give it other identifiers, as with `nvmfxd ns add --uuid`",
				   bdev->name, json_get_text(row, "nqn"));
	json_object_put(identifiers);
	json_object_put(row);
	return result;
}
