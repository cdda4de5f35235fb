/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands of `nvmfxd drive`, and what they share. */
#pragma once

#include "daemon/cli/client.h"

extern const struct command drive_list_command, drive_show_command, drive_health_command,
	drive_log_command, drive_reset_command, drive_firmware_command, drive_format_command,
	drive_sanitize_command;

/* The first member of the settings of a command that names a drive. */
struct drive_client {
	struct client client;
	const char *drive;
};

/* clang-format off */
#define DRIVE_ARGUMENT \
	{"DRIVE", .flags = OPTION_DOC, .doc = "its PCI address, or its name in `nvmfxd drive list`"}
/* clang-format on */

/* Reads DRIVE_ARGUMENT and CLIENT_OPTIONS. A command's own parser falls back on it. */
error_t drive_parse_option(int key, char *value, struct argp_state *state);

/* Adds the drive to `params`, which may be NULL, and waits for as long as the call takes. */
int drive_call(struct drive_client *settings, const char *method, json_object *params,
	       json_object **result, struct error *error);

/* Prints `result`, as JSON or through `print`, and puts it. */
int drive_print(const struct client *client, json_object *result,
		void (*print)(const json_object *result), struct error *error);

/* From the reply of nvmfx_get_drive, and from its `firmware`. */
void drive_print_namespaces(const json_object *drive);
void drive_print_slots(const json_object *firmware);
