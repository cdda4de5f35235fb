/* SPDX-License-Identifier: BSD-3-Clause */
/* Real workers, while devices open and a drive keeps crashing. Also meant for ThreadSanitizer. */
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/pci/pci.h"
#include "tests/unit/support/bdev_rig.h"
#include "tests/unit/support/fake_drive.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define IO_SIZE (32 * KIB)
#define ROUNDS 20
#define CRASHES 20

struct worker {
	pthread_t id;
	struct bdev_thread *thread;
	uint8_t *buffer;
	uint64_t first_block, now;
	atomic_uint rounds;
	unsigned mismatches;
};

static _Atomic(struct bdev *) current;
static atomic_bool stopping;
static struct worker workers[BDEV_RIG_THREADS];
static struct fake_drive fake;

static void pause_briefly(void)
{
	nanosleep(&(struct timespec){.tv_nsec = 50 * MICROSECOND}, NULL);
}

static void poll_once(struct worker *worker)
{
	worker->now += SECOND / 4;
	if (!bdev_thread_poll(worker->thread, worker->now))
		pause_briefly();
}

static void note_completion(struct bdev_io *io)
{
	container_of(io, struct rig_io, io)->completions++;
}

/* Retries as a host would. */
static void transfer(struct worker *worker, struct bdev *bdev, enum bdev_operation operation)
{
	struct rig_io tracked;

	do {
		tracked = (struct rig_io){.io = {.operation = operation,
						 .first_block = worker->first_block,
						 .block_count = IO_SIZE / 512,
						 .buffer = worker->buffer,
						 .done = note_completion}};
		bdev_submit(worker->thread, bdev, &tracked.io);
		while (!tracked.completions)
			poll_once(worker);
	} while (tracked.io.status == NVME_SC_INTERNAL);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	uint8_t *expected = worker->buffer + IO_SIZE;

	for (; !stopping; poll_once(worker)) {
		struct bdev *bdev = current;

		if (!bdev)
			continue;
		pattern_fill(expected, IO_SIZE, worker->first_block + worker->rounds + 1);
		memcpy(worker->buffer, expected, IO_SIZE);
		transfer(worker, bdev, BDEV_WRITE);
		memset(worker->buffer, 0, IO_SIZE);
		transfer(worker, bdev, BDEV_READ);
		worker->mismatches += memcmp(worker->buffer, expected, IO_SIZE) != 0;
		worker->rounds++;
	}
	return NULL;
}

static void await_rounds(unsigned count)
{
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		for (unsigned goal = workers[i].rounds + count; workers[i].rounds < goal;)
			pause_briefly();
	}
}

static char path[] = "/var/tmp/nvmfx-test-XXXXXX";

static struct bdev *open_scratch_file(struct bdev_rig *rig)
{
	struct bdev_options options = {.name = "file", .source = path};
	int fd = mkstemp(path);

	assert_int_equal(ftruncate(fd, 4 * MIB), 0);
	close(fd);
	return bdev_uring_kind.open(rig->set, &options, &rig->error);
}

static struct bdev *open_fake_drive(struct bdev_rig *rig)
{
	struct fake_shape shape = {.mdts = 1, .namespaces = {{.block_shift = 9}}};
	struct bdev *bdev = NULL;

	fake_drive_init(&fake, shape, rig->region, BDEV_RIG_REGION_SIZE);
	drive_open(rig->set, &fake.device, &(struct bdev_options){.name = "drive"}, &bdev, 1,
		   &rig->error);
	return bdev;
}

static void data_survives_opens_and_resets_under_load(void **state)
{
	struct bdev_rig *rig = *state;

	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		workers[i].thread = bdev_set_thread(rig->set, i);
		workers[i].buffer = rig->region + i * MIB;
		workers[i].first_block = i * MIB / 512;
		assert_int_equal(pthread_create(&workers[i].id, NULL, work, &workers[i]), 0);
	}
	current = bdev_rig_add(rig, open_scratch_file(rig));
	await_rounds(ROUNDS);
	current = bdev_rig_add(rig, open_fake_drive(rig));
	for (unsigned crash = 0; crash < CRASHES; crash++) {
		await_rounds(3);
		fake.fatal = true;
		while (fake.resets == crash)
			pause_briefly();
	}
	await_rounds(ROUNDS);
	stopping = true;
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		pthread_join(workers[i].id, NULL);
		assert_int_equal(workers[i].mismatches, 0);
	}
	assert_int_equal(fake.resets, CRASHES);
	assert_int_equal(fake.violations, 0);
}

static int teardown(void **state)
{
	bdev_rig_teardown(state);
	fake_drive_destroy(&fake);
	unlink(path);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(data_survives_opens_and_resets_under_load,
						bdev_rig_setup, teardown),
	};

	alarm(300); /* a lost I/O shows as a hang */
	return cmocka_run_group_tests(tests, NULL, NULL);
}
