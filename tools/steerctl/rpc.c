/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl rpc`. */
#include "tools/steerctl/command.h"

#include <errno.h>
#include <string.h>

static const struct option_spec options[] = {
	{"method", "METHOD", "its name; rpc_get_methods lists them all", .positional = true,
	 OPTION_TEXT(struct arguments, method)},
	{"params", "JSON", "its parameters, as an object", .positional = true, .optional = true,
	 OPTION_TEXT(struct arguments, params)},
	JSON_OPTION,
	RPC_SOCKET_OPTION,
	{0},
};

/* `*params` is NULL if `text` is. */
static int parse_params(const char *text, json_object **params, struct error *error)
{
	*params = NULL;
	if (!text)
		return 0;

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

static int check(const struct arguments *arguments, struct error *error)
{
	json_object *params;
	int result = parse_params(arguments->params, &params, error);

	json_object_put(params);
	return result;
}

static void print(const struct arguments *arguments, json_object *result)
{
	(void)arguments;
	print_json(result);
}

static int run(const struct arguments *arguments, struct error *error)
{
	json_object *params;

	if (parse_params(arguments->params, &params, error) < 0)
		return error->code;
	return command_call(arguments, arguments->method, params, print, error);
}

const struct command rpc_command = {
	.name = "rpc",
	.spec = {.usage = "steerctl rpc",
		 .summary = "Call any JSON-RPC method and print its result.",
		 .options = options,
		 .epilogue = "Examples:\n"
			     "  steerctl rpc nvmf_get_subsystems\n"
			     "  steerctl rpc bdev_malloc_create '{\"num_blocks\": 2048, "
			     "\"block_size\": 512}'"},
	.check = check,
	.run = run,
};
