/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd adopt`. */
#include "daemon/cli/commands.h"
#include "daemon/config/backing.h"
#include "nvme/support/rpc_client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct settings {
	const char *device, *rpc_socket;
	bool new_identity;
};

static const struct option_spec options[] = {
	{"device", "BDEV", "its name in `nvmfxd status`, its PCI address, or a path with a / in it",
	 OPTION_TEXT(struct settings, device), .positional = true},
	{"new-identity", NULL, "it is not a copy: hosts see the old disk go, and a new one come",
	 OPTION_FLAG(struct settings, new_identity)},
	{"rpc-socket", "PATH", RPC_SOCKET_HELP, OPTION_TEXT(struct settings, rpc_socket)},
	{0},
};

static int run(int argc, char **argv)
{
	struct settings settings = {0};
	struct rpc_client client;
	struct error error;
	char path[PATH_MAX];
	int exit_status;

	if (!command_parse(&adopt_command, argc, argv, &settings, &exit_status))
		return exit_status;

	bool is_path = strchr(settings.device, '/');

	if ((is_path && backing_absolute_path(settings.device, path, &error) < 0) ||
	    rpc_client_connect(&client, settings.rpc_socket, &error) < 0)
		return command_fail(&error, EXIT_FAILURE);

	json_object *params = json_object_new_object();

	json_set_text(params, "name", is_path ? path : settings.device);
	json_set_flag(params, "new_identity", settings.new_identity);

	int result = rpc_client_call(&client, "nvmfx_adopt", params, NULL, &error);

	rpc_client_close(&client);
	return result < 0 ? command_fail(&error, EXIT_FAILURE) : EXIT_SUCCESS;
}

const struct command adopt_command = {
	.name = "adopt",
	.spec = {.usage = "nvmfxd adopt",
		 .summary = "Export a copy of a disk as that disk, or other storage as a new one.",
		 .options = options,
		 .epilogue =
			 "Hosts send a copy the writes that they were holding for the original."},
	.run = run,
};
