/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/volume_rig.h"

#include "nvme/support/clock.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define PAGE (4 * KIB)
#define STALE_BYTE 0xee

static struct cached_disk *disk_of(const struct bdev *bdev)
{
	return container_of(bdev, struct cached_disk, bdev);
}

static void flush_pages(struct cached_disk *disk, uint64_t first, uint64_t end)
{
	for (bool *at = disk->is_dirty + first;
	     (at = memchr(at, true, disk->is_dirty + end - at));) {
		size_t offset = (at - disk->is_dirty) * PAGE;

		memcpy(disk->durable + offset, disk->bytes + offset, PAGE);
		*at = false;
	}
}

static void carry_out(struct cached_disk *disk, struct bdev_io *io)
{
	uint64_t offset = bdev_io_offset(io), size = bdev_io_size(io);
	uint64_t first = offset / PAGE, end = howmany(offset + size, PAGE);

	assert_true(io->first_block + io->block_count <= disk->bdev.block_count);
	pthread_mutex_lock(&disk->lock);
	if (io->operation == BDEV_READ) {
		memcpy(io->buffer, disk->bytes + offset, size);
	} else if (io->operation == BDEV_FLUSH) {
		disk->flushes++;
		flush_pages(disk, 0, disk->capacity / PAGE);
	} else {
		if (io->operation == BDEV_WRITE) {
			memcpy(disk->bytes + offset, io->buffer, size);
			disk->bytes_written += size;
		} else {
			memset(disk->bytes + offset, STALE_BYTE, size);
		}
		memset(disk->is_dirty + first, true, end - first);
		if (io->force_unit_access)
			flush_pages(disk, first, end);
	}
	pthread_mutex_unlock(&disk->lock);
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

/* An I/O takes a poll, so that others can come between. */
static void disk_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct cached_disk *disk = disk_of(io->bdev);

	assert_int_not_equal(io->operation, BDEV_WRITE_ZEROES);
	if (!io->step++) {
		bdev_io_defer(thread, io);
		return;
	}

	nvme_status_t status = disk->fails ? disk->fails(io) : NVME_SC_SUCCESS;

	if (status)
		bdev_io_complete(io, status);
	else if (disk->holds && disk->holds(io))
		list_append(&disk->held, &io->waiting);
	else
		carry_out(disk, io);
}

void cached_disk_release(struct cached_disk *disk)
{
	disk->holds = NULL;
	while (!list_is_empty(&disk->held))
		carry_out(disk,
			  container_of(list_take_first(&disk->held), struct bdev_io, waiting));
}

void cached_disk_lose_cache(struct cached_disk *disk, bool (*keeps)(uint64_t offset))
{
	for (uint64_t page = 0; page < disk->capacity / PAGE; page++) {
		if (disk->is_dirty[page] && !(keeps && keeps(page * PAGE)))
			memcpy(disk->bytes + page * PAGE, disk->durable + page * PAGE, PAGE);
	}
	flush_pages(disk, 0, disk->capacity / PAGE);
}

static uint64_t count_resets(const struct bdev *bdev)
{
	return disk_of(bdev)->resets;
}

static int disk_close(struct bdev *bdev, struct error *error)
{
	struct cached_disk *disk = disk_of(bdev);

	(void)error;
	free(disk->bytes);
	free(disk->durable);
	free(disk->is_dirty);
	free(disk);
	return 0;
}

struct cached_disk *cached_disk_create(uint64_t size, uint64_t capacity, uint32_t block_size)
{
	static const struct bdev_kind kind = {
		.submit = disk_submit, .close = disk_close, .count_resets = count_resets};
	struct bdev_options options = {
		.name = "Disk", .block_count = size / block_size, .block_size = block_size};
	struct error error;
	struct cached_disk *disk = bdev_alloc(sizeof(*disk), &kind, &options, &error);

	assert_non_null(disk);
	disk->bdev.has_write_cache = disk->bdev.can_deallocate = true;
	disk->capacity = capacity;
	disk->bytes = calloc(1, capacity);
	disk->durable = calloc(1, capacity);
	disk->is_dirty = calloc(capacity / PAGE, sizeof(bool));
	assert_true(disk->bytes && disk->durable && disk->is_dirty);
	memset(disk->bytes, STALE_BYTE, size);
	memset(disk->durable, STALE_BYTE, size);
	pthread_mutex_init(&disk->lock, NULL);
	list_init(&disk->held);
	return disk;
}

static bool poll_threads(struct volume_rig *rig)
{
	bool is_busy = false;

	rig->bdevs->now += MICROSECOND;
	for (unsigned i = 0; i < BDEV_RIG_THREADS; i++)
		is_busy |=
			bdev_thread_poll(bdev_set_thread(rig->bdevs->set, i), rig->bdevs->now) > 0;
	for (unsigned i = 0; i < BDEV_RIG_THREADS; i++) {
		struct bdev_thread *thread = bdev_set_thread(rig->bdevs->set, i);

		is_busy |= bdev_thread_needs_polling(thread) || thread->mailbox.newest;
	}
	return is_busy;
}

/* With no work anywhere, a call would wait for ever. */
static void step_for_call(void *rig)
{
	static unsigned idle_steps;

	idle_steps = poll_threads(rig) ? 0 : idle_steps + 1;
	assert_true(idle_steps < 1000);
}

void volume_rig_idle(struct volume_rig *rig)
{
	while (poll_threads(rig))
		continue;
}

void volume_rig_kill(struct volume_rig *rig)
{
	struct bdev_stack *stack = volume_store_stack(rig->store);

	volume_rig_idle(rig);
	assert_ok(rig, stack->close(stack, &rig->error));
	rig->store = NULL;
}

void volume_rig_open(struct volume_rig *rig)
{
	rig->store = volume_store_open(rig->bdevs->set, &rig->disk->bdev, &rig->error);
	assert_ok(rig, !rig->store);
}

static struct volume_info *list_for_comparison(struct volume_rig *rig, unsigned *count)
{
	struct volume_info *infos = volume_list(rig->store, count);

	assert_non_null(infos);
	return infos;
}

void volume_rig_restart(struct volume_rig *rig)
{
	unsigned count, count_after;

	volume_rig_idle(rig);

	struct volume_store_info store = volume_rig_store_info(rig);
	struct volume_info *before = list_for_comparison(rig, &count);

	volume_rig_kill(rig);
	volume_rig_open(rig);
	assert_string_equal(volume_rig_store_info(rig).name, store.name);
	assert_int_equal(volume_rig_store_info(rig).capacity, store.capacity);
	assert_int_equal(volume_rig_store_info(rig).used, store.used);
	assert_int_equal(volume_rig_store_info(rig).available, store.available);
	free(list_for_comparison(rig, &count_after));
	assert_int_equal(count_after, count);
	for (const struct volume_info *old = before; old < before + count; old++) {
		struct volume_info now = volume_rig_info(volume_rig_find(rig, old->name));

		assert_memory_equal(now.uuid, old->uuid, sizeof(now.uuid));
		assert_string_equal(now.parent_name, old->parent_name);
		assert_int_equal(now.child_count, old->child_count);
		assert_int_equal(now.size, old->size);
		assert_int_equal(now.mapped, old->mapped);
		assert_int_equal(now.allocated, old->allocated);
		assert_int_equal(now.is_thick, old->is_thick);
		assert_int_equal(now.is_read_only, old->is_read_only);
		assert_int_equal(now.is_snapshot, old->is_snapshot);
	}
	free(before);
}

static void drop_disk(struct volume_rig *rig)
{
	if (rig->disk)
		cached_disk_release(rig->disk);
	if (rig->store)
		volume_rig_kill(rig);
	if (rig->disk)
		bdev_close(&rig->disk->bdev);
}

void volume_rig_replace_disk(struct volume_rig *rig, uint64_t size, uint32_t block_size)
{
	drop_disk(rig);
	rig->disk = cached_disk_create(size, 4 * size, block_size);
}

void volume_rig_create_store(struct volume_rig *rig)
{
	rig->store =
		volume_store_create(rig->bdevs->set, &rig->disk->bdev,
				    &(struct volume_store_options){.name = "pool"}, &rig->error);
	assert_ok(rig, !rig->store);
}

int volume_rig_setup(void **state)
{
	static struct volume_rig rig;

	bdev_rig_setup(state);
	rig = (struct volume_rig){.bdevs = *state};
	volume_wait_by(step_for_call, &rig);
	volume_rig_replace_disk(&rig, VOLUME_RIG_DISK_SIZE, 512);
	volume_rig_create_store(&rig);
	*state = &rig;
	return 0;
}

int volume_rig_teardown(void **state)
{
	struct volume_rig *rig = *state;

	drop_disk(rig);
	*state = rig->bdevs;
	return bdev_rig_teardown(state);
}

struct volume *volume_rig_find(struct volume_rig *rig, const char *name)
{
	struct volume *volume = volume_find(rig->store, name);

	assert_non_null(volume);
	return volume;
}

static struct volume *expect_made(struct volume_rig *rig, struct volume *volume)
{
	assert_ok(rig, !volume);
	return volume;
}

struct volume *volume_rig_thin(struct volume_rig *rig, const char *name, uint64_t size)
{
	const struct volume_options options = {.name = name, .size = size};

	return expect_made(rig, volume_create(rig->store, &options, &rig->error));
}

struct volume *volume_rig_thick(struct volume_rig *rig, const char *name, uint64_t size)
{
	const struct volume_options options = {.name = name, .size = size, .is_thick = true};

	return expect_made(rig, volume_create(rig->store, &options, &rig->error));
}

struct volume *volume_rig_snapshot(struct volume_rig *rig, struct volume *volume, const char *name)
{
	const struct volume_options options = {.name = name};

	return expect_made(rig, volume_snapshot(volume, &options, &rig->error));
}

struct volume *volume_rig_clone(struct volume_rig *rig, struct volume *snapshot, const char *name)
{
	const struct volume_options options = {.name = name};

	return expect_made(rig, volume_clone(snapshot, &options, &rig->error));
}

struct volume_info volume_rig_info(struct volume *volume)
{
	struct volume_info info;

	volume_get_info(volume, &info);
	return info;
}

struct volume_store_info volume_rig_store_info(struct volume_rig *rig)
{
	struct volume_store_info info;

	volume_store_get_info(rig->store, &info);
	return info;
}

static void count_completion(struct bdev_io *io)
{
	container_of(io, struct rig_io, io)->completions++;
}

void volume_rig_submit(struct volume_rig *rig, struct volume *volume, struct rig_io *tracked,
		       struct bdev_io io, uint64_t offset, uint64_t size)
{
	struct bdev *bdev = volume_bdev(volume);

	*tracked = (struct rig_io){.io = io};
	tracked->io.first_block = offset / bdev->block_size;
	tracked->io.block_count = size / bdev->block_size;
	tracked->io.buffer = io.buffer ?: rig->bdevs->region;
	tracked->io.done = count_completion;
	bdev_submit(bdev_set_thread(rig->bdevs->set, rig->next_thread++ % BDEV_RIG_THREADS), bdev,
		    &tracked->io);
}

nvme_status_t volume_rig_run(struct volume_rig *rig, struct volume *volume,
			     enum bdev_operation operation, uint64_t offset, uint64_t size)
{
	struct rig_io tracked;

	volume_rig_submit(rig, volume, &tracked, (struct bdev_io){.operation = operation}, offset,
			  size);
	while (!tracked.completions)
		step_for_call(rig);
	assert_int_equal(tracked.completions, 1);
	return tracked.io.status;
}

nvme_status_t volume_rig_try_write(struct volume_rig *rig, struct volume *volume, uint64_t offset,
				   uint64_t size, uint8_t value)
{
	memset(rig->bdevs->region, value, size);
	return volume_rig_run(rig, volume, BDEV_WRITE, offset, size);
}

void volume_rig_write(struct volume_rig *rig, struct volume *volume, uint64_t offset, uint64_t size,
		      uint8_t value)
{
	for (uint64_t at = 0; at < size; at += BDEV_MAX_IO_SIZE)
		assert_int_equal(volume_rig_try_write(rig, volume, offset + at,
						      MIN(size - at, BDEV_MAX_IO_SIZE), value),
				 0);
}

void volume_rig_expect(struct volume_rig *rig, struct volume *volume, uint64_t offset,
		       uint64_t size, uint8_t value)
{
	uint8_t *buffer = rig->bdevs->region;

	for (uint64_t at = 0; at < size; at += BDEV_MAX_IO_SIZE) {
		size_t part = MIN(size - at, BDEV_MAX_IO_SIZE);

		memset(buffer, ~value, part);
		assert_int_equal(volume_rig_run(rig, volume, BDEV_READ, offset + at, part), 0);
		if (buffer[0] == value && memcmp(buffer, buffer + 1, part - 1) == 0)
			continue;

		size_t wrong = 0;

		while (buffer[wrong] == value)
			wrong++;
		fail_msg("byte %zu is %#x, not %#x", (size_t)(offset + at + wrong), buffer[wrong],
			 value);
	}
}

void volume_rig_expect_error(const struct volume_rig *rig, int code, const char *text)
{
	if (rig->error.code != code || !strstr(rig->error.text, text))
		fail_msg("expected %d and \"%s\", got %d and \"%s\"", code, text, rig->error.code,
			 rig->error.text);
}
