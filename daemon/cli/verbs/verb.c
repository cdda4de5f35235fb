/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds a verb's subsystem, and makes its change. */
#include "daemon/cli/verbs/verb.h"

#include "daemon/config/save.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_ATTEMPTS 128 /* as many as the daemon has clients */

const struct argp_option verb_list_options[] = {
	{"subsystem", VERB_OPTION_SUBSYSTEM, "NAME",
	 .doc = "only this one: its NQN, or what follows the NQN's last colon"},
	CLIENT_OPTIONS,
	{0},
};

error_t verb_parse_option(int key, char *value, struct argp_state *state)
{
	struct verb *verb = state->input;

	if (key == VERB_OPTION_SUBSYSTEM)
		verb->subsystem_name = value;
	else if (key == VERB_OPTION_FORCE)
		verb->force = true;
	else
		return client_parse_option(key, value, state);
	return 0;
}

error_t verb_parse_with_argument(int key, char *value, struct argp_state *state)
{
	struct verb *verb = state->input;

	if (key != ARGP_KEY_ARG || state->arg_num > 0)
		return verb_parse_option(key, value, state);
	if (!*value)
		return error_set(option_error(state), -EINVAL,
				 "the argument is empty; see `%s --help`", state->name);
	verb->argument = value;
	return 0;
}

json_object *verb_find(json_object *array, const char *key, const char *text)
{
	for (size_t i = 0; i < json_count(array); i++)
		if (strcmp(json_get_text(json_at(array, i), key), text) == 0)
			return json_at(array, i);
	return NULL;
}

bool verb_has_text(json_object *array, const char *text)
{
	for (size_t i = 0; i < json_count(array); i++)
		if (strcmp(json_object_get_string(json_at(array, i)), text) == 0)
			return true;
	return false;
}

bool subsystem_is_discovery(json_object *subsystem)
{
	return strcmp(json_get_text(subsystem, "nqn"), NVME_DISC_SUBSYS_NAME) == 0;
}

static const char *short_name_of(json_object *subsystem)
{
	const char *nqn = json_get_text(subsystem, "nqn"), *colon = strrchr(nqn, ':');

	if (subsystem_is_discovery(subsystem))
		return "discovery";
	return colon && colon[1] ? colon + 1 : nqn;
}

/* Gives each a `name`: its short one, unless that could mean another too. */
static void name_subsystems(json_object *subsystems)
{
	json_object *uses = json_object_new_object();

	for (size_t i = 0; i < json_count(subsystems); i++) {
		const char *name = short_name_of(json_at(subsystems, i));

		json_set_number(uses, name, json_get_number(uses, name) + 1);
	}
	for (size_t i = 0; i < json_count(subsystems); i++) {
		json_object *subsystem = json_at(subsystems, i);
		const char *name = short_name_of(subsystem);

		json_set_text(subsystem, "name",
			      json_get_number(uses, name) == 1 ? name
							       : json_get_text(subsystem, "nqn"));
	}
	json_object_put(uses);
}

static int find_named_subsystem(struct verb *verb, const char *name, struct error *error)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");

	verb->subsystem = verb_find(subsystems, "nqn", name) ?: verb_find(subsystems, "name", name);
	if (verb->subsystem)
		return 0;
	for (size_t i = 0; i < json_count(subsystems); i++)
		if (strcmp(short_name_of(json_at(subsystems, i)), name) == 0)
			return error_set(error, -EINVAL,
					 "several subsystems end in \"%.300s\"; give the whole NQN",
					 name);
	return error_set(error, -ENOENT,
			 "there is no subsystem \"%.300s\"; `nvmfxd subsystem list` shows them",
			 name);
}

int verb_fetch(struct verb *verb, struct error *error)
{
	char chosen[TARGET_NQN_SIZE];

	snprintf(chosen, sizeof(chosen), "%s", verb_nqn(verb));
	json_object_put(verb->exports);
	verb->exports = verb->subsystem = NULL;
	if (client_call(&verb->client, "nvmfx_get_exports", NULL, &verb->exports, error) < 0)
		return error->code;
	name_subsystems(json_get(verb->exports, "subsystems"));
	if (!*chosen && !verb->subsystem_name)
		return 0;
	return find_named_subsystem(verb, *chosen ? chosen : verb->subsystem_name, error);
}

int verb_choose_subsystem(struct verb *verb, struct error *error)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");

	if (verb->subsystem)
		return 0;
	/* The first is the discovery subsystem. */
	if (json_count(subsystems) < 2)
		return error_set(error, -ENOENT,
				 "there is no subsystem; make one with `nvmfxd subsystem add NQN`");
	if (json_count(subsystems) > 2)
		return error_set(
			error, -EINVAL, "there are %zu subsystems; name one, as in --subsystem %s",
			json_count(subsystems) - 1, json_get_text(json_at(subsystems, 1), "name"));
	verb->subsystem = json_at(subsystems, 1);
	return 0;
}

bool verb_concerns(const struct verb *verb, json_object *subsystem)
{
	return !verb->subsystem || verb->subsystem == subsystem;
}

json_object *verb_add_call(json_object *calls, const char *method, const char *nqn)
{
	json_object *params = save_new_call(calls, method);

	json_set_text(params, "nqn", nqn);
	return params;
}

json_object *verb_set_each(json_object *params, const char *name)
{
	return json_set(json_set(params, name, json_object_new_object()), "each_of",
			json_object_new_array());
}

/* Another client may have taken the name that the plan chose, or made the transport. */
static bool may_have_lost_a_race(const struct error *error)
{
	return error->code == -EEXIST || error->code == -EALREADY ||
	       error->code == RPC_INTERNAL_ERROR;
}

int verb_call_patiently(struct verb *verb, const char *method, json_object *params,
			json_object **result, struct error *error)
{
	static const struct timeval no_timeout;

	setsockopt(verb->client.rpc.fd, SOL_SOCKET, SO_RCVTIMEO, &no_timeout, sizeof(no_timeout));
	return client_call(&verb->client, method, params, result, error);
}

static int transact(struct verb *verb, json_object *calls, struct error *error)
{
	json_object *params = json_object_new_object();

	json_set(params, "calls", json_object_get(calls));
	if (!json_has_failed())
		return verb_call_patiently(verb, "nvmfx_transaction", params, &verb->results,
					   error);
	json_object_put(params);
	return error_set(error, -ENOMEM, "out of memory");
}

int verb_change(struct verb *verb, verb_plan_t *plan, struct error *error)
{
	json_object *failed_calls = NULL;
	struct error failure = {0};

	for (unsigned attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		json_object *calls = json_object_new_array();
		bool is_planned = verb_fetch(verb, error) == 0 && plan(verb, calls, error) == 0;
		bool is_new = !json_object_equal(calls, failed_calls);

		json_object_put(failed_calls);
		failed_calls = calls;
		if (!is_planned)
			failure = *error;
		else if (is_new && transact(verb, calls, &failure) == 0)
			failure = (struct error){0};
		if (!is_planned || !is_new || !may_have_lost_a_race(&failure))
			break;
	}
	json_object_put(failed_calls);
	*error = failure;
	return failure.code;
}

json_object *verb_connected_hosts(json_object *subsystem, const char *key, const char *text)
{
	json_object *controllers = json_get(subsystem, "controllers");
	json_object *hosts = json_object_new_array(), *seen = json_object_new_object();

	for (size_t i = 0; i < json_count(controllers); i++) {
		json_object *controller = json_at(controllers, i);
		const char *nqn = json_get_text(controller, "host_nqn");

		if (json_get(seen, nqn) ||
		    (key && strcmp(json_get_text(controller, key), text) != 0))
			continue;
		json_set_flag(seen, nqn, true);
		json_append(hosts, json_object_new_string(nqn));
	}
	json_object_put(seen);
	return hosts;
}

int verb_check_unused(const struct verb *verb, json_object *hosts, struct error *error,
		      const char *format, ...)
{
	size_t count = verb->force ? 0 : json_count(hosts);
	char thing[sizeof(error->text)], others[64] = "";
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(thing, sizeof(thing), format, arguments);
	va_end(arguments);
	if (count > 1)
		snprintf(others, sizeof(others), " and %zu more", count - 1);
	if (count)
		error_set(error, -EBUSY,
			  "%.350s is in use by host %s%s; run `nvme disconnect` there, or add "
			  "--force",
			  thing, json_object_get_string(json_at(hosts, 0)), others);
	json_object_put(hosts);
	return count ? error->code : 0;
}
