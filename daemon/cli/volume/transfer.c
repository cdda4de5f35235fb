/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls of an export or import, and `nvmfxd volume cancel`. */
#include "daemon/cli/volume/transfer.h"

#include "daemon/backup/writer.h"
#include "nvme/support/output.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MAX_WAIT (600 * SECOND) /* for a daemon that has gone, as long as Linux's host waits */
#define RETRY_INTERVAL (50 * MILLISECOND)
#define STEPS_PER_SECOND 4 /* under a rate limit */

static void sleep_until(uint64_t time)
{
	const struct timespec until = {(time_t)(time / SECOND), (long)(time % SECOND)};

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
		continue;
}

int transfer_open(struct transfer *transfer, struct volume_settings *settings, struct error *error)
{
	transfer->settings = settings;
	transfer->buffer = MAP_FAILED;
	transfer->buffer_fd = memfd_create("nvmfxd-transfer", MFD_CLOEXEC);
	/* Past `ulimit -f`, a write then fails with a message. */
	signal(SIGXFSZ, SIG_IGN);
	if (transfer->buffer_fd >= 0 && ftruncate(transfer->buffer_fd, BATCH_MAX_DATA) == 0)
		transfer->buffer = mmap(NULL, BATCH_MAX_DATA, PROT_READ | PROT_WRITE, MAP_SHARED,
					transfer->buffer_fd, 0);
	if (transfer->buffer == MAP_FAILED)
		return error_set(error, -errno, "cannot make a buffer: %m");
	return verb_fetch(&settings->verb, error);
}

void transfer_close(struct transfer *transfer)
{
	progress_meter_end(&transfer->meter);
	if (transfer->buffer != MAP_FAILED)
		munmap(transfer->buffer, BATCH_MAX_DATA);
	if (transfer->buffer_fd >= 0)
		close(transfer->buffer_fd);
}

void transfer_name_file(json_object *params, const char *path)
{
	char folder[PATH_MAX] = "", whole[2 * PATH_MAX];

	if (*path != '/' && !getcwd(folder, sizeof(folder)))
		*folder = '\0';
	snprintf(whole, sizeof(whole), "%s%s%s", folder, *folder ? "/" : "", path);
	output_set_escaped(params, "file", whole);
}

int transfer_name_volume(json_object *params, const char *volume, struct error *error)
{
	const char *slash = strchr(volume, '/');

	if (!slash)
		return error_set(error, -EINVAL, "\"%.200s\" names no store; give it as STORE/NAME",
				 volume);
	json_set(params, "lvs_name", json_object_new_string_len(volume, (int)(slash - volume)));
	json_set_text(params, "name", slash + 1);
	return 0;
}

static void say_how_to_go_on(int number)
{
	static const char text[] =
		"\nnvmfxd: interrupted; run the same command to go on, or `nvmfxd "
		"volume cancel` to give up\n";

	(void)!write(STDERR_FILENO, text, sizeof(text) - 1);
	signal(number, SIG_DFL);
	raise(number);
}

void transfer_note_start(struct transfer *transfer, const json_object *result)
{
	static const int signals[] = {SIGINT, SIGTERM};

	snprintf(transfer->id, sizeof(transfer->id), "%s", json_get_text(result, "id"));
	transfer->step_began_at = clock_now();
	transfer->host_commands = UINT64_MAX;
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (signal(signals[i], say_how_to_go_on) == SIG_IGN)
			signal(signals[i], SIG_IGN);
}

uint64_t transfer_step_size(const struct transfer *transfer)
{
	uint64_t rate = transfer->settings->max_rate;

	return rate ? MIN(rate / STEPS_PER_SECOND, BATCH_MAX_DATA) : BATCH_MAX_DATA;
}

static bool has_lost_daemon(const struct client *client, int code)
{
	return !client->is_connected || code == -ECONNRESET || code == -EPIPE;
}

/* A request that waits through an upgrade loses its descriptor. A forwarded socket loses each. */
static int call_until_answered(struct verb *verb, const char *method, json_object *params, int fd,
			       json_object **result, struct error *error)
{
	struct client *client = &verb->client;
	uint64_t deadline = clock_now() + MAX_WAIT;
	unsigned lost_descriptors = 0;

	for (bool has_warned = false;; sleep_until(clock_now() + RETRY_INTERVAL)) {
		int code = client_connect(client, error);

		client->rpc.passed_fd = fd;
		client->rpc.passes_fd = fd >= 0;
		code = code
			       ?: verb_call_patiently(verb, method, json_object_get(params), result,
						      error);
		client->rpc.passes_fd = false;
		if (code == 0 || clock_now() > deadline)
			return code;
		if (code == -EBADF && ++lost_descriptors > 3)
			return error_set(
				error, code,
				"the daemon cannot be sent a buffer; run this on its machine");
		if (has_lost_daemon(client, code)) {
			rpc_client_close(&client->rpc);
			client->is_connected = false;
			if (!has_warned)
				fputs("nvmfxd: the daemon has gone; waiting up to ten minutes for "
				      "it\n",
				      stderr);
			has_warned = true;
		} else if (code != -EAGAIN && code != -EBUSY && code != -EBADF) {
			return code;
		}
	}
}

int transfer_call(struct transfer *transfer, const char *method, json_object *params,
		  json_object **result, struct error *error)
{
	json_set_text(params, "id", transfer->id);

	int code = call_until_answered(&transfer->settings->verb, method, params,
				       transfer->buffer_fd, result, error);

	json_object_put(params);
	return code;
}

void transfer_end_step(struct transfer *transfer, const json_object *result, bool is_last)
{
	uint64_t now = clock_now(), commands = json_get_number(result, "host_commands");

	transfer->done = MIN(transfer->done + transfer->batch.data_size, transfer->total);
	progress_meter_show(&transfer->meter, transfer->activity, transfer->done, transfer->total);
	pace_charge(&transfer->pace, transfer->batch.data_size, transfer->settings->max_rate,
		    transfer->step_began_at);
	if (commands > transfer->host_commands)
		pace_yield(&transfer->pace, transfer->step_began_at, now);
	transfer->host_commands = commands;
	if (!is_last)
		sleep_until(pace_next_step_at(&transfer->pace));
	transfer->step_began_at = clock_now();
}

int transfer_end(struct transfer *transfer, struct error *error)
{
	progress_meter_end(&transfer->meter);
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	return transfer_call(transfer, "nvmfx_transfer_end", json_object_new_object(), NULL, error);
}

int transfer_discard_import(struct verb *verb, const char *volume, struct error *error)
{
	json_object *params = json_object_new_object();
	int result = transfer_name_volume(params, volume, error)
			     ?: call_until_answered(verb, "nvmfx_import_discard", params, -1, NULL,
						    error);

	json_object_put(params);
	return result;
}

/* A command that is still running removes its own files. */
static int cancel_recorded(struct verb *verb, const json_object *record, struct error *error)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "id", json_get_text(record, "id"));
	if (volume_call(verb, "nvmfx_transfer_end", params, NULL, error) < 0)
		return error->code;
	if (strcmp(json_get_text(record, "kind"), "export") == 0) {
		backup_remove_partial(json_get_text(record, "file"));
		verb_say(verb, "cancelled the export of %s to %s", verb->argument,
			 json_get_text(record, "file"));
	}
	return 0;
}

static int cancel_all(struct verb *verb, json_object *records, json_object *cancelled,
		      struct error *error)
{
	const char *name = verb->argument;
	json_object *row = verb_find(json_get(verb->exports, "volumes"), "name", name);

	for (size_t i = 0; i < json_count(records); i++) {
		json_object *record = json_at(records, i);

		if (strcmp(json_get_text(record, "name"), name) != 0 &&
		    strcmp(json_get_text(record, "volume"), json_get_text(row, "uuid")) != 0)
			continue;
		if (cancel_recorded(verb, record, error) < 0)
			return error->code;
		json_append(cancelled, json_object_get(record));
	}

	int result = row ? -ENOENT : transfer_discard_import(verb, name, error);

	if (result == 0)
		verb_say(verb, "cancelled the import of %s, and deleted what it had written", name);
	if (result != -ENOENT && result != -ENODEV)
		return result;
	if (json_count(cancelled))
		return 0;
	return error_set(error, -ENOENT,
			 "%.300s is not being exported or imported; `nvmfxd status` shows what is",
			 name);
}

static int run_cancel(void *input, struct error *error)
{
	struct verb *verb = input;
	json_object *records = NULL, *cancelled = json_object_new_array();
	int result = verb_fetch(verb, error)
			     ?: client_call(&verb->client, "nvmfx_get_transfers", NULL, &records, error)
					?: cancel_all(verb, records, cancelled, error);

	if (result == 0 && verb->client.json)
		output_print_json(cancelled);
	json_object_put(records);
	json_object_put(cancelled);
	return result ?: output_flush("the output", error);
}

const struct command volume_cancel_command = {
	.name = "cancel",
	.argp = {client_options, volume_parse_option, "STORE/NAME",
		 .doc = "Give up a snapshot's export or import, and remove what it has written."},
	.settings = &(struct volume_settings){},
	.run = run_cancel,
};
