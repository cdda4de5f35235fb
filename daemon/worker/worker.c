/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/worker.h"

#include "daemon/nic/topology.h"
#include "daemon/worker/buffer_waiters.h"
#include "daemon/worker/buffers.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Longer than a round trip to a nearby host, so that depth-1 I/O never pays for a wake-up. */
#define WORKER_SPIN_TIME (250 * MICROSECOND)

int worker_init(struct worker *siblings, unsigned index, int core, void *pool_base,
		struct error *error)
{
	struct worker *worker = &siblings[index];
	bool is_control = core == WORKER_NO_CORE;

	*worker = (struct worker){.siblings = siblings, .index = index, .core = core};
	list_init(&worker->observers);
	if (loop_init(&worker->loop, is_control ? 0 : WORKER_SPIN_TIME, error) < 0)
		return error->code;
	worker->recv_buffer = undumped_map(WORKER_RECV_BUFFER_SIZE, 0);
	if (!worker->recv_buffer ||
	    buffer_pool_init(&worker->pool, pool_base,
			     is_control ? CONTROL_POOL_SIZE : WORKER_POOL_SIZE) < 0 ||
	    worker_buffers_init(worker) < 0) {
		worker_destroy(worker);
		return error_set(error, -ENOMEM, "out of memory while setting up a worker");
	}
	return 0;
}

void worker_destroy(struct worker *worker)
{
	free(worker->slow_log);
	free(worker->bdev_hooks);
	worker_buffers_destroy(worker);
	buffer_pool_destroy(&worker->pool);
	if (worker->recv_buffer)
		munmap(worker->recv_buffer, WORKER_RECV_BUFFER_SIZE);
	loop_destroy(&worker->loop);
}

static enum poll_result poll_bdevs(struct loop_poller *poller)
{
	struct worker *worker = container_of(poller, struct worker, bdev_poller);

	if (bdev_thread_poll(worker->bdevs, worker->loop.now))
		return POLL_WORKED;
	return bdev_thread_needs_polling(worker->bdevs) ? POLL_WAITING : POLL_IDLE;
}

static void *run(void *argument)
{
	struct worker *worker = argument;
	char name[16];

	snprintf(name, sizeof(name), "nvmfx-core%d", worker->core);
	pthread_setname_np(pthread_self(), name);
	loop_run(&worker->loop);
	return NULL;
}

static int create_pinned_thread(struct worker *worker)
{
	pthread_attr_t attributes;
	sigset_t all_signals;
	cpu_set_t cores;

	CPU_ZERO(&cores);
	CPU_SET(worker->core, &cores);
	sigfillset(&all_signals);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(cores), &cores);
	pthread_attr_setsigmask_np(&attributes, &all_signals);

	int result = -pthread_create(&worker->thread, &attributes, run, worker);

	pthread_attr_destroy(&attributes);
	return result;
}

static void wake_target(struct loop_timer *timer)
{
	target_thread_wake(container_of(timer, struct worker, target_alarm)->target);
}

static void set_target_alarm(void *context, uint64_t deadline)
{
	struct worker *worker = context;

	loop_timer_set(&worker->loop, &worker->target_alarm, deadline);
}

struct worker_bdev_hooks {
	struct bdev_worker public;
	struct worker *worker;
	struct loop_timer alarm;
};

static struct worker_bdev_hooks *hooks_of(struct bdev_worker *public)
{
	return container_of(public, struct worker_bdev_hooks, public);
}

/* Once its command has ended, the buffer counts against no share. */
static void *keep_buffer(struct bdev_worker *public, const void *address)
{
	struct buffer_pool *pool = &hooks_of(public)->worker->pool;
	void *buffer = buffer_pool_find(pool, address);

	buffer_pool_ref(pool, buffer);
	return buffer;
}

static void put_buffer(struct bdev_worker *public, void *buffer)
{
	struct worker *worker = hooks_of(public)->worker;

	buffer_pool_put(&worker->pool, buffer);
	wake_waiters(worker);
}

static void set_bdev_alarm(struct bdev_worker *public, uint64_t deadline)
{
	loop_timer_set(&hooks_of(public)->worker->loop, &hooks_of(public)->alarm, deadline);
}

/* The loop's next pass polls the bdevs. */
static void wake_for_bdevs(struct loop_timer *timer)
{
	(void)timer;
}

/* The bounce buffers come last in the pool, and are not for hosts' data. */
static int lend_to_bdevs(struct worker *worker, struct bdev_thread *bdevs,
			 const uint8_t *bounce_buffers)
{
	assert(bounce_buffers + TARGET_BOUNCE_MEMORY_SIZE == worker->pool.base + worker->pool.size);
	worker->bdev_hooks = malloc(sizeof(*worker->bdev_hooks));
	if (!worker->bdev_hooks)
		return -ENOMEM;
	worker->bdev_hooks->public =
		(struct bdev_worker){worker->pool.base, bounce_buffers - worker->pool.base,
				     keep_buffer, put_buffer, set_bdev_alarm};
	worker->bdev_hooks->worker = worker;
	loop_timer_init(&worker->bdev_hooks->alarm, wake_for_bdevs);
	bdevs->worker = &worker->bdev_hooks->public;
	return 0;
}

int worker_start(struct worker *worker, struct bdev_thread *bdevs, struct error *error)
{
	void *bounce_buffers = buffer_pool_get(&worker->pool, TARGET_BOUNCE_MEMORY_SIZE);

	if (lend_to_bdevs(worker, bdevs, bounce_buffers) < 0)
		return error_set(error, -ENOMEM, "out of memory while setting up a worker");
	target_thread_set_bounce_buffers(worker->target, bounce_buffers);
	loop_timer_init(&worker->target_alarm, wake_target);
	target_thread_set_alarm(worker->target, set_target_alarm, worker);
	worker->bdevs = bdevs;
	worker->bdev_poller.poll = poll_bdevs;
	worker->bdev_watch.fd = bdev_thread_wake_fd(bdevs);
	bdev_thread_set_epoll(bdevs, worker->loop.epoll_fd);
	bdev_thread_set_numa_node(bdevs, topology_core_node(worker->core));
	loop_add_poller(&worker->loop, &worker->bdev_poller);

	int result = loop_watch(&worker->loop, &worker->bdev_watch, EPOLLIN | EPOLLET);

	if (result == 0)
		result = create_pinned_thread(worker);
	if (result < 0)
		return error_set(error, result,
				 "cannot start a worker on core %d: %s; check --cores",
				 worker->core, strerror(-result));
	worker->is_running = true;
	return 0;
}

static void handle_stop(struct message *message)
{
	loop_stop(&container_of(message, struct worker, stop)->loop);
}

void worker_stop(struct worker *worker)
{
	if (!worker->is_running)
		return;
	worker_post(worker, &worker->stop, handle_stop);
	pthread_join(worker->thread, NULL);
	worker->is_running = false;
}
