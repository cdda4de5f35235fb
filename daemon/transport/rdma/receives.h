/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The receives in which commands arrive: those of a shared receive queue, or of one queue pair.
 *
 * In-capsule data lands in a buffer from the thread's pool. The command takes that buffer and
 * leaves a fresh one, so no data is copied and no receive waits for a backend. Receives may have
 * a quarter of a pool; those that come later get memory of their own, from which data is copied.
 */
#pragma once

#include "daemon/transport/rdma/device.h"
#include "daemon/worker/buffers.h"

struct rdma_receive {
	struct list in_backlog;
	uint64_t backlogged_at;
	uint32_t capsule_length; /* what came after the command */
	struct nvme_sqe *sqe;
	void *capsule;
	struct ibv_recv_wr request;
	struct ibv_sge sges[2];
};

struct rdma_receives {
	struct rdma_receive *all;
	uint32_t count, filled;
	struct ibv_srq *shared_queue; /* where they are posted: one of these two */
	struct ibv_qp *queue_pair;

	/* Recycled receives, which are posted once there is a batch of them. */
	struct ibv_recv_wr *unposted;
	uint32_t unposted_count, batch_size;

	struct rdma_device *device;
	struct worker *worker;
	bool is_pooled;
	uint32_t capsule_size;
	uint8_t *memory; /* the commands, and then the capsules if they are not pooled */
	size_t memory_size;
	struct ibv_mr *registration;
};

/* The next three run on the control thread. */

/* How many more receives the thread's pool has room for. */
uint32_t rdma_receives_room(const struct rdma_transport *transport, const struct worker *worker);

/* `receives` is zeroed. Each work request's id is `tag` plus its index. */
int rdma_receives_init(struct rdma_receives *receives, struct rdma_device *device,
		       struct worker *worker, uint32_t count, uint32_t batch_size, uint64_t tag,
		       struct error *error);

/* Does nothing if `receives` is zeroed. */
void rdma_receives_destroy(struct rdma_receives *receives);

/* Posts them all for the first time. After false, `waiter` waits for buffers. */
bool rdma_receives_fill(struct rdma_receives *receives, struct buffer_waiter *waiter);

/* Gives their buffers back, once the device can write to none of them. */
void rdma_receives_empty(struct rdma_receives *receives, struct buffer_user *user);

/* Whether a capsule's own buffer can be handed on. Devices want the data at the start of one. */
static inline bool rdma_receive_swaps(const struct rdma_receives *receives, uint32_t offset)
{
	return receives->is_pooled && !offset;
}

static inline uint32_t rdma_receive_buffer_size(const struct rdma_receives *receives,
						uint32_t offset, uint32_t length)
{
	return rdma_receive_swaps(receives, offset) ? receives->capsule_size : length;
}

/* Trades `fresh`, of that size, for a buffer that starts with those bytes of the capsule. */
void *rdma_receive_take_data(struct rdma_receives *receives, struct rdma_receive *receive,
			     uint32_t offset, uint32_t length, struct buffer_user *user,
			     void *fresh);

void rdma_receive_recycle(struct rdma_receives *receives, struct rdma_receive *receive);
