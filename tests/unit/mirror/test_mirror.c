/* SPDX-License-Identifier: BSD-3-Clause */
/* A running mirror: its I/O, its members' faults, its copy and its scrub. */
#include "nvme/bdev/core/dma.h"
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/mirror/engine.h"
#include "nvme/bdev/volume/volume.h"
#include "tests/unit/support/mirror_rig.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

#define REGION_SIZE (64 * KIB)
#define REGION_BLOCKS (REGION_SIZE / RIG_BLOCK_SIZE)

/* With the record in memory, so that only the rig's clock counts. */
static void create_in_step(void)
{
	rig.options.record_path = NULL;
	rig_create();
	rig_write(0, RIG_BLOCKS, 1);
	rig_await_step();
}

static void flush(void)
{
	mirror_sync(rig.mirror, rig_call());
	assert_int_equal(rig_await(), 0);
}

static int add(struct bdev *bdev, unsigned flags)
{
	mirror_add(rig.mirror, bdev, MIRROR_ANY_SLOT, flags, rig_call());
	return rig_await();
}

static int remove_member(unsigned slot, bool forgets)
{
	mirror_remove(rig.mirror, slot, forgets, rig_call());
	return rig_await();
}

static void new_members_come_to_read_the_same(void **state)
{
	(void)state;
	rig_write_on(rig_disk(0), 0, RIG_BLOCKS, 1);
	rig_write_on(rig_disk(1), 0, RIG_BLOCKS, 2);
	rig_create();
	assert_int_equal(rig_info().current_count, 2);
	assert_false(rig_info().is_in_step);
	rig_expect(RIG_BLOCKS - 8, 8, 1);
	rig_expect_on(rig_disk(1), RIG_BLOCKS - 8, 8, 1);
	rig_await_step();
	rig_expect_on(rig_disk(1), 0, RIG_BLOCKS, 1);
}

static void reads_are_shared_out(void **state)
{
	struct rig_io reads[16];

	(void)state;
	create_in_step();
	rig.disks[0].reads = rig.disks[1].reads = 0;
	for (size_t i = 0; i < ARRAY_SIZE(reads); i++)
		bdev_rig_submit(rig.bdevs, mirror_bdev(rig.mirror), &reads[i],
				(struct bdev_io){BDEV_READ, .first_block = i, .block_count = 1});
	for (size_t i = 0; i < ARRAY_SIZE(reads); i++)
		while (!reads[i].completions)
			rig_step();
	assert_int_equal(rig.disks[0].reads, ARRAY_SIZE(reads) / 2);
	assert_int_equal(rig.disks[1].reads, ARRAY_SIZE(reads) / 2);
}

static void a_failed_read_is_served_and_written_back(void **state)
{
	(void)state;
	create_in_step();
	rig.disks[0].bad_block = 5;
	rig_expect(0, 8, 1);
	rig_expect_on(rig_disk(0), 0, 8, 1);
	assert_int_equal(rig_info().repaired_reads, 1);
	assert_int_equal(rig_info().members[0].read_errors, 1);
	assert_true(rig_info().is_in_step);
}

static void a_failed_member_returns_for_what_it_missed(void **state)
{
	(void)state;
	create_in_step();
	rig_rest(SECOND);

	uint64_t copied = rig_info().bytes_copied;

	rig.disks[0].is_dead = true;
	rig_write(REGION_BLOCKS, 2 * REGION_BLOCKS, 2);
	rig_rest(10 * SECOND);
	assert_int_equal(rig_info().members[0].state, MIRROR_FAILED);
	assert_int_equal(rig_info().members[0].bytes_behind, 2 * REGION_SIZE);
	rig_expect(REGION_BLOCKS, 2 * REGION_BLOCKS, 2);
	rig.disks[0].is_dead = false;
	rig_await_step();
	assert_int_equal(rig_info().bytes_copied - copied, 2 * REGION_SIZE);
	assert_int_equal(rig_info().members[0].drops, 1);
	rig_expect_on(rig_disk(0), REGION_BLOCKS, 2 * REGION_BLOCKS, 2);
}

static void a_hung_member_is_dropped_in_time(void **state)
{
	(void)state;
	rig.options.timeout = 0;
	create_in_step();
	rig.disks[1].is_frozen = true;

	uint64_t start = rig.bdevs->now;

	rig_write(0, 1, 2);
	assert_in_range(rig.bdevs->now - start, MIRROR_DEFAULT_TIMEOUT,
			MIRROR_DEFAULT_TIMEOUT + SECOND);
	rig_rest(20 * SECOND);
	assert_int_equal(rig_info().members[1].state, MIRROR_FAILED);
	rig_write(0, 1, 3);
	rig.disks[1].is_frozen = false;
	rig_await_step();
	rig_expect_on(rig_disk(1), 0, 1, 3);
}

static void a_member_that_was_reset_gets_what_was_unflushed(void **state)
{
	(void)state;
	create_in_step();
	flush();
	rig_write(0, 64, 2);
	lossy_bdev_reset(rig.disks[0].lossy);
	rig_expect(0, 64, 2);
	assert_int_equal(bdev_count_resets(mirror_bdev(rig.mirror)), 0);
	rig_await_step();
	rig_expect_on(rig_disk(0), 0, 64, 2);
}

static void the_last_member_stays_and_its_faults_show(void **state)
{
	(void)state;
	create_in_step();
	assert_int_equal(remove_member(0, false), 0);
	assert_null(rig_disk(0)->claim);
	assert_int_equal(remove_member(1, false), -EBUSY);
	rig.disks[1].is_dead = true;
	for (enum bdev_operation operation = BDEV_READ; operation <= BDEV_FLUSH; operation++)
		assert_int_equal(rig_run((struct bdev_io){operation, .block_count = 1}),
				 bdev_status_from_errno(EIO, operation));
	rig.disks[1].is_dead = false;
	lossy_bdev_reset(rig.disks[1].lossy);
	rig_expect(1, 8, 1);
	assert_int_equal(bdev_count_resets(mirror_bdev(rig.mirror)), 1);
	assert_true(mirror_is_current(rig.mirror, 1));
}

static void a_host_learns_of_a_flush_that_failed_in_the_background(void **state)
{
	(void)state;
	create_in_step();
	assert_int_equal(remove_member(0, false), 0);
	rig_write(0, 1, 2);
	rig.disks[1].lossy->fails_next_flush = true;
	rig_rest(10 * SECOND);
	assert_int_equal(rig.disks[1].lossy->failed_flushes, 1);
	assert_int_not_equal(rig_run((struct bdev_io){.operation = BDEV_FLUSH}), 0);
	assert_int_equal(rig_run((struct bdev_io){.operation = BDEV_FLUSH}), 0);
}

static void a_failed_flush_counts_for_writes_that_came_after_its_round_began(void **state)
{
	struct rig_io write;

	(void)state;
	create_in_step();
	assert_int_equal(remove_member(0, false), 0);
	rig.disks[1].is_frozen = true;
	mirror_sync(rig.mirror, rig_call());
	rig_rest(10 * MILLISECOND);
	bdev_rig_submit(rig.bdevs, mirror_bdev(rig.mirror), &write,
			(struct bdev_io){BDEV_WRITE, .block_count = 1});
	rig.disks[1].lossy->fails_next_flush = true;
	rig.disks[1].is_frozen = false;
	assert_int_equal(rig_await(), -EIO);
	while (!write.completions)
		rig_step();
	assert_int_not_equal(rig_run((struct bdev_io){.operation = BDEV_FLUSH}), 0);
}

static void a_removed_member_is_not_charged_for_earlier_writes(void **state)
{
	(void)state;
	create_in_step();
	rig_write(0, RIG_BLOCKS, 2);
	assert_int_equal(remove_member(1, false), 0);
	assert_int_equal(rig_info().members[1].state, MIRROR_MISSING);
	rig_write(3 * REGION_BLOCKS, 1, 3);

	uint64_t copied = rig_info().bytes_copied;

	assert_int_equal(add(rig_disk(1), 0), 0);
	rig_await_step();
	assert_int_equal(rig_info().bytes_copied - copied, REGION_SIZE);
	rig_expect_on(rig_disk(1), 3 * REGION_BLOCKS, 1, 3);
}

/* Another worker is busy elsewhere, so the copy goes on before the joining has ended. */
static void a_member_that_joins_amid_a_region_gets_all_of_it(void **state)
{
	(void)state;
	rig_write_on(rig_disk(0), 0, RIG_BLOCKS, 1);
	rig.options.record_path = NULL;
	rig.options.keeps_first = true;
	rig.options.region_size = RIG_SIZE / 2;
	rig.options.max_rate = MIB;
	rig_create();
	rig_rest(SECOND);
	assert_in_range(rig_info().copy_done, 1, RIG_SIZE / 2 - 1);
	mirror_add(rig.mirror, rig_disk(2), MIRROR_ANY_SLOT, MIRROR_MAY_OVERWRITE, rig_call());
	for (uint64_t end = rig.bdevs->now + 2 * SECOND; rig.bdevs->now < end;
	     rig.bdevs->now += MILLISECOND) {
		bdev_thread_poll(rig.mirror->home.thread, rig.bdevs->now);
		for (unsigned i = 0; i < RIG_DISKS; i++)
			lossy_bdev_step(rig.disks[i].lossy);
	}
	assert_int_equal(rig_await(), 0);
	rig_await_step();
	rig_expect_on(rig_disk(2), 0, RIG_BLOCKS, 1);
}

static struct bdev *add_ram(const char *name, uint32_t block_size, uint64_t size)
{
	struct bdev_options options = {
		.name = name, .block_size = block_size, .block_count = size / block_size};

	return bdev_rig_add(rig.bdevs, bdev_open_ram(rig.bdevs->set, &options, &rig.bdevs->error));
}

static void unfit_devices_are_refused_untouched(void **state)
{
	(void)state;
	create_in_step();
	assert_int_equal(add(add_ram("Small", 4096, RIG_SIZE / 2), MIRROR_MAY_OVERWRITE), -ENOSPC);
	assert_int_equal(add(add_ram("Other", 512, RIG_SIZE), MIRROR_MAY_OVERWRITE), -EINVAL);
	assert_int_equal(add(rig_disk(1), MIRROR_MAY_OVERWRITE), -EALREADY);
	assert_int_equal(add(mirror_bdev(rig.mirror), MIRROR_MAY_OVERWRITE), -ELOOP);
	assert_int_equal(add(rig_disk(2), 0), -EEXIST);
	assert_int_equal(add(add_ram("Third", 4096, RIG_SIZE), MIRROR_MAY_OVERWRITE), 0);
	assert_int_equal(add(add_ram("Fourth", 4096, RIG_SIZE), MIRROR_MAY_OVERWRITE), 0);
	assert_int_equal(add(rig_disk(2), MIRROR_MAY_OVERWRITE), -ENOSPC);
	assert_null(rig_disk(2)->claim);
	assert_int_equal(rig.disks[2].lossy->bytes_written, 0);
	rig_await_step();
	assert_int_equal(rig_info().current_count, 4);
}

static void steady_writes_leave_the_record_alone(void **state)
{
	struct chance chance = {1};

	(void)state;
	rig.options.has_superblock = true;
	rig.options.zone_size = 4 * REGION_SIZE;
	create_in_step();
	rig_rest(SECOND);
	rig.disks[0].record_writes = 0;
	for (unsigned i = 0; i < 1000; i++) {
		rig_write(chance_below(&chance, RIG_BLOCKS), 1, 2);
		rig_rest(100 * MILLISECOND);
	}
	assert_int_equal(rig.disks[0].record_writes, 0);
	rig_rest(70 * SECOND);
	rig_kill();
	assert_int_equal(rig_open(), 0);
	assert_true(rig_info().is_in_step);
}

static void long_zeroing_goes_in_pieces(void **state)
{
	const uint64_t size = 3 * RANGE_LOCK_MAX_SIZE, last = size / RIG_BLOCK_SIZE - 1;

	(void)state;
	rig.options.members[0] = add_ram("One", RIG_BLOCK_SIZE, size);
	rig.options.members[1] = add_ram("Two", RIG_BLOCK_SIZE, size);
	rig.options.block_count = 0;
	rig_create();
	rig_await_step();
	assert_int_equal(rig_info().bytes_copied, 0);
	rig_write(0, 2, 1);
	rig_write(last / 2, 1, 1);
	rig_write(last - 1, 2, 1);
	assert_int_equal(rig_run((struct bdev_io){BDEV_DEALLOCATE, .first_block = 1,
						  .block_count = last - 1}),
			 0);
	for (unsigned i = 0; i < 2; i++) {
		rig_expect_on(rig.options.members[i], 0, 1, 1);
		rig_expect_on(rig.options.members[i], 1, 1, 0);
		rig_expect_on(rig.options.members[i], last / 2, 1, 0);
		rig_expect_on(rig.options.members[i], last - 1, 1, 0);
		rig_expect_on(rig.options.members[i], last, 1, 1);
	}
}

static struct bdev *add_file(const char *name, int *fd)
{
	char path[128];
	struct bdev_options options = {.name = name, .source = path, .block_size = RIG_BLOCK_SIZE};

	snprintf(path, sizeof(path), "%s/%s", rig.folder, name);
	*fd = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
	assert_int_equal(ftruncate(*fd, RIG_SIZE), 0);
	return bdev_rig_add(rig.bdevs,
			    bdev_uring_kind.open(rig.bdevs->set, &options, &rig.bdevs->error));
}

static void delete_file(struct bdev *bdev, int fd)
{
	char path[128];

	snprintf(path, sizeof(path), "%s", bdev->source);
	rig_rest(3 * MILLISECOND);
	bdev_set_remove(rig.bdevs->set, bdev);
	bdev_close(bdev);
	close(fd);
	unlink(path);
}

/* The source has two regions of data and one of written zeros, and the target is full. */
static void move_sparse_data(struct bdev *source, struct bdev *target)
{
	rig_write_on(source, 0, REGION_BLOCKS, 1);
	rig_write_on(source, REGION_BLOCKS, REGION_BLOCKS, 0);
	rig_write_on(source, 40 * REGION_BLOCKS, REGION_BLOCKS, 1);
	rig_write_on(target, 0, RIG_BLOCKS, 9);
	rig.options.members[0] = source;
	rig.options.members[1] = target;
	rig.options.is_move = true;
	rig_create();
	rig_await_step();
	assert_int_equal(rig_info().bytes_copied, 2 * REGION_SIZE);
	rig_close();
	rig_expect_on(target, 0, REGION_BLOCKS, 1);
	rig_expect_on(target, REGION_BLOCKS, 39 * REGION_BLOCKS, 0);
	rig_expect_on(target, 40 * REGION_BLOCKS, REGION_BLOCKS, 1);
	rig_expect_on(target, 41 * REGION_BLOCKS, RIG_BLOCKS - 41 * REGION_BLOCKS, 0);
}

static void a_sparse_file_stays_sparse(void **state)
{
	int fds[2];
	struct bdev *source = add_file("source", &fds[0]), *target = add_file("target", &fds[1]);
	struct stat status;

	(void)state;
	move_sparse_data(source, target);
	assert_int_equal(fstat(fds[1], &status), 0);
	assert_in_range(status.st_blocks * 512, 2 * REGION_SIZE, 3 * REGION_SIZE);
	delete_file(source, fds[0]);
	delete_file(target, fds[1]);
}

static atomic_bool do_seeks_hang;
static atomic_uint seek_count;
static pthread_t worker_thread;

/* In place of the C library's. An answer that hangs is outdated by the time it comes. */
off_t lseek(int fd, off_t offset, int whence)
{
	off_t result = syscall(SYS_lseek, fd, offset, whence);
	int code = errno;

	if (whence == SEEK_DATA) {
		assert_false(pthread_equal(pthread_self(), worker_thread));
		seek_count++;
		while (do_seeks_hang)
			usleep(100);
	}
	errno = code;
	return result;
}

static void prepare_move(struct bdev *source, struct bdev *target)
{
	worker_thread = pthread_self();
	seek_count = 0;
	rig.options.timeout = 1000000 * SECOND; /* the rig's clock outruns real threads */
	rig.options.members[0] = source;
	rig.options.members[1] = target;
	rig.options.is_move = true;
}

/* Had it read the source, the rate would have allowed one chunk. */
static void a_files_holes_are_not_read(void **state)
{
	int fds[2];
	struct bdev *source = add_file("source", &fds[0]), *target = add_file("target", &fds[1]);

	(void)state;
	prepare_move(source, target);
	rig.options.max_rate = 1;
	rig_create();
	rig_await_step();
	assert_int_equal(seek_count, 2);
	rig_close();
	delete_file(source, fds[0]);
	delete_file(target, fds[1]);
}

static void hosts_fill_a_hole_while_the_search_for_it_hangs(void **state)
{
	int fds[2];
	struct bdev *source = add_file("source", &fds[0]), *target = add_file("target", &fds[1]);

	(void)state;
	rig_write_on(target, 0, RIG_BLOCKS, 9);
	prepare_move(source, target);
	do_seeks_hang = true;
	rig_create();
	while (seek_count < 2)
		rig_step();
	rig_write(20 * REGION_BLOCKS, 1, 1);
	rig_rest(300 * MILLISECOND); /* in which a round begins */
	rig_write(30 * REGION_BLOCKS, 1, 2);
	rig_expect(20 * REGION_BLOCKS, 1, 1);
	do_seeks_hang = false;
	rig_await_step();
	rig_close();
	rig_expect_on(target, 0, 20 * REGION_BLOCKS, 0);
	rig_expect_on(target, 20 * REGION_BLOCKS, 1, 1);
	rig_expect_on(target, 20 * REGION_BLOCKS + 1, 10 * REGION_BLOCKS - 1, 0);
	rig_expect_on(target, 30 * REGION_BLOCKS, 1, 2);
	delete_file(source, fds[0]);
	delete_file(target, fds[1]);
}

static void a_thin_volume_stays_thin(void **state)
{
	struct volume_store *store =
		volume_store_create(rig.bdevs->set, add_ram("Base", RIG_BLOCK_SIZE, 64 * MIB),
				    &(struct volume_store_options){.name = "store"}, &rig.error);
	struct volume *source = volume_create(
		store, &(struct volume_options){.name = "source", .size = RIG_SIZE}, &rig.error);
	struct volume *target = volume_create(
		store, &(struct volume_options){.name = "target", .size = RIG_SIZE}, &rig.error);

	(void)state;
	move_sparse_data(volume_bdev(source), volume_bdev(target));
	assert_int_equal(volume_mapped_bytes(target), 2 * REGION_SIZE);
	assert_int_equal(bdev_volume_kind.count_holes(volume_bdev(source), 2 * REGION_BLOCKS, 900),
			 38 * REGION_BLOCKS);
	assert_int_equal(volume_store_close(store, &rig.error), 0);
}

static void a_volume_can_join_under_a_store(void **state)
{
	const struct volume_store_options options = {.name = "store"};
	const struct volume_options volume = {.name = "volume", .size = RIG_SIZE};

	(void)state;
	rig_create();
	rig_write(0, RIG_BLOCKS, 0);

	struct volume_store *below = volume_store_create(
		rig.bdevs->set, add_ram("Base", RIG_BLOCK_SIZE, 64 * MIB), &options, &rig.error);
	struct volume_store *above =
		volume_store_create(rig.bdevs->set, mirror_bdev(rig.mirror), &options, &rig.error);

	assert_int_equal(bdev_stack_claim(volume_store_stack(above), &rig.error), 0);
	assert_int_equal(
		add(volume_bdev(volume_create(above, &volume, &rig.error)), MIRROR_MAY_OVERWRITE),
		-ELOOP);
	assert_int_equal(
		add(volume_bdev(volume_create(below, &volume, &rig.error)), MIRROR_MAY_OVERWRITE),
		0);
	rig_await_step();
	bdev_stack_release(volume_store_stack(above));
	assert_int_equal(volume_store_close(above, &rig.error), 0);
	rig_close();
	assert_int_equal(volume_store_close(below, &rig.error), 0);
}

static void the_copy_keeps_to_its_rate_and_shows_progress(void **state)
{
	(void)state;
	rig.options.record_path = NULL;
	rig.options.keeps_first = true;
	rig.options.max_rate = RIG_SIZE / 8;
	rig_create();
	rig_rest(4 * SECOND);

	struct mirror_info info = rig_info();

	assert_int_equal(info.members[1].state, MIRROR_FILLING);
	assert_int_equal(info.copy_total, RIG_SIZE);
	assert_in_range(info.copy_done, RIG_SIZE * 7 / 16, RIG_SIZE * 9 / 16);
	mirror_set_max_rate(rig.mirror, 0);
	rig_rest(SECOND / 2);
	assert_true(rig_info().is_in_step);
	assert_int_equal(rig_info().copy_total, 0);
}

/* Each of the source's reads takes 10 ms, in which hosts may read too. Returns the chunks copied.
 */
static unsigned copy_for_a_while(bool has_hosts)
{
	struct rig_io host = {.completions = 1};
	uint64_t start = rig_info().bytes_copied;

	for (unsigned i = 0; i < 12; i++) {
		rig.disks[0].is_frozen = true;
		rig_rest(5 * MILLISECOND);
		if (has_hosts && host.completions)
			bdev_rig_submit(rig.bdevs, mirror_bdev(rig.mirror), &host,
					(struct bdev_io){BDEV_READ, .block_count = 1});
		rig_rest(5 * MILLISECOND);
		rig.disks[0].is_frozen = false;
		while (rig.disks[0].lossy->command_count)
			lossy_bdev_step(rig.disks[0].lossy);
	}
	rig.disks[0].is_frozen = true;
	rig_rest(100 * MILLISECOND);
	rig.disks[0].is_frozen = false;
	return (rig_info().bytes_copied - start) / (256 * KIB);
}

static void the_copy_yields_to_hosts(void **state)
{
	(void)state;
	rig.options.record_path = NULL;
	rig.options.keeps_first = true;
	rig_create();
	assert_in_range(copy_for_a_while(true), 4, 7);
	copy_for_a_while(false);
	assert_int_equal(rig_info().bytes_copied, RIG_SIZE);
}

static void an_unreadable_block_holds_the_copy_up_until_it_is_written(void **state)
{
	(void)state;
	rig.options.record_path = NULL;
	rig.options.keeps_first = true;
	rig.disks[0].bad_block = 100;
	rig_create();
	rig_rest(SECOND);
	assert_int_equal(rig_info().members[1].state, MIRROR_FILLING);
	assert_int_equal(rig_info().unreadable_bytes, rig_info().members[1].bytes_behind);
	assert_in_range(rig_info().unreadable_bytes, 1, 256 * KIB);
	rig_write(100, 1, 1);
	rig_await_step();
	assert_int_equal(rig_info().unreadable_bytes, 0);
}

static struct mirror_info scrub(enum mirror_scrub mode)
{
	mirror_scrub(rig.mirror, mode, rig_call());
	assert_int_equal(rig_await(), 0);
	rig_await_step();
	return rig_info();
}

static void a_scrub_counts_and_the_majority_repairs(void **state)
{
	(void)state;
	rig.options.members[2] = rig_disk(2);
	create_in_step();
	rig_write_on(rig_disk(0), 3, 2, 7);
	rig_write_on(rig_disk(2), 9, 1, 8);
	rig_write_on(rig_disk(1), RIG_BLOCKS - 1, 1, 9);

	struct mirror_info info = scrub(MIRROR_SCRUB_CHECK);

	assert_int_equal(info.differing_blocks, 4);
	assert_int_equal(info.repaired_blocks, 0);
	assert_int_equal(info.scrub_done, RIG_SIZE);
	assert_int_not_equal(info.scrubbed_at, 0);
	rig_expect_on(rig_disk(0), 3, 2, 7);
	assert_int_equal(scrub(MIRROR_SCRUB_REPAIR).repaired_blocks, 4);
	for (unsigned i = 0; i < RIG_DISKS; i++)
		rig_expect_on(rig_disk(i), 0, RIG_BLOCKS, 1);
	assert_int_equal(scrub(MIRROR_SCRUB_CHECK).differing_blocks, 0);
}

static void a_scrub_rests_while_it_has_one_member(void **state)
{
	(void)state;
	rig.options.has_superblock = true;
	create_in_step();
	mirror_set_max_rate(rig.mirror, MIB);
	mirror_scrub(rig.mirror, MIRROR_SCRUB_CHECK, rig_call());
	assert_int_equal(rig_await(), 0);
	assert_int_equal(remove_member(1, false), 0);
	rig_rest(70 * SECOND);

	uint64_t changes = rig.disks[0].lossy->change_count;

	rig_rest(20 * SECOND);
	assert_int_equal(rig.disks[0].lossy->change_count, changes);
	assert_int_equal(rig_info().scrub, MIRROR_SCRUB_CHECK);
	assert_int_equal(remove_member(1, true), 0);
	assert_int_equal(rig_info().scrub, MIRROR_SCRUB_NONE);
}

/* They would need five times the memory that there is for all. */
static void many_mirrors_share_the_copys_memory(void **state)
{
	struct mirror *mirrors[40];
	char name[16];

	(void)state;
	for (unsigned i = 0; i < ARRAY_SIZE(mirrors); i++) {
		struct mirror_options options = {.name = name, .max_rate = i % 2 ? 8 * MIB : MIB};

		for (unsigned slot = 0; slot < 2; slot++) {
			snprintf(name, sizeof(name), "Ram%u_%u", i, slot);
			options.members[slot] = add_ram(name, RIG_BLOCK_SIZE, MIB);
		}
		rig_write_on(options.members[0], 0, 1, 1);
		mirrors[i] = mirror_create(rig.bdevs->set, &options, &rig.error);
		assert_non_null(mirrors[i]);
	}
	for (unsigned i = 0; i < ARRAY_SIZE(mirrors); i++) {
		mirror_start(mirrors[i]);
		mirror_start_copying(mirrors[i]);
	}
	for (unsigned i = 0; i < ARRAY_SIZE(mirrors); i++) {
		rig.mirror = mirrors[i];
		while (!rig_info().is_in_step) {
			void *others = bdev_dma_alloc(rig.bdevs->set, MIB, &rig.error);

			assert_non_null(others);
			bdev_dma_free(rig.bdevs->set, others);
			rig_step();
		}
		rig_close();
	}
}

static void a_move_reads_its_source_and_outlasts_its_target(void **state)
{
	(void)state;
	rig.options.is_move = true;
	create_in_step();
	assert_memory_equal(mirror_bdev(rig.mirror)->uuid, rig_disk(0)->uuid, 16);
	assert_null(rig_disk(0)->claim);
	assert_int_equal(remove_member(0, false), -EBUSY);
	rig.disks[0].bad_block = 1;
	assert_int_not_equal(rig_run((struct bdev_io){BDEV_READ, .block_count = 2}), 0);
	rig.disks[1].is_dead = true;
	rig_write(0, 2, 2);
	assert_false(mirror_is_current(rig.mirror, 1));
	rig.disks[1].is_dead = false;
	rig_await_step();
	rig_expect_on(rig_disk(1), 0, 2, 2);
}

static void locks_exclude_only_what_overlaps(void **state)
{
	static struct range_locks locks;
	const uint64_t wrap = (uint64_t)RANGE_LOCK_BITS << RANGE_LOCK_UNIT_SHIFT;
	struct range_lock small = range_lock_for(wrap + 8 * KIB, 512);
	struct range_lock neighbour = range_lock_for(wrap + MIB, 4 * KIB);
	struct range_lock across = range_lock_for(wrap - MIB, 2 * MIB);
	struct range_lock late = range_lock_for(wrap, 4 * KIB);

	(void)state;
	assert_true(range_lock_try(&locks, &small));
	assert_true(range_lock_try(&locks, &neighbour));
	assert_false(range_lock_try(&locks, &across));
	assert_false(range_lock_try(&locks, &late));
	range_lock_release(&locks, &small);
	assert_true(range_lock_try(&locks, &across));
	range_lock_release(&locks, &across);
	range_lock_release(&locks, &neighbour);
	for (size_t i = 0; i < ARRAY_SIZE(locks.words); i++)
		assert_int_equal(locks.words[i], 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, mirror_rig_setup, mirror_rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(new_members_come_to_read_the_same),
		TEST(reads_are_shared_out),
		TEST(a_failed_read_is_served_and_written_back),
		TEST(a_failed_member_returns_for_what_it_missed),
		TEST(a_hung_member_is_dropped_in_time),
		TEST(a_member_that_was_reset_gets_what_was_unflushed),
		TEST(the_last_member_stays_and_its_faults_show),
		TEST(a_host_learns_of_a_flush_that_failed_in_the_background),
		TEST(a_failed_flush_counts_for_writes_that_came_after_its_round_began),
		TEST(a_removed_member_is_not_charged_for_earlier_writes),
		TEST(a_member_that_joins_amid_a_region_gets_all_of_it),
		TEST(unfit_devices_are_refused_untouched),
		TEST(steady_writes_leave_the_record_alone),
		TEST(long_zeroing_goes_in_pieces),
		TEST(a_sparse_file_stays_sparse),
		TEST(a_files_holes_are_not_read),
		TEST(hosts_fill_a_hole_while_the_search_for_it_hangs),
		TEST(a_thin_volume_stays_thin),
		TEST(a_volume_can_join_under_a_store),
		TEST(the_copy_keeps_to_its_rate_and_shows_progress),
		TEST(the_copy_yields_to_hosts),
		TEST(an_unreadable_block_holds_the_copy_up_until_it_is_written),
		TEST(a_scrub_counts_and_the_majority_repairs),
		TEST(a_scrub_rests_while_it_has_one_member),
		TEST(many_mirrors_share_the_copys_memory),
		TEST(a_move_reads_its_source_and_outlasts_its_target),
		cmocka_unit_test(locks_exclude_only_what_overlaps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
