/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The initiator's NVMe/RDMA transport: for each queue, a reliable queue pair and one completion
 * queue.
 *
 * A flush posts all new capsules as one list, and a poll posts the receives that it used as
 * another. Few sends are signalled, since a response proves that its capsule has been read. Data
 * goes in the capsule where it fits, and otherwise the target moves it by key. The data of admin
 * and Fabrics commands may be any memory, and passes through a page of the connection's own.
 */
#pragma once

#include "nvme/host/rdma/memory.h"

#include <rdma/rdma_cma.h>

#define HOST_RDMA_BATCH 32
#define HOST_RDMA_SIGNAL_INTERVAL 16
#define HOST_RDMA_STAGING_SIZE NVME_IDENTIFY_DATA_SIZE

/* The transport's side of the command with the same index. */
struct host_rdma_command {
	struct list link; /* in `unposted` */
	struct ibv_sge pieces[2];
	int piece_count;
};

struct host_rdma_connection {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_comp_channel *wakeups;
	struct ibv_cq *completions;
	int always_ready; /* for poll(2), when there is work that nothing will announce */
	uint64_t next_event_check;

	struct host_rdma_memory memory;
	struct ibv_mr *capsule_region, *staging_region;
	uint8_t *staging;
	const struct host_command *staged; /* the command whose data is in `staging` */
	struct nvme_sqe *capsules;	   /* one for each command */
	struct nvme_cqe *responses;	   /* after the capsules, and one more than those */

	struct list unposted;
	uint32_t credits; /* capsules for which the target has room */
	uint32_t send_room;
	uint32_t unsignalled;
	int reaped_count;
	struct ibv_wc reaped[HOST_RDMA_BATCH];
	struct host_rdma_command commands[];
};

struct host_rdma_queue {
	struct nvmfx_queue queue;
	struct host_rdma_connection *connection; /* NULL once disconnected */
};

static inline struct host_rdma_queue *host_rdma_queue_of(const struct nvmfx_queue *queue)
{
	return container_of(queue, struct host_rdma_queue, queue);
}

void host_rdma_submit(struct nvmfx_queue *queue, uint16_t cid);
void host_rdma_send(struct nvmfx_queue *queue);
void host_rdma_receive(struct nvmfx_queue *queue);
struct pollfd host_rdma_pollfd(const struct nvmfx_queue *queue);

/* Posts up to HOST_RDMA_BATCH of `responses`. Returns 0 or a positive errno. */
int host_rdma_post_receives(struct host_rdma_connection *connection, const uint32_t *indexes,
			    unsigned count);
