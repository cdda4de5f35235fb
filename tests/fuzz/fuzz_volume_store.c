/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A volume store's metadata: superblocks, a checkpoint and a journal, made from the input with the
 * right checksums, mostly sound, and on so few volumes and clusters that they meet.
 *
 * The checker and the opening agree. A refusal has one of the documented codes, and writes nothing.
 * In a store that opens, every I/O stays on the device, a write to one volume changes no other, no
 * volume has a cluster of the metadata, the checker passes again afterwards, and deleting the
 * volumes frees all space.
 */
#include "nvme/bdev/volume/format.h"
#include "tests/fuzz/support/input.h"
#include "tests/unit/support/volume_world.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#define CLUSTERS 48
#define IDS 8
#define MAX_BLOCKS 6
#define CHECKPOINT_SIZE (16 * KIB)
#define CLUSTER_BLOCKS (CLUSTER_SIZE / METADATA_BLOCK_SIZE)

static const uint32_t indexes[] = {0, 1, 2, LEAF_ENTRIES - 1, LEAF_ENTRIES};

/* Roughly what the metadata so far describes, so that what follows is likely to fit. */
static struct {
	struct disk_superblock super;
	struct disk_volume volumes[IDS + 1];
	uint32_t next_cluster;
} made;

static void perhaps_twist(void *bytes, size_t size)
{
	if (one_in(24))
		twist(bytes, size);
}

static uint32_t draw_cluster(void)
{
	return one_in(16) ? pick(CLUSTERS + 1) : made.next_cluster++;
}

static uint16_t draw_granules(void)
{
	return PICK_OF(ALL_GRANULES, 1, 0xff00, 0x0ff0, 0x8001);
}

static uint64_t draw_size(void)
{
	return PICK_OF(3 * CLUSTER_SIZE, CLUSTER_SIZE + GRANULE_SIZE,
		       cluster_offset(LEAF_ENTRIES + 1));
}

/* One that exists and is, or is not, read-only; or 0. Now and then it is any. */
static uint32_t draw_id(bool is_read_only)
{
	uint32_t start = pick(IDS);

	if (one_in(32))
		return start;
	for (uint32_t i = 0; i < IDS; i++) {
		const struct disk_volume *volume = &made.volumes[1 + (start + i) % IDS];

		if (volume->id && !!(volume->flags & DISK_VOLUME_READ_ONLY) == is_read_only)
			return volume->id;
	}
	return 0;
}

static struct disk_volume draw_new_volume(void)
{
	struct disk_volume volume = {.id = 1, .size = draw_size()};

	while (volume.id < IDS && made.volumes[volume.id].id)
		volume.id++;
	volume.parent = one_in(2) ? draw_id(true) : 0;
	volume.flags = PICK_OF(0, DISK_VOLUME_READ_ONLY | DISK_VOLUME_SNAPSHOT,
			       DISK_VOLUME_READ_ONLY, volume.parent ? 0 : DISK_VOLUME_THICK);
	volume.uuid[0] = one_in(32) ? 1 : volume.id;
	snprintf(volume.name, sizeof(volume.name), "%u", one_in(32) ? 1 : volume.id);
	return volume;
}

static size_t append(uint8_t *bytes, size_t used, void *item, size_t size)
{
	perhaps_twist(item, size);
	memcpy(bytes + used, item, size);
	return used + size;
}

static void make_checkpoint(struct lossy_bdev *device)
{
	uint8_t bytes[CHECKPOINT_SIZE] = {0};
	size_t used = 0;

	for (unsigned count = pick(IDS - 2); count; count--) {
		struct disk_volume volume = draw_new_volume();

		made.volumes[volume.id] = volume;
		used = append(bytes, used, &volume, sizeof(volume));
		for (unsigned extents = pick(4); extents; extents--) {
			struct disk_extent extent = {indexes[pick(ARRAY_SIZE(indexes))],
						     .count = 1};

			if (!one_in(4)) {
				extent.cluster = draw_cluster();
				extent.granules = draw_granules();
			}
			if (one_in(8))
				made.next_cluster += extent.count++;
			used = append(bytes, used, &extent, sizeof(extent));
		}
		used = append(bytes, used, &(struct disk_extent){0}, sizeof(struct disk_extent));
	}
	made.super.checkpoint_bytes = one_in(32) ? pick(used + 1) : used;
	made.super.checkpoint_checksum =
		format_checksum(made.super.salt, bytes, made.super.checkpoint_bytes);
	lossy_bdev_poke(device,
			area_checkpoint_offset(&made.super.area, made.super.checkpoint_place),
			bytes, sizeof(bytes));
}

static void draw_mapping(struct disk_record *record)
{
	static uint8_t unwritten[CLUSTER_SIZE];

	record->volume = draw_id(false);
	record->index = indexes[pick(ARRAY_SIZE(indexes))];
	record->granules = draw_granules();
	if (record->type == RECORD_CLEAR) {
		record->count = one_in(8) ? pick(LEAF_ENTRIES + 2) : 1;
		return;
	}
	record->cluster = draw_cluster();
	memset(unwritten, LOSSY_OLD_BYTE, sizeof(unwritten));
	if (one_in(4))
		return;

	EVP_CIPHER_CTX *key = granules_key_create(made.super.salt);

	assert_non_null(key);
	record->checksum = granules_checksum(key, record->granules, unwritten, 0);
	EVP_CIPHER_CTX_free(key);
}

static void draw_change(struct disk_change *change)
{
	struct disk_volume *volume = &change->volume;
	uint16_t type = change->record.type;
	struct disk_volume *old = &made.volumes[draw_id(type != RECORD_SNAPSHOT && one_in(2))];

	change->record.volume = old->id;
	*volume = type == RECORD_CREATE || type == RECORD_SNAPSHOT ? draw_new_volume() : *old;
	if (type == RECORD_SNAPSHOT) {
		volume->flags = DISK_VOLUME_READ_ONLY | DISK_VOLUME_SNAPSHOT;
		volume->parent = old->parent;
		old->parent = volume->id;
		old->flags &= ~DISK_VOLUME_THICK;
	} else if (type == RECORD_UPDATE) {
		volume->size = draw_size();
		volume->parent = PICK_OF(old->parent, made.volumes[old->parent].parent, 0);
		volume->flags |= PICK_OF(0, 0, DISK_VOLUME_READ_ONLY, DISK_VOLUME_THICK);
	}
	made.volumes[volume->id] = *volume;
	if (type != RECORD_DELETE)
		return;
	for (unsigned id = 1; id <= IDS; id++)
		if (made.volumes[id].parent == volume->id)
			made.volumes[id].parent = volume->parent;
	*old = (struct disk_volume){0};
}

static size_t draw_records(uint8_t *bytes)
{
	size_t used = 0;

	for (unsigned count = pick(4); count; count--) {
		struct disk_change change = {.record.type = RECORD_ADD + pick(RECORD_DELETE)};

		if (!draw_id(false))
			change.record.type = RECORD_CREATE;
		if (change.record.type >= RECORD_CREATE)
			draw_change(&change);
		else
			draw_mapping(&change.record);
		used = append(bytes, used, &change,
			      change.record.type >= RECORD_CREATE ? sizeof(change)
								  : sizeof(change.record));
	}
	return used;
}

static void make_journal(struct lossy_bdev *device)
{
	uint64_t link = made.super.first_link, first = made.super.first_sequence;

	for (uint64_t i = 0, count = pick(MAX_BLOCKS); i < count; i++) {
		_Alignas(uint64_t) uint8_t block[METADATA_BLOCK_SIZE] = {0};
		struct disk_journal_header *header = (void *)block;

		*header = (struct disk_journal_header){.sequence = first + i,
						       .link = link,
						       .durable_sequence = first + pick(i + 1)};
		header->record_bytes = draw_records((uint8_t *)(header + 1));
		perhaps_twist(header, sizeof(*header));
		if (header->record_bytes <= JOURNAL_RECORD_BYTES)
			link = header->checksum = journal_block_checksum(header, made.super.salt);
		if (!one_in(32))
			lossy_bdev_poke(device, area_journal_offset(&made.super.area, first + i),
					block, sizeof(block));
	}
}

static void make_store(struct lossy_bdev *device)
{
	_Alignas(uint64_t) uint8_t block[METADATA_BLOCK_SIZE];
	struct disk_superblock *super = &made.super;

	memset(&made, 0, sizeof(made));
	*super = (struct disk_superblock){.block_size = METADATA_BLOCK_SIZE,
					  .salt = 1,
					  .uuid = {1},
					  .name = "store",
					  .device_size = cluster_offset(CLUSTERS),
					  .size_unit = GRANULE_SIZE,
					  .area.start = 1};
	superblock_plan_area(super);
	made.next_cluster = 1 + area_size(&super->area);
	super->checkpoint_place = pick(2);
	super->first_sequence = super->durable_sequence = PICK_OF(0, 62, 1ULL << 40);
	make_checkpoint(device);
	make_journal(device);
	for (unsigned copy = 0; copy < SUPERBLOCK_COPIES; copy++) {
		super->generation += pick(2);
		perhaps_twist(super, sizeof(*super));
		superblock_encode(super, block);
		perhaps_twist(block, sizeof(*super));
		lossy_bdev_poke(device, copy * METADATA_BLOCK_SIZE, block, sizeof(block));
	}
}

static struct bdev_io cluster_io(enum bdev_operation operation, const struct volume_info *info,
				 uint32_t index)
{
	uint32_t block_size = volume_bdev(info->volume)->block_size;
	uint64_t start = MIN(cluster_offset(index), info->size - GRANULE_SIZE);

	return (struct bdev_io){operation, .first_block = start / block_size,
				.block_count = MIN(CLUSTER_SIZE, info->size - start) / block_size};
}

/* The device's unwritten blocks are all alike, and no block of metadata is so even. */
static uint64_t read_volume(struct world *world, const struct volume_info *info)
{
	uint64_t checksum = 0;

	for (size_t i = 0; i < ARRAY_SIZE(indexes); i++) {
		const struct bdev_io read = cluster_io(BDEV_READ, info, indexes[i]);
		size_t size = read.block_count * volume_bdev(info->volume)->block_size;
		const uint8_t *bytes = world_buffer(world);

		assert_int_equal(world_run(world, info->volume, read), 0);
		for (size_t at = 0; at < size; at += GRANULE_SIZE)
			assert_true(memcmp(bytes + at, bytes + at + 1, GRANULE_SIZE - 1) == 0);
		checksum = format_checksum(checksum, bytes, size);
	}
	return checksum;
}

static void write_volume(struct world *world, const struct volume_info *info, int byte)
{
	for (size_t i = 0; !info->is_read_only && i < ARRAY_SIZE(indexes); i++) {
		memset(world_buffer(world), byte, CLUSTER_SIZE);

		nvme_status_t status =
			world_run(world, info->volume, cluster_io(BDEV_WRITE, info, indexes[i]));

		assert_true(!status || status == (NVME_SC_CAP_EXCEEDED | NVME_SC_DNR));
	}
}

static void use_volumes(struct world *world)
{
	unsigned count;
	struct volume_info *volumes = volume_list(world->store, &count);
	uint64_t *checksums = calloc(count + 1, sizeof(*checksums));

	for (unsigned i = 0; i < count; i++)
		checksums[i] = read_volume(world, &volumes[i]);
	for (unsigned i = 0; i < count; i++) {
		assert_int_equal(read_volume(world, &volumes[i]), checksums[i]);
		write_volume(world, &volumes[i], (int)i + 1);
		checksums[i] = read_volume(world, &volumes[i]);
	}
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(read_volume(world, &volumes[i]), checksums[i]);
	world_drain(world, MODEL_NONE);
	free(checksums);
	free(volumes);
}

static void delete_volumes(struct world *world)
{
	struct volume_store_info info;
	unsigned count;
	struct volume_info *volumes = volume_list(world->store, &count);

	while (count--)
		world_require(world, volume_delete(volumes[count].volume, &world->error) == 0, "%s",
			      world->error.text);
	free(volumes);
	volume_store_get_info(world->store, &info);
	assert_int_equal(info.available, info.capacity);
}

/* Returns what the checker and the opening both say. */
static int open_and(struct world *world, void (*use)(struct world *world))
{
	struct bdev *base = &world->device->bdev;
	uint64_t changes = world->device->change_count;
	struct volume_check check;
	int result = volume_check(world->set, base, &check, &world->error);

	if (result == 0)
		free(check.volumes);
	assert_int_equal(world->device->change_count, changes);
	world->store = volume_store_open(world->set, base, &world->error);
	if (!world->store) {
		assert_int_equal(world->error.code, result);
		assert_int_equal(world->device->change_count, changes);
		return result;
	}
	assert_int_equal(result, 0);
	use(world);
	assert_int_equal(volume_store_close(world->store, &world->error), 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct world world = {.origin = "from the input"};

	input_begin(data, size);
	world.device = lossy_bdev_create(&(struct lossy_options){
		"lossy", METADATA_BLOCK_SIZE, .block_count = CLUSTERS * CLUSTER_BLOCKS});
	make_store(world.device);
	world_begin(&world);

	int result = open_and(&world, use_volumes);

	if (result == 0)
		world_require(&world, open_and(&world, delete_volumes) == 0, "%s",
			      world.error.text);
	else
		assert_true(result == -EBADMSG || result == -ENOENT || result == -EPROTONOSUPPORT ||
			    result == -ERANGE || result == -EINVAL);
	world_end(&world);
	return 0;
}
