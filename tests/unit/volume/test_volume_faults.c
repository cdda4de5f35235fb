/* SPDX-License-Identifier: BSD-3-Clause */
/* A store on a device that holds something else, is damaged, loses power, fails and comes back. */
#include "nvme/bdev/volume/format.h"
#include "tests/unit/support/volume_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define WRITE_FAULT NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_WRITE_FAULT)

static struct disk_superblock super; /* as read_superblock() last found it */

static void read_superblock(const struct volume_rig *rig)
{
	memcpy(&super, rig->disk->bytes, sizeof(super));
}

static bool is_metadata(uint64_t offset)
{
	return offset < cluster_offset(super.area.start + area_size(&super.area));
}

static void cut_power(struct volume_rig *rig, bool (*keeps)(uint64_t offset))
{
	read_superblock(rig);
	volume_rig_kill(rig);
	cached_disk_lose_cache(rig->disk, keeps);
}

static void flush(struct volume_rig *rig, struct volume *volume)
{
	assert_int_equal(volume_rig_run(rig, volume, BDEV_FLUSH, 0, 0), 0);
}

static struct volume_check check(struct volume_rig *rig)
{
	struct volume_check result;

	assert_ok(rig, volume_check(rig->bdevs->set, &rig->disk->bdev, &result, &rig->error));
	free(result.volumes);
	return result;
}

static void expect_refusal(struct volume_rig *rig, int code, const char *text)
{
	struct volume_check unused;

	rig->disk->bytes_written = 0;
	assert_null(volume_store_open(rig->bdevs->set, &rig->disk->bdev, &rig->error));
	volume_rig_expect_error(rig, code, text);
	assert_int_equal(volume_check(rig->bdevs->set, &rig->disk->bdev, &unused, &rig->error),
			 code);
	assert_int_equal(rig->disk->bytes_written, 0);
}

static void expect_damage_at(struct volume_rig *rig, uint64_t offset, const char *text)
{
	rig->disk->bytes[offset] ^= 1;
	expect_refusal(rig, -EBADMSG, text);
	rig->disk->bytes[offset] ^= 1;
}

static void expect_occupied(struct volume_rig *rig, enum volume_content content, const char *text)
{
	struct volume_store_options options = {.name = "new"};
	struct volume_probe probe;

	assert_ok(rig, volume_probe(rig->bdevs->set, &rig->disk->bdev, true, &probe, &rig->error));
	assert_int_equal(probe.content, content);
	rig->disk->bytes_written = 0;
	assert_null(volume_store_create(rig->bdevs->set, &rig->disk->bdev, &options, &rig->error));
	volume_rig_expect_error(rig, -EEXIST, text);
	assert_int_equal(rig->disk->bytes_written, 0);

	options.overwrites = true;
	rig->store = volume_store_create(rig->bdevs->set, &rig->disk->bdev, &options, &rig->error);
	assert_ok(rig, !rig->store);
	assert_int_equal(volume_store_get_totals(rig->store).count, 0);
	assert_ok(rig, volume_store_delete(rig->store, &rig->error));
	rig->store = NULL;
	assert_ok(rig, volume_probe(rig->bdevs->set, &rig->disk->bdev, true, &probe, &rig->error));
	assert_int_equal(probe.content, VOLUME_CONTENT_NONE);
	expect_refusal(rig, -ENOENT, "holds no volume store");
}

static void occupied_device_must_be_forced(void **state)
{
	static const uint8_t partition[] = {0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0};
	struct volume_rig *rig = *state;
	uint8_t *bytes = rig->disk->bytes;

	volume_rig_thin(rig, "volume", MIB);
	volume_rig_kill(rig);
	expect_occupied(rig, VOLUME_CONTENT_STORE, "it holds volume store pool");
	memcpy(bytes, "SPDKBLOB", sizeof("SPDKBLOB"));
	expect_occupied(rig, VOLUME_CONTENT_SPDK, "SPDK's volumes");
	memcpy(bytes + 446, partition, sizeof(partition));
	bytes[510] = 0x55;
	bytes[511] = 0xaa;
	expect_occupied(rig, VOLUME_CONTENT_OTHER, "partition table (dos)");
}

static void unsuitable_device_is_refused(void **state)
{
	struct volume_rig *rig = *state;
	struct volume_store_options options = {
		.name = "new", .size_unit = 1000, .overwrites = true};
	struct bdev *base = &rig->disk->bdev;

	volume_rig_kill(rig);
	assert_null(volume_store_create(rig->bdevs->set, base, &options, &rig->error));
	volume_rig_expect_error(rig, -EINVAL, "multiple of 4 KiB");
	options.size_unit = 4 * MIB;
	base->is_shared = true;
	assert_null(volume_store_create(rig->bdevs->set, base, &options, &rig->error));
	volume_rig_expect_error(rig, -EBUSY, "shared");
	assert_null(volume_store_open(rig->bdevs->set, base, &rig->error));
	base->is_shared = false;
	base->block_count = 2047;
	assert_null(volume_store_create(rig->bdevs->set, base, &options, &rig->error));
	volume_rig_expect_error(rig, -ENOSPC, "at least 1 MiB");
	expect_refusal(rig, -ERANGE, "shrunk");
}

static void earlier_stores_journal_is_not_ours(void **state)
{
	struct volume_rig *rig = *state;
	struct volume_store_options options = {.name = "pool"};

	memcpy(options.uuid, volume_rig_store_info(rig).uuid, sizeof(options.uuid));
	volume_rig_write(rig, volume_rig_thin(rig, "old", MIB), 0, MIB, 1);
	volume_rig_kill(rig);
	memset(rig->disk->bytes, 0, 8 * KIB);
	rig->store = volume_store_create(rig->bdevs->set, &rig->disk->bdev, &options, &rig->error);
	assert_ok(rig, !rig->store);
	assert_int_equal(volume_store_get_totals(rig->store).count, 0);
}

static void damage_is_refused_and_a_torn_tail_is_not(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", 4 * MIB);
	uint8_t *bytes = rig->disk->bytes;

	for (unsigned i = 0; i < 40; i++) /* enough for a checkpoint */
		volume_rig_write(rig, volume, i * CLUSTER, 4 * KIB, 1);
	volume_rig_idle(rig);
	volume_rig_write(rig, volume, 40 * CLUSTER, 4 * KIB, 2);
	flush(rig, volume);
	volume_rig_write(rig, volume, 41 * CLUSTER, 4 * KIB, 3);
	volume_rig_write(rig, volume, 42 * CLUSTER, 4 * KIB, 4);
	volume_rig_kill(rig);
	read_superblock(rig);
	assert_true(super.checkpoint_bytes > 0);

	uint64_t end = super.first_sequence + check(rig).journal_blocks;
	uint64_t checkpoint = area_checkpoint_offset(&super.area, super.checkpoint_place);

	for (uint64_t at = 0; at < super.checkpoint_bytes; at += 7)
		expect_damage_at(rig, checkpoint + at, "the checkpoint");
	expect_damage_at(rig, area_journal_offset(&super.area, end - 4) + 60, "was durable");
	expect_damage_at(rig, 0, "overwritten the first superblock");
	bytes[4096 + 100] ^= 1;
	expect_damage_at(rig, 100, "both superblocks");
	bytes[8] = 2;
	expect_refusal(rig, -EPROTONOSUPPORT, "format version 2");
	bytes[8] = 1;
	assert_true(check(rig).has_bad_superblock);

	bytes[area_journal_offset(&super.area, end - 2) + 60] ^= 1;
	volume_rig_open(rig);
	volume = volume_rig_find(rig, "volume");
	volume_rig_expect(rig, volume, 40 * CLUSTER, 4 * KIB, 2);
	volume_rig_expect(rig, volume, 41 * CLUSTER, 2 * CLUSTER, 0);
	/* The block that takes the torn one's place must not bring the one after it back. */
	volume_rig_write(rig, volume, 41 * CLUSTER, 4 * KIB, 3);
	volume_rig_restart(rig);
	assert_ok(rig, volume_store_close(rig->store, &rig->error));
	rig->store = NULL;
	assert_true(check(rig).was_synced && !check(rig).has_bad_superblock);
	expect_damage_at(rig, area_journal_offset(&super.area, end - 2) + 60, "was durable");
}

static void damage_to_the_last_flushed_block_is_noticed(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume;

	volume_rig_thin(rig, "volume", MIB);
	volume_rig_kill(rig);
	read_superblock(rig);
	expect_damage_at(rig, area_journal_offset(&super.area, 0) + 60, "was durable");
	volume_rig_open(rig);
	volume = volume_rig_find(rig, "volume");
	volume_rig_write(rig, volume, 0, 4 * KIB, 1);
	flush(rig, volume);
	volume_rig_kill(rig);
	expect_damage_at(rig, area_journal_offset(&super.area, 2) + 60, "was durable");
}

static void record_without_its_data_is_dropped_for_good(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	volume_rig_write(rig, volume, 0, 4 * KIB, 1);
	flush(rig, volume);
	volume_rig_write(rig, volume, 4 * KIB, 2 * CLUSTER, 2);
	cut_power(rig, is_metadata);
	assert_int_equal(check(rig).lost_writes, 3);
	for (unsigned pass = 0; pass < 2; pass++) {
		volume_rig_open(rig);
		volume = volume_rig_find(rig, "volume");
		volume_rig_expect(rig, volume, 0, 4 * KIB, 1);
		volume_rig_expect(rig, volume, 4 * KIB, MIB - 4 * KIB, 0);
		assert_int_equal(volume_rig_store_info(rig).used, CLUSTER);
		assert_ok(rig, volume_store_close(rig->store, &rig->error));
	}
	rig->store = NULL;
}

/* Blocks that end in their own CRC all have the same one, whatever it starts from. */
static void write_block_with_its_crc(struct volume_rig *rig, struct volume *volume, uint8_t value)
{
	uint8_t *block = rig->bdevs->region;
	const size_t size = 4 * KIB - sizeof(uint64_t);

	memset(block, value, size);
	memcpy(block + size, &(uint64_t){format_checksum(0, block, size)}, sizeof(uint64_t));
	assert_int_equal(volume_rig_run(rig, volume, BDEV_WRITE, 0, 4 * KIB), 0);
}

static void deleted_data_with_the_same_crc_stays_hidden(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *deleted = volume_rig_thin(rig, "deleted", MIB);

	rig->disk->bdev.can_deallocate = false;
	write_block_with_its_crc(rig, deleted, 1);
	assert_ok(rig, volume_delete(deleted, &rig->error));
	volume_rig_restart(rig); /* the first cluster is taken next */
	write_block_with_its_crc(rig, volume_rig_thin(rig, "volume", MIB), 2);
	cut_power(rig, is_metadata);
	assert_int_equal(rig->disk->bytes[cluster_offset(1 + area_size(&super.area))], 1);
	volume_rig_open(rig);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 0, 4 * KIB, 0);
}

static bool is_data(uint64_t offset)
{
	return !is_metadata(offset);
}

static void overwrite_keeps_a_flushed_first_write_mapped(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	volume_rig_write(rig, volume, 0, 8 * KIB, 1);
	flush(rig, volume);
	volume_rig_write(rig, volume, 0, 4 * KIB, 2);
	cut_power(rig, is_data);
	volume_rig_open(rig);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 4 * KIB, 4 * KIB, 1);
}

static void forced_overwrite_makes_its_cluster_durable(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);
	struct rig_io forced;

	volume_rig_write(rig, volume, 0, CLUSTER, 1);
	volume_rig_snapshot(rig, volume, "snap");
	volume_rig_write(rig, volume, 0, 4 * KIB, 2);
	memset(rig->bdevs->region, 3, 4 * KIB);
	volume_rig_submit(rig, volume, &forced,
			  (struct bdev_io){BDEV_WRITE, .force_unit_access = true}, 4 * KIB,
			  4 * KIB);
	cut_power(rig, NULL);
	assert_true(forced.completions == 1 && !forced.io.status);
	volume_rig_open(rig);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 4 * KIB, 4 * KIB, 3);
}

static nvme_status_t fail_metadata_writes(const struct bdev_io *io)
{
	return io->operation == BDEV_WRITE && is_metadata(bdev_io_offset(io)) ? WRITE_FAULT : 0;
}

static void failed_metadata_write_spares_other_io(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	volume_rig_write(rig, volume, 0, CLUSTER, 1);
	assert_ok(rig, volume_store_sync(rig->store, &rig->error));
	read_superblock(rig);
	rig->disk->fails = fail_metadata_writes;
	assert_int_equal(volume_rig_try_write(rig, volume, CLUSTER, 4 * KIB, 2), WRITE_FAULT);
	assert_int_equal(volume_rig_try_write(rig, volume, 2 * CLUSTER, 4 * KIB, 2), WRITE_FAULT);
	assert_int_equal(volume_rig_run(rig, volume, BDEV_FLUSH, 0, 0), WRITE_FAULT);
	assert_true(volume_rig_store_info(rig).has_failed);
	volume_rig_write(rig, volume, 0, 4 * KIB, 3);
	volume_rig_expect(rig, volume, 4 * KIB, CLUSTER - 4 * KIB, 1);

	rig->disk->fails = NULL;
	volume_rig_write(rig, volume, 2 * CLUSTER, 4 * KIB, 4);
	flush(rig, volume);
	assert_false(volume_rig_store_info(rig).has_failed);
	cut_power(rig, NULL);
	volume_rig_open(rig);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 0, 4 * KIB, 3);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 2 * CLUSTER, 4 * KIB, 4);
}

static void expect_undone(struct volume_rig *rig, bool has_failed)
{
	assert_true(has_failed);
	volume_rig_expect_error(rig, -EIO, "cannot write its metadata");
	rig->disk->fails = NULL;
	assert_ok(rig, volume_store_sync(rig->store, &rig->error));
	volume_rig_restart(rig);

	struct volume *volume = volume_rig_find(rig, "volume");

	assert_string_equal(volume_rig_store_info(rig).name, "pool");
	assert_int_equal(volume_store_get_totals(rig->store).count, 3);
	assert_true(volume_rig_info(volume_rig_find(rig, "thick")).is_thick);
	assert_string_equal(volume_rig_info(volume).parent_name, "snap");
	assert_int_equal(volume_rig_info(volume).size, MIB);
	volume_rig_write(rig, volume, 0, 512, 2);
	volume_rig_expect(rig, volume, 512, 2 * CLUSTER - 512, 1);
	read_superblock(rig);
	rig->disk->fails = fail_metadata_writes;
}

static void failed_call_is_undone(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);
	const struct volume_options options = {"new", .size = MIB, .is_thick = true};
	struct error *error = &rig->error;

	volume_rig_write(rig, volume_rig_thick(rig, "thick", MIB), 0, CLUSTER, 5);
	volume_rig_write(rig, volume, 0, 2 * CLUSTER, 1);
	volume_rig_snapshot(rig, volume, "snap");
	read_superblock(rig);
	rig->disk->fails = fail_metadata_writes;
	expect_undone(rig, !volume_create(rig->store, &options, error));
	expect_undone(rig, !volume_snapshot(volume_rig_find(rig, "thick"), &options, error));
	expect_undone(rig, !volume_snapshot(volume_rig_find(rig, "volume"), &options, error));
	expect_undone(rig, !volume_clone(volume_rig_find(rig, "snap"), &options, error));
	expect_undone(rig, volume_delete(volume_rig_find(rig, "snap"), error));
	expect_undone(rig, volume_delete(volume_rig_find(rig, "volume"), error));
	expect_undone(rig, volume_resize(volume_rig_find(rig, "volume"), CLUSTER, error));
	expect_undone(rig, volume_set_read_only(volume_rig_find(rig, "volume"), error));
	expect_undone(rig, volume_rename(volume_rig_find(rig, "volume"), "new", error));
	expect_undone(rig, volume_store_rename(rig->store, "new", error));
	rig->disk->fails = NULL;
	volume_rig_write(rig, volume_rig_find(rig, "volume"), CLUSTER, 512,
			 1); /* nothing to copy */
	rig->disk->fails = fail_metadata_writes;
	expect_undone(rig, volume_decouple(volume_rig_find(rig, "volume"), error));
	expect_undone(rig, volume_inflate(volume_rig_find(rig, "volume"), error));
}

static void lost_cache_uncovers_nothing(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);
	struct volume *other = volume_rig_thin(rig, "other", MIB);

	volume_rig_write(rig, other, 0, 4 * KIB, 1);
	flush(rig, other);
	volume_rig_write(rig, volume, 0, 8 * KIB, 2);
	cached_disk_lose_cache(rig->disk, NULL);
	rig->disk->resets++;
	volume_rig_expect(rig, volume, 0, MIB, 0);
	assert_int_equal(volume_rig_run(rig, volume, BDEV_FLUSH, 0, 0), WRITE_FAULT | NVME_SC_DNR);
	flush(rig, volume);
	flush(rig, other);
	volume_rig_write(rig, volume, 0, 4 * KIB, 3);
	volume_rig_restart(rig);
	volume_rig_expect(rig, volume_rig_find(rig, "other"), 0, 4 * KIB, 1);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 0, 4 * KIB, 3);
}

static nvme_status_t reset_at_data_read(const struct bdev_io *io)
{
	if (io->operation == BDEV_READ && is_data(bdev_io_offset(io)))
		container_of(io->bdev, struct cached_disk, bdev)->resets++;
	return 0;
}

static void reset_after_verifying_fails_the_opening(void **state)
{
	struct volume_rig *rig = *state;

	volume_rig_write(rig, volume_rig_thin(rig, "volume", MIB), 0, 4 * KIB, 1);
	volume_rig_kill(rig);
	read_superblock(rig);
	rig->disk->fails = reset_at_data_read;
	rig->disk->bytes_written = 0;
	assert_null(volume_store_open(rig->bdevs->set, &rig->disk->bdev, &rig->error));
	volume_rig_expect_error(rig, -EIO, "try again");
	assert_int_equal(rig->disk->bytes_written, 0);
	rig->disk->fails = NULL;
	volume_rig_open(rig);
}

static struct volume_rig *racing_rig;
static struct rig_io racing_flush;

static nvme_status_t fail_flush_after_a_hosts(const struct bdev_io *io)
{
	if (io->operation != BDEV_FLUSH)
		return 0;
	if (!racing_flush.io.done)
		volume_rig_submit(racing_rig, volume_rig_find(racing_rig, "volume"), &racing_flush,
				  (struct bdev_io){.operation = BDEV_FLUSH}, 0, 0);
	return WRITE_FAULT;
}

static void flush_counts_while_its_volume_becomes_read_only(void **state)
{
	struct volume_rig *rig = racing_rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	volume_rig_write(rig, volume, 0, 512, 1);
	volume_rig_write(rig, volume, 0, 512, 2);
	rig->disk->fails = fail_flush_after_a_hosts;
	assert_int_equal(volume_set_read_only(volume, &rig->error), -EIO);
	volume_rig_idle(rig);
	assert_int_equal(racing_flush.completions, 1);
	assert_int_equal(racing_flush.io.status, WRITE_FAULT);
}

static nvme_status_t fail_everything(const struct bdev_io *io)
{
	(void)io;
	return NVME_SC_INTERNAL;
}

static void failed_flush_is_reported_to_each_volume(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volumes[] = {volume_rig_thin(rig, "one", MIB),
				    volume_rig_thin(rig, "two", MIB)};

	volume_rig_write(rig, volumes[1], 0, 4 * KIB, 1);
	rig->disk->fails = fail_everything;
	assert_int_equal(volume_rig_run(rig, volumes[0], BDEV_FLUSH, 0, 0), NVME_SC_INTERNAL);
	rig->disk->fails = NULL;
	assert_int_equal(volume_rig_run(rig, volumes[1], BDEV_FLUSH, 0, 0),
			 WRITE_FAULT | NVME_SC_DNR);
	flush(rig, volumes[1]);
	volume_rig_expect(rig, volumes[1], 0, 4 * KIB, 1);
	volume_rig_restart(rig);
}

static nvme_status_t fail_data_writes(const struct bdev_io *io)
{
	return io->operation == BDEV_WRITE && is_data(bdev_io_offset(io)) ? WRITE_FAULT : 0;
}

static void failed_data_write_maps_nothing(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	volume_rig_write(rig, volume, 0, CLUSTER, 1);
	volume_rig_snapshot(rig, volume, "snap");
	read_superblock(rig);
	rig->disk->fails = fail_data_writes;
	assert_int_equal(volume_rig_try_write(rig, volume, CLUSTER / 2, CLUSTER, 2), WRITE_FAULT);
	assert_int_equal(volume_rig_store_info(rig).used, CLUSTER);
	volume_rig_expect(rig, volume, 0, CLUSTER, 1);
	volume_rig_expect(rig, volume, CLUSTER, CLUSTER, 0);
}

static void read_only_device_is_served_unchanged(void **state)
{
	struct volume_rig *rig = *state;

	volume_rig_write(rig, volume_rig_thin(rig, "volume", MIB), 0, CLUSTER, 1);
	volume_rig_kill(rig);
	rig->disk->bdev.is_read_only = true;
	rig->disk->bytes_written = 0;
	volume_rig_open(rig);

	struct volume *volume = volume_rig_find(rig, "volume");

	assert_true(volume_bdev(volume)->is_read_only);
	volume_rig_expect(rig, volume, 0, CLUSTER, 1);
	assert_int_not_equal(volume_rig_try_write(rig, volume, 0, 512, 2), 0);
	assert_int_equal(volume_delete(volume, &rig->error), -EROFS);
	assert_ok(rig, volume_store_close(rig->store, &rig->error));
	rig->store = NULL;
	assert_int_equal(rig->disk->bytes_written, 0);
}

/* A read-only device can stand for many. */
static void store_beyond_the_limit_is_refused(void **state)
{
	struct volume_rig *rig = *state;
	struct volume_store *stores[28];

	volume_rig_kill(rig);
	rig->disk->bdev.is_read_only = true;
	for (size_t i = 0; i < ARRAY_SIZE(stores); i++) {
		volume_rig_open(rig);
		stores[i] = rig->store;
	}
	rig->store = NULL;
	expect_refusal(rig, -ENOMEM, "close a volume store");
	for (size_t i = 0; i < ARRAY_SIZE(stores); i++)
		assert_ok(rig, volume_store_close(stores[i], &rig->error));
	volume_rig_open(rig);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, volume_rig_setup, volume_rig_teardown)
	const struct CMUnitTest tests[] = {
		TEST(occupied_device_must_be_forced),
		TEST(unsuitable_device_is_refused),
		TEST(earlier_stores_journal_is_not_ours),
		TEST(damage_is_refused_and_a_torn_tail_is_not),
		TEST(damage_to_the_last_flushed_block_is_noticed),
		TEST(record_without_its_data_is_dropped_for_good),
		TEST(deleted_data_with_the_same_crc_stays_hidden),
		TEST(overwrite_keeps_a_flushed_first_write_mapped),
		TEST(forced_overwrite_makes_its_cluster_durable),
		TEST(failed_metadata_write_spares_other_io),
		TEST(failed_call_is_undone),
		TEST(lost_cache_uncovers_nothing),
		TEST(reset_after_verifying_fails_the_opening),
		TEST(flush_counts_while_its_volume_becomes_read_only),
		TEST(failed_flush_is_reported_to_each_volume),
		TEST(failed_data_write_maps_nothing),
		TEST(read_only_device_is_served_unchanged),
		TEST(store_beyond_the_limit_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
