/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd drive format` and `sanitize`. */
#include "daemon/cli/drive/commands.h"
#include "nvme/bdev/core/bdev.h"
#include "nvme/support/parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

struct settings {
	struct drive_client drive;
	const char *secure_erase, *action;
	uint64_t nsid, block_size;
	bool force;
};

enum {
	OPTION_NSID = CLIENT_FIRST_KEY,
	OPTION_BLOCK_SIZE,
	OPTION_SECURE_ERASE,
	OPTION_ACTION,
	OPTION_FORCE,
};

static int parse_block_size(const char *text, uint64_t *size, struct error *error)
{
	if (parse_size(text, size, error) < 0)
		return error->code;
	if (!is_power_of_two(*size) || *size < BDEV_MIN_BLOCK_SIZE || *size > BDEV_MAX_BLOCK_SIZE)
		return error_set(error, -EINVAL, "must be a power of two from 512 to 64K");
	return 0;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	static const char *const secure_erases[] = {"none", "user-data", "crypto", NULL};
	static const char *const actions[] = {"block-erase", "crypto-erase", "overwrite", NULL};
	struct settings *settings = state->input;
	struct error *error = option_error(state);

	switch (key) {
	case OPTION_NSID:
		return parse_number(value, 1, NVME_NSID_ALL - 1, &settings->nsid, error);
	case OPTION_BLOCK_SIZE:
		return parse_block_size(value, &settings->block_size, error);
	case OPTION_SECURE_ERASE:
		settings->secure_erase = value;
		return parse_choice(value, secure_erases, error) < 0 ? -EINVAL : 0;
	case OPTION_ACTION:
		settings->action = value;
		return parse_choice(value, actions, error) < 0 ? -EINVAL : 0;
	case OPTION_FORCE:
		settings->force = true;
		return 0;
	default:
		return drive_parse_option(key, value, state);
	}
}

/* Names the drive as its label does, so that the operator can check that it is the right one. */
static int ask_for_force(struct settings *settings, struct error *error)
{
	char what[sizeof("namespace 18446744073709551615")] = "every namespace";
	json_object *drive;

	if (drive_call(&settings->drive, "nvmfx_get_drive", NULL, &drive, error) < 0)
		return error->code;
	if (settings->nsid)
		snprintf(what, sizeof(what), "namespace %" PRIu64, settings->nsid);
	error_set(
		error, -EPERM,
		"%s: this erases %s of the drive \"%s\", serial number %s%s; add --force to do it",
		json_get_text(drive, "traddr"), what, json_get_text(drive, "model_number"),
		json_get_text(drive, "serial_number"),
		json_get_flag(drive, "may_have_other_controllers")
			? ", also for whoever uses it through another port"
			: "");
	json_object_put(drive);
	return error->code;
}

static void print_erased(const json_object *drive)
{
	printf("%s is done; hosts will see what was erased as a new disk\n",
	       json_get_text(drive, "traddr"));
	drive_print_namespaces(drive);
}

/* Takes `params`. */
static int erase(struct settings *settings, const char *method, json_object *params,
		 struct error *error)
{
	json_object *drive;

	if (!settings->force) {
		json_object_put(params);
		return ask_for_force(settings, error);
	}
	if (isatty(STDERR_FILENO))
		fputs("This may take hours, and goes on if it is interrupted here; see `nvmfxd "
		      "drive list`.\n",
		      stderr);
	if (drive_call(&settings->drive, method, params, &drive, error) < 0)
		return error->code;
	return drive_print(&settings->drive.client, drive, print_erased, error);
}

static int run_format(void *input, struct error *error)
{
	struct settings *settings = input;
	json_object *params = json_object_new_object();

	if (settings->nsid)
		json_set_number(params, "nsid", settings->nsid);
	if (settings->block_size)
		json_set_number(params, "block_size", settings->block_size);
	json_set_text(params, "secure_erase", settings->secure_erase);
	return erase(settings, "nvmfx_format_drive", params, error);
}

static const struct argp_option format_options[] = {
	DRIVE_ARGUMENT,
	{"nsid", OPTION_NSID, "N", .doc = "only this namespace of the drive (default all)"},
	{"block-size", OPTION_BLOCK_SIZE, "BYTES", .doc = "the new block size (default the same)"},
	{"secure-erase", OPTION_SECURE_ERASE, "KIND",
	 .doc = "none (the default), user-data or crypto"},
	{"force", OPTION_FORCE, .doc = "erase the data"},
	CLIENT_OPTIONS,
	{0},
};

const struct command drive_format_command = {
	.name = "format",
	.argp = {format_options, parse_option, "DRIVE",
		 .doc = "Format a drive that is not exported, which erases it."},
	.settings = &(struct settings){},
	.run = run_format,
};

static int run_sanitize(void *input, struct error *error)
{
	struct settings *settings = input;
	json_object *params = json_object_new_object();

	json_set_text(params, "action", settings->action);
	return erase(settings, "nvmfx_sanitize_drive", params, error);
}

static const struct argp_option sanitize_options[] = {
	DRIVE_ARGUMENT,
	{"action", OPTION_ACTION, "KIND",
	 .doc = "block-erase, crypto-erase or overwrite (default the first that the drive has)"},
	{"force", OPTION_FORCE, .doc = "erase the data"},
	CLIENT_OPTIONS,
	{0},
};

const struct command drive_sanitize_command = {
	.name = "sanitize",
	.argp = {sanitize_options, parse_option, "DRIVE",
		 .doc = "Erase all of a drive that is not exported, beyond recovery."},
	.settings = &(struct settings){},
	.run = run_sanitize,
};
