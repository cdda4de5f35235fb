/* SPDX-License-Identifier: BSD-3-Clause */
/* Inside a queue pair: what the controller logic and a transport share. */
#pragma once

#include "nvme/host/host.h"

#define HOST_WAIT_SLICE_MS 20
#define HOST_RDMA_MAX_TRANSFER (8 * MIB) /* a keyed descriptor has 24 bits for its length */

/* A blocking call asks this every HOST_WAIT_SLICE_MS. False fails the call with -ECANCELED. */
struct host_wait_hook {
	bool (*keeps_waiting)(struct host_wait_hook *wait_hook);
};

static inline bool host_keeps_waiting(struct host_wait_hook *wait_hook)
{
	return !wait_hook || wait_hook->keeps_waiting(wait_hook);
}

/* One command in flight. Its index in the queue is its command identifier. */
struct host_command {
	struct nvmfx_io *io; /* NULL while the slot is free */
	uint8_t *data;
	uint32_t length;
	uint8_t age; /* in ticks of the watchdog */
	uint8_t resends;
	struct nvme_sqe sqe;
};

struct host_transport {
	void (*close)(struct nvmfx_queue *queue);
	/* Makes a failed queue's buffers safe to reuse. Harmless when repeated. */
	void (*disconnect)(struct nvmfx_queue *queue);
	/* Fabrics only: moves an idle queue's connection to a disconnected one. */
	void (*take_connection)(struct nvmfx_queue *queue, struct nvmfx_queue *from);
	/* RDMA only: lets commands of one direction use memory that is not the library's. */
	int (*expose)(struct nvmfx_queue *queue, void *start, size_t size,
		      enum nvme_direction direction, struct error *error);
	/* Fills in the command's data pointer and queues it for the next `send`. */
	void (*submit)(struct nvmfx_queue *queue, uint16_t cid);
	/* These two never block. Once the queue has a `failure`, neither is called again. */
	void (*send)(struct nvmfx_queue *queue);
	void (*receive)(struct nvmfx_queue *queue);
	struct pollfd (*pollfd)(const struct nvmfx_queue *queue);
};

/* A transport embeds this in its own queue. */
struct nvmfx_queue {
	const struct host_transport *transport;
	struct host_command *commands;
	uint16_t *free_cids;
	uint16_t free_count;
	uint16_t depth;
	uint16_t id;
	uint32_t in_capsule_size; /* for commands other than Fabrics ones */
	struct list waiting;	  /* I/O with commands still to issue */
	struct list finished;
	uint32_t timeout_ms;
	uint64_t next_tick;
	struct host_wait_hook *wait_hook; /* may be NULL */
	struct nvmfx_controller *controller;
	/* Takes one step towards reconnecting. NULL, or false, means the failure is final. */
	bool (*recover)(struct nvmfx_queue *queue);
	uint32_t association; /* the latest that it joined, or tried to */
	uint32_t failed_joins;
	struct error failure; /* its code is 0 while the queue works */
};

/* For a zeroed queue with its `transport` set. nvmfx_queue_close() cleans up after a failure. */
int host_queue_init(struct nvmfx_queue *queue, const struct nvmfx_options *options, uint16_t id,
		    uint16_t depth, struct error *error);

/* As nvmfx_queue_poll(), but a failed queue keeps its buffers until it is disconnected. */
bool host_queue_advance(struct nvmfx_queue *queue);

static inline bool host_queue_can_issue(const struct nvmfx_queue *queue)
{
	return queue->free_count && !list_is_empty(&queue->waiting);
}

static inline bool host_io_is_finished(const struct nvmfx_io *io)
{
	return !io->commands_in_flight && io->issued_length == io->length;
}

/* The command in flight that has this identifier from the wire, or NULL. */
static inline struct host_command *host_queue_find(struct nvmfx_queue *queue, uint16_t cid)
{
	return likely(cid < queue->depth && queue->commands[cid].io) ? &queue->commands[cid] : NULL;
}

void host_queue_complete(struct nvmfx_queue *queue, uint16_t cid, nvme_status_t status,
			 uint64_t result);

/* Submits `io` and waits for it. A bad status is an error, whose text begins with `name`. */
int host_queue_execute(struct nvmfx_queue *queue, const char *name, struct nvmfx_io *io,
		       struct error *error);

/* The same for a read of whole blocks, at an offset in bytes. */
int host_queue_read(struct nvmfx_queue *queue, const struct nvmfx_namespace *ns, uint64_t offset,
		    void *buffer, uint32_t length, struct error *error);
