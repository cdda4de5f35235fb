/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/command.h"

#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const struct argp_option common_options[] = {COMMON_OPTIONS, {0}};

error_t parse_common_option(int key, char *value, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	switch (key) {
	case OPTION_JSON:
		arguments->json = true;
		return 0;
	case OPTION_RPC_SOCKET:
		arguments->rpc_socket = value;
		return 0;
	case OPTION_CORE:
		return parse_number(value, 0, INT32_MAX, &arguments->core, option_error(state));
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

int command_call(const struct arguments *arguments, const char *method, json_object *params,
		 result_printer_t *print, struct error *error)
{
	struct rpc_client client;
	json_object *result = NULL;

	if (rpc_client_connect(&client, arguments->rpc_socket, error) < 0) {
		json_object_put(params);
		return error->code;
	}

	int status = rpc_client_call(&client, method, params, &result, error);

	rpc_client_close(&client);
	if (status < 0) {
		/* SPDK's "No such file" misleads about a flow, but scripts look for such words. */
		if (!arguments->method)
			error_drop_prefix(error, strerror(-status));
		return status;
	}
	if (arguments->json)
		output_print_json(result);
	else
		print(arguments, result);
	json_object_put(result);
	return 0;
}

void print_moved(json_object *result)
{
	uint64_t moved = json_get_number(result, "moved");

	printf("%" PRIu64 " flow%s moved\n", moved, moved == 1 ? "" : "s");
}
