/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/range_lock.h"

#include "nvme/target/fused.h"
#include "nvme/target/gates.h"
#include "nvme/target/io.h"

#define MAX_CLAIMS 16
#define COUNT_BITS 8 /* a device has at most 2^54 blocks */

struct claim {
	struct write_drain drain;
	struct target_request *owner; /* NULL if the claim is free */
	const struct target_namespace *namespace;
};

/* Made at a namespace's first pair. Only the arbiter writes to it. */
struct range_locks {
	_Alignas(CACHE_LINE) _Atomic uint64_t ranges[MAX_CLAIMS]; /* see pack_range(); 0 if free */
	struct claim claims[MAX_CLAIMS];
	unsigned claim_count;
	struct list waiting; /* claims and writes, oldest first */
};

static struct target_request *from_message(struct message *message)
{
	return container_of(message, struct target_request, errand.message);
}

static struct range_locks *table_of(struct namespace_state *state)
{
	return atomic_load_explicit(&state->range_locks, memory_order_acquire);
}

static uint64_t pack_range(const struct nvme_sqe *sqe)
{
	return first_block_of(sqe) << COUNT_BITS | block_count_of(sqe);
}

static bool modifies_range(const struct target_request *write, uint64_t range)
{
	return io_modifies_blocks(write, range >> COUNT_BITS, range & ((1 << COUNT_BITS) - 1));
}

static bool meets_a_claim(struct range_locks *table, const struct target_request *write)
{
	for (unsigned i = 0; i < MAX_CLAIMS; i++) {
		/* Acquire: a claim that is seen to be gone has ended its write. */
		uint64_t range = atomic_load_explicit(&table->ranges[i], memory_order_acquire);

		if (range && modifies_range(write, range))
			return true;
	}
	return false;
}

/* On the arbiter. */

static void take_next_step(struct message *message)
{
	struct target_request *request = from_message(message);

	request->errand.next(request);
}

static void send_home(struct target_request *request)
{
	mailbox_post(request->queue->thread->mailbox, &request->errand.message, take_next_step);
}

/* This and the next run wherever the drain is. */
static bool concerns_claim(const struct write_drain *drain, const struct target_request *write)
{
	const struct claim *claim = container_of(drain, struct claim, drain);

	return write->namespace == claim->namespace &&
	       modifies_range(write, pack_range(&claim->owner->sqe));
}

static void claim_is_quiet(struct write_drain *drain)
{
	struct target_request *owner = container_of(drain, struct claim, drain)->owner;

	owner->errand.next(owner);
}

static unsigned find_claim(const struct range_locks *table, const struct target_request *owner)
{
	unsigned i = 0;

	while (table->claims[i].owner != owner)
		i++;
	return i;
}

static void grant_claim(struct range_locks *table, struct target_request *request)
{
	struct namespace_state *state = request->errand.held;
	unsigned i = find_claim(table, NULL);

	table->claims[i] = (struct claim){
		.drain = {.concerns = concerns_claim,
			  .passed = claim_is_quiet,
			  .home = request->queue->thread->mailbox},
		.owner = request,
		.namespace = &state->namespace,
	};
	atomic_store_explicit(&table->ranges[i], pack_range(&request->sqe), memory_order_release);
	if (table->claim_count++ == 0)
		namespace_set_gate(state, GATE_RANGE_LOCK, true);
	write_drain_start(&table->claims[i].drain, request->queue->target);
}

static bool may_claim(struct range_locks *table, const struct target_request *request)
{
	if (table->claim_count == MAX_CLAIMS || meets_a_claim(table, request))
		return false;
	list_for_each(struct target_request, older, &table->waiting, waiting) {
		if (older == request)
			break;
		if (modifies_range(older, pack_range(&request->sqe)))
			return false;
	}
	return true;
}

static void consider(struct range_locks *table, struct target_request *request)
{
	bool is_claim = is_second_half(&request->sqe);

	if (is_claim ? !may_claim(table, request) : meets_a_claim(table, request))
		return;
	list_remove(&request->waiting);
	if (is_claim)
		grant_claim(table, request);
	else
		send_home(request);
}

static void join_queue(struct message *message)
{
	struct target_request *request = from_message(message);
	struct range_locks *table = table_of(request->errand.held);

	list_append(&table->waiting, &request->waiting);
	consider(table, request);
}

static void come_home_released(struct message *message)
{
	struct target_request *request = from_message(message);

	namespace_put(&request->errand.held->namespace, request->queue->thread);
	request->errand.next(request);
}

static void end_claim(struct message *message)
{
	struct target_request *owner = from_message(message);
	struct range_locks *table = table_of(owner->errand.held);
	unsigned i = find_claim(table, owner);

	table->claims[i].owner = NULL;
	atomic_store_explicit(&table->ranges[i], 0, memory_order_release);
	if (--table->claim_count == 0)
		namespace_set_gate(owner->errand.held, GATE_RANGE_LOCK, false);
	list_for_each_safe(struct target_request, request, &table->waiting, waiting)
		consider(table, request);
	/* Last, since it lets the namespace go. */
	mailbox_post(owner->queue->thread->mailbox, message, come_home_released);
}

/* On the request's worker. */

static void send_to_arbiter(struct target_request *request, void (*handle)(struct message *),
			    request_step_t *next)
{
	request->errand.next = next;
	mailbox_post(request->queue->target->workers[0].mailbox, &request->errand.message, handle);
}

static void queue_at_arbiter(struct target_request *request, request_step_t *next)
{
	request->errand.held = namespace_state(request->namespace);
	namespace_get(request->namespace, request->queue->thread);
	send_to_arbiter(request, join_queue, next);
}

static bool make_table(struct namespace_state *state)
{
	struct range_locks *table = allocate_aligned(sizeof(*table)), *none = NULL;

	if (!table)
		return false;
	list_init(&table->waiting);
	if (!atomic_compare_exchange_strong(&state->range_locks, &none, table))
		free(table);
	return true;
}

bool range_lock_acquire(struct target_request *write, request_step_t *granted)
{
	struct namespace_state *state = namespace_state(write->namespace);

	if (!table_of(state) && !make_table(state))
		return false;
	queue_at_arbiter(write, granted);
	return true;
}

void range_lock_release(struct target_request *write, request_step_t *released)
{
	send_to_arbiter(write, end_claim, released);
}

/* Whatever claim the table shows now was granted later, and its drain has yet to get here. */
static void write_may_go(struct target_request *write)
{
	struct target_queue *queue = write->queue;
	struct target_thread *thread = queue->thread;

	namespace_put(&write->errand.held->namespace, thread);
	thread->write_past_locks = write;
	io_execute_again(write);
	thread->write_past_locks = NULL;
	queue_drop_reference(queue);
}

bool range_lock_blocks(struct target_request *write)
{
	struct target_thread *thread = write->queue->thread;

	if (thread->write_past_locks == write) {
		thread->write_past_locks = NULL;
		return false;
	}
	if (!meets_a_claim(table_of(namespace_state(write->namespace)), write))
		return false;
	queue_take_reference(write->queue);
	queue_at_arbiter(write, write_may_go);
	return true;
}
