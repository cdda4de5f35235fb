/* SPDX-License-Identifier: BSD-3-Clause */
/* steerctl's commands, and what they share. */
#pragma once

#include "nvme/support/options.h"
#include "nvme/support/rpc_client.h"

#define NO_CORE UINT64_MAX

/* What a command line can say. Each command's parser fills its own part. */
struct arguments {
	const char *rpc_socket;
	bool json, force;
	uint64_t flow, core, interval_ms;
	const char *path, *match, *policy, *method, *file;
	json_object *params;
};

#define DEFAULT_ARGUMENTS (&(struct arguments){.core = NO_CORE})

enum {
	OPTION_JSON = OPTION_FIRST_KEY,
	OPTION_RPC_SOCKET,
	OPTION_CORE,
	OPTION_PATH,
	OPTION_INTERVAL,
	OPTION_FORCE,
	OPTION_FIRST_OWN, /* for a command that has a struct of its own, which starts with this one
			   */
};

extern const struct command flows_command, cores_command, top_command, move_command, pin_command,
	unpin_command, policy_command, rebalance_command, capture_command, slow_command,
	trace_command, rpc_command, save_command;

/* clang-format off */
#define COMMON_OPTIONS \
	{"json", OPTION_JSON, .doc = "print JSON, for scripts"}, \
	{"rpc-socket", OPTION_RPC_SOCKET, "PATH", .doc = RPC_SOCKET_HELP}
/* clang-format on */

/* For a command that has no options of its own. */
extern const struct argp_option common_options[];

/* Reads the options that several commands take. A command's own parser falls back on it. */
error_t parse_common_option(int key, char *value, struct argp_state *state);

/* Prints a call's result for people. */
typedef void result_printer_t(const struct arguments *arguments, json_object *result);

/* Makes one call, which consumes `params`, and prints the result with `print` or as JSON. */
int command_call(const struct arguments *arguments, const char *method, json_object *params,
		 result_printer_t *print, struct error *error);

/* Prints the line that sums up a result of the form {"moved": N}. */
void print_moved(json_object *result);
