/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker's queue pair. Submitting only queues the I/O; a poll reaps, turns queued I/O into
 * commands and rings each doorbell at most once. There is one slot fewer than ring entries, so a
 * command with a slot always fits. Commands age by watchdog ticks, which costs no clock reading per
 * I/O.
 */
#include "nvme/bdev/pci/drive.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>

#define REAP_BUDGET 64
#define ISSUE_BUDGET 64
#define TICK SECOND
#define ABORT_AGE (DRIVE_IO_TIMEOUT / TICK + 1) /* the first tick may come at once */
#define RESET_AGE (2 * DRIVE_IO_TIMEOUT / TICK + 1)
#define MAX_RESETS_SURVIVED 2 /* a command may be what crashes the drive */
#define CID_MASK 0x7fff	      /* 0xffff is reserved */

static unsigned slot_count(const struct drive_queue *queue)
{
	return queue->rings.entries - 1;
}

static void push_command(struct drive_queue *queue, unsigned index)
{
	struct drive_slot *slot = &queue->slots[index];

	/* A late Abort, or a completion sent twice, must not hit the slot's next command. */
	slot->cid = (slot->cid + PCI_QUEUE_ENTRIES) & CID_MASK;
	slot->age = 0;
	drive_command_build(queue->drive, slot, &queue->memory->data[index],
			    pci_rings_push(&queue->rings));
}

static unsigned issue_waiting(struct drive_queue *queue)
{
	unsigned issued = 0;

	for (;
	     issued < ISSUE_BUDGET && queue->free_count && !list_is_empty(&queue->channel.waiting);
	     issued++) {
		struct bdev_io *io = list_first(&queue->channel.waiting, struct bdev_io, waiting);
		unsigned index = queue->free_slots[--queue->free_count];
		struct drive_slot *slot = &queue->slots[index];

		slot->io = io;
		slot->block_offset = io->progress;
		slot->block_count = drive_command_blocks(queue->drive, io);
		slot->resets_survived = 0;
		push_command(queue, index);
		io->parts_in_flight++;
		io->progress += slot->block_count;
		if (io->operation == BDEV_FLUSH || io->progress == io->block_count)
			list_remove(&io->waiting);
	}
	if (issued)
		pci_rings_submit(&queue->drive->pci, &queue->rings);
	return issued;
}

static struct unflushed_writes *unflushed_of(const struct bdev_io *io)
{
	return &container_of(io->bdev, struct drive_namespace, bdev)->unflushed;
}

static void finish_command(struct drive_queue *queue, unsigned index, nvme_status_t status)
{
	struct bdev_io *io = queue->slots[index].io;

	queue->slots[index].io = NULL;
	queue->free_slots[queue->free_count++] = index;
	if (unlikely(status) && !io->status) {
		io->status = status;
		list_remove(&io->waiting);
	}
	if (--io->parts_in_flight || list_is_linked(&io->waiting))
		return;
	if (likely(!io->status))
		unflushed_note_success(unflushed_of(io), io);
	io->done(io);
}

/* A status about the data goes to the host. Any other is about our command, so it is internal. */
static nvme_status_t status_for_host(const struct drive_queue *queue, nvme_status_t status)
{
	nvme_status_t code = status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK);

	log_warning("%s: a command failed: %s", queue->drive->pci.device->address,
		    nvme_status_to_string(code, false));
	if (code == NVME_SC_ABORT_REQ)
		return NVME_SC_INTERNAL;
	if (!bdev_status_concerns_data(code))
		code = NVME_SC_INTERNAL;
	return code | (status & NVME_SC_DNR);
}

static unsigned reap(struct drive_queue *queue)
{
	unsigned reaped = 0;
	struct nvme_cqe cqe;

	for (; reaped < REAP_BUDGET && pci_rings_pop(&queue->rings, &cqe); reaped++) {
		unsigned index = cqe.cid % PCI_QUEUE_ENTRIES;
		nvme_status_t status = nvme_cqe_status(&cqe);

		if (likely(queue->slots[index].io && queue->slots[index].cid == cqe.cid))
			finish_command(queue, index, status ? status_for_host(queue, status) : 0);
		else
			log_warning("%s: the drive completed command %#x, which it does not have",
				    queue->drive->pci.device->address, cqe.cid);
	}
	if (reaped)
		pci_rings_release(&queue->drive->pci, &queue->rings);
	return reaped;
}

static void watchdog_tick(struct drive_queue *queue)
{
	struct drive *drive = queue->drive;
	bool wants_abort = false;
	unsigned oldest = 0;

	for (unsigned i = 0; i < slot_count(queue); i++) {
		struct drive_slot *slot = &queue->slots[i];

		if (!slot->io)
			continue;
		if (slot->age < RESET_AGE && ++slot->age == ABORT_AGE) {
			queue->abort_requests[i] = DRIVE_ABORT_WANTED | slot->cid;
			wants_abort = true;
		}
		oldest = MAX(oldest, slot->age);
	}

	bool wants_reset =
		oldest == RESET_AGE || (oldest > 1 && !pci_controller_is_running(&drive->pci));

	if (wants_reset)
		drive->broken_epoch = queue->epoch;
	if (wants_reset || wants_abort)
		sem_post(&drive->wakeup);
}

/* Commands that timed out fail, so that the host decides. Others that are wanted are sent again. */
static unsigned resume_after_reset(struct drive_queue *queue)
{
	unsigned handled = bdev_channel_recheck(&queue->channel);

	pci_rings_rewind(&queue->rings);
	for (unsigned i = 0; i < slot_count(queue); i++) {
		struct drive_slot *slot = &queue->slots[i];

		if (!slot->io)
			continue;

		nvme_status_t status = bdev_io_recheck(slot->io);

		if (slot->age >= ABORT_AGE || slot->resets_survived++ == MAX_RESETS_SURVIVED)
			status = NVME_SC_INTERNAL;
		if (status)
			finish_command(queue, i, status);
		else
			push_command(queue, i);
		handled++;
	}
	if (queue->rings.tail)
		pci_rings_submit(&queue->drive->pci, &queue->rings);
	return handled;
}

static unsigned fail_everything(struct drive_queue *queue)
{
	nvme_status_t status = bdev_status_from_errno(ENODEV, BDEV_READ);
	unsigned failed = slot_count(queue) - queue->free_count;
	struct list to_fail;

	for (unsigned i = 0; i < slot_count(queue); i++) {
		if (queue->slots[i].io)
			finish_command(queue, i, status);
	}
	/* Moved to a list of their own, because `done` may submit again. */
	list_init(&to_fail);
	list_move_all(&to_fail, &queue->channel.waiting);
	list_for_each_safe(struct bdev_io, io, &to_fail, waiting) {
		list_remove(&io->waiting);
		bdev_io_complete(io, status);
		failed++;
	}
	return failed;
}

static unsigned run(struct drive_queue *queue, unsigned epoch, uint64_t now)
{
	unsigned work = 0;

	if (unlikely(epoch != queue->epoch)) {
		queue->epoch = epoch;
		work += resume_after_reset(queue);
	}
	work += reap(queue);
	if (unlikely(now >= queue->next_tick)) {
		queue->next_tick = now + TICK;
		watchdog_tick(queue);
		work += bdev_channel_recheck(&queue->channel);
	}
	return work + issue_waiting(queue);
}

/* Whether a pause waits for the queue's commands. They must have been sent since the last reset. */
static bool is_draining(const struct drive_queue *queue, unsigned epoch)
{
	return atomic_load_explicit(&queue->is_in_use, memory_order_relaxed) &&
	       epoch == queue->drive->draining_epoch && queue->epoch == epoch - 1 &&
	       queue->free_count < slot_count(queue);
}

static unsigned queue_poll(struct bdev_channel *channel, uint64_t now)
{
	struct drive_queue *queue = container_of(channel, struct drive_queue, channel);
	unsigned work = 0;

	/* Sequentially consistent: either we see the odd epoch, or the supervisor sees us. */
	if (!atomic_load_explicit(&queue->is_in_use, memory_order_relaxed) &&
	    queue->drive->epoch % 2 == 0)
		queue->is_in_use = true;

	unsigned epoch = queue->drive->epoch;
	bool usable =
		epoch % 2 == 0 && atomic_load_explicit(&queue->is_in_use, memory_order_relaxed);

	if (likely(usable))
		work = run(queue, epoch, now);
	else if (epoch == DRIVE_EPOCH_DEAD)
		work = fail_everything(queue);
	else if (is_draining(queue, epoch))
		return reap(queue);

	bool idle =
		queue->free_count == slot_count(queue) && list_is_empty(&queue->channel.waiting);

	if (idle)
		bdev_channel_stop(channel);
	if (idle || !usable)
		atomic_store_explicit(&queue->is_in_use, false, memory_order_release);
	return work;
}

void drive_queue_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct drive *drive = container_of(io->bdev, struct drive_namespace, bdev)->drive;
	struct drive_queue *queue = &drive->queues[thread->index];

	if (io->operation == BDEV_DEALLOCATE && !drive->max_deallocate) {
		bdev_io_complete(io, NVME_SC_SUCCESS); /* it is only a hint */
		return;
	}
	unflushed_note_start(unflushed_of(io), io);
	list_append(&queue->channel.waiting, &io->waiting);
	bdev_channel_start(thread, &queue->channel);
}

void drive_queue_init(struct drive *drive, unsigned index)
{
	struct drive_queue *queue = &drive->queues[index];

	*queue = (struct drive_queue){
		.channel.poll = queue_poll,
		.drive = drive,
		.memory = &drive->memory->queues[index],
	};
	bdev_channel_init(&queue->channel);
	pci_rings_locate(&drive->pci, &queue->rings, index + 1, queue->memory);
	for (unsigned i = slot_count(queue); i-- > 0;) {
		queue->slots[i].cid = i;
		queue->free_slots[queue->free_count++] = i;
	}
}
