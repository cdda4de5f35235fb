/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * When Linux or a device fails to write a cache back, it may drop the data and tell one caller,
 * once. Other syncs succeed, perhaps before that caller's worker has seen the failure, or while it
 * probes the storage. So each sync, and each write that includes one, is *pending* from its start
 * until any loss has been recorded, and a sync's success counts only when all that were pending at
 * its end are so no longer.
 *
 * A request is counted under the epoch in which it began. The epoch advances only when none is left
 * from the one before, so two advances outlast all that are pending, however many more begin.
 *
 * A worker runs one sync of a file at a time, which serves all that asked before it began.
 *
 * An I/O's `flush_epoch` is 0, or while it is pending, 1 more than the parity of its epoch. While
 * it is unconfirmed, `progress` is the epoch in which its sync ended.
 */
#include "nvme/bdev/file/sync.h"

#include "nvme/bdev/file/steps.h"
#include "nvme/support/log.h"

#include <errno.h>

/* `pending` holds a count for even epochs, one for odd epochs, and the epoch. */
#define COUNT_BITS 24
#define EPOCH_SHIFT (2 * COUNT_BITS)

static uint16_t epoch_of(uint64_t pending)
{
	return pending >> EPOCH_SHIFT;
}

static uint64_t one_in(unsigned epoch)
{
	return UINT64_C(1) << (epoch % 2 * COUNT_BITS);
}

static unsigned count_in(uint64_t pending, unsigned epoch)
{
	return pending / one_in(epoch) % (1U << COUNT_BITS);
}

/* Whether all that were pending in `epoch` have ended. */
static bool has_drained(struct file_syncs *syncs, uint16_t epoch)
{
	uint64_t seen = syncs->pending;

	while ((uint16_t)(epoch_of(seen) - epoch) < 2) {
		uint64_t advanced = seen + (UINT64_C(1) << EPOCH_SHIFT);

		if (count_in(seen, epoch_of(advanced)))
			return false;
		if (atomic_compare_exchange_weak(&syncs->pending, &seen, advanced))
			seen = advanced;
	}
	return true;
}

static void confirm(struct file_queue *queue);

static void handle_wakeup(struct message *message)
{
	struct file_queue *queue = container_of(message, struct file_queue, syncs.wakeup);

	queue->syncs.awaits_wakeup = false;
	confirm(queue);
}

static void wake_waiters(struct file_disk *disk)
{
	for (uint64_t waiters = atomic_exchange(&disk->syncs.waiters, 0); waiters;
	     waiters &= waiters - 1) {
		struct file_queue *queue = &disk->queues[__builtin_ctzll(waiters)];

		mailbox_post(&queue->ring->mailbox, &queue->syncs.wakeup, handle_wakeup);
	}
}

/* Nothing is confirmed until the message has come, so the file stays open for it. */
static void await_wakeup(struct file_queue *queue, struct file_disk *disk, uint16_t epoch)
{
	assert(queue->ring->thread->index < 64);
	queue->syncs.awaits_wakeup = true;
	file_ring_await_message(queue->ring);
	disk->syncs.waiters |= UINT64_C(1) << queue->ring->thread->index;
	if (has_drained(&disk->syncs, epoch))
		wake_waiters(disk);
}

static void confirm(struct file_queue *queue)
{
	while (!queue->syncs.awaits_wakeup && !list_is_empty(&queue->syncs.unconfirmed)) {
		struct bdev_io *io = list_first(&queue->syncs.unconfirmed, struct bdev_io, waiting);
		struct file_disk *disk = file_disk_of(io->bdev);

		if (has_drained(&disk->syncs, io->progress)) {
			list_remove(&io->waiting);
			file_step_synced(queue, io);
		} else {
			await_wakeup(queue, disk, io->progress);
		}
	}
}

void file_sync_begin_pending(struct bdev_io *io)
{
	struct file_syncs *syncs = &file_disk_of(io->bdev)->syncs;
	uint64_t seen = syncs->pending;

	if (io->flush_epoch)
		return;
	while (!atomic_compare_exchange_weak(&syncs->pending, &seen, seen + one_in(epoch_of(seen))))
		continue;
	io->flush_epoch = 1 + epoch_of(seen) % 2;
}

void file_sync_end_pending(struct bdev_io *io)
{
	struct file_disk *disk = file_disk_of(io->bdev);
	unsigned parity = io->flush_epoch - 1;

	if (!io->flush_epoch)
		return;
	io->flush_epoch = 0;
	if (count_in(atomic_fetch_sub(&disk->syncs.pending, one_in(parity)), parity) == 1 &&
	    disk->syncs.waiters)
		wake_waiters(disk);
}

void file_sync_record_loss(struct file_disk *disk, int code)
{
	int none = 0;

	disk->syncs.failures++;
	errno = code;
	if (atomic_compare_exchange_strong(&disk->syncs.error, &none, code))
		log_error("%s: cannot sync: %m; writes may be lost, so every Flush fails until the "
			  "file is opened again",
			  disk->bdev.source);
}

bool file_sync_join(struct file_queue *queue, struct bdev_io *io)
{
	if (queue->syncs.is_running) {
		list_append(&queue->syncs.next, &io->waiting);
		return false;
	}
	queue->syncs.is_running = true;
	return true;
}

struct bdev_io *file_sync_end(struct file_queue *queue, struct bdev_io *io, bool has_succeeded)
{
	struct file_sync_queue *syncs = &queue->syncs;

	/* After a failure the others stay in `served`, to share the next sync. */
	if (has_succeeded) {
		uint16_t epoch = epoch_of(file_disk_of(io->bdev)->syncs.pending);

		file_sync_end_pending(io);
		list_prepend(&syncs->served, &io->waiting);
		list_for_each(struct bdev_io, served, &syncs->served, waiting)
			served->progress = epoch;
		list_move_all(&syncs->unconfirmed, &syncs->served);
		confirm(queue);
	}
	list_move_all(&syncs->served, &syncs->next);
	syncs->is_running = !list_is_empty(&syncs->served);
	return syncs->is_running
		       ? container_of(list_take_first(&syncs->served), struct bdev_io, waiting)
		       : NULL;
}
