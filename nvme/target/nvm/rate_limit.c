/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each limit is a virtual clock that all workers advance with one compare-and-swap. A command of N
 * bytes reserves N / rate seconds, and may start when that time does. The last BURST of the past
 * may still be reserved, which makes up for workers that wake late.
 *
 * Commands that must wait form FIFOs: one for each queue, namespace and direction. A FIFO reserves
 * one QUANTUM at a time, and the next only when that has started. So the FIFOs are served in turn
 * whichever workers they are on, and a deep queue cannot crowd a shallow one out. The oldest
 * command is the head of its FIFO, and the others are in a ring with it.
 */
#include "nvme/target/nvm/rate_limit.h"

#include "nvme/support/clock.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/thread.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/nvm/copy.h"
#include "nvme/target/nvm/dispatch.h"

#define BURST (10 * MILLISECOND)
#define QUANTUM (4 * MILLISECOND) /* longer than a timer is late */

/*
 * A worker is not told of new limits, nor that a waiting command has lost its access. It checks at
 * least this often.
 */
#define LONGEST_SLEEP (50 * MILLISECOND)

void rate_limit_apply(struct namespace_state *state)
{
	struct rate_limiter *limiter = &state->rate_limiter;
	bool is_limited = false;

	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		uint64_t rate = state->namespace.bdev->rate_limits[kind];

		atomic_store(&limiter->rates[kind], kind == BDEV_LIMIT_IOS ? rate : rate * MIB);
		atomic_store(&limiter->reserved_until[kind], 0);
		is_limited |= rate != 0;
	}
	atomic_fetch_add(&limiter->generation, 1);
	namespace_set_flag(state, NS_RATE_LIMITED, is_limited);
}

/* Reserving time. */

static uint64_t now_on(const struct target_thread *thread)
{
	return *thread->clock.pass_time;
}

/* NULL if the request's namespace is gone. */
static struct rate_limiter *limiter_of(const struct target_request *request)
{
	struct namespace_state *state = request_find_namespace(request);

	return state ? &state->rate_limiter : NULL;
}

static void measure(struct target_request *request)
{
	struct rate_slot *slot = &request->rate_slot;
	uint8_t opcode = request->sqe.opcode;
	uint32_t bytes = request->length;
	bool does_both = opcode == nvme_cmd_copy || is_first_half(&request->sqe);

	if (opcode == nvme_cmd_copy)
		bytes = copy_block_count(&request->sqe, request->data) *
			request->namespace->bdev->block_size;
	slot->bytes_read =
		does_both || opcode == nvme_cmd_read || opcode == nvme_cmd_compare ? bytes : 0;
	slot->bytes_written = does_both || opcode == nvme_cmd_write ? bytes : 0;
}

static uint64_t duration_in(struct rate_limiter *limiter, enum bdev_limit kind,
			    const struct rate_slot *slot)
{
	uint64_t rate = atomic_load_explicit(&limiter->rates[kind], memory_order_relaxed);
	const uint64_t units[BDEV_LIMIT_COUNT] = {
		[BDEV_LIMIT_IOS] = 1,
		[BDEV_LIMIT_MIB] = (uint64_t)slot->bytes_read + slot->bytes_written,
		[BDEV_LIMIT_READ_MIB] = slot->bytes_read,
		[BDEV_LIMIT_WRITE_MIB] = slot->bytes_written,
	};

	return rate && units[kind] ? (units[kind] * SECOND - 1) / rate + 1 : 0;
}

/* Sets when the request is due. Returns the longest time that it took under any limit. */
static uint64_t reserve(struct rate_limiter *limiter, struct rate_slot *slot, uint64_t now)
{
	uint64_t earliest = now - MIN(now, BURST), longest = 0;

	slot->generation = atomic_load(&limiter->generation);
	slot->due = 0;
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		uint64_t duration = duration_in(limiter, kind, slot), end;

		if (!duration)
			continue;
		end = atomic_load_explicit(&limiter->reserved_until[kind], memory_order_relaxed);
		while (!atomic_compare_exchange_weak(&limiter->reserved_until[kind], &end,
						     MAX(end, earliest) + duration))
			continue;
		slot->due = MAX(slot->due, end);
		longest = MAX(longest, duration);
	}
	return longest;
}

static bool has_reserved(struct rate_limiter *limiter, const struct rate_slot *slot)
{
	return slot->due != NEVER && slot->generation == atomic_load(&limiter->generation);
}

/* Without this, a host that keeps giving up and reconnecting would reserve ever further ahead. */
static void give_time_back(struct rate_limiter *limiter, const struct rate_slot *slot)
{
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		uint64_t duration = duration_in(limiter, kind, slot);
		uint64_t end = atomic_load(&limiter->reserved_until[kind]);

		while (!atomic_compare_exchange_weak(&limiter->reserved_until[kind], &end,
						     end - MIN(end, duration)))
			continue;
	}
}

/* The FIFOs. */

static struct target_request *next_in_fifo(const struct target_request *request)
{
	return container_of(request->wait.in_list.next, struct target_request, wait.in_list);
}

static struct target_request *find_fifo(const struct target_request *request)
{
	list_for_each(struct target_request, head, &request->queue->rate_fifos,
		      rate_slot.in_rate_fifos) {
		if (head->generation == request->generation &&
		    !head->rate_slot.bytes_written == !request->rate_slot.bytes_written)
			return head;
	}
	return NULL;
}

/* If it was the head, the next takes its place in the queue's list of FIFOs. */
static void leave_fifo(struct target_request *request)
{
	if (list_is_linked(&request->rate_slot.in_rate_fifos) &&
	    list_is_linked(&request->wait.in_list))
		list_append(&request->rate_slot.in_rate_fifos,
			    &next_in_fifo(request)->rate_slot.in_rate_fifos);
	list_remove(&request->rate_slot.in_rate_fifos);
	list_remove(&request->wait.in_list);
}

static void reserve_quantum(struct rate_limiter *limiter, struct target_request *head, uint64_t now)
{
	struct target_request *request = head;
	uint64_t reserved = 0;

	do {
		reserved += reserve(limiter, &request->rate_slot, now);
		request = next_in_fifo(request);
	} while (reserved < QUANTUM && request != head);
}

/* When the head of the FIFO may go. */
static uint64_t fifo_due(struct target_request *head, uint64_t now)
{
	struct rate_limiter *limiter = limiter_of(head);

	if (!limiter)
		return 0; /* at once, so that it fails */
	if (!has_reserved(limiter, &head->rate_slot))
		reserve_quantum(limiter, head, now);
	return head->rate_slot.due;
}

static void review_by(struct target_queue *queue, uint64_t deadline)
{
	queue_review_by(queue, MIN(deadline, now_on(queue->thread) + LONGEST_SLEEP));
}

/* Flush and the reservation commands move no blocks. */
static bool is_exempt(const struct target_request *request)
{
	uint8_t opcode = request->sqe.opcode;

	return opcode != nvme_cmd_read && opcode != nvme_cmd_compare &&
	       !(io_command_effects(opcode) & NVME_CMD_EFFECTS_LBCC);
}

/* The first half of a fused pair waits for the pair. A second half is deferred while it is. */
static const struct wait_reason behind_first_half = {
	.description = "half of a fused Compare and Write is waiting for a rate limit",
	.cancel = request_resume,
	.precedes_execution = true,
	.is_for_partner = true,
	.cause = WAIT_RATE_LIMIT,
};

static void release(struct target_request *request, nvme_status_t status)
{
	struct target_request *second =
		is_first_half(&request->sqe) ? request->fused.partner : NULL;
	bool releases_second = second && second->wait.reason == &behind_first_half;

	leave_fifo(request);
	request->is_rate_limited = false;
	request_resume(request, status);
	if (releases_second) {
		second->is_rate_limited = false;
		request_resume(second, status ? NVME_SC_FUSED_FAIL : NVME_SC_SUCCESS);
	}
}

void rate_limit_give_back(const struct target_request *request)
{
	struct rate_limiter *limiter = limiter_of(request);

	if (limiter && has_reserved(limiter, &request->rate_slot))
		give_time_back(limiter, &request->rate_slot);
}

static void cancel(struct target_request *request, nvme_status_t status)
{
	rate_limit_give_back(request);
	release(request, status);
}

#define DESCRIPTION "a command is waiting for a rate limit"

static const struct wait_reason deferred = {DESCRIPTION, cancel, .precedes_execution = true,
					    .cause = WAIT_RATE_LIMIT};
static const struct wait_reason executing = {DESCRIPTION, cancel, .cause = WAIT_RATE_LIMIT};

bool rate_limit_holds(const struct target_request *request)
{
	return request->wait.reason == &deferred || request->wait.reason == &executing;
}

static bool wait_for_slot(struct target_request *request, const struct wait_reason *reason,
			  request_resume_t *resume)
{
	struct target_queue *queue = request->queue;
	uint64_t now = now_on(queue->thread);

	request->is_rate_limited = false;
	if (is_exempt(request))
		return false;
	measure(request);
	request->rate_slot.due = NEVER;
	list_init(&request->rate_slot.in_rate_fifos);
	list_init(&request->wait.in_list);

	struct target_request *head = find_fifo(request);

	if (!head) {
		if (fifo_due(request, now) <= now)
			return false;
		list_append(&queue->rate_fifos, &request->rate_slot.in_rate_fifos);
		review_by(queue, request->rate_slot.due);
	}
	request->is_rate_limited = true;
	request_wait(request, reason, head ? &head->wait.in_list : NULL, resume);
	return true;
}

bool rate_limit_blocks(struct target_request *request, request_resume_t *resume)
{
	return wait_for_slot(request, &executing, resume);
}

static bool defer_second_half(struct target_request *second, request_resume_t *resume)
{
	const struct target_request *first = second->fused.partner;

	if (!first || first->wait.reason != &deferred)
		return false;
	request_wait(second, &behind_first_half, NULL, resume);
	return true;
}

bool rate_limit_defer(struct target_request *request, request_resume_t *resume)
{
	if (is_second_half(&request->sqe))
		return defer_second_half(request, resume);
	/* What a Copy costs is in its data. One that is wrong fails when it runs. */
	if (io_check(request) || (request->sqe.opcode == nvme_cmd_copy &&
				  (!request->data || copy_check_ranges(request))))
		return false;
	return wait_for_slot(request, &deferred, resume);
}

/* Takes one command at a time, since releasing one can change any of the FIFOs. */
void rate_limit_review(struct target_queue *queue)
{
	uint64_t now = now_on(queue->thread);
	struct list unserved;

	list_init(&unserved);
	list_move_all(&unserved, &queue->rate_fifos);
	while (!list_is_empty(&unserved)) {
		struct target_request *head =
			list_first(&unserved, struct target_request, rate_slot.in_rate_fifos);
		nvme_status_t refusal = io_check(head);

		/*
		 * Fail it now: its host may have another path to try, and others can use its time.
		 */
		if (refusal) {
			cancel(head, refusal);
			continue;
		}
		if (fifo_due(head, now) <= now) {
			release(head, NVME_SC_SUCCESS);
			continue;
		}
		list_remove(&head->rate_slot.in_rate_fifos);
		list_append(&queue->rate_fifos, &head->rate_slot.in_rate_fifos);
		review_by(queue, head->rate_slot.due);
	}
}
