/* SPDX-License-Identifier: BSD-3-Clause */
/* What a mirror remembers across a restart or an upgrade, and when it refuses to open. */
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/mirror/record_file.h"
#include "nvme/parcel/transfer.h"
#include "nvme/support/crc32c.h"
#include "tests/unit/support/mirror_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#define DATA_START (MIRROR_DATA_OFFSET / RIG_BLOCK_SIZE)

static int open_with(struct bdev *one, struct bdev *other)
{
	rig.options.members[0] = one;
	rig.options.members[1] = other;
	return rig_open();
}

static void create_in_step(void)
{
	rig_create();
	rig_write(0, RIG_BLOCKS, 1);
	rig_await_step();
}

/* The second disk misses a write of block 0. */
static void leave_second_stale(void)
{
	create_in_step();
	rig.disks[1].is_dead = true;
	rig_write(0, 1, 2);
	rig_kill();
	rig.disks[1].is_dead = false;
}

static void a_clean_stop_leaves_nothing_to_copy(void **state)
{
	uint8_t uuid[16];

	(void)state;
	create_in_step();
	memcpy(uuid, mirror_bdev(rig.mirror)->uuid, sizeof(uuid));
	rig_write(0, 1, 2);
	rig_close();
	assert_int_equal(open_with(rig_disk(1), rig_disk(0)), 0);
	assert_true(rig_info().is_in_step);
	assert_int_equal(mirror_find_member(rig.mirror, rig_disk(1)), 1);
	assert_memory_equal(mirror_bdev(rig.mirror)->uuid, uuid, sizeof(uuid));
}

static void after_a_kill_only_written_zones_are_copied(void **state)
{
	(void)state;
	rig.options.zone_size = RIG_SIZE / 8;
	create_in_step();
	rig_close();
	assert_int_equal(rig_open(), 0);
	rig_write(RIG_BLOCKS / 2, 1, 2);
	rig_kill();
	assert_int_equal(rig_open(), 0);
	rig_await_step();
	assert_int_equal(rig_info().bytes_copied, RIG_SIZE / 8);
}

static void check_that_only_an_override_serves_a_stale_member(void)
{
	leave_second_stale();
	assert_int_equal(open_with(rig_disk(1), NULL), -ESTALE);
	assert_int_equal(open_with(rig_disk(0), NULL), 0);
	assert_int_equal(rig_info().members[1].state, MIRROR_MISSING);
	assert_string_equal(rig_info().members[1].name, "Disk1");
	rig_expect(0, 1, 2);
	rig_close();
	rig.options.forced_member = rig_disk(1);
	assert_int_equal(open_with(rig_disk(1), NULL), 0);
	rig.options.forced_member = NULL;
	rig_expect(0, 1, 1);
	mirror_add(rig.mirror, rig_disk(0), MIRROR_ANY_SLOT, 0, rig_call());
	assert_int_equal(rig_await(), -EEXIST);
	rig_close();
}

static void the_file_keeps_a_stale_member_out(void **state)
{
	(void)state;
	check_that_only_an_override_serves_a_stale_member();
	assert_int_equal(open_with(rig_disk(0), rig_disk(1)), 0);
	assert_int_equal(mirror_find_member(rig.mirror, rig_disk(0)), -1);
	rig_expect_on(rig_disk(0), 0, 1, 2);
}

static void superblocks_show_a_split_brain(void **state)
{
	(void)state;
	rig.options.has_superblock = true;
	rig.options.record_path = NULL;
	check_that_only_an_override_serves_a_stale_member();
	assert_int_equal(open_with(rig_disk(0), rig_disk(1)), -ESTALE);
	assert_non_null(strstr(rig.error.text, "apart from each other"));
	rig.options.forced_member = rig_disk(0);
	assert_int_equal(rig_open(), 0);
	rig.options.forced_member = NULL;
	mirror_add(rig.mirror, rig_disk(1), MIRROR_ANY_SLOT, MIRROR_MAY_OVERWRITE, rig_call());
	assert_int_equal(rig_await(), 0);
	rig_await_step();
	rig_close();
	assert_int_equal(rig_open(), 0);
	rig_expect(0, 1, 2);
	assert_true(rig_info().is_in_step);
}

/* Two machines each have a state directory that vouches for the member that they got. */
static void two_files_make_a_split_brain(void **state)
{
	static _Alignas(8) uint8_t area[RECORD_FILE_SIZE];

	(void)state;
	rig.options.has_superblock = true;
	create_in_step();
	rig_close();
	assert_int_equal(record_file_read(rig.record_path, area, &rig.error), 0);
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(record_file_replace(rig.record_path, area, &rig.error), 0);
		assert_int_equal(open_with(rig_disk(i), NULL), 0);
		rig_write(i, 1, 2);
		rig_close();
	}
	assert_int_equal(open_with(rig_disk(0), rig_disk(1)), -ESTALE);
}

static void a_lone_member_needs_the_file_to_vouch_for_it(void **state)
{
	struct mirror_label label;

	(void)state;
	rig.options.has_superblock = true;
	create_in_step();
	rig_close();
	unlink(rig.record_path);
	assert_int_equal(open_with(rig_disk(1), NULL), -ESTALE);
	assert_int_equal(open_with(rig_disk(1), rig_disk(0)), 0);
	rig_close();
	assert_int_equal(open_with(rig_disk(1), NULL), 0);
	rig_expect(0, RIG_BLOCKS, 1);
	assert_int_equal(mirror_read_label(rig.bdevs->set, rig_disk(0), &label, &rig.error), 0);
	assert_memory_equal(label.uuid, rig_info().uuid, sizeof(label.uuid));
	assert_int_equal(mirror_erase_label(rig.bdevs->set, rig_disk(0), &rig.error), 0);
	assert_int_equal(mirror_read_label(rig.bdevs->set, rig_disk(0), &label, &rig.error), 0);
	assert_false(label.is_present);
}

static void a_member_that_hangs_at_the_opening_counts_as_missing(void **state)
{
	(void)state;
	rig.options.has_superblock = true;
	create_in_step();
	rig_close();
	rig.options.timeout = SECOND;
	rig.disks[0].is_frozen = true;
	assert_int_equal(rig_open(), 0);
	assert_int_equal(rig_info().members[0].state, MIRROR_MISSING);
	rig_expect(0, 8, 1);
	rig.disks[0].is_frozen = false;
}

static void an_old_copy_of_a_member_is_filled_again(void **state)
{
	static uint8_t image[DATA_START + RIG_BLOCKS][RIG_BLOCK_SIZE];

	(void)state;
	rig.options.has_superblock = true;
	create_in_step();
	rig_close();
	for (size_t i = 0; i < ARRAY_SIZE(image); i++)
		lossy_bdev_peek(rig.disks[0].lossy, i, image[i]);
	assert_int_equal(rig_open(), 0);
	rig_write(0, 8, 2);
	rig_close();
	lossy_bdev_poke(rig.disks[0].lossy, 0, image, sizeof(image));
	assert_int_equal(open_with(rig_disk(0), NULL), -ESTALE);
	assert_int_equal(open_with(rig_disk(0), rig_disk(1)), 0);
	rig_expect(0, 8, 2);
	rig_await_step();
	assert_int_equal(rig_info().bytes_copied, RIG_SIZE);
}

static void damage_revives_no_stale_member(void **state)
{
	static struct mirror_record area[AREA_PARTS];

	(void)state;
	leave_second_stale();
	assert_int_equal(record_file_read(rig.record_path, area, &rig.error), 0);
	for (unsigned copy = 1; copy <= RECORD_COPIES; copy++) {
		area[copy].sequence ^= 1;
		assert_int_equal(record_file_replace(rig.record_path, area, &rig.error), 0);
		assert_int_equal(open_with(rig_disk(1), NULL), -ESTALE);
		area[copy].sequence ^= 1;
	}
	area[1].sequence++;
	area[2].sequence++;
	assert_int_equal(record_file_replace(rig.record_path, area, &rig.error), 0);
	assert_int_equal(open_with(rig_disk(0), rig_disk(1)), -EBADMSG);
	area[1].seal.version = MIRROR_FORMAT_VERSION + 1;
	area[1].seal.checksum =
		crc32c(&area[1].seal.version, RECORD_SIZE - offsetof(struct disk_seal, version));
	assert_int_equal(record_file_replace(rig.record_path, area, &rig.error), 0);
	assert_int_equal(rig_open(), -EPROTONOSUPPORT);
	unlink(rig.record_path);
	assert_int_equal(rig_open(), -ENOENT);
	rig.options.forced_member = rig_disk(0);
	assert_int_equal(rig_open(), 0);
	rig_expect(0, 1, 2);
}

static nvme_status_t write_while_the_file_fails(void)
{
	struct rlimit old;

	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &old);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){RECORD_SIZE, old.rlim_max});

	nvme_status_t status = rig_run((struct bdev_io){BDEV_WRITE, .block_count = 1});

	setrlimit(RLIMIT_FSIZE, &old);
	return status;
}

static void no_write_goes_without_its_intent(void **state)
{
	(void)state;
	create_in_step();
	rig_close();
	assert_int_equal(rig_open(), 0);
	assert_int_not_equal(write_while_the_file_fails(), NVME_SC_SUCCESS);
	rig_expect(0, 1, 1);
	while (rig_info().has_record_failed)
		rig_step();
	rig_write(0, 1, 2);
}

static void a_move_goes_on_without_a_file_that_fails(void **state)
{
	(void)state;
	rig.options.is_move = true;
	rig_create();
	rig_await_step();
	assert_int_equal(write_while_the_file_fails(), NVME_SC_SUCCESS);
	rig_close();
	assert_int_equal(rig_open(), -ENOENT);
}

static void a_ram_disk_is_filled_at_each_start(void **state)
{
	struct bdev_options options = {.name = "Ram",
				       .block_size = RIG_BLOCK_SIZE,
				       .block_count = DATA_START + RIG_BLOCKS};

	(void)state;
	for (unsigned i = 0; i < 4; i++) {
		struct bdev *ram = bdev_open_ram(rig.bdevs->set, &options, &rig.error);

		rig.options.has_superblock = i / 2;
		rig.options.members[0] = ram;
		if (i % 2 == 0)
			create_in_step();
		else
			assert_int_equal(rig_open(), 0);
		rig_expect(0, RIG_BLOCKS, 1);
		rig_await_step();
		assert_int_equal(rig_info().member_count, 2);
		assert_int_equal(mirror_bdev(rig.mirror)->retention, BDEV_KEEPS_DATA);
		rig_close();
		bdev_close(ram);
	}
}

/* With a superblock and no file, so that only the rig's clock counts. */
static void rebuild_halfway(void)
{
	rig.options.has_superblock = rig.options.keeps_first = true;
	rig.options.record_path = NULL;
	rig.options.max_rate = RIG_SIZE / 12;
	rig_create();
	rig_rest(6 * SECOND);
	rig.options.max_rate = 0;
}

static void a_rebuild_goes_on_after_a_kill(void **state)
{
	(void)state;
	rebuild_halfway();
	rig_kill();
	assert_int_equal(rig_open(), 0);
	rig_await_step();
	assert_in_range(rig_info().bytes_copied, RIG_SIZE / 4, RIG_SIZE * 3 / 4);
}

static void a_scrub_goes_on_after_a_restart(void **state)
{
	(void)state;
	rig.options.has_superblock = true;
	rig.options.record_path = NULL;
	create_in_step();
	rig_write_on(rig_disk(1), DATA_START, 1, 2);
	rig_write_on(rig_disk(1), DATA_START + RIG_BLOCKS - 1, 1, 2);
	mirror_set_max_rate(rig.mirror, RIG_SIZE / 2);
	mirror_scrub(rig.mirror, MIRROR_SCRUB_CHECK, rig_call());
	assert_int_equal(rig_await(), 0);
	rig_rest(SECOND);
	rig_close();
	assert_int_equal(rig_open(), 0);
	assert_in_range(rig_info().scrub_done, RIG_SIZE / 4, RIG_SIZE * 3 / 4);
	rig_await_step();
	assert_int_equal(rig_info().differing_blocks, 2);
}

static struct parcel *send_parcel(struct parcel *sent)
{
	struct parcel *received = parcel_create();
	int sockets[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	assert_int_equal(parcel_send(sent, sockets[0], clock_now() + 60 * SECOND, &rig.error), 0);
	assert_int_equal(
		parcel_receive(received, sockets[1], clock_now() + 60 * SECOND, &rig.error), 0);
	close(sockets[0]);
	close(sockets[1]);
	parcel_free(sent);
	return received;
}

/* The successor is in the same set, and so has the same members. */
static void upgrade(void)
{
	const struct bdev_upgrade_ops *ops = &mirror_upgrade_ops;
	struct bdev *old = mirror_bdev(rig.mirror);
	struct parcel *parcel = parcel_create();

	assert_int_equal(ops->describe(old, parcel, &rig.error), 0);
	parcel = send_parcel(parcel);

	struct parcel_node root = parcel_root(parcel);
	struct bdev *successor = ops->adopt(rig.bdevs->set, old, &root, &rig.error);

	assert_non_null(successor);
	parcel_free(parcel);
	while (ops->pause(old, &rig.error) < 0)
		rig_step();
	parcel = parcel_create();
	ops->save(old, parcel);
	parcel = send_parcel(parcel);
	root = parcel_root(parcel);
	assert_int_equal(ops->load(successor, &root, &rig.error), 0);
	parcel_free(parcel);
	rig_kill();
	rig.mirror = mirror_of(bdev_rig_add(rig.bdevs, successor));
	ops->serve(successor);
}

static void a_rebuild_goes_on_through_an_upgrade(void **state)
{
	(void)state;
	rebuild_halfway();
	upgrade();
	assert_int_equal(rig_info().max_rate, RIG_SIZE / 12);
	assert_in_range(rig_info().copy_done, RIG_SIZE / 4, RIG_SIZE * 3 / 4);
	rig_await_step();
	assert_int_equal(rig_info().bytes_copied, RIG_SIZE);
}

static void an_upgrade_keeps_what_is_missed_or_unflushed(void **state)
{
	(void)state;
	rig.options.members[2] = rig_disk(2);
	create_in_step();
	mirror_remove(rig.mirror, 2, false, rig_call());
	assert_int_equal(rig_await(), 0);
	rig_write(0, 64, 2);
	lossy_bdev_reset(rig.disks[0].lossy);
	upgrade();
	rig_expect(0, 64, 2);
	mirror_add(rig.mirror, rig_disk(2), MIRROR_ANY_SLOT, 0, rig_call());
	assert_int_equal(rig_await(), 0);
	rig_await_step();
	rig_close();
	for (unsigned i = 0; i < RIG_DISKS; i++)
		rig_expect_on(rig_disk(i), 0, 64, 2);
}

static void a_pause_holds_the_copy_until_it_is_undone(void **state)
{
	(void)state;
	rebuild_halfway();
	while (mirror_upgrade_ops.pause(mirror_bdev(rig.mirror), &rig.error) < 0)
		rig_step();

	uint64_t changes = rig.disks[1].lossy->change_count;

	rig_rest(10 * SECOND);
	assert_int_equal(rig.disks[1].lossy->change_count, changes);
	mirror_upgrade_ops.resume(mirror_bdev(rig.mirror));
	rig_await_step();
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, mirror_rig_setup, mirror_rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_clean_stop_leaves_nothing_to_copy),
		TEST(after_a_kill_only_written_zones_are_copied),
		TEST(the_file_keeps_a_stale_member_out),
		TEST(superblocks_show_a_split_brain),
		TEST(two_files_make_a_split_brain),
		TEST(a_lone_member_needs_the_file_to_vouch_for_it),
		TEST(a_member_that_hangs_at_the_opening_counts_as_missing),
		TEST(an_old_copy_of_a_member_is_filled_again),
		TEST(damage_revives_no_stale_member),
		TEST(no_write_goes_without_its_intent),
		TEST(a_move_goes_on_without_a_file_that_fails),
		TEST(a_ram_disk_is_filled_at_each_start),
		TEST(a_rebuild_goes_on_after_a_kill),
		TEST(a_scrub_goes_on_after_a_restart),
		TEST(a_rebuild_goes_on_through_an_upgrade),
		TEST(an_upgrade_keeps_what_is_missed_or_unflushed),
		TEST(a_pause_holds_the_copy_until_it_is_undone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
