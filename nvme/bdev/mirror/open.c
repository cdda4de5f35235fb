/* SPDX-License-Identifier: BSD-3-Clause */
/* Making and freeing a mirror, and writing a new one's record. */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/bdev/volume/device.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <stdio.h>
#include <uuid/uuid.h>

#define OPS_PER_WORKER 2048
/* So that a volume or a part can replace a drive, even with a store above the mirror. */
#define MIN_LEVEL 2

static const struct bdev_kind unlisted_kind = {
	.name = "mirror", .product_name = "Mirror", MIRROR_OPERATIONS};

struct bdev *mirror_bdev(struct mirror *mirror)
{
	return &mirror->bdev;
}

struct mirror *mirror_of(const struct bdev *bdev)
{
	return bdev && bdev->kind->submit == mirror_submit ? container_of(bdev, struct mirror, bdev)
							   : NULL;
}

void mirror_free(struct mirror *mirror)
{
	if (!mirror)
		return;
	record_file_close(mirror->commit.file);
	for (unsigned i = 0; mirror->workers && i < mirror->stack.set->thread_count; i++)
		bdev_channel_stop(&mirror->workers[i].channel);
	for_each_slot(slot, ALL_SLOTS)
		device_destroy(mirror->attached[slot]);
	home_teardown(mirror);
	copy_free_buffers(mirror);
	bdev_dma_free(mirror->stack.set, mirror->task.buffer);
	bdev_dma_free(mirror->stack.set, mirror->commit.image);
	bdev_stack_destroy(&mirror->stack);
	pthread_mutex_destroy(&mirror->info_lock);
	free(mirror->workers);
	free(mirror);
}

int mirror_close(struct bdev *bdev, struct error *error)
{
	(void)error;
	mirror_free(mirror_of(bdev));
	return 0;
}

static int init_parts(struct mirror *mirror, const struct mirror_options *options,
		      struct error *error)
{
	struct bdev_set *set = mirror->stack.set;
	size_t image_size = area_part_size(mirror->record.block_size);

	mirror->workers = cache_lines_alloc(set->thread_count * sizeof(*mirror->workers));
	if (!mirror->workers)
		return error_set(error, -ENOMEM, "%s: out of memory", options->name);
	for (unsigned i = 0; i < set->thread_count; i++)
		mirror_worker_init(mirror, &set->threads[i]);
	if (home_setup(mirror, error) < 0)
		return error->code;
	mirror->round.fan = mirror->commit.fan =
		(struct mirror_fan){.mirror = mirror, .thread = mirror->home.thread};
	for (unsigned i = 0; i < CHUNK_COUNT; i++)
		chunk_init(mirror, &mirror->copy.chunks[i]);
	if (options->is_dry_run)
		return 0;
	if (options->record_device)
		image_size = MAX(image_size, options->record_device->block_size);
	mirror->commit.device = options->record_device;
	mirror->commit.image = bdev_dma_alloc(set, image_size, error);
	if (!mirror->commit.image)
		return error_prefix(error, "%s", options->name);
	memset(mirror->commit.image, 0, image_size);
	return 0;
}

struct mirror *mirror_alloc(struct bdev_set *set, const struct mirror_options *options,
			    const struct mirror_record *record, struct error *error)
{
	struct mirror *mirror = cache_lines_alloc_zeroed(sizeof(*mirror));
	struct bdev_options basics = {.name = options->name,
				      .block_count = record->block_count,
				      .block_size = record->block_size};

	if (!mirror) {
		error_set(error, -ENOMEM, "%s: out of memory", options->name);
		return NULL;
	}
	mirror->stack.set = set;
	mirror->record = *record;
	mirror->has_superblock = options->has_superblock;
	mirror->is_move = options->is_move;
	mirror->timeout = options->timeout ?: MIRROR_DEFAULT_TIMEOUT;
	mirror->max_rate = options->max_rate;
	mirror->block_shift = __builtin_ctz(record->block_size);
	mirror->region_shift = record->region_shift;
	mirror->data_offset = options->has_superblock ? MIRROR_DATA_OFFSET / record->block_size : 0;
	mirror->home.timer_fd = -1;
	mirror->copy.must_restart = true;
	bdev_channel_init(&mirror->home.channel);
	list_init(&mirror->task.calls);
	pthread_mutex_init(&mirror->info_lock, NULL);
	uuid_copy(basics.uuid, record->uuid);
	if (bdev_init(&mirror->bdev, options->kind ?: &unlisted_kind, &basics, error) == 0 &&
	    init_parts(mirror, options, error) == 0)
		return mirror;
	mirror_free(mirror);
	return NULL;
}

int mirror_attach(struct mirror *mirror, unsigned slot, struct bdev *bdev, struct error *error)
{
	bool is_source = mirror->is_move && slot == 0;

	if (device_check(mirror, bdev, is_source, error) < 0)
		return error->code;

	struct mirror_device *device = device_create(mirror, bdev, is_source, error);

	if (!device)
		return error->code;
	device->slot = slot;
	mirror->attached[slot] = mirror->members[slot].device = device;
	return 0;
}

static bool zeroes_cheaply(const struct bdev *bdev)
{
	return bdev->can_deallocate &&
	       (bdev->deallocated_reads_zeros || bdev->deallocated_reads_zeros_or_stays);
}

static void take_identity(struct mirror *mirror, const struct bdev *source)
{
	struct bdev *bdev = &mirror->bdev;

	memcpy(bdev->uuid, source->uuid, sizeof(bdev->uuid));
	memcpy(bdev->nguid, source->nguid, sizeof(bdev->nguid));
	memcpy(bdev->eui64, source->eui64, sizeof(bdev->eui64));
	memcpy(bdev->storage_id, source->storage_id, sizeof(bdev->storage_id));
	bdev->uuid_origin = source->uuid_origin;
	bdev->instance = source->instance;
	bdev->retention = source->retention;
	bdev->physical_block_size = source->physical_block_size;
	bdev->is_read_only = source->is_read_only;
	bdev->can_deallocate = source->can_deallocate;
	bdev->deallocated_reads_zeros = source->deallocated_reads_zeros;
	bdev->deallocated_reads_zeros_or_stays = true;
	mirror->deallocates = zeroes_cheaply(source);
}

/* The data lasts if any member keeps it, and a member that is added later may have a cache. */
static void take_properties(struct mirror *mirror, const struct mirror_options *options)
{
	const struct bdev_stack *stack = &mirror->stack;
	struct bdev *bdev = &mirror->bdev;
	char uuid[UUID_STR_LEN];

	bdev->has_write_cache = true;
	bdev->is_shared = false;
	bdev->hints = stack->bases[0]->hints;
	if (mirror->is_move) {
		take_identity(mirror, stack->bases[0]);
		return;
	}
	if (mirror->record.lasting) {
		bdev->retention = BDEV_KEEPS_DATA;
		bdev->instance = 0;
	}
	if (uuid_is_null(options->uuid))
		bdev->uuid_origin = mirror->record.lasting ? BDEV_UUID_DERIVED : BDEV_UUID_RANDOM;
	uuid_unparse_lower(bdev->uuid, uuid);
	bdev_set_storage_id(bdev, "mirror %s", uuid);
	bdev->physical_block_size = stack->bases[0]->physical_block_size;
	mirror->deallocates = true;
	for (unsigned i = 0; i < stack->base_count; i++) {
		bdev->physical_block_size =
			MIN(bdev->physical_block_size, stack->bases[i]->physical_block_size);
		mirror->deallocates &= zeroes_cheaply(stack->bases[i]);
	}
	bdev->can_deallocate = bdev->deallocated_reads_zeros = mirror->deallocates;
	bdev->deallocated_reads_zeros_or_stays = true;
}

int mirror_finish(struct mirror *mirror, const struct mirror_options *options, struct error *error)
{
	struct bdev_stack *stack = &mirror->stack;
	struct bdev *bases[MIRROR_MAX_MEMBERS];
	unsigned count = 0;

	for_each_slot(slot, ALL_SLOTS)
		if (mirror->attached[slot])
			bases[count++] = mirror->attached[slot]->bdev;
	stack->noun = "mirror";
	stack->name = mirror->bdev.name;
	stack->level = MIN_LEVEL;
	stack->child_count = OPS_PER_WORKER;
	stack->child_size = mirror_op_size;
	if (bdev_stack_init(stack, stack->set, bases, count, error) < 0)
		return error->code;

	struct bdev **room = reallocarray(stack->bases, MIRROR_MAX_MEMBERS, sizeof(struct bdev *));

	if (!room)
		return error_set(error, -ENOMEM, "%s: out of memory", options->name);
	stack->bases = room;
	bdev_stack_adopt(stack, &mirror->bdev);
	take_properties(mirror, options);
	snprintf(mirror->source, sizeof(mirror->source), "%s %s", mirror->bdev.kind->name,
		 mirror->bdev.name);
	mirror->bdev.source = mirror->source;
	return 0;
}

void mirror_begin_with(struct mirror *mirror, unsigned current)
{
	union mirror_roles roles = {.word = 0};

	roles.writers = roles.flushers = roles.current = current;
	roles.recorded = mirror->record.current;
	mirror->roles = roles.word;
	mirror->home.writers = current;
	home_choose_readers(mirror);
	mirror_update_reach(mirror);
	home_publish(mirror);
}

/* Creating. */

static int plan_record(const struct mirror_options *options, struct bdev *const *members,
		       unsigned count, struct mirror_record *record, struct error *error)
{
	uint64_t offset = options->has_superblock ? MIRROR_DATA_OFFSET / members[0]->block_size : 0;
	const struct bdev *smallest = members[0];

	for (unsigned i = 1; i < count && !options->is_move; i++)
		if (members[i]->block_size == smallest->block_size &&
		    members[i]->block_count < smallest->block_count)
			smallest = members[i];
	if (smallest->block_count <= offset)
		return error_set(error, -ENOSPC,
				 "bdev %s is too small, as the superblock alone takes %zu bytes",
				 smallest->name, MIRROR_DATA_OFFSET);
	*record = (struct mirror_record){
		.generation = 1,
		.sequence = 1,
		.block_count = options->block_count ?: smallest->block_count - offset,
		.block_size = smallest->block_size,
		.flags = record_flags_for(options),
	};
	if (uuid_is_null(options->uuid))
		uuid_generate_random(record->uuid);
	else
		uuid_copy(record->uuid, options->uuid);
	arc4random_buf(&record->history, sizeof(record->history));
	record_choose_regions(record, options->region_size, options->zone_size);
	for (unsigned slot = 0; slot < count; slot++) {
		uint8_t id[16];

		member_id_of_device(members[slot], id);
		if (options->has_superblock)
			uuid_generate_random(id);
		record_assign_slot(record, slot, members[slot], id);
	}
	regions_clear(&record->missed[0]);
	record->current = options->keeps_first || options->is_move ? SLOT_BIT(0) : record->used;
	record_seal(record);
	return 0;
}

static void fill_area(uint8_t *area, size_t part_size, const struct mirror_record *record)
{
	for (unsigned copy = 0; copy < RECORD_COPIES; copy++)
		memcpy(area + (1 + copy) * part_size, record, sizeof(*record));
}

/* The area gets a label if there is an `id`, and the record if `is_current`. */
static int write_area(struct bdev_set *set, struct bdev *bdev, const struct mirror_record *record,
		      const uint8_t *id, bool is_current, struct error *error)
{
	size_t part_size = area_part_size(bdev->block_size);
	struct base_device device = {set, bdev, .buffer_size = AREA_PARTS * part_size};

	device.buffer = bdev_dma_alloc(set, device.buffer_size, error);
	if (!device.buffer)
		return error->code;
	memset(device.buffer, 0, device.buffer_size);
	if (id)
		area_format(device.buffer, part_size, record->uuid, id);
	if (is_current)
		fill_area(device.buffer, part_size, record);

	struct base_range all = {0, device.buffer_size, device.buffer};
	int result =
		base_device_run(&device, BDEV_WRITE, &all, 1, error)
			?: base_device_run(&device, BDEV_FLUSH, &(struct base_range){0}, 1, error);

	base_device_close(&device);
	return result < 0 ? error_prefix(error, "bdev %s", bdev->name) : 0;
}

int mirror_erase_label(struct bdev_set *set, struct bdev *bdev, struct error *error)
{
	if (base_size(bdev) <= MIRROR_DATA_OFFSET)
		return 0;
	return write_area(set, bdev, NULL, NULL, false, error);
}

int mirror_open_file(struct mirror *mirror, const char *path, const struct mirror_record *record,
		     struct error *error)
{
	uint8_t *area = calloc(1, RECORD_FILE_SIZE);

	if (!area)
		return error_set(error, -ENOMEM, "%s: out of memory", path);
	if (record)
		fill_area(area, RECORD_SIZE, record);

	int result = record_file_replace(path, area, error);

	free(area);
	if (result == 0)
		mirror->commit.file = record_file_open(path, -1, error);
	return mirror->commit.file ? 0 : error->code;
}

static int write_new_record(struct mirror *mirror, const struct mirror_options *options,
			    struct error *error)
{
	const struct mirror_record *record = &mirror->record;
	struct bdev_set *set = mirror->stack.set;

	mirror->commit.stored_generation = record->generation;
	if (options->record_device) {
		if (write_area(set, options->record_device, record, NULL, true, error) < 0)
			return error->code;
	} else if (options->record_path &&
		   mirror_open_file(mirror, options->record_path, record, error) < 0) {
		return error->code;
	}
	for_each_slot(slot, mirror->has_superblock ? record->used : 0)
		if (write_area(set, mirror->attached[slot]->bdev, record, record->slots[slot].id,
			       record->current & SLOT_BIT(slot), error) < 0)
			return error->code;
	return 0;
}

static int create_with(struct mirror *mirror, const struct mirror_options *options,
		       struct bdev *const *members, struct error *error)
{
	for_each_slot(slot, mirror->record.used)
		if (mirror_attach(mirror, slot, members[slot], error) < 0)
			return error->code;
	if (mirror_finish(mirror, options, error) < 0 ||
	    (!options->is_dry_run && write_new_record(mirror, options, error) < 0))
		return error->code;
	mirror_begin_with(mirror, mirror->record.current);
	return 0;
}

struct mirror *mirror_create(struct bdev_set *set, const struct mirror_options *options,
			     struct error *error)
{
	struct bdev *members[MIRROR_MAX_MEMBERS] = {0};
	struct mirror_record record;
	unsigned count = 0;

	for_each_slot(i, ALL_SLOTS)
		if (options->members[i])
			members[count++] = options->members[i];
	if (!count) {
		error_set(error, -ENODEV, "%s: a mirror needs a member", options->name);
		return NULL;
	}
	if (plan_record(options, members, count, &record, error) < 0)
		return NULL;

	struct mirror *mirror = mirror_alloc(set, options, &record, error);

	if (!mirror || create_with(mirror, options, members, error) == 0)
		return mirror;
	mirror_free(mirror);
	return NULL;
}
