/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Halves are paired as they are prepared. Whichever has its data first waits until the other has
 * too. Then the pair locks its blocks (see ordering/range_lock.h), is checked again, compares and
 * writes. From then on it counts as one write in a backend, for which the second half stands.
 *
 * The first half always completes first: SPDK's host tells the two completions apart by that.
 */
#include "nvme/target/nvm/fused.h"

#include "nvme/target/core/command.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/nvm/backend.h"
#include "nvme/target/nvm/compare.h"
#include "nvme/target/nvm/dispatch.h"
#include "nvme/target/nvm/rate_limit.h"
#include "nvme/target/ordering/range_lock.h"
#include "nvme/target/ordering/write_hold.h"

#define MAX_BYTES (4 * KIB) /* or one block, if that is larger */

static uint32_t max_blocks(const struct bdev *bdev)
{
	return howmany(MAX_BYTES, bdev->block_size);
}

/* ACWU stays at one block. FUSES speaks for all namespaces, so a shared one clears it. */
void fused_describe_controller(const struct target_controller *controller, struct nvme_id_ctrl *id)
{
	for (const struct target_namespace *each = controller_next_namespace(controller, 0); each;
	     each = controller_next_namespace(controller, each->nsid)) {
		if (each->is_shared)
			return;
	}
	id->fuses = NVME_CTRL_FUSES_COMPARE_AND_WRITE;
}

void fused_describe_namespace(const struct target_namespace *namespace, struct nvme_id_ns *id)
{
	if (namespace->is_shared || max_blocks(namespace->bdev) == 1)
		return;
	id->nsfeat |= NVME_NS_FEAT_NATOMIC;
	id->nacwu = max_blocks(namespace->bdev) - 1;
}

static const struct wait_reason other_half = {
	.description = "half of a fused Compare and Write is waiting for the other",
	.cancel = request_resume,
	.is_for_partner = true,
};

static void wait_for_partner(struct target_request *half)
{
	half->is_rate_limited = false;
	request_wait(half, &other_half, NULL, fused_fail);
}

static bool waits_for_partner(const struct target_request *half)
{
	return half->wait.reason == &other_half;
}

/* The first failure counts. */
static void fail_later(struct target_request *half, nvme_status_t status)
{
	half->fused.pending_status = half->fused.pending_status ?: status;
}

static void complete_half(struct target_request *half, nvme_status_t status)
{
	if (half->queue->lone_half == half)
		half->queue->lone_half = NULL;
	request_complete(half, status);
}

void fused_fail(struct target_request *half, nvme_status_t status)
{
	struct target_queue *queue = half->queue;
	struct target_request *partner = half->fused.partner;

	if (!partner) {
		complete_half(half, status);
		return;
	}
	fail_later(half, status);
	fail_later(partner, queue->stopped ? NVME_SC_ABORT_QUEUE : NVME_SC_FUSED_FAIL);
	queue_take_reference(queue);
	if (waits_for_partner(partner)) {
		struct target_request *first = is_first_half(&half->sqe) ? half : partner;
		struct target_request *second = first == half ? partner : half;

		request_stop_waiting(partner);
		complete_half(first, first->fused.pending_status);
		complete_half(second, second->fused.pending_status);
	} else if (is_second_half(&half->sqe) && !queue->stopped) {
		wait_for_partner(half);
	} else {
		partner->fused.partner = NULL;
		complete_half(half, half->fused.pending_status);
	}
	queue_drop_reference(queue);
}

static void fail_unpaired(struct target_request *first)
{
	fail_later(first, NVME_SC_FUSED_MISSING);
	if (!waits_for_partner(first))
		return;
	request_stop_waiting(first);
	complete_half(first, first->fused.pending_status);
}

void fused_note_arrival(struct target_request *request)
{
	struct target_queue *queue = request->queue;
	struct target_request *first = queue->lone_half; /* NULL once it has failed */
	bool follows_first = queue->expects_second_half;

	if (!follows_first && !is_half(&request->sqe))
		return;
	request->fused = (struct fused_state){0};
	request->wait.reason = NULL; /* its partner looks at this */
	queue->expects_second_half = is_first_half(&request->sqe);
	queue->lone_half = queue->expects_second_half ? request : NULL;
	if (!is_second_half(&request->sqe)) {
		if (first)
			fail_unpaired(first);
	} else if (first) {
		first->fused.partner = request;
		request->fused.partner = first;
	} else {
		fail_later(request, follows_first ? NVME_SC_FUSED_FAIL : NVME_SC_FUSED_MISSING);
	}
}

static bool names_same_blocks(const struct nvme_sqe *left, const struct nvme_sqe *right)
{
	return left->nsid == right->nsid && first_block_of(left) == first_block_of(right) &&
	       block_count_of(left) == block_count_of(right);
}

static nvme_status_t check_half(struct target_request *half)
{
	nvme_status_t status = half->fused.pending_status ?: io_check(half);

	if (status)
		return status;
	if (half->namespace->is_shared)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (block_count_of(&half->sqe) > max_blocks(half->namespace->bdev))
		return REFUSED(NVME_SC_AWU_EXCEEDED);
	return NVME_SC_SUCCESS;
}

nvme_status_t fused_prepare(struct target_request *half)
{
	struct nvme_sqe unfused = half->sqe;
	struct target_request *first = half->fused.partner;
	nvme_status_t status;

	unfused.flags &= ~NVME_SQE_FUSE_MASK;
	if (!sqe_flags_are_valid(&unfused) ||
	    unfused.opcode != (is_first_half(&half->sqe) ? nvme_cmd_compare : nvme_cmd_write)) {
		status = REFUSED(NVME_SC_INVALID_FIELD);
	} else if (first && !names_same_blocks(&first->sqe, &half->sqe)) {
		status = REFUSED(NVME_SC_INVALID_FIELD);
		fail_later(first, status);
	} else {
		status = check_half(half);
	}
	fail_later(half, status);
	if (!status && first && first->is_rate_limited)
		half->is_rate_limited = true; /* so that it is deferred if the first is */
	else if (!status && !first)
		io_note_prepared(half); /* the first half stands for the pair */
	return status;
}

/* From here on, the pair holds a reference to its queue. */

static void hold_pair(struct target_request *second)
{
	wait_for_partner(second->fused.partner);
	write_hold_wait(second, io_resume);
}

static void finish_run(struct target_request *second, nvme_status_t status)
{
	struct target_request *first = second->fused.partner;
	struct target_queue *queue = second->queue;

	(void)status;
	complete_half(first, first->io.status);
	io_finish(second, true, second->io.status);
	queue_drop_reference(queue);
}

static void written(struct bdev_io *io)
{
	struct target_request *second = io_from_backend(io);

	if (!io->status)
		count_success(second, second->namespace, IO_WRITE, second->length);
	range_lock_release(second, finish_run);
}

static void compared(struct target_request *first)
{
	struct target_request *second = first->fused.partner;

	if (first->io.status) {
		second->io.status = NVME_SC_FUSED_FAIL;
		range_lock_release(second, finish_run);
		return;
	}
	io_set_up_transfer(second, true, written);
	io_to_backend(second);
}

/* Goes back to before the lock, where a failure is reported and a write hold is waited out. */
static void start_again(struct target_request *second, nvme_status_t status)
{
	struct target_queue *queue = second->queue;

	wait_for_partner(second->fused.partner);
	io_resume(second, status);
	queue_drop_reference(queue);
}

static void locked(struct target_request *second, nvme_status_t status)
{
	struct target_request *first = second->fused.partner;

	/* The second half has waited for the lock on behalf of both. */
	request_add_other_time(first, WAIT_ORDERING, *first->queue->thread->clock.pass_time);
	fail_later(first, status ?: check_half(first));
	if (!first->fused.pending_status)
		fail_later(second, check_half(second));
	if (first->fused.pending_status || second->fused.pending_status || second->queue->stopped ||
	    write_hold_applies(second->queue)) {
		range_lock_release(second, start_again);
		return;
	}
	io_begin(second, true);
	compare_blocks(first, compared);
}

/* Runs once both halves have their data. `half` has been checked, and its partner is waiting. */
static void run_pair(struct target_request *half)
{
	struct target_request *partner = half->fused.partner;
	struct target_request *second = is_second_half(&half->sqe) ? half : partner;
	struct target_queue *queue = half->queue;

	queue_take_reference(queue);
	request_stop_waiting(partner);
	second->namespace = half->namespace;
	if (write_hold_applies(queue)) {
		hold_pair(second);
	} else if (range_lock_acquire(second, locked)) {
		return;
	} else {
		wait_for_partner(partner);
		fused_fail(half, NVME_SC_INTERNAL);
	}
	queue_drop_reference(queue);
}

void fused_execute(struct target_request *half)
{
	struct target_request *partner = half->fused.partner;

	if (partner && partner->fused.pending_status)
		fail_later(half, NVME_SC_FUSED_FAIL);

	nvme_status_t status = check_half(half);

	if (status)
		fused_fail(half, status);
	else if (half->is_rate_limited && is_first_half(&half->sqe) &&
		 rate_limit_blocks(half, io_resume))
		return;
	else if (partner && waits_for_partner(partner))
		run_pair(half);
	else
		wait_for_partner(half);
}
