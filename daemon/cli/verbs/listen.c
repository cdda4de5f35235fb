/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd listen`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/verbs/parts.h"
#include "daemon/config/listeners.h"
#include "daemon/config/save.h"
#include "nvme/support/parse.h"
#include "nvme/target/access.h"

#include <errno.h>
#include <string.h>

struct settings {
	struct verb verb;
	struct target_address address;
	char text[LISTENER_TEXT_SIZE]; /* of the address, as the daemon spells it */
	const char *ana_state, *tls;
	uint64_t ana_group;
};

enum {
	OPTION_ANA_STATE = VERB_FIRST_KEY,
	OPTION_ANA_GROUP,
	OPTION_TLS,
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;
	struct error *error = option_error(state);
	enum nvme_ana_state ana_state;

	if (key == OPTION_ANA_GROUP)
		return parse_number(value, 1, UINT16_MAX, &settings->ana_group, error);
	if (key == OPTION_TLS) {
		int tls = parse_choice(value, listener_tls_names, error);

		if (tls < 0)
			return tls;
		settings->tls = listener_tls_names[tls];
		return 0;
	}
	if (key == OPTION_ANA_STATE) {
		if (ana_state_parse(value, &ana_state, error) < 0)
			return error->code;
		settings->ana_state = ana_state_name(ana_state);
		return 0;
	}
	if (key != ARGP_KEY_ARG || state->arg_num > 0)
		return verb_parse_option(key, value, state);
	if (listener_parse(value, &settings->address, error) < 0)
		return error_prefix(error, "%.200s", value);
	listener_format(&settings->address, settings->text);
	return 0;
}

static void add_rows(const struct verb *verb, json_object *subsystem, json_object *rows)
{
	json_object *listeners = json_get(subsystem, "listeners");

	for (size_t i = 0; i < json_count(listeners); i++) {
		json_object *row = verb_add_row(rows, subsystem, json_at(listeners, i));
		const char *address = json_get_text(row, "address");

		json_set_flag(row, "drained",
			      json_get_flag(verb->exports, "drained") &&
				      json_get(row, "ana_state"));
		json_set(row, "used_by", verb_connected_hosts(subsystem, "listener", address));
		verb_set_connect_commands(row, subsystem, address);
	}
}

static void add_cells(json_object *row)
{
	char state[64];

	snprintf(state, sizeof(state), json_get_flag(row, "drained") ? "drained, then %s" : "%s",
		 json_get_text(row, "ana_state"));
	json_set_text(row, "ana_state", state);
	json_set_number(row, "host_count", json_count(json_get(row, "used_by")));
	json_set_text(row, "state", json_get_flag(row, "pending") ? "pending" : "listening");
}

static const struct noun listeners = {
	"listeners",
	(const struct column[]){
		{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem"},
		{"ADDRESS", COLUMN_TEXT, .key = "address"},
		{"STATE", COLUMN_TEXT, .key = "state"},
		{"HOSTS", COLUMN_NUMBER, .key = "host_count"},
		{"ANA", COLUMN_TEXT, .key = "ana_state"},
		{"TLS", COLUMN_TEXT, .key = "tls"},
		{0},
	},
	add_rows,
	add_cells,
};

static int plan_transport(struct verb *verb, const char *trtype, json_object *calls,
			  struct error *error)
{
	json_object *transports = NULL;

	if (client_call(&verb->client, "nvmf_get_transports", NULL, &transports, error) < 0)
		return error->code;

	bool exists = verb_find(transports, "trtype", trtype);

	json_object_put(transports);
	for (size_t i = 0; i < json_count(calls); i++)
		exists |= strcmp(json_get_text(json_get(json_at(calls, i), "params"), "trtype"),
				 trtype) == 0;
	if (!exists)
		json_set_text(save_new_call(calls, "nvmf_create_transport"), "trtype", trtype);
	return 0;
}

int plan_listener(struct verb *verb, const char *nqn, const char *address, const char *ana_state,
		  json_object *calls, struct error *error)
{
	struct target_address parsed;

	if (listener_parse(address, &parsed, error) < 0 ||
	    plan_transport(verb, parsed.transport == NVMF_TRTYPE_RDMA ? "RDMA" : "TCP", calls,
			   error) < 0)
		return error->code;

	json_object *params =
		save_add_call(calls, "nvmf_subsystem_add_listener", listener_params(nqn, &parsed));

	if (ana_state)
		json_set_text(params, "ana_state", ana_state);
	return 0;
}

static json_object *find_listener(const struct settings *settings)
{
	return verb_find(json_get(settings->verb.subsystem, "listeners"), "address",
			 settings->text);
}

static bool has_data(json_object *subsystem)
{
	json_object *namespaces = json_get(subsystem, "namespaces");

	for (size_t i = 0; i < json_count(namespaces); i++)
		if (strcmp(json_get_text(json_at(namespaces, i), "kind"), "null") != 0)
			return true;
	return false;
}

/* A subsystem that is served only over TLS stays so, unless the user says otherwise. */
static const char *choose_tls(const struct settings *settings)
{
	json_object *others = json_get(settings->verb.subsystem, "listeners");
	const char *required = listener_tls_names[LISTENER_TLS_REQUIRED];

	if (settings->tls || !json_count(others) || settings->address.transport != NVMF_TRTYPE_TCP)
		return settings->tls;
	for (size_t i = 0; i < json_count(others); i++)
		if (strcmp(json_get_text(json_at(others, i), "tls"), required) != 0)
			return NULL;
	return required;
}

static int plan_add(struct verb *verb, json_object *calls, struct error *error)
{
	const struct settings *settings = container_of(verb, struct settings, verb);

	if (verb_choose_subsystem(verb, error) < 0)
		return error->code;
	if (find_listener(settings))
		return error_set(error, -EEXIST,
				 "subsystem %s listens on %s already; `nvmfxd listen set` changes "
				 "its ANA state or its rule for TLS",
				 verb_nqn(verb), settings->text);
	if (json_get_flag(verb->subsystem, "open_by_default") && has_data(verb->subsystem) &&
	    !address_is_loopback(&settings->address) && !verb->force)
		return error_set(
			error, -EPERM,
			"subsystem %s was started with no list of hosts, so this would open "
			"its data to the network; " VERB_CLOSE_OR_FORCE,
			verb_nqn(verb));
	if (plan_listener(verb, verb_nqn(verb), settings->text, settings->ana_state, calls, error) <
	    0)
		return error->code;
	if (choose_tls(settings))
		json_set_text(json_get(json_at(calls, json_count(calls) - 1), "params"),
			      "nvmfx_tls", choose_tls(settings));
	return 0;
}

static int run_add(void *input, struct error *error)
{
	struct settings *settings = input;
	struct verb *verb = input;

	if (verb_change(verb, plan_add, error) < 0 || verb_fetch(verb, error) < 0)
		return error->code;
	verb_say(verb, "%s listens on %s", verb_nqn(verb), settings->text);
	verb_say_how_to_connect(verb, settings->text);
	return verb_finish(verb, &listeners, "address", settings->text, error);
}

/* Returns the parameters of a new call about a listener that must exist, or NULL. */
static json_object *add_listener_call(struct settings *settings, const char *method,
				      json_object *calls, struct error *error)
{
	struct verb *verb = &settings->verb;

	if (verb_choose_subsystem(verb, error) < 0)
		return NULL;
	if (find_listener(settings))
		return save_add_call(calls, method,
				     listener_params(verb_nqn(verb), &settings->address));
	error_set(error, -ENOENT,
		  "subsystem %s does not listen on %s; `nvmfxd listen list` shows where it does",
		  verb_nqn(verb), settings->text);
	return NULL;
}

static int plan_remove(struct verb *verb, json_object *calls, struct error *error)
{
	struct settings *settings = container_of(verb, struct settings, verb);

	if (!add_listener_call(settings, "nvmf_subsystem_remove_listener", calls, error))
		return error->code;
	return verb_check_unused(verb,
				 verb_connected_hosts(verb->subsystem, "listener", settings->text),
				 error, "%s of subsystem %s", settings->text, verb_nqn(verb));
}

static int run_remove(void *input, struct error *error)
{
	struct settings *settings = input;
	struct verb *verb = input;

	if (verb_change(verb, plan_remove, error) < 0)
		return error->code;
	verb_say(verb, "%s no longer has the listener %s", verb_nqn(verb), settings->text);
	return verb_finish(verb, &listeners, "address", settings->text, error);
}

/* The hosts that are connected there without TLS, and would no longer be allowed that. */
static json_object *list_plain_losers(const struct settings *settings)
{
	json_object *subsystem = settings->verb.subsystem, *losers = json_object_new_array();
	json_object *controllers = json_get(subsystem, "controllers");

	for (size_t i = 0; i < json_count(controllers); i++) {
		json_object *each = json_at(controllers, i);
		const char *host = json_get_text(each, "host_nqn");
		bool has_key =
			json_get(verb_find(json_get(subsystem, "hosts"), "nqn", host), "psk");
		bool must_use_tls =
			settings->tls == listener_tls_names[LISTENER_TLS_REQUIRED] ||
			(settings->tls == listener_tls_names[LISTENER_TLS_PER_HOST] && has_key);

		if (must_use_tls && !json_get_flag(each, "tls") && !verb_has_text(losers, host) &&
		    strcmp(json_get_text(each, "listener"), settings->text) == 0)
			json_append(losers, json_object_new_string(host));
	}
	return losers;
}

static int plan_tls(struct settings *settings, json_object *calls, struct error *error)
{
	json_object *params = add_listener_call(settings, "nvmfx_set_listener_tls", calls, error);

	if (!params)
		return error->code;
	json_set_text(params, "tls", settings->tls);
	return verb_check_unused(&settings->verb, list_plain_losers(settings), error,
				 "plain TCP at %s of subsystem %s", settings->text,
				 verb_nqn(&settings->verb));
}

static int plan_ana_state(struct settings *settings, json_object *calls, struct error *error)
{
	json_object *params =
		add_listener_call(settings, "nvmf_subsystem_listener_set_ana_state", calls, error);

	if (!params)
		return error->code;
	json_set_text(params, "ana_state", settings->ana_state);
	if (settings->ana_group)
		json_set_number(params, "anagrpid", settings->ana_group);
	return 0;
}

static int plan_set(struct verb *verb, json_object *calls, struct error *error)
{
	struct settings *settings = container_of(verb, struct settings, verb);

	if (settings->ana_state && plan_ana_state(settings, calls, error) < 0)
		return error->code;
	return settings->tls ? plan_tls(settings, calls, error) : 0;
}

static int run_set(void *input, struct error *error)
{
	struct settings *settings = input;
	struct verb *verb = input;
	char group[32] = "";

	if (!settings->ana_state && (!settings->tls || settings->ana_group)) {
		error_set(error, -EINVAL, "there is nothing to set; give --ana-state%s",
			  settings->ana_group ? "" : " or --tls");
		return EXIT_USAGE;
	}
	if (verb_change(verb, plan_set, error) < 0 || verb_fetch(verb, error) < 0)
		return error->code;
	if (settings->ana_group)
		snprintf(group, sizeof(group), "ANA group %u of ", (unsigned)settings->ana_group);
	if (settings->tls)
		verb_say(verb, "TLS is %s for %s on %s", settings->tls, verb_nqn(verb),
			 settings->text);
	if (settings->ana_state)
		verb_say(verb, "%s%s is %s on %s%s", group, verb_nqn(verb), settings->ana_state,
			 settings->text,
			 json_get_flag(verb->exports, "drained") ? ", once the drain is undone"
								 : "");
	return verb_finish(verb, &listeners, "address", settings->text, error);
}

static int run_list(void *verb, struct error *error)
{
	return verb_fetch(verb, error)
		       ?: verb_print_rows(verb, &listeners, verb_get_rows(verb, &listeners), error);
}

/* clang-format off */
#define ADDRESS_ARGUMENT \
	{"ADDR:PORT", .flags = OPTION_DOC, \
	 .doc = "as in 192.0.2.1, [2001:db8::1]:4421 or rdma://192.0.2.1; the default port is 4420"}
#define ANA_STATE_OPTION \
	{"ana-state", OPTION_ANA_STATE, "STATE", \
	 .doc = "optimized, non-optimized, inaccessible, persistent-loss or change"}
#define TLS_OPTION \
	{"tls", OPTION_TLS, "RULE", \
	 .doc = "required of all hosts, per-host (of those with a TLS key) or optional"}
/* clang-format on */

static const struct argp_option add_options[] = {
	ADDRESS_ARGUMENT,
	VERB_SUBSYSTEM_OPTION,
	ANA_STATE_OPTION,
	TLS_OPTION,
	VERB_FORCE_OPTION("even if the subsystem is open to any host only by default"),
	CLIENT_OPTIONS,
	{0},
};

static const struct argp_option remove_options[] = {
	ADDRESS_ARGUMENT,
	VERB_SUBSYSTEM_OPTION,
	VERB_FORCE_OPTION("even if that disconnects hosts"),
	CLIENT_OPTIONS,
	{0},
};

static const struct argp_option set_options[] = {
	ADDRESS_ARGUMENT,
	VERB_SUBSYSTEM_OPTION,
	ANA_STATE_OPTION,
	{"ana-group", OPTION_ANA_GROUP, "N", .doc = "only for the namespaces in this group"},
	TLS_OPTION,
	VERB_FORCE_OPTION("even if --tls disconnects hosts"),
	CLIENT_OPTIONS,
	{0},
};

static struct settings given;

static const struct command add_command = {
	.name = "add",
	.argp = {add_options, parse_option, "ADDR:PORT",
		 .doc = "Let hosts reach a subsystem at an address."},
	.settings = &given,
	.run = run_add,
};

static const struct command remove_command = {
	.name = "remove",
	.argp = {remove_options, parse_option, "ADDR:PORT",
		 .doc = "Stop listening at an address, and close its connections."},
	.settings = &given,
	.run = run_remove,
};

static const struct command set_command = {
	.name = "set",
	.argp = {set_options, parse_option, "ADDR:PORT",
		 .doc = "Tell hosts whether to use the path through an address, and TLS there.\v"
			"It returns when the writes that it forbids have left the backend."},
	.settings = &given,
	.run = run_set,
};

static const struct command list_command = {
	.name = "list",
	.argp = {verb_list_options, verb_parse_option,
		 .doc = "List the addresses, with their ANA states."},
	.settings = &given,
	.run = run_list,
};

const struct command listen_command = {
	.name = "listen",
	.argp = {client_options, .doc = "Add, remove, change or list a subsystem's addresses."},
	.commands = (const struct command *const[]){&add_command, &remove_command, &set_command,
						    &list_command, NULL},
};
