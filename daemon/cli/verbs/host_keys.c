/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/verbs/host_keys.h"

#include "daemon/cli/verbs/parts.h"
#include "daemon/config/model.h"
#include "daemon/config/save.h"

#include <string.h>

/* A key of this name was added by a verb, and so goes with its host. */
#define KEY_PREFIX "host-key"

struct key_names {
	char of[KEY_ROLE_COUNT][32]; /* empty for no key */
};

/* A file is added anew each time, since it may hold another key by now. */
static int plan_key_files(struct verb *verb, const struct host_keys *keys, struct key_names *names,
			  json_object *calls, struct error *error)
{
	json_object *existing = NULL;
	unsigned number = 0;

	if (client_call(&verb->client, "keyring_get_keys", NULL, &existing, error) < 0)
		return error->code;
	for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++) {
		if (!*keys->files[role])
			continue;
		do
			snprintf(names->of[role], sizeof(names->of[role]), KEY_PREFIX "%u",
				 number++);
		while (verb_find(existing, "name", names->of[role]));

		json_object *key = save_new_call(calls, "keyring_file_add_key");

		json_set_text(key, "name", names->of[role]);
		json_set_text(key, "path", keys->files[role]);
	}
	json_object_put(existing);
	return 0;
}

static void name_key(json_object *params, const struct key_names *names, enum key_role role)
{
	if (*names->of[role])
		json_set_text(params, key_roles[role].parameter, names->of[role]);
}

static json_object *add_host_call(json_object *calls, const char *method, const char *nqn,
				  const char *host)
{
	json_object *params = verb_add_call(calls, method, nqn);

	json_set_text(params, "host", host);
	return params;
}

/* Counts the users of each key that a verb added. */
static void count_key(json_object *users, json_object *host, enum key_role role, int step)
{
	const char *name = json_get_text(host, key_roles[role].parameter);

	if (strncmp(name, KEY_PREFIX, strlen(KEY_PREFIX)) == 0)
		json_set_number(users, name, json_get_number(users, name) + step);
}

static void count_keys(json_object *users, json_object *hosts, int step)
{
	for (size_t i = 0; i < json_count(hosts); i++)
		for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++)
			count_key(users, json_at(hosts, i), role, step);
}

static json_object *count_users(const struct verb *verb)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");
	json_object *users = json_object_new_object();

	for (size_t i = 0; i < json_count(subsystems); i++)
		count_keys(users, json_get(json_at(subsystems, i), "hosts"), 1);
	return users;
}

/* Puts `users`. */
static int plan_removing_unused(struct verb *verb, json_object *users, json_object *calls,
				struct error *error)
{
	json_object *keys = NULL, *names = NULL;
	int result = client_call(&verb->client, "keyring_get_keys", NULL, &keys, error);

	for (size_t i = 0; i < json_count(keys); i++) {
		const char *name = json_get_text(json_at(keys, i), "name");

		if (!json_get(users, name) || json_get_number(users, name) ||
		    json_get_flag(json_at(keys, i), "removed"))
			continue;
		names = names
				?: verb_set_each(save_new_call(calls, "keyring_file_remove_key"),
						 "name");
		json_append(names, json_object_new_string(name));
	}
	json_object_put(users);
	json_object_put(keys);
	return result;
}

/* NULL if the verb is about discovery itself, or if that has a list of hosts, which is the user's.
 */
static json_object *find_open_discovery(const struct verb *verb)
{
	json_object *discovery =
		verb_find(json_get(verb->exports, "subsystems"), "nqn", NVME_DISC_SUBSYS_NAME);

	return discovery != verb->subsystem && json_get_flag(discovery, "allow_any_host")
		       ? discovery
		       : NULL;
}

static json_object *find_with_same_tls_key(json_object *subsystem, json_object *listed)
{
	json_object *other =
		verb_find(json_get(subsystem, "hosts"), "nqn", json_get_text(listed, "nqn"));

	return json_object_equal(json_get(other, "psk"), json_get(listed, "psk")) ? other : NULL;
}

/* The host's entry in discovery, if that has the same TLS key and no other subsystem has. */
static json_object *find_follower(const struct verb *verb, json_object *listed)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");
	json_object *discovery = find_open_discovery(verb);

	if (!json_get(listed, "psk"))
		return NULL;
	for (size_t i = 0; i < json_count(subsystems); i++) {
		json_object *other = json_at(subsystems, i);

		if (other != discovery && other != verb->subsystem &&
		    find_with_same_tls_key(other, listed))
			return NULL;
	}
	return find_with_same_tls_key(discovery, listed);
}

static void plan_first_discovery_key(const struct verb *verb, const struct key_names *names,
				     json_object *calls)
{
	json_object *discovery = find_open_discovery(verb);
	json_object *entry = verb_find(json_get(discovery, "hosts"), "nqn", verb->argument);

	if (discovery && *names->of[TLS_KEY] && !json_get(entry, "psk"))
		name_key(add_host_call(calls,
				       entry ? "nvmfx_set_tls_key" : "nvmf_subsystem_add_host",
				       NVME_DISC_SUBSYS_NAME, verb->argument),
			 names, TLS_KEY);
}

/* Makes discovery follow a host whose TLS key is replaced, or with no new name is taken away. */
static void plan_following(const struct verb *verb, json_object *listed,
			   const struct key_names *names, json_object *users, json_object *calls)
{
	json_object *follower = find_follower(verb, listed);
	bool stays_listed = *names->of[TLS_KEY] || json_get(follower, "dhchap_key");

	if (!follower)
		return;
	name_key(add_host_call(calls,
			       stays_listed ? "nvmfx_set_tls_key" : "nvmf_subsystem_remove_host",
			       NVME_DISC_SUBSYS_NAME, json_get_text(listed, "nqn")),
		 names, TLS_KEY);
	count_key(users, follower, TLS_KEY, -1);
}

int plan_adding_host(struct verb *verb, const struct host_keys *keys, json_object *calls,
		     struct error *error)
{
	struct key_names names = {0};

	if (plan_key_files(verb, keys, &names, calls, error) < 0)
		return error->code;

	json_object *params =
		add_host_call(calls, "nvmf_subsystem_add_host", verb_nqn(verb), verb->argument);

	for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++)
		name_key(params, &names, role);
	plan_first_discovery_key(verb, &names, calls);
	return 0;
}

int plan_changing_keys(struct verb *verb, json_object *listed, const struct host_keys *keys,
		       json_object *calls, struct error *error)
{
	struct key_names names = {0};

	if (plan_key_files(verb, keys, &names, calls, error) < 0)
		return error->code;

	json_object *users = count_users(verb);

	if (host_keys_change_dhchap(keys)) {
		json_object *params = add_host_call(calls, "nvmf_subsystem_set_keys",
						    verb_nqn(verb), verb->argument);

		for (enum key_role role = HOST_KEY; role <= CONTROLLER_KEY; role++) {
			name_key(params, &names, role);
			count_key(users, listed, role, -1);
		}
	}
	if (host_keys_change_tls(keys)) {
		name_key(add_host_call(calls, "nvmfx_set_tls_key", verb_nqn(verb), verb->argument),
			 &names, TLS_KEY);
		count_key(users, listed, TLS_KEY, -1);
		plan_following(verb, listed, &names, users, calls);
		plan_first_discovery_key(verb, &names, calls);
	}
	return plan_removing_unused(verb, users, calls, error);
}

int plan_removing_keys(struct verb *verb, json_object *leaving, json_object *calls,
		       struct error *error)
{
	json_object *users = count_users(verb);

	count_keys(users, leaving, -1);
	for (size_t i = 0; i < json_count(leaving); i++)
		plan_following(verb, json_at(leaving, i), &(struct key_names){0}, users, calls);
	return plan_removing_unused(verb, users, calls, error);
}
