/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd drive reset` and `firmware`. */
#include "daemon/cli/drive/commands.h"
#include "daemon/config/backing.h"
#include "nvme/support/parse.h"

#include <stdio.h>
#include <string.h>

#define MAX_SLOT 7

static void print_reset(const json_object *result)
{
	(void)result;
	puts("the drive has been reset");
}

static int run_reset(void *input, struct error *error)
{
	json_object *result;

	if (drive_call(input, "bdev_nvme_reset_controller", NULL, &result, error) < 0)
		return error->code;
	return drive_print(input, result, print_reset, error);
}

const struct command drive_reset_command = {
	.name = "reset",
	.argp = {(const struct argp_option[]){DRIVE_ARGUMENT, CLIENT_OPTIONS, {0}},
		 drive_parse_option, "DRIVE",
		 .doc = "Reset a drive's controller. Hosts' I/O waits meanwhile."},
	.settings = &(struct drive_client){},
	.run = run_reset,
};

struct settings {
	struct drive_client drive;
	const char *image, *activation;
	uint64_t slot;
};

enum {
	OPTION_SLOT = CLIENT_FIRST_KEY,
	OPTION_ACTIVATE,
};

static const struct argp_option options[] = {
	DRIVE_ARGUMENT,
	{"IMAGE", .flags = OPTION_DOC,
	 .doc = "a file that the daemon can read; without one, what --slot has is activated"},
	{"slot", OPTION_SLOT, "N", .doc = "the firmware slot, 1 to 7 (default: the drive chooses)"},
	{"activate", OPTION_ACTIVATE, "WHEN",
	 .doc = "reset (the default): now, by a controller reset; immediate: now, without a reset "
		"if it can be; later: at the next reset; no: only store the image"},
	CLIENT_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	static const char *const activations[] = {"reset", "immediate", "later", "no", NULL};
	struct settings *settings = state->input;

	if (key == OPTION_SLOT)
		return parse_number(value, 1, MAX_SLOT, &settings->slot, option_error(state));
	if (key == OPTION_ACTIVATE) {
		settings->activation = value;
		return parse_choice(value, activations, option_error(state)) < 0 ? -EINVAL : 0;
	}
	if (key == ARGP_KEY_END && settings->drive.drive && !settings->image && !settings->slot)
		return error_set(option_error(state), -EINVAL,
				 "give an image, or --slot to activate one that the drive has; "
				 "`nvmfxd drive show` lists its slots");
	if (key != ARGP_KEY_ARG || state->arg_num != 1)
		return drive_parse_option(key, value, state);
	settings->image = value;
	return 0;
}

static void print_update(const json_object *result)
{
	const char *awaits = json_get_text(result, "awaits");

	printf("the drive %sruns firmware %s\n",
	       json_get_flag(result, "was_reset") ? "has been reset, and " : "",
	       json_get_text(result, "firmware_revision"));
	if (*awaits)
		printf("the new firmware starts at the next %s: %s\n", awaits,
		       strcmp(awaits, "controller reset") == 0 ? "run `nvmfxd drive reset`"
							       : "power-cycle the drive");
	drive_print_slots(result);
}

static int run_firmware(void *input, struct error *error)
{
	struct settings *settings = input;
	char path[PATH_MAX];

	if (settings->image && backing_absolute_path(settings->image, path, error) < 0)
		return error->code;

	json_object *params = json_object_new_object(), *result;

	json_set_text(params, "filename", settings->image ? path : NULL);
	json_set_number(params, "slot", settings->slot);
	json_set_text(params, "activate", settings->activation);
	if (drive_call(&settings->drive, "nvmfx_update_drive_firmware", params, &result, error) < 0)
		return error->code;
	return drive_print(input, result, print_update, error);
}

const struct command drive_firmware_command = {
	.name = "firmware",
	.argp = {options, parse_option, "DRIVE [IMAGE]",
		 .doc = "Update a drive's firmware.\vHosts' I/O waits during the activation."},
	.settings = &(struct settings){},
	.run = run_firmware,
};
