/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/volume_world.h"

#include "nvme/bdev/core/dma.h"
#include "nvme/support/clock.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define BUFFERS_SIZE ((WORLD_IOS + 1) * MODEL_GROUP_SIZE)
#define MAX_IDLE_STEPS 1000000 /* without any I/O of the device */
#define NO_SPACE (NVME_SC_CAP_EXCEEDED | NVME_SC_DNR)

static struct bdev_set *sets[WORLD_DEPTH];

void world_fail(const struct world *world, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprint_error(format, arguments);
	va_end(arguments);
	for (; world; world = world->outer)
		print_error("\n  at change %" PRIu64 " of the device, %s",
			    world->device->change_count, world->origin);
	print_error("\n");
	memset(sets, 0, sizeof(sets)); /* they are in use, so a later test needs others */
	fail();
}

uint8_t *world_buffer(const struct world *world)
{
	return world->buffers + WORLD_IOS * MODEL_GROUP_SIZE;
}

static void check_read(struct world *world, int index, uint32_t first, uint32_t count,
		       const uint8_t *bytes, enum world_lesson lesson)
{
	struct volume_model *model = world->model;
	uint32_t now = lesson == LEARNS_CURRENT ? ++model->clock : 0;

	for (uint32_t at = first; at < first + count; at++, bytes += model->block_size) {
		struct model_block *block = &model->blocks[index][at];
		int64_t value = model_read_value(model, bytes, at);

		world_require(world, value >= 0,
			      "block %u of volume %d has bytes that it never got (%#x...)%s", at,
			      index, bytes[0],
			      bytes[0] == LOSSY_OLD_BYTE ? ": the device's old ones" : "");
		world_require(world, block_may_hold(block, value, world->may_have_lost_cache),
			      "block %u of volume %d holds write %" PRId64 ", %s", at, index, value,
			      block_may_hold(block, value, true)
				      ? "though a later one was acknowledged"
				      : "which is another's, or older than a durable one");
		if (lesson == LEARNS_DURABLE)
			block_set(block, value);
		else if (lesson == LEARNS_CURRENT)
			block_settle_on(block, value, now);
	}
}

static void note_if_full(struct world *world)
{
	struct volume_store_info info;

	volume_store_get_info(world->store, &info);
	if (!info.available)
		world->last_full_at = world->model->clock;
}

static void check_failure(struct world *world, const struct world_io *own)
{
	const struct bdev_io *io = &own->io;
	const struct volume_model *model = world->model;
	uint64_t cluster_blocks = VOLUME_CLUSTER_SIZE / model->block_size;
	bool is_whole_clusters = (io->first_block | io->block_count) % cluster_blocks == 0;
	bool may_need_space =
		io->operation == BDEV_WRITE ||
		(io->operation != BDEV_READ && io->operation != BDEV_FLUSH && !is_whole_clusters);

	if (io->status != NO_SPACE) {
		world_require(world, world->may_fail, "operation %d failed with status %#x",
			      io->operation, io->status);
		return;
	}
	note_if_full(world);
	world_require(world, may_need_space, "operation %d needs no space, and was refused it",
		      io->operation);
	world_require(world,
		      !model->before[own->volume].is_thick || !model->after[own->volume].is_thick,
		      "thick volume %d was refused space", own->volume);
	world_require(world, world->last_full_at >= own->began_at,
		      "volume %d was refused space, though there was some", own->volume);
	world->refused_writes++;
}

static void end_change(struct world *world, const struct world_io *own)
{
	const struct bdev_io *io = &own->io;
	uint32_t now = ++world->model->clock;
	bool is_certain = !io->status && (!own->is_in_doubt || io->force_unit_access) &&
			  (io->operation != BDEV_DEALLOCATE || io->bdev->deallocated_reads_zeros);

	for (uint32_t at = own->first; at < own->first + own->count; at++) {
		struct model_block *block = &world->model->blocks[own->volume][at];

		block_end(block, own->value, now);
		if (is_certain)
			block_supersede(block, own->began_at, now,
					io->force_unit_access || !io->bdev->has_write_cache);
	}
}

static void end_io(struct bdev_io *io)
{
	struct world_io *own = container_of(io, struct world_io, io);
	struct world *world = own->world;

	world_require(world, own->is_busy, "an I/O completed twice");
	own->is_busy = false;
	world->busy_count--;
	if (io->operation != BDEV_READ && io->operation != BDEV_FLUSH)
		end_change(world, own);
	if (io->status) {
		check_failure(world, own);
	} else if (io->operation == BDEV_READ) {
		if (io->has_omitted_zeros)
			memset(io->buffer, 0, bdev_io_size(io));
		check_read(world, own->volume, own->first, own->count, io->buffer, LEARNS_NOTHING);
	} else if (io->operation == BDEV_FLUSH) {
		for (uint32_t at = 0; at < model_max_blocks(world->model); at++)
			block_flush(&world->model->blocks[own->volume][at], own->began_at);
	}
}

static void choose_range(struct world *world, struct world_io *own)
{
	const uint32_t units[] = {world->model->block_size, 4 * KIB, 4 * KIB, VOLUME_CLUSTER_SIZE};
	uint32_t unit = units[chance_below(&world->chance, ARRAY_SIZE(units))] / units[0];
	uint32_t limit = world->io_limits[own->volume], group = model_group_blocks(world->model);
	uint32_t most = chance_one_in(&world->chance, 6) ? group / unit : 3;

	const struct world_io *other = &world->ios[chance_below(&world->chance, WORLD_IOS)];

	own->first = chance_below(&world->chance, howmany(limit, unit)) * unit;
	if (other != own && other->first < limit && chance_one_in(&world->chance, 2))
		own->first = other->first / unit * unit;
	limit = MIN(limit, (own->first / group + 1) * group);

	uint32_t count = (1 + chance_below(&world->chance, most)) * unit;

	own->count = MIN(count, limit - own->first);
}

/* Writes to one block may race, and any of them may win. A read races with none. */
static bool may_start(const struct world *world, const struct world_io *own, bool is_read)
{
	for (const struct world_io *other = world->ios; other < world->ios + WORLD_IOS; other++)
		if (other->is_busy && other->volume == own->volume &&
		    (is_read || other->io.operation == BDEV_READ) &&
		    other->first < own->first + own->count &&
		    own->first < other->first + other->count)
			return false;
	for (uint32_t at = own->first; at < own->first + own->count; at++)
		if (world->model->blocks[own->volume][at].count == MODEL_MAX_VALUES ||
		    (own->volume == world->snapshot_source &&
		     world->model->blocks[world->snapshot][at].count == MODEL_MAX_VALUES))
			return false;
	return true;
}

static enum bdev_operation choose_operation(struct world *world, int index)
{
	static const enum bdev_operation operations[] = {
		BDEV_WRITE, BDEV_WRITE, BDEV_WRITE, BDEV_WRITE, BDEV_WRITE,	   BDEV_WRITE,
		BDEV_WRITE, BDEV_READ,	BDEV_READ,  BDEV_FLUSH, BDEV_WRITE_ZEROES, BDEV_DEALLOCATE};

	if (world->model->before[index].is_read_only || world->model->after[index].is_read_only)
		return BDEV_READ;
	return operations[chance_below(&world->chance, ARRAY_SIZE(operations))];
}

static void note_change(struct world *world, struct world_io *own)
{
	struct volume_model *model = world->model;

	own->value = own->io.operation == BDEV_WRITE ? own->began_at : 0;
	for (uint32_t i = 0; i < own->count; i++) {
		model_fill(model, (uint8_t *)own->io.buffer + (size_t)i * model->block_size,
			   own->first + i, own->value);
		block_begin(&model->blocks[own->volume][own->first + i], own->value);
		if (own->volume == world->snapshot_source)
			block_begin(&model->blocks[world->snapshot][own->first + i], own->value);
	}
}

static void submit(struct world *world, struct volume *volume, struct bdev_io *io)
{
	unsigned thread = chance_below(&world->chance, WORLD_THREADS);

	world->must_poll[thread] = true;
	bdev_submit(bdev_set_thread(world->set, thread), volume_bdev(volume), io);
}

static void start_any_io(struct world *world)
{
	size_t slot = chance_below(&world->chance, WORLD_IOS);
	struct world_io *own = &world->ios[slot];
	int index = (int)chance_below(&world->chance, MODEL_VOLUMES);

	world->io_budget--;
	for (unsigned i = 0; i < MODEL_VOLUMES && !world->io_limits[index]; i++)
		index = (index + 1) % MODEL_VOLUMES;
	if (own->is_busy || !world->io_limits[index])
		return;

	enum bdev_operation operation = choose_operation(world, index);
	bool may_force = operation == BDEV_WRITE || operation == BDEV_WRITE_ZEROES;

	*own = (struct world_io){
		.world = world, .volume = index, .began_at = ++world->model->clock};
	if (operation != BDEV_FLUSH)
		choose_range(world, own);
	if (!may_start(world, own, operation == BDEV_READ))
		return;
	own->io = (struct bdev_io){
		.operation = operation,
		.first_block = model_place(world->model, own->first),
		.block_count = own->count,
		.buffer = world->buffers + slot * MODEL_GROUP_SIZE,
		.done = end_io,
	};
	own->io.force_unit_access = may_force && chance_one_in(&world->chance, 8);
	own->io.may_deallocate = operation == BDEV_WRITE_ZEROES && chance_one_in(&world->chance, 2);
	own->io.may_omit_zeros = operation == BDEV_READ && chance_one_in(&world->chance, 2);
	if (operation == BDEV_READ)
		memset(own->io.buffer, 0xee, (size_t)own->count * world->model->block_size);
	else
		note_change(world, own);
	own->is_busy = true;
	world->busy_count++;
	note_if_full(world);
	submit(world, world->volumes[index], &own->io);
}

/* Only when a worker would, so that a lost wake-up is a hang. */
static bool poll_if_awake(struct world *world, unsigned index)
{
	struct bdev_thread *thread = bdev_set_thread(world->set, index);

	if (!world->must_poll[index] && !thread->mailbox.newest &&
	    !bdev_thread_needs_polling(thread))
		return false;
	world->must_poll[index] = bdev_thread_poll(thread, world->now += 10 * MICROSECOND);
	return true;
}

static bool step_device(struct world *world)
{
	if (!lossy_bdev_step(world->device))
		return false;
	world->idle_steps = 0;
	for (unsigned i = 0; i < WORLD_THREADS; i++)
		world->must_poll[i] = true;
	return true;
}

static void step(void *context)
{
	struct world *world = context;
	unsigned choice = chance_below(&world->chance, WORLD_THREADS + 3);

	world_require(world, world->idle_steps++ < MAX_IDLE_STEPS, "the store hangs, with %u I/Os",
		      world->busy_count);
	if (choice < WORLD_THREADS)
		poll_if_awake(world, choice);
	else if (choice > WORLD_THREADS)
		step_device(world);
	else if (world->io_budget)
		start_any_io(world);
	if (world->busy_count)
		note_if_full(world);
}

void world_spend_budget(struct world *world)
{
	while (world->io_budget)
		step(world);
}

void world_drain(struct world *world, int index)
{
	world->io_budget = 0;
	for (size_t i = 0; i < WORLD_IOS; i++)
		while (world->ios[i].is_busy &&
		       (index == MODEL_NONE || world->ios[i].volume == index))
			step(world);
	for (unsigned i = 0; i < WORLD_THREADS; i++)
		poll_if_awake(world, i);
}

static void note_end(struct bdev_io *io)
{
	container_of(io, struct world_io, io)->is_busy = false;
}

nvme_status_t world_run(struct world *world, struct volume *volume, struct bdev_io io)
{
	struct world_io own = {.io = io, .is_busy = true};

	own.io.buffer = world_buffer(world);
	own.io.done = note_end;
	submit(world, volume, &own.io);
	while (own.is_busy)
		step(world);
	return own.io.status;
}

void world_verify(struct world *world, int index, uint32_t block_count, enum world_lesson lesson)
{
	uint32_t group = model_group_blocks(world->model);

	for (uint32_t first = 0; first < block_count; first += group) {
		const struct bdev_io read = {.operation = BDEV_READ,
					     .first_block = model_place(world->model, first),
					     .block_count = MIN(group, block_count - first)};
		nvme_status_t status = world_run(world, world->volumes[index], read);

		/* One fault of the device may fail one read. */
		if (status && world->may_fail)
			status = world_run(world, world->volumes[index], read);
		world_require(world, !status, "reading volume %d failed with %#x", index, status);
		check_read(world, index, first, read.block_count, world_buffer(world), lesson);
	}
}

void world_doubt(struct world *world)
{
	world->may_fail = world->may_have_lost_cache = true;
	for (size_t i = 0; i < WORLD_IOS; i++)
		world->ios[i].is_in_doubt = true;
	for (unsigned index = 0; index < MODEL_VOLUMES; index++)
		for (uint32_t at = 0; at < model_max_blocks(world->model); at++)
			block_doubt(&world->model->blocks[index][at]);
}

void world_take_volume(struct world *world, int index, struct volume *volume)
{
	world->volumes[index] = volume;
	world_require(world, bdev_set_add(world->set, volume_bdev(volume), &world->error) == 0,
		      "%s", world->error.text);
}

void world_drop_volume(struct world *world, int index)
{
	world->io_limits[index] = 0;
	world_drain(world, index);
	bdev_set_remove(world->set, volume_bdev(world->volumes[index]));
	world->volumes[index] = NULL;
}

void world_take_store(struct world *world, struct volume_store *store)
{
	world_require(world,
		      store && bdev_stack_claim(volume_store_stack(store), &world->error) == 0,
		      "%s", world->error.text);
	world->store = store;
}

void world_drop_store(struct world *world)
{
	for (int index = 0; index < MODEL_VOLUMES; index++)
		if (world->volumes[index])
			world_drop_volume(world, index);
	bdev_stack_release(volume_store_stack(world->store));
}

static struct bdev_set *create_set(void)
{
	size_t size = BUFFERS_SIZE + BDEV_DMA_SIZE(WORLD_THREADS);
	struct error error;
	struct bdev_set *set =
		bdev_set_create(WORLD_THREADS, aligned_alloc(4096, size), size, &error);

	assert_non_null(set);
	assert_int_equal(bdev_set_reserve_dma(set, &error), 0);
	return set;
}

void worlds_clean_up(void)
{
	for (size_t i = 0; i < WORLD_DEPTH && sets[i]; i++) {
		void *region = sets[i]->dma_base;

		bdev_set_destroy(sets[i]);
		free(region);
		sets[i] = NULL;
	}
}

void world_begin(struct world *world)
{
	world->depth = world->outer ? world->outer->depth + 1 : 0;
	world->set = sets[world->depth] = sets[world->depth] ?: create_set();
	world->buffers = world->set->dma_base;
	world->snapshot = world->snapshot_source = MODEL_NONE;
	world->device->context = world;
	assert_int_equal(bdev_set_add(world->set, &world->device->bdev, &world->error), 0);
	volume_wait_by(step, world);
}

void world_end(struct world *world)
{
	world_require(world, !world->device->command_count, "a closed store has I/O in its device");
	bdev_set_remove(world->set, &world->device->bdev);
	bdev_close(&world->device->bdev);
	volume_wait_by(world->outer ? step : NULL, world->outer);
}
