/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/mirror_rig.h"

#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/volume/volume.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#define PATIENCE (120 * SECOND)
#define BLOCKS_PER_IO 128
#define LABEL_BLOCKS (MIRROR_DATA_OFFSET / RIG_BLOCK_SIZE)

struct mirror_rig rig;

static uint64_t deadline;

static nvme_status_t inject_fault(struct lossy_bdev *lossy, const struct bdev_io *io)
{
	struct rig_disk *disk = lossy->context;
	bool is_on_bad_block =
		io->operation != BDEV_FLUSH && disk->bad_block - io->first_block < io->block_count;

	if (disk->is_dead || (is_on_bad_block && io->operation == BDEV_READ))
		return bdev_status_from_errno(EIO, io->operation);
	if (is_on_bad_block)
		disk->bad_block = UINT64_MAX;
	disk->reads += io->operation == BDEV_READ;
	disk->record_writes += io->operation == BDEV_WRITE && io->first_block < LABEL_BLOCKS;
	return NVME_SC_SUCCESS;
}

void rig_step(void)
{
	unsigned work = mailbox_deliver(&rig.control);

	for (unsigned i = 0; i < BDEV_RIG_THREADS; i++)
		work += bdev_thread_poll(bdev_set_thread(rig.bdevs->set, i), rig.bdevs->now);
	for (unsigned i = 0; i < RIG_DISKS; i++)
		work += !rig.disks[i].is_frozen && lossy_bdev_step(rig.disks[i].lossy);
	rig.bdevs->now += work ? 10 * MICROSECOND : MILLISECOND;
	if (clock_now() > deadline)
		fail_msg("the mirror hangs");
}

void rig_rest(uint64_t time)
{
	for (uint64_t end = rig.bdevs->now + time; rig.bdevs->now < end;)
		rig_step();
}

static void step_for_call(void *context)
{
	(void)context;
	rig_step();
}

int mirror_rig_setup(void **state)
{
	static const char *const names[RIG_DISKS] = {"Disk0", "Disk1", "Disk2"};

	bdev_rig_setup(state);
	rig = (struct mirror_rig){.bdevs = *state, .control.wake_fd = -1};
	rig.bdevs->now = SECOND;
	for (unsigned i = 0; i < RIG_DISKS; i++) {
		struct rig_disk *disk = &rig.disks[i];

		disk->bad_block = UINT64_MAX;
		disk->lossy = lossy_bdev_create(
			&(struct lossy_options){names[i], RIG_BLOCK_SIZE, LABEL_BLOCKS + RIG_BLOCKS,
						.seed = i, .deallocated_reads_zeros = true});
		disk->lossy->fails = inject_fault;
		disk->lossy->context = disk;
		bdev_rig_add(rig.bdevs, &disk->lossy->bdev);
	}
	strcpy(rig.folder, "/var/tmp/nvmfx-test-XXXXXX");
	assert_non_null(mkdtemp(rig.folder));
	snprintf(rig.record_path, sizeof(rig.record_path), "%s/record", rig.folder);
	/* The file is written in real time, in which the rig's clock runs on. */
	rig.options = (struct mirror_options){.name = "Mirror",
					      .members = {rig_disk(0), rig_disk(1)},
					      .record_path = rig.record_path,
					      .block_count = RIG_BLOCKS,
					      .timeout = 1000000 * SECOND};
	deadline = clock_now() + PATIENCE;
	log_set_level(LOG_LEVEL_ERROR);
	volume_wait_by(step_for_call, NULL);
	return 0;
}

int mirror_rig_teardown(void **state)
{
	if (rig.mirror)
		rig_close();
	unlink(rig.record_path);
	assert_int_equal(rmdir(rig.folder), 0);
	return bdev_rig_teardown(state);
}

static int start(struct mirror *mirror)
{
	rig.mirror = mirror;
	if (!mirror)
		return rig.error.code;
	if (!rig.options.is_move)
		bdev_rig_add(rig.bdevs, mirror_bdev(mirror));
	mirror_start(mirror);
	mirror_start_copying(mirror);
	return 0;
}

void rig_create(void)
{
	if (start(mirror_create(rig.bdevs->set, &rig.options, &rig.error)) < 0)
		fail_msg("%s", rig.error.text);
}

int rig_open(void)
{
	return start(mirror_open(rig.bdevs->set, &rig.options, &rig.error));
}

static void free_mirror(void)
{
	struct bdev *bdev = mirror_bdev(rig.mirror);

	if (bdev->set)
		bdev_set_remove(rig.bdevs->set, bdev);
	bdev_close(bdev);
	rig.mirror = NULL;
}

void rig_close(void)
{
	mirror_stop(rig.mirror, rig_call());
	assert_int_equal(rig_await(), 0);
	free_mirror();
}

void rig_kill(void)
{
	while (mirror_upgrade_ops.pause(mirror_bdev(rig.mirror), &rig.error) < 0)
		rig_step();
	rig_rest(3 * MILLISECOND);
	free_mirror();
}

static void note_call_end(struct mirror_call *call)
{
	(void)call;
	rig.has_call_ended = true;
}

struct mirror_call *rig_call(void)
{
	rig.call = (struct mirror_call){.reply_to = &rig.control, .done = note_call_end};
	rig.has_call_ended = false;
	return &rig.call;
}

int rig_await(void)
{
	while (!rig.has_call_ended)
		rig_step();
	return rig.call.result;
}

struct mirror_info rig_info(void)
{
	struct mirror_info info;

	mirror_get_info(rig.mirror, &info);
	return info;
}

void rig_await_step(void)
{
	while (!rig_info().is_in_step || rig_info().scrub)
		rig_step();
}

nvme_status_t rig_run_on(struct bdev *bdev, struct bdev_io io)
{
	struct rig_io tracked;

	bdev_rig_submit(rig.bdevs, bdev, &tracked, io);
	while (!tracked.completions)
		rig_step();
	return tracked.io.status;
}

static void fill(uint8_t *bytes, uint64_t first, uint64_t count, uint64_t seed)
{
	for (uint64_t i = 0; i < count; i++)
		pattern_fill(bytes + i * RIG_BLOCK_SIZE, RIG_BLOCK_SIZE,
			     seed ? seed << 24 | (first + i) : 0);
}

void rig_write_on(struct bdev *bdev, uint64_t first, uint64_t count, uint64_t seed)
{
	for (uint64_t at = first; at < first + count; at += BLOCKS_PER_IO) {
		struct bdev_io io = {BDEV_WRITE, .first_block = at,
				     .block_count = MIN(first + count - at, BLOCKS_PER_IO)};

		fill(rig.bdevs->region, at, io.block_count, seed);
		assert_int_equal(rig_run_on(bdev, io), NVME_SC_SUCCESS);
	}
}

void rig_expect_on(struct bdev *bdev, uint64_t first, uint64_t count, uint64_t seed)
{
	uint8_t *expected = rig.bdevs->region + BDEV_RIG_REGION_SIZE / 2;

	for (uint64_t at = first; at < first + count; at += BLOCKS_PER_IO) {
		struct bdev_io io = {BDEV_READ, .first_block = at,
				     .block_count = MIN(first + count - at, BLOCKS_PER_IO)};
		size_t size = io.block_count * RIG_BLOCK_SIZE;

		memset(rig.bdevs->region, 0xa5, size);
		fill(expected, at, io.block_count, seed);
		assert_int_equal(rig_run_on(bdev, io), NVME_SC_SUCCESS);
		assert_int_equal(memcmp(rig.bdevs->region, expected, size), 0);
	}
}

nvme_status_t rig_run(struct bdev_io io)
{
	return rig_run_on(mirror_bdev(rig.mirror), io);
}

void rig_write(uint64_t first, uint64_t count, uint64_t seed)
{
	rig_write_on(mirror_bdev(rig.mirror), first, count, seed);
}

void rig_expect(uint64_t first, uint64_t count, uint64_t seed)
{
	rig_expect_on(mirror_bdev(rig.mirror), first, count, seed);
}
