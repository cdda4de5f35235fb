/* SPDX-License-Identifier: BSD-3-Clause */
/* What the commands that talk to a running daemon share. */
#pragma once

#include "nvme/support/options.h"
#include "nvme/support/rpc_client.h"

/* The first member of such a command's settings. */
struct client {
	const char *rpc_socket;
	bool json;
	bool is_connected;
	struct rpc_client rpc;
};

enum {
	CLIENT_OPTION_JSON = OPTION_FIRST_KEY,
	CLIENT_OPTION_RPC_SOCKET,
	CLIENT_FIRST_KEY, /* for a command's own options */
};

/* clang-format off */
#define CLIENT_SOCKET_OPTION {"rpc-socket", CLIENT_OPTION_RPC_SOCKET, "PATH", .doc = RPC_SOCKET_HELP}
#define CLIENT_OPTIONS \
	{"json", CLIENT_OPTION_JSON, .doc = "print JSON, for scripts"}, CLIENT_SOCKET_OPTION
/* clang-format on */

/* For a command that has no options of its own. */
extern const struct argp_option client_options[];

/* Reads CLIENT_OPTIONS. A command's own parser falls back on it. */
error_t client_parse_option(int key, char *value, struct argp_state *state);

/* Does nothing if it is connected. The connection lasts as long as the process. */
int client_connect(struct client *client, struct error *error);

/* As rpc_client_call(), but it connects first, and an error lacks SPDK's words for its code. */
int client_call(struct client *client, const char *method, json_object *params,
		json_object **result, struct error *error);
