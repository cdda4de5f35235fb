/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Real workers that share clusters, while two threads make every call. Also meant for
 * ThreadSanitizer. Each I/O has a stripe of every cluster to itself, so it knows what it must read.
 */
#include "nvme/support/clock.h"
#include "tests/unit/support/chance.h"
#include "tests/unit/support/volume_rig.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include <cmocka.h>

#define VOLUMES 2
#define CLUSTERS 12
#define DEPTH 4
#define STRIPE (CLUSTER / BDEV_RIG_THREADS / DEPTH)
#define STRIPE_BLOCKS (STRIPE / 512)
#define ROUNDS 12
#define IOS_PER_CALL 40

struct stream {
	struct bdev_io io;
	struct chance chance;
	unsigned index;
	bool is_busy;
	uint8_t *expected; /* the value of each of the I/O's blocks */
	uint8_t values[VOLUMES][CLUSTERS][STRIPE_BLOCKS];
};

struct worker {
	pthread_t id;
	struct bdev_thread *thread;
	struct stream streams[DEPTH];
};

static struct worker workers[BDEV_RIG_THREADS];
static struct volume *volumes[VOLUMES];
static struct volume_store *store;
static atomic_bool is_loading, is_stopping;
static atomic_uint completions, mistakes;

static void end_io(struct bdev_io *io)
{
	struct stream *stream = container_of(io, struct stream, io);
	const uint8_t *bytes = io->buffer;

	mistakes += io->status != 0;
	for (size_t i = 0; io->operation == BDEV_READ && i < io->block_count * 512; i += 256)
		mistakes += bytes[i] != stream->expected[i / 512];
	stream->is_busy = false;
	completions++;
}

static void start_io(struct worker *worker, struct stream *stream)
{
	static const enum bdev_operation operations[] = {
		BDEV_READ,  BDEV_READ,	BDEV_READ,	   BDEV_WRITE,	    BDEV_WRITE,
		BDEV_WRITE, BDEV_FLUSH, BDEV_WRITE_ZEROES, BDEV_DEALLOCATE, BDEV_DEALLOCATE};
	struct chance *chance = &stream->chance;
	unsigned volume = chance_below(chance, VOLUMES), cluster = chance_below(chance, CLUSTERS);
	unsigned unit = chance_one_in(chance, 3) ? 1 : 8;
	unsigned first = chance_below(chance, STRIPE_BLOCKS / unit) * unit;
	struct bdev_io *io = &stream->io;

	io->operation = operations[chance_below(chance, ARRAY_SIZE(operations))];
	io->force_unit_access = io->operation == BDEV_WRITE && chance_one_in(chance, 8);
	io->first_block = (cluster * CLUSTER + stream->index * STRIPE) / 512 + first;
	io->block_count = (1 + chance_below(chance, (STRIPE_BLOCKS - first) / unit)) * unit;
	stream->expected = &stream->values[volume][cluster][first];
	if (io->operation != BDEV_READ && io->operation != BDEV_FLUSH) {
		uint8_t value = io->operation == BDEV_WRITE ? 1 + chance_below(chance, 200) : 0;

		memset(stream->expected, value, io->block_count);
		memset(io->buffer, value, io->block_count * 512);
	}
	stream->is_busy = true;
	bdev_submit(worker->thread, volume_bdev(volumes[volume]), io);
}

/* It sleeps whenever it may, so a lost wake-up hangs the test. */
static void *run_worker(void *argument)
{
	struct worker *worker = argument;
	struct pollfd wake = {.fd = bdev_thread_wake_fd(worker->thread), .events = POLLIN};
	eventfd_t ignored;

	for (;;) {
		unsigned busy = 0;

		for (struct stream *stream = worker->streams; stream < worker->streams + DEPTH;
		     stream++) {
			if (!stream->is_busy && is_loading)
				start_io(worker, stream);
			busy += stream->is_busy;
		}
		if (bdev_thread_poll(worker->thread, clock_now()) ||
		    bdev_thread_needs_polling(worker->thread) || (is_loading && busy < DEPTH))
			continue;
		if (is_stopping)
			return NULL;
		poll(&wake, 1, -1);
		eventfd_read(wake.fd, &ignored);
	}
}

static void let_io_pass(void)
{
	for (unsigned goal = completions + IOS_PER_CALL; completions < goal;)
		nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
}

static void expect_success(int result, const struct error *error)
{
	if (result) {
		print_error("%s\n", error->text);
		abort();
	}
	let_io_pass();
}

static struct volume *snapshot_of(struct volume *volume, const char *suffix)
{
	char name[2 * VOLUME_NAME_SIZE];
	struct error error;

	snprintf(name, sizeof(name), "%s-%s", volume_rig_info(volume).name, suffix);

	struct volume *snapshot =
		volume_snapshot(volume, &(struct volume_options){.name = name}, &error);

	expect_success(!snapshot, &error);
	return snapshot;
}

static void *make_calls(void *argument)
{
	struct volume *volume = argument;
	struct error error;

	for (unsigned round = 0; round < ROUNDS; round++) {
		struct volume *older = snapshot_of(volume, "older");
		struct volume *newer = snapshot_of(volume, "newer");
		unsigned count;

		if (round % 3 == 1)
			expect_success(volume_decouple(volume, &error), &error);
		if (round % 3 == 2)
			expect_success(volume_inflate(volume, &error), &error);
		expect_success(volume_resize(volume, (CLUSTERS + round % 2) * CLUSTER, &error),
			       &error);
		expect_success(volume_delete(round % 2 && round % 3 != 1 ? older : newer, &error),
			       &error);
		free(volume_list(store, &count));
		expect_success(volume_delete(round % 2 && round % 3 != 1 ? newer : older, &error),
			       &error);
		expect_success(volume_store_sync(store, &error), &error);
	}
	return NULL;
}

static void start_workers(struct volume_rig *rig)
{
	is_loading = true;
	is_stopping = false;
	for (unsigned i = 0; i < BDEV_RIG_THREADS; i++) {
		workers[i] = (struct worker){.thread = bdev_set_thread(rig->bdevs->set, i)};
		for (unsigned j = 0, index = i; j < DEPTH; j++, index += BDEV_RIG_THREADS)
			workers[i].streams[j] = (struct stream){
				{.buffer = rig->bdevs->region + index * STRIPE, .done = end_io},
				.chance = {index},
				.index = index};
		assert_int_equal(pthread_create(&workers[i].id, NULL, run_worker, &workers[i]), 0);
	}
}

/* The test plays the threads from here on, and so ends the I/O that is left. */
static void stop_workers(struct volume_rig *rig)
{
	is_loading = false;
	is_stopping = true;
	for (unsigned i = 0; i < BDEV_RIG_THREADS; i++) {
		eventfd_write(bdev_thread_wake_fd(workers[i].thread), 1);
		pthread_join(workers[i].id, NULL);
	}
	volume_rig_idle(rig);
}

static void expect_stripes(struct volume_rig *rig, struct volume *volume, unsigned which)
{
	for (uint64_t offset = 0; offset < CLUSTERS * CLUSTER; offset += 512) {
		unsigned index = offset % CLUSTER / STRIPE;
		const struct stream *stream =
			&workers[index % BDEV_RIG_THREADS].streams[index / BDEV_RIG_THREADS];

		volume_rig_expect(rig, volume, offset, 512,
				  stream->values[which][offset / CLUSTER][offset % STRIPE / 512]);
	}
}

static void run_calls_under_io(struct volume_rig *rig)
{
	static const char *const names[VOLUMES] = {"one", "two"};
	pthread_t callers[VOLUMES];

	store = rig->store;
	for (unsigned i = 0; i < VOLUMES; i++)
		volumes[i] = volume_rig_thin(rig, names[i], CLUSTERS * CLUSTER);
	start_workers(rig);
	for (unsigned i = 0; i < VOLUMES; i++)
		assert_int_equal(pthread_create(&callers[i], NULL, make_calls, volumes[i]), 0);
	for (unsigned i = 0; i < VOLUMES; i++)
		pthread_join(callers[i], NULL);
	stop_workers(rig);
	assert_int_equal(mistakes, 0);
	volume_rig_restart(rig);
	for (unsigned i = 0; i < VOLUMES; i++)
		expect_stripes(rig, volume_rig_find(rig, names[i]), i);
}

static void calls_under_io(void **state)
{
	run_calls_under_io(*state);
}

static void calls_under_io_without_a_cache(void **state)
{
	struct volume_rig *rig = *state;

	volume_rig_replace_disk(rig, 8 * MIB, 512);
	rig->disk->bdev.has_write_cache = false;
	volume_rig_create_store(rig);
	run_calls_under_io(rig);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, volume_rig_setup, volume_rig_teardown)
	const struct CMUnitTest tests[] = {
		TEST(calls_under_io),
		TEST(calls_under_io_without_a_cache),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
