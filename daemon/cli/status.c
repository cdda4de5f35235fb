/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd status`. */
#include "daemon/cli/client.h"
#include "daemon/cli/commands.h"
#include "daemon/cli/report.h"
#include "nvme/support/output.h"

static const struct argp_option options[] = {
	{"json", CLIENT_OPTION_JSON,
	 .doc = "print the result of nvmfx_get_status, which has the counters too"},
	CLIENT_SOCKET_OPTION,
	{0},
};

static int call_daemon(void *client, const char *method, json_object **result, struct error *error)
{
	return client_call(client, method, NULL, result, error);
}

static int print_json(struct client *client, struct error *error)
{
	json_object *status = NULL;

	if (call_daemon(client, "nvmfx_get_status", &status, error) < 0)
		return error->code;
	output_print_json(status);
	json_object_put(status);
	return 0;
}

static int print_for_people(struct client *client, struct error *error)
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
	struct client *client = input;
	int result = client->json ? print_json(client, error) : print_for_people(client, error);

	return result ?: output_flush("the status", error);
}

const struct command status_command = {
	.name = "status",
	.argp = {options, client_parse_option,
		 .doc = "Show the interfaces, subsystems, namespaces and flows."},
	.settings = &(struct client){0},
	.run = run,
};
