/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Halves are paired as they are prepared. Whichever has its data first is parked until the other
 * has too. Then the pair claims its blocks (see exclusion.h), is checked again, compares and
 * writes. From the claim on it counts as one write in a backend, which the second half stands for.
 *
 * The first half always completes first: SPDK's host tells the two completions apart by that.
 */
#include "nvme/target/fused.h"

#include "nvme/target/io.h"
#include "nvme/target/parking.h"
#include "nvme/target/range_lock.h"
#include "nvme/target/rate_limit.h"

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

static void wait_for_partner(struct target_request *half)
{
	half->half.waits = true;
	half->is_rate_limited = false;
	request_park(half, NULL);
}

void fused_stop_waiting(struct target_request *half)
{
	half->half.waits = false;
	request_unpark(half);
}

static void doom(struct target_request *half, nvme_status_t status)
{
	half->half.doom = half->half.doom ?: status;
}

static void settle(struct target_request *half, nvme_status_t status)
{
	if (half->queue->lone_half == half)
		half->queue->lone_half = NULL;
	half->half.is_settled = true;
	request_complete(half, status);
}

void fused_fail(struct target_request *half, nvme_status_t status)
{
	struct target_queue *queue = half->queue;
	struct target_request *partner = half->half.partner;

	if (!partner) {
		settle(half, status);
		return;
	}
	doom(half, status);
	doom(partner, queue->stopped ? NVME_SC_ABORT_QUEUE : NVME_SC_FUSED_FAIL);
	queue_take_reference(queue);
	if (partner->half.waits) {
		struct target_request *first = is_first_half(&half->sqe) ? half : partner;
		struct target_request *second = first == half ? partner : half;

		fused_stop_waiting(partner);
		settle(first, first->half.doom);
		settle(second, second->half.doom);
	} else if (is_second_half(&half->sqe) && !queue->stopped) {
		wait_for_partner(half);
	} else {
		partner->half.partner = NULL;
		settle(half, half->half.doom);
	}
	queue_drop_reference(queue);
}

static void orphan(struct target_request *first)
{
	doom(first, NVME_SC_FUSED_MISSING);
	if (!first->half.waits)
		return;
	fused_stop_waiting(first);
	settle(first, first->half.doom);
}

void fused_note_arrival(struct target_request *request)
{
	struct target_queue *queue = request->queue;
	struct target_request *first = queue->lone_half; /* NULL once it has failed */
	bool follows_first = queue->expects_second_half;

	request->half = (struct request_half){0};
	list_init(&request->parking.in_queue);
	queue->expects_second_half = is_first_half(&request->sqe);
	queue->lone_half = queue->expects_second_half ? request : NULL;
	if (!is_second_half(&request->sqe)) {
		if (first)
			orphan(first);
	} else if (first) {
		first->half.partner = request;
		request->half.partner = first;
	} else {
		doom(request, follows_first ? NVME_SC_FUSED_FAIL : NVME_SC_FUSED_MISSING);
	}
}

static bool names_same_blocks(const struct nvme_sqe *left, const struct nvme_sqe *right)
{
	return left->nsid == right->nsid && first_block_of(left) == first_block_of(right) &&
	       block_count_of(left) == block_count_of(right);
}

static nvme_status_t check_half(struct target_request *half)
{
	nvme_status_t status = half->half.doom ?: io_check(half);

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
	struct target_request *first = half->half.partner;
	nvme_status_t status;

	unfused.flags &= ~NVME_SQE_FUSE_MASK;
	if (!sqe_flags_are_valid(&unfused) ||
	    unfused.opcode != (is_first_half(&half->sqe) ? nvme_cmd_compare : nvme_cmd_write)) {
		status = REFUSED(NVME_SC_INVALID_FIELD);
	} else if (first && !names_same_blocks(&first->sqe, &half->sqe)) {
		status = REFUSED(NVME_SC_INVALID_FIELD);
		doom(first, status);
	} else {
		status = check_half(half);
	}
	doom(half, status);
	if (!status && first && first->is_rate_limited)
		half->is_rate_limited = true; /* so that it may follow */
	else if (!status && !first)
		gates_note_prepared(half); /* for the pair */
	return status;
}

bool fused_follow(struct target_request *second, request_resume_t *resume)
{
	const struct target_request *first = second->half.partner;

	second->half.follows =
		first && list_is_linked(&first->parking.in_queue) && first->parking.resume;
	if (second->half.follows)
		request_park(second, resume);
	return second->half.follows;
}

/* The pair holds a reference on its queue from here on. */

static void hold_pair(struct target_request *second)
{
	wait_for_partner(second->half.partner);
	write_hold_wait(second);
}

static void finish_run(struct target_request *second)
{
	struct target_request *first = second->half.partner;
	struct target_queue *queue = second->queue;

	settle(first, first->io.status);
	second->half.is_settled = true;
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
	struct target_request *second = first->half.partner;

	if (first->io.status) {
		second->io.status = NVME_SC_FUSED_FAIL;
		range_lock_release(second, finish_run);
		return;
	}
	io_set_up_transfer(second, true, written);
	io_to_backend(second);
}

/* Back to before the claim, where a failure is reported and a fence is waited for. */
static void start_again(struct target_request *second)
{
	struct target_queue *queue = second->queue;

	wait_for_partner(second->half.partner);
	io_execute_again(second);
	queue_drop_reference(queue);
}

static void claimed(struct target_request *second)
{
	struct target_request *first = second->half.partner;

	doom(first, check_half(first));
	if (!first->half.doom)
		doom(second, check_half(second));
	if (first->half.doom || second->half.doom || second->queue->stopped ||
	    write_hold_applies(second->queue)) {
		range_lock_release(second, start_again);
		return;
	}
	io_begin(second, true);
	compare_blocks(first, compared);
}

/* `half` has been checked, and its partner waits. */
static void run_pair(struct target_request *half)
{
	struct target_request *partner = half->half.partner;
	struct target_request *second = is_second_half(&half->sqe) ? half : partner;
	struct target_queue *queue = half->queue;

	queue_take_reference(queue);
	fused_stop_waiting(partner);
	second->namespace = half->namespace;
	if (write_hold_applies(queue)) {
		hold_pair(second);
	} else if (range_lock_acquire(second, claimed)) {
		return;
	} else {
		wait_for_partner(partner);
		fused_fail(half, NVME_SC_INTERNAL);
	}
	queue_drop_reference(queue);
}

void fused_execute(struct target_request *half)
{
	struct target_request *partner = half->half.partner;

	if (partner && partner->half.doom)
		doom(half, NVME_SC_FUSED_FAIL);

	nvme_status_t status = check_half(half);

	if (status)
		fused_fail(half, status);
	else if (half->is_rate_limited && is_first_half(&half->sqe) && rate_limit_holds(half, NULL))
		return;
	else if (partner && partner->half.waits)
		run_pair(half);
	else
		wait_for_partner(half);
}
