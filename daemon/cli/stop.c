/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd stop`. */
#include "daemon/cli/commands.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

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

static void wait_for(int fd, short event)
{
	struct pollfd watch = {.fd = fd, .events = event};

	TEMP_FAILURE_RETRY(poll(&watch, 1, -1));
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

	if (rpc_client_call(&client, "nvmfx_stop", NULL, NULL, &error) < 0)
		exit_status = command_fail(&error, EXIT_FAILURE);
	else if (process >= 0)
		wait_for(process, POLLIN);
	else
		wait_for(client.fd, POLLRDHUP); /* the daemon closes it last of all */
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
