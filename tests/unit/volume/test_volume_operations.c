/* SPDX-License-Identifier: BSD-3-Clause */
/* Each operation on volumes and stores: its effect, its use of space, and what it refuses. */
#include "tests/unit/support/volume_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define TIB ((uint64_t)1 << 40)
#define STATUS_FULL (NVME_SC_CAP_EXCEEDED | NVME_SC_DNR)
#define STATUS_PROTECTED (NVME_SC_NS_WRITE_PROTECTED | NVME_SC_DNR)

static uint64_t used(struct volume_rig *rig)
{
	return volume_rig_store_info(rig).used;
}

static uint64_t available(struct volume_rig *rig)
{
	return volume_rig_store_info(rig).available;
}

static void thin_volume_shows_only_what_it_got(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "thin", 100 * TIB);
	const uint64_t far = 100 * TIB - 2 * CLUSTER;

	assert_int_equal(used(rig), 0);
	volume_rig_write(rig, volume, 512, 512, 1);
	volume_rig_write(rig, volume, far + CLUSTER - 1536, 8 * KIB, 2);
	for (unsigned pass = 0; pass < 2; pass++) {
		volume = volume_rig_find(rig, "thin");
		assert_int_equal(used(rig), 3 * CLUSTER);
		assert_int_equal(volume_mapped_bytes(volume), 3 * CLUSTER);
		volume_rig_expect(rig, volume, 0, 512, 0);
		volume_rig_expect(rig, volume, 512, 512, 1);
		volume_rig_expect(rig, volume, 1024, MIB, 0);
		volume_rig_expect(rig, volume, far, CLUSTER - 1536, 0);
		volume_rig_expect(rig, volume, far + CLUSTER - 1536, 8 * KIB, 2);
		volume_rig_expect(rig, volume, far + CLUSTER + 6656, CLUSTER - 6656, 0);
		volume_rig_restart(rig);
	}
}

static void holes_may_omit_their_zeros(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "thin", MIB);
	const struct bdev_io read = {.operation = BDEV_READ, .may_omit_zeros = true};
	struct rig_io hole, mixed;

	volume_rig_write(rig, volume, 0, 4 * KIB, 1);
	volume_rig_submit(rig, volume, &hole, read, 4 * KIB, 3 * CLUSTER);
	volume_rig_submit(rig, volume, &mixed, read, 0, 8 * KIB);
	volume_rig_idle(rig);
	assert_true(hole.completions == 1 && hole.io.has_omitted_zeros);
	assert_true(mixed.completions == 1 && !mixed.io.has_omitted_zeros);
}

static void writes_cost_the_device_little(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "thin", 4 * MIB);
	struct cached_disk *disk = rig->disk;
	struct rig_io writes[32];

	volume_rig_idle(rig);
	disk->bytes_written = disk->flushes = 0;
	for (unsigned i = 0; i < ARRAY_SIZE(writes); i++)
		volume_rig_submit(rig, volume, &writes[i],
				  (struct bdev_io){.operation = BDEV_WRITE}, i * CLUSTER, 4 * KIB);
	volume_rig_idle(rig);
	assert_int_equal(disk->flushes, 0);
	assert_in_range(disk->bytes_written, 33 * 4 * KIB, 48 * 4 * KIB);

	volume_rig_write(rig, volume, 0, CLUSTER, 1);
	assert_ok(rig, volume_store_sync(rig->store, &rig->error));
	disk->bytes_written = disk->flushes = 0;
	volume_rig_write(rig, volume, 4 * KIB, 4 * KIB, 2);
	assert_int_equal(disk->bytes_written, 4 * KIB);
	assert_int_equal(disk->flushes, 0);

	volume = volume_rig_clone(rig, volume_rig_snapshot(rig, volume, "snap"), "clone");
	volume_rig_idle(rig);
	disk->bytes_written = 0;
	volume_rig_write(rig, volume, 8 * KIB, 4 * KIB, 3);
	assert_int_equal(disk->bytes_written, CLUSTER + 4 * KIB);
}

static void zeroing_gives_space_back(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "thin", TIB);

	volume_rig_write(rig, volume, 0, 8 * CLUSTER, 1);
	assert_int_equal(volume_rig_run(rig, volume, BDEV_DEALLOCATE, 512, 3 * CLUSTER), 0);
	assert_int_equal(used(rig), 6 * CLUSTER);
	assert_int_equal(volume_rig_run(rig, volume, BDEV_WRITE_ZEROES, 4 * CLUSTER, CLUSTER / 2),
			 0);
	assert_int_equal(
		volume_rig_run(rig, volume, BDEV_WRITE_ZEROES, 9 * CLUSTER / 2, CLUSTER / 2), 0);
	assert_int_equal(used(rig), 5 * CLUSTER);
	volume_rig_restart(rig);
	volume = volume_rig_find(rig, "thin");
	volume_rig_expect(rig, volume, 0, 512, 1);
	volume_rig_expect(rig, volume, 512, 3 * CLUSTER, 0);
	volume_rig_expect(rig, volume, 3 * CLUSTER + 512, CLUSTER - 512, 1);
	volume_rig_expect(rig, volume, 4 * CLUSTER, CLUSTER, 0);
	assert_int_equal(volume_rig_run(rig, volume, BDEV_DEALLOCATE, 0, TIB), 0);
	assert_int_equal(used(rig), 0);
}

static void snapshots_and_clones_go_their_own_ways(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	volume_rig_write(rig, volume, 0, 3 * CLUSTER, 1);

	struct volume *snapshot = volume_rig_snapshot(rig, volume, "snap");
	struct volume *clone = volume_rig_clone(rig, snapshot, "clone");

	assert_int_equal(used(rig), 3 * CLUSTER);
	assert_int_equal(volume_rig_try_write(rig, snapshot, 0, 512, 9), STATUS_PROTECTED);
	volume_rig_write(rig, volume, 512, 512, 2);
	volume_rig_write(rig, clone, CLUSTER, CLUSTER, 3);
	assert_int_equal(volume_rig_run(rig, clone, BDEV_DEALLOCATE, 2 * CLUSTER, 8 * KIB), 0);
	assert_int_equal(used(rig), 5 * CLUSTER);
	volume_rig_restart(rig);
	volume = volume_rig_find(rig, "volume");
	snapshot = volume_rig_find(rig, "snap");
	clone = volume_rig_find(rig, "clone");
	assert_true(volume_bdev(snapshot)->is_read_only && !volume_bdev(clone)->is_read_only);
	assert_string_equal(volume_rig_info(clone).parent_name, "snap");
	volume_rig_expect(rig, snapshot, 0, 3 * CLUSTER, 1);
	volume_rig_expect(rig, volume, 512, 512, 2);
	volume_rig_expect(rig, volume, 1024, 3 * CLUSTER - 1024, 1);
	volume_rig_expect(rig, clone, 0, CLUSTER, 1);
	volume_rig_expect(rig, clone, CLUSTER, CLUSTER, 3);
	volume_rig_expect(rig, clone, 2 * CLUSTER, 8 * KIB, 0);
	volume_rig_expect(rig, clone, 2 * CLUSTER + 8 * KIB, CLUSTER - 8 * KIB, 1);

	assert_int_equal(volume_delete(snapshot, &rig->error), -EBUSY);
	assert_ok(rig, volume_delete(volume, &rig->error));
	assert_int_equal(used(rig), 4 * CLUSTER);
	assert_ok(rig, volume_delete(snapshot, &rig->error));
	assert_int_equal(used(rig), 3 * CLUSTER);
	assert_string_equal(volume_rig_info(clone).parent_name, "");
	volume_rig_write(rig, clone, 0, 512, 4);
	assert_int_equal(used(rig), 3 * CLUSTER);
	volume_rig_expect(rig, clone, 512, CLUSTER - 512, 1);
	volume_rig_restart(rig);
}

static void decoupling_and_inflating_keep_the_data(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", 4 * MIB);

	volume_rig_write(rig, volume, 0, 2 * MIB, 1);
	volume_rig_snapshot(rig, volume, "old");
	volume_rig_write(rig, volume, 0, 4 * KIB, 2);
	assert_int_equal(volume_rig_run(rig, volume, BDEV_DEALLOCATE, MIB, CLUSTER), 0);

	struct volume *newer = volume_rig_snapshot(rig, volume, "new");

	assert_int_equal(volume_decouple(newer, &rig->error), -EBUSY);
	assert_ok(rig, volume_decouple(volume, &rig->error));
	assert_string_equal(volume_rig_info(volume).parent_name, "old");
	assert_int_equal(volume_rig_info(volume).allocated, CLUSTER);
	assert_ok(rig, volume_delete(newer, &rig->error));
	volume_rig_restart(rig);
	volume = volume_rig_find(rig, "volume");
	assert_ok(rig, volume_inflate(volume, &rig->error));
	assert_true(volume_rig_info(volume).is_thick);
	assert_int_equal(volume_decouple(volume, &rig->error), -EINVAL);
	assert_ok(rig, volume_delete(volume_rig_find(rig, "old"), &rig->error));
	assert_int_equal(available(rig), volume_rig_store_info(rig).capacity - 4 * MIB);
	volume_rig_restart(rig);
	volume = volume_rig_find(rig, "volume");
	volume_rig_expect(rig, volume, 0, 4 * KIB, 2);
	volume_rig_expect(rig, volume, 4 * KIB, MIB - 4 * KIB, 1);
	volume_rig_expect(rig, volume, MIB, CLUSTER, 0);
	volume_rig_expect(rig, volume, 2 * MIB, 2 * MIB, 0);
}

static void full_store_fails_only_writes_that_need_space(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *thick = volume_rig_thick(rig, "thick", 2 * MIB);
	struct volume *thin = volume_rig_thin(rig, "thin", TIB);
	struct volume *other = volume_rig_thin(rig, "other", MIB);

	volume_rig_write(rig, other, 0, 4 * KIB, 5);

	uint64_t room = available(rig);

	volume_rig_write(rig, thin, 0, room, 1);
	assert_int_equal(volume_rig_try_write(rig, thin, room, 512, 1), STATUS_FULL);
	assert_int_equal(volume_rig_store_info(rig).refused_writes, 1);
	volume_rig_write(rig, thin, 0, CLUSTER, 2);
	volume_rig_write(rig, other, 8 * KIB, 4 * KIB, 5);
	/* A thick volume gets back what it has deallocated, though that must first be reclaimed. */
	for (unsigned i = 0; i < 3; i++) {
		volume_rig_write(rig, thick, 0, 2 * MIB, 3);
		assert_int_equal(volume_rig_run(rig, thick, BDEV_DEALLOCATE, 0, MIB), 0);
		assert_int_equal(volume_rig_try_write(rig, thin, room, 512, 1), STATUS_FULL);
	}
	assert_int_equal(volume_resize(thick, 3 * MIB, &rig->error), -ENOSPC);
	assert_int_equal(volume_inflate(other, &rig->error), -ENOSPC);
	assert_null(volume_create(rig->store,
				  &(struct volume_options){"more", .size = 1, .is_thick = true},
				  &rig->error));
	volume_rig_expect_error(rig, -ENOSPC, "only 0 MiB free");

	struct volume *snapshot = volume_rig_snapshot(rig, thin, "snap");

	assert_int_equal(volume_rig_try_write(rig, thin, 0, 512, 1), STATUS_FULL);
	assert_int_equal(volume_rig_run(rig, thin, BDEV_DEALLOCATE, 4 * KIB, CLUSTER), 0);
	assert_int_equal(volume_decouple(thin, &rig->error), -ENOSPC);
	assert_ok(rig, volume_delete(snapshot, &rig->error));
	assert_ok(rig, volume_delete(other, &rig->error));
	volume_rig_write(rig, thin, room + 4 * KIB, 512, 6);
	volume_rig_expect(rig, thin, room, 4 * KIB, 0);
	volume_rig_restart(rig);
}

/* Clones can clear more than the store has clusters, and a checkpoint must have room for it. */
static void full_metadata_fails_only_more_clearing(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", 32 * MIB), *clone = NULL;
	nvme_status_t status = 0;
	unsigned count = 0;
	char name[16];

	for (unsigned i = 0; i < 200; i++)
		volume_rig_write(rig, volume, 2 * i * CLUSTER, 4 * KIB, 1);

	struct volume *snapshot = volume_rig_snapshot(rig, volume, "snap");

	for (; !status && count < 100; count++) {
		snprintf(name, sizeof(name), "clone%u", count);
		clone = volume_rig_clone(rig, snapshot, name);
		status = volume_rig_run(rig, clone, BDEV_DEALLOCATE, 0, 32 * MIB);
	}
	assert_int_equal(status, STATUS_FULL);
	/* With a checkpoint for every 32 blocks, the fullest one is written too. */
	for (; count < 2046; count++) {
		snprintf(name, sizeof(name), "empty%u", count);
		volume_rig_thin(rig, name, MIB);
	}
	assert_null(volume_snapshot(volume, &(struct volume_options){.name = "last"}, &rig->error));
	volume_rig_expect_error(rig, -ENOSPC, "which is its limit");
	volume_rig_write(rig, volume, 0, 512, 2);
	assert_ok(rig, volume_delete(volume_rig_find(rig, "clone0"), &rig->error));
	assert_int_equal(volume_rig_run(rig, clone, BDEV_DEALLOCATE, 0, 32 * MIB), 0);
	volume_rig_restart(rig);
}

static void snapshot_makes_a_thick_volume_thin(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thick(rig, "volume", 4 * MIB);

	volume_rig_write(rig, volume, 0, MIB, 1);
	volume_rig_snapshot(rig, volume, "snap");
	assert_false(volume_rig_info(volume).is_thick);
	assert_int_equal(available(rig), volume_rig_store_info(rig).capacity - MIB);
	volume_rig_restart(rig);
}

static void shrinking_discards_the_tail_for_good(void **state)
{
	struct volume_rig *rig = *state;

	volume_rig_replace_disk(rig, 8 * MIB, 4096);
	rig->store = volume_store_create(
		rig->bdevs->set, &rig->disk->bdev,
		&(struct volume_store_options){"pool", .size_unit = 4 * KIB}, &rig->error);
	assert_non_null(rig->store);

	struct volume *volume = volume_rig_thin(rig, "volume", MIB - 1);

	assert_int_equal(volume_bdev(volume)->block_count, MIB / 4096);
	volume_rig_write(rig, volume, 0, MIB / 2, 1);

	struct volume *snapshot = volume_rig_snapshot(rig, volume, "snap");

	volume_rig_write(rig, volume, MIB / 2, MIB / 2, 2);
	assert_ok(rig, volume_resize(volume, 68 * KIB, &rig->error));
	assert_int_equal(used(rig), MIB / 2);
	assert_int_equal(volume_rig_try_write(rig, volume, 68 * KIB, 4 * KIB, 3),
			 NVME_SC_LBA_RANGE | NVME_SC_DNR);
	assert_int_equal(volume_resize(snapshot, MIB, &rig->error), -EPERM);
	volume_rig_restart(rig);
	volume = volume_rig_find(rig, "volume");
	assert_ok(rig, volume_resize(volume, 2 * MIB, &rig->error));
	volume_rig_expect(rig, volume, 0, 68 * KIB, 1);
	volume_rig_expect(rig, volume, 68 * KIB, 2 * MIB - 68 * KIB, 0);
	volume_rig_expect(rig, volume_rig_find(rig, "snap"), 0, MIB / 2, 1);
}

static void names_and_sizes_are_checked(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "one", 1);
	struct volume_options options = {.name = "one", .size = MIB};
	char long_name[VOLUME_NAME_SIZE + 1] = "";

	assert_int_equal(volume_rig_info(volume).size, CLUSTER);
	assert_null(volume_create(rig->store, &options, &rig->error));
	volume_rig_expect_error(rig, -EEXIST, "has a volume one already");
	options.name = "two";
	memcpy(options.uuid, volume_bdev(volume)->uuid, sizeof(options.uuid));
	assert_null(volume_create(rig->store, &options, &rig->error));
	volume_rig_expect_error(rig, -EEXIST, "has that UUID");
	assert_int_equal(volume_resize(volume, 0, &rig->error), -EINVAL);
	assert_int_equal(volume_resize(volume, UINT64_MAX, &rig->error), -EINVAL);
	assert_int_equal(volume_rename(volume, "", &rig->error), -EINVAL);
	memset(long_name, 'x', VOLUME_NAME_SIZE);
	assert_int_equal(volume_rename(volume, long_name, &rig->error), -EINVAL);
	assert_ok(rig, volume_rename(volume, long_name + 1, &rig->error));
	assert_ok(rig, volume_rename(volume, long_name + 1, &rig->error));
	assert_ok(rig, volume_store_rename(rig->store, "tank", &rig->error));
	volume_rig_restart(rig);
	assert_string_equal(volume_rig_store_info(rig).name, "tank");
	assert_null(volume_find(rig->store, "one"));
}

static void read_only_volume_can_be_cloned(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);
	const struct volume_options options = {.name = "clone"};

	volume_rig_write(rig, volume, 0, 4 * KIB, 1);
	assert_null(volume_clone(volume, &options, &rig->error));
	volume_rig_expect_error(rig, -EINVAL, "take a snapshot");
	assert_ok(rig, volume_set_read_only(volume, &rig->error));
	assert_int_equal(volume_rig_run(rig, volume, BDEV_DEALLOCATE, 0, MIB), STATUS_PROTECTED);
	assert_null(volume_snapshot(volume, &options, &rig->error));
	volume_rig_write(rig, volume_rig_clone(rig, volume, "clone"), 0, 512, 2);
	volume_rig_expect(rig, volume, 0, 4 * KIB, 1);
	volume_rig_restart(rig);
}

static void store_grows_with_its_device(void **state)
{
	struct volume_rig *rig = *state;
	uint64_t written = 0;

	volume_rig_kill(rig);
	bdev_close(&rig->disk->bdev);
	rig->disk = cached_disk_create(MIB, 256 * MIB, 512);
	volume_rig_create_store(rig);
	volume_rig_thin(rig, "volume", TIB);
	/* The last step is so large that the metadata moves. */
	for (uint64_t size = MIB; size <= 256 * MIB; size *= size < 4 * MIB ? 2 : 64) {
		rig->disk->bdev.block_count = size / 512;
		assert_ok(rig, volume_store_grow(rig->store, &rig->error));
		assert_in_range(volume_rig_store_info(rig).capacity, size * 0.985 - MIB + CLUSTER,
				size);

		uint64_t room = MIN(available(rig), 4 * MIB);

		volume_rig_write(rig, volume_rig_find(rig, "volume"), written, room, 1);
		written += room;
		volume_rig_restart(rig);
		volume_rig_expect(rig, volume_rig_find(rig, "volume"), 0, written, 1);
	}
}

static bool is_slow_write(const struct bdev_io *io)
{
	return io->operation == BDEV_WRITE && *(uint8_t *)io->buffer == 7 &&
	       bdev_io_size(io) == 512;
}

static void cluster_is_not_reused_under_a_late_write(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *first = volume_rig_thin(rig, "first", TIB);
	struct volume *second = volume_rig_thin(rig, "second", MIB);
	uint8_t *buffer = rig->bdevs->region + 4 * MIB;
	struct rig_io late, waiting;

	volume_rig_write(rig, first, 0, available(rig), 1);
	assert_ok(rig, volume_store_sync(rig->store, &rig->error));
	rig->disk->holds = is_slow_write;
	memset(buffer, 7, 512);
	volume_rig_submit(rig, first, &late, (struct bdev_io){BDEV_WRITE, .buffer = buffer}, 0,
			  512);
	assert_int_equal(volume_rig_run(rig, first, BDEV_DEALLOCATE, 0, CLUSTER), 0);
	memset(rig->bdevs->region, 2, CLUSTER);
	volume_rig_submit(rig, second, &waiting, (struct bdev_io){.operation = BDEV_WRITE}, 0,
			  CLUSTER);
	volume_rig_idle(rig);
	assert_int_equal(late.completions + waiting.completions, 0);
	cached_disk_release(rig->disk);
	volume_rig_idle(rig);
	assert_true(late.completions == 1 && waiting.completions == 1 && !waiting.io.status);
	volume_rig_expect(rig, second, 0, CLUSTER, 2);
}

static struct {
	struct volume *paused, *other;
	struct rig_io held, read, others[2];
	unsigned steps;
} snapshotting;

static void step_through_pause(void *context)
{
	struct volume_rig *rig = context;
	const struct bdev_io write = {BDEV_WRITE, .buffer = rig->bdevs->region + 5 * MIB};

	volume_rig_idle(rig);
	if (++snapshotting.steps != 10) /* by then it waits for the slow write */
		return;
	memset(write.buffer, 8, 4 * KIB);
	volume_rig_submit(rig, snapshotting.paused, &snapshotting.held, write, 4 * KIB, 4 * KIB);
	volume_rig_submit(rig, snapshotting.paused, &snapshotting.read, (struct bdev_io){BDEV_READ},
			  0, 512);
	volume_rig_submit(rig, snapshotting.other, &snapshotting.others[0], write, 0, 4 * KIB);
	volume_rig_submit(rig, snapshotting.other, &snapshotting.others[1], write, CLUSTER,
			  4 * KIB);
	volume_rig_idle(rig);
	assert_int_equal(snapshotting.held.completions, 0);
	assert_int_equal(snapshotting.read.completions, 1);
	assert_int_equal(snapshotting.others[0].completions + snapshotting.others[1].completions,
			 2);
	cached_disk_release(rig->disk);
}

static void snapshot_pauses_only_its_volumes_writes(void **state)
{
	struct volume_rig *rig = *state;
	uint8_t *buffer = rig->bdevs->region + 4 * MIB;
	struct rig_io slow;

	snapshotting.paused = volume_rig_thin(rig, "paused", MIB);
	snapshotting.other = volume_rig_thin(rig, "other", MIB);
	volume_rig_write(rig, snapshotting.paused, 0, CLUSTER, 1);
	assert_ok(rig, volume_store_sync(rig->store, &rig->error));
	rig->disk->holds = is_slow_write;
	memset(buffer, 7, 512);
	volume_rig_submit(rig, snapshotting.paused, &slow,
			  (struct bdev_io){BDEV_WRITE, .buffer = buffer}, 0, 512);
	volume_wait_by(step_through_pause, rig);

	struct volume *snapshot = volume_rig_snapshot(rig, snapshotting.paused, "snap");

	assert_int_equal(snapshotting.held.completions, 1);
	volume_rig_expect(rig, snapshot, 0, 512, 7);
	volume_rig_expect(rig, snapshot, 512, CLUSTER - 512, 1);
	volume_rig_expect(rig, snapshotting.paused, 4 * KIB, 4 * KIB, 8);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, volume_rig_setup, volume_rig_teardown)
	const struct CMUnitTest tests[] = {
		TEST(thin_volume_shows_only_what_it_got),
		TEST(holes_may_omit_their_zeros),
		TEST(writes_cost_the_device_little),
		TEST(zeroing_gives_space_back),
		TEST(snapshots_and_clones_go_their_own_ways),
		TEST(decoupling_and_inflating_keep_the_data),
		TEST(full_store_fails_only_writes_that_need_space),
		TEST(full_metadata_fails_only_more_clearing),
		TEST(snapshot_makes_a_thick_volume_thin),
		TEST(shrinking_discards_the_tail_for_good),
		TEST(names_and_sizes_are_checked),
		TEST(read_only_volume_can_be_cloned),
		TEST(store_grows_with_its_device),
		TEST(cluster_is_not_reused_under_a_late_write),
		TEST(snapshot_pauses_only_its_volumes_writes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
