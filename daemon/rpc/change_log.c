/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/change_log.h"

#include "nvme/support/log.h"

#include <fnmatch.h>
#include <string.h>

/* A slash that is escaped would end a key for redact_keys(). */
#define ONE_LINE (JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE)

/* Queries are listed rather than changes, so that a new method is logged unless it is named so. */
static const char *const queries[] = {
	"*_get_*",
	"framework_start_init",
	"framework_wait_init",
	"bdev_wait_for_examine",
	"nvmfx_read_feed",
	"nvmfx_require_format",
	NULL,
};

/* Parameters whose text may be a secret in any form, or a host's data. */
static const char *const secrets[] = {"*key*", "*psk*", "*secret*", "*password*", "*data", NULL};

static bool matches_any(const char *const *patterns, const char *name)
{
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, name, 0) == 0)
			return true;
	return false;
}

bool change_log_covers(const struct rpc_method *method)
{
	/* A transaction logs each of its calls, and those that undo them. */
	return method && !method->has_no_effect && !matches_any(queries, method->name) &&
	       strcmp(method->name, "nvmfx_transaction") != 0;
}

static int copy_unless_secret(json_object *value, json_object *parent, const char *name,
			      size_t index, json_object **copy)
{
	if (!name || !json_object_is_type(value, json_type_string) || !matches_any(secrets, name))
		return json_c_shallow_copy_default(value, parent, name, index, copy);
	*copy = json_object_new_string("***");
	return *copy ? 1 : -1;
}

/* The name or the number that a call has given out, or NULL. */
static const char *describe_result(json_object *result)
{
	if (json_object_is_type(result, json_type_string) ||
	    json_object_is_type(result, json_type_int))
		return json_serialize(result, ONE_LINE);
	return NULL;
}

void change_log_write(const struct rpc_caller *caller, const struct rpc_method *method,
		      json_object *params, json_object *result, const struct error *failure)
{
	/* The parameters of a call that failed are unchecked, and could hold anything anywhere. */
	if (failure) {
		log_info("uid %u, pid %d: %s failed: %s", caller->uid, caller->pid, method->name,
			 failure->text);
		return;
	}
	if (method->is_frequent)
		return;

	json_object *copy = NULL;
	const char *shown = NULL, *outcome = describe_result(result);

	if (params && json_object_deep_copy(params, &copy, copy_unless_secret) == 0)
		shown = json_serialize(copy, ONE_LINE);
	log_unlimited("uid %u, pid %d: %s%s%s%s%s", caller->uid, caller->pid, method->name,
		      shown ? " " : "", shown ?: "", outcome ? " = " : "", outcome ?: "");
	json_object_put(copy);
}
