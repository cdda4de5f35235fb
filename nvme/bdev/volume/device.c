/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/device.h"

#include "nvme/bdev/core/dma.h"

#include <errno.h>
#include <inttypes.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>

#define READ_SIZE (128 * KIB)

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

static void post_batch(const struct base_device *device, struct io_batch *batch,
		       enum bdev_operation operation, const struct base_range *ranges,
		       unsigned count)
{
	batch->thread = bdev_set_thread(device->set, 0);
	batch->base = device->base;
	batch->count = batch->unfinished = count;
	for (unsigned i = 0; i < count; i++) {
		base_io_prepare(&batch->ios[i].io, device->base, operation, ranges[i].offset,
				ranges[i].size, ranges[i].buffer);
		batch->ios[i].io.done = end_io;
		batch->ios[i].batch = batch;
	}
	sem_init(&batch->done, 0, !count);
	if (count)
		mailbox_post(&batch->thread->mailbox, &batch->message, start_batch);
}

int io_batch_wait(struct io_batch *batch, struct error *error)
{
	static const char *const verbs[] = {[BDEV_READ] = "read",
					    [BDEV_WRITE] = "write",
					    [BDEV_FLUSH] = "flush",
					    [BDEV_WRITE_ZEROES] = "zero",
					    [BDEV_DEALLOCATE] = "deallocate"};

	blocking_wait(&batch->done);
	sem_destroy(&batch->done);
	for (unsigned i = 0; i < batch->count; i++) {
		const struct bdev_io *io = &batch->ios[i].io;

		if (io->status)
			return error_set(error, -EIO, "cannot %s it at byte %" PRIu64 ": %s",
					 verbs[io->operation], bdev_io_offset(io),
					 base_status_text(io->status));
	}
	return 0;
}

int base_device_run(const struct base_device *device, enum bdev_operation operation,
		    const struct base_range *ranges, unsigned count, struct error *error)
{
	struct io_batch batch;

	post_batch(device, &batch, operation, ranges, count);
	return io_batch_wait(&batch, error);
}

void base_device_start_read(const struct base_device *device, struct io_batch *batch,
			    struct base_range range)
{
	struct base_range parts[DEVICE_MAX_RANGES];
	unsigned count = 0;

	assert(range.size <= device->buffer_size);
	for (size_t at = 0; at < range.size; at += READ_SIZE)
		parts[count++] = (struct base_range){
			range.offset + at, MIN(range.size - at, READ_SIZE), range.buffer + at};
	post_batch(device, batch, BDEV_READ, parts, count);
}

int base_device_read(const struct base_device *device, uint64_t offset, size_t size,
		     struct error *error)
{
	struct io_batch batch;

	base_device_start_read(device, &batch, (struct base_range){offset, size, device->buffer});
	return io_batch_wait(&batch, error);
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
