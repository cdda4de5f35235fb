/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/ordering/range_lock.h"

#include "nvme/support/cache_lines.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/ordering/write_drain.h"

#include <stdlib.h>

#define MAX_LOCKS 16
#define COUNT_BITS 8 /* a device has at most 2^54 blocks */

struct range_lock {
	struct write_drain drain;
	struct target_request *owner; /* NULL if the lock is free */
	const struct target_namespace *namespace;
};

/* Allocated at a namespace's first fused pair. Only the arbiter writes to it. */
struct range_locks {
	_Alignas(CACHE_LINE) _Atomic uint64_t ranges[MAX_LOCKS]; /* see pack_range(); 0 if free */
	struct range_lock locks[MAX_LOCKS];
	unsigned lock_count;
	struct list waiting; /* pairs and writes, oldest first */
};

static const struct wait_reason arbiter = {
	.description = "a write is waiting for the blocks of a fused Compare and Write",
};

static struct range_locks *table_of(struct namespace_state *state)
{
	return atomic_load_explicit(&state->range_locks, memory_order_acquire);
}

static uint64_t pack_range(const struct nvme_sqe *sqe)
{
	return first_block_of(sqe) << COUNT_BITS | block_count_of(sqe);
}

static bool deallocates_blocks(const struct target_request *request, uint64_t first, uint64_t count)
{
	const struct nvme_dsm_range *ranges = request->data;

	for (uint32_t i = 0; i < range_count_of(&request->sqe); i++) {
		if (ranges_overlap(ranges[i].slba, ranges[i].nlb, first, count))
			return request->sqe.cdw11 & NVME_DSMGMT_AD;
	}
	return false;
}

static bool modifies_blocks(const struct target_request *request, uint64_t first, uint64_t count)
{
	const struct nvme_sqe *sqe = &request->sqe;

	switch (sqe->opcode) {
	case nvme_cmd_write:
	case nvme_cmd_write_zeroes:
		return ranges_overlap(first_block_of(sqe), block_count_of(sqe), first, count);
	case nvme_cmd_copy:
		return ranges_overlap(first_block_of(sqe),
				      copy_block_count(&request->sqe, request->data), first, count);
	case nvme_cmd_dsm:
		return deallocates_blocks(request, first, count);
	default:
		return false;
	}
}

static bool modifies_range(const struct target_request *write, uint64_t range)
{
	return modifies_blocks(write, range >> COUNT_BITS, range & ((1 << COUNT_BITS) - 1));
}

static bool meets_a_lock(struct range_locks *table, const struct target_request *write)
{
	for (unsigned i = 0; i < MAX_LOCKS; i++) {
		/* Acquire: a lock that is seen to be gone has ended its write. */
		uint64_t range = atomic_load_explicit(&table->ranges[i], memory_order_acquire);

		if (range && modifies_range(write, range))
			return true;
	}
	return false;
}

/* Back on the request's worker. */

static void resume_released(struct message *message)
{
	struct target_request *request = request_of_message(message);

	namespace_release(&request->range_lock_namespace->namespace, request->queue->thread);
	request_resume(request, NVME_SC_SUCCESS);
}

/* Any lock that the table shows now was granted later, and its drain has yet to get here. */
static void resume_write(struct message *message)
{
	struct target_request *write = request_of_message(message);
	struct target_thread *thread = write->queue->thread;

	thread->write_past_locks = write;
	resume_released(message);
	thread->write_past_locks = NULL;
}

/* On the arbiter. */

/* Runs on each worker that the drain visits. */
static bool is_in_locked_range(const struct write_drain *drain, const struct target_request *write)
{
	const struct range_lock *lock = container_of(drain, struct range_lock, drain);

	return write->namespace == lock->namespace &&
	       modifies_range(write, pack_range(&lock->owner->sqe));
}

static void writes_drained(struct write_drain *drain)
{
	struct target_request *owner = container_of(drain, struct range_lock, drain)->owner;

	request_resume(owner, NVME_SC_SUCCESS);
}

static unsigned find_lock(const struct range_locks *table, const struct target_request *owner)
{
	unsigned i = 0;

	while (table->locks[i].owner != owner)
		i++;
	return i;
}

static void grant_lock(struct range_locks *table, struct target_request *request)
{
	struct namespace_state *state = request->range_lock_namespace;
	unsigned i = find_lock(table, NULL);

	table->locks[i] = (struct range_lock){
		.drain = {.concerns = is_in_locked_range,
			  .done = writes_drained,
			  .home = request->queue->thread->mailbox},
		.owner = request,
		.namespace = &state->namespace,
	};
	atomic_store_explicit(&table->ranges[i], pack_range(&request->sqe), memory_order_release);
	if (table->lock_count++ == 0)
		namespace_set_flag(state, NS_RANGE_LOCKED, true);
	write_drain_start(&table->locks[i].drain, request->queue->target);
}

static bool may_lock(struct range_locks *table, const struct target_request *request)
{
	if (table->lock_count == MAX_LOCKS || meets_a_lock(table, request))
		return false;
	list_for_each(struct target_request, older, &table->waiting, wait.in_list) {
		if (older == request)
			break;
		if (modifies_range(older, pack_range(&request->sqe)))
			return false;
	}
	return true;
}

static void consider(struct range_locks *table, struct target_request *request)
{
	bool wants_lock = is_second_half(&request->sqe);

	if (wants_lock ? !may_lock(table, request) : meets_a_lock(table, request))
		return;
	list_remove(&request->wait.in_list);
	if (wants_lock)
		grant_lock(table, request);
	else
		mailbox_post(request->queue->thread->mailbox, &request->wait.message, resume_write);
}

static void join_queue(struct message *message)
{
	struct target_request *request = request_of_message(message);
	struct range_locks *table = table_of(request->range_lock_namespace);

	list_append(&table->waiting, &request->wait.in_list);
	consider(table, request);
}

static void unlock(struct message *message)
{
	struct target_request *owner = request_of_message(message);
	struct range_locks *table = table_of(owner->range_lock_namespace);
	unsigned i = find_lock(table, owner);

	table->locks[i].owner = NULL;
	atomic_store_explicit(&table->ranges[i], 0, memory_order_release);
	if (--table->lock_count == 0)
		namespace_set_flag(owner->range_lock_namespace, NS_RANGE_LOCKED, false);
	list_for_each_safe(struct target_request, request, &table->waiting, wait.in_list)
		consider(table, request);
	/* This comes last, since the namespace may be freed once the message has been read. */
	mailbox_post(owner->queue->thread->mailbox, message, resume_released);
}

/* On the request's worker. */

static void ask_arbiter(struct target_request *request, void (*handle)(struct message *message),
			request_resume_t *resume)
{
	request_wait(request, &arbiter, NULL, resume);
	mailbox_post(request->queue->target->workers[0].mailbox, &request->wait.message, handle);
}

static void queue_at_arbiter(struct target_request *request, request_resume_t *resume)
{
	request->range_lock_namespace = namespace_state(request->namespace);
	namespace_hold(request->namespace, request->queue->thread);
	ask_arbiter(request, join_queue, resume);
}

static bool make_table(struct namespace_state *state)
{
	struct range_locks *table = cache_lines_alloc_zeroed(sizeof(*table)), *none = NULL;

	if (!table)
		return false;
	list_init(&table->waiting);
	if (!atomic_compare_exchange_strong(&state->range_locks, &none, table))
		free(table);
	return true;
}

bool range_lock_acquire(struct target_request *write, request_resume_t *granted)
{
	struct namespace_state *state = namespace_state(write->namespace);

	if (!table_of(state) && !make_table(state))
		return false;
	queue_at_arbiter(write, granted);
	return true;
}

void range_lock_release(struct target_request *write, request_resume_t *released)
{
	ask_arbiter(write, unlock, released);
}

bool range_lock_blocks(struct target_request *write, request_resume_t *resume)
{
	struct target_thread *thread = write->queue->thread;

	if (thread->write_past_locks == write) {
		thread->write_past_locks = NULL;
		return false;
	}
	if (!meets_a_lock(table_of(namespace_state(write->namespace)), write))
		return false;
	queue_at_arbiter(write, resume);
	return true;
}
