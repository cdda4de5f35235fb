/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two maps that have the same cluster at an index have the same data in the granules that both
 * have, so finding a difference reads no data. The home compares them, since deleting any other
 * snapshot may free their leaves.
 */
#include "nvme/bdev/volume/transfer/transfer.h"

#include "nvme/bdev/volume/store.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#define COMPARISON_BUDGET 16384 /* entries in one step of the home */
#define CLUSTER_GRANULES (CLUSTER_SIZE / GRANULE_SIZE)
#define IO_SIZE (128 * KIB)

struct comparison {
	const struct volume *snapshot, *base;
	uint64_t offset; /* how far it has come */
	uint64_t data_size, max_data;
	struct volume_batch *batch; /* NULL: it only counts */
};

static uint64_t size_of(const struct volume *volume)
{
	return volume ? volume->size : 0;
}

static const struct map_leaf *leaf_at(const struct volume *volume, uint64_t offset)
{
	if (offset >= size_of(volume))
		return NULL;
	return map_leaf_at(&volume->map, offset >> CLUSTER_SHIFT >> LEAF_SHIFT);
}

/* The granules of the cluster at `start` that lie before `limit`. */
static unsigned granules_before(uint64_t start, uint64_t limit)
{
	uint64_t size = limit > start ? MIN(limit - start, CLUSTER_SIZE) : 0;

	return (1U << (size >> GRANULE_SHIFT)) - 1;
}

static void add_granule(struct volume_batch *batch, uint64_t offset, bool is_zeros)
{
	struct volume_range *last = batch->count ? &batch->ranges[batch->count - 1] : NULL;

	if (last && last->is_zeros == is_zeros && last->offset + last->size == offset)
		last->size += GRANULE_SIZE;
	else
		batch->ranges[batch->count++] =
			(struct volume_range){offset, GRANULE_SIZE, is_zeros};
}

/* A shrinking may have left entries beyond a volume's size. */
static void compare_cluster(struct comparison *comparison)
{
	uint64_t start = comparison->offset & ~(CLUSTER_SIZE - 1);
	uint64_t new = leaf_get(leaf_at(comparison->snapshot, start), start >> CLUSTER_SHIFT);
	uint64_t old = leaf_get(leaf_at(comparison->base, start), start >> CLUSTER_SHIFT);
	unsigned has = entry_present(new);
	unsigned had = entry_present(old) & granules_before(start, size_of(comparison->base));
	unsigned changed = entry_cluster(new) == entry_cluster(old) ? has ^ had : has | had;

	changed &= granules_before(start, size_of(comparison->snapshot)) &
		   ~granules_before(start, comparison->offset);
	comparison->data_size += __builtin_popcount(changed & has) * GRANULE_SIZE;
	for (; comparison->batch && changed; changed &= changed - 1) {
		unsigned granule = __builtin_ctz(changed);

		add_granule(comparison->batch, start + granule * GRANULE_SIZE,
			    !(has >> granule & 1));
	}
	comparison->offset = start + CLUSTER_SIZE;
}

static bool has_ended(const struct comparison *comparison)
{
	const struct volume_batch *batch = comparison->batch;

	return comparison->offset >= size_of(comparison->snapshot) ||
	       (batch && (batch->count + CLUSTER_GRANULES > BATCH_MAX_RANGES ||
			  comparison->data_size + CLUSTER_SIZE > comparison->max_data));
}

static void compare_some(struct home_call *call)
{
	struct comparison *comparison = call->argument;

	for (unsigned i = 0; i < COMPARISON_BUDGET && !has_ended(comparison); i++) {
		const struct map_leaf *leaf = leaf_at(comparison->snapshot, comparison->offset);
		uint64_t leaf_end = align_up(comparison->offset + 1, cluster_offset(LEAF_ENTRIES));

		if (leaf == leaf_at(comparison->base, comparison->offset) &&
		    (!leaf || leaf_end <= size_of(comparison->base)))
			comparison->offset = leaf_end;
		else
			compare_cluster(comparison);
	}
	home_call_end(call, 0);
}

static void compare(struct comparison *comparison)
{
	while (!has_ended(comparison))
		home_call(comparison->snapshot->store, compare_some, comparison);
}

uint64_t volume_count_difference(struct volume *snapshot, struct volume *base)
{
	struct comparison comparison = {.snapshot = snapshot, .base = base};

	compare(&comparison);
	return comparison.data_size;
}

/* I/O that is gathered until the device's buffer is full. */
struct batch_io_list {
	struct base_device device;
	enum bdev_operation operation;
	int fd;
	uint64_t file_offset;
	size_t filled;
	unsigned count;
	struct base_range ranges[DEVICE_MAX_RANGES];
};

static int run_list(struct batch_io_list *list, struct error *error)
{
	uint8_t *buffer = list->device.buffer;
	off_t offset = (off_t)list->file_offset;
	ssize_t size = (ssize_t)list->filled;

	if (list->operation == BDEV_WRITE && pread(list->fd, buffer, size, offset) != size)
		return error_set(error, -EINVAL, "the buffer lacks some of the ranges' data");
	if (base_device_run(&list->device, list->operation, list->ranges, list->count, error) < 0)
		return error->code;
	if (list->operation == BDEV_READ && pwrite(list->fd, buffer, size, offset) != size)
		return error_set(error, -ENOMEM, "cannot fill the buffer; is memory short?");
	list->file_offset += list->filled;
	list->filled = list->count = 0;
	return 0;
}

static int add_to_list(struct batch_io_list *list, struct volume_range range, struct error *error)
{
	while (range.size) {
		struct base_range part = {.offset = range.offset, .size = range.size};

		if (!range.is_zeros) {
			part.size = MIN(MIN(range.size, IO_SIZE),
					list->device.buffer_size - list->filled);
			part.buffer = list->device.buffer + list->filled;
			list->filled += part.size;
		}
		list->ranges[list->count++] = part;
		range.offset += part.size;
		range.size -= part.size;
		if ((list->count == DEVICE_MAX_RANGES ||
		     list->filled == list->device.buffer_size) &&
		    run_list(list, error) < 0)
			return error->code;
	}
	return 0;
}

/* Does `operation` for the ranges that it suits. */
static int run_batch(struct volume *volume, const struct volume_batch *batch,
		     enum bdev_operation operation, int fd, struct error *error)
{
	struct batch_io_list list = {.operation = operation, .fd = fd};
	int result = base_device_open(&list.device, volume->store->stack.set, &volume->bdev, error);

	if (result < 0)
		return error_set(error, -EAGAIN, "other calls have all buffers; try again");
	for (unsigned i = 0; result == 0 && i < batch->count; i++) {
		if (batch->ranges[i].is_zeros == (operation == BDEV_WRITE_ZEROES))
			result = add_to_list(&list, batch->ranges[i], error);
	}
	result = result ?: run_list(&list, error);
	base_device_close(&list.device);
	return result;
}

int volume_read_difference(struct volume *snapshot, struct volume *base, struct volume_batch *batch,
			   uint64_t max_data, int fd, struct error *error)
{
	struct comparison comparison = {snapshot, base, batch->start, .batch = batch,
					.max_data =
						MAX(MIN(max_data, BATCH_MAX_DATA), CLUSTER_SIZE)};

	if (batch->start % GRANULE_SIZE || batch->start > snapshot->size)
		return error_set(error, -EINVAL, "byte %" PRIu64 " starts none of its granules",
				 batch->start);
	batch->count = 0;
	compare(&comparison);
	batch->end = MIN(comparison.offset, snapshot->size);
	batch->data_size = comparison.data_size;
	return run_batch(snapshot, batch, BDEV_READ, fd, error);
}

int volume_write_difference(struct volume *volume, const struct volume_batch *batch, int fd,
			    struct error *error)
{
	const struct base_device device = {.set = volume->store->stack.set, .base = &volume->bdev};
	struct volume_info info;

	volume_get_info(volume, &info);
	if (!info.is_unfinished)
		return error_set(error, -EPERM, "its import has finished");
	if (batch->end > info.size)
		return error_set(error, -EINVAL, "end lies beyond the volume");
	if (batch->start >= info.imported + CLUSTER_SIZE)
		return error_set(error, -ESTALE,
				 "its import has reached only byte %" PRIu64 "; start it again",
				 info.imported);
	if (run_batch(volume, batch, BDEV_WRITE_ZEROES, fd, error) < 0 ||
	    run_batch(volume, batch, BDEV_WRITE, fd, error) < 0 ||
	    base_device_run(&device, BDEV_FLUSH, &(struct base_range){0}, 1, error) < 0)
		return error->code;
	return volume_advance_import(volume, batch->end, error);
}
