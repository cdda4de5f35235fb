/* SPDX-License-Identifier: BSD-3-Clause */
/* A store that passes from one set to another, as in an upgrade, while it is being written. */
#include "nvme/bdev/core/dma.h"
#include "nvme/bdev/volume/upgrade/upgrade.h"
#include "nvme/parcel/transfer.h"
#include "nvme/support/clock.h"
#include "tests/unit/support/volume_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#define REGION_SIZE (BDEV_RIG_REGION_SIZE + BDEV_DMA_SIZE(BDEV_RIG_THREADS))

static struct {
	struct bdev_set *set;
	uint8_t *region;
	struct cached_disk *disk;
} successor;

static struct parcel *send_parcel(struct volume_rig *rig, struct parcel *sent)
{
	struct parcel *received = parcel_create();
	int sockets[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	assert_ok(rig, parcel_send(sent, sockets[0], clock_now() + 60 * SECOND, &rig->error));
	assert_ok(rig,
		  parcel_receive(received, sockets[1], clock_now() + 60 * SECOND, &rig->error));
	close(sockets[0]);
	close(sockets[1]);
	parcel_free(sent);
	return received;
}

static nvme_status_t refuse_io(const struct bdev_io *io)
{
	(void)io;
	fail_msg("the successor did I/O before the commit");
	return NVME_SC_INTERNAL;
}

static void prepare(struct volume_rig *rig)
{
	struct parcel *parcel = parcel_create();

	assert_ok(rig, bdev_stack_claim(volume_store_stack(rig->store), &rig->error));
	assert_ok(rig, volume_stores_describe(rig->bdevs->set, parcel, &rig->error));
	parcel = send_parcel(rig, parcel);

	struct parcel_node root = parcel_root(parcel);

	successor.region = aligned_alloc(4096, REGION_SIZE);
	successor.set =
		bdev_set_create(BDEV_RIG_THREADS, successor.region, REGION_SIZE, &rig->error);
	successor.disk = cached_disk_create(VOLUME_RIG_DISK_SIZE, VOLUME_RIG_DISK_SIZE, 512);
	successor.disk->fails = refuse_io;
	assert_ok(rig, bdev_set_reserve_dma(successor.set, &rig->error));
	assert_ok(rig, bdev_set_add(successor.set, &successor.disk->bdev, &rig->error));
	assert_ok(rig, volume_stores_adopt(successor.set, &root, 1, &rig->error));
	parcel_free(parcel);
}

static int pause_stores(struct volume_rig *rig)
{
	assert_int_equal(volume_stores_pause(rig->bdevs->set, 1, &rig->error), -EAGAIN);
	volume_rig_idle(rig);
	return volume_stores_pause(rig->bdevs->set, 1, &rig->error);
}

static void save_and_load(struct volume_rig *rig)
{
	struct parcel *parcel = parcel_create();

	volume_stores_save(rig->bdevs->set, parcel);
	parcel = send_parcel(rig, parcel);

	struct parcel_node root = parcel_root(parcel);

	assert_ok(rig, volume_stores_load(successor.set, &root, &rig->error));
	parcel_free(parcel);
}

/* The rig becomes the successor's, whose disk is as the old daemon left it, cache and all. */
static void commit(struct volume_rig *rig)
{
	struct volume_store_info before = volume_rig_store_info(rig);
	struct cached_disk *disk = successor.disk;

	memcpy(disk->bytes, rig->disk->bytes, disk->capacity);
	memcpy(disk->durable, rig->disk->durable, disk->capacity);
	memcpy(disk->is_dirty, rig->disk->is_dirty, disk->capacity / (4 * KIB));
	disk->fails = NULL;
	bdev_set_destroy(rig->bdevs->set);
	bdev_close(&rig->disk->bdev);
	free(rig->bdevs->region);
	rig->bdevs->set = successor.set;
	rig->bdevs->region = successor.region;
	rig->disk = disk;
	rig->store = volume_store_of(bdev_stack_above(&disk->bdev));
	volume_stores_go_on(successor.set);
	volume_stores_clean_up(successor.set);
	bdev_stack_release(volume_store_stack(rig->store));
	bdev_set_remove(successor.set, &disk->bdev);
	assert_int_equal(volume_rig_store_info(rig).used, before.used);
	assert_int_equal(volume_rig_store_info(rig).available, before.available);
}

static void abandon(struct volume_rig *rig)
{
	bdev_set_destroy(successor.set);
	free(successor.region);
	volume_stores_go_on(rig->bdevs->set);
	volume_stores_clean_up(rig->bdevs->set);
	bdev_stack_release(volume_store_stack(rig->store));
}

static void successor_catches_up(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", 64 * MIB);

	volume_rig_write(rig, volume, 0, MIB, 1);
	volume_rig_snapshot(rig, volume, "snap");
	volume_rig_thick(rig, "thick", 2 * MIB);
	prepare(rig);
	/* Enough for several checkpoints, and for each cluster to be used again. */
	for (unsigned i = 0; i < 40; i++) {
		assert_int_equal(volume_rig_run(rig, volume, BDEV_DEALLOCATE, 40 * MIB, MIB), 0);
		volume_rig_write(rig, volume, 40 * MIB, MIB, i);
	}
	volume_rig_write(rig, volume, 512, 512, 2);
	volume_rig_write(rig, volume_rig_find(rig, "thick"), 0, 8 * KIB, 3);
	assert_ok(rig, pause_stores(rig));
	save_and_load(rig);
	commit(rig);
	volume_rig_write(rig, volume_rig_find(rig, "volume"), 2 * MIB, 8 * MIB, 4);
	for (unsigned pass = 0; pass < 2; pass++) {
		volume = volume_rig_find(rig, "volume");
		volume_rig_expect(rig, volume, 512, 512, 2);
		volume_rig_expect(rig, volume, 1024, MIB - 1024, 1);
		volume_rig_expect(rig, volume, 2 * MIB, 8 * MIB, 4);
		volume_rig_expect(rig, volume, 40 * MIB, MIB, 39);
		volume_rig_expect(rig, volume_rig_find(rig, "snap"), 0, MIB, 1);
		volume_rig_expect(rig, volume_rig_find(rig, "thick"), 0, 8 * KIB, 3);
		volume_rig_restart(rig);
	}
}

/* Were it overwritten at once, the next opening would drop the whole first write. */
static void unsettled_write_stays_so_without_a_flush(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	prepare(rig);
	volume_rig_write(rig, volume, 0, 8 * KIB, 1);
	rig->disk->flushes = 0;
	assert_ok(rig, pause_stores(rig));
	assert_int_equal(rig->disk->flushes, 0);
	save_and_load(rig);
	commit(rig);
	volume_rig_write(rig, volume_rig_find(rig, "volume"), 0, 4 * KIB, 2);
	volume_rig_restart(rig);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 0, 4 * KIB, 2);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 4 * KIB, 4 * KIB, 1);
}

static bool is_flush(const struct bdev_io *io)
{
	return io->operation == BDEV_FLUSH;
}

static void old_daemon_goes_on_after_a_pause_that_hangs(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", 64 * MIB);

	volume_rig_write(rig, volume, 0, 8 * MIB, 1);
	assert_ok(rig, volume_store_sync(rig->store, &rig->error));
	rig->disk->holds = is_flush;
	assert_int_equal(volume_rig_run(rig, volume, BDEV_DEALLOCATE, 0, 8 * MIB), 0);
	prepare(rig);
	assert_int_equal(pause_stores(rig), -EAGAIN);
	abandon(rig);
	cached_disk_release(rig->disk);
	volume_rig_write(rig, volume, 16 * MIB, 12 * MIB, 2);
	volume_rig_restart(rig);
}

static void store_that_lost_its_cache_meanwhile_stays(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	prepare(rig);
	volume_rig_write(rig, volume, 0, 8 * KIB, 1);
	cached_disk_lose_cache(rig->disk, NULL);
	rig->disk->resets++;
	volume_rig_expect(rig, volume, 0, 8 * KIB, 0);
	assert_int_equal(pause_stores(rig), -EIO);
	abandon(rig);
}

static void successor_learns_of_a_reset_in_the_pause(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *volume = volume_rig_thin(rig, "volume", MIB);

	prepare(rig);
	volume_rig_write(rig, volume, 0, 8 * KIB, 1);
	assert_ok(rig, pause_stores(rig));
	cached_disk_lose_cache(rig->disk, NULL);
	successor.disk->resets = ++rig->disk->resets;
	save_and_load(rig);
	commit(rig);
	volume_rig_expect(rig, volume_rig_find(rig, "volume"), 0, 8 * KIB, 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, volume_rig_setup, volume_rig_teardown)
	const struct CMUnitTest tests[] = {
		TEST(successor_catches_up),
		TEST(unsettled_write_stays_so_without_a_flush),
		TEST(old_daemon_goes_on_after_a_pause_that_hangs),
		TEST(store_that_lost_its_cache_meanwhile_stays),
		TEST(successor_learns_of_a_reset_in_the_pause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
