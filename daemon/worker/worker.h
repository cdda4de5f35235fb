/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A thread that serves queues: an event loop, a buffer pool, and its access to the bdevs and the
 * network. Each core has one for I/O queues. The control thread is one too, unpinned and without
 * bdevs, for admin queues and connections that have not finished Connect.
 */
#pragma once

#include "daemon/worker/buffer_account.h"
#include "daemon/worker/counters.h"
#include "daemon/worker/latency.h"
#include "daemon/worker/loop.h"
#include "nvme/support/buffer_pool.h"
#include "nvme/support/pause.h"
#include "nvme/target/target.h"

#include <pthread.h>

#define MAX_WORKERS 64
#define WORKER_POOL_SIZE (32 * MIB)
#define CONTROL_POOL_SIZE (8 * MIB)
#define WORKER_RECV_BUFFER_SIZE (256 * KIB)
#define WORKER_NO_CORE (-1)

struct slow_log;
struct worker_bdev_hooks;
struct xdp_worker;

/* How the pool is shared. See buffers.h. */
struct worker_buffers {
	struct list waiting; /* of struct buffer_waiters */
	struct buffer_charge *charges;
	struct buffer_messages *messages;
	size_t referenced; /* see buffer_references.h */
	uint64_t rounds;   /* of `serve` */
	uintptr_t last_host;
	uint64_t is_shared_until;
	bool is_serving;
	size_t spilled; /* see transport_request_spill() */
	struct list users;
	struct loop_task serve;
	struct loop_timer shortage;
	struct pause_watch pauses;	   /* while `shortage` runs */
	struct buffer_waiters for_pool[4]; /* by how much of it their claims must leave free */
	struct buffer_accounts hosts, devices;
	struct buffer_accounts reads; /* those of one host in one device */
};

struct worker {
	struct loop loop;
	struct buffer_pool pool;
	struct worker_counters counters;
	struct list observers; /* see observer.h */
	struct latency_sampler latency;
	uint8_t *recv_buffer; /* for recvmsg(); valid within one callback */
	size_t unread_input;  /* memory that its streams keep for paused readers */

	struct worker *siblings; /* all workers, whose pools lie end to end; the control one last */
	unsigned index;
	int core;
	struct target_thread *target;
	struct bdev_thread *bdevs;
	struct xdp_worker *xdp; /* NULL without the fast path */

	struct slow_log *slow_log; /* NULL until it is first used */

	struct loop_timer target_alarm;
	struct worker_bdev_hooks *bdev_hooks;
	struct loop_poller bdev_poller;
	struct loop_watch bdev_watch;
	struct message stop;
	pthread_t thread;
	bool is_running;

	struct worker_buffers buffers;
};

/* Sets up `siblings[index]`, with its pool at `pool_base`. */
int worker_init(struct worker *siblings, unsigned index, int core, void *pool_base,
		struct error *error);
void worker_destroy(struct worker *worker);

/* Starts the pinned thread. From then on, others reach the worker only by its mailbox. */
int worker_start(struct worker *worker, struct bdev_thread *bdevs, struct error *error);

/* Returns when the thread has ended. */
void worker_stop(struct worker *worker);

static inline void worker_post(struct worker *worker, struct message *message,
			       void (*handle)(struct message *message))
{
	mailbox_post(&worker->loop.mailbox, message, handle);
}
