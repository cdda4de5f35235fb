/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/piece.h"

#include <errno.h>

#define BATCH_PIECES 16

struct piece_batch {
	struct volume *volume;
	struct home_call *call;
	unsigned count, unfinished;
	nvme_status_t status;
	struct batch_piece {
		struct piece piece;
		struct piece_batch *batch;
	} pieces[BATCH_PIECES];
};

static void end_piece(struct piece *piece)
{
	struct piece_batch *batch = container_of(piece, struct batch_piece, piece)->batch;

	batch->status = batch->status ?: piece->status;
	if (--batch->unfinished == 0)
		home_wake(batch->call->store, &batch->call->waiter, NVME_SC_SUCCESS);
}

static void start_batch(struct home_call *call)
{
	struct piece_batch *batch = call->argument;

	batch->call = call;
	batch->unfinished = batch->count;
	for (unsigned i = 0; i < batch->count; i++)
		piece_start(&batch->pieces[i].piece);
}

static struct piece *add_piece(struct piece_batch *batch, enum piece_kind kind, uint32_t index)
{
	struct batch_piece *added = &batch->pieces[batch->count++];

	*added = (struct batch_piece){
		{.volume = batch->volume, .kind = kind, .index = index, .done = end_piece}, batch};
	return &added->piece;
}

static int run_batch(struct piece_batch *batch, struct error *error)
{
	const char *name = batch->volume->disk.name;

	if (batch->count)
		home_call(batch->volume->store, start_batch, batch);
	batch->count = 0;
	if (batch->status == (NVME_SC_CAP_EXCEEDED | NVME_SC_DNR))
		return error_set(error, -ENOSPC,
				 "volume %s: its store is full; delete something, or grow it",
				 name);
	if (batch->status)
		return error_set(error, -EIO, "volume %s: I/O on bdev %s failed: %s", name,
				 batch->volume->store->base->name, base_status_text(batch->status));
	return 0;
}

static bool has_data(const struct map_leaf *leaf, uint32_t index, uint32_t count, unsigned granules)
{
	for (uint32_t i = 0; leaf && i < count; i++) {
		if (entry_present(leaf_get(leaf, index + i)) & granules)
			return true;
	}
	return false;
}

int volume_discard_tail(struct volume *volume, struct error *error)
{
	uint64_t end = (uint64_t)map_leaf_count(&volume->map) << LEAF_SHIFT;
	uint32_t start = volume->disk.size % CLUSTER_SIZE;
	struct piece_batch batch = {.volume = volume};

	for (uint64_t index = volume->disk.size >> CLUSTER_SHIFT; index < end; start = 0) {
		uint32_t count = start ? 1 : LEAF_ENTRIES - index % LEAF_ENTRIES;

		if (has_data(map_leaf_at(&volume->map, index >> LEAF_SHIFT), index, count,
			     granules_touched(start, CLUSTER_SIZE))) {
			struct piece *piece = add_piece(&batch, PIECE_CLEAR, index);

			piece->count = count;
			piece->start = start;
			piece->end = CLUSTER_SIZE;
		}
		index += count;
		if (batch.count == BATCH_PIECES && run_batch(&batch, error) < 0)
			return error->code;
	}
	return run_batch(&batch, error);
}

struct leaf_request {
	struct volume *volume;
	const struct volume *kept;
	uint32_t leaf_index;
};

static void unshare_leaf(struct home_call *call)
{
	const struct leaf_request *request = call->argument;

	home_call_end(call,
		      catalog_unshare_leaf(request->volume, request->kept, request->leaf_index));
}

static int copy_leaf(struct piece_batch *batch, const struct volume_map *keeper,
		     uint32_t leaf_index, const struct base_device *device, struct error *error)
{
	const struct volume_map *map = &batch->volume->map;

	for (uint32_t i = 0; i < LEAF_ENTRIES; i++) {
		uint32_t index = leaf_index << LEAF_SHIFT | i;
		uint64_t entry = map_get(map, index);

		if (!entry_is_shared(entry, map_get(map->parent, index)) ||
		    entry_is_shared(entry, map_get(keeper, index)))
			continue;

		uint8_t *buffer = device->buffer + cluster_offset(batch->count);
		struct piece *piece = add_piece(batch, PIECE_COPY, index);

		piece->keeper = keeper;
		piece->child.core.own_buffer = buffer;
		if (batch->count == MIN(BATCH_PIECES, device->buffer_size / CLUSTER_SIZE) &&
		    run_batch(batch, error) < 0)
			return error->code;
	}
	return 0;
}

int volume_unshare(struct volume *volume, const struct volume *kept, struct error *error)
{
	const struct volume_map *keeper = kept ? &kept->map : NULL, *parent = volume->map.parent;
	struct volume_store *store = volume->store;
	struct piece_batch batch = {.volume = volume};
	struct base_device device;
	int result = base_device_open(&device, store->stack.set, store->base, error);

	for (uint32_t i = 0; result == 0 && i < map_leaf_count(parent); i++) {
		if (map_leaf_at(parent, i) == map_leaf_at(keeper, i))
			continue;
		if (home_call(store, unshare_leaf, &(struct leaf_request){volume, kept, i}) < 0)
			result = error_set(error, -ENOMEM, "volume %s: out of memory",
					   volume->disk.name);
		else
			result = copy_leaf(&batch, keeper, i, &device, error);
	}
	result = result ?: run_batch(&batch, error);
	base_device_close(&device);
	return result;
}
