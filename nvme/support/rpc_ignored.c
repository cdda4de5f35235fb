/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/rpc_ignored.h"

#include "nvme/support/log.h"

#include <stdio.h>
#include <string.h>

static bool is_as_we_do(const struct rpc_param *param, json_object *value)
{
	return param->is_fixed &&
	       (json_object_is_type(value, json_type_int) ||
		json_object_is_type(value, json_type_boolean)) &&
	       json_object_get_int64(value) == param->fixed_value;
}

/* NOLINTNEXTLINE(misc-no-recursion): only as deep as the tables nest. */
void rpc_params_find_ignored(const struct rpc_param *table, json_object *object, json_object *names)
{
	for (const struct rpc_param *param = table; param->name; param++) {
		json_object *value = json_get(object, param->name);

		if (value && param->members)
			rpc_params_find_ignored(param->members, value, names);
		else if (value && param->has_no_effect && !is_as_we_do(param, value))
			json_set(names, param->name, NULL);
	}
}

static bool is_first_mention(const char *method, const char *name)
{
	static json_object *mentioned; /* no larger than the tables, and kept to the end */
	char key[200];

	mentioned = mentioned ?: json_object_new_object();
	snprintf(key, sizeof(key), "%s %s", method, name);
	if (json_object_object_get_ex(mentioned, key, NULL))
		return false;
	json_set(mentioned, key, NULL);
	return true;
}

void rpc_join_names(json_object *names, char *text, size_t size)
{
	text[0] = '\0';
	json_object_object_foreach(names, name, unused) {
		size_t used = strlen(text);

		(void)unused;
		snprintf(text + used, size - used, "%s%s", used ? ", " : "", name);
	}
}

void rpc_params_log_ignored(const char *method, const struct rpc_param *table, json_object *object)
{
	json_object *names = json_object_new_object();
	char text[600];

	if (!names)
		return;
	rpc_params_find_ignored(table, object, names);
	json_object_object_foreach(names, name, unused) {
		(void)unused;
		if (!is_first_mention(method, name))
			json_object_object_del(names, name);
	}
	rpc_join_names(names, text, sizeof(text));
	if (text[0])
		log_unlimited("%s: no effect in nvmfxd: %s", method, text);
	json_object_put(names);
}

void rpc_log_ignored_method(const char *method)
{
	if (is_first_mention(method, ""))
		log_unlimited("%s has no effect in nvmfxd", method);
}
