/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK has a level for syslog and one for standard error. We have one log, and both set its level.
 */
#include "nvme/support/log.h"

#include "daemon/methods/methods.h"
#include "nvme/support/rpc_ignored.h"

#include <strings.h>

struct request {
	const char *level;
};

static const struct spdk_level {
	const char *name;
	enum log_level level;
} levels[] = {
	{"ERROR", LOG_LEVEL_ERROR}, {"WARNING", LOG_LEVEL_WARNING}, {"NOTICE", LOG_LEVEL_INFO},
	{"INFO", LOG_LEVEL_INFO},   {"DEBUG", LOG_LEVEL_DEBUG},
};

/* Two names mean one level, and a client expects to read back the one that it gave. */
static const struct spdk_level *last_set;

static void change_level(struct rpc_call *call, const struct spdk_level *wanted)
{
	last_set = wanted;
	/* The call's own line is logged under the higher of the two levels. */
	log_set_level(MAX(log_get_level(), wanted->level));
	rpc_succeed_with_true(call);
	log_set_level(wanted->level);
}

static void set_level(struct rpc_call *call, void *state)
{
	const char *name = ((struct request *)state)->level;

	/* A file is not applied anew at every start, so there --log-level decides. */
	if (!call->service->caller) {
		if (!call->service->options->is_dry_run)
			rpc_log_ignored_method(call->method->name);
		rpc_succeed_with_true(call);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		if (strcasecmp(name, levels[i].name) == 0) {
			change_level(call, &levels[i]);
			return;
		}
	}
	rpc_fail(call, RPC_INTERNAL_ERROR,
		 "level: \"%.40s\" is none of ERROR, WARNING, NOTICE, INFO and DEBUG", name);
}

static void get_level(struct rpc_call *call, void *state)
{
	const struct spdk_level *current = last_set ?: levels;

	(void)state;
	while (!last_set && current->level != log_get_level())
		current++;
	rpc_succeed(call, json_object_new_string(current->name));
}

static const struct rpc_param level_params[] = {
	{"level", RPC_TEXT(struct request, level), .required = true},
	{0},
};

#define SETTER                                                                                     \
	set_level, level_params, sizeof(struct request), .bad_params_code = RPC_INTERNAL_ERROR
#define GETTER get_level, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS

const struct rpc_method rpc_log_methods[] = {
	{"log_set_level", SETTER},
	{"log_set_print_level", SETTER},
	{"log_get_level", GETTER},
	{"log_get_print_level", GETTER},
	{0},
};
