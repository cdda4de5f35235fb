/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One thread's completion queue on one device, with the shared receive queue if there is one. It
 * is made for the first connection and freed with the last. Each connection reserves entries, so
 * the queue can never overflow; when it is full, the thread gets another poller. It is not resized:
 * providers that can do that hold the queue's spin lock meanwhile, which stops the worker.
 */
#pragma once

#include "daemon/transport/rdma/receives.h"

#define POLLER_BUCKETS 256

/*
 * A work request's id is its kind, its connection's serial number, and an index or a position in
 * the send queue. It holds no pointer, as a completion may outlive its queue pair.
 */
enum work_kind {
	WORK_SEND,
	WORK_OWN_RECEIVE,
	WORK_SHARED_RECEIVE
};
#define WORK_KIND_SHIFT 62
#define WORK_SERIAL_SHIFT 32
#define WORK_SERIAL_MASK ((1U << (WORK_KIND_SHIFT - WORK_SERIAL_SHIFT)) - 1)

static inline uint64_t work_tag(enum work_kind kind, uint32_t serial)
{
	return (uint64_t)kind << WORK_KIND_SHIFT | (uint64_t)serial << WORK_SERIAL_SHIFT;
}

struct rdma_connection;

struct rdma_poller {
	struct rdma_device *device;
	struct worker *worker;
	struct rdma_counters *counters;
	struct ibv_comp_channel *channel;
	struct ibv_cq *completions;
	uint32_t capacity;
	struct rdma_receives shared; /* zeroed if there is no shared queue */

	/* Used by the control thread. */
	struct list in_device;
	unsigned users;
	uint32_t reserved_entries; /* in the completion queue */
	uint32_t shared_demand;	   /* the depths of the queues that use `shared` */
	bool is_broken;

	/* Used by its own thread. */
	struct loop_poller in_loop;
	struct loop_watch wake_up;
	bool is_running;
	struct list connections[POLLER_BUCKETS]; /* by queue pair number */
};

/* On the control thread. Finds or makes a poller with room for `entries` more completions. */
struct rdma_poller *rdma_poller_get(struct rdma_device *device, struct worker *worker,
				    uint32_t entries, struct error *error);

/* Returns true to the last user, which must stop it and then destroy it. */
bool rdma_poller_put(struct rdma_poller *poller, uint32_t entries);
void rdma_poller_destroy(struct rdma_poller *poller);

/* The rest runs on the poller's thread, and not from one of its completions. */
int rdma_poller_add(struct rdma_poller *poller, struct rdma_connection *connection);

/* Takes what has completed so far, which a device may drop when the queue pair is destroyed. */
void rdma_poller_remove(struct rdma_poller *poller, struct rdma_connection *connection);
void rdma_poller_stop(struct rdma_poller *poller, struct buffer_user *user);
