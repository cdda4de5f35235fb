/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd volume export`. */
#include "daemon/backup/writer.h"
#include "daemon/cli/volume/transfer.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <inttypes.h>

struct export
{
	struct transfer transfer;
	struct backup_writer writer;
	json_object *plan; /* the dry run's result */
};

static int call_start(struct volume_settings *settings, const json_object *plan,
		      json_object **result, struct error *error)
{
	json_object *params = json_object_new_object();
	const char *name = settings->verb.argument, *base = settings->since;
	char whole[BDEV_NAME_SIZE];

	if (plan) {
		name = json_get_text(json_get(plan, "snapshot"), "uuid");
		base = base ? json_get_text(json_get(plan, "base"), "uuid") : NULL;
	} else if (base && !strchr(base, '/') && strchr(name, '/')) {
		snprintf(whole, sizeof(whole), "%.*s/%s", (int)strcspn(name, "/"), name, base);
		base = whole;
	}
	json_set_text(params, "name", name);
	json_set_text(params, "base", base);
	transfer_name_file(params, settings->second);
	json_set_flag(params, "allow_plain_text", settings->allows_plain_text);
	json_set_flag(params, "dry_run", !plan);
	return volume_call(&settings->verb, "nvmfx_export_start", params, result, error);
}

static void read_snapshot(const json_object *object, struct backup_snapshot *snapshot)
{
	snapshot->content_id = json_get_number(object, "content_id");
	snapshot->size = json_get_number(object, "size");
	snapshot->created_at = json_get_number(object, "created_at");
	snprintf(snapshot->name, sizeof(snapshot->name), "%s", json_get_text(object, "name"));
}

static int open_files(struct export *export, struct error *error)
{
	const struct volume_settings *settings = export->transfer.settings;
	struct backup_header header = {.kind = settings->since ? BACKUP_DIFFERENCE
							       : BACKUP_MANIFEST,
				       .block_size = json_get_number(export->plan, "block_size")};

	read_snapshot(json_get(export->plan, "snapshot"), &header.snapshot);
	read_snapshot(json_get(export->plan, "base"), &header.base);
	export->transfer.total = json_get_number(export->plan, "total");
	snprintf(export->transfer.activity, sizeof(export->transfer.activity), "exporting %s",
		 header.snapshot.name);
	return backup_writer_open(&export->writer, settings->second, &header,
				  export->transfer.total, settings->verb.force, error);
}

static int write_batch(struct export *export, const json_object *result, struct error *error)
{
	struct volume_batch *batch = &export->transfer.batch;
	const uint8_t *data = export->transfer.buffer;

	batch->end = json_get_number(result, "end");
	if (volume_batch_parse(batch, json_get(result, "ranges"), error) < 0)
		return error_prefix(error, "the daemon's reply");
	for (unsigned i = 0; i < batch->count; i++) {
		const struct volume_range *range = &batch->ranges[i];

		if (backup_writer_add(&export->writer, range->offset, range->size,
				      range->is_zeros ? NULL : data, error) < 0)
			return error->code;
		data += range->is_zeros ? 0 : range->size;
	}
	return 0;
}

static int copy_all(struct export *export, struct error *error)
{
	struct transfer *transfer = &export->transfer;
	struct volume_batch *batch = &transfer->batch;
	uint64_t size = export->writer.header.snapshot.size;
	int code = 0;

	transfer->done = export->writer.position.data_size;
	for (batch->start = export->writer.position.in_volume; code == 0 && batch->start < size;
	     batch->start = batch->end) {
		json_object *params = json_object_new_object(), *result = NULL;

		json_set_number(params, "start", batch->start);
		json_set_number(params, "max_size", transfer_step_size(transfer));
		json_set_number(params, "done", transfer->done);
		code = transfer_call(transfer, "nvmfx_export_read", params, &result, error)
			       ?: write_batch(export, result, error);
		if (code == 0)
			transfer_end_step(transfer, result, batch->end == size);
		json_object_put(result);
	}
	return code;
}

static int report(const struct export *export, uint64_t kept, struct error *error)
{
	const struct volume_settings *settings = export->transfer.settings;
	const struct backup_header *header = &export->writer.header;
	uint64_t data_size = export->writer.position.data_size;
	json_object *row = json_object_new_object();
	char text[SIZE_TEXT_SIZE];

	if (kept)
		verb_say(&settings->verb, "kept %s from an earlier run", format_size(kept, text));
	verb_say(&settings->verb, "exported %s%s%s to %s: %s of data", header->snapshot.name,
		 settings->since ? " since " : "", header->base.name, settings->second,
		 format_size(data_size, text));
	if (!settings->since)
		verb_say(&settings->verb, "keep %s with it: an import checks the image by that",
			 export->writer.manifest.path);
	volume_describe_backup(row, settings->second, header, data_size);
	json_set_number(row, "kept", kept);

	int result = volume_finish(&settings->verb, row, error);

	json_object_put(row);
	return result;
}

/* After a failure the snapshots are let go, and the files stay for another run. */
static int copy_and_finish(struct export *export, struct error *error)
{
	struct transfer *transfer = &export->transfer;
	uint64_t kept = export->writer.position.data_size;
	json_object *started = NULL;
	struct error ignored;

	if (call_start(transfer->settings, export->plan, &started, error) < 0)
		return error->code;
	transfer_note_start(transfer, started);
	json_object_put(started);
	if (copy_all(export, error) == 0)
		return transfer_end(transfer, error)
			       ?: backup_writer_finish(&export->writer, error)
					  ?: report(export, kept, error);
	if (transfer->settings->verb.client.is_connected)
		transfer_end(transfer, &ignored);
	return error->code;
}

static int run_export(void *input, struct error *error)
{
	static struct export export;
	struct volume_settings *settings = input;

	if (strcmp(settings->second, "-") == 0 || !*settings->second) {
		error_set(error, -EINVAL, "an export cannot go to a pipe; name a regular file");
		return EXIT_USAGE;
	}

	int result = transfer_open(&export.transfer, settings, error)
			     ?: call_start(settings, NULL, &export.plan, error);

	if (result == 0) {
		result = open_files(&export, error) ?: copy_and_finish(&export, error);
		backup_writer_close(&export.writer);
	}
	if (result == -ECANCELED)
		backup_remove_partial(settings->second);
	transfer_close(&export.transfer);
	return result;
}

const struct command volume_export_command = {
	.name = "export",
	.argp = {(const struct argp_option[]){
			 {"since", VOLUME_OPTION_SINCE, "SNAPSHOT",
			  .doc = "write only what differs from this older snapshot"},
			 TRANSFER_RATE_OPTION,
			 {"allow-plain-text", VOLUME_OPTION_PLAIN_TEXT,
			  .doc = "even from an encrypted store, though the file is not encrypted"},
			 VERB_FORCE_OPTION("even if FILE exists, or may not fit"),
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "STORE/SNAPSHOT FILE",
		 .doc = "Copy a snapshot to a sparse raw image, or its changes to a file.\v"
			"An image's checksums go to FILE.manifest. If the export is interrupted, "
			"the same command goes on with it. For example:\n"
			"  nvmfxd volume export pool/monday monday.img\n"
			"  nvmfxd volume export pool/tuesday tuesday.diff --since monday"},
	.settings = &(struct volume_settings){.second_name = "FILE"},
	.run = run_export,
};
