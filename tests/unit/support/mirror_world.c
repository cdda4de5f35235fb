/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/mirror_world.h"

#include "nvme/bdev/core/dma.h"

#include <errno.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define MAX_BLOCK_SIZE (4 * KIB)
#define MAX_IO_BLOCKS 24
#define IO_BUFFER_SIZE (MAX_IO_BLOCKS * MAX_BLOCK_SIZE)
#define HOST_BUFFERS_SIZE (MIRROR_WORLD_IOS * IO_BUFFER_SIZE)
#define BUFFERS_SIZE (HOST_BUFFERS_SIZE + MIRROR_WORLD_BLOCKS * MAX_BLOCK_SIZE)
#define STORE_SIZE (32 * VOLUME_CLUSTER_SIZE)
#define RECORD_DEVICE_SIZE (256 * KIB)
#define REGION_SIZE (16 * KIB)
#define ZONE_SIZE (32 * KIB)
#define TIMEOUT (10 * SECOND)
#define LEAP (250 * MILLISECOND)
#define STEPS_PER_LEAP 400 /* while there is work; so only a frozen disk is ever overdue */
#define PATIENCE (1000 * SECOND)
#define MAX_STEPS 20000000

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `disk`. */
#define for_each_disk(disk, world)                                                                 \
	for (struct mirror_disk *disk = (world)->disks;                                            \
	     (disk) <= (world)->disks + MIRROR_WORLD_DISKS; (disk)++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct world_call {
	struct mirror_call call;
	bool has_ended;
};

static struct bdev_set *sets[MIRROR_WORLD_DEPTH];

void mirror_world_fail(const struct mirror_world *world, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprint_error(format, arguments);
	va_end(arguments);
	for (; world; world = world->outer)
		print_error("\n  at change %" PRIu64 " of the devices, %s", world->changes,
			    world->origin);
	print_error("\n");
	memset(sets, 0, sizeof(sets)); /* they are in use, so a later test needs others */
	fail();
}

void mirror_world_trace(const struct mirror_world *world, const char *format, ...)
{
	static int is_wanted = -1;
	va_list arguments;

	if (is_wanted < 0)
		is_wanted = getenv("NVMFX_TRACE") != NULL;
	if (!is_wanted)
		return;
	printf("%*s%" PRIu64 ": ", 8 * (int)world->depth, "", world->changes);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	fflush(stdout);
}

static bool one_in(struct mirror_world *world, unsigned count)
{
	return chance_one_in(&world->chance, count);
}

/* The model. */

static void fill(const struct mirror_world *world, uint8_t *bytes, uint32_t block, uint32_t value)
{
	model_fill(&(struct volume_model){.block_size = world->profile->block_size}, bytes, block,
		   value);
}

static uint32_t read_value(const struct mirror_world *world, const uint8_t *bytes, uint32_t block)
{
	int64_t value = model_read_value(
		&(struct volume_model){.block_size = world->profile->block_size}, bytes, block);

	mirror_require(world, value >= 0, "block %u has bytes that it never got (%#x...)", block,
		       bytes[0]);
	return value;
}

static void check_value(const struct mirror_world *world, uint32_t block, uint32_t value)
{
	mirror_require(world, block_may_hold(&world->blocks[block], value, false),
		       "block %u holds write %u, though a later one was %s", block, value,
		       block_may_hold(&world->blocks[block], value, true) ? "acknowledged or read"
									  : "durable");
}

static void end_read(struct mirror_world *world, const struct mirror_world_io *own)
{
	const struct bdev_io *io = &own->io;
	const uint8_t *bytes = io->buffer;
	uint32_t now = ++world->clock;

	for (uint32_t at = io->first_block; at < io->first_block + io->block_count;
	     at++, bytes += world->profile->block_size) {
		uint32_t value = io->has_omitted_zeros ? 0 : read_value(world, bytes, at);

		if (own->is_raced)
			continue;
		check_value(world, at, value);
		block_settle_on(&world->blocks[at], value, now);
	}
}

static void end_change(struct mirror_world *world, const struct mirror_world_io *own)
{
	const struct bdev_io *io = &own->io;
	uint32_t now = ++world->clock;

	for (uint32_t at = io->first_block; at < io->first_block + io->block_count; at++) {
		block_end(&world->blocks[at], own->value, now);
		if (io->operation != BDEV_DEALLOCATE || world->device->deallocated_reads_zeros)
			block_supersede(&world->blocks[at], own->began_at, now,
					io->force_unit_access);
	}
}

static void trace_io(const struct mirror_world *world, const char *event, const struct bdev_io *io,
		     uint32_t value)
{
	static const char *const names[] = {"read", "write", "flush", "zero", "deallocate"};

	mirror_world_trace(world, "%s %s%s %" PRIu64 "+%" PRIu64 " #%u, status %#x", event,
			   names[io->operation], io->force_unit_access ? " FUA" : "",
			   io->first_block, io->block_count, value, io->status);
}

/* One member always has all the data and no fault, so no I/O may fail. */
static void end_io(struct bdev_io *io)
{
	struct mirror_world_io *own = container_of(io, struct mirror_world_io, io);
	struct mirror_world *world = own->world;

	trace_io(world, "host ends", io, own->began_at);
	mirror_require(world, own->is_busy, "an I/O completed twice");
	own->is_busy = false;
	world->busy_count--;
	world->progressed_at = world->now;
	if (io->status == BDEV_SC_BUFFER_LOST && io->operation == BDEV_READ && own->was_kept) {
		world->lost_buffers++;
		return;
	}
	mirror_require(world, !io->status, "operation %d failed with status %#x", io->operation,
		       io->status);
	if (io->operation == BDEV_READ) {
		mirror_require(world, !own->was_kept, "a hung member may yet fill a read's buffer");
		end_read(world, own);
	} else if (io->operation == BDEV_FLUSH) {
		for (uint32_t at = 0; at < MIRROR_WORLD_BLOCKS; at++)
			block_flush(&world->blocks[at], own->began_at);
	} else {
		end_change(world, own);
	}
}

/* The hosts. */

static void submit(struct mirror_world *world, struct mirror_world_io *own)
{
	unsigned thread = chance_below(&world->chance, MIRROR_WORLD_THREADS);

	own->world = world;
	own->io.done = end_io;
	own->is_busy = true;
	world->busy_count++;
	world->must_poll[thread] = true;
	trace_io(world, "host starts", &own->io, own->began_at);
	bdev_submit(bdev_set_thread(world->set, thread), world->device, &own->io);
}

/* Half of all I/O goes where another is, or has just been. */
static void choose_range(struct mirror_world *world, struct bdev_io *io)
{
	const struct bdev_io *other =
		&world->ios[chance_below(&world->chance, MIRROR_WORLD_IOS)].io;
	uint64_t count = 1 + chance_below(&world->chance, one_in(world, 6) ? MAX_IO_BLOCKS : 3);

	io->first_block = one_in(world, 2) ? other->first_block
					   : chance_below(&world->chance, MIRROR_WORLD_BLOCKS);
	io->block_count = MIN(count, MIRROR_WORLD_BLOCKS - io->first_block);
}

static void note_races(struct mirror_world *world, struct mirror_world_io *own)
{
	const struct bdev_io *io = &own->io;

	for (struct mirror_world_io *other = world->ios; other < world->ios + MIRROR_WORLD_IOS;
	     other++)
		if (other->is_busy &&
		    (io->operation == BDEV_READ) != (other->io.operation == BDEV_READ) &&
		    other->io.first_block < io->first_block + io->block_count &&
		    io->first_block < other->io.first_block + other->io.block_count)
			own->is_raced = other->is_raced = true;
}

static bool begin_change(struct mirror_world *world, struct mirror_world_io *own)
{
	const struct bdev_io *io = &own->io;

	for (uint32_t i = 0; i < io->block_count; i++)
		if (world->blocks[io->first_block + i].count == MODEL_MAX_VALUES)
			return false;
	own->value = io->operation == BDEV_WRITE ? own->began_at : 0;
	for (uint32_t i = 0; i < io->block_count; i++) {
		fill(world, (uint8_t *)io->buffer + (size_t)i * world->profile->block_size,
		     io->first_block + i, own->value);
		block_begin(&world->blocks[io->first_block + i], own->value);
	}
	return true;
}

static void start_any_io(struct mirror_world *world)
{
	static const enum bdev_operation operations[] = {
		BDEV_WRITE, BDEV_WRITE, BDEV_WRITE, BDEV_WRITE, BDEV_WRITE,	   BDEV_READ,
		BDEV_READ,  BDEV_READ,	BDEV_READ,  BDEV_FLUSH, BDEV_WRITE_ZEROES, BDEV_DEALLOCATE};
	enum bdev_operation operation =
		operations[chance_below(&world->chance, ARRAY_SIZE(operations))];
	size_t slot = chance_below(&world->chance, MIRROR_WORLD_IOS);
	struct mirror_world_io *own = &world->ios[slot];
	struct bdev_io *io = &own->io;

	world->io_budget--;
	if (own->is_busy || own->kept ||
	    (operation == BDEV_DEALLOCATE && !world->device->can_deallocate))
		return;
	*own = (struct mirror_world_io){
		.io = {operation, .buffer = world->worker.buffers + slot * IO_BUFFER_SIZE},
		.began_at = ++world->clock,
	};
	if (operation != BDEV_FLUSH)
		choose_range(world, io);
	io->force_unit_access =
		(operation == BDEV_WRITE || operation == BDEV_WRITE_ZEROES) && one_in(world, 6);
	io->may_deallocate = operation == BDEV_WRITE_ZEROES && one_in(world, 2);
	io->may_omit_zeros = operation == BDEV_READ && one_in(world, 2);
	if (operation == BDEV_READ)
		memset(io->buffer, 0xee, io->block_count * world->profile->block_size);
	else if (!begin_change(world, own))
		return;
	note_races(world, own);
	submit(world, own);
}

static struct mirror_world_io *io_with_buffer(struct bdev_worker *worker, const void *address)
{
	return &container_of(worker, struct mirror_world, worker)
			->ios[((const uint8_t *)address - worker->buffers) / IO_BUFFER_SIZE];
}

static void *keep_buffer(struct bdev_worker *worker, const void *address)
{
	struct mirror_world_io *own = io_with_buffer(worker, address);

	own->kept++;
	own->was_kept = true;
	return own->io.buffer;
}

static void put_buffer(struct bdev_worker *worker, void *buffer)
{
	io_with_buffer(worker, buffer)->kept--;
}

/* Each leap of the clock wakes all the workers. */
static void set_alarm(struct bdev_worker *worker, uint64_t deadline)
{
	(void)worker;
	(void)deadline;
}

/* Steps. */

static void wake_workers(struct mirror_world *world)
{
	memset(world->must_poll, true, sizeof(world->must_poll));
}

static bool poll_if_awake(struct mirror_world *world, unsigned index)
{
	struct bdev_thread *thread = bdev_set_thread(world->set, index);

	if (!world->must_poll[index] && !thread->mailbox.newest &&
	    !bdev_thread_needs_polling(thread))
		return false;
	world->must_poll[index] = bdev_thread_poll(thread, world->now += 10 * MICROSECOND);
	return true;
}

static bool step_disk(struct mirror_world *world, struct mirror_disk *disk)
{
	if (disk->is_frozen || !lossy_bdev_step(disk->lossy))
		return false;
	wake_workers(world);
	return true;
}

static bool take_turn(struct mirror_world *world, unsigned actor)
{
	if (actor < MIRROR_WORLD_THREADS)
		return poll_if_awake(world, actor);
	actor -= MIRROR_WORLD_THREADS;
	if (actor <= MIRROR_WORLD_DISKS)
		return step_disk(world, &world->disks[actor]);
	if (mailbox_deliver(&world->control))
		return true;
	if (!world->io_budget || !world->device)
		return false;
	start_any_io(world);
	return true;
}

void mirror_world_step(struct mirror_world *world)
{
	const unsigned actor_count = MIRROR_WORLD_THREADS + MIRROR_WORLD_DISKS + 2;
	unsigned first = chance_below(&world->chance, actor_count), tried = 0;

	mirror_require(world,
		       world->now - world->progressed_at < PATIENCE && world->steps++ < MAX_STEPS,
		       "the mirror hangs, with %u I/Os", world->busy_count);
	while (tried < actor_count && !take_turn(world, (first + tried) % actor_count))
		tried++;
	if (tried == actor_count || one_in(world, STEPS_PER_LEAP)) {
		world->now += LEAP;
		wake_workers(world);
	}
}

static void step_for_call(void *world)
{
	mirror_world_step(world);
}

void mirror_world_work(struct mirror_world *world, unsigned io_count)
{
	for (world->io_budget = io_count; world->io_budget;)
		for (unsigned steps = chance_below(&world->chance, 32); steps; steps--)
			mirror_world_step(world);
}

void mirror_world_drain(struct mirror_world *world)
{
	world->io_budget = 0;
	while (world->busy_count)
		mirror_world_step(world);
}

void mirror_world_rest(struct mirror_world *world, uint64_t time)
{
	for (uint64_t end = world->now + time; world->now < end;)
		mirror_world_step(world);
	world->progressed_at = world->now;
}

static void note_call_end(struct mirror_call *call)
{
	container_of(call, struct world_call, call)->has_ended = true;
}

struct mirror_call *mirror_world_call(struct mirror_world *world)
{
	static struct world_call calls[MIRROR_WORLD_DEPTH];

	calls[world->depth] =
		(struct world_call){.call = {.reply_to = &world->control, .done = note_call_end}};
	return &calls[world->depth].call;
}

int mirror_world_await(struct mirror_world *world, struct mirror_call *call)
{
	while (!container_of(call, struct world_call, call)->has_ended)
		mirror_world_step(world);
	world->progressed_at = world->now;
	world->error = call->error;
	return call->result;
}

/* Checks. */

/* Its buffer is not a host's, so a hung member cannot take it. */
void mirror_world_verify(struct mirror_world *world)
{
	mirror_world_drain(world);
	for (uint32_t first = 0; first < MIRROR_WORLD_BLOCKS;) {
		uint32_t count = 1 + chance_below(&world->chance, MIRROR_WORLD_BLOCKS);
		struct mirror_world_io own = {
			.io = {BDEV_READ, .first_block = first,
			       .block_count = MIN(count, MIRROR_WORLD_BLOCKS - first),
			       .buffer = world->worker.buffers + HOST_BUFFERS_SIZE}};

		submit(world, &own);
		mirror_world_drain(world);
		first += count;
	}
}

uint64_t mirror_world_first_block(const struct mirror_world *world)
{
	return world->profile->has_superblock ? MIRROR_DATA_OFFSET / world->profile->block_size : 0;
}

void mirror_world_verify_disk(struct mirror_world *world, unsigned disk)
{
	uint8_t bytes[MAX_BLOCK_SIZE];

	for (uint32_t at = 0; at < MIRROR_WORLD_BLOCKS; at++) {
		lossy_bdev_peek(world->disks[disk].lossy, mirror_world_first_block(world) + at,
				bytes);
		check_value(world, at, read_value(world, bytes, at));
	}
}

void mirror_world_compare_members(struct mirror_world *world)
{
	uint64_t start = mirror_world_first_block(world);
	uint64_t end = start + mirror_bdev(world->mirror)->block_count;
	uint8_t bytes[2][MAX_BLOCK_SIZE];
	const struct lossy_bdev *first = NULL;

	for_each_disk(disk, world)
	{
		if (mirror_find_member(world->mirror, &disk->lossy->bdev) < 0)
			continue;
		for (uint64_t at = start; first && at < end; at++) {
			lossy_bdev_peek(first, at, bytes[0]);
			lossy_bdev_peek(disk->lossy, at, bytes[1]);
			mirror_require(
				world, memcmp(bytes[0], bytes[1], world->profile->block_size) == 0,
				"%s and %s are said to be in step, but differ in block %" PRIu64,
				first->bdev.name, disk->lossy->bdev.name, at - start);
		}
		first = first ?: disk->lossy;
	}
}

/* The disks. */

/* Until a failed Flush has been reported, nobody can know that a read has missed the lost cache. */
static bool hides_lost_cache(struct lossy_bdev *lossy, const struct mirror *mirror)
{
	int slot = mirror && lossy->failed_flushes ? mirror_find_member(mirror, &lossy->bdev) : -1;

	if (slot < 0 || !mirror_is_current(mirror, slot))
		lossy->failed_flushes = 0;
	return lossy->failed_flushes;
}

static nvme_status_t inject_fault(struct lossy_bdev *lossy, const struct bdev_io *io)
{
	struct mirror_disk *disk = lossy->context;
	bool is_on_bad_block =
		io->operation != BDEV_FLUSH && disk->bad_block - io->first_block < io->block_count;
	bool is_unreadable = hides_lost_cache(lossy, disk->world->mirror) || is_on_bad_block;
	bool fails = disk->is_dead || (io->operation == BDEV_READ && is_unreadable) ||
		     (io->operation == BDEV_WRITE && disk->fails_next_write);

	trace_io(disk->world, lossy->bdev.name, io, fails);
	if (io->operation == BDEV_WRITE) {
		disk->fails_next_write = false;
		if (is_on_bad_block && !fails)
			disk->bad_block = NO_BAD_BLOCK;
	}
	return fails ? bdev_status_from_errno(EIO, io->operation) : NVME_SC_SUCCESS;
}

static void note_change(struct lossy_bdev *lossy)
{
	struct mirror_world *world = ((struct mirror_disk *)lossy->context)->world;

	world->changes++;
	if (world->changed)
		world->changed(world);
}

static void put_data(struct mirror_world *world, unsigned index)
{
	const struct mirror_profile *profile = world->profile;
	bool may_be_read = !index || (index < profile->member_count && !profile->keeps_first);
	uint32_t value = ++world->clock;
	uint8_t bytes[MAX_BLOCK_SIZE];

	for (uint32_t at = 0; at < MIRROR_WORLD_BLOCKS; at++) {
		fill(world, bytes, at, value);
		lossy_bdev_poke(world->disks[index].lossy,
				(mirror_world_first_block(world) + at) * profile->block_size, bytes,
				profile->block_size);
		if (profile->has_volume_store) {
			block_set(&world->blocks[at], 0);
		} else if (may_be_read) {
			block_begin(&world->blocks[at], value);
			block_end(&world->blocks[at], value, world->clock);
		}
	}
}

void mirror_world_make_disks(struct mirror_world *world)
{
	static const char *const names[] = {"Disk0", "Disk1", "Disk2", "Disk3", "Record"};
	const struct mirror_profile *profile = world->profile;
	uint64_t blocks =
		profile->has_volume_store ? STORE_SIZE / profile->block_size : MIRROR_WORLD_BLOCKS;

	static_assert(ARRAY_SIZE(names) == ARRAY_SIZE(world->disks), "each disk has a name");
	for (unsigned i = 0; i <= MIRROR_WORLD_DISKS; i++) {
		bool is_record = i == MIRROR_WORLD_DISKS;

		world->disks[i].lossy = lossy_bdev_create(&(struct lossy_options){
			names[i], profile->block_size,
			is_record ? RECORD_DEVICE_SIZE / profile->block_size
				  : mirror_world_first_block(world) + blocks,
			.seed = chance_next(&world->chance), profile->deallocated_reads_zeros});
		if (!is_record)
			put_data(world, i);
	}
}

/* A crash may come before the mirror has seen that a member lost its cache. */
void mirror_world_crash_disks(struct mirror_world *world, bool loses_power)
{
	struct mirror_world *outer = world->outer;
	bool may_have_lost_cache = loses_power;

	for (unsigned i = 0; i <= MIRROR_WORLD_DISKS; i++) {
		world->disks[i].lossy =
			(loses_power ? lossy_bdev_after_power_cut : lossy_bdev_after_kill)(
				outer->disks[i].lossy, chance_next(&world->chance));
		may_have_lost_cache |= outer->disks[i].may_have_lost_cache;
	}
	world->clock = outer->clock + 1;
	memcpy(world->blocks, outer->blocks, sizeof(world->blocks));
	for (struct model_block *block = world->blocks; block < world->blocks + MIRROR_WORLD_BLOCKS;
	     block++) {
		for (unsigned i = 0; i < block->count; i++)
			while (block->values[i].in_flight)
				block_end(block, block->values[i].value, world->clock);
		if (may_have_lost_cache)
			block_doubt(block);
	}
}

/* The mirror. */

static struct mirror_options options_for(struct mirror_world *world, unsigned present)
{
	static const struct bdev_kind kind = {.name = "mirror", MIRROR_OPERATIONS};
	const struct mirror_profile *profile = world->profile;
	struct mirror_options options = {
		.name = "Mirror",
		.kind = profile->is_move ? NULL : &kind,
		.has_superblock = profile->has_superblock,
		.is_move = profile->is_move,
		.timeout = TIMEOUT,
		.forced_member = world->forced_member,
		.keeps_first = profile->keeps_first,
		.region_size = REGION_SIZE / MAX_BLOCK_SIZE * profile->block_size,
		.zone_size = ZONE_SIZE / MAX_BLOCK_SIZE * profile->block_size,
	};

	if (profile->has_state_directory)
		options.record_device = &world->disks[MIRROR_WORLD_DISKS].lossy->bdev;
	for (unsigned i = 0; i < MIRROR_WORLD_DISKS; i++)
		if (present & 1U << i)
			options.members[i] = &world->disks[i].lossy->bdev;
	return options;
}

static void require_success(struct mirror_world *world, bool has_succeeded)
{
	mirror_require(world, has_succeeded, "%s", world->error.text);
}

static struct bdev *start_mirror(struct mirror_world *world)
{
	struct bdev *bdev = mirror_bdev(world->mirror);

	if (!world->profile->is_move)
		require_success(world, bdev_set_add(world->set, bdev, &world->error) == 0);
	mirror_start(world->mirror);
	if (!world->never_copies)
		mirror_start_copying(world->mirror);
	return bdev;
}

static void use_volume(struct mirror_world *world, struct volume *volume)
{
	require_success(world, volume != NULL);
	world->device = volume_bdev(volume);
}

void mirror_world_create(struct mirror_world *world)
{
	const struct mirror_options options =
		options_for(world, (1U << world->profile->member_count) - 1);
	const struct volume_store_options store = {.name = "store", .size_unit = 4 * KIB};
	const struct volume_options volume = {.name = "volume",
					      .size = (uint64_t)MIRROR_WORLD_BLOCKS *
						      world->profile->block_size};

	world->mirror = mirror_create(world->set, &options, &world->error);
	require_success(world, world->mirror != NULL);

	struct bdev *bdev = start_mirror(world);

	if (!world->profile->has_volume_store) {
		world->device = bdev;
		return;
	}
	world->store = volume_store_create(world->set, bdev, &store, &world->error);
	require_success(world, world->store != NULL);
	use_volume(world, volume_create(world->store, &volume, &world->error));
}

int mirror_world_open(struct mirror_world *world, unsigned present)
{
	const struct mirror_options options = options_for(world, present);

	world->mirror = mirror_open(world->set, &options, &world->error);
	mirror_world_trace(world, "opening with disks %#x: %s", present,
			   world->mirror ? "done" : world->error.text);
	if (!world->mirror)
		return world->error.code;

	struct bdev *bdev = start_mirror(world);

	if (!world->profile->has_volume_store) {
		world->device = bdev;
		return 0;
	}
	world->store = volume_store_open(world->set, bdev, &world->error);
	require_success(world, world->store != NULL);
	use_volume(world, volume_find(world->store, "volume"));
	return 0;
}

static void poll_all(struct mirror_world *world)
{
	wake_workers(world);
	for (unsigned i = 0; i < MIRROR_WORLD_THREADS; i++)
		poll_if_awake(world, i);
}

void mirror_world_close(struct mirror_world *world)
{
	struct mirror *mirror = world->mirror;
	struct mirror_call *call = mirror_world_call(world);

	mirror_world_drain(world);
	poll_all(world);
	world->device = NULL;
	if (world->store)
		require_success(world, volume_store_close(world->store, &world->error) == 0);
	world->store = NULL;
	mirror_stop(mirror, call);
	require_success(world, mirror_world_await(world, call) == 0);
	world->mirror = NULL;
	if (!world->profile->is_move)
		bdev_set_remove(world->set, mirror_bdev(mirror));
	require_success(world, bdev_close_checked(mirror_bdev(mirror), &world->error) == 0);
}

/* Worlds. */

static struct bdev_set *create_set(void)
{
	size_t size = BUFFERS_SIZE + BDEV_DMA_SIZE(MIRROR_WORLD_THREADS);
	struct error error;
	struct bdev_set *set =
		bdev_set_create(MIRROR_WORLD_THREADS, aligned_alloc(4096, size), size, &error);

	assert_non_null(set);
	assert_int_equal(bdev_set_reserve_dma(set, &error), 0);
	return set;
}

void mirror_worlds_clean_up(void)
{
	for (size_t i = 0; i < MIRROR_WORLD_DEPTH && sets[i]; i++) {
		void *region = sets[i]->dma_base;

		bdev_set_destroy(sets[i]);
		free(region);
		sets[i] = NULL;
	}
}

void mirror_world_begin(struct mirror_world *world)
{
	world->depth = world->outer ? world->outer->depth + 1 : 0;
	world->set = sets[world->depth] = sets[world->depth] ?: create_set();
	world->control.wake_fd = -1;
	world->worker = (struct bdev_worker){.buffers = world->set->dma_base,
					     .buffers_size = HOST_BUFFERS_SIZE,
					     .keep_buffer = keep_buffer,
					     .put_buffer = put_buffer,
					     .set_alarm = set_alarm};
	for (unsigned i = 0; i < MIRROR_WORLD_THREADS; i++)
		bdev_set_thread(world->set, i)->worker = &world->worker;
	for_each_disk(disk, world)
	{
		disk->world = world;
		disk->bad_block = NO_BAD_BLOCK;
		disk->lossy->context = disk;
		disk->lossy->fails = inject_fault;
		disk->lossy->changed = note_change;
		assert_int_equal(bdev_set_add(world->set, &disk->lossy->bdev, &world->error), 0);
	}
	volume_wait_by(step_for_call, world);
	mirror_world_trace(world, "%s", world->origin);
}

void mirror_world_end(struct mirror_world *world)
{
	world->changed = NULL;
	for_each_disk(disk, world) disk->is_frozen = false;
	while (bdev_set_check_not_hung(world->set, &world->error) < 0)
		mirror_world_step(world);
	for (unsigned i = 0; i < MIRROR_WORLD_IOS; i++)
		mirror_require(world, !world->ios[i].kept, "a host's buffer was never given back");
	for_each_disk(disk, world)
	{
		mirror_require(world, !disk->lossy->command_count && !disk->lossy->bdev.claim,
			       "a closed mirror still uses %s", disk->lossy->bdev.name);
		bdev_set_remove(world->set, &disk->lossy->bdev);
		bdev_close(&disk->lossy->bdev);
	}
	volume_wait_by(world->outer ? step_for_call : NULL, world->outer);
}
