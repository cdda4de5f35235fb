/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd adopt`. */
#include "daemon/cli/commands.h"
#include "daemon/config/backing.h"
#include "nvme/support/rpc_client.h"

#include <string.h>

struct settings {
	const char *device, *rpc_socket;
	bool new_identity;
};

enum {
	OPTION_NEW_IDENTITY = OPTION_FIRST_KEY,
	OPTION_RPC_SOCKET
};

static const struct argp_option options[] = {
	{"BDEV", .flags = OPTION_DOC,
	 .doc = "its name in `nvmfxd status`, its PCI address, or a path with a / in it"},
	{"new-identity", OPTION_NEW_IDENTITY,
	 .doc = "it is not a copy: hosts see the old disk go, and a new one come"},
	{"rpc-socket", OPTION_RPC_SOCKET, "PATH", .doc = RPC_SOCKET_HELP},
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	if (key == ARGP_KEY_ARG && state->arg_num == 0)
		settings->device = value;
	else if (key == OPTION_NEW_IDENTITY)
		settings->new_identity = true;
	else if (key == OPTION_RPC_SOCKET)
		settings->rpc_socket = value;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static int run(void *input, struct error *error)
{
	const struct settings *settings = input;
	bool is_path = strchr(settings->device, '/');
	struct rpc_client client;
	char path[PATH_MAX];

	if ((is_path && backing_absolute_path(settings->device, path, error) < 0) ||
	    rpc_client_connect(&client, settings->rpc_socket, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "name", is_path ? path : settings->device);
	json_set_flag(params, "new_identity", settings->new_identity);

	int result = rpc_client_call(&client, "nvmfx_adopt", params, NULL, error);

	rpc_client_close(&client);
	return result;
}

const struct command adopt_command = {
	.name = "adopt",
	.argp = {options, parse_option, "BDEV",
		 .doc = "Export a copy of a disk as that disk, or other storage as new.\v"
			"Hosts send a copy the writes that they were holding for the original."},
	.settings = &(struct settings){0},
	.run = run,
};
