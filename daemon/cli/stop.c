/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd stop`. */
#include "daemon/cli/commands.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define OPTION_RPC_SOCKET OPTION_FIRST_KEY

struct settings {
	const char *rpc_socket;
};

static const struct argp_option options[] = {
	{"rpc-socket", OPTION_RPC_SOCKET, "PATH", .doc = RPC_SOCKET_HELP},
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	if (key != OPTION_RPC_SOCKET)
		return ARGP_ERR_UNKNOWN;
	settings->rpc_socket = value;
	return 0;
}

/* Returns a pidfd, or -1 if the daemon is in a PID namespace that cannot be seen from here. */
static int open_peer_process(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
		return -1;
	return pidfd_open(peer.pid, 0);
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

/*
 * The daemon answers at once, and sends a second reply if the stop then fails, as the last sync
 * may. Returns a negative errno if the daemon is not stopping, and otherwise the exit status once
 * it has closed the connection, which is the last thing that it does.
 */
static int request_stop(struct rpc_client *client, struct error *error)
{
	static const char request[] =
		"{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"nvmfx_stop\"}";
	static const struct timeval no_timeout;
	FILE *replies = fdopen(client->fd, "r");
	char line[8 * KIB];

	if (!replies)
		return error_set(error, -ENOMEM, "out of memory");
	client->fd = -1;
	errno = ECONNRESET;

	int result = send(fileno(replies), request, strlen(request), MSG_NOSIGNAL) > 0 &&
				     fgets(line, sizeof(line), replies)
			     ? read_reply(line, error)
			     : error_set(error, -errno,
					 "%s: no answer to nvmfx_stop: %s; see the daemon's log",
					 client->address.sun_path,
					 strerror(errno == EAGAIN ? ETIMEDOUT : errno));

	setsockopt(fileno(replies), SOL_SOCKET, SO_RCVTIMEO, &no_timeout, sizeof(no_timeout));
	if (result == 0 && fgets(line, sizeof(line), replies) && read_reply(line, error) < 0)
		result = EXIT_FAILURE;
	fclose(replies);
	return result;
}

static int run(void *input, struct error *error)
{
	const struct settings *settings = input;
	struct rpc_client client;

	if (rpc_client_connect(&client, settings->rpc_socket, error) < 0)
		return error->code;

	int process = open_peer_process(client.fd);
	int result = request_stop(&client, error);

	if (result >= 0 && process >= 0)
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, -1));
	if (process >= 0)
		close(process);
	rpc_client_close(&client);
	return result;
}

const struct command stop_command = {
	.name = "stop",
	.argp = {options, parse_option, .doc = "Stop the target, and wait until it has exited."},
	.settings = &(struct settings){0},
	.run = run,
};
