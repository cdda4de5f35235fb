/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl trace`. */
#include "nvme/support/output.h"
#include "nvme/support/parse.h"
#include "tools/steerctl/command.h"
#include "tools/steerctl/command_record.h"
#include "tools/steerctl/feed.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct trace {
	struct arguments common;
	uint64_t limit; /* 0: none */
	uint64_t printed, dropped;
};

enum {
	OPTION_COMMANDS = OPTION_FIRST_OWN
};

static const struct argp_option options[] = {
	{"ID", .flags = OPTION_DOC, .doc = "the flow, as `steerctl flows` lists it"},
	{"count", OPTION_COMMANDS, "N", .doc = "stop after N commands"},
	COMMON_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct trace *trace = state->input;

	if (key == ARGP_KEY_ARG && state->arg_num == 0)
		return parse_number(value, 0, INT64_MAX, &trace->common.flow, option_error(state));
	if (key == OPTION_COMMANDS)
		return parse_number(value, 1, INT64_MAX, &trace->limit, option_error(state));
	return parse_common_option(key, value, state);
}

static void print_headings(void)
{
	printf("%-15s %-12s %4s %11s %6s %8s %7s %7s %7s %7s %7s %s\n", "ARRIVED(UTC)", "OP",
	       "NSID", "LBA", "BLOCKS", "TOTAL", "NET", "BUFFER", "LIMIT", "ORDER", "DEVICE",
	       "RESULT");
}

static const char *number_or_dash(const json_object *record, const char *key)
{
	return json_get(record, key) ? json_get_text(record, key) : "-";
}

static void print_line(const json_object *record)
{
	char text[RECORD_TEXT_SIZE];

	printf("%-15s %-12s %4s %11s %6s %8.0f", record_time(record, 6, text),
	       json_get_text(record, "operation"),
	       json_get_number(record, "nsid") == UINT32_MAX ? "all"
							     : json_get_text(record, "nsid"),
	       number_or_dash(record, "lba"), number_or_dash(record, "blocks"),
	       json_object_get_double(json_get(record, "total_us")));
	json_object_object_foreach(json_get(record, "waited_us"), cause, time) {
		(void)cause;
		printf(" %7.0f", json_object_get_double(time));
	}
	printf(" %s\n", record_result(record, text));
}

static bool has_enough(const struct trace *trace)
{
	return trace->limit && trace->printed == trace->limit;
}

static int print_batch(void *context, json_object *batch, struct error *error)
{
	struct trace *trace = context;
	json_object *records = json_get(batch, "commands");

	if (!has_enough(trace))
		trace->dropped = json_get_number(batch, "dropped");
	for (size_t i = 0; i < json_count(records) && !has_enough(trace); i++, trace->printed++) {
		if (trace->common.json)
			puts(json_serialize(json_at(records, i), JSON_C_TO_STRING_PLAIN) ?: "");
		else
			print_line(json_at(records, i));
	}
	if (output_flush("the trace", error) < 0)
		return error->code;
	if (json_get(batch, "ended"))
		fprintf(stderr, "%s: %" PRIu64 " shown, %" PRIu64 " dropped%s\n",
			json_get_text(batch, "ended"), trace->printed, trace->dropped,
			trace->dropped ? " because they came faster than they were read" : "");
	return has_enough(trace) ? FEED_STOP : 0;
}

static int run(void *input, struct error *error)
{
	struct trace *trace = input;
	struct rpc_client client;

	if (rpc_client_connect(&client, trace->common.rpc_socket, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_number(params, "id", trace->common.flow);
	feed_catch_signals();

	int result = rpc_client_call(&client, "nvmfx_start_trace", params, NULL, error);

	if (result == 0) {
		fprintf(stderr, "tracing flow %" PRIu64 ", in microseconds; Ctrl-C ends it\n",
			trace->common.flow);
		if (!trace->common.json)
			print_headings();
		result = feed_follow(&client, print_batch, trace, error);
	}
	rpc_client_close(&client);
	if (result < 0)
		error_drop_prefix(error, strerror(-result));
	return result;
}

const struct command trace_command = {
	.name = "trace",
	.argp = {options, parse_option, "ID",
		 .doc = "Print each command of one I/O queue as it ends, and where it "
			"waited.\v" RECORD_CAUSES_HELP
			"It runs until the flow ends or it is interrupted. With --json, each line\n"
			"is an object. Commands that come faster than they are read are dropped\n"
			"from the trace, and counted.\n\n"
			"Examples:\n"
			"  steerctl trace 7\n"
			"  steerctl trace 7 --count 1000 --json | jq .waited_us.device"},
	.settings = &(struct trace){.limit = 0},
	.run = run,
};
