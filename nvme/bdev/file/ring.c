/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ring has nothing that a hung file could use up. The kernel keeps the completions that do not
 * fit, and it may have as many threads as there are requests that block.
 */
#include "nvme/bdev/file/ring.h"

#include "nvme/bdev/file/steps.h"

#include <errno.h>

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 2048
#define MAX_KERNEL_THREADS 16384
#define REAP_BUDGET 64

static void prepare(struct file_ring *ring, struct bdev_io *io)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

	file_step_prepare(sqe, io);
	io_uring_sqe_set_data(sqe, io);
	ring->outstanding++;
}

void file_ring_issue(struct file_ring *ring, struct bdev_io *io)
{
	if (io_uring_sq_space_left(&ring->uring) && list_is_empty(&ring->channel.waiting))
		prepare(ring, io);
	else
		list_append(&ring->channel.waiting, &io->waiting);
}

/* What the kernel does not take now stays in the queue for the next poll. */
static unsigned submit_batch(struct file_ring *ring)
{
	while (io_uring_sq_space_left(&ring->uring) && !list_is_empty(&ring->channel.waiting))
		prepare(ring, container_of(list_take_first(&ring->channel.waiting), struct bdev_io,
					   waiting));
	if (!io_uring_sq_ready(&ring->uring))
		return 0;

	int submitted = io_uring_submit(&ring->uring);

	return MAX(submitted, 0);
}

static unsigned reap(struct file_ring *ring)
{
	struct io_uring_cqe *cqe;
	unsigned reaped = 0;

	for (; reaped < REAP_BUDGET && io_uring_peek_cqe(&ring->uring, &cqe) == 0; reaped++) {
		struct bdev_io *io = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&ring->uring, cqe);
		ring->outstanding--;
		file_step_done(io, ring->index, result);
	}
	return reaped;
}

static unsigned ring_poll(struct bdev_channel *channel, uint64_t now)
{
	struct file_ring *ring = container_of(channel, struct file_ring, channel);
	unsigned work = submit_batch(ring);

	(void)now;
	work += reap(ring);
	if (unlikely(ring->awaited)) {
		unsigned delivered = mailbox_deliver(&ring->mailbox);

		ring->awaited -= delivered;
		work += delivered;
	}
	if (!ring->outstanding && !ring->awaited && list_is_empty(&ring->channel.waiting))
		bdev_channel_stop(channel);
	return work;
}

static bool ring_needs_polling(const struct bdev_channel *channel)
{
	const struct file_ring *ring = container_of(channel, struct file_ring, channel);

	return io_uring_sq_ready(&ring->uring) || io_uring_cq_ready(&ring->uring) ||
	       io_uring_cq_has_overflow(&ring->uring) || !list_is_empty(&ring->channel.waiting);
}

int file_ring_start(struct file_ring *ring, const struct bdev_thread *thread)
{
	struct io_uring_params params = {.flags = IORING_SETUP_CQSIZE,
					 .cq_entries = COMPLETION_ENTRIES};

	*ring = (struct file_ring){
		.channel = {.poll = ring_poll, .needs_polling = ring_needs_polling},
		.index = thread->index,
		.mailbox.wake_fd = thread->wake_fd,
	};
	bdev_channel_init(&ring->channel);

	int result = io_uring_queue_init_params(SUBMISSION_ENTRIES, &ring->uring, &params);

	if (result < 0)
		return result;
	/* By default there are four for each core, which one file could take. */
	result = io_uring_register_iowq_max_workers(
		&ring->uring, (unsigned[]){MAX_KERNEL_THREADS, MAX_KERNEL_THREADS});
	if (result >= 0)
		result = io_uring_register_eventfd(&ring->uring, thread->wake_fd);
	if (result < 0)
		io_uring_queue_exit(&ring->uring);
	return result;
}

void file_ring_stop(struct file_ring *ring)
{
	ring->outstanding -= io_uring_sq_ready(&ring->uring);
	while (ring->outstanding) {
		struct io_uring_cqe *cqe;
		int result = io_uring_wait_cqe(&ring->uring, &cqe);

		if (result == -EINTR)
			continue;
		if (result < 0)
			break;
		io_uring_cqe_seen(&ring->uring, cqe);
		ring->outstanding--;
	}
	io_uring_queue_exit(&ring->uring);
}
