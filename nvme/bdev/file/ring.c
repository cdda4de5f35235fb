/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ring has nothing that a hung file could use up. The kernel keeps the completions that do not
 * fit, and it may have as many threads as there are requests that block.
 */
#include "nvme/bdev/file/ring.h"

#include "nvme/bdev/file/steps.h"
#include "nvme/support/clock.h"

#include <errno.h>

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 2048
#define MAX_KERNEL_THREADS 16384
#define REAP_BUDGET 64
#define MAX_POLLED_WAIT MILLISECOND /* beside a longer one, waking up costs little */

static void prepare(struct file_ring *ring, struct bdev_io *io)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);
	bool may_chain = file_step_prepare(sqe, io);

	io_uring_sqe_set_data(sqe, io);
	ring->outstanding++;
	/* A hard link holds even if the first request fails. */
	if (may_chain && ring->chain_end && ring->chain_end->fd == sqe->fd)
		ring->chain_end->flags |= IOSQE_IO_HARDLINK;
	ring->chain_end = may_chain ? sqe : NULL;
}

void file_ring_issue(struct file_ring *ring, struct bdev_io *io)
{
	bdev_channel_start(ring->thread, &ring->channel);
	if (io_uring_sq_space_left(&ring->uring) && list_is_empty(&ring->channel.waiting))
		prepare(ring, io);
	else
		list_append(&ring->channel.waiting, &io->waiting);
}

void file_ring_await_message(struct file_ring *ring)
{
	bdev_channel_start(ring->thread, &ring->channel);
	ring->awaited++;
}

/*
 * Some kernels keep a worker's threads on its core while they may, where they take turns with its
 * polling. The setting belongs to the calling thread, which must first have entered the ring to
 * submit.
 */
static void move_threads_away(struct file_ring *ring)
{
	cpu_set_t own, others;

	ring->has_affinity = true;
	if (sched_getaffinity(0, sizeof(own), &own) < 0)
		return;
	CPU_AND(&own, &own, &ring->cores);
	CPU_XOR(&others, &ring->cores, &own);
	if (!CPU_COUNT(&others))
		return;
	io_uring_enter(ring->uring.ring_fd, 1, 0, 0, NULL);
	io_uring_register_iowq_aff(&ring->uring, sizeof(others), &others);
}

/* What the kernel does not take now stays in the queue for the next poll. */
static unsigned submit_batch(struct file_ring *ring)
{
	while (io_uring_sq_space_left(&ring->uring) && !list_is_empty(&ring->channel.waiting))
		prepare(ring, container_of(list_take_first(&ring->channel.waiting), struct bdev_io,
					   waiting));
	if (!io_uring_sq_ready(&ring->uring))
		return 0;
	if (unlikely(!ring->has_affinity))
		move_threads_away(ring);
	ring->chain_end = NULL;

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
		file_step_done(io, ring->thread->index, result);
	}
	return reaped;
}

/* While a completion is due the worker does not sleep, so the kernel need not signal it. */
static void expect_completion(struct file_ring *ring, bool is_due)
{
	if (is_due == ring->expects_completion)
		return;
	ring->expects_completion = is_due;
	io_uring_cq_eventfd_toggle(&ring->uring, !is_due);
	/* A full barrier: signals are on before ring_needs_polling() looks for completions. */
	if (!is_due)
		__atomic_fetch_or(ring->uring.cq.kflags, 0, __ATOMIC_SEQ_CST);
}

static unsigned ring_poll(struct bdev_channel *channel, uint64_t now)
{
	struct file_ring *ring = container_of(channel, struct file_ring, channel);
	unsigned submitted = submit_batch(ring), reaped = reap(ring), work = submitted + reaped;
	uint64_t wait = now - ring->last_activity;

	if (reaped && !submitted)
		ring->usual_wait = wait > MAX_POLLED_WAIT ? 0 : MAX(wait, ring->usual_wait / 8 * 7);
	if (work)
		ring->last_activity = now;
	expect_completion(ring,
			  ring->outstanding && now - ring->last_activity < 2 * ring->usual_wait);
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

	return ring->expects_completion || io_uring_sq_ready(&ring->uring) ||
	       io_uring_cq_ready(&ring->uring) || io_uring_cq_has_overflow(&ring->uring) ||
	       !list_is_empty(&ring->channel.waiting);
}

static int create_uring(struct file_ring *ring, unsigned flags)
{
	struct io_uring_params params = {.flags = IORING_SETUP_CQSIZE | flags,
					 .cq_entries = COMPLETION_ENTRIES};

	return io_uring_queue_init_params(SUBMISSION_ENTRIES, &ring->uring, &params);
}

int file_ring_start(struct file_ring *ring, struct bdev_thread *thread, bool is_polled)
{
	unsigned flags = is_polled ? IORING_SETUP_IOPOLL : 0;

	*ring = (struct file_ring){
		.channel = {.poll = ring_poll,
			    .needs_polling = is_polled ? NULL : ring_needs_polling},
		.thread = thread,
		.mailbox.wake_fd = thread->wake_fd,
	};
	bdev_channel_init(&ring->channel);
	sched_getaffinity(0, sizeof(ring->cores), &ring->cores);

	/* A completion need not interrupt a worker that polls. This needs Linux 5.19. */
	int result =
		create_uring(ring, flags | IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG);

	if (result == -EINVAL)
		result = create_uring(ring, flags);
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
