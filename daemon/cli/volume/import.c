/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd volume import`, and `verify`, which only reads the file. */
#include "daemon/backup/reader.h"
#include "daemon/cli/volume/transfer.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"
#include "nvme/support/shell.h"

#include <errno.h>

struct import {
	struct transfer transfer;
	struct backup_reader reader;
	const char *path;
	uint64_t needed; /* by the clusters that get data */
};

void volume_describe_backup(json_object *row, const char *path, const struct backup_header *header,
			    uint64_t data_size)
{
	output_set_escaped(row, "file", path);
	json_set_text(row, "type", header->kind == BACKUP_DIFFERENCE ? "difference" : "image");
	output_set_escaped(row, "snapshot", header->snapshot.name);
	json_set_number(row, "content_id", header->snapshot.content_id);
	json_set_number(row, "created_at", header->snapshot.created_at);
	json_set_number(row, "size", header->snapshot.size);
	json_set_number(row, "block_size", header->block_size);
	json_set_number(row, "data", data_size);
	if (header->kind != BACKUP_DIFFERENCE)
		return;
	output_set_escaped(row, "base", header->base.name);
	json_set_number(row, "base_id", header->base.content_id);
}

static int blame(const char *path, struct error *error)
{
	return error_prefix(error, "%.300s", path);
}

/* Finds a truncated file, and what it will take, before anything is written. */
static int survey(struct import *import, struct error *error)
{
	struct backup_reader *reader = &import->reader;
	const struct backup_record *record = &reader->record;
	uint64_t counted = 0;

	do {
		if (backup_reader_next(reader, error) < 0)
			return blame(import->path, error);
		if (record->type != BACKUP_DATA)
			continue;

		uint64_t start = MAX(counted, record->offset & ~(VOLUME_CLUSTER_SIZE - 1));

		counted = align_up(record->offset + record->size, VOLUME_CLUSTER_SIZE);
		import->needed += counted - start;
		progress_meter_show(&import->transfer.meter, "surveying", counted,
				    reader->header.snapshot.size);
	} while (record->type != BACKUP_END);
	progress_meter_end(&import->transfer.meter);
	import->transfer.total = reader->position.data_size;
	backup_reader_rewind(reader);
	return 0;
}

static int start(struct import *import, struct error *error)
{
	const struct backup_header *header = &import->reader.header;
	struct transfer *transfer = &import->transfer;
	json_object *params = json_object_new_object(), *result = NULL;

	if (transfer_name_volume(params, transfer->settings->second, error) < 0) {
		json_object_put(params);
		return error->code;
	}
	transfer_name_file(params, import->path);
	json_set_number(params, "size", header->snapshot.size);
	json_set_number(params, "content_id", header->snapshot.content_id);
	json_set_number(params, "created_at", header->snapshot.created_at);
	json_set_number(params, "base_id", header->base.content_id);
	output_set_escaped(params, "base", header->base.name);
	json_set_number(params, "block_size", header->block_size);
	json_set_number(params, "total", transfer->total);
	json_set_number(params, "needed", import->needed);
	if (volume_call(&transfer->settings->verb, "nvmfx_import_start", params, &result, error) <
	    0)
		return blame(import->path, error);
	transfer_note_start(transfer, result);
	transfer->batch.start = json_get_number(result, "start");
	snprintf(transfer->activity, sizeof(transfer->activity), "importing %s",
		 transfer->settings->second);
	json_object_put(result);
	return 0;
}

static int send_batch(struct transfer *transfer, uint64_t end, bool is_last, struct error *error)
{
	struct volume_batch *batch = &transfer->batch;
	json_object *params = json_object_new_object(), *result = NULL;

	json_set_number(params, "start", batch->start);
	json_set_number(params, "end", end);
	json_set(params, "ranges", volume_batch_describe(batch));
	json_set_number(params, "done", transfer->done + batch->data_size);
	if (transfer_call(transfer, "nvmfx_import_write", params, &result, error) < 0)
		return error_prefix(error, "%.200s", transfer->settings->second);
	transfer_end_step(transfer, result, is_last);
	json_object_put(result);
	batch->start = end;
	batch->count = batch->data_size = 0;
	return 0;
}

static bool has_room_for(const struct transfer *transfer, const struct backup_record *record)
{
	const struct volume_batch *batch = &transfer->batch;

	return !batch->count || (batch->count < BATCH_MAX_RANGES &&
				 (record->type != BACKUP_DATA ||
				  batch->data_size + record->size <= transfer_step_size(transfer)));
}

/* An earlier run may have stopped within the record, which is then written again. */
static int add_record(struct import *import, struct error *error)
{
	const struct backup_record *record = &import->reader.record;
	struct transfer *transfer = &import->transfer;
	struct volume_batch *batch = &transfer->batch;

	if (!has_room_for(transfer, record) &&
	    send_batch(transfer, record->offset, false, error) < 0)
		return error->code;
	if (backup_reader_verify(&import->reader, transfer->buffer + batch->data_size, error) < 0)
		return blame(import->path, error);
	batch->start = MIN(batch->start, record->offset);
	batch->ranges[batch->count++] =
		(struct volume_range){record->offset, record->size, record->type == BACKUP_ZEROS};
	batch->data_size += record->type == BACKUP_DATA ? record->size : 0;
	return 0;
}

static int copy_all(struct import *import, uint64_t *kept, struct error *error)
{
	const struct backup_record *record = &import->reader.record;
	struct transfer *transfer = &import->transfer;
	uint64_t start = transfer->batch.start;

	for (;;) {
		if (backup_reader_next(&import->reader, error) < 0)
			return blame(import->path, error);
		if (record->type == BACKUP_END)
			break;
		if (record->offset + record->size <= start)
			*kept = transfer->done = import->reader.position.data_size;
		else if (add_record(import, error) < 0)
			return error->code;
	}
	if (backup_reader_verify(&import->reader, transfer->buffer, error) < 0)
		return blame(import->path, error);
	return start < record->offset ? send_batch(transfer, record->offset, true, error) : 0;
}

/* Nothing vouches for what a raw image holds, so it stands for no snapshot. */
static int finish(struct import *import, struct error *error)
{
	json_object *params = json_object_new_object();

	if (!import->transfer.settings->is_raw)
		json_set_number(params, "content_id", import->reader.header.snapshot.content_id);
	return transfer_call(&import->transfer, "nvmfx_import_finish", params, NULL, error)
		       ?: transfer_end(&import->transfer, error);
}

static int report(const struct import *import, uint64_t kept, struct error *error)
{
	struct verb *verb = &import->transfer.settings->verb;
	const char *name = import->transfer.settings->second;
	char text[SIZE_TEXT_SIZE], word[SHELL_WORD_SIZE(BDEV_ALIAS_SIZE)];

	if (kept)
		verb_say(verb, "kept %s from an earlier run", format_size(kept, text));
	verb_say(verb, "made %s: %s, snapshot", name,
		 format_size(import->reader.header.snapshot.size, text));
	verb_say(verb, "for a volume that hosts can write: nvmfxd volume clone %s NAME",
		 shell_quote(word, sizeof(word), name));
	if (verb->client.json && verb_fetch(verb, error) < 0)
		return error->code;

	json_object *row = verb_find(json_get(verb->exports, "volumes"), "name", name);

	if (row)
		json_set_number(row, "kept", kept);
	return volume_finish(verb, row, error);
}

/* A damaged file leaves nothing. After any other failure, the same command can go on. */
static int copy_and_finish(struct import *import, struct error *error)
{
	struct transfer *transfer = &import->transfer;
	struct error cause;
	uint64_t kept = 0;

	if (copy_all(import, &kept, error) == 0 && finish(import, error) == 0)
		return report(import, kept, error);
	cause = *error;
	if (cause.code == -ECANCELED)
		return cause.code;
	if (cause.code == -EBADMSG && transfer_end(transfer, error) == 0 &&
	    transfer_discard_import(&transfer->settings->verb, transfer->settings->second, error) ==
		    0)
		return error_set(error, cause.code, "%.700s; nothing was imported", cause.text);
	return error_set(error, cause.code,
			 "%.650s; run this again to go on, or `nvmfxd volume cancel` to give up",
			 cause.text);
}

static int run_import(void *input, struct error *error)
{
	static struct import import;
	struct volume_settings *settings = input;

	import.path = settings->verb.argument;

	int result = backup_reader_open(&import.reader, import.path, settings->is_raw, error);

	if (result < 0) {
		blame(import.path, error);
	} else {
		result = transfer_open(&import.transfer, settings, error)
				 ?: survey(&import, error)
					    ?: start(&import, error) ?: copy_and_finish(&import, error);
		transfer_close(&import.transfer);
	}
	backup_reader_close(&import.reader);
	return result;
}

static int verify_records(struct backup_reader *reader, struct error *error)
{
	static uint8_t data[BACKUP_MAX_DATA];
	struct progress_meter meter = {0};
	int result;

	do {
		result = backup_reader_next(reader, error)
				 ?: backup_reader_verify(reader, data, error);
		progress_meter_show(&meter, "verifying", reader->position.in_volume,
				    reader->header.snapshot.size);
	} while (result == 0 && reader->record.type != BACKUP_END);
	progress_meter_end(&meter);
	return result;
}

static int run_verify(void *input, struct error *error)
{
	static struct backup_reader reader;
	const struct backup_header *header = &reader.header;
	char size[SIZE_TEXT_SIZE], data[SIZE_TEXT_SIZE];
	struct verb *verb = input;
	int result = backup_reader_open(&reader, verb->argument, false, error)
			     ?: verify_records(&reader, error);

	backup_reader_close(&reader);
	if (result < 0)
		return blame(verb->argument, error);

	json_object *row = json_object_new_object();

	verb_say(verb, "%s is sound: %s%s%s, of %s, with %s of data", verb->argument,
		 header->snapshot.name, header->kind == BACKUP_DIFFERENCE ? " since " : "",
		 header->base.name, format_size(header->snapshot.size, size),
		 format_size(reader.position.data_size, data));
	volume_describe_backup(row, verb->argument, header, reader.position.data_size);
	result = volume_finish(verb, row, error);
	json_object_put(row);
	return result;
}

const struct command volume_import_command = {
	.name = "import",
	.argp = {(const struct argp_option[]){
			 {"raw", VOLUME_OPTION_RAW,
			  .doc = "FILE is any raw image: take it as it is, without a manifest"},
			 TRANSFER_RATE_OPTION,
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "FILE STORE/SNAPSHOT",
		 .doc = "Make a new snapshot from an exported image or difference.\v"
			"A difference needs the snapshot that it rests on in the same store. If "
			"the "
			"import is interrupted, the same command goes on with it. For example:\n"
			"  nvmfxd volume import monday.img pool/monday\n"
			"  nvmfxd volume import tuesday.diff pool/tuesday\n"
			"  nvmfxd volume clone pool/tuesday db"},
	.settings = &(struct volume_settings){.second_name = "STORE/SNAPSHOT"},
	.run = run_import,
};

const struct command volume_verify_command = {
	.name = "verify",
	.argp = {(const struct argp_option[]){
			 {"json", CLIENT_OPTION_JSON, .doc = "print JSON, for scripts"},
			 {0},
		 },
		 volume_parse_option, "FILE",
		 .doc = "Check an exported image or difference, without a daemon."},
	.settings = &(struct volume_settings){},
	.run = run_verify,
};
