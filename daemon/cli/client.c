/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/client.h"

#include <string.h>

const struct argp_option client_options[] = {CLIENT_OPTIONS, {0}};

/* NOLINTNEXTLINE(readability-non-const-parameter): argp gives the type. */
error_t client_parse_option(int key, char *value, struct argp_state *state)
{
	struct client *client = state->input;

	if (key == CLIENT_OPTION_JSON)
		client->json = true;
	else if (key == CLIENT_OPTION_RPC_SOCKET)
		client->rpc_socket = value;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

int client_connect(struct client *client, struct error *error)
{
	if (!client->is_connected &&
	    rpc_client_connect(&client->rpc, client->rpc_socket, error) < 0)
		return error->code;
	client->is_connected = true;
	return 0;
}

int client_call(struct client *client, const char *method, json_object *params,
		json_object **result, struct error *error)
{
	if (client_connect(client, error) < 0) {
		json_object_put(params);
		return error->code;
	}
	if (rpc_client_call(&client->rpc, method, params, result, error) == 0)
		return 0;
	error_drop_prefix(error, "Invalid parameters");
	return error_drop_prefix(error, strerror(-error->code));
}
