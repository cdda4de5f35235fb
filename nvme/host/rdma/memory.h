/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The memory that an RDMA target can reach.
 *
 * Each controller has a protection domain of its own, so a key is of no use to any other target. A
 * buffer is registered there when a command first needs it, and only for that command's direction:
 * the target can read a buffer that was written from, and write to one that was read into. Each
 * queue remembers the keys that it has used, so later I/O takes no lock.
 */
#pragma once

#include "nvme/host/queue.h"

#include <infiniband/verbs.h>
#include <stdatomic.h>

struct host_rdma_key {
	uintptr_t start;
	size_t size;
	enum nvme_direction direction;
	uint32_t local, remote;
};

/* A queue's reference to its controller's protection domain, and its cache of keys. */
struct host_rdma_memory {
	struct host_rdma_domain *domain;
	struct ibv_pd *protection;
	struct host_rdma_key *keys;
	unsigned key_count;
	unsigned revocations; /* host_rdma_revocations when `keys` were last known good */
};

extern atomic_uint host_rdma_revocations;

/* Close it, after a failure too, while `device` is still open and after the queue pair has gone. */
int host_rdma_memory_open(struct host_rdma_memory *memory,
			  const struct nvmfx_controller *controller, struct ibv_context *device,
			  struct error *error);
void host_rdma_memory_close(struct host_rdma_memory *memory);

/* For memory that the queue deregisters itself. */
struct ibv_mr *host_rdma_register(const struct host_rdma_memory *memory, void *start, size_t size,
				  unsigned access, struct error *error);

/* Registers memory that is not a library buffer, until the controller's last queue is closed. */
const struct host_rdma_key *host_rdma_expose(struct host_rdma_memory *memory, void *start,
					     size_t size, enum nvme_direction direction,
					     struct error *error);

/* The slow path of host_rdma_key_for(): finds or makes the registration, and caches its key. */
const struct host_rdma_key *host_rdma_learn_key(struct host_rdma_memory *memory, void *data,
						size_t length, enum nvme_direction direction,
						struct error *error);

static inline bool host_rdma_key_covers(const struct host_rdma_key *key, const void *data,
					size_t length, enum nvme_direction direction)
{
	return key->direction == direction && length <= key->size &&
	       (uintptr_t)data - key->start <= key->size - length;
}

/* The result lasts until the next call. */
static inline const struct host_rdma_key *host_rdma_key_for(struct host_rdma_memory *memory,
							    void *data, size_t length,
							    enum nvme_direction direction,
							    struct error *error)
{
	unsigned revocations = atomic_load_explicit(&host_rdma_revocations, memory_order_relaxed);

	if (unlikely(memory->revocations != revocations)) {
		memory->revocations = revocations;
		memory->key_count = 0;
	}
	for (unsigned i = 0; i < memory->key_count; i++) {
		if (host_rdma_key_covers(&memory->keys[i], data, length, direction))
			return &memory->keys[i];
	}
	return host_rdma_learn_key(memory, data, length, direction, error);
}
