/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl policy`. */
#include "nvme/support/log.h"
#include "tools/steerctl/command.h"

#include <stdio.h>

static const struct argp_option options[] = {
	{"NAME", .flags = OPTION_DOC, .doc = "one of the policies below"},
	COMMON_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key != ARGP_KEY_ARG || state->arg_num > 0)
		return parse_common_option(key, value, state);
	arguments->policy = value;
	return 0;
}

static void print(const struct arguments *arguments, json_object *result)
{
	char name[128];

	log_escape(name, sizeof(name), arguments->policy ?: json_get_text(result, "policy"));
	printf("%s%s\n", arguments->policy ? "the policy is now " : "", name);
}

static int run(void *input, struct error *error)
{
	const struct arguments *arguments = input;

	if (!arguments->policy)
		return command_call(arguments, "nvmfx_get_policy", NULL, print, error);

	json_object *params = json_object_new_object();

	json_set_text(params, "name", arguments->policy);
	return command_call(arguments, "nvmfx_set_policy", params, print, error);
}

const struct command policy_command = {
	.name = "policy",
	.argp = {options, parse_option, "[NAME]",
		 .doc = "Choose how queues are given to cores, or show the choice.\v"
			"Policies:\n"
			"  locality      the worker of the arrival queue, unless it is overloaded\n"
			"  least-loaded  the worker with the least to do\n"
			"  round-robin   each worker in turn\n"
			"  dynamic       more workers as the load rises; moves running queues\n\n"
			"Examples:\n"
			"  steerctl policy dynamic\n"
			"  steerctl policy"},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
