/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/load.h"

#include "nvme/bdev/volume/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* After the journal's end, this many blocks are searched for one that vouches for more. */
#define SEARCHED_BLOCKS 1024

/* Goes once around a range of the device, from some position in it. */
struct ring_reader {
	uint64_t start, size, position, left;
	struct base_range ahead;
	struct io_batch batch;
	bool is_reading;
};

struct loader {
	struct base_device device;
	struct volume_store *store;
	struct checkpoint_source source;
	struct ring_reader ring;

	uint8_t *blocks; /* the journal's, each without its padding */
	size_t size, capacity;
	uint64_t end, durable;

	struct base_range ranges[DEVICE_MAX_RANGES]; /* of data to verify */
	struct disk_record *records[DEVICE_MAX_RANGES];
	unsigned range_count;
	size_t buffer_used;
	uint64_t lost_writes;
};

int load_superblocks(const struct base_device *device, struct error *error)
{
	size_t size = MAX(SUPERBLOCK_COPIES * METADATA_BLOCK_SIZE, device->base->block_size);

	memset(device->buffer, 0, size);
	return base_device_read(device, 0, MIN(size, base_size(device->base)), error);
}

/* Starts on the ring's next part, in the half of the buffer that the caller no longer uses. */
static void read_ahead(struct loader *loader)
{
	struct ring_reader *ring = &loader->ring;
	size_t half = loader->device.buffer_size / 2;

	ring->ahead = (struct base_range){
		ring->start + ring->position,
		MIN(MIN(half, ring->left), ring->size - ring->position),
		loader->device.buffer + (ring->ahead.buffer == loader->device.buffer ? half : 0)};
	ring->position = (ring->position + ring->ahead.size) % ring->size;
	ring->left -= ring->ahead.size;
	ring->is_reading = true;
	base_device_start_read(&loader->device, &ring->batch, ring->ahead);
}

static void stop_reading(struct loader *loader)
{
	struct error ignored;

	if (loader->ring.is_reading)
		io_batch_wait(&loader->ring.batch, &ignored);
	loader->ring.is_reading = false;
}

static void start_reading(struct loader *loader, uint64_t start, uint64_t size, uint64_t position)
{
	stop_reading(loader);
	loader->ring.start = start;
	loader->ring.size = loader->ring.left = size;
	loader->ring.position = position;
	if (size)
		read_ahead(loader);
}

/* Gives the next part, which lasts until the next call, while the one after it is being read. */
static int read_on(struct loader *loader, struct base_range *part, struct error *error)
{
	loader->ring.is_reading = false;
	if (io_batch_wait(&loader->ring.batch, error) < 0)
		return error->code;
	*part = loader->ring.ahead;
	if (loader->ring.left)
		read_ahead(loader);
	return 0;
}

static ssize_t fetch_chunk(struct checkpoint_source *source, uint64_t left, const uint8_t **chunk,
			   struct error *error)
{
	struct base_range part = {0};

	if (read_on(container_of(source, struct loader, source), &part, error) < 0)
		return error->code;
	*chunk = part.buffer;
	return (ssize_t)MIN(left, part.size);
}

/* What is at the next block's place. `rest` starts empty. */
static struct disk_journal_header *read_block(struct loader *loader, struct base_range *rest,
					      struct error *error)
{
	if (!rest->size && read_on(loader, rest, error) < 0)
		return NULL;
	rest->size -= METADATA_BLOCK_SIZE;
	rest->buffer += METADATA_BLOCK_SIZE;
	return (void *)(rest->buffer - METADATA_BLOCK_SIZE);
}

static int keep_block(struct loader *loader, const struct disk_journal_header *header,
		      struct error *error)
{
	size_t size = sizeof(*header) + header->record_bytes;

	if (header->durable_sequence > header->sequence)
		return format_damaged(error, "journal block %" PRIu64 " vouches for later ones",
				      header->sequence);
	if (loader->size + size > loader->capacity) {
		size_t capacity = MAX(2 * loader->capacity, 256 * KIB);
		uint8_t *blocks = realloc(loader->blocks, capacity);

		if (!blocks)
			return error_set(error, -ENOMEM,
					 "out of memory for its volume store's journal");
		loader->blocks = blocks;
		loader->capacity = capacity;
	}
	memcpy(loader->blocks + loader->size, header, size);
	loader->size += size;
	loader->durable = MAX(loader->durable, header->durable_sequence);
	return 0;
}

/* The journal ends at the first block that is not there. That is damage if it was once durable. */
static int read_journal(struct loader *loader, struct error *error)
{
	const struct disk_superblock *super = &loader->store->super;
	uint64_t limit = super->first_sequence + area_journal_blocks(&super->area);
	uint64_t link = super->first_link, vouched = super->durable_sequence;
	uint64_t start = cluster_offset(super->area.start);
	struct base_range rest = {0};

	start_reading(loader, start, cluster_offset(super->area.journal_size),
		      area_journal_offset(&super->area, super->first_sequence) - start);
	loader->end = super->first_sequence;
	loader->durable = super->durable_sequence;
	for (uint64_t sequence = loader->end; sequence < MIN(limit, loader->end + SEARCHED_BLOCKS);
	     sequence++) {
		struct disk_journal_header *header = read_block(loader, &rest, error);

		if (!header)
			return error->code;
		if (!replay_is_block(loader->store, header, METADATA_BLOCK_SIZE, sequence))
			continue;
		vouched = MAX(vouched, header->durable_sequence);
		if (sequence != loader->end || header->link != link)
			continue;
		if (keep_block(loader, header, error) < 0)
			return error->code;
		link = header->checksum;
		loader->end++;
	}
	stop_reading(loader);
	if (vouched > loader->end)
		return format_damaged(error,
				      "journal block %" PRIu64 ", at byte %" PRIu64
				      ", was durable and is now unreadable",
				      loader->end, area_journal_offset(&super->area, loader->end));
	return 0;
}

static int verify_ranges(struct loader *loader, struct error *error)
{
	if (base_device_run(&loader->device, BDEV_READ, loader->ranges, loader->range_count,
			    error) < 0)
		return error->code;
	for (unsigned i = 0; i < loader->range_count; i++) {
		struct disk_record *record = loader->records[i];

		if (granules_checksum(loader->store->granules_key, record->granules,
				      loader->ranges[i].buffer,
				      granules_start(record->granules)) == record->checksum)
			continue;
		record->type = RECORD_LOST;
		loader->lost_writes++;
	}
	loader->range_count = 0;
	loader->buffer_used = 0;
	return 0;
}

static int verify_later(struct loader *loader, struct disk_record *record, struct error *error)
{
	uint32_t start = granules_start(record->granules);
	uint32_t size = granules_end(record->granules) - start;

	if ((loader->range_count == DEVICE_MAX_RANGES ||
	     loader->buffer_used + size > loader->device.buffer_size) &&
	    verify_ranges(loader, error) < 0)
		return error->code;
	loader->records[loader->range_count] = record;
	loader->ranges[loader->range_count++] =
		(struct base_range){cluster_offset(record->cluster) + start, size,
				    loader->device.buffer + loader->buffer_used};
	loader->buffer_used += size;
	return 0;
}

static int verify_block(struct loader *loader, struct disk_journal_header *header,
			struct error *error)
{
	if (header->sequence < loader->durable)
		return 0;
	for (struct disk_record *record = replay_next_record(header, NULL); record;
	     record = replay_next_record(header, record)) {
		if (record->type == RECORD_ADD_CHECKED &&
		    replay_is_add_sound(loader->store, record) &&
		    verify_later(loader, record, error) < 0)
			return error->code;
	}
	return 0;
}

static int apply_block(struct loader *loader, struct disk_journal_header *header,
		       struct error *error)
{
	return replay_block(loader->store, header, error);
}

static int visit_blocks(struct loader *loader,
			int (*visit)(struct loader *loader, struct disk_journal_header *header,
				     struct error *error),
			struct error *error)
{
	for (size_t at = 0; at < loader->size;) {
		struct disk_journal_header *header = (void *)(loader->blocks + at);

		if (visit(loader, header, error) < 0)
			return error->code;
		at += sizeof(*header) + header->record_bytes;
	}
	return 0;
}

static int check_device(const struct bdev *base, const struct disk_superblock *super,
			struct error *error)
{
	if (base_size(base) < cluster_offset(superblock_clusters(super)))
		return error_set(error, -ERANGE,
				 "it has %" PRIu64
				 " bytes, and its volume store was made on %" PRIu64
				 "; it has shrunk, or is only one member of the store's device",
				 base_size(base), super->device_size);
	if (base->block_size > METADATA_BLOCK_SIZE)
		return error_set(error, -EINVAL,
				 "its blocks are too large for its volume store; give it a "
				 "block_size of %u",
				 super->block_size);
	return 0;
}

static int load(struct loader *loader, struct load_report *report, struct error *error)
{
	const struct disk_superblock *super = &report->choice.super;
	const struct base_device *device = &loader->device;

	if (load_superblocks(device, error) < 0 ||
	    superblock_choose(device->buffer, &report->choice, error) < 0 ||
	    check_device(device->base, super, error) < 0)
		return error->code;
	loader->store = store_alloc(device->set, device->base, super, error);
	start_reading(loader, area_checkpoint_offset(&super->area, super->checkpoint_place),
		      align_up(super->checkpoint_bytes, METADATA_BLOCK_SIZE), 0);
	if (!loader->store || replay_checkpoint(loader->store, &loader->source, error) < 0 ||
	    read_journal(loader, error) < 0 || visit_blocks(loader, verify_block, error) < 0 ||
	    verify_ranges(loader, error) < 0 || visit_blocks(loader, apply_block, error) < 0 ||
	    replay_finish(loader->store, error) < 0)
		return error->code;
	journal_assume_durable(loader->store, loader->durable);
	loader->store->checkpoint.doubtful_copy = report->choice.other_copy;
	report->journal_blocks = loader->end - super->first_sequence;
	report->lost_writes = loader->lost_writes;
	report->was_synced = loader->end == super->durable_sequence;
	return 0;
}

struct volume_store *store_load(struct bdev_set *set, struct bdev *base, struct load_report *report,
				struct error *error)
{
	struct loader loader = {.source.fetch = fetch_chunk};

	if (base_device_open(&loader.device, set, base, error) < 0 ||
	    load(&loader, report, error) < 0) {
		store_free(loader.store);
		loader.store = NULL;
	}
	stop_reading(&loader);
	base_device_close(&loader.device);
	free(loader.blocks);
	return loader.store;
}

int volume_check(struct bdev_set *set, struct bdev *base, struct volume_check *check,
		 struct error *error)
{
	struct load_report report;
	struct volume_store *store = store_load(set, base, &report, error);
	unsigned count;

	if (!store)
		return error_prefix(error, "bdev %s", base->name);
	*check = (struct volume_check){.volumes = volume_list(store, &count),
				       .journal_blocks = report.journal_blocks,
				       .lost_writes = report.lost_writes,
				       .was_synced = report.was_synced,
				       .has_bad_superblock = report.choice.has_bad_copy};
	volume_store_get_info(store, &check->store);
	check->volume_count = volume_store_get_totals(store).count;
	store_free(store);
	if (!check->volumes)
		return error_set(error, -ENOMEM, "out of memory");
	for (unsigned i = 0; i < count; i++)
		check->volumes[i].volume = NULL;
	return 0;
}
