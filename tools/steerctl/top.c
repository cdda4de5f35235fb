/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl top`. */
#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"
#include "nvme/support/table.h"
#include "tools/steerctl/command.h"
#include "tools/steerctl/terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_INTERVAL_MS 1000
#define WIDE_TERMINAL 110     /* columns, which hold any address beside the main figures */
#define RPC_TIMEOUT_SECONDS 2 /* short, since keys and signals wait during a call */

static const struct argp_option options[] = {
	{"interval", OPTION_INTERVAL, "MS", .doc = "milliseconds between updates (default 1000)"},
	COMMON_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key != OPTION_INTERVAL)
		return parse_common_option(key, value, state);
	return parse_number(value, 100, 3600000, &arguments->interval_ms, option_error(state));
}

/* A narrow terminal has room only for the columns of the first ranks. */
struct ranked_column {
	unsigned rank;
	struct column column;
};

static const struct ranked_column core_columns[] = {
	{0, {"CORE", COLUMN_NUMBER, .key = "core"}},
	{3, {"", COLUMN_BAR, .key = "load"}},
	{0, {"LOAD", COLUMN_PERCENT, .key = "load"}},
	{1, {"FLOWS", COLUMN_NUMBER, .key = "flows"}},
	{0, {"IOPS", COLUMN_NUMBER, .key = "iops"}},
	{0, {"P50(us)", COLUMN_TENTHS, "latency_us", "p50"}},
	{0, {"P99(us)", COLUMN_TENTHS, "latency_us", "p99"}},
	{2, {"P99.9(us)", COLUMN_TENTHS, "latency_us", "p999"}},
};

static const struct ranked_column flow_columns[] = {
	{0, {"ID", COLUMN_NUMBER, .key = "id"}},
	{0, {"PEER", COLUMN_TEXT, .key = "peer"}},
	{6, {"QID", COLUMN_NUMBER, .key = "qid"}},
	{2, {"CORE", COLUMN_NUMBER, .key = "core"}},
	{8, {"RXQ", COLUMN_NUMBER, .key = "rx_queue"}},
	{3, {"PATH", COLUMN_TEXT, .key = "path"}},
	{0, {"IOPS", COLUMN_NUMBER, .key = "iops"}},
	{1, {"LAT(us)", COLUMN_NUMBER, .key = "latency_us"}},
	{4, {"RTT(us)", COLUMN_NUMBER, .key = "rtt_us"}},
	{7, {"CWND", COLUMN_SIZE, .key = "congestion_window"}},
	{7, {"SNDWND", COLUMN_SIZE, .key = "send_window"}},
	{7, {"RCVWND", COLUMN_SIZE, .key = "receive_window"}},
	{5, {"RETRANS", COLUMN_NUMBER, .key = "retransmits"}},
	{9, {"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem_nqn"}},
	{10, {"HOST", COLUMN_TEXT, .key = "host_nqn"}},
};

#define MAX_COLUMNS ARRAY_SIZE(flow_columns)

static void write_fitted(FILE *stream, const struct ranked_column *ranked, size_t count,
			 json_object *rows)
{
	size_t widths[MAX_COLUMNS] = {0}, room = terminal_width() + strlen(TABLE_GAP);
	struct column shown[MAX_COLUMNS + 1] = {0}, *next = shown;
	unsigned last_rank = 0;

	for (size_t i = 0; i < count; i++)
		widths[ranked[i].rank] +=
			table_column_width(&ranked[i].column, rows) + strlen(TABLE_GAP);
	for (size_t used = widths[0];
	     last_rank + 1 < MAX_COLUMNS && used + widths[last_rank + 1] <= room;)
		used += widths[++last_rank];
	for (size_t i = 0; i < count; i++)
		if (ranked[i].rank <= last_rank)
			*next++ = ranked[i].column;
	table_write(stream, "", shown, rows);
}

/* A long IPv6 address would crowd out the figures. Its end is what tells hosts apart. */
static json_object *with_short_peer(json_object *flow)
{
	const char *peer = json_get_text(flow, "peer");
	char end[sizeof("255.255.255.255:65535")];
	json_object *copy = NULL;

	if (strlen(peer) < sizeof(end) || terminal_width() >= WIDE_TERMINAL ||
	    json_object_deep_copy(flow, &copy, NULL) < 0)
		return json_object_get(flow);
	snprintf(end, sizeof(end), "..%s", peer + strlen(peer) - (sizeof(end) - sizeof("..")));
	json_set_text(copy, "peer", end);
	return copy;
}

/* Returns {policy, pins, cores, flows}, or NULL. It connects each time, to survive a restart. */
static json_object *fetch_state(const char *rpc_socket, struct error *error)
{
	json_object *state = NULL, *cores = NULL, *flows = NULL;
	struct rpc_client client;

	if (rpc_client_connect_within(&client, rpc_socket, RPC_TIMEOUT_SECONDS, error) < 0)
		return NULL;
	if (rpc_client_call(&client, "nvmfx_get_policy", NULL, &state, error) == 0 &&
	    rpc_client_call(&client, "nvmfx_get_cores", NULL, &cores, error) == 0 &&
	    rpc_client_call(&client, "nvmfx_get_flows", NULL, &flows, error) == 0) {
		if (json_object_is_type(state, json_type_object)) {
			json_set(state, "cores", cores);
			json_set(state, "flows", flows);
			rpc_client_close(&client);
			return state;
		}
		error_set(error, -EBADMSG, "%s: the answer is not nvmfxd's; check --rpc-socket",
			  client.address.sun_path);
	}
	json_object_put(state);
	json_object_put(cores);
	json_object_put(flows);
	rpc_client_close(&client);
	return NULL;
}

static int busiest_first(const void *left, const void *right)
{
	json_object *first = *(json_object *const *)left, *second = *(json_object *const *)right;
	uint64_t first_iops = json_get_number(first, "iops");
	uint64_t second_iops = json_get_number(second, "iops");

	if (first_iops != second_iops)
		return first_iops > second_iops ? -1 : 1;
	return json_get_number(first, "id") < json_get_number(second, "id") ? -1 : 1;
}

static void write_summary(json_object *state, json_object *io_flows, FILE *stream)
{
	json_object *cores = json_get(state, "cores");
	size_t on_xdp = 0;
	double iops = 0;
	char policy[128];

	for (size_t i = 0; i < json_count(cores); i++)
		iops += json_object_get_double(json_get(json_at(cores, i), "iops"));
	for (size_t i = 0; i < json_count(io_flows); i++)
		on_xdp += strcmp(json_get_text(json_at(io_flows, i), "path"), "xdp") == 0;
	log_escape(policy, sizeof(policy), json_get_text(state, "policy"));
	fprintf(stream, "IOPS: %.0f   I/O queues: %zu (%zu on XDP)   policy: %s   pins: %zu\n\n",
		iops, json_count(io_flows), on_xdp, policy, json_count(json_get(state, "pins")));
}

static void write_frame(json_object *state, FILE *stream)
{
	json_object *flows = json_get(state, "flows"), *io_flows = json_object_new_array();

	for (size_t i = 0; i < json_count(flows); i++)
		if (json_get_number(json_at(flows, i), "qid"))
			json_append(io_flows, with_short_peer(json_at(flows, i)));
	write_summary(state, io_flows, stream);
	write_fitted(stream, core_columns, ARRAY_SIZE(core_columns), json_get(state, "cores"));
	if (json_count(io_flows)) {
		json_object_array_sort(io_flows, busiest_first);
		fputc('\n', stream);
		write_fitted(stream, flow_columns, ARRAY_SIZE(flow_columns), io_flows);
	}
	json_object_put(io_flows);
}

/* Shows `failure` if `state` is NULL. */
static void show(json_object *state, const struct error *failure)
{
	char *text = NULL, cause[sizeof(failure->text)];
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return;
	if (state) {
		write_frame(state, stream);
	} else {
		log_escape(cause, sizeof(cause), failure->text);
		fprintf(stream, "waiting for the daemon\n\n%s\n", cause);
	}
	if (fclose(stream) == 0)
		terminal_show(text, "q quits");
	free(text);
}

static int watch(const struct arguments *arguments, json_object **state, struct error *error)
{
	uint64_t interval = (arguments->interval_ms ?: DEFAULT_INTERVAL_MS) * MILLISECOND;
	uint64_t deadline = clock_now() + interval;
	enum terminal_event event = TERMINAL_REDRAW;
	struct terminal terminal;

	if (terminal_open(&terminal, error) < 0)
		return error->code;
	while (event != TERMINAL_QUIT) {
		if (event == TERMINAL_TIMEOUT) {
			json_object_put(*state);
			*state = fetch_state(arguments->rpc_socket, error);
			deadline = clock_now() + interval;
		}
		show(*state, error);
		event = terminal_wait(&terminal, deadline);
	}
	terminal_close(&terminal);
	return 0;
}

static bool has_screen(void)
{
	return isatty(STDOUT_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
}

static int run(void *input, struct error *error)
{
	const struct arguments *arguments = input;
	json_object *state = fetch_state(arguments->rpc_socket, error);
	int result = 0;

	if (!state)
		return error->code;
	if (arguments->json)
		output_print_json(state);
	else if (has_screen())
		result = watch(arguments, &state, error);
	else
		write_frame(state, stdout);
	json_object_put(state);
	return result;
}

const struct command top_command = {
	.name = "top",
	.argp = {options, parse_option,
		 .doc = "Watch the cores and the busiest queues.\v"
			"A wider terminal shows more columns. q quits. With --json, or if the "
			"output is not a terminal, it prints "
			"once.\n\n"
			"Examples:\n"
			"  steerctl top\n"
			"  steerctl top --interval 250"},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
