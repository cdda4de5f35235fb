/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl flows`. */
#include "nvme/support/table.h"
#include "tools/steerctl/command.h"

/* The long texts come last, so that a narrow terminal keeps the figures together. */
static const struct column columns[] = {
	{"ID", COLUMN_NUMBER, .key = "id"},
	{"PEER", COLUMN_TEXT, .key = "peer"},
	{"QID", COLUMN_NUMBER, .key = "qid"},
	{"CORE", COLUMN_NUMBER, .key = "core"},
	{"BY", COLUMN_TEXT, .key = "placed_by"},
	{"RXQ", COLUMN_NUMBER, .key = "rx_queue"},
	{"PATH", COLUMN_TEXT, .key = "path"},
	{"PATH-BY", COLUMN_TEXT, .key = "path_by"},
	{"IOPS", COLUMN_NUMBER, .key = "iops"},
	{"LAT(us)", COLUMN_NUMBER, .key = "latency_us"},
	{"RTT(us)", COLUMN_NUMBER, .key = "rtt_us"},
	{"CWND", COLUMN_SIZE, .key = "congestion_window"},
	{"SNDWND", COLUMN_SIZE, .key = "send_window"},
	{"RCVWND", COLUMN_SIZE, .key = "receive_window"},
	{"RETRANS", COLUMN_NUMBER, .key = "retransmits"},
	{"TLS", COLUMN_TEXT, .key = "tls"},
	{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem_nqn"},
	{"HOST", COLUMN_TEXT, .key = "host_nqn"},
	{"WHY NOT XDP", COLUMN_TEXT, .key = "reason"},
	{0},
};

static void print(const struct arguments *arguments, json_object *flows)
{
	(void)arguments;
	if (json_count(flows))
		table_write(stdout, "", columns, flows);
	else
		puts("no host is connected");
}

static int run(void *arguments, struct error *error)
{
	return command_call(arguments, "nvmfx_get_flows", NULL, print, error);
}

const struct command flows_command = {
	.name = "flows",
	.argp = {common_options, parse_common_option,
		 .doc = "List the queues, with the core and the path of each.\v"
			"Admin queues (QID 0) have no core: the control thread serves them. "
			"LAT is the mean time of a command in the target. CWND is TCP's congestion "
			"window, SNDWND the host's window and RCVWND the target's.\n\n"
			"Examples:\n"
			"  steerctl flows\n"
			"  steerctl flows --json | jq '.[] | select(.path == \"socket\")'"},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
