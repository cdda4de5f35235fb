/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd volume store check`. It opens the device itself, and plays the one worker. */
#include "daemon/cli/volume/volume.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "nvme/bdev/core/dma.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/volume/volume.h"
#include "nvme/support/clock.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define IDLE_MICROSECONDS 20

static void poll_devices(void *set)
{
	if (!bdev_thread_poll(bdev_set_thread(set, 0), clock_now()))
		usleep(IDLE_MICROSECONDS);
}

/* Adds the file, or each namespace of the drive, to the set. */
static int open_devices(const struct volume_settings *settings, struct bdev_set *set,
			json_object *params, struct error *error)
{
	const char *spec = settings->verb.argument;
	const struct bdev_kind *kind = bdev_kind_of_ns(spec);
	struct bdev *bdevs[MAX_DRIVE_NAMESPACES];
	struct bdev_options options;

	if (!kind->source_param)
		return error_set(error, -EINVAL, "give a file, a block device or vfio:PCI-ADDR");
	json_set_text(params, "name", "Checked");
	if (settings->block_size)
		json_set_number(params, "block_size", settings->block_size);
	if (kind->parse_ns(spec + strlen(kind->ns_prefix), true, params, error) < 0 ||
	    bdev_options_check(&options, kind, params, error) < 0)
		return error->code;

	int count = 1, result = 0;

	if (kind->controller)
		count = kind->controller->open(set, &options, bdevs, ARRAY_SIZE(bdevs), error);
	else if (!(bdevs[0] = kind->open(set, &options, error)))
		return error->code;
	for (int i = 0; i < count; i++) {
		result = result ?: bdev_set_add(set, bdevs[i], error);
		if (result < 0)
			bdev_close(bdevs[i]);
	}
	return count < 0 ? count : result;
}

static void describe(const struct volume_check *check, json_object *object)
{
	json_set_text(object, "name", check->store.name);
	json_set(object, "uuid", rpc_new_uuid(check->store.uuid));
	json_set_number(object, "size", check->store.capacity);
	json_set_number(object, "used", check->store.used);
	json_set_flag(object, "closed_cleanly", check->was_synced);
	json_set_number(object, "journal_blocks", check->journal_blocks);
	json_set_number(object, "lost_writes", check->lost_writes);
	json_set_flag(object, "bad_superblock", check->has_bad_superblock);

	json_object *volumes = json_set(object, "volumes", json_object_new_array());

	for (unsigned i = 0; i < check->volume_count; i++) {
		const struct volume_info *info = &check->volumes[i];
		json_object *row = json_append(volumes, json_object_new_object());

		json_set_text(row, "name", info->name);
		json_set(row, "uuid", rpc_new_uuid(info->uuid));
		json_set_number(row, "size", info->size);
		json_set_number(row, "used", info->allocated);
		json_set_text(row, "parent", *info->parent_name ? info->parent_name : NULL);
		if (info->is_unfinished)
			json_set_flag(row, "unfinished", true);
	}
}

static void print_store(const struct verb *verb, json_object *store)
{
	static const struct column columns[] = {
		{"VOLUME", COLUMN_TEXT, .key = "name"},
		{"SIZE", COLUMN_SIZE, .key = "size"},
		{"USED", COLUMN_SIZE, .key = "used"},
		{"PARENT", COLUMN_TEXT, .key = "parent"},
		{0},
	};
	char size[SIZE_TEXT_SIZE], used[SIZE_TEXT_SIZE];

	verb_say(verb, "store %s is sound: %s of %s used", json_get_text(store, "name"),
		 format_size(json_get_number(store, "used"), used),
		 format_size(json_get_number(store, "size"), size));
	table_write(stdout, "  ", columns, json_get(store, "volumes"));
	for (size_t i = 0; i < json_count(json_get(store, "volumes")); i++)
		if (json_get_flag(json_at(json_get(store, "volumes"), i), "unfinished"))
			verb_say(verb, "note: the import of %s has not finished",
				 json_get_text(json_at(json_get(store, "volumes"), i), "name"));
	if (!json_get_flag(store, "closed_cleanly"))
		verb_say(verb, "note: it was not closed cleanly, which opening it mends");
	if (json_get_number(store, "lost_writes"))
		verb_say(verb, "note: %" PRIu64 " writes that no host had flushed did not reach it",
			 json_get_number(store, "lost_writes"));
	if (json_get_flag(store, "bad_superblock"))
		verb_say(verb,
			 "note: one of its two superblocks is damaged, which opening it mends");
}

/* A drive may have namespaces without a store. */
static int check_devices(struct bdev_set *set, json_object *stores, struct error *error)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(set), in_set) {
		struct volume_check check;
		int result = volume_check(set, bdev, &check, error);

		if (result == -ENOENT)
			continue;
		if (result < 0)
			return result;
		describe(&check, json_append(stores, json_object_new_object()));
		free(check.volumes);
	}
	return json_count(stores) ? 0 : error_set(error, -ENOENT, "holds no volume store");
}

static int check_in_region(const struct volume_settings *settings, void *region,
			   json_object *stores, struct error *error)
{
	struct bdev_set *set = bdev_set_create(1, region, BDEV_DMA_SIZE(1), error);

	if (!set)
		return error->code;

	json_object *params = json_object_new_object();

	volume_wait_by(poll_devices, set);

	int result = bdev_set_reserve_dma(set, error)
			     ?: open_devices(settings, set, params, error)
					?: check_devices(set, stores, error);

	poll_devices(set);
	volume_wait_by(NULL, NULL);
	bdev_set_destroy(set);
	json_object_put(params);
	return result;
}

static int run_check(void *input, struct error *error)
{
	const struct verb *verb = input;
	void *region = mmap(NULL, BDEV_DMA_SIZE(1), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (region == MAP_FAILED)
		return error_set(error, -ENOMEM, "out of memory");

	json_object *stores = json_object_new_array();
	int result = check_in_region(input, region, stores, error);

	munmap(region, BDEV_DMA_SIZE(1));
	if (result == 0 && verb->client.json)
		output_print_json(stores);
	for (size_t i = 0; result == 0 && !verb->client.json && i < json_count(stores); i++)
		print_store(verb, json_at(stores, i));
	json_object_put(stores);
	if (result == 0)
		return output_flush("the output", error);
	error_drop_prefix(error, verb->argument);
	error_drop_prefix(error, "bdev Checked");
	return error_prefix(error, "%.300s", verb->argument);
}

const struct command volume_check_command = {
	.name = "check",
	.argp = {(const struct argp_option[]){
			 {"block-size", VOLUME_OPTION_BLOCK_SIZE, "SIZE",
			  .doc = "with which the store was made on a file"},
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "SPEC",
		 .doc = "Verify the metadata of a store that no daemon has open.\v"
			"A SPEC is the path of a file or block device, or vfio:PCI-ADDR. This "
			"needs "
			"no daemon, and writes nothing."},
	.settings = &(struct volume_settings){},
	.run = run_check,
};
