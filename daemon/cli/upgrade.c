/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd upgrade`. */
#include "daemon/upgrade/upgrade.h"
#include "daemon/cli/client.h"
#include "daemon/cli/commands.h"
#include "daemon/config/backing.h"
#include "daemon/upgrade/permit.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"
#include "nvme/support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET_OPTION "--rpc-socket"

struct settings {
	struct client client;
	const char *binary;
	bool is_dry_run;
	uint64_t max_pause_ms, pid;
	char arguments[64 * KIB]; /* of that process */
};

enum {
	OPTION_BINARY = CLIENT_FIRST_KEY,
	OPTION_DRY_RUN,
	OPTION_MAX_PAUSE,
	OPTION_PID,
};

static const struct argp_option options[] = {
	{"binary", OPTION_BINARY, "PATH",
	 .doc = "the successor (default: what is now at the path that the daemon was started by)"},
	{"dry-run", OPTION_DRY_RUN,
	 .doc = "have the successor prepare, say what would happen, and change nothing"},
	{"max-pause", OPTION_MAX_PAUSE, "MS",
	 .doc = "give up when hosts have waited for this many milliseconds (default 4000)"},
	{"pid", OPTION_PID, "PID",
	 .doc = "use the control socket of this `nvmfxd start`, such as a service's main process"},
	CLIENT_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	switch (key) {
	case OPTION_BINARY:
		settings->binary = value;
		return 0;
	case OPTION_DRY_RUN:
		settings->is_dry_run = true;
		return 0;
	case OPTION_MAX_PAUSE:
		return parse_number(value, 1, UPGRADE_LONGEST_PAUSE_MS, &settings->max_pause_ms,
				    option_error(state));
	case OPTION_PID:
		return parse_number(value, 1, INT_MAX, &settings->pid, option_error(state));
	default:
		return client_parse_option(key, value, state);
	}
}

/* A unit cannot tell what --rpc-socket its options have, but the process's arguments can. */
static int connect_by_pid(struct settings *settings, struct error *error)
{
	struct client *client = &settings->client;
	pid_t pid = (pid_t)settings->pid;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return error_set(error, -errno, "--pid %d: there is no such process", pid);

	ssize_t length = read(fd, settings->arguments, sizeof(settings->arguments) - 2);

	close(fd);
	for (const char *word = settings->arguments;
	     !client->rpc_socket && word < settings->arguments + length; word += strlen(word) + 1)
		/* The value follows an equals sign, or the word's end. */
		if (strncmp(word, SOCKET_OPTION, strlen(SOCKET_OPTION)) == 0)
			client->rpc_socket = word + strlen(SOCKET_OPTION) + 1;
	if (client_connect(client, error) < 0)
		return error->code;

	pid_t peer = process_of_peer(client->rpc.fd);

	if (peer == pid || process_parent(peer) == pid)
		return 0;
	return error_set(
		error, -ESRCH,
		"--pid %d: another daemon listens at %s; give its socket with --rpc-socket", pid,
		client->rpc.address.sun_path);
}

static int check_can_hand_over(struct client *client, json_object *status, struct error *error)
{
	json_object *methods = NULL;
	bool has_method = false;

	if (client_call(client, "rpc_get_methods", NULL, &methods, error) < 0)
		return error->code;
	for (size_t i = 0; i < json_count(methods); i++)
		has_method |= strcmp(json_object_get_string(json_at(methods, i)) ?: "",
				     UPGRADE_METHOD) == 0;
	json_object_put(methods);
	if (has_method)
		return 0;
	return error_set(
		error, -ENOTSUP,
		"the running daemon, nvmfxd %.40s, is from before live upgrades and cannot "
		"hand over, so it goes on serving; restart it when its hosts can wait",
		json_get_text(status, "version"));
}

static uint64_t count_rdma_queues(json_object *status)
{
	json_object *flows = json_get(status, "flows");
	uint64_t count = 0;

	for (size_t i = 0; i < json_count(flows); i++)
		count += strcmp(json_get_text(json_at(flows, i), "path"), "rdma") == 0;
	return count;
}

static int call_with_permit(struct settings *settings, json_object **result, struct error *error)
{
	static const struct timeval no_timeout; /* the daemon has its own */
	struct client *client = &settings->client;
	char binary[PATH_MAX];

	if (settings->binary && backing_absolute_path(settings->binary, binary, error) < 0)
		return error_prefix(error, "--binary");

	int permit = permit_grant(process_parent(process_of_peer(client->rpc.fd)),
				  settings->binary ? binary : NULL, error);

	if (permit < 0)
		return permit;

	json_object *params = json_object_new_object();

	if (settings->is_dry_run)
		json_set_flag(params, "dry_run", true);
	if (settings->max_pause_ms)
		json_set_number(params, "max_pause_ms", settings->max_pause_ms);
	setsockopt(client->rpc.fd, SOL_SOCKET, SO_RCVTIMEO, &no_timeout, sizeof(no_timeout));

	int status = client_call(client, UPGRADE_METHOD, params, result, error);

	close(permit);
	if (status == -ECONNRESET)
		error_set(
			error, status,
			"the daemon has ended during the upgrade; see its log, and start it again");
	return status;
}

static void print_result(const struct settings *settings, json_object *result, size_t connections)
{
	char line[PATH_MAX + 256], escaped[sizeof(line)];

	if (settings->client.json) {
		puts(json_serialize(result, JSON_FOR_PEOPLE) ?: "");
		return;
	}
	if (settings->is_dry_run)
		snprintf(line, sizeof(line),
			 "would upgrade from %s to %s, at %s, and keep %zu TCP connection%s",
			 json_get_text(result, "old_version"), json_get_text(result, "new_version"),
			 json_get_text(result, "program"), connections,
			 connections == 1 ? "" : "s");
	else
		snprintf(line, sizeof(line),
			 "upgraded from %s to %s, pid %" PRIu64 ", with a pause of %.1f ms",
			 json_get_text(result, "old_version"), json_get_text(result, "new_version"),
			 json_get_number(result, "pid"),
			 (double)json_get_number(result, "pause_us") / 1000);
	log_escape(escaped, sizeof(escaped), line);
	puts(escaped);
}

static int upgrade(struct settings *settings, json_object *status, struct error *error)
{
	uint64_t rdma_queues = count_rdma_queues(status);
	json_object *result = NULL;

	if (check_can_hand_over(&settings->client, status, error) < 0)
		return error->code;
	if (rdma_queues) {
		fprintf(settings->client.json ? stderr : stdout,
			"note: RDMA queues cannot be handed over, so the hosts of %" PRIu64
			" %s reconnect\n",
			rdma_queues, settings->is_dry_run ? "would" : "will");
		fflush(stdout);
	}
	if (call_with_permit(settings, &result, error) < 0)
		return error->code;
	print_result(settings, result, json_count(json_get(status, "flows")) - rdma_queues);
	json_object_put(result);
	return 0;
}

static int run(void *input, struct error *error)
{
	struct settings *settings = input;
	json_object *status = NULL;

	if ((settings->pid && connect_by_pid(settings, error) < 0) ||
	    client_call(&settings->client, "nvmfx_get_status", NULL, &status, error) < 0)
		return error->code;

	int result = upgrade(settings, status, error);

	json_object_put(status);
	return result;
}

static struct settings given;

const struct command upgrade_command = {
	.name = "upgrade",
	.argp = {options, parse_option,
		 .doc = "Replace the running daemon with a new one, and keep its hosts connected.\v"
			"It exits with 0 when the successor serves, and with 1 when the old daemon "
			"still does. Hosts on RDMA reconnect."},
	.settings = &given,
	.run = run,
};
