/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd status`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/report.h"
#include "nvme/support/output.h"
#include "nvme/support/rpc_client.h"

struct settings {
	const char *rpc_socket;
	bool json;
};

enum {
	OPTION_JSON = OPTION_FIRST_KEY,
	OPTION_RPC_SOCKET
};

static const struct argp_option options[] = {
	{"json", OPTION_JSON,
	 .doc = "print the result of nvmfx_get_status, which has the counters too"},
	{"rpc-socket", OPTION_RPC_SOCKET, "PATH", .doc = RPC_SOCKET_HELP},
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	if (key == OPTION_JSON)
		settings->json = true;
	else if (key == OPTION_RPC_SOCKET)
		settings->rpc_socket = value;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static int call_daemon(void *client, const char *method, json_object **result, struct error *error)
{
	return rpc_client_call(client, method, NULL, result, error);
}

static int print_json(struct rpc_client *client, struct error *error)
{
	json_object *status = NULL;

	if (call_daemon(client, "nvmfx_get_status", &status, error) < 0)
		return error->code;
	output_print_json(status);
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

static int run(void *input, struct error *error)
{
	const struct settings *settings = input;
	struct rpc_client client;

	if (rpc_client_connect(&client, settings->rpc_socket, error) < 0)
		return error->code;

	int result = settings->json ? print_json(&client, error) : print_for_people(&client, error);

	rpc_client_close(&client);
	return result ?: output_flush("the status", error);
}

const struct command status_command = {
	.name = "status",
	.argp = {options, parse_option,
		 .doc = "Show the interfaces, subsystems, namespaces and flows."},
	.settings = &(struct settings){0},
	.run = run,
};
