/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/rdma/poller.h"

#include "daemon/transport/rdma/connection.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <stdlib.h>

#define COMPLETION_BUDGET 64
#define FIRST_COMPLETION_ENTRIES 16384
#define GROWTH_FACTOR 4
#define MIN_SHARED_DEPTH 256 /* even if the pool has no room, so that capsules are copied */
#define MAX_SHARED_BATCH 32

/* On the control thread. */

static uint32_t shared_depth(const struct rdma_device *device, const struct worker *worker)
{
	const struct rdma_options *options = &device->transport->options;
	const struct ibv_device_attr *attributes = &device->attributes;
	uint32_t room = MAX(rdma_receives_room(device->transport, worker), MIN_SHARED_DEPTH);

	if (options->no_srq || attributes->max_srq <= 0 || attributes->max_srq_sge < 2)
		return 0;
	return MIN(MIN(options->max_srq_depth, (uint32_t)attributes->max_srq_wr), room);
}

static int open_shared_queue(struct rdma_poller *poller, uint32_t depth, struct error *error)
{
	struct ibv_srq_init_attr attributes = {poller, {.max_wr = depth, .max_sge = 2}};

	if (rdma_receives_init(&poller->shared, poller->device, poller->worker, depth,
			       MIN(howmany(depth, 8), MAX_SHARED_BATCH),
			       work_tag(WORK_SHARED_RECEIVE, 0), error) < 0)
		return error->code;
	poller->shared.shared_queue = ibv_create_srq(poller->device->domain, &attributes);
	return poller->shared.shared_queue
		       ? 0
		       : rdma_device_fail(poller->device, "make a shared receive queue", error);
}

/* Each of a thread's queues is larger than the last, so that it has few to poll. */
static uint32_t completion_capacity(const struct rdma_poller *poller, uint32_t needed)
{
	const struct rdma_device *device = poller->device;
	uint64_t size = FIRST_COMPLETION_ENTRIES;

	list_for_each(struct rdma_poller, other, &device->pollers, in_device)
		if (other->worker == poller->worker && !other->is_broken)
			size = MAX(size, (uint64_t)GROWTH_FACTOR * (other->capacity + 1));
	/* Providers add an entry, and round up to a power of two. */
	return MAX(MIN(size - 1, (uint64_t)device->attributes.max_cqe), needed);
}

static int open_queues(struct rdma_poller *poller, uint32_t entries, struct error *error)
{
	struct rdma_device *device = poller->device;
	uint32_t depth = shared_depth(device, poller->worker);
	int vector = (int)poller->worker->index % MAX(device->verbs->num_comp_vectors, 1);

	poller->reserved_entries = depth;
	poller->capacity = completion_capacity(poller, depth + entries);
	poller->channel = ibv_create_comp_channel(device->verbs);
	if (!poller->channel || descriptor_set_nonblocking(poller->channel->fd) < 0)
		return rdma_device_fail(device, "make a completion channel", error);
	poller->completions = ibv_create_cq(device->verbs, (int)poller->capacity, poller,
					    poller->channel, vector);
	if (!poller->completions)
		return rdma_device_fail(device, "make a completion queue", error);
	return depth ? open_shared_queue(poller, depth, error) : 0;
}

void rdma_poller_destroy(struct rdma_poller *poller)
{
	if (poller->shared.shared_queue)
		ibv_destroy_srq(poller->shared.shared_queue);
	rdma_receives_destroy(&poller->shared);
	if (poller->completions)
		ibv_destroy_cq(poller->completions);
	if (poller->channel)
		ibv_destroy_comp_channel(poller->channel);
	free(poller);
}

static struct rdma_poller *create(struct rdma_device *device, struct worker *worker,
				  uint32_t entries, struct error *error)
{
	struct rdma_poller *poller = cache_lines_alloc_zeroed(sizeof(*poller));

	if (!poller) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	poller->device = device;
	poller->worker = worker;
	poller->counters = &device->counters[worker->index];
	for (size_t i = 0; i < POLLER_BUCKETS; i++)
		list_init(&poller->connections[i]);
	if (open_queues(poller, entries, error) < 0) {
		rdma_poller_destroy(poller);
		return NULL;
	}
	list_append(&device->pollers, &poller->in_device);
	return poller;
}

static struct rdma_poller *find(struct rdma_device *device, const struct worker *worker,
				uint32_t entries)
{
	list_for_each(struct rdma_poller, poller, &device->pollers, in_device)
		if (poller->worker == worker && !poller->is_broken &&
		    poller->reserved_entries + entries <= poller->capacity)
			return poller;
	return NULL;
}

struct rdma_poller *rdma_poller_get(struct rdma_device *device, struct worker *worker,
				    uint32_t entries, struct error *error)
{
	struct rdma_poller *poller =
		find(device, worker, entries) ?: create(device, worker, entries, error);

	if (poller) {
		poller->users++;
		poller->reserved_entries += entries;
	}
	return poller;
}

bool rdma_poller_put(struct rdma_poller *poller, uint32_t entries)
{
	poller->reserved_entries -= entries;
	if (--poller->users)
		return false;
	list_remove(&poller->in_device);
	return true;
}

/* On the poller's thread. */

static struct rdma_connection *find_connection(struct rdma_poller *poller, uint32_t number)
{
	list_for_each(struct rdma_connection, connection,
		      &poller->connections[number % POLLER_BUCKETS], in_poller)
		if (connection->queue_pair_number == number)
			return connection;
	return NULL;
}

static void dispatch(struct rdma_poller *poller, const struct ibv_wc *completion)
{
	struct rdma_connection *connection = find_connection(poller, completion->qp_num);
	enum work_kind kind = completion->wr_id >> WORK_KIND_SHIFT;
	uint32_t index = (uint32_t)completion->wr_id;

	if (kind != WORK_SHARED_RECEIVE &&
	    unlikely(!connection ||
		     completion->wr_id - index != work_tag(kind, connection->serial)))
		return;
	if (unlikely(completion->status) && connection)
		rdma_connection_fail(connection, completion->status);
	if (kind == WORK_SEND) {
		if (likely(!completion->status))
			rdma_sends_complete(connection, index);
	} else if (likely(connection && connection->phase == RDMA_SERVING)) {
		rdma_requests_receive(connection, &connection->receives->all[index],
				      completion->byte_len);
	} else if (kind == WORK_SHARED_RECEIVE) {
		rdma_receive_recycle(&poller->shared, &poller->shared.all[index]);
	}
}

static int take_completions(struct rdma_poller *poller)
{
	struct ibv_wc completions[COMPLETION_BUDGET];
	int count = ibv_poll_cq(poller->completions, COMPLETION_BUDGET, completions);

	counter_add(&poller->counters->polls, 1);
	if (count <= 0) {
		counter_add(&poller->counters->idle_polls, 1);
		return 0;
	}
	counter_add(&poller->counters->completions, count);
	for (int i = 0; i < count; i++)
		dispatch(poller, &completions[i]);
	return count;
}

static void arm_completion_queue(struct rdma_poller *poller)
{
	struct ibv_cq *queue;
	void *context;

	while (ibv_get_cq_event(poller->channel, &queue, &context) == 0)
		ibv_ack_cq_events(queue, 1);
	ibv_req_notify_cq(poller->completions, 0);
}

static enum poll_result poll_completions(struct loop_poller *in_loop)
{
	struct rdma_poller *poller = container_of(in_loop, struct rdma_poller, in_loop);

	if (take_completions(poller))
		return POLL_WORKED;
	if (!poller->worker->loop.may_sleep)
		return POLL_IDLE;
	/* A completion from just before the queue is armed raises no event, so poll again. */
	arm_completion_queue(poller);
	return take_completions(poller) ? POLL_WORKED : POLL_IDLE;
}

int rdma_poller_add(struct rdma_poller *poller, struct rdma_connection *connection)
{
	struct loop *loop = &poller->worker->loop;

	list_append(&poller->connections[connection->queue_pair_number % POLLER_BUCKETS],
		    &connection->in_poller);
	if (poller->is_running)
		return 0;
	poller->wake_up.fd = poller->channel->fd;

	int result = loop_watch(loop, &poller->wake_up, EPOLLIN | EPOLLET);

	if (result < 0)
		return result;
	poller->in_loop.poll = poll_completions;
	loop_add_poller(loop, &poller->in_loop);
	poller->is_running = true;
	return 0;
}

void rdma_poller_remove(struct rdma_poller *poller, struct rdma_connection *connection)
{
	/* Bounded, since other connections may keep it from ever being empty. */
	for (int left = (int)poller->capacity; left > 0; left -= COMPLETION_BUDGET)
		if (take_completions(poller) < COMPLETION_BUDGET)
			break;
	list_remove(&connection->in_poller);
}

void rdma_poller_stop(struct rdma_poller *poller, struct buffer_user *user)
{
	if (poller->is_running) {
		list_remove(&poller->in_loop.in_loop);
		loop_unwatch(&poller->worker->loop, &poller->wake_up);
	}
	rdma_receives_empty(&poller->shared, user);
}
