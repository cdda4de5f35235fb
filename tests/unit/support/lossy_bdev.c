/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/lossy_bdev.h"

#include "nvme/bdev/core/backend.h"

#include <errno.h>
#include <stdlib.h>

#define NOT_YET UINT64_MAX
#define MAX_MISSED_TURNS 100

struct allocation {
	struct list in_device;
	uint8_t bytes[];
};

struct cached_write {
	struct list in_cache;
	uint64_t number, completed_at;
	uint64_t first_block, block_count;
	const uint8_t *bytes; /* NULL for LOSSY_OLD_BYTE */
	size_t stride;	      /* 0 if all blocks are alike */
};

struct command {
	struct list in_device;
	struct bdev_io *io;
	uint64_t submitted_at;
	unsigned turns_to_miss;
	bool is_carried_out;
	nvme_status_t status;
	struct cached_write *write; /* once it is carried out, if it changes blocks */
};

/* Each cut has one of these, since evenly spread losses would rarely be all or nothing. */
enum loss {
	LOSES_ALL,
	LOSES_NONE,
	LOSES_ONE,
	KEEPS_ONE,
	KEEPS_NEWEST,
	LOSES_HALF,
	TEARS_MOST,
	TEARS_ONE,
	LOSS_COUNT
};

static const uint8_t zeros[BDEV_MAX_BLOCK_SIZE];

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	assert(memory);
	return memory;
}

static size_t table_size(const struct lossy_bdev *lossy)
{
	return lossy->options.block_count * sizeof(struct lossy_block);
}

/* An older write never replaces a newer one. With `tear`, any block may be left out. */
static void apply(struct lossy_block *table, const struct cached_write *write, struct chance *tear)
{
	for (uint64_t i = 0; i < write->block_count; i++) {
		struct lossy_block *block = &table[write->first_block + i];

		if (block->write < write->number && !(tear && chance_one_in(tear, 2)))
			*block = (struct lossy_block){
				write->bytes ? write->bytes + i * write->stride : NULL,
				write->number};
	}
}

static void forget(struct cached_write *write)
{
	list_remove(&write->in_cache);
	free(write);
}

/* Returns NULL for an I/O that changes nothing. */
static struct cached_write *take_write(struct lossy_bdev *lossy, const struct bdev_io *io)
{
	bool is_hint = io->operation == BDEV_DEALLOCATE && !lossy->bdev.deallocated_reads_zeros;

	if (io->operation == BDEV_READ || io->operation == BDEV_FLUSH ||
	    (is_hint && chance_one_in(&lossy->chance, 2)))
		return NULL;

	struct cached_write *write = allocate(sizeof(*write));

	*write = (struct cached_write){.number = ++lossy->write_count,
				       .completed_at = NOT_YET,
				       .first_block = io->first_block,
				       .block_count = io->block_count,
				       .bytes = is_hint ? NULL : zeros};
	if (io->operation == BDEV_WRITE) {
		struct allocation *copy = allocate(sizeof(*copy) + bdev_io_size(io));

		list_append(&lossy->allocated, &copy->in_device);
		write->bytes = memcpy(copy->bytes, io->buffer, bdev_io_size(io));
		write->stride = lossy->bdev.block_size;
		lossy->bytes_written += bdev_io_size(io);
	}
	list_append(&lossy->cache, &write->in_cache);
	return write;
}

static bool is_kept(struct lossy_bdev *lossy, enum loss loss, uint64_t index, uint64_t chosen)
{
	switch (loss) {
	case LOSES_ALL:
		return false;
	case LOSES_ONE:
		return index != chosen;
	case KEEPS_ONE:
		return index == chosen;
	case KEEPS_NEWEST:
		return index >= chosen;
	case LOSES_HALF:
		return chance_one_in(&lossy->chance, 2);
	default:
		return true;
	}
}

static void lose_cache(struct lossy_bdev *lossy)
{
	enum loss loss = chance_below(&lossy->chance, LOSS_COUNT);
	uint64_t count = 0, index = 0;

	list_for_each(struct cached_write, write, &lossy->cache, in_cache)
		count++;

	uint64_t chosen = chance_below(&lossy->chance, count ?: 1);

	list_for_each_safe(struct cached_write, write, &lossy->cache, in_cache) {
		bool is_torn = loss == TEARS_MOST || (loss == TEARS_ONE && index == chosen);

		if (is_kept(lossy, loss, index++, chosen))
			apply(lossy->durable, write, is_torn ? &lossy->chance : NULL);
		forget(write);
	}
	memcpy(lossy->visible, lossy->durable, table_size(lossy));
	list_for_each(struct command, command, &lossy->commands, in_device) {
		command->write = NULL;
		if (!command->status)
			command->is_carried_out = false;
	}
}

void lossy_bdev_reset(struct lossy_bdev *lossy)
{
	lose_cache(lossy);
	lossy->resets++;
}

void lossy_bdev_peek(const struct lossy_bdev *lossy, uint64_t block, void *bytes)
{
	if (lossy->visible[block].bytes)
		memcpy(bytes, lossy->visible[block].bytes, lossy->bdev.block_size);
	else
		memset(bytes, LOSSY_OLD_BYTE, lossy->bdev.block_size);
}

void lossy_bdev_poke(struct lossy_bdev *lossy, uint64_t offset, const void *bytes, size_t size)
{
	const struct bdev_io io = {.operation = BDEV_WRITE,
				   .first_block = offset / lossy->bdev.block_size,
				   .block_count = size / lossy->bdev.block_size,
				   .buffer = (void *)bytes,
				   .bdev = &lossy->bdev};
	struct cached_write *write = take_write(lossy, &io);

	apply(lossy->visible, write, NULL);
	apply(lossy->durable, write, NULL);
	forget(write);
}

static void flush(struct lossy_bdev *lossy, struct command *command)
{
	if (lossy->fails_next_flush) {
		lossy->fails_next_flush = false;
		lossy->failed_flushes++;
		command->status = bdev_status_from_errno(EIO, BDEV_FLUSH);
		lose_cache(lossy);
		return;
	}
	list_for_each_safe(struct cached_write, write, &lossy->cache, in_cache) {
		if (write->completed_at < command->submitted_at) {
			apply(lossy->durable, write, NULL);
			forget(write);
		}
	}
}

static void carry_out(struct lossy_bdev *lossy, struct command *command)
{
	const struct bdev_io *io = command->io;

	command->is_carried_out = true;
	if (lossy->fails && (command->status = lossy->fails(lossy, io)))
		return;
	if (io->operation == BDEV_READ) {
		for (uint64_t i = 0; i < io->block_count; i++)
			lossy_bdev_peek(lossy, io->first_block + i,
					(uint8_t *)io->buffer + i * lossy->bdev.block_size);
		return;
	}
	if (io->operation == BDEV_FLUSH)
		flush(lossy, command);
	else if ((command->write = take_write(lossy, io)))
		apply(lossy->visible, command->write, NULL);
	lossy->change_count++;
	if (lossy->changed)
		lossy->changed(lossy);
}

static void complete(struct lossy_bdev *lossy, struct command *command)
{
	struct bdev_io *io = command->io;
	nvme_status_t status = command->status;
	bool is_forced = io->force_unit_access && io->operation != BDEV_DEALLOCATE;

	if (command->write && (is_forced || lossy->options.writes_through)) {
		apply(lossy->durable, command->write, NULL);
		forget(command->write);
	} else if (command->write) {
		command->write->completed_at = ++lossy->clock;
	}
	list_remove(&command->in_device);
	lossy->command_count--;
	free(command);
	bdev_io_complete(io, status);
}

/* It favours the newest, and some miss their turns, so that one may be overtaken by many. */
bool lossy_bdev_step(struct lossy_bdev *lossy)
{
	if (!lossy->command_count)
		return false;

	uint64_t index = chance_one_in(&lossy->chance, 2)
				 ? lossy->command_count - 1
				 : chance_below(&lossy->chance, lossy->command_count);
	struct list *node = lossy->commands.next;

	while (index--)
		node = node->next;

	struct command *command = container_of(node, struct command, in_device);

	if (command->turns_to_miss)
		command->turns_to_miss--;
	else if (command->is_carried_out)
		complete(lossy, command);
	else
		carry_out(lossy, command);
	return true;
}

static void lossy_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct lossy_bdev *lossy = container_of(io->bdev, struct lossy_bdev, bdev);
	struct command *command = allocate(sizeof(*command));

	(void)thread;
	assert(io->operation == BDEV_FLUSH ||
	       (io->block_count && io->first_block + io->block_count <= io->bdev->block_count));
	assert(io->operation == BDEV_READ || io->operation == BDEV_FLUSH ||
	       !io->bdev->is_read_only);
	if (io->operation == BDEV_READ || io->operation == BDEV_WRITE) {
		const struct bdev_set *set = io->bdev->set;

		assert((uintptr_t)io->buffer % MIN(io->bdev->block_size, BDEV_BUFFER_ALIGNMENT) ==
		       0);
		assert(bdev_io_size(io) <= BDEV_MAX_IO_SIZE);
		assert(!set || (uintptr_t)io->buffer - (uintptr_t)set->dma_base <=
				       set->dma_size - bdev_io_size(io));
	}
	*command = (struct command){.io = io, .submitted_at = ++lossy->clock};
	if (chance_one_in(&lossy->chance, 8))
		command->turns_to_miss = chance_below(&lossy->chance, MAX_MISSED_TURNS);
	list_append(&lossy->commands, &command->in_device);
	lossy->command_count++;
}

static int lossy_close(struct bdev *bdev, struct error *error)
{
	struct lossy_bdev *lossy = container_of(bdev, struct lossy_bdev, bdev);

	(void)error;
	list_for_each_safe(struct command, command, &lossy->commands, in_device)
		free(command);
	list_for_each_safe(struct cached_write, write, &lossy->cache, in_cache)
		free(write);
	list_for_each_safe(struct allocation, allocation, &lossy->allocated, in_device)
		free(allocation);
	free(lossy->visible);
	free(lossy->durable);
	free(lossy);
	return 0;
}

static uint64_t lossy_count_resets(const struct bdev *bdev)
{
	return container_of(bdev, struct lossy_bdev, bdev)->resets;
}

static const struct bdev_kind lossy_kind = {
	.name = "lossy",
	.product_name = "Lossy disk",
	.submit = lossy_submit,
	.close = lossy_close,
	.count_resets = lossy_count_resets,
};

struct lossy_bdev *lossy_bdev_create(const struct lossy_options *options)
{
	const struct bdev_options geometry = {.name = options->name,
					      .block_size = options->block_size,
					      .block_count = options->block_count};
	struct error error;
	struct lossy_bdev *lossy = bdev_alloc(sizeof(*lossy), &lossy_kind, &geometry, &error);

	assert(lossy);
	lossy->options = *options;
	lossy->chance.state = options->seed;
	lossy->bdev.has_write_cache = !options->writes_through;
	lossy->bdev.can_deallocate = true;
	lossy->bdev.deallocated_reads_zeros = options->deallocated_reads_zeros;
	lossy->visible = allocate(table_size(lossy));
	lossy->durable = allocate(table_size(lossy));
	list_init(&lossy->commands);
	list_init(&lossy->cache);
	list_init(&lossy->allocated);
	return lossy;
}

/* What was in flight has ended, one way or the other, before the next daemon opens the device. */
static struct lossy_bdev *copy_without_commands(struct lossy_bdev *lossy, uint64_t seed)
{
	struct lossy_options options = lossy->options;

	options.seed = seed;

	struct lossy_bdev *next = lossy_bdev_create(&options);

	bdev_assign_uuid(&next->bdev, lossy->bdev.uuid);
	next->bdev.block_count = lossy->bdev.block_count;
	memcpy(next->visible, lossy->visible, table_size(lossy));
	memcpy(next->durable, lossy->durable, table_size(lossy));
	next->write_count = lossy->write_count;
	list_for_each(struct cached_write, write, &lossy->cache, in_cache) {
		struct cached_write *copy = memcpy(allocate(sizeof(*copy)), write, sizeof(*copy));

		list_append(&next->cache, &copy->in_cache);
	}
	list_for_each(struct command, command, &lossy->commands, in_device) {
		if (command->is_carried_out || !chance_one_in(&next->chance, 3))
			continue;

		const struct cached_write *write = take_write(next, command->io);

		if (write)
			apply(next->visible, write, NULL);
	}
	list_for_each(struct cached_write, write, &next->cache, in_cache)
		write->completed_at = 0;
	next->bytes_written = 0;
	return next;
}

struct lossy_bdev *lossy_bdev_after_kill(struct lossy_bdev *lossy, uint64_t seed)
{
	struct lossy_bdev *next = copy_without_commands(lossy, seed);

	if (next->options.writes_through) {
		list_for_each_safe(struct cached_write, write, &next->cache, in_cache) {
			apply(next->durable, write, NULL);
			forget(write);
		}
	}
	return next;
}

struct lossy_bdev *lossy_bdev_after_power_cut(struct lossy_bdev *lossy, uint64_t seed)
{
	struct lossy_bdev *next = copy_without_commands(lossy, seed);

	lose_cache(next);
	return next;
}
