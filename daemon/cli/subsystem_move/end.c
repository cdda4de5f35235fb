/* SPDX-License-Identifier: BSD-3-Clause */
/* Removes what a move has made for its own use, and after a cancel all that it has made. */
#include "daemon/cli/subsystem_move/move.h"
#include "daemon/cli/verbs/ns.h"
#include "daemon/config/save.h"
#include "nvme/support/clock.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define LINK_TIMEOUT (120 * SECOND)

/* Those that the move has added, and that no host has. */
static int remove_unused_keys(const struct move_command *move, struct move_side *side,
			      struct error *error)
{
	json_object *keys = NULL, *calls = json_object_new_array();
	int result = move_call(side, "keyring_get_keys", NULL, &keys, error);

	model_for_each(name, unused, json_get(side->record, "keys")) {
		json_object *key = verb_find(keys, "name", name);

		if (json_get_number(key, "refcnt") == 1 && !json_get_flag(key, "removed"))
			json_set_text(save_new_call(calls, "keyring_file_remove_key"), "name",
				      name);
	}
	json_object_put(keys);
	return move_change_all(move, side, calls, error) ?: result;
}

static int has_link(struct move_command *move, struct error *error)
{
	struct verb *verb = &move->source.verb;

	return verb_fetch(verb, error)
		       ?: !!verb_find(json_get(verb->exports, "unexported"), "controller",
				      move_names(move).link);
}

/* A detach can fail and still detach, as when another command has been first. */
static int detach(struct move_command *move, struct error *error)
{
	int result = has_link(move, error);
	struct error ignored;

	if (result <= 0)
		return result;

	uint64_t deadline = clock_now() + LINK_TIMEOUT;
	json_object *params = json_object_new_object();

	json_set_text(params, "name", move_names(move).link);
	/* On a link that has fallen silent, a write hangs until the remote controller gives up. */
	while ((result = move_call(&move->source, "bdev_nvme_detach_controller",
				   json_object_get(params), NULL, error)) == -EBUSY &&
	       clock_now() < deadline)
		sleep(1);
	json_object_put(params);
	return result < 0 && has_link(move, &ignored) ? result : 0;
}

int move_end_source(struct move_command *move, bool keeps_record, struct error *error)
{
	struct move_side *source = &move->source;

	for (;; usleep(MOVE_POLL_MICROSECONDS)) {
		if (move_look(move, source, error) < 0)
			return error->code;
		if (!move_is_known_to(move, source) || source->phase == SUBSYSTEM_MOVED)
			return 0;
		if (!json_get_flag(json_get(source->report, "progress"), "uses_link"))
			break;
	}
	if (detach(move, error) < 0 || remove_unused_keys(move, source, error) < 0)
		return error->code;
	return keeps_record ? 0
			    : move_call(source, "nvmfx_subsystem_move_end", move_params(move), NULL,
					error);
}

static bool has_bdev(const struct move_side *side, const char *name)
{
	json_object *rows = ns_get_rows(&side->verb);
	bool is_found = verb_find(rows, "bdev", name) ||
			verb_find(json_get(side->verb.exports, "volumes"), "name", name);

	json_object_put(rows);
	return is_found;
}

/* What was open before the move stays open. */
static void plan_closing(const struct move_side *side, json_object *calls)
{
	json_object *plan = json_tokener_parse(json_get_text(side->record, "plan"));

	model_for_each(nsid, entry, json_get(plan, "namespaces"))
		if (json_get(entry, "close") && has_bdev(side, json_get_text(entry, "bdev")))
			json_append(calls, json_object_get(json_get(entry, "close")));
	json_object_put(plan);
}

int move_end_destination(struct move_command *move, struct move_side *side, struct error *error)
{
	const struct move_names names = move_names(move);

	if (move_look(move, side, error) < 0 || verb_fetch(&side->verb, error) < 0)
		return error->code;
	if (!move_is_known_to(move, side))
		return 0;

	json_object *calls = json_object_new_array();

	if (move_find_export(side, names.private_nqn))
		verb_add_call(calls, "nvmf_delete_subsystem", names.private_nqn);
	if (side->phase == SUBSYSTEM_ARRIVING && side->subsystem)
		verb_add_call(calls, "nvmf_delete_subsystem", move->nqn);
	if (side->phase == SUBSYSTEM_ARRIVING)
		plan_closing(side, calls);
	if (move_change_all(move, side, calls, error) < 0 ||
	    remove_unused_keys(move, side, error) < 0)
		return error->code;
	return move_call(side, "nvmfx_subsystem_move_end", move_params(move), NULL, error);
}

/* The source's record goes last, since it is what shows that the destination's may be undone. */
int move_undo(struct move_command *move, bool has_destination, struct error *error)
{
	if (move_call(&move->source, "nvmfx_subsystem_move_cancel", move_params(move), NULL,
		      error) < 0 ||
	    move_end_source(move, true, error) < 0)
		return error->code;
	if (!has_destination)
		return 0;
	return move_end_destination(move, &move->destination, error)
		       ?: move_end_source(move, false, error);
}
