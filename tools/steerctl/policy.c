/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl policy`. */
#include "nvme/support/log.h"
#include "tools/steerctl/command.h"

#include <stdio.h>

static const struct option_spec options[] = {
	{"name", "NAME", "one of the policies below", .positional = true, .optional = true,
	 OPTION_TEXT(struct arguments, policy)},
	JSON_OPTION,
	RPC_SOCKET_OPTION,
	{0},
};

static void print(const struct arguments *arguments, json_object *result)
{
	char name[128];

	log_escape(name, sizeof(name), arguments->policy ?: json_get_text(result, "policy"));
	printf("%s%s\n", arguments->policy ? "the policy is now " : "", name);
}

static int run(const struct arguments *arguments, struct error *error)
{
	if (!arguments->policy)
		return command_call(arguments, "nvmfx_get_policy", NULL, print, error);

	json_object *params = json_object_new_object();

	json_set_text(params, "name", arguments->policy);
	return command_call(arguments, "nvmfx_set_policy", params, print, error);
}

const struct command policy_command = {
	.name = "policy",
	.spec = {.usage = "steerctl policy",
		 .summary = "Choose how queues are given to cores, or show the choice.",
		 .options = options,
		 .epilogue =
			 "Policies:\n"
			 "  locality      the worker of the arrival queue, unless it is "
			 "overloaded\n"
			 "  least-loaded  the worker with the least to do\n"
			 "  round-robin   each worker in turn\n"
			 "  dynamic       few workers at low load, more as it rises; moves running "
			 "queues\n\n"
			 "Examples:\n"
			 "  steerctl policy dynamic\n"
			 "  steerctl policy"},
	.run = run,
};
