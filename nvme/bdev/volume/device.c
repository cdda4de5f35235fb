/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/device.h"

#include "nvme/bdev/core/dma.h"

#include <errno.h>
#include <inttypes.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>

#define READ_SIZE (256 * KIB)

struct io_batch {
	struct message message;
	struct bdev_thread *thread;
	struct bdev *base;
	unsigned count, unfinished;
	sem_t done;
	struct batch_io {
		struct bdev_io io;
		struct io_batch *batch;
	} ios[DEVICE_MAX_RANGES];
};

static _Thread_local void (*wait_step)(void *context);
static _Thread_local void *wait_context;

void volume_wait_by(void (*step)(void *context), void *context)
{
	wait_step = step;
	wait_context = context;
}

void blocking_wait(sem_t *done)
{
	while (wait_step ? sem_trywait(done) : sem_wait(done)) {
		if (wait_step)
			wait_step(wait_context);
	}
}

const char *base_status_text(nvme_status_t status)
{
	return nvme_status_to_string(status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK), false);
}

int base_device_open(struct base_device *device, struct bdev_set *set, struct bdev *base,
		     struct error *error)
{
	*device = (struct base_device){.set = set, .base = base, .buffer_size = MIB};
	for (; device->buffer_size >= VOLUME_CLUSTER_SIZE; device->buffer_size /= 2) {
		device->buffer = bdev_dma_alloc(set, device->buffer_size, error);
		if (device->buffer)
			return 0;
	}
	return error->code;
}

void base_device_close(struct base_device *device)
{
	bdev_dma_free(device->set, device->buffer);
}

static void announce_batch(struct message *message)
{
	sem_post(&container_of(message, struct io_batch, message)->done);
}

/* The caller may close the base at once, so it is told only in the worker's next poll. */
static void end_io(struct bdev_io *io)
{
	struct io_batch *batch = container_of(io, struct batch_io, io)->batch;

	if (--batch->unfinished == 0)
		mailbox_post(&batch->thread->mailbox, &batch->message, announce_batch);
}

static void start_batch(struct message *message)
{
	struct io_batch *batch = container_of(message, struct io_batch, message);

	for (unsigned i = 0; i < batch->count; i++)
		bdev_submit(batch->thread, batch->base, &batch->ios[i].io);
}

int base_device_run(const struct base_device *device, enum bdev_operation operation,
		    const struct base_range *ranges, unsigned count, struct error *error)
{
	static const char *const verbs[] = {[BDEV_READ] = "read",
					    [BDEV_WRITE] = "write",
					    [BDEV_FLUSH] = "flush",
					    [BDEV_WRITE_ZEROES] = "zero",
					    [BDEV_DEALLOCATE] = "deallocate"};
	struct io_batch batch = {.thread = bdev_set_thread(device->set, 0),
				 .base = device->base,
				 .count = count,
				 .unfinished = count};

	if (!count)
		return 0;
	for (unsigned i = 0; i < count; i++) {
		base_io_prepare(&batch.ios[i].io, device->base, operation, ranges[i].offset,
				ranges[i].size, ranges[i].buffer);
		batch.ios[i].io.done = end_io;
		batch.ios[i].batch = &batch;
	}
	sem_init(&batch.done, 0, 0);
	mailbox_post(&batch.thread->mailbox, &batch.message, start_batch);
	blocking_wait(&batch.done);
	sem_destroy(&batch.done);
	for (unsigned i = 0; i < count; i++) {
		if (batch.ios[i].io.status)
			return error_set(error, -EIO, "cannot %s it at byte %" PRIu64 ": %s",
					 verbs[operation], ranges[i].offset,
					 base_status_text(batch.ios[i].io.status));
	}
	return 0;
}

int base_device_read(const struct base_device *device, uint64_t offset, size_t size,
		     struct error *error)
{
	struct base_range ranges[DEVICE_MAX_RANGES];
	unsigned count = 0;

	assert(size <= device->buffer_size);
	for (size_t at = 0; at < size; at += READ_SIZE)
		ranges[count++] = (struct base_range){offset + at, MIN(size - at, READ_SIZE),
						      device->buffer + at};
	return base_device_run(device, BDEV_READ, ranges, count, error);
}

int base_device_wipe(const struct base_device *device, uint64_t offset, uint64_t size,
		     struct error *error)
{
	memset(device->buffer, 0, MIN(size, device->buffer_size));
	for (uint64_t at = 0; at < size; at += device->buffer_size) {
		struct base_range range = {offset + at, MIN(size - at, device->buffer_size),
					   device->buffer};

		if (base_device_run(device, BDEV_WRITE, &range, 1, error) < 0)
			return error->code;
	}
	return base_device_run(device, BDEV_FLUSH, &(struct base_range){0}, 1, error);
}
