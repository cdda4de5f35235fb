/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd subsystem move`: its options, and which steps each phase still needs. */
#include "daemon/cli/commands.h"
#include "daemon/cli/subsystem_move/move.h"
#include "daemon/config/listeners.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_WAIT_SECONDS 60
#define MAX_LISTENERS 64

enum {
	OPTION_TO = VERB_FIRST_KEY,
	OPTION_LISTEN,
	OPTION_VIA,
	OPTION_STORAGE,
	OPTION_STORE,
	OPTION_ALLOW_PLAIN_TEXT,
	OPTION_ALLOW_TORN_WRITES,
	OPTION_ALLOW_MISSING_PATHS,
	OPTION_MAX_RATE,
	OPTION_WAIT,
	OPTION_NO_SWITCH,
	OPTION_CANCEL,
	OPTION_FORGET,
};

static const struct argp_option options[] = {
	{"NAME", .flags = OPTION_DOC, .doc = "its NQN, or what follows the NQN's last colon"},
	{"to", OPTION_TO, "SOCKET", .doc = "the destination's control socket; ssh can forward it"},
	CLIENT_OPTIONS,

	{.doc = "At the destination, to begin a move:"},
	{"listen", OPTION_LISTEN, "ADDR:PORT...", .doc = "where hosts are to connect"},
	{"via", OPTION_VIA, "ADDR:PORT",
	 .doc = "where the copy goes, with TLS (default: the first --listen on TCP)"},
	{"storage", OPTION_STORAGE, "NSID=SPEC...",
	 .doc = "a namespace's new storage: the full path of a file or block device that exists, "
		"vfio:PCI-ADDR, volume:STORE/NAME or bdev:NAME; a lone namespace needs no NSID="},
	{"store", OPTION_STORE, "STORE",
	 .doc = "make a thin volume here for each namespace that has no --storage"},
	VERB_FORCE_OPTION("even if that storage holds data"),
	{"allow-plain-text", OPTION_ALLOW_PLAIN_TEXT,
	 .doc = "even if it is not encrypted, and the old storage is"},
	{"allow-torn-writes", OPTION_ALLOW_TORN_WRITES,
	 .doc = "even if its physical blocks are smaller"},

	{.doc = "While it is under way:"},
	{"max-rate", OPTION_MAX_RATE, "SIZE", .doc = "bytes to copy in a second; 0 is no limit"},
	{"wait", OPTION_WAIT, "SECONDS",
	 .doc = "how long to wait for a host's path, or for a copy that has stopped (default 60)"},
	{"no-switch", OPTION_NO_SWITCH, .doc = "end once the copy is in step, which it then stays"},
	{"allow-missing-paths", OPTION_ALLOW_MISSING_PATHS,
	 .doc = "switch even if a host has no path at the destination"},
	{"cancel", OPTION_CANCEL, .doc = "undo it; without --to, only the source's part"},
	{"forget", OPTION_FORGET,
	 .doc = "drop this daemon's part in a move, when the other is lost for good or the NQN is "
		"to be used again"},
	{0},
};

static bool shapes_a_move(const struct move_command *move)
{
	return move->listeners.count || move->storage.count || move->via || move->store ||
	       move->source.verb.force || move->has_max_rate || move->stops_before_switch;
}

static int check_options(const struct move_command *move, struct error *error)
{
	bool has_destination = move->destination.verb.client.rpc_socket;

	if (move->forgets && (has_destination || move->cancels || shapes_a_move(move)))
		return error_set(error, -EINVAL, "--forget is for one daemon, and stands alone");
	if (!move->forgets && !move->cancels && !has_destination && move->source.verb.argument)
		return error_set(error, -EINVAL,
				 "name the destination's control socket, with --to");
	return 0;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct move_command *move = state->input;
	struct error *error = option_error(state);
	struct target_address address;

	switch (key) {
	case OPTION_TO:
		move->destination.verb.client.rpc_socket = value;
		return 0;
	case OPTION_LISTEN:
		return listener_parse(value, &address, error)
			       ?: option_list_add(&move->listeners, value, MAX_LISTENERS, error);
	case OPTION_VIA:
		move->via = value;
		return listener_parse(value, &address, error);
	case OPTION_STORAGE:
		return option_list_add(&move->storage, value, OPTION_LIST_MAX, error);
	case OPTION_STORE:
		move->store = value;
		return 0;
	case OPTION_ALLOW_PLAIN_TEXT:
		move->allows_plain_text = true;
		return 0;
	case OPTION_ALLOW_TORN_WRITES:
		move->allows_torn_writes = true;
		return 0;
	case OPTION_ALLOW_MISSING_PATHS:
		move->allows_missing_paths = true;
		return 0;
	case OPTION_MAX_RATE:
		move->has_max_rate = true;
		return strcmp(value, "0") == 0 ? 0 : parse_size(value, &move->max_rate, error);
	case OPTION_WAIT:
		return parse_number(value, 0, UINT32_MAX, &move->wait_seconds, error);
	case OPTION_NO_SWITCH:
		move->stops_before_switch = true;
		return 0;
	case OPTION_CANCEL:
		move->cancels = true;
		return 0;
	case OPTION_FORGET:
		move->forgets = true;
		return 0;
	case ARGP_KEY_END:
		return check_options(move, error);
	default:
		return verb_parse_with_argument(key, value, state);
	}
}

static int look_at_source(struct move_command *move, struct error *error)
{
	if (move_look(move, &move->source, error) < 0)
		return error->code;
	snprintf(move->id, sizeof(move->id), "%s", json_get_text(move->source.record, "id"));
	return 0;
}

/* A record can outlast its subsystem, and is then found by the whole NQN. */
static int find_subsystem(struct move_command *move, struct error *error)
{
	struct verb *verb = &move->source.verb;
	struct error lookup;

	verb->subsystem_name = verb->argument;

	int result = verb_fetch(verb, &lookup);

	snprintf(move->nqn, sizeof(move->nqn), "%s", result ? verb->argument : verb_nqn(verb));
	verb->subsystem_name = NULL;
	verb->subsystem = NULL;
	if (!verb->exports)
		return (*error = lookup).code;
	if (look_at_source(move, error) < 0)
		return error->code;
	return result && !move->source.record ? (*error = lookup).code : 0;
}

static int finish(const struct move_command *move, const char *outcome, struct error *error)
{
	json_object *report = json_object_new_object();

	json_set_text(report, "nqn", move->nqn);
	json_set_text(report, "state", outcome);
	if (move->source.verb.client.json)
		output_print_json(report);
	json_object_put(report);
	return output_flush("the output", error);
}

static int refuse_wrong_daemon(const struct move_command *move, struct error *error)
{
	return error_set(
		error, -ENOENT,
		"%.300s: this is not the daemon that subsystem %s is moving to; name that, "
		"or if it is lost, see --cancel and --forget",
		move->destination.verb.client.rpc_socket, move->nqn);
}

static int refuse_at_destination(const struct move_command *move, struct error *error)
{
	return error_set(error, -EBUSY,
			 "subsystem %s is still being moved to this daemon; give --rpc-socket the "
			 "source's socket and --to this one, to finish or cancel that",
			 move->nqn);
}

/* Beginning. */

static int check_destination_is_free(const struct move_command *move, struct error *error)
{
	const struct move_side *far = &move->destination;

	if (far->phase == SUBSYSTEM_MOVED || (!far->record && !far->subsystem))
		return 0;
	if (far->phase == SUBSYSTEM_ARRIVING || far->phase == SUBSYSTEM_GIVEN_UP)
		return error_set(error, -EBUSY,
				 "the destination has another move of subsystem %s, in phase %s; "
				 "finish or cancel that, or use --forget there",
				 move->nqn, subsystem_phase_names[far->phase]);
	return error_set(error, -EEXIST,
			 "%.300s: this daemon has subsystem %s already; check that it is the "
			 "destination, and not the source",
			 far->verb.client.rpc_socket, move->nqn);
}

static int announce(struct move_command *move, struct error *error)
{
	if (check_destination_is_free(move, error) < 0 || move_make_plan(move, error) < 0)
		return error->code;

	json_object *params = move_params(move);

	json_set_text(params, "plan", json_serialize(move->plan, JSON_C_TO_STRING_NOSLASHESCAPE));
	return move_call(&move->destination, "nvmfx_subsystem_move_arrive", params, NULL, error);
}

/*
 * Only the command that makes an id announces it, so that no two destinations ever have the same.
 * The second would take the copy that goes to the first for its own. The plan is tried first, so
 * that a mistake in the options leaves no trace.
 */
static int begin(struct move_command *move, struct error *error)
{
	json_object *id = NULL;

	if (check_destination_is_free(move, error) < 0 || move_make_plan(move, error) < 0)
		return error->code;
	if (move->source.phase == SUBSYSTEM_PREPARING &&
	    (move_undo(move, false, error) < 0 || move_end_source(move, false, error) < 0))
		return error->code;
	if (move_call(&move->source, "nvmfx_subsystem_move_begin", move_params_for(move->nqn), &id,
		      error) < 0)
		return error->code;
	snprintf(move->id, sizeof(move->id), "%s", rpc_plain_string(id) ?: "");
	json_object_put(id);
	if (move_look(move, &move->source, error) < 0)
		return error->code;
	return move_is_known_to(move, &move->source)
		       ? 0
		       : error_set(error, -ECANCELED, "another command has cancelled the move");
}

static int prepare(struct move_command *move, struct error *error)
{
	int result = move_is_known_to(move, &move->destination) ? move_load_plan(move, error)
								: announce(move, error);
	struct error ignored;

	result = result ?: move_prepare_subsystem(move, error) ?: move_prepare_link(move, error);
	if (result < 0 && move->source.phase == SUBSYSTEM_PREPARING)
		move_undo(move, true, &ignored);
	return result;
}

static int copy_and_switch(struct move_command *move, struct error *error)
{
	if (prepare(move, error) < 0)
		return error->code;

	json_object *params = move_params(move);

	if (move->has_max_rate)
		json_set_number(params, "max_rate", move->max_rate);
	return move_call(&move->source, "nvmfx_subsystem_move_copy", params, NULL, error)
		       ?: move_wait_and_switch(move, error);
}

/* The destination may have lost the subsystem since, in a start with --reset. */
static int finish_switch(struct move_command *move, struct error *error)
{
	if (move->destination.phase == SUBSYSTEM_ARRIVING &&
	    (move_load_plan(move, error) < 0 || move_prepare_subsystem(move, error) < 0))
		return error->code;
	return move_hand_over(move, error);
}

/* The source's record is what lets a later run find the destination's. */
static int clean_up(struct move_command *move, struct error *error)
{
	const struct verb *verb = &move->source.verb;

	if (move_end_source(move, false, error) < 0 ||
	    move_end_destination(move, &move->destination, error) < 0) {
		const struct error cause = *error;

		return error_set(error, cause.code,
				 "%.550s; the destination serves the subsystem, and this command "
				 "removes the link when it is run again",
				 cause.text);
	}
	verb_say(verb, "moved subsystem %s; the source keeps its storage, and serves it no more",
		 move->nqn);
	verb_say(verb, "next: `nvme disconnect -d` the old path on each host, and run `nvmfxd "
		       "subsystem remove` at the source");
	return finish(move, "moved", error);
}

static int run_after_move(struct move_command *move, struct error *error)
{
	const struct move_side *far = &move->destination;

	if (move_is_known_to(move, far) && far->phase == SUBSYSTEM_ACCEPTED)
		return clean_up(move, error);
	if (far->phase != SUBSYSTEM_STAYS ||
	    json_get_number(far->subsystem, "min_cntlid") !=
		    json_get_number(move->source.record, "min_cntlid"))
		return error_set(error, -EALREADY,
				 "subsystem %s has left this daemon; move it from where it is now",
				 move->nqn);
	verb_say(&move->source.verb, "subsystem %s has been moved already", move->nqn);
	return finish(move, "moved", error);
}

static int run_move(struct move_command *move, struct error *error)
{
	struct move_side *source = &move->source, *far = &move->destination;

	if (source->phase == SUBSYSTEM_ARRIVING || source->phase == SUBSYSTEM_ACCEPTED)
		return refuse_at_destination(move, error);
	if (move_look(move, far, error) < 0)
		return error->code;
	if (source->phase == SUBSYSTEM_MOVED)
		return run_after_move(move, error);
	if (move_is_known_to(move, far) && far->phase < SUBSYSTEM_ARRIVING)
		return check_destination_is_free(move, error) ?: refuse_wrong_daemon(move, error);
	if (source->phase == SUBSYSTEM_CANCELLED &&
	    (move_undo(move, true, error) < 0 || look_at_source(move, error) < 0 ||
	     move_look(move, far, error) < 0))
		return error->code;
	if ((source->phase == SUBSYSTEM_STAYS ||
	     (source->phase == SUBSYSTEM_PREPARING && !move_is_known_to(move, far))) &&
	    begin(move, error) < 0)
		return error->code;
	if (source->phase != SUBSYSTEM_PREPARING && !move_is_known_to(move, far))
		return refuse_wrong_daemon(move, error);
	if (source->phase == SUBSYSTEM_GIVEN_UP)
		return finish_switch(move, error) ?: clean_up(move, error);
	if (copy_and_switch(move, error) < 0)
		return error->code;
	if (!move->stops_before_switch)
		return clean_up(move, error);
	verb_say(
		&source->verb,
		"subsystem %s is copied, and kept in step; to switch, run this without --no-switch",
		move->nqn);
	return finish(move, "in step", error);
}

/* Undoing. */

static int run_cancel(struct move_command *move, struct error *error)
{
	struct move_side *source = &move->source, *far = &move->destination;
	struct error unreachable = {0};

	if (source->phase == SUBSYSTEM_ARRIVING || source->phase == SUBSYSTEM_ACCEPTED)
		return refuse_at_destination(move, error);
	if (source->phase == SUBSYSTEM_GIVEN_UP || source->phase == SUBSYSTEM_MOVED)
		return error_set(error, -EALREADY,
				 "subsystem %s has been switched, so it is too late; %s", move->nqn,
				 source->phase == SUBSYSTEM_MOVED
					 ? "move it back instead"
					 : "run this without --cancel, to finish");
	if (source->phase == SUBSYSTEM_STAYS) {
		verb_say(&source->verb, "subsystem %s is not being moved", move->nqn);
		return finish(move, "cancelled", error);
	}

	bool has_far = far->verb.client.rpc_socket && move_look(move, far, &unreachable) == 0;
	bool is_known = move_is_known_to(move, far);

	if (has_far &&
	    (is_known ? far->phase != SUBSYSTEM_ARRIVING : source->phase == SUBSYSTEM_COPYING))
		return refuse_wrong_daemon(move, error);
	if (move_undo(move, has_far, error) < 0)
		return error->code;
	if (unreachable.code)
		return error_set(error, unreachable.code,
				 "%.550s; the move is cancelled, and this command removes the "
				 "destination's part when it is run again",
				 unreachable.text);
	verb_say(&source->verb, "cancelled the move of subsystem %s", move->nqn);
	verb_say(&source->verb,
		 has_far ? "note: storage that was named still holds what was copied to it"
			 : "next: run this again with --to, to remove the destination's part");
	return finish(move, "cancelled", error);
}

static int run_forget(struct move_command *move, struct error *error)
{
	struct move_side *side = &move->source;
	int result;

	side->role = "daemon";
	if (side->phase == SUBSYSTEM_STAYS)
		return error_set(error, -ENOENT, "this daemon has no move of subsystem %s",
				 move->nqn);
	if (side->phase == SUBSYSTEM_ARRIVING || side->phase == SUBSYSTEM_ACCEPTED) {
		result = move_end_destination(move, side, error);
	} else if (side->phase == SUBSYSTEM_GIVEN_UP || side->phase == SUBSYSTEM_MOVED) {
		json_object *params = move_params(move);

		json_set_flag(params, "forget", true);
		result = side->subsystem ? 0 : move_end_source(move, true, error);
		result = result
				 ?: move_call(side, "nvmfx_subsystem_move_end",
					      json_object_get(params), NULL, error);
		json_object_put(params);
	} else {
		result = move_undo(move, false, error) ?: move_end_source(move, false, error);
	}
	if (result < 0)
		return result;
	verb_say(&side->verb, "forgot the move of subsystem %s", move->nqn);
	return finish(move, "forgotten", error);
}

static int run(void *input, struct error *error)
{
	struct move_command *move = input;

	if (find_subsystem(move, error) < 0)
		return error->code;
	if (move->forgets)
		return run_forget(move, error);
	return move->cancels ? run_cancel(move, error) : run_move(move, error);
}

const struct command subsystem_move_command = {
	.name = "move",
	.argp = {options, parse_option, "NAME",
		 .doc = "Move a subsystem to another daemon, while its hosts work.\v"
			"It copies the data, waits until each host has a path at the destination, "
			"and switches by ANA. After any interruption, run it again to go on. For "
			"example:\n"
			"  nvmfxd subsystem move db --to ~/storage2.sock --listen 192.0.2.2 \\\n"
			"      --storage /srv/db.img"},
	.settings = &(struct move_command){.source.role = "source",
					   .destination.role = "destination",
					   .wait_seconds = DEFAULT_WAIT_SECONDS},
	.run = run,
};
