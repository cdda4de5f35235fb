/* SPDX-License-Identifier: BSD-3-Clause */
/* Waits until the copy is in step and every host has a path, and then switches. */
#include "daemon/cli/progress_meter.h"
#include "daemon/cli/subsystem_move/move.h"
#include "daemon/config/listeners.h"
#include "nvme/support/clock.h"
#include "nvme/support/shell.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_FAILURES 5 /* of the copy while one command waits */

struct waiting {
	struct move_command *move;
	struct progress_meter meter;
	uint64_t first_failures;
	uint64_t blocked_since; /* 0 while the copy is running */
	json_object *told;	/* as keys, the hosts whose commands have been printed */
	struct error obstacle;
};

/* Hosts. */

static bool has_path(const struct move_command *move, const char *key, json_object *user)
{
	json_object *others = json_get(move->destination.subsystem, "users");

	if (!json_get_flag(user, "is_absent"))
		return !json_get_flag(user, "ignores_ana") &&
		       json_get_flag(json_get(others, key), "has_path");
	model_for_each(other_key, other, others)
		if (json_get_flag(other, "has_path") &&
		    strcmp(json_get_text(other, "nqn"), json_get_text(user, "nqn")) == 0)
			return true;
	return false;
}

/* The lines that connect that host to one listener. A wildcard is reached where the copy goes. */
static json_object *connect_commands(const struct move_command *move, json_object *user,
				     const char *listener)
{
	json_object *keys =
		json_get(json_get(move_definition(move), "hosts"), json_get_text(user, "nqn"));
	struct host_commands commands = {json_object_new_array(), move->nqn,
					 .has_tls_hosts = json_get(keys, "psk")};
	char nqn[SHELL_WORD_SIZE(TARGET_NQN_SIZE)], line[5 * KIB];
	struct target_address address, via;
	struct error ignored;

	if (listener_parse(listener, &address, &ignored) < 0 ||
	    listener_parse(json_get_text(move->plan, "via"), &via, &ignored) < 0)
		return commands.lines;
	if (address_is_wildcard(&address))
		memcpy(address.host, via.host, sizeof(address.host));
	host_commands_add(&commands, address, LISTENER_TLS_PER_HOST);

	size_t last = json_count(commands.lines) - 1;

	snprintf(line, sizeof(line), "%s --hostnqn %s%s%s%s%s",
		 json_object_get_string(json_at(commands.lines, last)),
		 shell_quote(nqn, sizeof(nqn), json_get_text(user, "nqn")),
		 json_get(user, "id") ? " --hostid " : "", json_get_text(user, "id"),
		 json_get(keys, "dhchap_key") ? " --dhchap-secret KEY" : "",
		 json_get(keys, "dhchap_ctrlr_key") ? " --dhchap-ctrl-secret KEY" : "");
	json_object_array_del_idx(commands.lines, last, 1);
	json_append(commands.lines, json_object_new_string(line));
	return commands.lines;
}

static void tell_of_host(const struct move_command *move, json_object *user)
{
	json_object *listeners = json_get(move->plan, "listeners");
	const struct verb *verb = &move->source.verb;

	if (json_get_flag(user, "ignores_ana")) {
		verb_say(verb, "host %s does not follow ANA, and must disconnect for the switch",
			 json_get_text(user, "nqn"));
		return;
	}
	verb_say(verb, "host %s has no path at the destination yet; run there:",
		 json_get_text(user, "nqn"));
	for (size_t i = 0; i < json_count(listeners); i++) {
		json_object *lines =
			connect_commands(move, user, json_object_get_string(json_at(listeners, i)));

		for (size_t k = 0; k < json_count(lines); k++)
			verb_say(verb, "  %s", json_object_get_string(json_at(lines, k)));
		json_object_put(lines);
	}
}

static void blame_host(const struct move_command *move, json_object *user, struct error *error)
{
	const char *nqn = json_get_text(user, "nqn");
	json_object *lines = connect_commands(
		move, user, json_object_get_string(json_at(json_get(move->plan, "listeners"), 0)));

	if (json_get_flag(user, "ignores_ana"))
		error_set(error, -EAGAIN,
			  "host %s does not follow ANA, so a switch would fail its I/O; run `nvme "
			  "disconnect` there",
			  nqn);
	else if (json_get_flag(user, "is_absent"))
		error_set(error, -EAGAIN,
			  "host %s has lost its connection, and may come back with no path at the "
			  "destination; wait for it, or add --allow-missing-paths",
			  nqn);
	else
		error_set(error, -EAGAIN, "host %s has no path at the destination; run `%s` there",
			  nqn, json_object_get_string(json_at(lines, json_count(lines) - 1)));
	json_object_put(lines);
}

/* Names each host that lacks a path, once. One of them becomes the obstacle. */
static void look_at_hosts(struct waiting *waiting)
{
	const struct move_command *move = waiting->move;

	model_for_each(key, user, json_get(move->source.subsystem, "users")) {
		if (has_path(move, key, user))
			continue;
		if (!move->allows_missing_paths)
			blame_host(move, user, &waiting->obstacle);
		if (json_get(waiting->told, key))
			continue;
		json_set_flag(waiting->told, key, true);
		progress_meter_end(&waiting->meter);
		tell_of_host(move, user);
		fflush(stdout);
	}
}

/* The switch. */

static int check_can_serve(const struct move_command *move, struct error *error)
{
	const struct move_side *far = &move->destination;

	if (json_get_flag(far->report, "drained"))
		return error_set(error, -EAGAIN,
				 "the destination is drained; run `nvmfxd drain --undo` there");
	if (json_get(far->report, "state_error"))
		return error_set(error, -EAGAIN, "the destination cannot store its state: %s",
				 json_get_text(far->report, "state_error"));
	if (json_get(far->subsystem, "failed_bdev"))
		return error_set(error, -EAGAIN, "bdev %.300s has failed at the destination",
				 json_get_text(far->subsystem, "failed_bdev"));
	if (!json_object_equal(move_definition(move), json_get(far->subsystem, "definition")))
		return error_set(error, -EAGAIN,
				 "the subsystem differs between the two, or a key is pending at "
				 "the destination");
	return 0;
}

static json_object *give_up_params(const struct move_command *move)
{
	json_object *params = move_params(move), *hosts = model_child(params, "hosts");

	json_set_text(params, "digest", json_get_text(move->source.subsystem, "digest"));
	json_set_flag(params, "force", move->allows_missing_paths);
	model_for_each(key, user, json_get(move->source.subsystem, "users"))
		json_set_flag(hosts, key, has_path(move, key, user));
	return params;
}

/* Hosts wait between the two calls, so no ordinary signal may end the command there. */
int move_hand_over(struct move_command *move, struct error *error)
{
	json_object *params = move_params(move), *reservations = NULL;
	sigset_t all, before;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);

	int result = move_call(&move->source, "nvmfx_subsystem_move_give_up", give_up_params(move),
			       &reservations, error);

	json_set(params, "reservations", reservations);
	if (result == 0 && move_call(&move->destination, "nvmfx_subsystem_move_accept",
				     json_object_get(params), NULL, error) < 0) {
		const struct error cause = *error;

		result = error_set(error, -EIO,
				   "%.550s; the source has given the subsystem up, so hosts wait "
				   "until this command is run again",
				   cause.text);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	json_object_put(params);
	return result;
}

static int look_at_both(struct move_command *move, struct error *error)
{
	if (move_look(move, &move->source, error) < 0 ||
	    move_look(move, &move->destination, error) < 0)
		return error->code;
	if (!move_is_known_to(move, &move->source) || move->source.phase != SUBSYSTEM_COPYING ||
	    !move_is_known_to(move, &move->destination))
		return error_set(error, -ECANCELED,
				 "another command has cancelled or switched the move");
	return 0;
}

/* Carries over what has been changed at the source, and takes back changes at the destination. */
static int follow_changes(struct move_command *move, struct error *error)
{
	if (json_object_equal(move_definition(move),
			      json_get(move->destination.subsystem, "definition")) &&
	    strcmp(json_get_text(move->source.subsystem, "tls"),
		   json_get_text(move->destination.subsystem, "tls")) == 0)
		return 0;
	return move_prepare_subsystem(move, error) ?: move_prepare_link(move, error);
}

/* Returns 1 when the wait is over, and 0, perhaps with an obstacle, when it is not. */
static int take_turn(struct waiting *waiting, struct error *error)
{
	struct move_command *move = waiting->move;

	if (look_at_both(move, error) < 0 || follow_changes(move, error) < 0)
		return error->code;

	json_object *progress = json_get(move->source.report, "progress");
	uint64_t failures = json_get_number(progress, "failures");

	look_at_hosts(waiting);
	waiting->first_failures = MIN(waiting->first_failures, failures);
	if (!json_get_flag(progress, "in_step")) {
		waiting->obstacle = (struct error){0};
		if (json_get(progress, "cause"))
			error_set(&waiting->obstacle, -EIO, "the copy has stopped: %s",
				  json_get_text(progress, "cause"));
		if (waiting->obstacle.code && failures - waiting->first_failures >= MAX_FAILURES)
			return (*error = waiting->obstacle).code;
		if (!move->source.verb.client.json)
			progress_meter_show(&waiting->meter, "copying",
					    json_get_number(progress, "done"),
					    json_get_number(progress, "total"));
		return 0;
	}
	progress_meter_end(&waiting->meter);
	if (move->stops_before_switch)
		return 1;
	if (waiting->obstacle.code || check_can_serve(move, &waiting->obstacle) < 0)
		return 0;
	if (move_hand_over(move, error) == 0)
		return 1;
	waiting->obstacle = *error;
	return error->code == -EAGAIN ? 0 : error->code;
}

static int check_patience(struct waiting *waiting, struct error *error)
{
	if (!waiting->obstacle.code) {
		waiting->blocked_since = 0;
		return 0;
	}
	waiting->blocked_since = waiting->blocked_since ?: clock_now();
	if (clock_now() - waiting->blocked_since < waiting->move->wait_seconds * SECOND)
		return 0;
	return error_set(error, -ETIMEDOUT,
			 "not switched: %.680s; then run this again, or add --cancel",
			 waiting->obstacle.text);
}

int move_wait_and_switch(struct move_command *move, struct error *error)
{
	struct waiting waiting = {move, .first_failures = UINT64_MAX,
				  .told = json_object_new_object()};
	int result;

	do {
		waiting.obstacle = (struct error){0};
		result = take_turn(&waiting, error) ?: check_patience(&waiting, error);
		if (result == 0)
			usleep(MOVE_POLL_MICROSECONDS);
	} while (result == 0);
	progress_meter_end(&waiting.meter);
	json_object_put(waiting.told);
	return MIN(result, 0);
}
