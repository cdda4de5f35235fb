/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd drive log`. */
#include "daemon/cli/drive/commands.h"
#include "daemon/cli/drive/log_pages.h"
#include "daemon/rpc/base64url.h"
#include "nvme/bdev/pci/service.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"
#include "nvme/support/table.h"

#include <ctype.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SIZE 512
#define BYTES_A_LINE 16

struct known_log {
	const char *name;
	uint8_t id;
	size_t size;
	json_object *(*decode)(const void *page, size_t size);
	const struct column *columns;
};

static const struct known_log known_logs[] = {
	{"error", NVME_LOG_LID_ERROR, sizeof(struct nvme_error_log_page), decode_error_log,
	 (const struct column[]){{"ERROR", COLUMN_NUMBER, "error_count", NULL},
				 {"QUEUE", COLUMN_NUMBER, "sqid", NULL},
				 {"NSID", COLUMN_NUMBER, "nsid", NULL},
				 {"LBA", COLUMN_NUMBER, "lba", NULL},
				 {"STATUS", COLUMN_TEXT, "status_name", NULL},
				 {0}}},
	{"self-test", NVME_LOG_LID_DEVICE_SELF_TEST, sizeof(struct nvme_self_test_log),
	 decode_self_test_log,
	 (const struct column[]){{"TEST", COLUMN_TEXT, "test", NULL},
				 {"RESULT", COLUMN_TEXT, "result", NULL},
				 {"DONE%", COLUMN_NUMBER, "percent_done", NULL},
				 {"HOUR", COLUMN_NUMBER, "power_on_hours", NULL},
				 {"NSID", COLUMN_NUMBER, "nsid", NULL},
				 {"LBA", COLUMN_NUMBER, "lba", NULL},
				 {0}}},
};

struct settings {
	struct drive_client drive;
	const struct known_log *known; /* NULL for one that was given by its number */
	uint8_t id;
	uint64_t size, offset, nsid;
	bool raw;
};

enum {
	OPTION_SIZE = CLIENT_FIRST_KEY,
	OPTION_OFFSET,
	OPTION_NSID,
	OPTION_RAW,
};

static const struct argp_option options[] = {
	DRIVE_ARGUMENT,
	{"LOG", .flags = OPTION_DOC,
	 .doc = "error (the default), self-test, or the number of any log page, as 0xc0"},
	{"size", OPTION_SIZE, "BYTES", .doc = "how much to read (default 512 for a number)"},
	{"offset", OPTION_OFFSET, "BYTES", .doc = "where in the page to start"},
	{"nsid", OPTION_NSID, "N", .doc = "the drive's namespace (default all)"},
	{"raw", OPTION_RAW, .doc = "write the bytes as they are"},
	CLIENT_OPTIONS,
	{0},
};

static int parse_log(struct settings *settings, const char *text, struct error *error)
{
	char *end;
	unsigned long id = strtoul(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);

	settings->known = NULL;
	settings->id = id;
	for (size_t i = 0; i < ARRAY_SIZE(known_logs); i++)
		if (strcmp(text, known_logs[i].name) == 0)
			settings->known = &known_logs[i];
	if (settings->known || (isdigit((unsigned char)*text) && !*end && id <= UINT8_MAX))
		return 0;
	return error_set(error, -EINVAL,
			 "'%.40s' is no log; use error, self-test or a number up to 0xff (`health` "
			 "and `show` have the others)",
			 text);
}

static int parse_dwords(const char *text, uint64_t least, uint64_t most, uint64_t *bytes,
			struct error *error)
{
	char limit[SIZE_TEXT_SIZE];

	if (parse_size(text, bytes, error) < 0)
		return error->code;
	if (*bytes % sizeof(uint32_t) || *bytes < least || *bytes > most)
		return error_set(error, -EINVAL, "must be a multiple of 4, from %u bytes to %s",
				 (unsigned)least, format_size(most, limit));
	return 0;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;
	struct error *error = option_error(state);

	if (key == ARGP_KEY_ARG && state->arg_num == 1)
		return parse_log(settings, value, error);
	if (key == OPTION_SIZE)
		return parse_dwords(value, sizeof(uint32_t), DRIVE_MAX_DATA, &settings->size,
				    error);
	if (key == OPTION_OFFSET)
		return parse_dwords(value, 0, INT64_MAX, &settings->offset, error);
	if (key == OPTION_NSID)
		return parse_number(value, 0, UINT32_MAX, &settings->nsid, error);
	if (key == ARGP_KEY_END && settings->raw && settings->drive.client.json)
		return error_set(error, -EINVAL, "give --raw or --json, not both");
	if (key == ARGP_KEY_END && settings->known && settings->offset)
		return error_set(error, -EINVAL,
				 "--offset needs a log that is given by its number");
	if (key != OPTION_RAW)
		return drive_parse_option(key, value, state);
	settings->raw = true;
	return 0;
}

static void *take_data(const json_object *reply, size_t size, struct error *error)
{
	size_t completion_size = 0, data_size = 0;
	struct nvme_cqe *completion =
		base64url_decode(json_get_text(reply, "cpl"), &completion_size);
	void *data = base64url_decode(json_get_text(reply, "data"), &data_size);
	int result = 0;

	if (completion_size != sizeof(*completion) || data_size != size)
		result = error_set(error, -EBADMSG, "the daemon's answer lacks the data");
	else if (nvme_cqe_status(completion))
		result = error_set(error, -EIO, "the drive does not give that log: %s",
				   nvme_status_to_string(nvme_cqe_status(completion), false));
	free(completion);
	if (result == 0)
		return data;
	free(data);
	return NULL;
}

/* The caller frees the result. */
static void *fetch(struct settings *settings, struct nvme_sqe command, size_t size,
		   struct error *error)
{
	json_object *params = json_object_new_object(), *reply;

	json_set_text(params, "cmd_type", "admin");
	json_set_text(params, "data_direction", "c2h");
	json_set(params, "cmdbuf", base64url_encode(&command, sizeof(command)));
	json_set_number(params, "data_len", size);
	if (drive_call(&settings->drive, "bdev_nvme_send_cmd", params, &reply, error) < 0)
		return NULL;

	void *data = take_data(reply, size, error);

	json_object_put(reply);
	return data;
}

/* The error log has as many entries as Identify says. Every drive can transfer 8 KiB. */
static int choose_size(struct settings *settings, struct error *error)
{
	settings->size = settings->known ? settings->known->size : DEFAULT_SIZE;
	if (!settings->known || settings->id != NVME_LOG_LID_ERROR)
		return 0;

	struct nvme_sqe command = {.opcode = nvme_admin_identify, .cdw10 = NVME_IDENTIFY_CNS_CTRL};
	struct nvme_id_ctrl *controller = fetch(settings, command, sizeof(*controller), error);

	if (!controller)
		return error->code;
	settings->size = MIN(settings->size * (controller->elpe + 1),
			     controller->mdts == 1 ? 2 * PCI_PAGE_SIZE : DRIVE_MAX_DATA);
	free(controller);
	return 0;
}

static void print_bytes(const struct settings *settings, const uint8_t *page)
{
	for (size_t at = 0; at < settings->size; at++) {
		if (at % BYTES_A_LINE == 0)
			printf("%s%06llx ", at ? "\n" : "",
			       (unsigned long long)settings->offset + at);
		printf(" %02x", page[at]);
	}
	putchar('\n');
}

static void print_page(const struct settings *settings, const void *page)
{
	json_object *object = json_object_new_object(), *entries = NULL;

	json_set_number(object, "log_id", settings->id);
	if (settings->known)
		entries =
			json_set(object, "entries", settings->known->decode(page, settings->size));
	else
		json_set(object, "data", base64url_encode(page, settings->size));
	if (settings->raw)
		fwrite(page, 1, settings->size, stdout);
	else if (settings->drive.client.json)
		output_print_json(object);
	else if (!settings->known)
		print_bytes(settings, page);
	else if (json_count(entries))
		table_write(stdout, "", settings->known->columns, entries);
	else
		printf("the %s log is empty\n", settings->known->name);
	json_object_put(object);
}

static int run(void *input, struct error *error)
{
	struct settings *settings = input;

	if (settings->known)
		settings->id = settings->known->id;
	if (!settings->size && choose_size(settings, error) < 0)
		return error->code;

	uint32_t last_dword = settings->size / sizeof(uint32_t) - 1;
	struct nvme_sqe command = {
		.opcode = nvme_admin_get_log_page,
		.nsid = settings->nsid,
		.cdw10 = last_dword << 16 | settings->id,
		.cdw11 = last_dword >> 16,
		.cdw12 = (uint32_t)settings->offset,
		.cdw13 = settings->offset >> 32,
	};
	void *page = fetch(settings, command, settings->size, error);

	if (!page)
		return error->code;
	print_page(settings, page);
	free(page);
	return output_flush("the log", error);
}

const struct command drive_log_command = {
	.name = "log",
	.argp = {options, parse_option, "DRIVE [LOG]",
		 .doc = "Show a drive's error log, or another of its log pages."},
	.settings = &(struct settings){.known = known_logs, .nsid = NVME_NSID_ALL},
	.run = run,
};
