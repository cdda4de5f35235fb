/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd drain`. The daemon changes the paths; this watches what the hosts make of that. */
#include "daemon/cli/commands.h"
#include "daemon/cli/verbs/verb.h"
#include "daemon/config/model.h"
#include "nvme/support/clock.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_WAIT_SECONDS 30 /* Linux tries to reconnect every 10 s */
#define QUIET_TIME SECOND
#define POLL_INTERVAL (200 * MILLISECOND)

struct settings {
	struct verb verb;
	bool undo;
	uint64_t wait_seconds;

	json_object *awaited;  /* with --undo: the result of nvmfx_undo_drain */
	json_object *activity; /* by controller: its `commands`, and when that last `grew_at` */
	uint64_t started_at, now;
};

enum {
	OPTION_UNDO = VERB_FIRST_KEY,
	OPTION_WAIT,
};

static const struct argp_option options[] = {
	{"undo", OPTION_UNDO,
	 .doc = "give each path its own ANA state again, and wait for the hosts to come back"},
	{"wait", OPTION_WAIT, "SECONDS",
	 .doc = "wait at most so long for the hosts (default 30); with 0, do not look at them"},
	VERB_FORCE_OPTION("even if a subsystem has no ANA, and so goes on serving"),
	CLIENT_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	if (key == OPTION_WAIT)
		return parse_number(value, 0, UINT32_MAX, &settings->wait_seconds,
				    option_error(state));
	if (key != OPTION_UNDO)
		return verb_parse_option(key, value, state);
	settings->undo = true;
	return 0;
}

static json_object *activity_of(const struct settings *settings, const char *nqn,
				json_object *with_cntlid)
{
	char key[TARGET_NQN_SIZE + 16];

	snprintf(key, sizeof(key), "%s %s", json_get_text(with_cntlid, "cntlid"), nqn);
	return model_child(settings->activity, key);
}

/* A queue that is new since the first reading has its Connect, and so counts as active too. */
static int watch_commands(struct settings *settings, bool is_first, struct error *error)
{
	json_object *flows = NULL;

	if (client_call(&settings->verb.client, "nvmfx_get_flows", NULL, &flows, error) < 0)
		return error->code;
	for (size_t i = 0; i < json_count(flows); i++) {
		json_object *flow = json_at(flows, i);
		const char *id = json_get_text(flow, "id");

		if (!json_get_number(flow, "qid"))
			continue;

		json_object *activity =
			activity_of(settings, json_get_text(flow, "subsystem_nqn"), flow);

		if (!is_first && json_get_number(flow, "commands") != json_get_number(activity, id))
			json_set_number(activity, "grew_at", settings->now);
		json_set_number(activity, id, json_get_number(flow, "commands"));
	}
	json_object_put(flows);
	return 0;
}

static void add_row(json_object *rows, json_object *subsystem, const char *host,
		    json_object *controller, bool is_ready, const char *state)
{
	json_object *row = verb_add_row(rows, subsystem, NULL);

	json_set_text(row, "host_nqn", host);
	json_set(row, "host_address", json_object_get(json_get(controller, "host_address")));
	json_set(row, "cntlid", json_object_get(json_get(controller, "cntlid")));
	json_set_flag(row, "ready", is_ready);
	json_set_text(row, "state", state);
}

static void judge_leaving(const struct settings *settings, json_object *subsystem,
			  json_object *controller, json_object *rows)
{
	const char *host = json_get_text(controller, "host_nqn");
	const char *log = json_get_text(controller, "ana_log");
	uint64_t grew_at = json_get_number(
		activity_of(settings, json_get_text(subsystem, "nqn"), controller), "grew_at");

	if (!json_get_number(controller, "io_queues"))
		return;
	if (grew_at && settings->now - grew_at < QUIET_TIME)
		add_row(rows, subsystem, host, controller, false, "still sends I/O");
	else if (strcmp(log, "unread") == 0)
		add_row(rows, subsystem, host, controller, false, "ignores ANA");
	else if (strcmp(log, "stale") == 0)
		add_row(rows, subsystem, host, controller, false, "has not noticed");
	else
		add_row(rows, subsystem, host, controller, true, "has left this path");
}

static bool is_awaited(const struct settings *settings, json_object *subsystem, const char *host)
{
	return json_get(
		json_get(json_get(settings->awaited, "hosts"), json_get_text(subsystem, "nqn")),
		host);
}

static void judge_returning(const struct settings *settings, json_object *subsystem,
			    json_object *controller, json_object *rows)
{
	const char *host = json_get_text(controller, "host_nqn");

	if (!json_get_number(controller, "io_queues")) {
		if (is_awaited(settings, subsystem, host))
			add_row(rows, subsystem, host, controller, false, "is still connecting");
	} else if (strcmp(json_get_text(controller, "ana_log"), "stale") == 0) {
		add_row(rows, subsystem, host, controller, false, "has not noticed");
	} else {
		add_row(rows, subsystem, host, controller, true, "is back");
	}
}

/* A row for each path of a host. One that has disconnected on purpose is not awaited. */
static json_object *judge_hosts(const struct settings *settings)
{
	json_object *subsystems = json_get(settings->verb.exports, "subsystems");
	json_object *rows = json_object_new_array();

	for (size_t i = 0; i < json_count(subsystems); i++) {
		json_object *subsystem = json_at(subsystems, i);
		json_object *controllers = json_get(subsystem, "controllers");
		json_object *absent = json_get(subsystem, "absent_hosts");

		if (!json_get_flag(subsystem, "ana"))
			continue;
		for (size_t each = 0; each < json_count(controllers); each++)
			(settings->undo ? judge_returning : judge_leaving)(
				settings, subsystem, json_at(controllers, each), rows);
		for (size_t each = 0; each < json_count(absent); each++) {
			const char *host = json_object_get_string(json_at(absent, each));

			if (is_awaited(settings, subsystem, host))
				add_row(rows, subsystem, host, NULL, false, "has not reconnected");
		}
	}
	return rows;
}

/* Returns the rows of the last look, or NULL after an error. */
static json_object *await_hosts(struct settings *settings, struct error *error)
{
	for (bool is_first = true;; is_first = false) {
		settings->now = clock_now();
		if (is_first)
			settings->started_at = settings->now;
		if (verb_fetch(&settings->verb, error) < 0 ||
		    (!settings->undo && watch_commands(settings, is_first, error) < 0))
			return NULL;
		if (json_get_flag(settings->verb.exports, "drained") == settings->undo) {
			error_set(error, -ECANCELED, "another client has %s meanwhile",
				  settings->undo ? "drained the daemon" : "undone the drain");
			return NULL;
		}
		if (!settings->wait_seconds)
			return json_object_new_array();

		json_object *rows = judge_hosts(settings);
		uint64_t waited = settings->now - settings->started_at;
		bool has_seen_enough = settings->undo || !json_count(rows) || waited >= QUIET_TIME;

		if ((has_seen_enough && !verb_find(rows, "ready", "false")) ||
		    waited >= settings->wait_seconds * SECOND)
			return rows;
		json_object_put(rows);
		usleep(POLL_INTERVAL / MICROSECOND);
	}
}

/* The daemon cannot see a host's other paths, but it knows when there can be none. */
static void say_what_has_no_other_path(const struct verb *verb)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");

	for (size_t i = 0; i < json_count(subsystems); i++) {
		json_object *subsystem = json_at(subsystems, i);
		json_object *unshared =
			verb_find(json_get(subsystem, "namespaces"), "shared", "false");

		if (subsystem_is_discovery(subsystem))
			continue;
		if (!json_get_flag(subsystem, "ana"))
			verb_say(verb, "note: %s has no ANA, and goes on serving",
				 json_get_text(subsystem, "nqn"));
		else if (unshared && json_count(json_get(subsystem, "controllers")))
			verb_say(verb,
				 "note: namespace %s of %s is not shared with another daemon, so "
				 "its hosts' I/O waits until `nvmfxd drain --undo`",
				 json_get_text(unshared, "nsid"), json_get_text(subsystem, "nqn"));
	}
}

static int report(const struct settings *settings, json_object *rows, struct error *error)
{
	static const struct column columns[] = {
		{"HOST", COLUMN_TEXT, .key = "host_nqn"},
		{"FROM", COLUMN_TEXT, .key = "host_address"},
		{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem"},
		{"STATE", COLUMN_TEXT, .key = "state"},
		{0},
	};
	const struct verb *verb = &settings->verb;
	json_object *late = verb_find(rows, "ready", "false");

	if (verb->client.json) {
		json_object *result = json_object_new_object();

		json_set_flag(result, "drained", !settings->undo);
		json_set(result, "hosts", json_object_get(rows));
		output_print_json(result);
		json_object_put(result);
	} else {
		table_write(stdout, "  ", columns, rows);
	}
	if (!settings->undo)
		say_what_has_no_other_path(verb);
	if (output_flush("the output", error) < 0)
		return error->code;
	if (!late)
		return 0;
	return error_set(error, -EBUSY, "host %s %s; %s", json_get_text(late, "host_nqn"),
			 json_get_text(late, "state"),
			 settings->undo
				 ? "the drain is undone, but check that host before you drain "
				   "the other daemon"
				 : "the daemon stays drained, so give that host native "
				   "multipath and another path, or run `nvmfxd drain --undo`");
}

static int change(struct settings *settings, struct error *error)
{
	struct verb *verb = &settings->verb;

	if (settings->undo) {
		if (client_call(&verb->client, "nvmfx_undo_drain", NULL, &settings->awaited,
				error) < 0)
			return error->code;
		verb_say(verb, json_get_flag(settings->awaited, "was_drained")
				       ? "no longer drained: each path has its own ANA state again"
				       : "the daemon was not drained");
		return 0;
	}

	json_object *params = json_object_new_object();

	json_set_flag(params, "force", verb->force);
	if (verb_call_patiently(verb, "nvmfx_drain", params, NULL, error) < 0)
		return error->code;
	verb_say(verb, "drained: this daemon's paths are inaccessible until `nvmfxd drain --undo`");
	return 0;
}

static int run(void *input, struct error *error)
{
	struct settings *settings = input;

	if (verb_fetch(&settings->verb, error) < 0 || change(settings, error) < 0)
		return error->code;
	fflush(stdout);
	settings->activity = json_object_new_object();

	json_object *rows = await_hosts(settings, error);
	int result = rows ? report(settings, rows, error) : error->code;

	json_object_put(rows);
	return result;
}

const struct command drain_command = {
	.name = "drain",
	.argp = {options, parse_option,
		 .doc = "Send hosts to their other paths, before maintenance.\v"
			"It makes every path of this daemon ANA inaccessible, and waits until the "
			"hosts have noticed and stopped sending I/O. It fails if one has not. The "
			"drain lasts until --undo, across restarts too:\n"
			"  nvmfxd drain && systemctl restart nvmfxd && nvmfxd drain --undo"},
	.settings = &(struct settings){.wait_seconds = DEFAULT_WAIT_SECONDS},
	.run = run,
};
