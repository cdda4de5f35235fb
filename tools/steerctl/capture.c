/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl capture`. Its messages go to standard error, since the capture may go to the output. */
#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"
#include "tools/steerctl/capture_file.h"
#include "tools/steerctl/command.h"
#include "tools/steerctl/feed.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define SMALLEST_MAX_SIZE KIB

struct settings {
	struct arguments common; /* first, for parse_common_option() */
	uint64_t max_size, count, seconds;
	bool has_flow, keeps_data;
};

struct progress {
	struct capture_file file;
	uint64_t deadline, packets, dropped;
	char ending[160];
};

enum {
	OPTION_DATA = OPTION_FIRST_KEY + 64,
	OPTION_MAX_SIZE,
	OPTION_DURATION,
};

static const struct argp_option options[] = {
	{"MATCH", .flags = OPTION_DOC,
	 .doc = "a flow's ID, host=NQN, subsystem=NQN or address=ADDR[/PREFIX] (default: all)"},
	{"write", 'w', "FILE", .doc = "the pcapng file to make, or - for standard output"},
	{"data", OPTION_DATA, .doc = "also record hosts' data, and any authentication messages"},
	{"max-size", OPTION_MAX_SIZE, "SIZE", .doc = "stop at this size of the file (default 64M)"},
	{"count", 'c', "N", .doc = "stop after this many packets"},
	{"duration", OPTION_DURATION, "SECONDS", .doc = "stop after this long"},
	{"force", OPTION_FORCE, .doc = "replace FILE if it exists"},
	COMMON_OPTIONS,
	{0},
};

static int parse_match(struct settings *settings, const char *text, struct error *error)
{
	settings->has_flow = *text && !text[strspn(text, "0123456789")];
	if (settings->has_flow)
		return parse_number(text, 0, INT64_MAX, &settings->common.flow, error);
	settings->common.match = text;
	return 0;
}

static int parse_max_size(const char *text, uint64_t *size, struct error *error)
{
	if (parse_size(text, size, error) < 0)
		return error->code;
	if (*size < SMALLEST_MAX_SIZE || *size > INT64_MAX)
		return error_set(error, -EINVAL, "\"%.40s\" is out of range; give 1K or more",
				 text);
	return 0;
}

static int check_settings(const struct arguments *arguments, struct error *error)
{
	if (!arguments->file || !*arguments->file)
		return error_set(error, -EINVAL, "the file is missing; give -w FILE");
	if (arguments->json && capture_file_is_stdout(arguments->file))
		return error_set(error, -EINVAL,
				 "--json and `-w -` both need standard output; name a file");
	return 0;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;
	struct error *error = option_error(state);

	switch (key) {
	case ARGP_KEY_ARG:
		return state->arg_num ? ARGP_ERR_UNKNOWN : parse_match(settings, value, error);
	case 'w':
		settings->common.file = value;
		return 0;
	case OPTION_DATA:
		settings->keeps_data = true;
		return 0;
	case OPTION_MAX_SIZE:
		return parse_max_size(value, &settings->max_size, error);
	case 'c':
		return parse_number(value, 1, INT64_MAX, &settings->count, error);
	case OPTION_DURATION:
		return parse_number(value, 1, UINT32_MAX, &settings->seconds, error);
	case OPTION_FORCE:
		settings->common.force = true;
		return 0;
	case ARGP_KEY_END:
		return check_settings(&settings->common, error);
	default:
		return parse_common_option(key, value, state);
	}
}

static json_object *make_params(const struct settings *settings)
{
	json_object *params = json_object_new_object();

	if (settings->has_flow)
		json_set_number(params, "id", settings->common.flow);
	if (settings->common.match)
		json_set_text(params, "match", settings->common.match);
	if (settings->max_size)
		json_set_number(params, "max_size", settings->max_size);
	if (settings->count)
		json_set_number(params, "max_packets", settings->count);
	json_set_flag(params, "data", settings->keeps_data);
	return params;
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void print_start(const struct settings *settings, json_object *started)
{
	uint64_t lifted = json_get_number(started, "lifted");
	uint64_t on_sockets = json_get_number(started, "on_sockets");

	fprintf(stderr, "capturing the %s of %" PRIu64 " lifted flow%s%s; Ctrl-C stops\n",
		settings->keeps_data ? "headers and data" : "headers", lifted, plural(lifted),
		settings->has_flow ? "" : ", and of any that come to match");
	if (on_sockets)
		fprintf(stderr,
			"on kernel sockets, where only tcpdump sees them: %" PRIu64
			" matching flow%s; `steerctl flows` says why\n",
			on_sockets, plural(on_sockets));
}

static int append_base64(struct capture_file *file, const char *text, struct error *error)
{
	size_t length = strlen(text);
	uint8_t *bytes = malloc(length + 1);
	int size = bytes ? EVP_DecodeBlock(bytes, (const uint8_t *)text, (int)length) : -1;

	/* OpenSSL counts the padding as bytes. */
	while (size > 0 && length && text[--length] == '=')
		size--;

	int result = size < 0 ? error_set(error, -EBADMSG, "cannot decode the daemon's answer")
			      : capture_file_append(file, bytes, size, error);

	free(bytes);
	return result;
}

static int take_batch(void *context, json_object *batch, struct error *error)
{
	struct progress *progress = context;

	if (append_base64(&progress->file, json_get_text(batch, "pcapng"), error) < 0)
		return error->code;
	progress->packets = json_get_number(batch, "packets");
	progress->dropped = json_get_number(batch, "dropped");
	log_escape(progress->ending, sizeof(progress->ending), json_get_text(batch, "ended"));
	return clock_now() >= progress->deadline ? FEED_STOP : 0;
}

static void print_summary(const struct settings *settings, const struct progress *progress)
{
	char size[SIZE_TEXT_SIZE];

	if (settings->common.json) {
		json_object *summary = json_object_new_object();

		json_set_number(summary, "packets", progress->packets);
		json_set_number(summary, "dropped", progress->dropped);
		json_set_number(summary, "bytes", progress->file.size);
		json_set_text(summary, "ended", progress->ending);
		output_print_json(summary);
		json_object_put(summary);
		return;
	}
	fprintf(stderr, "%" PRIu64 " packet%s captured (%s), %" PRIu64 " dropped; %s\n",
		progress->packets, plural(progress->packets),
		format_size(progress->file.size, size), progress->dropped, progress->ending);
	if (progress->dropped)
		fputs("packets came faster than they were written; a narrower MATCH drops fewer\n",
		      stderr);
}

static int record(const struct settings *settings, struct rpc_client *client, json_object *started,
		  struct error *error)
{
	struct progress progress = {
		.deadline = settings->seconds ? clock_now() + settings->seconds * SECOND : NEVER};
	struct error ignored;

	if (capture_file_create(&progress.file, settings->common.file, settings->common.force,
				error) < 0)
		return error->code;
	print_start(settings, started);
	if (feed_follow(client, take_batch, &progress, error) < 0) {
		capture_file_close(&progress.file, &ignored);
		return error_prefix(error,
				    "the capture broke off after %" PRIu64 " packet%s (%" PRIu64
				    " dropped)",
				    progress.packets, plural(progress.packets), progress.dropped);
	}
	if (capture_file_close(&progress.file, error) < 0)
		return error->code;
	print_summary(settings, &progress);
	return 0;
}

static int run(void *input, struct error *error)
{
	const struct settings *settings = input;
	struct rpc_client client;
	json_object *started = NULL;

	if (capture_file_check(settings->common.file, settings->common.force, error) < 0 ||
	    rpc_client_connect(&client, settings->common.rpc_socket, error) < 0)
		return error->code;
	feed_catch_signals();
	signal(SIGXFSZ, SIG_IGN); /* the write fails instead, and the file stays readable */

	int result = rpc_client_call(&client, "nvmfx_start_capture", make_params(settings),
				     &started, error);

	if (result < 0)
		error_drop_prefix(error, strerror(-result));
	else
		result = record(settings, &client, started, error);
	json_object_put(started);
	rpc_client_close(&client);
	return result;
}

const struct command capture_command = {
	.name = "capture",
	.argp = {options, parse_option, "[MATCH] -w FILE",
		 .doc = "Record the packets of lifted flows, which tcpdump cannot see.\v"
			"It keeps the headers, down to those of NVMe/TCP, and no data unless "
			"asked. Only you can read the file. Ctrl-C or a limit ends it.\n\n"
			"Examples:\n"
			"  steerctl capture -w all.pcapng --duration 10\n"
			"  steerctl capture address=192.0.2.7 -w host.pcapng\n"
			"  steerctl capture 7 -w - | tshark -r - -Y nvme-tcp"},
	.settings = &(struct settings){.common.core = NO_CORE},
	.run = run,
};
