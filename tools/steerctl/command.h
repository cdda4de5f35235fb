/* SPDX-License-Identifier: BSD-3-Clause */
/* steerctl's commands, and what they share. */
#pragma once

#include "nvme/support/options.h"
#include "nvme/support/rpc_client.h"

#define NO_CORE UINT64_MAX

/* What a command line can say. Each command's table fills its own part. */
struct arguments {
	const char *rpc_socket;
	bool json, force;
	uint64_t flow, core, interval_ms;
	const char *path, *match, *policy, *method, *params, *file;
};

struct command {
	const char *name;
	struct command_spec spec;
	/* Finds the mistakes that the table of options cannot. May be NULL. */
	int (*check)(const struct arguments *arguments, struct error *error);
	int (*run)(const struct arguments *arguments, struct error *error);
};

extern const struct command flows_command, cores_command, top_command, move_command, pin_command,
	unpin_command, policy_command, rebalance_command, rpc_command, save_command;

#define JSON_OPTION                                                                                \
	{                                                                                          \
		"json", NULL, "print JSON, for scripts", OPTION_FLAG(struct arguments, json)       \
	}
#define RPC_SOCKET_OPTION                                                                          \
	{                                                                                          \
		"rpc-socket", "PATH", RPC_SOCKET_HELP, OPTION_TEXT(struct arguments, rpc_socket)   \
	}
#define CORE_VALUE OPTION_NUMBER(struct arguments, core, 0, INT32_MAX)

/* For a command that has no options of its own. */
extern const struct option_spec common_options[];

/* Tells people what a call returned. */
typedef void result_printer_t(const struct arguments *arguments, json_object *result);

/* Makes one call, taking `params`, and prints the result: as it is with --json. */
int command_call(const struct arguments *arguments, const char *method, json_object *params,
		 result_printer_t *print, struct error *error);

void print_json(json_object *value);

/* Prints the line that sums up a result of the form {"moved": N}. */
void print_moved(json_object *result);
