/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl slow`. */
#include "nvme/support/parse.h"
#include "nvme/support/table.h"
#include "tools/steerctl/command.h"
#include "tools/steerctl/command_record.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_ROWS 20
#define MOST_ROWS 256
#define LONGEST_THRESHOLD_US 3600e6

enum action {
	SWITCH_ON,
	SWITCH_OFF,
	CLEAR,
	SHOW
};

struct slow_arguments {
	struct arguments common;
	enum action action;
	bool has_threshold;
	uint64_t threshold_us, count;
};

enum {
	OPTION_THRESHOLD = OPTION_FIRST_OWN,
	OPTION_ROWS,
	OPTION_FLOW
};

static const struct argp_option options[] = {
	{"ACTION", .flags = OPTION_DOC, .doc = "on, off or clear; without one, show the log"},
	{"threshold", OPTION_THRESHOLD, "TIME",
	 .doc = "with on: what is slow, as in 500us, 10ms or 2s (at first 10ms)"},
	{"count", OPTION_ROWS, "N", .doc = "show the last N (default 20; with --json all 256)"},
	{"flow", OPTION_FLOW, "ID", .doc = "list only the commands of this flow"},
	COMMON_OPTIONS,
	{0},
};

static int parse_time(const char *text, uint64_t *microseconds, struct error *error)
{
	static const struct {
		const char *name;
		double microseconds;
	} units[] = {{"us", 1}, {"ms", 1e3}, {"s", 1e6}};
	char *unit;
	double number = strtod(text, &unit);
	bool is_decimal = unit != text && unit == text + strspn(text, "0123456789.");

	for (size_t i = 0; is_decimal && i < ARRAY_SIZE(units); i++) {
		double time = number * units[i].microseconds;

		if (strcmp(unit, units[i].name) == 0 && time <= LONGEST_THRESHOLD_US) {
			*microseconds = (uint64_t)(time + 0.5);
			return 0;
		}
	}
	return error_set(
		error, -EINVAL,
		"\"%s\" is not a time of up to an hour with its unit, as in 500us, 10ms or 2s",
		text);
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	static const char *const actions[] = {
		[SWITCH_ON] = "on", [SWITCH_OFF] = "off", [CLEAR] = "clear", NULL};
	struct slow_arguments *arguments = state->input;
	struct error *error = option_error(state);

	if (key == ARGP_KEY_ARG && state->arg_num == 0) {
		int action = parse_choice(value, actions, error);

		arguments->action = MAX(action, 0);
		return MIN(action, 0);
	}
	if (key == OPTION_THRESHOLD) {
		arguments->has_threshold = true;
		return parse_time(value, &arguments->threshold_us, error);
	}
	if (key == OPTION_FLOW)
		return parse_number(value, 1, INT64_MAX, &arguments->common.flow, error);
	if (key == OPTION_ROWS)
		return parse_number(value, 1, MOST_ROWS, &arguments->count, error);
	if (key == ARGP_KEY_END && arguments->has_threshold && arguments->action != SWITCH_ON)
		return error_set(error, -EINVAL, "--threshold belongs to `steerctl slow on`");
	if (key == ARGP_KEY_END && (arguments->count || arguments->common.flow) &&
	    arguments->action != SHOW)
		return error_set(error, -EINVAL, "--count and --flow are for showing the log");
	return parse_common_option(key, value, state);
}

/* The figures fit in 80 columns, and the long texts follow. */
static const struct column columns[] = {
	{"ARRIVED(UTC)", COLUMN_TEXT, .key = "clock"},
	{"FLOW", COLUMN_NUMBER, .key = "flow"},
	{"OP", COLUMN_TEXT, .key = "operation"},
	{"TOTAL", COLUMN_TENTHS, .key = "ms", .inner_key = "total"},
	{"NET", COLUMN_TENTHS, .key = "ms", .inner_key = "network"},
	{"BUFFER", COLUMN_TENTHS, .key = "ms", .inner_key = "buffer"},
	{"LIMIT", COLUMN_TENTHS, .key = "ms", .inner_key = "rate_limit"},
	{"ORDER", COLUMN_TENTHS, .key = "ms", .inner_key = "ordering"},
	{"DEVICE", COLUMN_TENTHS, .key = "ms", .inner_key = "device"},
	{"RESULT", COLUMN_TEXT, .key = "result"},
	{"BDEV", COLUMN_TEXT, .key = "bdev"},
	{"PEER", COLUMN_TEXT, .key = "peer"},
	{0},
};

static json_object *in_milliseconds(json_object *microseconds)
{
	return json_object_new_double(json_object_get_double(microseconds) / 1e3);
}

static void add_cells(json_object *record)
{
	json_object *times = json_set(record, "ms", json_object_new_object());
	char text[RECORD_TEXT_SIZE];

	json_set_text(record, "clock", record_time(record, 3, text));
	json_set_text(record, "result", record_result(record, text));
	json_set(times, "total", in_milliseconds(json_get(record, "total_us")));
	json_object_object_foreach(json_get(record, "waited_us"), cause, time)
		json_set(times, cause, in_milliseconds(time));
}

static void print_table(const char *title, json_object *records, uint64_t total)
{
	if (!json_count(records))
		return;
	printf("\n%s, %zu of %" PRIu64 ", in milliseconds:\n", title, json_count(records), total);
	for (size_t i = 0; i < json_count(records); i++)
		add_cells(json_at(records, i));
	table_write(stdout, "", columns, records);
}

/* Returns their sum. */
static uint64_t print_counts(json_object *counts)
{
	uint64_t total = 0;

	json_object_object_foreach(counts, cause, value) {
		uint64_t count = json_object_get_uint64(value);

		if (count)
			printf("%s %s %" PRIu64, total ? "," : "By their longest wait:",
			       strcmp(cause, "rate_limit") == 0 ? "rate limit" : cause, count);
		total += count;
	}
	if (total)
		puts(".");
	return total;
}

static void print_log(const struct arguments *arguments, json_object *log)
{
	bool is_on = json_get_flag(log, "enabled");

	(void)arguments;
	if (is_on)
		printf("The log is on, for commands that take %.10g ms or more.\n",
		       (double)json_get_number(log, "threshold_us") / 1e3);
	else
		puts("The log is off; `steerctl slow on` starts it.");

	uint64_t total = print_counts(json_get(log, "counts"));

	if (is_on && !total)
		puts("No slow command has ended.");
	print_table("The last to end", json_get(log, "commands"), total);
	print_table("Still waiting", json_get(log, "in_progress"),
		    json_get_number(log, "in_progress_count"));
}

static void print_change(const struct arguments *common, json_object *result)
{
	static const char *const states[] = {[SWITCH_ON] = "on; `steerctl slow` shows it",
					     [SWITCH_OFF] = "off, and keeps its entries",
					     [CLEAR] = "empty"};

	(void)result;
	printf("the slow-command log is %s\n",
	       states[container_of(common, struct slow_arguments, common)->action]);
}

static int run(void *input, struct error *error)
{
	const struct slow_arguments *arguments = input;
	json_object *params = json_object_new_object();

	if (arguments->action == SHOW) {
		if (arguments->common.flow)
			json_set_number(params, "id", arguments->common.flow);
		json_set_number(params, "count",
				arguments->count
					?: arguments->common.json ? MOST_ROWS
								  : DEFAULT_ROWS);
		return command_call(&arguments->common, "nvmfx_get_slow_commands", params,
				    print_log, error);
	}
	if (arguments->action == CLEAR)
		json_set_flag(params, "clear", true);
	else
		json_set_flag(params, "enable", arguments->action == SWITCH_ON);
	if (arguments->has_threshold)
		json_set_number(params, "threshold_us", arguments->threshold_us);
	return command_call(&arguments->common, "nvmfx_set_slow_log", params, print_change, error);
}

const struct command slow_command = {
	.name = "slow",
	.argp = {options, parse_option, "[ACTION]",
		 .doc = "Log slow I/O commands, and show where each waited.\v" RECORD_CAUSES_HELP
			"Commands that are still waiting are shown even while the log is off.\n\n"
			"Examples:\n"
			"  steerctl slow on --threshold 5ms\n"
			"  steerctl slow\n"
			"  steerctl slow --json | jq '.commands[] | select(.cause == \"device\")'\n"
			"  steerctl slow off"},
	.settings = &(struct slow_arguments){.action = SHOW},
	.run = run,
};
