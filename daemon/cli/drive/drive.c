/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd drive`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/drive/commands.h"
#include "nvme/support/output.h"

#include <sys/socket.h>

error_t drive_parse_option(int key, char *value, struct argp_state *state)
{
	if (key != ARGP_KEY_ARG || state->arg_num > 0)
		return client_parse_option(key, value, state);
	((struct drive_client *)state->input)->drive = value;
	return 0;
}

int drive_call(struct drive_client *settings, const char *method, json_object *params,
	       json_object **result, struct error *error)
{
	static const struct timeval forever;

	if (client_connect(&settings->client, error) < 0) {
		json_object_put(params);
		return error->code;
	}
	/* A drive may take minutes to reset, and hours to erase. The daemon bounds both. */
	setsockopt(settings->client.rpc.fd, SOL_SOCKET, SO_RCVTIMEO, &forever, sizeof(forever));
	params = params ?: json_object_new_object();
	json_set_text(params, "name", settings->drive);
	return client_call(&settings->client, method, params, result, error);
}

int drive_print(const struct client *client, json_object *result,
		void (*print)(const json_object *result), struct error *error)
{
	if (client->json)
		output_print_json(result);
	else
		print(result);
	json_object_put(result);
	return output_flush("the answer", error);
}

const struct command drive_command = {
	.name = "drive",
	.argp = {client_options,
		 .doc = "Inspect, reset, update or erase the drives on vfio.\v"
			"A drive that is bound to vfio-pci and not attached is opened for the "
			"command."},
	.commands = (const struct command *const[]){&drive_list_command, &drive_show_command,
						    &drive_health_command, &drive_log_command,
						    &drive_reset_command, &drive_firmware_command,
						    &drive_format_command, &drive_sanitize_command,
						    NULL},
};
