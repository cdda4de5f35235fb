/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd drive list`, `show` and `health`. The daemon has made the drive's texts printable. */
#include "daemon/cli/drive/commands.h"
#include "nvme/support/parse.h"
#include "nvme/support/table.h"

#include <inttypes.h>

#define DATA_UNIT 512000 /* bytes */
#define LABEL "%-22s"

static void print_list(const json_object *drives)
{
	static const struct column columns[] = {
		{"ADDRESS", COLUMN_TEXT, "traddr", NULL},
		{"NAME", COLUMN_TEXT, "name", NULL},
		{"STATE", COLUMN_TEXT, "state", NULL},
		{"MODEL", COLUMN_TEXT, "model_number", NULL},
		{"SERIAL", COLUMN_TEXT, "serial_number", NULL},
		{"FIRMWARE", COLUMN_TEXT, "firmware_revision", NULL},
		{0},
	};

	for (size_t i = 0; i < json_count(drives); i++) {
		json_object *drive = json_at(drives, i);
		char state[64];

		if (!json_get(drive, "sanitized_percent"))
			continue;
		snprintf(state, sizeof(state), "%s, %s%%", json_get_text(drive, "state"),
			 json_get_text(drive, "sanitized_percent"));
		json_set_text(drive, "state", state);
	}
	table_write(stdout, "", columns, drives);
	if (!json_count(drives))
		puts("no drive is bound to vfio-pci; `nvmfxd bind PCI-ADDR` moves one there");
}

static int run_list(void *input, struct error *error)
{
	json_object *drives;

	if (client_call(input, "nvmfx_get_drives", NULL, &drives, error) < 0)
		return error->code;
	return drive_print(input, drives, print_list, error);
}

const struct command drive_list_command = {
	.name = "list",
	.argp = {client_options, client_parse_option, .doc = "List the drives."},
	.settings = &(struct client){},
	.run = run_list,
};

static void add_block_sizes(json_object *namespace)
{
	const json_object *formats = json_get(namespace, "formats");
	uint64_t sizes = 0; /* each is a power of two */
	char text[256] = "";
	size_t length = 0;

	for (size_t i = 0; i < json_count(formats); i++)
		if (!json_get_number(json_at(formats, i), "metadata_size"))
			sizes |= json_get_number(json_at(formats, i), "block_size");
	for (; sizes && length < sizeof(text); sizes &= sizes - 1)
		length += snprintf(text + length, sizeof(text) - length, "%s%" PRIu64,
				   length ? ", " : "", sizes & -sizes);
	json_set_text(namespace, "block_sizes", text);
}

void drive_print_namespaces(const json_object *drive)
{
	static const struct column columns[] = {
		{"NSID", COLUMN_NUMBER, "nsid", NULL},
		{"BDEV", COLUMN_TEXT, "bdev", NULL},
		{"EXPORTED", COLUMN_TEXT, "exported", NULL},
		{"SIZE", COLUMN_SIZE, "size", NULL},
		{"BLOCK", COLUMN_NUMBER, "block_size", NULL},
		{"METADATA", COLUMN_NUMBER, "metadata_size", NULL},
		{"BLOCK SIZES", COLUMN_TEXT, "block_sizes", NULL},
		{0},
	};
	const json_object *namespaces = json_get(drive, "namespaces");

	for (size_t i = 0; i < json_count(namespaces); i++) {
		json_object *namespace = json_at(namespaces, i);

		json_set_number(namespace, "size",
				json_get_number(namespace, "num_blocks") *
					json_get_number(namespace, "block_size"));
		add_block_sizes(namespace);
	}
	table_write(stdout, "", columns, namespaces);
}

void drive_print_slots(const json_object *firmware)
{
	static const struct column columns[] = {
		{"SLOT", COLUMN_NUMBER, "slot", NULL},
		{"FIRMWARE", COLUMN_TEXT, "revision", NULL},
		{"ACTIVE", COLUMN_TEXT, "active", NULL},
		{"AT NEXT RESET", COLUMN_TEXT, "next", NULL},
		{"READ-ONLY", COLUMN_TEXT, "read_only", NULL},
		{0},
	};

	table_write(stdout, "", columns, json_get(firmware, "slots"));
}

static void print_names(const json_object *drive)
{
	printf(LABEL "%s\n", "address", json_get_text(drive, "traddr"));
	printf(LABEL "%s\n", "model", json_get_text(drive, "model_number"));
	printf(LABEL "%s\n", "serial number", json_get_text(drive, "serial_number"));
	printf(LABEL "%s\n", "firmware", json_get_text(drive, "firmware_revision"));
}

static void print_if(const json_object *object, const char *key, const char *text)
{
	if (json_get_flag(object, key))
		fputs(text, stdout);
}

static void print_abilities(const json_object *drive)
{
	const json_object *firmware = json_get(drive, "firmware"),
			  *format = json_get(drive, "format");
	const json_object *sanitize = json_get(drive, "sanitize");
	const json_object *actions = json_get(sanitize, "actions");

	printf(LABEL "%s", "firmware update", json_get_flag(firmware, "can_update") ? "yes" : "no");
	print_if(firmware, "can_activate_immediately", "; also without a reset");
	if (json_get_number(firmware, "max_activation_ms"))
		printf("; pauses for up to %s ms", json_get_text(firmware, "max_activation_ms"));
	printf("\n" LABEL "%s", "format", json_get_flag(format, "can_format") ? "yes" : "no");
	print_if(format, "formats_all_namespaces", "; all namespaces together");
	print_if(format, "can_crypto_erase", "; has a crypto erase");
	print_if(format, "erases_all_namespaces", "; a secure erase reaches all namespaces");
	printf("\n" LABEL "%s", "sanitize", json_count(actions) ? "" : "no");
	for (size_t i = 0; i < json_count(actions); i++)
		printf("%s%s", i ? ", " : "", json_object_get_string(json_at(actions, i)));
	if (json_count(actions))
		printf("; the last: %s", json_get_text(sanitize, "last"));
	putchar('\n');
}

static void print_drive(const json_object *drive)
{
	print_names(drive);
	printf(LABEL "%s", "state", json_get_text(drive, "state"));
	if (json_get(drive, "name"))
		printf(", as %s", json_get_text(drive, "name"));
	putchar('\n');
	print_abilities(drive);
	putchar('\n');
	drive_print_namespaces(drive);
	putchar('\n');
	drive_print_slots(json_get(drive, "firmware"));
}

static int run_show(void *input, struct error *error)
{
	json_object *drive;

	if (drive_call(input, "nvmfx_get_drive", NULL, &drive, error) < 0)
		return error->code;
	return drive_print(input, drive, print_drive, error);
}

static const struct argp_option options[] = {DRIVE_ARGUMENT, CLIENT_OPTIONS, {0}};

const struct command drive_show_command = {
	.name = "show",
	.argp = {options, drive_parse_option, "DRIVE",
		 .doc = "Show a drive's namespaces and firmware slots, and what it can do."},
	.settings = &(struct drive_client){},
	.run = run_show,
};

static void print_warnings(uint64_t warnings)
{
	/* By bit. */
	static const char *const names[] = {
		"little spare capacity",	  "temperature",
		"reliability is degraded",	  "the media is read-only",
		"the memory's backup has failed", "persistent memory is read-only",
	};

	printf(LABEL, "critical warning");
	if (warnings)
		printf("%#" PRIx64, warnings);
	else
		printf("none");
	for (size_t bit = 0; bit < ARRAY_SIZE(names); bit++)
		if (warnings >> bit & 1)
			printf("; %s", names[bit]);
	putchar('\n');
}

static void print_health(const json_object *health)
{
	static const struct {
		const char *label, *key, *unit;
	} lines[] = {
		{"temperature", "temperature_celsius", " C"},
		{"endurance used", "percentage_used", "%"},
		{"spare", "available_spare_percentage", "%"},
		{"spare threshold", "available_spare_threshold_percentage", "%"},
		{"media errors", "media_errors", ""},
		{"error log entries", "num_err_log_entries", ""},
		{"unsafe shutdowns", "unsafe_shutdowns", ""},
		{"power cycles", "power_cycles", ""},
		{"powered on", "power_on_hours", " h"},
		{"busy", "controller_busy_time", " min"},
		{"too warm", "warning_temperature_time_minutes", " min"},
		{"critically hot", "critical_composite_temperature_time_minutes", " min"},
	};
	char size[SIZE_TEXT_SIZE];

	print_names(health);
	print_warnings(json_get_number(health, "critical_warning"));
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		printf(LABEL "%s%s\n", lines[i].label, json_get_text(health, lines[i].key),
		       lines[i].unit);
	printf(LABEL "%s in %s commands\n", "read",
	       format_size(json_get_number(health, "data_units_read") * DATA_UNIT, size),
	       json_get_text(health, "host_read_commands"));
	printf(LABEL "%s in %s commands\n", "written",
	       format_size(json_get_number(health, "data_units_written") * DATA_UNIT, size),
	       json_get_text(health, "host_write_commands"));
}

static int run_health(void *input, struct error *error)
{
	json_object *health;

	if (drive_call(input, "bdev_nvme_get_controller_health_info", NULL, &health, error) < 0)
		return error->code;
	return drive_print(input, health, print_health, error);
}

const struct command drive_health_command = {
	.name = "health",
	.argp = {options, drive_parse_option, "DRIVE", .doc = "Show a drive's SMART log."},
	.settings = &(struct drive_client){},
	.run = run_health,
};
