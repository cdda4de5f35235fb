/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd adopt`. */
#include "daemon/cli/client.h"
#include "daemon/cli/commands.h"
#include "daemon/config/backing.h"

#include <string.h>

struct settings {
	struct client client;
	const char *device;
	bool new_identity;
};

#define OPTION_NEW_IDENTITY CLIENT_FIRST_KEY

static const struct argp_option options[] = {
	{"BDEV", .flags = OPTION_DOC,
	 .doc = "its name in `nvmfxd status`, its PCI address, or a path with a / in it"},
	{"new-identity", OPTION_NEW_IDENTITY,
	 .doc = "it is not a copy: hosts see the old disk go, and a new one come"},
	CLIENT_SOCKET_OPTION,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	if (key == ARGP_KEY_ARG && state->arg_num == 0)
		settings->device = value;
	else if (key == OPTION_NEW_IDENTITY)
		settings->new_identity = true;
	else
		return client_parse_option(key, value, state);
	return 0;
}

static int run(void *input, struct error *error)
{
	struct settings *settings = input;
	bool is_path = strchr(settings->device, '/');
	char path[PATH_MAX];

	if (is_path && backing_absolute_path(settings->device, path, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "name", is_path ? path : settings->device);
	json_set_flag(params, "new_identity", settings->new_identity);
	return client_call(&settings->client, "nvmfx_adopt", params, NULL, error);
}

const struct command adopt_command = {
	.name = "adopt",
	.argp = {options, parse_option, "BDEV",
		 .doc = "Export a copy of a disk as that disk, or other storage as new.\v"
			"Hosts send a copy the writes that they were holding for the original."},
	.settings = &(struct settings){},
	.run = run,
};
