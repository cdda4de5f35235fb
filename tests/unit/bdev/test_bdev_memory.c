/* SPDX-License-Identifier: BSD-3-Clause */
/* The registry, and the RAM and null backends. */
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/placeholder/placeholder.h"
#include "tests/unit/support/bdev_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <cmocka.h>

static struct bdev *open_ram(struct bdev_rig *rig, const char *name, uint64_t size)
{
	struct bdev_options options = {.name = name, .block_size = 512, .block_count = size / 512};

	return bdev_open_ram(rig->set, &options, &rig->error);
}

static void ram_keeps_what_is_written(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_ram(rig, "ram", 8 * MIB));

	bdev_rig_expect(rig, bdev, 0, 64, 0);
	bdev_rig_write(rig, bdev, 3, BDEV_MAX_IO_SIZE / 512, 1);
	bdev_rig_write(rig, bdev, bdev->block_count - 1, 1, 2);
	assert_int_equal(bdev_rig_run(rig, bdev, (struct bdev_io){.operation = BDEV_FLUSH}), 0);
	bdev_rig_expect(rig, bdev, 3, BDEV_MAX_IO_SIZE / 512, 1);
	bdev_rig_expect(rig, bdev, bdev->block_count - 1, 1, 2);
	assert_false(bdev_thread_needs_polling(rig->thread));
}

static void ram_zeroes_exactly_the_range(void **state)
{
	/* Within a page, across pages, and more than one poll's worth. */
	static const uint64_t counts[] = {1, 9, 1027, 70 * MIB / 512 + 1};
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_ram(rig, "ram", 72 * MIB));

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		struct bdev_io io = {.first_block = 3, .block_count = counts[i]};

		io.operation = BDEV_WRITE_ZEROES;
		bdev_rig_check_zeroing(rig, bdev, io);
		io.operation = BDEV_DEALLOCATE;
		bdev_rig_check_zeroing(rig, bdev, io);
	}
}

static void ram_is_not_touched_until_written(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev_io all = {.operation = BDEV_DEALLOCATE, .block_count = 512 * MIB / 512};
	struct rusage before, after;

	getrusage(RUSAGE_SELF, &before);
	assert_int_equal(bdev_rig_run(rig, bdev_rig_add(rig, open_ram(rig, "ram", 512 * MIB)), all),
			 NVME_SC_SUCCESS);
	getrusage(RUSAGE_SELF, &after);
	assert_true((after.ru_maxrss - before.ru_maxrss) * KIB < 128 * MIB);
}

static void ram_beyond_the_machine_is_refused(void **state)
{
	struct bdev_rig *rig = *state;
	struct sysinfo machine;

	sysinfo(&machine);
	bdev_rig_add(rig, open_ram(rig, "first", 16 * MIB));
	assert_null(open_ram(rig, "second", machine.totalram * machine.mem_unit - 8 * MIB));
	bdev_rig_expect_error(rig, -ENOMEM, "does not fit");
	bdev_rig_add(rig, open_ram(rig, "third", 16 * MIB));
}

static void null_reads_zeros_whatever_was_written(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev_options options = {
		.name = "null", .block_size = 4096, .block_count = 1ULL << 40};
	struct bdev *bdev = bdev_rig_add(rig, bdev_open_null(rig->set, &options, &rig->error));

	bdev_rig_write(rig, bdev, 1ULL << 39, 8, 1);
	bdev_rig_expect(rig, bdev, 1ULL << 39, 8, 0);

	struct rig_io read;

	rig->region[0] = 1;
	bdev_rig_submit(
		rig, bdev, &read,
		(struct bdev_io){.operation = BDEV_READ, .block_count = 8, .may_omit_zeros = true});
	assert_int_equal(bdev_rig_wait(rig, &read), NVME_SC_SUCCESS);
	assert_true(read.io.has_omitted_zeros);
	assert_int_equal(rig->region[0], 1);
}

static void bad_options_are_refused(void **state)
{
	static const struct {
		struct bdev_options options;
		const char *complaint;
	} cases[] = {
		{{.name = "", .block_size = 512, .block_count = 1}, "name"},
		{{.name = "a", .block_size = 0, .block_count = 1}, "block size 0"},
		{{.name = "a", .block_size = 520, .block_count = 1}, "block size 520"},
		{{.name = "a", .block_size = 1 << 20, .block_count = 1}, "block size"},
		{{.name = "a", .block_size = 4096, .physical_block_size = 512}, "physical"},
		{{.name = "a", .block_size = 512, .block_count = 0}, "at least one"},
		{{.name = "a", .block_size = 512, .block_count = (1ULL << 55) + 1}, "too many"},
	};
	struct bdev_rig *rig = *state;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_null(bdev_open_ram(rig->set, &cases[i].options, &rig->error));
		bdev_rig_expect_error(rig, -EINVAL, cases[i].complaint);
		assert_null(bdev_open_null(rig->set, &cases[i].options, &rig->error));
	}
}

static void names_and_uuids_are_unique(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *first = bdev_rig_add(rig, open_ram(rig, "first", MIB));
	struct bdev *second = bdev_rig_add(rig, open_ram(rig, "second", MIB));
	struct bdev *clash = open_ram(rig, "first", MIB);
	struct bdev_options options = {.name = "third", .block_size = 512, .block_count = 1};

	assert_int_equal(bdev_set_add(rig->set, clash, &rig->error), -EEXIST);
	bdev_close(clash);
	memcpy(options.uuid, second->uuid, sizeof(options.uuid));
	clash = bdev_open_null(rig->set, &options, &rig->error);
	assert_int_equal(bdev_set_add(rig->set, clash, &rig->error), -EEXIST);
	bdev_rig_expect_error(rig, -EEXIST, "second has the same UUID");
	bdev_close(clash);
	assert_ptr_equal(bdev_set_find(rig->set, "first"), first);
	assert_null(bdev_set_find(rig->set, "third"));
}

static void a_placeholder_has_identifiers_and_no_data(void **state)
{
	struct bdev_rig *rig = *state;
	const struct bdev_options options = {
		.name = "gone", .block_count = 77, .block_size = 4096, .uuid = {1}};
	const uint8_t nguid[16] = {2}, eui64[8] = {3};
	struct bdev *bdev = bdev_rig_add(
		rig, bdev_open_placeholder(&bdev_aio_kind, &options, nguid, eui64, &rig->error));

	assert_int_equal(bdev->block_count, 77);
	assert_int_equal(bdev->block_size, 4096);
	assert_memory_equal(bdev->uuid, options.uuid, 16);
	assert_memory_equal(bdev->nguid, nguid, 16);
	assert_memory_equal(bdev->eui64, eui64, 8);
	for (enum bdev_operation each = BDEV_READ; each <= BDEV_DEALLOCATE; each++)
		assert_int_equal(
			bdev_rig_run(rig, bdev,
				     (struct bdev_io){.operation = each, .block_count = 1}),
			NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE));
}

static void ram_has_no_lasting_identity(void **state)
{
	struct bdev_rig *rig = *state;
	const struct bdev_options options = {.name = "ram", .block_count = 8, .block_size = 512};
	struct bdev *bdev = bdev_open_ram(rig->set, &options, &rig->error);
	const uint8_t uuid[16] = {9};

	assert_string_equal(bdev->storage_id, "");
	assert_int_equal(bdev->uuid_origin, BDEV_UUID_RANDOM);
	bdev_assign_uuid(bdev, uuid);
	assert_int_equal(bdev->uuid_origin, BDEV_UUID_GIVEN);
	assert_memory_equal(bdev->nguid, uuid, 16);
	bdev_rig_add(rig, bdev);
	assert_ptr_equal(bdev_set_find_by_uuid(rig->set, uuid), bdev);
}

static void only_its_owner_finds_a_claim(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_ram(rig, "disk", MIB));
	struct bdev_claim claim;
	char owner, another;

	assert_null(bdev_claim_of(bdev, &owner));
	bdev_claim(bdev, &claim, &owner);
	assert_ptr_equal(bdev_claim_of(bdev, &owner), &claim);
	assert_null(bdev_claim_of(bdev, &another));
	bdev_release(bdev);
	assert_null(bdev_claim_of(bdev, &owner));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, bdev_rig_setup, bdev_rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(ram_is_not_touched_until_written),
		TEST(ram_keeps_what_is_written),
		TEST(ram_zeroes_exactly_the_range),
		TEST(ram_beyond_the_machine_is_refused),
		TEST(null_reads_zeros_whatever_was_written),
		TEST(bad_options_are_refused),
		TEST(names_and_uuids_are_unique),
		TEST(a_placeholder_has_identifiers_and_no_data),
		TEST(ram_has_no_lasting_identity),
		TEST(only_its_owner_finds_a_claim),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
