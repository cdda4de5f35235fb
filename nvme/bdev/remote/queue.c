/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker's side of a remote controller. An I/O is in one slot at a time: the library splits reads
 * and writes, and long zeroing or deallocation goes step by step, as does what exceeds a bounce
 * buffer. `progress` counts the blocks that are done, and `step` the times that the current step
 * has been tried in vain.
 */
#include "nvme/bdev/remote/controller.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <nvme/ioctl.h>
#include <nvme/util.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define MAX_TRIES 6 /* a command may be what ends the connection */
#define MAX_COMMAND_BLOCKS 65536
#define SPIN_TIME (50 * MICROSECOND)
#define RECHECK_INTERVAL (100 * MILLISECOND) /* of waiting I/O; the supervisor wakes the worker */

static void prepare_transfer(struct remote_slot *slot, uint8_t opcode, void *buffer,
			     uint32_t most_bytes)
{
	const struct bdev_io *request = slot->request;

	slot->block_count = MIN(slot->block_count, most_bytes / request->bdev->block_size);
	slot->io = (struct nvmfx_io){
		.ns = &remote_namespace_of(request->bdev)->original.ns,
		.lba = request->first_block + request->progress,
		.opcode = opcode,
		.control = request->force_unit_access ? NVME_IO_FUA : 0,
		.length = slot->block_count * request->bdev->block_size,
		.buffer = buffer,
	};
}

static uint8_t *rest_of_data(const struct bdev_io *request)
{
	return (uint8_t *)request->buffer + request->progress * request->bdev->block_size;
}

static void prepare_data(const struct remote_queue *queue, struct remote_slot *slot, uint8_t opcode)
{
	uint8_t *bounce_buffers = queue->remote->bounce_buffers;

	if (likely(!bounce_buffers)) {
		prepare_transfer(slot, opcode, slot->request->buffer, UINT32_MAX);
		return;
	}

	size_t index = (size_t)queue->thread->index * REMOTE_DEPTH + (slot - queue->slots);

	prepare_transfer(slot, opcode, bounce_buffers + index * REMOTE_BOUNCE_SIZE,
			 REMOTE_BOUNCE_SIZE);
	if (opcode == nvme_cmd_write)
		memcpy(slot->io.buffer, rest_of_data(slot->request), slot->io.length);
}

static void prepare_command(struct remote_slot *slot, uint8_t opcode)
{
	slot->command =
		(struct nvme_sqe){.opcode = opcode, .nsid = slot->request->bdev->drive_nsid};
	slot->io = (struct nvmfx_io){.command = &slot->command};
}

static void prepare_zeroing(const struct remote *remote, struct remote_slot *slot)
{
	const struct bdev_io *request = slot->request;
	uint8_t features = remote_namespace_of(request->bdev)->original.deallocation_features;
	uint32_t most =
		MIN(remote->max_write_zeroes / request->bdev->block_size, MAX_COMMAND_BLOCKS);
	uint32_t control = request->force_unit_access ? NVME_IO_FUA : 0;
	uint64_t first = request->first_block + request->progress;

	if (!most || remote_namespace_of(request->bdev)->refuses_zeroing) {
		prepare_transfer(slot, nvme_cmd_write, remote->payloads->zeros, REMOTE_ZEROS_SIZE);
		return;
	}
	if (request->may_deallocate && features & NVME_NS_DLFEAT_WRITE_ZEROES)
		control |= NVME_IO_DEAC;
	prepare_command(slot, nvme_cmd_write_zeroes);
	slot->block_count = MIN(slot->block_count, most);
	slot->command.cdw10 = (uint32_t)first;
	slot->command.cdw11 = first >> 32;
	slot->command.cdw12 = control << 16 | (slot->block_count - 1);
}

static void prepare_deallocation(const struct remote_queue *queue, struct remote_slot *slot)
{
	struct nvme_dsm_range *range =
		&queue->remote->payloads->ranges[queue->thread->index][slot - queue->slots];

	prepare_command(slot, nvme_cmd_dsm);
	slot->block_count = MIN(slot->block_count, queue->remote->max_deallocate);
	slot->command.cdw11 = NVME_DSMGMT_AD;
	slot->io.buffer = range;
	slot->io.length = sizeof(*range);
	*range = (struct nvme_dsm_range){
		.nlb = slot->block_count,
		.slba = slot->request->first_block + slot->request->progress,
	};
}

static void issue(struct remote_queue *queue, struct bdev_io *request)
{
	struct remote_slot *slot = &queue->slots[queue->free_slots[--queue->free_count]];

	slot->request = request;
	slot->block_count = request->block_count - request->progress;
	switch (request->operation) {
	case BDEV_READ:
		prepare_data(queue, slot, nvme_cmd_read);
		break;
	case BDEV_WRITE:
		prepare_data(queue, slot, nvme_cmd_write);
		break;
	case BDEV_FLUSH:
		prepare_command(slot, nvme_cmd_flush);
		break;
	case BDEV_WRITE_ZEROES:
		prepare_zeroing(queue->remote, slot);
		break;
	case BDEV_DEALLOCATE:
		prepare_deallocation(queue, slot);
		break;
	case BDEV_SEEK_DATA:
		assert(!"this kind does not seek data");
		break;
	}
	nvmfx_queue_submit(queue->pair, &slot->io);
}

static struct bdev_io *take_waiting(struct remote_queue *queue)
{
	return container_of(list_take_first(&queue->channel.waiting), struct bdev_io, waiting);
}

/* This loop and the next are bounded, because `done` may submit again. */
static unsigned issue_waiting(struct remote_queue *queue)
{
	unsigned count = 0;

	for (; count < REMOTE_DEPTH && queue->free_count && !list_is_empty(&queue->channel.waiting);
	     count++) {
		struct bdev_io *request = take_waiting(queue);
		nvme_status_t status = bdev_io_recheck(request);

		if (unlikely(status))
			bdev_io_complete(request, status);
		else if (unlikely(!remote_namespace_of(request->bdev)->is_present))
			bdev_io_complete(request, NVME_SC_INTERNAL | NVME_SC_DNR);
		else if (unlikely(request->step == MAX_TRIES))
			bdev_io_complete(request, NVME_SC_INTERNAL);
		else
			issue(queue, request);
	}
	return count;
}

static unsigned fail_waiting(struct remote_queue *queue, nvme_status_t status)
{
	unsigned count = 0;

	for (; count < REMOTE_DEPTH && !list_is_empty(&queue->channel.waiting); count++)
		bdev_io_complete(take_waiting(queue), status);
	return count;
}

static struct bdev_io *free_slot(struct remote_queue *queue, struct remote_slot *slot)
{
	struct bdev_io *request = slot->request;

	slot->request = NULL;
	queue->free_slots[queue->free_count++] = slot - queue->slots;
	return request;
}

static void try_again(struct remote_queue *queue, struct bdev_io *request)
{
	request->step++;
	list_append(&queue->channel.waiting, &request->waiting);
}

/* Not a transition, which is worth another try. */
static bool is_ana_error(nvme_status_t code)
{
	return code == NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE) ||
	       code == NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_PERSISTENT_LOSS);
}

static void handle_failure(struct remote_queue *queue, struct bdev_io *request,
			   const struct nvmfx_io *io)
{
	nvme_status_t status = io->status, code = status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK);

	if (code == NVME_SC_INVALID_OPCODE && io->command &&
	    io->command->opcode == nvme_cmd_write_zeroes) {
		remote_namespace_of(request->bdev)->refuses_zeroing = true;
		try_again(queue, request);
		return;
	}
	log_warning("%s: a command failed: %s", queue->remote->label,
		    nvme_status_to_string(code, false));
	if (is_ana_error(code)) {
		remote_namespace_of(request->bdev)->is_inaccessible = true;
		bdev_report_reach(request->bdev);
		bdev_io_complete(request, NVME_SC_INTERNAL);
		return;
	}
	if (bdev_status_concerns_data(code))
		bdev_io_complete(request, code | (status & NVME_SC_DNR));
	else if (status & NVME_SC_DNR)
		bdev_io_complete(request, NVME_SC_INTERNAL | NVME_SC_DNR);
	else
		try_again(queue, request);
}

static void finish_step(struct remote_queue *queue, struct remote_slot *slot)
{
	struct bdev_io *request = free_slot(queue, slot);

	if (unlikely(slot->io.status != NVME_SC_SUCCESS)) {
		handle_failure(queue, request, &slot->io);
		return;
	}
	if (unlikely(queue->remote->bounce_buffers) && request->operation == BDEV_READ)
		memcpy(rest_of_data(request), slot->io.buffer, slot->io.length);
	request->progress += slot->block_count;
	request->step = 0;
	if (unlikely(request->progress != request->block_count)) {
		list_append(&queue->channel.waiting, &request->waiting);
		return;
	}
	unflushed_note_success(&remote_namespace_of(request->bdev)->unflushed, request);
	bdev_io_complete(request, NVME_SC_SUCCESS);
}

static bool holds_pair(const struct remote_queue *queue)
{
	return atomic_load_explicit(&queue->holder, memory_order_relaxed) == HELD_BY_WORKER;
}

static void borrow_pair(struct remote_queue *queue)
{
	enum remote_holder expected = HELD_BY_NOBODY;

	if (!queue->is_recalled)
		atomic_compare_exchange_strong(&queue->holder, &expected, HELD_BY_WORKER);
}

static void return_pair(struct remote_queue *queue)
{
	atomic_store_explicit(&queue->holder, HELD_BY_NOBODY, memory_order_release);
}

/* Requeues what is in flight. The pair still points at the slots, but will only be closed. */
static void abandon_pair(struct remote_queue *queue)
{
	for (struct remote_slot *slot = queue->slots; slot < queue->slots + REMOTE_DEPTH; slot++) {
		if (!slot->request)
			continue;

		struct bdev_io *request = free_slot(queue, slot);
		bool is_write = request->operation != BDEV_READ && request->operation != BDEV_FLUSH;

		if (is_write)
			queue->remote->has_unanswered_write = true;
		request->step++;
		list_append(is_write ? &queue->unanswered_writes : &queue->channel.waiting,
			    &request->waiting);
	}
	queue->is_recalled = true;
	return_pair(queue);
	eventfd_write(queue->remote->wakeup, 1);
}

static unsigned run(struct remote_queue *queue)
{
	if (unlikely(queue->is_recalled)) {
		abandon_pair(queue);
		return 1;
	}

	unsigned work = issue_waiting(queue);
	bool works = host_queue_advance(queue->pair);

	for (struct nvmfx_io *io; (io = nvmfx_queue_reap(queue->pair)); work++)
		finish_step(queue, container_of(io, struct remote_slot, io));
	if (unlikely(!works))
		abandon_pair(queue);
	return work;
}

/* Has the pair wake the worker once. The supervisor wakes it too, so that timeouts are noticed. */
static bool arm(const struct remote_queue *queue)
{
	struct pollfd waiter = nvmfx_queue_pollfd(queue->pair);
	struct epoll_event event = {.events = waiter.events | EPOLLONESHOT};
	int epoll_fd = queue->thread->epoll_fd;

	return epoll_ctl(epoll_fd, EPOLL_CTL_MOD, waiter.fd, &event) == 0 ||
	       epoll_ctl(epoll_fd, EPOLL_CTL_ADD, waiter.fd, &event) == 0;
}

/* What was in an abandoned pair may not end until the supervisor has closed that. */
static unsigned recheck_waiting(struct remote_queue *queue, uint64_t now)
{
	if (now < queue->next_recheck ||
	    (!holds_pair(queue) && queue->remote->state == REMOTE_CONNECTED))
		return 0;
	queue->next_recheck = now + RECHECK_INTERVAL;
	return bdev_channel_recheck(&queue->channel);
}

static unsigned queue_poll(struct bdev_channel *channel, uint64_t now)
{
	struct remote_queue *queue = container_of(channel, struct remote_queue, channel);
	nvme_status_t failure_status;
	unsigned work = 0;

	if (!holds_pair(queue))
		borrow_pair(queue);
	if (unlikely(!list_is_empty(&queue->unanswered_writes)) &&
	    !queue->remote->has_unanswered_write)
		list_move_all(&queue->channel.waiting, &queue->unanswered_writes);
	if (likely(holds_pair(queue)))
		work = run(queue);
	else if ((failure_status = queue->remote->failure_status))
		work = fail_waiting(queue, failure_status);
	work += recheck_waiting(queue, now);

	if (queue->free_count == REMOTE_DEPTH && list_is_empty(&queue->channel.waiting) &&
	    list_is_empty(&queue->unanswered_writes)) {
		bdev_channel_stop(channel);
		atomic_store_explicit(&queue->is_busy, false, memory_order_relaxed);
		if (holds_pair(queue))
			return_pair(queue);
		return work;
	}
	if (work)
		queue->last_work = now;
	queue->may_sleep =
		!holds_pair(queue) || (now - queue->last_work >= SPIN_TIME && arm(queue));
	return work;
}

static bool queue_needs_polling(const struct bdev_channel *channel)
{
	return !container_of(channel, struct remote_queue, channel)->may_sleep;
}

void remote_queue_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct remote_queue *queue = &remote_namespace_of(io->bdev)->remote->queues[thread->index];

	if (unlikely(io->operation == BDEV_DEALLOCATE && !io->bdev->can_deallocate)) {
		bdev_io_complete(io, NVME_SC_SUCCESS);
		return;
	}
	unflushed_note_start(&remote_namespace_of(io->bdev)->unflushed, io);
	list_append(&queue->channel.waiting, &io->waiting);
	queue->may_sleep = false;
	atomic_store_explicit(&queue->is_busy, true, memory_order_relaxed);
	bdev_channel_start(thread, &queue->channel);
}

void remote_queue_init(struct remote *remote, unsigned index)
{
	struct remote_queue *queue = &remote->queues[index];

	*queue = (struct remote_queue){
		.channel = {.poll = queue_poll, .needs_polling = queue_needs_polling},
		.remote = remote,
		.thread = bdev_set_thread(remote->set, index),
		.holder = HELD_BY_SUPERVISOR,
	};
	bdev_channel_init(&queue->channel);
	list_init(&queue->unanswered_writes);
	for (unsigned i = REMOTE_DEPTH; i-- > 0;)
		queue->free_slots[queue->free_count++] = i;
}
