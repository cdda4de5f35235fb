/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl rpc`. */
#include "nvme/support/output.h"
#include "tools/steerctl/command.h"

#include <errno.h>
#include <string.h>

static const struct argp_option options[] = {
	COMMON_OPTIONS,
	{"METHOD", .flags = OPTION_DOC, .doc = "its name; rpc_get_methods lists them all"},
	{"JSON", .flags = OPTION_DOC, .doc = "its parameters, as an object", .group = 1},
	{0},
};

static int parse_params(const char *text, json_object **params, struct error *error)
{
	json_tokener *parser = json_tokener_new();

	if (!parser)
		return error_set(error, -ENOMEM, "out of memory");
	json_tokener_set_flags(parser, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
	*params = json_tokener_parse_ex(parser, text, (int)strlen(text) + 1);

	enum json_tokener_error fault = json_tokener_get_error(parser);

	json_tokener_free(parser);
	if (json_object_is_type(*params, json_type_object))
		return 0;
	json_object_put(*params);
	*params = NULL;
	return error_set(error, -EINVAL,
			 "the parameters are not a JSON object%s%s; write them as in "
			 "'{\"name\": \"Malloc0\"}'",
			 fault ? ": " : "", fault ? json_tokener_error_desc(fault) : "");
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key != ARGP_KEY_ARG || state->arg_num > 1)
		return parse_common_option(key, value, state);
	if (state->arg_num == 1)
		return parse_params(value, &arguments->params, option_error(state));
	arguments->method = value;
	return 0;
}

static void print(const struct arguments *arguments, json_object *result)
{
	(void)arguments;
	output_print_json(result);
}

static int run(void *input, struct error *error)
{
	const struct arguments *arguments = input;

	return command_call(arguments, arguments->method, arguments->params, print, error);
}

const struct command rpc_command = {
	.name = "rpc",
	.argp = {options, parse_option, "METHOD [JSON]",
		 .doc = "Call any JSON-RPC method and print its result.\v"
			"Examples:\n"
			"  steerctl rpc nvmf_get_subsystems\n"
			"  steerctl rpc bdev_malloc_create '{\"num_blocks\": 2048, \"block_size\": "
			"512}'"},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
