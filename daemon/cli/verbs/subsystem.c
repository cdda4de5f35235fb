/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd subsystem`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/verbs/parts.h"
#include "daemon/config/listeners.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define MAX_LISTENERS 64 /* so that the transaction fits in one request */

struct settings {
	struct verb verb;
	struct option_list listeners, hosts;
	const char *serial, *model;
	uint64_t min_cntlid, max_cntlid, max_namespaces;
	bool allow_any_host;
};

enum {
	OPTION_LISTEN = VERB_FIRST_KEY,
	OPTION_ALLOW_HOST,
	OPTION_ALLOW_ANY_HOST,
	OPTION_CNTLIDS,
	OPTION_SERIAL,
	OPTION_MODEL,
	OPTION_MAX_NAMESPACES,
};

static const struct argp_option add_options[] = {
	{"NQN", .flags = OPTION_DOC, .doc = "its name, as in nqn.2014-08.org.example:db"},
	{"listen", OPTION_LISTEN, "ADDR:PORT...",
	 .doc = "listen here, as `nvmfxd listen add` does"},
	{"allow-host", OPTION_ALLOW_HOST, "NQN...",
	 .doc = "let this host connect; its NQN is in its /etc/nvme/hostnqn"},
	{"allow-any-host", OPTION_ALLOW_ANY_HOST, .doc = "let any host connect"},
	{"cntlids", OPTION_CNTLIDS, "FIRST-LAST",
	 .doc = "the controller ids to give out; two daemons with one subsystem need ranges that "
		"do not overlap (default 1-65519)"},
	{"serial", OPTION_SERIAL, "TEXT",
	 .doc = "the serial number, which two daemons must agree on (default: derived from the NQN "
		"and the machine)"},
	{"model", OPTION_MODEL, "TEXT", .doc = "the model number (default nvmfxd)"},
	{"max-namespaces", OPTION_MAX_NAMESPACES, "N", .doc = "the highest NSID (default 1024)"},
	CLIENT_OPTIONS,
	{0},
};

static int parse_cntlids(struct settings *settings, const char *text, struct error *error)
{
	const char *dash = strchr(text, '-');
	char first[16];

	snprintf(first, sizeof(first), "%.*s", (int)strcspn(text, "-"), text);
	if (!dash || parse_number(first, 1, TARGET_MAX_CNTLID, &settings->min_cntlid, error) < 0 ||
	    parse_number(dash + 1, settings->min_cntlid, TARGET_MAX_CNTLID, &settings->max_cntlid,
			 error) < 0)
		return error_set(error, -EINVAL,
				 "\"%.40s\" is no range within 1-%d; write it as in 1-9999", text,
				 TARGET_MAX_CNTLID);
	return 0;
}

static error_t parse_add_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;
	struct error *error = option_error(state);
	const struct nvme_id_ctrl *identify;
	struct target_address address;

	switch (key) {
	case ARGP_KEY_ARG:
		return verb_parse_with_argument(key, value, state)
			       ?: nqn_check("NQN", value, error);
	case OPTION_LISTEN:
		return listener_parse(value, &address, error)
			       ?: option_list_add(&settings->listeners, value, MAX_LISTENERS,
						  error);
	case OPTION_ALLOW_HOST:
		return nqn_check("NQN", value, error)
			       ?: option_list_add(&settings->hosts, value, OPTION_LIST_MAX, error);
	case OPTION_ALLOW_ANY_HOST:
		settings->allow_any_host = true;
		return 0;
	case OPTION_CNTLIDS:
		return parse_cntlids(settings, value, error);
	case OPTION_SERIAL:
		settings->serial = value;
		return ascii_check("serial number", value, sizeof(identify->sn), error);
	case OPTION_MODEL:
		settings->model = value;
		return ascii_check("model number", value, sizeof(identify->mn), error);
	case OPTION_MAX_NAMESPACES:
		return parse_number(value, 1, TARGET_MAX_NAMESPACES, &settings->max_namespaces,
				    error);
	case ARGP_KEY_END:
		if (settings->allow_any_host && settings->hosts.count)
			return error_set(
				error, -EINVAL,
				"--allow-any-host would let in hosts that --allow-host does "
				"not name; leave one of them out");
		return 0;
	default:
		return client_parse_option(key, value, state);
	}
}

static void add_rows(const struct verb *verb, json_object *subsystem, json_object *rows)
{
	if (subsystem_is_discovery(subsystem) && !verb->subsystem)
		return;
	json_set_flag(json_append(rows, json_object_get(subsystem)), "drained",
		      json_get_flag(verb->exports, "drained") && json_get_flag(subsystem, "ana"));
}

static void add_cells(json_object *row)
{
	json_object *connected = verb_connected_hosts(row, NULL, NULL);
	char range[32];

	snprintf(range, sizeof(range), "%" PRIu64 "-%" PRIu64, json_get_number(row, "min_cntlid"),
		 json_get_number(row, "max_cntlid"));
	json_set_text(row, "cntlids", range);
	json_set_number(row, "namespace_count", json_count(json_get(row, "namespaces")));
	json_set_number(row, "listener_count", json_count(json_get(row, "listeners")));
	json_set_number(row, "allowed", json_count(json_get(row, "hosts")));
	if (json_get_flag(row, "allow_any_host") || json_get(row, "first_address"))
		json_set_text(row, "allowed", json_get(row, "first_address") ? "first" : "any");
	json_set_number(row, "connected", json_count(connected));
	if (json_get_flag(row, "drained"))
		json_set_text(row, "ana", "drained");
	if (json_get(row, "forced_ana_state"))
		json_set_text(row, "ana", json_get_text(row, "forced_ana_state"));
	json_object_put(connected);
}

static const struct noun subsystems = {
	"subsystems",
	(const struct column[]){
		{"NQN", COLUMN_TEXT, .key = "nqn"},
		{"NAMESPACES", COLUMN_NUMBER, .key = "namespace_count"},
		{"LISTENERS", COLUMN_NUMBER, .key = "listener_count"},
		{"ALLOWED", COLUMN_NUMBER, .key = "allowed"},
		{"CONNECTED", COLUMN_NUMBER, .key = "connected"},
		{"CNTLIDS", COLUMN_TEXT, .key = "cntlids"},
		{"ANA", COLUMN_TEXT, .key = "ana"},
		{0},
	},
	add_rows,
	add_cells,
};

static int plan_add(struct verb *verb, json_object *calls, struct error *error)
{
	const struct settings *settings = container_of(verb, struct settings, verb);
	const char *nqn = verb->argument;

	if (verb_find(json_get(verb->exports, "subsystems"), "nqn", nqn))
		return error_set(error, -EEXIST, "subsystem %s exists already; choose another NQN",
				 nqn);

	json_object *params = verb_add_call(calls, "nvmf_create_subsystem", nqn);

	json_set_flag(params, "nvmfx_optimized_ana", true);
	json_set_flag(params, "allow_any_host", settings->allow_any_host);
	if (settings->serial)
		json_set_text(params, "serial_number", settings->serial);
	if (settings->model)
		json_set_text(params, "model_number", settings->model);
	if (settings->max_namespaces)
		json_set_number(params, "max_namespaces", settings->max_namespaces);
	if (settings->min_cntlid) {
		json_set_number(params, "min_cntlid", settings->min_cntlid);
		json_set_number(params, "max_cntlid", settings->max_cntlid);
	}
	if (settings->hosts.count) {
		json_object *hosts =
			verb_set_each(verb_add_call(calls, "nvmf_subsystem_add_host", nqn), "host");

		for (unsigned i = 0; i < settings->hosts.count; i++)
			json_append(hosts, json_object_new_string(settings->hosts.values[i]));
	}
	for (unsigned i = 0; i < settings->listeners.count; i++)
		if (plan_listener(verb, nqn, settings->listeners.values[i], NULL, calls, error) < 0)
			return error->code;
	return 0;
}

static int run_add(void *input, struct error *error)
{
	struct verb *verb = input;

	if (verb_change(verb, plan_add, error) < 0)
		return error->code;
	verb->subsystem_name = verb->argument;
	if (verb_fetch(verb, error) < 0)
		return error->code;
	verb_say(verb, "added subsystem %s", verb_nqn(verb));
	verb_say_how_to_connect(verb, NULL);
	return verb_finish(verb, &subsystems, "nqn", verb_nqn(verb), error);
}

static int plan_remove(struct verb *verb, json_object *calls, struct error *error)
{
	json_object *absent = json_at(json_get(verb->subsystem, "absent_hosts"), 0);

	if (subsystem_is_discovery(verb->subsystem))
		return error_set(error, -EINVAL,
				 "the discovery subsystem cannot be removed; `nvmfxd host remove "
				 "--any -s discovery` keeps hosts out of it");
	if (verb_check_unused(verb, verb_connected_hosts(verb->subsystem, NULL, NULL), error,
			      "subsystem %s", verb_nqn(verb)) < 0)
		return error->code;
	if (absent && !verb->force)
		return error_set(error, -EBUSY,
				 "host %s has lost its connection to subsystem %s, and may be "
				 "waiting for it; add --force if it is not",
				 json_object_get_string(absent), verb_nqn(verb));
	verb_add_call(calls, "nvmf_delete_subsystem", verb_nqn(verb));
	plan_closing_devices(verb, json_get(verb->subsystem, "namespaces"), calls);
	return plan_removing_keys(verb, json_get(verb->subsystem, "hosts"), calls, error);
}

static int run_remove(void *input, struct error *error)
{
	struct verb *verb = input;

	verb->subsystem_name = verb->argument;
	if (verb_change(verb, plan_remove, error) < 0)
		return error->code;

	size_t count = json_count(json_get(verb->subsystem, "namespaces"));

	verb_say(verb, "removed subsystem %s, with %zu namespace%s", verb_nqn(verb), count,
		 count == 1 ? "" : "s");
	return verb_finish(verb, &subsystems, "nqn", verb_nqn(verb), error);
}

static int run_list(void *verb, struct error *error)
{
	return verb_fetch(verb, error)
		       ?: verb_print_rows(verb, &subsystems, verb_get_rows(verb, &subsystems),
					  error);
}

static struct settings given;

static const struct command add_command = {
	.name = "add",
	.argp = {add_options, parse_add_option, "NQN",
		 .doc = "Make a subsystem, which reports ANA.\v"
			"Options with ... may be repeated. For example:\n"
			"  nvmfxd subsystem add nqn.2014-08.org.example:db --listen 192.0.2.1"},
	.settings = &given,
	.run = run_add,
};

static const struct argp_option remove_options[] = {
	{"NAME", .flags = OPTION_DOC, .doc = "its NQN, or what follows the NQN's last colon"},
	VERB_FORCE_OPTION("even if hosts are using it"),
	CLIENT_OPTIONS,
	{0},
};

static const struct command remove_command = {
	.name = "remove",
	.argp = {remove_options, verb_parse_with_argument, "NAME",
		 .doc = "Remove a subsystem, and close the devices of its namespaces.\v"
			"Files and drives keep their data. A RAM disk's is lost."},
	.settings = &given,
	.run = run_remove,
};

static const struct command list_command = {
	.name = "list",
	.argp = {verb_list_options, verb_parse_option, .doc = "List the subsystems."},
	.settings = &given,
	.run = run_list,
};

const struct command subsystem_command = {
	.name = "subsystem",
	.argp = {client_options,
		 .doc = "Add, remove, list or move subsystems: what hosts connect to.\v"
			"A host that may connect to a subsystem gets a disk for each namespace."},
	.commands = (const struct command *const[]){&add_command, &remove_command, &list_command,
						    &subsystem_move_command, NULL},
};
