/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/ring.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>

struct ring {
	struct io_uring uring;
	int fd;
};

struct ring *ring_open(const struct device *device, uint32_t depth, struct error *error)
{
	struct ring *ring = calloc(1, sizeof(*ring));
	int failed = ring ? io_uring_queue_init(depth, &ring->uring, 0) : -ENOMEM;

	if (!ring || failed) {
		error_set(error, failed,
			  "cannot set up io_uring: %s; lower -q, or see whether this system or "
			  "container forbids it",
			  strerror(-failed));
		free(ring);
		return NULL;
	}
	ring->fd = device->fd;
	return ring;
}

void ring_close(struct ring *ring)
{
	io_uring_queue_exit(&ring->uring);
	free(ring);
}

void ring_submit(struct ring *ring, struct nvmfx_io *io)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);

	io_uring_prep_rw(io->opcode == nvme_cmd_read ? IORING_OP_READ : IORING_OP_WRITE, entry,
			 ring->fd, io->buffer, io->length, io->lba * io->ns->block_size);
	io_uring_sqe_set_data(entry, io);
}

int ring_flush(struct ring *ring, struct error *error)
{
	int result = io_uring_sq_ready(&ring->uring) ? io_uring_submit(&ring->uring) : 0;

	/* What the kernel cannot take now stays queued for the next flush. */
	if (result >= 0 || result == -EAGAIN || result == -EBUSY || result == -EINTR)
		return 0;
	return error_set(error, result, "cannot submit to io_uring: %s", strerror(-result));
}

struct nvmfx_io *ring_reap(struct ring *ring)
{
	struct io_uring_cqe *completion;

	if (io_uring_peek_cqe(&ring->uring, &completion))
		return NULL;

	struct nvmfx_io *io = io_uring_cqe_get_data(completion);

	io->status = completion->res == (int)io->length ? NVME_SC_SUCCESS : NVME_SC_INTERNAL;
	io->result = MAX(-completion->res, 0);
	io_uring_cqe_seen(&ring->uring, completion);
	return io;
}

struct pollfd ring_pollfd(const struct ring *ring)
{
	return (struct pollfd){.fd = ring->uring.ring_fd, .events = POLLIN};
}
