/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/bdev_rig.h"

#include "nvme/bdev/core/dma.h"
#include "nvme/support/clock.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include <cmocka.h>

#define PATIENCE (120 * SECOND)
#define DMA_SIZE (BDEV_RIG_REGION_SIZE + BDEV_DMA_SIZE(BDEV_RIG_THREADS))

int bdev_rig_setup(void **state)
{
	static struct bdev_rig rig;

	rig = (struct bdev_rig){.region = aligned_alloc(4096, DMA_SIZE)};
	rig.set = bdev_set_create(BDEV_RIG_THREADS, rig.region, DMA_SIZE, &rig.error);
	assert_non_null(rig.set);
	assert_int_equal(bdev_set_reserve_dma(rig.set, &rig.error), 0);
	rig.thread = bdev_set_thread(rig.set, 0);
	*state = &rig;
	return 0;
}

int bdev_rig_teardown(void **state)
{
	struct bdev_rig *rig = *state;

	bdev_set_destroy(rig->set);
	free(rig->region);
	return 0;
}

struct bdev *bdev_rig_add(struct bdev_rig *rig, struct bdev *bdev)
{
	if (!bdev || bdev_set_add(rig->set, bdev, &rig->error) < 0)
		fail_msg("%s", rig->error.text);
	return bdev;
}

static void count_completion(struct bdev_io *io)
{
	container_of(io, struct rig_io, io)->completions++;
}

void bdev_rig_submit(struct bdev_rig *rig, struct bdev *bdev, struct rig_io *tracked,
		     struct bdev_io io)
{
	*tracked = (struct rig_io){.io = io};
	tracked->io.buffer = io.buffer ?: rig->region;
	tracked->io.done = count_completion;
	bdev_submit(rig->thread, bdev, &tracked->io);
}

nvme_status_t bdev_rig_wait(struct bdev_rig *rig, const struct rig_io *tracked)
{
	struct pollfd wake = {.fd = bdev_thread_wake_fd(rig->thread), .events = POLLIN};
	uint64_t deadline = clock_now() + PATIENCE;
	eventfd_t ignored;

	while (!tracked->completions) {
		if (!bdev_thread_needs_polling(rig->thread)) {
			assert_int_not_equal(poll(&wake, 1, PATIENCE / MILLISECOND), 0);
			eventfd_read(wake.fd, &ignored);
		}
		if (!bdev_thread_poll(rig->thread, rig->now))
			nanosleep(&(struct timespec){.tv_nsec = 50 * MICROSECOND}, NULL);
		assert_true(clock_now() < deadline);
	}
	assert_int_equal(tracked->completions, 1);
	return tracked->io.status;
}

nvme_status_t bdev_rig_run(struct bdev_rig *rig, struct bdev *bdev, struct bdev_io io)
{
	struct rig_io tracked;

	bdev_rig_submit(rig, bdev, &tracked, io);
	return bdev_rig_wait(rig, &tracked);
}

void pattern_fill(void *buffer, size_t size, uint64_t seed)
{
	uint64_t *words = buffer;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = seed ? (seed << 32 | i) * 0x9e3779b97f4a7c15 : 0;
}

void bdev_rig_write(struct bdev_rig *rig, struct bdev *bdev, uint64_t first, uint64_t count,
		    uint64_t seed)
{
	struct bdev_io io = {.operation = BDEV_WRITE, .first_block = first, .block_count = count};

	pattern_fill(rig->region, count * bdev->block_size, seed);
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
}

void bdev_rig_expect(struct bdev_rig *rig, struct bdev *bdev, uint64_t first, uint64_t count,
		     uint64_t seed)
{
	struct bdev_io io = {.operation = BDEV_READ, .first_block = first, .block_count = count};
	size_t size = count * bdev->block_size;
	uint8_t *expected = rig->region + BDEV_RIG_REGION_SIZE / 2;

	memset(rig->region, 0xa5, size + 1);
	pattern_fill(expected, size, seed);
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(memcmp(rig->region, expected, size), 0);
	assert_int_equal(rig->region[size], 0xa5);
}

void bdev_rig_check_zeroing(struct bdev_rig *rig, struct bdev *bdev, struct bdev_io io)
{
	uint64_t end = io.first_block + io.block_count, step = BDEV_MAX_IO_SIZE / bdev->block_size;

	bdev_rig_write(rig, bdev, io.first_block - 1, 1, 1);
	bdev_rig_write(rig, bdev, end, 1, 2);
	for (uint64_t block = io.first_block; block < end; block += step)
		bdev_rig_write(rig, bdev, block, MIN(step, end - block), 3);
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	for (uint64_t block = io.first_block; block < end; block += step)
		bdev_rig_expect(rig, bdev, block, MIN(step, end - block), 0);
	bdev_rig_expect(rig, bdev, io.first_block - 1, 1, 1);
	bdev_rig_expect(rig, bdev, end, 1, 2);
}

void bdev_rig_expect_error(const struct bdev_rig *rig, int code, const char *text)
{
	if (!strstr(rig->error.text, text))
		fail_msg("'%s' is not in '%s'", text, rig->error.text);
	assert_int_equal(rig->error.code, code);
}
