/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/keys.h"

#include "daemon/config/backing.h"
#include "daemon/config/model.h"
#include "daemon/config/reader.h"
#include "nvme/support/redact.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

const struct key_role_names key_roles[KEY_ROLE_COUNT] = {
	[HOST_KEY] = {"dhchap_key", "--dhchap-key", "key"},
	[CONTROLLER_KEY] = {"dhchap_ctrlr_key", "--dhchap-ctrl-key", "ckey"},
	[TLS_KEY] = {"psk", "--tls-key", "tls-key"},
};

static const struct option_list *files_of(const struct plan_flags *flags, enum key_role role)
{
	if (role == TLS_KEY)
		return &flags->tls_keys;
	return role == HOST_KEY ? &flags->host_keys : &flags->controller_keys;
}

static int check_key_flag(const struct plan_flags *flags, enum key_role role, struct error *error)
{
	const struct option_list *files = files_of(flags, role);
	struct secret key;
	int result = 0;

	for (unsigned i = 0; i < files->count; i++)
		if (looks_like_key(files->values[i]))
			return error_set(error, -EINVAL,
					 "this is a key itself, which every user can see in a "
					 "command line; put a new one in a file, and name that");
	if (role != TLS_KEY && files->count && !flags->allowed_hosts.count)
		return error_set(error, -EINVAL, "a key is for a host; name it with --allow-host");
	if (role == CONTROLLER_KEY && files->count && !flags->host_keys.count)
		return error_set(error, -EINVAL,
				 "a controller authenticates only to a host that has done so "
				 "itself; add --dhchap-key");
	if (files->count > 1 && files->count != flags->allowed_hosts.count)
		return error_set(
			error, -EINVAL,
			"%u files do not match %u of --allow-host; give one for all hosts, "
			"or one for each in the same order",
			files->count, flags->allowed_hosts.count);
	for (unsigned i = 0; i < files->count && result == 0; i++)
		result = role == TLS_KEY ? tls_key_read(&key.tls, files->values[i], error)
					 : dhchap_key_read(&key.dhchap, files->values[i], error);
	explicit_bzero(&key, sizeof(key));
	return result;
}

int plan_check_keys(const struct plan_flags *flags, struct error *error)
{
	for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++)
		if (check_key_flag(flags, role, error) < 0)
			return error_prefix(error, "%s", key_roles[role].flag);
	return 0;
}

/*
 * Changes made by RPC refer to a key by name, so a file keeps its name even if the flags are
 * reordered. Only when one key serves all hosts does a new file take over the name of the old one.
 */
static void name_key(const struct plan *plan, const struct plan_history *history,
		     enum key_role role, const char *path, json_object *names)
{
	json_object *applied = model_section(history->applied, MODEL_KEYS);
	const char *prefix = key_roles[role].name_prefix;
	char name[KEY_NAME_SIZE];

	model_for_each(known, key, applied) {
		if (strncmp(known, prefix, strlen(prefix)) == 0 &&
		    strcmp(json_get_text(json_get(key, "params"), "path"), path) == 0) {
			json_set_text(names, path, known);
			return;
		}
	}
	for (unsigned number = 0; !json_get(names, path); number++) {
		snprintf(name, sizeof(name), "%s%u", prefix, number);

		bool is_free = json_get(applied, name)
				       ? files_of(plan->flags, role)->count == 1
				       : !model_find(history->stored, MODEL_KEYS, name);

		model_for_each(other, taken, names)
			is_free &= strcmp(json_object_get_string(taken), name) != 0;
		if (is_free)
			json_set_text(names, path, name);
	}
}

static int add_key_file(struct config *config, enum key_role role, const char *name,
			const char *path, struct error *error)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "name", name);
	json_set_text(params, "path", path);
	return config_add_step(config, config_flag(config, "%s", key_roles[role].flag),
			       "keyring_file_add_key", params, error);
}

int plan_name_key(const struct plan *plan, const struct plan_history *history, enum key_role role,
		  unsigned index, json_object *named, json_object *params, struct error *error)
{
	const struct option_list *files = files_of(plan->flags, role);
	json_object *names = model_child(named, key_roles[role].flag);
	char path[PATH_MAX];

	if (!files->count)
		return 0;
	if (backing_absolute_path(files->values[files->count > 1 ? index : 0], path, error) < 0)
		return error_prefix(error, "%s", key_roles[role].flag);
	if (!json_get(names, path)) {
		name_key(plan, history, role, path, names);
		if (add_key_file(plan->config, role, json_get_text(names, path), path, error) < 0)
			return error->code;
	}
	json_set_text(params, key_roles[role].parameter, json_get_text(names, path));
	return 0;
}
