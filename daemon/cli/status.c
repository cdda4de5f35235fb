/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd status`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/report.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct settings {
	const char *rpc_socket;
	bool json;
};

static const struct option_spec options[] = {
	{"json", NULL, "print the result of nvmfx_get_status, which has the counters too",
	 OPTION_FLAG(struct settings, json)},
	{"rpc-socket", "PATH", RPC_SOCKET_HELP, OPTION_TEXT(struct settings, rpc_socket)},
	{0},
};

static int call_daemon(void *client, const char *method, json_object **result, struct error *error)
{
	return rpc_client_call(client, method, NULL, result, error);
}

static int print_json(struct rpc_client *client, struct error *error)
{
	json_object *status = NULL;

	if (call_daemon(client, "nvmfx_get_status", &status, error) < 0)
		return error->code;
	puts(json_object_to_json_string_ext(status, JSON_C_TO_STRING_PRETTY |
							    JSON_C_TO_STRING_SPACED |
							    JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(status);
	return 0;
}

static int print_for_people(struct rpc_client *client, struct error *error)
{
	struct report report;
	int result = report_fetch(&report, call_daemon, client, error);

	if (result == 0) {
		report_print_configuration(&report);
		report_print_flows(&report);
	}
	report_release(&report);
	return result;
}

static int run(int argc, char **argv)
{
	struct settings settings = {0};
	struct rpc_client client;
	struct error error;
	int exit_status;

	if (!command_parse(&status_command, argc, argv, &settings, &exit_status))
		return exit_status;
	if (rpc_client_connect(&client, settings.rpc_socket, &error) < 0)
		return command_fail(&error, EXIT_FAILURE);

	int result =
		settings.json ? print_json(&client, &error) : print_for_people(&client, &error);

	rpc_client_close(&client);
	if (result == 0 && fflush(stdout) != 0)
		result = error_set(&error, -errno, "cannot write the status: %s", strerror(errno));
	return result < 0 ? command_fail(&error, EXIT_FAILURE) : EXIT_SUCCESS;
}

const struct command status_command = {
	.name = "status",
	.spec = {.usage = "nvmfxd status",
		 .summary = "Show the interfaces, subsystems, namespaces and flows.",
		 .options = options},
	.run = run,
};
