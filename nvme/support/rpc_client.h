/* SPDX-License-Identifier: BSD-3-Clause */
/* A blocking client of the daemon's JSON-RPC socket, and where that socket is. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

#include <sys/un.h>

#define RPC_ROOT_DIRECTORY "/run/nvmfxd"
#define RPC_SOCKET_HELP                                                                            \
	"the control socket (default " RPC_ROOT_DIRECTORY "/rpc.sock for root, "                   \
	"$XDG_RUNTIME_DIR/nvmfxd/rpc.sock or /tmp/nvmfxd-UID/rpc.sock for others)"

/* A NULL `path` is this user's default, which is refused if its directory is someone else's. */
int rpc_socket_address(const char *path, struct sockaddr_un *address, struct error *error);

struct rpc_client {
	int fd;
	uint64_t last_id;
	struct sockaddr_un address;
	bool passes_fd; /* each request then takes `passed_fd` along */
	int passed_fd;
};

/* `path` may be NULL. A call fails once the daemon has been silent for a minute. */
int rpc_client_connect(struct rpc_client *client, const char *path, struct error *error);
/* As rpc_client_connect(), with a timeout of `seconds`. */
int rpc_client_connect_within(struct rpc_client *client, const char *path, unsigned seconds,
			      struct error *error);
void rpc_client_close(struct rpc_client *client);

/*
 * Consumes `params`, which may be NULL. The caller releases `*result`, or passes NULL. When the
 * daemon refuses, the error has its code and message.
 */
int rpc_client_call(struct rpc_client *client, const char *method, json_object *params,
		    json_object **result, struct error *error);
