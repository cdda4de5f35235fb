/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd host`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/verbs/host_keys.h"
#include "daemon/cli/verbs/parts.h"
#include "daemon/config/backing.h"
#include "daemon/config/listeners.h"
#include "daemon/config/model.h"
#include "daemon/config/save.h"
#include "nvme/support/redact.h"

#include <errno.h>
#include <string.h>

#define ANY_HOST "*" /* the `nqn` of the row for all hosts that are not listed */

struct settings {
	struct verb verb;
	struct host_keys keys;
	bool any;
};

enum {
	OPTION_ANY = VERB_FIRST_KEY,
	OPTION_NO_KEY,
	OPTION_DHCHAP_KEY,
	OPTION_DHCHAP_CTRL_KEY,
	OPTION_TLS_KEY,
	OPTION_NO_TLS_KEY,
};

static int parse_key_file(const char *text, char path[PATH_MAX], struct error *error)
{
	if (looks_like_key(text))
		return error_set(
			error, -EINVAL,
			"this is a key itself, which every user can see in a command line; "
			"put a new one in a file, and name that");
	return backing_absolute_path(text, path, error);
}

static int check_settings(const struct settings *settings, struct error *error)
{
	bool has_key = *settings->keys.files[HOST_KEY];

	if (settings->any == (settings->verb.argument != NULL))
		return error_set(error, -EINVAL,
				 "give either a host's NQN, from its /etc/nvme/hostnqn, or --any");
	if (*settings->keys.files[CONTROLLER_KEY] && !has_key)
		return error_set(
			error, -EINVAL,
			"--dhchap-ctrl-key: a controller authenticates only to a host that "
			"has done so itself; add --dhchap-key");
	if (has_key && (settings->any || settings->keys.no_key))
		return error_set(error, -EINVAL,
				 "--dhchap-key does not go with %s; leave one of them out",
				 settings->any ? "--any" : "--no-key");
	if (*settings->keys.files[TLS_KEY] && (settings->any || settings->keys.no_tls_key))
		return error_set(error, -EINVAL,
				 "--tls-key does not go with %s; leave one of them out",
				 settings->any ? "--any" : "--no-tls-key");
	return 0;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;
	struct error *error = option_error(state);

	switch (key) {
	case ARGP_KEY_ARG:
		if (strcmp(value, ANY_HOST) == 0)
			return error_set(error, -EINVAL,
					 "\"" ANY_HOST
					 "\" is no pattern; for every host, give --any");
		return verb_parse_with_argument(key, value, state)
			       ?: nqn_check("NQN", value, error);
	case OPTION_ANY:
		settings->any = true;
		return 0;
	case OPTION_NO_KEY:
		settings->keys.no_key = true;
		return 0;
	case OPTION_DHCHAP_KEY:
		return parse_key_file(value, settings->keys.files[HOST_KEY], error);
	case OPTION_DHCHAP_CTRL_KEY:
		return parse_key_file(value, settings->keys.files[CONTROLLER_KEY], error);
	case OPTION_TLS_KEY:
		return parse_key_file(value, settings->keys.files[TLS_KEY], error);
	case OPTION_NO_TLS_KEY:
		settings->keys.no_tls_key = true;
		return 0;
	case ARGP_KEY_END:
		return check_settings(settings, error);
	default:
		return verb_parse_option(key, value, state);
	}
}

static json_object *add_row(json_object *rows, json_object *subsystem, const char *nqn,
			    json_object *listed)
{
	json_object *row = verb_add_row(rows, subsystem, NULL);

	json_set_text(row, "nqn", nqn);
	json_set_flag(row, "listed", listed);
	for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++)
		json_set(row, key_roles[role].parameter,
			 json_object_get(json_get(listed, key_roles[role].parameter)));
	json_set_flag(row, "absent", false);
	json_set(row, "controllers", json_object_new_array());
	return row;
}

static bool admits_unlisted(json_object *subsystem)
{
	return json_get_flag(subsystem, "allow_any_host") || json_get(subsystem, "first_address");
}

/* The listed hosts, the others that are connected or may come back, and a row for any host. */
static void add_rows(const struct verb *verb, json_object *subsystem, json_object *rows)
{
	json_object *hosts = json_get(subsystem, "hosts"), *by_nqn = json_object_new_object();
	bool shows_others = !subsystem_is_discovery(subsystem) || verb->subsystem;
	json_object *controllers = json_get(subsystem, "controllers");
	json_object *absent = json_get(subsystem, "absent_hosts");

	for (size_t i = 0; i < json_count(hosts); i++) {
		const char *nqn = json_get_text(json_at(hosts, i), "nqn");

		json_set(by_nqn, nqn,
			 json_object_get(add_row(rows, subsystem, nqn, json_at(hosts, i))));
	}
	for (size_t i = 0; i < json_count(controllers); i++) {
		const char *nqn = json_get_text(json_at(controllers, i), "host_nqn");

		if (!json_get(by_nqn, nqn) && shows_others)
			json_set(by_nqn, nqn, json_object_get(add_row(rows, subsystem, nqn, NULL)));
		if (json_get(by_nqn, nqn))
			json_append(json_get(json_get(by_nqn, nqn), "controllers"),
				    json_object_get(json_at(controllers, i)));
	}
	for (size_t i = 0; i < json_count(absent); i++) {
		const char *nqn = json_object_get_string(json_at(absent, i));

		json_set_flag(json_get(by_nqn, nqn) ?: add_row(rows, subsystem, nqn, NULL),
			      "absent", true);
	}
	if (shows_others && admits_unlisted(subsystem))
		json_set(add_row(rows, subsystem, ANY_HOST, NULL), "first_address",
			 json_object_get(json_get(subsystem, "first_address")));
	json_object_put(by_nqn);
}

static void add_cells(json_object *row)
{
	json_object *controllers = json_get(row, "controllers");
	size_t count = json_count(controllers);
	char text[128] = "not connected";

	if (count)
		snprintf(text, sizeof(text), "%zu path%s, from %s", count, count == 1 ? "" : "s",
			 json_get_text(json_at(controllers, 0), "host_address"));
	json_set_text(row, "state", json_get_flag(row, "absent") ? "connection lost" : text);
	if (json_get(row, "dhchap_key"))
		snprintf(text, sizeof(text), "%s%s", json_get(row, "psk") ? "TLS, " : "",
			 json_get(row, "dhchap_ctrlr_key") ? "both" : "host");
	if (json_get(row, "dhchap_key") || json_get(row, "psk"))
		json_set_text(row, "keys", json_get(row, "dhchap_key") ? text : "TLS");
	if (!json_object_object_get_ex(row, "first_address", NULL))
		return;
	snprintf(text, sizeof(text), "any host%s%s", json_get(row, "first_address") ? " at " : "",
		 json_get(row, "first_address") && !*json_get_text(row, "first_address")
			 ? "the first address that connects"
			 : json_get_text(row, "first_address"));
	json_set_text(row, "nqn", text);
	json_set(row, "listed", NULL);
	json_set(row, "state", NULL);
}

static const struct noun hosts = {
	"hosts",
	(const struct column[]){
		{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem"},
		{"HOST", COLUMN_TEXT, .key = "nqn"},
		{"LISTED", COLUMN_TEXT, .key = "listed"},
		{"KEYS", COLUMN_TEXT, .key = "keys"},
		{"STATE", COLUMN_TEXT, .key = "state"},
		{0},
	},
	add_rows,
	add_cells,
};

static json_object *find_listed(const struct verb *verb)
{
	return verb_find(json_get(verb->subsystem, "hosts"), "nqn", verb->argument);
}

/* At a listener where TLS is optional, a host may go on without it. */
static bool loses_by_tls_change(const struct settings *settings, json_object *controller)
{
	json_object *listener = verb_find(json_get(settings->verb.subsystem, "listeners"),
					  "address", json_get_text(controller, "listener"));

	if (json_get_flag(controller, "tls"))
		return settings->keys.no_tls_key;
	return *settings->keys.files[TLS_KEY] && !json_get(find_listed(&settings->verb), "psk") &&
	       strcmp(json_get_text(listener, "tls"), listener_tls_names[LISTENER_TLS_OPTIONAL]) !=
		       0;
}

static int check_stays_connected(const struct settings *settings, struct error *error)
{
	const struct verb *verb = &settings->verb;
	json_object *controllers = json_get(verb->subsystem, "controllers");
	bool loses = *settings->keys.files[HOST_KEY] && !json_get(find_listed(verb), "dhchap_key");

	for (size_t i = 0; i < json_count(controllers); i++)
		loses |= strcmp(json_get_text(json_at(controllers, i), "host_nqn"),
				verb->argument) == 0 &&
			 loses_by_tls_change(settings, json_at(controllers, i));
	if (!loses)
		return 0;
	return verb_check_unused(
		verb, verb_connected_hosts(verb->subsystem, "host_nqn", verb->argument), error,
		"%s disconnects its host, and subsystem %s",
		settings->keys.no_tls_key ? "--no-tls-key" : "a first key", verb_nqn(verb));
}

static void plan_any_host(const struct verb *verb, bool allow, json_object *calls)
{
	json_set_flag(verb_add_call(calls, "nvmf_subsystem_allow_any_host", verb_nqn(verb)),
		      "allow_any_host", allow);
}

/* A host may call itself anything, but another form is more often a slip, such as its address. */
static int check_looks_like_nqn(const struct verb *verb, struct error *error)
{
	const char *nqn = verb->argument;

	if (verb->force ||
	    (strncmp(nqn, "nqn.", strlen("nqn.")) == 0 && nqn[strlen(nqn) - 1] != ' '))
		return 0;
	return error_set(error, -EINVAL,
			 "\"%s\" does not look like an NQN; give what is in the host's "
			 "/etc/nvme/hostnqn, or add --force",
			 nqn);
}

static int plan_add(struct verb *verb, json_object *calls, struct error *error)
{
	struct settings *settings = container_of(verb, struct settings, verb);

	if (verb_choose_subsystem(verb, error) < 0)
		return error->code;
	if (settings->any) {
		plan_any_host(verb, true, calls);
		return 0;
	}
	if (find_listed(verb))
		return error_set(
			error, -EEXIST,
			"subsystem %s allows host %s already; `nvmfxd host set` changes its "
			"keys",
			verb_nqn(verb), verb->argument);
	return check_looks_like_nqn(verb, error) ?: check_stays_connected(settings, error)
		       ?: plan_adding_host(verb, &settings->keys, calls, error);
}

static int run_add(void *input, struct error *error)
{
	struct verb *verb = input;

	if (verb_change(verb, plan_add, error) < 0 || verb_fetch(verb, error) < 0)
		return error->code;
	verb_say(verb, "%s allows %s", verb_nqn(verb), verb->argument ?: "any host");
	verb_say_how_to_connect(verb, NULL);
	return verb_finish(verb, &hosts, "nqn", verb->argument ?: ANY_HOST, error);
}

static int check_is_listed(const struct verb *verb, struct error *error)
{
	if (find_listed(verb))
		return 0;
	return error_set(error, -ENOENT, "subsystem %s does not list host %s; %s", verb_nqn(verb),
			 verb->argument,
			 admits_unlisted(verb->subsystem)
				 ? "it lets in other hosts too, until `nvmfxd host remove --any`"
				 : "`nvmfxd host list` shows those that it does");
}

/* Those that hold disks of the subsystem, and would lose them. */
static json_object *list_losers(const struct verb *verb)
{
	json_object *rows = verb_get_rows(verb, &hosts), *losers = json_object_new_array();

	for (size_t i = 0; i < json_count(rows); i++) {
		json_object *row = json_at(rows, i);
		bool loses = verb->argument ? strcmp(json_get_text(row, "nqn"), verb->argument) == 0
					    : !json_get_flag(row, "listed");

		if (loses && json_count(json_get(row, "controllers")))
			json_append(losers, json_object_get(json_get(row, "nqn")));
	}
	json_object_put(rows);
	return losers;
}

/* Where a host needs no listing, its key is all that keeps others from what only it may see. */
static int check_key_guards_nothing(const struct verb *verb, struct error *error)
{
	json_object *namespaces = json_get(verb->subsystem, "namespaces");

	if (verb->force || !admits_unlisted(verb->subsystem) ||
	    !(json_get(find_listed(verb), "dhchap_key") || json_get(find_listed(verb), "psk")))
		return 0;
	for (size_t i = 0; i < json_count(namespaces); i++)
		if (verb_has_text(json_get(json_at(namespaces, i), "visible_to"), verb->argument))
			return error_set(
				error, -EPERM,
				"subsystem %s lets in hosts that it does not list, so "
				"whoever gives this NQN would get namespace %s without a "
				"key; first use `nvmfxd ns set --hide-from` or `nvmfxd host "
				"remove --any`, or add --force",
				verb_nqn(verb), json_get_text(json_at(namespaces, i), "nsid"));
	return 0;
}

static int plan_remove(struct verb *verb, json_object *calls, struct error *error)
{
	if (verb_choose_subsystem(verb, error) < 0 ||
	    (verb->argument &&
	     (check_is_listed(verb, error) < 0 || check_key_guards_nothing(verb, error) < 0)) ||
	    verb_check_unused(verb, list_losers(verb), error, "subsystem %s", verb_nqn(verb)) < 0)
		return error->code;
	if (!verb->argument) {
		plan_any_host(verb, false, calls);
		return 0;
	}
	json_set_text(verb_add_call(calls, "nvmf_subsystem_remove_host", verb_nqn(verb)), "host",
		      verb->argument);

	json_object *leaving = json_object_new_array();

	json_append(leaving, json_object_get(find_listed(verb)));

	int result = plan_removing_keys(verb, leaving, calls, error);

	json_object_put(leaving);
	return result;
}

static int run_remove(void *input, struct error *error)
{
	struct verb *verb = input;

	if (verb_change(verb, plan_remove, error) < 0)
		return error->code;
	if (verb->argument)
		verb_say(verb, "%s no longer lists %s", verb_nqn(verb), verb->argument);
	else
		verb_say(verb, "%s allows only the hosts that it lists", verb_nqn(verb));
	if (verb->argument && admits_unlisted(verb->subsystem))
		verb_say(verb,
			 "note: it can still connect, as any host%s can, until `nvmfxd host remove "
			 "--any`",
			 json_get(verb->subsystem, "first_address") ? " at the first address" : "");
	return verb_finish(verb, &hosts, "nqn", verb->argument ?: ANY_HOST, error);
}

static int plan_set(struct verb *verb, json_object *calls, struct error *error)
{
	struct settings *settings = container_of(verb, struct settings, verb);

	return verb_choose_subsystem(verb, error) ?: check_is_listed(verb, error)
		       ?: check_stays_connected(settings, error)
		       ?: plan_changing_keys(verb, find_listed(verb), &settings->keys, calls, error);
}

static int run_set(void *input, struct error *error)
{
	const struct settings *settings = input;
	struct verb *verb = input;

	if (!host_keys_change_dhchap(&settings->keys) && !host_keys_change_tls(&settings->keys)) {
		error_set(error, -EINVAL,
			  "there is nothing to set; give --dhchap-key or --no-key, or --tls-key or "
			  "--no-tls-key");
		return EXIT_USAGE;
	}
	/* A new key cannot be taken back, so a failure of the second change would leave the first.
	 */
	if (host_keys_change_dhchap(&settings->keys) && host_keys_change_tls(&settings->keys)) {
		error_set(error, -EINVAL,
			  "set the TLS key and the DH-HMAC-CHAP keys in two commands");
		return EXIT_USAGE;
	}
	if (verb_change(verb, plan_set, error) < 0 || verb_fetch(verb, error) < 0)
		return error->code;
	if (host_keys_change_dhchap(&settings->keys))
		verb_say(verb, "%s asks %s for %s", verb_nqn(verb), verb->argument,
			 settings->keys.no_key ? "no key" : "the new key");
	if (host_keys_change_tls(&settings->keys))
		verb_say(verb, "%s asks %s for %s", verb_nqn(verb), verb->argument,
			 settings->keys.no_tls_key ? "no TLS key" : "the new TLS key");
	if (*settings->keys.files[TLS_KEY])
		verb_say_how_to_connect(verb, NULL);
	return verb_finish(verb, &hosts, "nqn", verb->argument, error);
}

static int run_list(void *verb, struct error *error)
{
	return verb_fetch(verb, error)
		       ?: verb_print_rows(verb, &hosts, verb_get_rows(verb, &hosts), error);
}

/* clang-format off */
#define HOST_ARGUMENT {"NQN", .flags = OPTION_DOC, .doc = "as in the host's /etc/nvme/hostnqn"}
#define KEY_OPTIONS \
	{"dhchap-key", OPTION_DHCHAP_KEY, "FILE", \
	 .doc = "make the host prove that it has the key in this file"}, \
	{"dhchap-ctrl-key", OPTION_DHCHAP_CTRL_KEY, "FILE", \
	 .doc = "the key by which the target proves itself to the host"}, \
	{"tls-key", OPTION_TLS_KEY, "FILE", .doc = "make the host use TLS, with the key in this file"}, \
	VERB_FORCE_OPTION("even if that disconnects the host, as a first key does")
/* clang-format on */

static const struct argp_option add_options[] = {
	HOST_ARGUMENT,	{"any", OPTION_ANY, .doc = "in place of NQN: let any host connect"},
	KEY_OPTIONS,	VERB_SUBSYSTEM_OPTION,
	CLIENT_OPTIONS, {0},
};

static const struct argp_option remove_options[] = {
	HOST_ARGUMENT,
	{"any", OPTION_ANY, .doc = "in place of NQN: keep out the hosts that are not listed"},
	VERB_SUBSYSTEM_OPTION,
	VERB_FORCE_OPTION(
		"even if that disconnects hosts, or leaves a masked namespace with no key"),
	CLIENT_OPTIONS,
	{0},
};

static const struct argp_option set_options[] = {
	HOST_ARGUMENT,
	{"no-key", OPTION_NO_KEY, .doc = "stop asking the host for a DH-HMAC-CHAP key"},
	{"no-tls-key", OPTION_NO_TLS_KEY, .doc = "take the host's TLS key away"},
	KEY_OPTIONS,
	VERB_SUBSYSTEM_OPTION,
	CLIENT_OPTIONS,
	{0},
};

static struct settings given;

static const struct command add_command = {
	.name = "add",
	.argp = {add_options, parse_option, "[NQN]", .doc = "Let a host connect to a subsystem."},
	.settings = &given,
	.run = run_add,
};

static const struct command remove_command = {
	.name = "remove",
	.argp = {remove_options, parse_option, "[NQN]",
		 .doc = "Shut a host out of a subsystem, and disconnect it.\v"
			"It returns when the host's writes have left the backend."},
	.settings = &given,
	.run = run_remove,
};

static const struct command set_command = {
	.name = "set",
	.argp = {set_options, parse_option, "NQN",
		 .doc = "Replace a host's TLS key, or both of its DH-HMAC-CHAP keys.\v"
			"Queues that have authenticated stay connected."},
	.settings = &given,
	.run = run_set,
};

static const struct command list_command = {
	.name = "list",
	.argp = {verb_list_options, verb_parse_option,
		 .doc = "List the hosts that may connect, and those that have."},
	.settings = &given,
	.run = run_list,
};

const struct command host_command = {
	.name = "host",
	.argp = {client_options, .doc = "Add, remove, change or list the hosts that may connect."},
	.commands = (const struct command *const[]){&add_command, &remove_command, &set_command,
						    &list_command, NULL},
};
