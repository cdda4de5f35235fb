/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Real workers write the same blocks of a mirror, and sleep as the daemon's do, while its members
 * are taken out and put back. Also meant for ThreadSanitizer.
 */
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/mirror/mirror.h"
#include "nvme/support/log.h"
#include "tests/unit/support/bdev_rig.h"
#include "tests/unit/support/chance.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cmocka.h>

#define BLOCKS 1024
#define IO_BLOCKS 16
#define PASSES 12
#define PATIENCE_MS 120000

struct worker {
	pthread_t id;
	struct bdev_thread *thread;
	int epoll_fd;
	uint8_t *buffer;
	struct chance chance;
	struct bdev_io io;
	bool is_busy;
	atomic_uint ios, failures;
};

static struct worker workers[BDEV_RIG_THREADS];
static struct mirror *mirror;
static atomic_bool has_hosts, must_stop;
static atomic_uint hosts_at_work;
static struct mailbox control;
static struct mirror_call call;
static bool has_call_ended;

static void end_io(struct bdev_io *io)
{
	struct worker *worker = container_of(io, struct worker, io);

	worker->failures += io->status != NVME_SC_SUCCESS;
	worker->ios++;
	worker->is_busy = false;
	hosts_at_work--;
}

static void start_io(struct worker *worker)
{
	struct chance *chance = &worker->chance;

	hosts_at_work++;
	if (!has_hosts) {
		hosts_at_work--;
		return;
	}
	worker->io = (struct bdev_io){
		chance_one_in(chance, 4) ? BDEV_READ : BDEV_WRITE,
		.first_block = chance_below(chance, chance_one_in(chance, 2) ? IO_BLOCKS
									     : BLOCKS - IO_BLOCKS),
		.block_count = 1 + chance_below(chance, IO_BLOCKS), .buffer = worker->buffer,
		.done = end_io};
	pattern_fill(worker->buffer, worker->io.block_count * 4 * KIB, chance_next(chance) >> 32);
	worker->is_busy = true;
	bdev_submit(worker->thread, mirror_bdev(mirror), &worker->io);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct epoll_event event;

	while (!must_stop) {
		if (has_hosts && !worker->is_busy)
			start_io(worker);
		if (!bdev_thread_poll(worker->thread, clock_now()) && !has_hosts &&
		    !bdev_thread_needs_polling(worker->thread))
			epoll_wait(worker->epoll_fd, &event, 1, -1);
	}
	return NULL;
}

static void wake_workers(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		eventfd_write(bdev_thread_wake_fd(workers[i].thread), 1);
}

static void start_workers(struct bdev_rig *rig)
{
	for (unsigned i = 0; i < ARRAY_SIZE(workers); i++) {
		struct worker *worker = &workers[i];

		*worker = (struct worker){.thread = bdev_set_thread(rig->set, i),
					  .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
					  .buffer = rig->region + i * MIB,
					  .chance = {i + 1}};
		bdev_thread_set_epoll(worker->thread, worker->epoll_fd);
		assert_int_equal(epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD,
					   bdev_thread_wake_fd(worker->thread),
					   &(struct epoll_event){.events = EPOLLIN | EPOLLET}),
				 0);
		assert_int_equal(pthread_create(&worker->id, NULL, work, worker), 0);
	}
}

static void stop_workers(void)
{
	must_stop = true;
	wake_workers();
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		pthread_join(workers[i].id, NULL);
		close(workers[i].epoll_fd);
		assert_int_equal(workers[i].failures, 0);
	}
}

static void note_call_end(struct mirror_call *ended)
{
	(void)ended;
	has_call_ended = true;
}

static void await_call(void)
{
	eventfd_t ignored;

	for (has_call_ended = false; mailbox_deliver(&control), !has_call_ended;) {
		assert_int_equal(poll(&(struct pollfd){control.wake_fd, POLLIN, 0}, 1, PATIENCE_MS),
				 1);
		eventfd_read(control.wake_fd, &ignored);
	}
	assert_int_equal(call.result, 0);
}

static struct mirror_info await_step(void)
{
	uint64_t deadline = clock_now() + PATIENCE_MS * MILLISECOND;
	struct mirror_info info;

	while (mirror_get_info(mirror, &info), !info.is_in_step || info.scrub) {
		assert_true(clock_now() < deadline);
		usleep(1000);
	}
	return info;
}

static void await_host_io(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		for (unsigned goal = workers[i].ios + 200; workers[i].ios < goal;)
			usleep(1000);
}

static void members_stay_equal(void **state)
{
	static const char *const names[] = {"One", "Two"};
	struct bdev_rig *rig = *state;
	struct mirror_options options = {.name = "Mirror", .has_superblock = true};

	assert_int_equal(mailbox_init(&control), 0);
	call = (struct mirror_call){.reply_to = &control, .done = note_call_end};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		options.members[i] = bdev_rig_add(
			rig,
			bdev_open_ram(rig->set,
				      &(struct bdev_options){
					      .name = names[i],
					      .block_size = 4 * KIB,
					      .block_count = BLOCKS + MIRROR_DATA_OFFSET / 4096},
				      &rig->error));
	start_workers(rig);
	mirror = mirror_create(rig->set, &options, &rig->error);
	assert_non_null(mirror);
	mirror_start(mirror);
	mirror_start_copying(mirror);
	has_hosts = true;
	wake_workers();
	for (unsigned pass = 0; pass < PASSES; pass++) {
		await_step();
		mirror_scrub(mirror, MIRROR_SCRUB_CHECK, &call);
		await_call();
		await_host_io();
		assert_int_equal(await_step().differing_blocks, 0);
		mirror_remove(mirror, pass % 2, pass % 3 == 0, &call);
		await_call();
		await_host_io();
		mirror_add(mirror, options.members[pass % 2], pass % 2, MIRROR_MAY_OVERWRITE,
			   &call);
		await_call();
	}
	for (has_hosts = false; hosts_at_work;)
		usleep(1000);
	await_step();

	/* Only the mirror's timer can wake a worker for the steps of this one. */
	mirror_set_max_rate(mirror, 40 * MIB);
	mirror_scrub(mirror, MIRROR_SCRUB_CHECK, &call);
	await_call();
	assert_int_equal(await_step().differing_blocks, 0);
	mirror_stop(mirror, &call);
	await_call();
	bdev_close(mirror_bdev(mirror));
	stop_workers();
	mailbox_destroy(&control);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(members_stay_equal, bdev_rig_setup,
						bdev_rig_teardown),
	};

	log_set_level(LOG_LEVEL_ERROR);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
