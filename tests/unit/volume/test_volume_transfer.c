/* SPDX-License-Identifier: BSD-3-Clause */
/* The difference between any two snapshots restores exactly, wherever the import loses power. */
#include "nvme/bdev/volume/transfer/transfer.h"
#include "tests/unit/support/chance.h"
#include "tests/unit/support/volume_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define GRANULE VOLUME_GRANULE_SIZE
#define LEAF_SIZE (32 * MIB)
#define SNAPSHOTS 5
#define CONTENT_ID 7

/* Only three spots are used. The last two lie across the ends of leaves. */
#define SPOT_GRANULES 64
#define GRANULES (3 * SPOT_GRANULES)

struct contents {
	unsigned count;
	uint8_t values[GRANULES];
};

static struct chance chance;
static unsigned ios_until_cut;
static struct volume_batch batch;

static uint64_t place_of(unsigned granule)
{
	unsigned spot = granule / SPOT_GRANULES;

	return (spot ? spot * LEAF_SIZE - SPOT_GRANULES / 2 * GRANULE : 0) +
	       granule % SPOT_GRANULES * GRANULE;
}

static uint64_t size_of(const struct contents *contents)
{
	return place_of(contents->count - 1) + GRANULE;
}

static void change_at_random(struct volume_rig *rig, struct volume *volume, struct contents *now)
{
	if (chance_below(&chance, 8) == 0) {
		now->count = 1 + chance_below(&chance, GRANULES);
		memset(now->values + now->count, 0, GRANULES - now->count);
		assert_ok(rig, volume_resize(volume, size_of(now), &rig->error));
		return;
	}

	unsigned first = chance_below(&chance, now->count), count = 1 + chance_below(&chance, 24);
	uint8_t value = chance_below(&chance, 3) ? 1 + chance_below(&chance, 255) : 0;

	count = MIN(count, MIN(now->count - first, SPOT_GRANULES - first % SPOT_GRANULES));
	memset(now->values + first, value, count);
	if (value)
		volume_rig_write(rig, volume, place_of(first), count * GRANULE, value);
	else
		assert_int_equal(volume_rig_run(rig, volume, BDEV_DEALLOCATE, place_of(first),
						count * GRANULE),
				 0);
}

static nvme_status_t fail_after_cut(const struct bdev_io *io)
{
	(void)io;
	if (!ios_until_cut)
		return NVME_SC_INTERNAL;
	ios_until_cut--;
	return NVME_SC_SUCCESS;
}

static bool keeps_some(uint64_t offset)
{
	(void)offset;
	return chance_below(&chance, 2);
}

/* Goes on from where the store says that it is. */
static int import(struct volume_rig *rig, const char *name, const char *base_name, int fd)
{
	struct volume *snapshot = volume_rig_find(rig, name);
	struct volume *base = base_name ? volume_rig_find(rig, base_name) : NULL;
	struct volume *copy = volume_find(rig->store, "copy");
	const struct volume_import options = {"copy", volume_rig_info(snapshot).size,
					      .file_id = CONTENT_ID, .base = base};
	struct error *error = &rig->error;

	if (volume_begin_import(rig->store, &options, &copy, error) < 0)
		return error->code;
	if (!volume_rig_info(copy).is_unfinished)
		return 0;
	assert_null(volume_find_by_content(rig->store, CONTENT_ID));
	for (batch.start = volume_rig_info(copy).imported; batch.start < options.size;
	     batch.start = batch.end) {
		assert_int_not_equal(volume_finish_import(copy, CONTENT_ID, error), 0);
		if (volume_read_difference(snapshot, base, &batch, 2 * CLUSTER, fd, error) < 0 ||
		    volume_write_difference(copy, &batch, fd, error) < 0)
			return error->code;
	}
	return volume_finish_import(copy, CONTENT_ID, error);
}

static void import_through_power_cuts(struct volume_rig *rig, const char *name,
				      const char *base_name)
{
	int fd = memfd_create("batch", 0);

	for (unsigned allowance = 16;; allowance += 16) {
		ios_until_cut = chance_below(&chance, allowance);
		rig->disk->fails = fail_after_cut;

		int result = import(rig, name, base_name, fd);

		volume_rig_kill(rig);
		rig->disk->fails = NULL;
		cached_disk_lose_cache(rig->disk, keeps_some);
		volume_rig_open(rig);
		if (result == 0)
			break;
		assert_int_equal(ios_until_cut, 0);
	}
	close(fd);
}

static void expect_copy_of(struct volume_rig *rig, const struct contents *contents)
{
	struct volume *copy = volume_find_by_content(rig->store, CONTENT_ID);

	assert_ptr_equal(copy, volume_rig_find(rig, "copy"));
	assert_int_equal(volume_rig_info(copy).size, size_of(contents));
	for (unsigned i = 0; i < contents->count; i++)
		volume_rig_expect(rig, copy, place_of(i), GRANULE, contents->values[i]);
	assert_ok(rig, volume_delete(copy, &rig->error));
}

static void run_history(struct volume_rig *rig)
{
	static const char *const names[SNAPSHOTS] = {"a", "b", "c", "d", "e"};
	struct contents now = {.count = GRANULES}, kept[SNAPSHOTS];

	volume_rig_replace_disk(rig, VOLUME_RIG_DISK_SIZE, 512);
	rig->store = volume_store_create(
		rig->bdevs->set, &rig->disk->bdev,
		&(struct volume_store_options){.name = "pool", .size_unit = GRANULE}, &rig->error);
	assert_non_null(rig->store);

	struct volume *volume = volume_rig_thin(rig, "live", size_of(&now));

	for (unsigned i = 0; i < SNAPSHOTS; i++) {
		if (i == SNAPSHOTS - 1) {
			volume = volume_rig_clone(rig, volume_rig_find(rig, names[1]), "branch");
			now = kept[1];
		}
		for (unsigned changes = chance_below(&chance, 16) + (i ? 0 : 16); changes--;)
			change_at_random(rig, volume, &now);
		volume_rig_snapshot(rig, volume, names[i]);
		kept[i] = now;
	}
	for (unsigned i = 0; i < SNAPSHOTS; i++) {
		for (unsigned base = 0; base < SNAPSHOTS; base++) {
			import_through_power_cuts(rig, names[i], base == i ? NULL : names[base]);
			expect_copy_of(rig, &kept[i]);
		}
	}
}

static void any_difference_restores_through_power_cuts(void **state)
{
	for (unsigned seed = 1; seed <= (getenv("NVMFX_SOAK") ? 100U : 2U); seed++) {
		chance = (struct chance){seed};
		run_history(*state);
	}
}

static void batch_may_not_be_left_out(void **state)
{
	struct volume_rig *rig = *state;
	struct volume *copy = NULL;

	assert_ok(rig, volume_begin_import(rig->store,
					   &(struct volume_import){.name = "copy", .size = MIB},
					   &copy, &rig->error));
	batch = (struct volume_batch){.start = CLUSTER, .end = MIB};
	assert_int_equal(volume_write_difference(copy, &batch, -1, &rig->error), -ESTALE);
	batch = (struct volume_batch){.end = MIB + GRANULE};
	assert_int_equal(volume_write_difference(copy, &batch, -1, &rig->error), -EINVAL);
	assert_int_equal(volume_finish_import(copy, 0, &rig->error), -ESTALE);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, volume_rig_setup, volume_rig_teardown)
	const struct CMUnitTest tests[] = {
		TEST(any_difference_restores_through_power_cuts),
		TEST(batch_may_not_be_left_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
