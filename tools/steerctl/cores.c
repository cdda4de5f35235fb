/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl cores`. */
#include "tools/steerctl/columns.h"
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
	columns_write(columns, cores, stdout);
}

static int run(const struct arguments *arguments, struct error *error)
{
	return command_call(arguments, "nvmfx_get_cores", NULL, print, error);
}

const struct command cores_command = {
	.name = "cores",
	.spec = {.usage = "steerctl cores",
		 .summary = "List the workers, with their load and latency.",
		 .options = common_options,
		 .epilogue = "Rates are over about the last second. Latency is the time inside the "
			     "target.\n\n"
			     "Examples:\n"
			     "  steerctl cores\n"
			     "  steerctl cores --json | jq 'map(.iops) | add'"},
	.run = run,
};
