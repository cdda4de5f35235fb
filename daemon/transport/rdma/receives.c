/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/rdma/receives.h"

#include "nvme/support/cache_lines.h"
#include "nvme/support/log.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define POOL_SHARE_DIVISOR 4

uint32_t rdma_receives_room(const struct rdma_transport *transport, const struct worker *worker)
{
	size_t share = worker->pool.size / POOL_SHARE_DIVISOR;

	return (share - transport->pooled_receive_bytes[worker->index]) /
	       buffer_footprint(transport->options.limits.in_capsule_data_size);
}

static size_t pooled_bytes(const struct rdma_receives *receives)
{
	return receives->is_pooled ? receives->count * buffer_footprint(receives->capsule_size) : 0;
}

static void set_capsule(struct rdma_receive *receive, void *capsule)
{
	receive->capsule = capsule;
	receive->sges[1].addr = (uintptr_t)capsule;
}

static void lay_out(struct rdma_receives *receives, uint64_t tag)
{
	struct nvme_sqe *commands = (struct nvme_sqe *)receives->memory;
	uint8_t *capsules = (uint8_t *)(commands + receives->count);
	uint32_t own_key = receives->registration->lkey;
	uint32_t capsule_key = receives->is_pooled ? receives->device->pools->lkey : own_key;

	for (uint32_t i = 0; i < receives->count; i++) {
		struct rdma_receive *receive = &receives->all[i];

		*receive = (struct rdma_receive){
			.sqe = &commands[i],
			.request = {.wr_id = tag + i, .sg_list = receive->sges, .num_sge = 2},
			.sges = {{(uintptr_t)&commands[i], sizeof(*commands), own_key},
				 {0, receives->capsule_size, capsule_key}},
		};
		if (!receives->is_pooled)
			set_capsule(receive, capsules + (size_t)i * receives->capsule_size);
	}
}

int rdma_receives_init(struct rdma_receives *receives, struct rdma_device *device,
		       struct worker *worker, uint32_t count, uint32_t batch_size, uint64_t tag,
		       struct error *error)
{
	struct rdma_transport *transport = device->transport;

	receives->device = device;
	receives->worker = worker;
	receives->count = count;
	receives->batch_size = batch_size;
	receives->capsule_size = transport->options.limits.in_capsule_data_size;
	receives->is_pooled = count <= rdma_receives_room(transport, worker);
	transport->pooled_receive_bytes[worker->index] += pooled_bytes(receives);
	receives->memory_size = count * (sizeof(struct nvme_sqe) +
					 (receives->is_pooled ? 0 : receives->capsule_size));

	void *memory = undumped_map(receives->memory_size, 0);

	receives->memory = memory;
	receives->all = cache_lines_alloc(count * sizeof(*receives->all));
	if (!receives->memory || !receives->all)
		return error_set(error, -ENOMEM, "out of memory");
	madvise(memory, receives->memory_size, MADV_DONTFORK);
	receives->registration = rdma_register_relaxed(
		device->domain, memory, receives->memory_size, IBV_ACCESS_LOCAL_WRITE);
	if (!receives->registration)
		return rdma_device_fail(device, "register memory for commands", error);
	lay_out(receives, tag);
	return 0;
}

void rdma_receives_destroy(struct rdma_receives *receives)
{
	if (!receives->device)
		return;
	receives->device->transport->pooled_receive_bytes[receives->worker->index] -=
		pooled_bytes(receives);
	if (receives->registration)
		ibv_dereg_mr(receives->registration);
	if (receives->memory)
		munmap(receives->memory, receives->memory_size);
	free(receives->all);
}

static void post(struct rdma_receives *receives)
{
	struct rdma_counters *counters = &receives->device->counters[receives->worker->index];
	struct ibv_recv_wr *refused = NULL;
	int failure =
		receives->shared_queue
			? ibv_post_srq_recv(receives->shared_queue, receives->unposted, &refused)
			: ibv_post_recv(receives->queue_pair, receives->unposted, &refused);

	counter_add(&counters->total_recv_wrs, receives->unposted_count);
	counter_add(&counters->recv_doorbell_updates, 1);
	receives->unposted_count = 0;
	receives->unposted = failure ? refused : NULL; /* to go with the next batch */
	if (unlikely(failure))
		log_error("%s: cannot post receives: %s", rdma_device_name(receives->device),
			  strerror(abs(failure)));
}

static void add_unposted(struct rdma_receives *receives, struct rdma_receive *receive)
{
	receive->request.next = receives->unposted;
	receives->unposted = &receive->request;
	receives->unposted_count++;
}

void rdma_receive_recycle(struct rdma_receives *receives, struct rdma_receive *receive)
{
	add_unposted(receives, receive);
	if (receives->unposted_count >= receives->batch_size)
		post(receives);
}

bool rdma_receives_fill(struct rdma_receives *receives, struct buffer_waiter *waiter)
{
	if (receives->filled == receives->count)
		return true;
	for (; receives->filled < receives->count; receives->filled++) {
		struct rdma_receive *receive = &receives->all[receives->filled];

		if (receives->is_pooled)
			set_capsule(receive, buffer_get_uncharged(waiter, receives->capsule_size));
		if (!receive->capsule)
			return false;
		add_unposted(receives, receive);
	}
	post(receives);
	return true;
}

void rdma_receives_empty(struct rdma_receives *receives, struct buffer_user *user)
{
	while (receives->is_pooled && receives->filled)
		buffer_put(user, receives->all[--receives->filled].capsule);
}

void *rdma_receive_take_data(struct rdma_receives *receives, struct rdma_receive *receive,
			     uint32_t offset, uint32_t length, struct buffer_user *user,
			     void *fresh)
{
	uint8_t *capsule = receive->capsule;

	if (likely(rdma_receive_swaps(receives, offset))) {
		buffer_move_charge(user, fresh, capsule);
		set_capsule(receive, fresh);
		return capsule;
	}
	counter_add(&receives->device->counters[receives->worker->index].capsule_copies, 1);
	return memcpy(fresh, capsule + offset, length);
}
