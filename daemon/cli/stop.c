/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd stop`. */
#include "daemon/cli/client.h"
#include "daemon/cli/commands.h"
#include "nvme/support/process.h"
#include "nvme/support/sysfs.h"
#include "nvme/support/table.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

/* A peer of another name may be an ssh that forwards the socket, and outlasts the daemon. */
#define OTHER_PEER_WAIT_MS 1000

static bool is_nvmfxd(pid_t process)
{
	char name[32];

	sysfs_read(name, sizeof(name), "/proc/%d/comm", process);
	return strncmp(name, "nvmfxd", strlen("nvmfxd")) == 0;
}

/*
 * Returns a pidfd of the daemon's parent, which exits last, or of a peer that has no such parent.
 * It is -1 if the daemon is in a PID namespace that cannot be seen from here.
 */
static int open_peer_process(int fd, int *wait_ms)
{
	pid_t peer = process_of_peer(fd), parent = process_parent(peer);
	pid_t last = is_nvmfxd(parent) ? parent : peer;

	*wait_ms = is_nvmfxd(last) ? -1 : OTHER_PEER_WAIT_MS;
	return pidfd_open(last, 0);
}

static int read_reply(const char *line, struct error *error)
{
	json_object *reply = json_tokener_parse(line);
	int result =
		json_get(reply, "result")
			? 0
			: error_set(error, -EIO, "%s",
				    json_get(reply, "error")
					    ? json_get_text(json_get(reply, "error"), "message")
					    : "the answer is not JSON-RPC; check --rpc-socket");

	json_object_put(reply);
	return result;
}

/* The daemon cannot see a host's other paths, but it knows when there can be none. */
static const char *effect_on_hosts(json_object *subsystem, bool is_drained)
{
	json_object *namespaces = json_get(subsystem, "namespaces");

	for (size_t i = 0; i < json_count(namespaces); i++)
		if (!json_get_flag(json_at(namespaces, i), "shared"))
			return "loses its only path";
	if (is_drained && json_get_flag(subsystem, "ana"))
		return "none, as this path is drained";
	return json_count(namespaces) ? "needs its path to the other daemon" : "none";
}

/* `exports` is NULL if the daemon is of a release that lacks the method. */
static void print_hosts(json_object *exports)
{
	static const struct column columns[] = {
		{"HOST", COLUMN_TEXT, .key = "host_nqn"},
		{"FROM", COLUMN_TEXT, .key = "host_address"},
		{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem_nqn"},
		{"EFFECT", COLUMN_TEXT, .key = "effect"},
		{0},
	};
	json_object *subsystems = json_get(exports, "subsystems"), *rows = json_object_new_array();

	/* The first is the discovery subsystem. */
	for (size_t i = 1; i < json_count(subsystems); i++) {
		json_object *subsystem = json_at(subsystems, i);
		json_object *controllers = json_get(subsystem, "controllers");
		const char *effect = effect_on_hosts(subsystem, json_get_flag(exports, "drained"));

		for (size_t each = 0; each < json_count(controllers); each++) {
			json_object *row =
				json_append(rows, json_object_get(json_at(controllers, each)));

			json_set_text(row, "subsystem_nqn", json_get_text(subsystem, "nqn"));
			json_set_text(row, "effect", effect);
		}
	}
	if (json_count(rows))
		puts("cut off:");
	table_write(stdout, "  ", columns, rows);
	json_object_put(rows);
}

/*
 * Both requests go at once, so that the stop follows the list closely, and is made even by a daemon
 * that answers late. The daemon replies to it at once, and again if the stop then fails, as the
 * last sync may. Returns a negative errno if the daemon is not stopping, and otherwise the exit
 * status once it has closed the connection, which is the last thing that it does.
 */
static int request_stop(struct rpc_client *client, struct error *error)
{
	static const char requests[] =
		"{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"nvmfx_get_exports\"}"
		"{\"jsonrpc\": \"2.0\", \"id\": 2, \"method\": \"nvmfx_stop\"}";
	static const struct timeval no_timeout;
	FILE *replies = fdopen(client->fd, "r");
	json_object *exports = NULL;
	char *line = NULL;
	size_t size = 0;

	if (!replies)
		return error_set(error, -ENOMEM, "out of memory");
	client->fd = -1;
	errno = ECONNRESET;

	bool has_reply = send(fileno(replies), requests, strlen(requests), MSG_NOSIGNAL) > 0 &&
			 getline(&line, &size, replies) > 0;

	exports = has_reply ? json_tokener_parse(line) : NULL;
	/* A reply without that id turns the whole connection away. */
	if (json_get_number(exports, "id") == 1) {
		errno = ECONNRESET;
		has_reply = getline(&line, &size, replies) > 0;
	}

	int result = has_reply ? read_reply(line, error)
			       : error_set(error, -errno,
					   "%s: no answer to nvmfx_stop: %s; see the daemon's log",
					   client->address.sun_path,
					   strerror(errno == EAGAIN ? ETIMEDOUT : errno));

	setsockopt(fileno(replies), SOL_SOCKET, SO_RCVTIMEO, &no_timeout, sizeof(no_timeout));
	if (result == 0 && getline(&line, &size, replies) > 0 && read_reply(line, error) < 0)
		result = EXIT_FAILURE;
	if (result == 0)
		print_hosts(json_get(exports, "result"));
	json_object_put(exports);
	free(line);
	fclose(replies);
	return result;
}

static int run(void *input, struct error *error)
{
	struct client *client = input;

	if (client_connect(client, error) < 0)
		return error->code;

	int wait_ms = 0, process = open_peer_process(client->rpc.fd, &wait_ms);
	int result = request_stop(&client->rpc, error);

	if (result >= 0 && process >= 0)
		TEMP_FAILURE_RETRY(
			poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, wait_ms));
	if (process >= 0)
		close(process);
	return result;
}

static const struct argp_option options[] = {CLIENT_SOCKET_OPTION, {0}};

const struct command stop_command = {
	.name = "stop",
	.argp = {options, client_parse_option,
		 .doc = "Stop the target, and wait until it has exited.\v"
			"It names the hosts that it cuts off. `nvmfxd drain` sends them to another "
			"daemon first."},
	.settings = &(struct client){0},
	.run = run,
};
