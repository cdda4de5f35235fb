/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl cores`. */
#include "nvme/support/table.h"
#include "tools/steerctl/command.h"

static const struct column columns[] = {
	{"CORE", COLUMN_NUMBER, .key = "core"},
	{"NODE", COLUMN_NUMBER, .key = "numa_node"},
	{"FLOWS", COLUMN_NUMBER, .key = "flows"},
	{"LOAD", COLUMN_PERCENT, .key = "load"},
	{"IOPS", COLUMN_NUMBER, .key = "iops"},
	{"P50(us)", COLUMN_TENTHS, "latency_us", "p50"},
	{"P99(us)", COLUMN_TENTHS, "latency_us", "p99"},
	{"P99.9(us)", COLUMN_TENTHS, "latency_us", "p999"},
	{"COMMANDS", COLUMN_NUMBER, .key = "commands"},
	{0},
};

static void print(const struct arguments *arguments, json_object *cores)
{
	(void)arguments;
	table_write(stdout, "", columns, cores);
}

static int run(void *arguments, struct error *error)
{
	return command_call(arguments, "nvmfx_get_cores", NULL, print, error);
}

const struct command cores_command = {
	.name = "cores",
	.argp = {common_options, parse_common_option,
		 .doc = "List the workers, with their load and latency.\v"
			"Rates are over about the last second. Latency is the time inside the "
			"target.\n\n"
			"Examples:\n"
			"  steerctl cores\n"
			"  steerctl cores --json | jq 'map(.iops) | add'"},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
