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

#define STOPPED_BADLY 1

struct settings {
	const char *rpc_socket;
};

static const struct option_spec options[] = {
	{"rpc-socket", "PATH", RPC_SOCKET_HELP, OPTION_TEXT(struct settings, rpc_socket)},
	{0},
};

/* -1 if the daemon is in a PID namespace that cannot be seen from here. */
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
 * The call is answered at once. If the stop then fails, as a last sync may, an error follows. The
 * daemon closes the connection last of all.
 */
static int stop_and_listen(struct rpc_client *client, struct error *error)
{
	static const char request[] =
		"{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"nvmfx_stop\"}";
	static const struct timeval for_ever;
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

	setsockopt(fileno(replies), SOL_SOCKET, SO_RCVTIMEO, &for_ever, sizeof(for_ever));
	if (result == 0 && fgets(line, sizeof(line), replies) && read_reply(line, error) < 0)
		result = STOPPED_BADLY;
	fclose(replies);
	return result;
}

static int run(int argc, char **argv)
{
	struct settings settings = {0};
	struct rpc_client client;
	struct error error;
	int exit_status;

	if (!command_parse(&stop_command, argc, argv, &settings, &exit_status))
		return exit_status;
	if (rpc_client_connect(&client, settings.rpc_socket, &error) < 0)
		return command_fail(&error, EXIT_FAILURE);

	int process = open_peer_process(client.fd);
	int result = stop_and_listen(&client, &error);

	if (result >= 0 && process >= 0)
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, -1));
	if (result != 0)
		exit_status = command_fail(&error, EXIT_FAILURE);
	if (process >= 0)
		close(process);
	rpc_client_close(&client);
	return exit_status;
}

const struct command stop_command = {
	.name = "stop",
	.spec = {.usage = "nvmfxd stop",
		 .summary = "Stop the target, and wait until it has exited.",
		 .options = options},
	.run = run,
};
