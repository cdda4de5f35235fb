/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The copy. It passes over the regions that some member has missed, in chunks, each under the range
 * lock. A hole of the source is not read, and zeros are written as a hole. Several chunks overlap
 * while hosts are idle. Otherwise there is one at a time, with a rest after it.
 */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/support/log.h"

#include <inttypes.h>

#define HOLE_SIZE (64 * KIB) /* the least that is worth one */
#define UNREADABLE_RETRY_DELAY (10 * SECOND)

/* Of all mirrors together, so that half of the common DMA memory is left for others. */
#define MAX_BUFFERS (BDEV_DMA_COMMON_SIZE / 2 / CHUNK_SIZE)
#define LONG_REST (50 * MILLISECOND)

static atomic_uint buffer_count;

/* Chunks, which a scrub uses too. */

/* A mirror that has a chunk under way leaves the last buffers to those that have none. */
static void take_buffer(struct mirror *mirror, struct mirror_chunk *chunk)
{
	struct error ignored;

	if (++buffer_count <= (mirror->copy.count ? MAX_BUFFERS / 2 : MAX_BUFFERS))
		chunk->buffer = bdev_dma_alloc(mirror->stack.set, CHUNK_SIZE, &ignored);
	if (!chunk->buffer)
		buffer_count--;
}

static void free_buffer(struct mirror *mirror, struct mirror_chunk *chunk)
{
	if (!chunk->buffer)
		return;
	bdev_dma_free(mirror->stack.set, chunk->buffer);
	chunk->buffer = NULL;
	buffer_count--;
}

static void end_chunk_io(struct mirror_fan *fan)
{
	struct mirror_chunk *chunk = container_of(fan, struct mirror_chunk, fan);

	if (fan->has_lost_buffer)
		free_buffer(fan->mirror, chunk);
	chunk->is_busy = false;
	fan->mirror->home.has_work = true;
}

void chunk_init(struct mirror *mirror, struct mirror_chunk *chunk)
{
	chunk->fan = (struct mirror_fan){mirror, mirror->home.thread, .done = end_chunk_io};
}

void chunk_submit(struct mirror_chunk *chunk, unsigned targets, enum bdev_operation operation,
		  uint64_t skipped, uint64_t block_count)
{
	const struct mirror *mirror = chunk->fan.mirror;
	struct fan_request request = {operation, BUFFER_OF_COPY, .may_deallocate = true,
				      .first_block =
					      mirror->data_offset + chunk->first_block + skipped,
				      .block_count = block_count};

	if (operation != BDEV_WRITE_ZEROES)
		request.buffer = chunk->buffer + (skipped << mirror->block_shift);
	chunk->is_busy = true;
	fan_submit(&chunk->fan, targets, &request);
}

bool chunk_may_start(struct mirror *mirror, struct mirror_chunk *chunk)
{
	struct mirror_copy *copy = &mirror->copy;
	uint64_t rate = mirror->max_rate;

	if (rate != copy->paced_rate)
		copy->pace.rate_allows_at = 0;
	copy->paced_rate = rate;

	uint64_t rest = time_since(mirror->home.now, pace_next_step_at(&copy->pace));

	if (rest)
		home_wake_at(mirror, mirror->home.now + rest);
	else if (!chunk->buffer)
		take_buffer(mirror, chunk);
	if (!copy->count && (rest ? rest > LONG_REST : !chunk->buffer))
		copy_free_buffers(mirror);
	return !rest && chunk->buffer;
}

void chunk_begin_step(struct mirror *mirror, struct mirror_chunk *chunk, uint64_t bytes)
{
	pace_charge(&mirror->copy.pace, bytes, mirror->copy.paced_rate, mirror->home.now);
	chunk->started_at = mirror->home.now;
	chunk->host_ios = home_count_host_ios(mirror);
	chunk->epoch = epoch_enter(home_worker(mirror));
}

void chunk_end_step(struct mirror *mirror, struct mirror_chunk *chunk)
{
	mirror->copy.is_yielding = home_count_host_ios(mirror) != chunk->host_ios;
	if (mirror->copy.is_yielding)
		pace_yield(&mirror->copy.pace, chunk->started_at, mirror->home.now);
}

void chunk_unlock(struct mirror *mirror, struct mirror_chunk *chunk)
{
	range_lock_release(&mirror->locks, &chunk->lock);
	epoch_leave(home_worker(mirror), chunk->epoch);
}

void copy_free_buffers(struct mirror *mirror)
{
	for (unsigned i = 0; i < CHUNK_COUNT; i++)
		free_buffer(mirror, &mirror->copy.chunks[i]);
}

/* One chunk's steps. */

static void end_chunk(struct mirror *mirror, struct mirror_chunk *chunk, bool is_good)
{
	chunk_unlock(mirror, chunk);
	chunk->is_good = is_good;
	chunk->state = CHUNK_DONE;
}

/* The members that a chunk may be read from, if those in `unreadable` fail. */
static unsigned sources_without(const struct mirror *mirror, unsigned unreadable)
{
	union mirror_roles roles = mirror_roles(mirror);

	if (roles.readers & ~unreadable || mirror->is_move)
		return roles.readers & ~unreadable;
	return roles.current & ~unreadable;
}

static void read_chunk(struct mirror *mirror, struct mirror_chunk *chunk)
{
	unsigned sources = sources_without(mirror, chunk->unreadable);

	if (!sources) {
		log_error("mirror %s: no member can read the %" PRIu64 " blocks from %" PRIu64
			  "; the copy ends once they have been written anew",
			  mirror->bdev.name, chunk->block_count, chunk->first_block);
		mirror->copy.unreadable_in_pass += chunk->block_count << mirror->block_shift;
		end_chunk(mirror, chunk, false);
		return;
	}
	chunk->state = CHUNK_READING;
	chunk_submit(chunk, SLOT_BIT(first_slot(sources)), BDEV_READ, 0, chunk->block_count);
}

/* How many of the blocks that are left are all zeros or all not, in units of a hole. */
static uint64_t measure_run(const struct mirror *mirror, const struct mirror_chunk *chunk,
			    bool *is_zeros)
{
	size_t start = chunk->written_blocks << mirror->block_shift, at = start;
	size_t end = chunk->block_count << mirror->block_shift;

	*is_zeros = chunk->is_hole || is_all_zeros(chunk->buffer + at, MIN(end - at, HOLE_SIZE));
	for (at += HOLE_SIZE; at < end && !chunk->is_hole; at += HOLE_SIZE)
		if (is_all_zeros(chunk->buffer + at, MIN(end - at, HOLE_SIZE)) != *is_zeros)
			return (at - start) >> mirror->block_shift;
	return chunk->block_count - chunk->written_blocks;
}

static void write_next_run(struct mirror *mirror, struct mirror_chunk *chunk)
{
	unsigned targets = chunk->destinations & mirror_roles(mirror).writers;
	uint64_t skipped = chunk->written_blocks;
	bool is_zeros;

	if (skipped == chunk->block_count) {
		end_chunk(mirror, chunk, true);
		return;
	}

	uint64_t count = measure_run(mirror, chunk, &is_zeros);

	if (!is_zeros)
		mirror->copy.bytes_copied += count << mirror->block_shift;
	for_each_slot(slot, is_zeros ? targets & ~chunk->unreadable : 0)
		if (holes_count(mirror, SLOT_BIT(slot), chunk->first_block + skipped, count) ==
		    count)
			targets &= ~SLOT_BIT(slot);
	mirror->copy.survey.is_wanted |= is_zeros;
	chunk->written_blocks += count;
	chunk->state = CHUNK_WRITING;
	chunk_submit(chunk, targets, is_zeros ? BDEV_WRITE_ZEROES : BDEV_WRITE, skipped, count);
}

static void continue_after_read(struct mirror *mirror, struct mirror_chunk *chunk)
{
	unsigned source = chunk->fan.targets;

	if (!chunk->buffer || !(mirror_roles(mirror).current & source)) {
		end_chunk(mirror, chunk, false);
		return;
	}
	if (chunk->fan.status) {
		chunk->unreadable |= source;
		read_chunk(mirror, chunk);
		return;
	}
	/* This source need not have had what the others have, so all of them get it. */
	if (chunk->unreadable) {
		chunk->destinations = ALL_SLOTS;
		shared_regions_add_range(
			&mirror->touched,
			regions_of_blocks(mirror, chunk->first_block, chunk->block_count));
	}
	chunk->destinations &= ~source;
	write_next_run(mirror, chunk);
}

/* Sets the chunk's size, within what it has, by what lies at its start. */
static void fit_to_source(const struct mirror *mirror, struct mirror_chunk *chunk)
{
	unsigned source = first_slot(sources_without(mirror, 0));
	uint64_t most = CHUNK_SIZE >> mirror->block_shift, unit = HOLE_SIZE >> mirror->block_shift;
	uint64_t holes =
		holes_count(mirror, SLOT_BIT(source), chunk->first_block, chunk->block_count);

	/* A member that was reset may have holes in place of what it lost. */
	chunk->is_hole = (holes == chunk->block_count || holes >= most) &&
			 !device_was_reset(mirror->members[source].device);
	if (!chunk->is_hole)
		chunk->block_count = MIN(chunk->block_count, most);
	else if (holes < chunk->block_count)
		chunk->block_count = holes / unit * unit;
}

static bool lock_chunk(struct mirror *mirror, struct mirror_chunk *chunk)
{
	if (!range_lock_try(&mirror->locks, &chunk->lock)) {
		mirror->home.has_work = true;
		return false;
	}
	if (chunk->is_hole)
		fit_to_source(mirror, chunk); /* a host may have filled it meanwhile */
	mirror->copy.cursor = chunk->first_block + chunk->block_count;
	chunk_begin_step(mirror, chunk,
			 chunk->is_hole ? 0 : chunk->block_count << mirror->block_shift);
	if (chunk->is_hole)
		write_next_run(mirror, chunk);
	else
		read_chunk(mirror, chunk);
	return true;
}

static unsigned advance_chunk(struct mirror *mirror, struct mirror_chunk *chunk)
{
	unsigned work = 0;

	if (chunk->state == CHUNK_LOCKING && !(work = lock_chunk(mirror, chunk)))
		return 0;
	for (; !chunk->is_busy && chunk->state != CHUNK_DONE; work++) {
		if (chunk->state == CHUNK_READING)
			continue_after_read(mirror, chunk);
		else if (chunk->fan.failed)
			end_chunk(mirror, chunk, false);
		else
			write_next_run(mirror, chunk);
	}
	return work;
}

/* The pass. */

void copy_restart(struct mirror *mirror)
{
	mirror->copy.must_restart = true;
	mirror->home.has_work = true;
}

static uint64_t pending_word(const struct mirror *mirror, unsigned slot, unsigned word)
{
	return mirror->record.missed[slot].words[word] & ~mirror->members[slot].copied.words[word];
}

static unsigned targets_of_region(const struct mirror *mirror, uint32_t region)
{
	unsigned targets = 0;

	for_each_slot(slot, mirror->home.writers)
		targets |= (pending_word(mirror, slot, region / 64) >> region % 64 & 1) << slot;
	return targets;
}

/* Returns false if there is nothing to copy from the cursor on. */
static bool seek(struct mirror *mirror)
{
	struct mirror_copy *copy = &mirror->copy;
	struct region_range rest = {copy->cursor >> mirror->region_shift, MAX_REGIONS};

	if (copy->cursor == mirror->record.block_count)
		return false;
	for_each_word_of(i, rest) {
		uint64_t pending = 0;

		for_each_slot(slot, mirror->home.writers)
			pending |= pending_word(mirror, slot, i) & range_bits_in_word(rest, i);
		if (pending) {
			uint64_t region = i * 64 + __builtin_ctzll(pending);

			copy->cursor = MAX(copy->cursor, region << mirror->region_shift);
			return true;
		}
	}
	return false;
}

/* Up to `most` blocks from the cursor, as far as the same members want them. */
static uint64_t measure_wanted(const struct mirror *mirror, unsigned targets, uint64_t most)
{
	uint64_t first = mirror->copy.cursor;
	uint64_t end = MIN(first + most, mirror->record.block_count);
	struct region_range regions = regions_of_blocks(mirror, first, end - first);

	for (uint32_t region = regions.first + 1; region < regions.end; region++)
		if (targets_of_region(mirror, region) != targets)
			return ((uint64_t)region << mirror->region_shift) - first;
	return end - first;
}

static void start_chunk(struct mirror *mirror, struct mirror_chunk *chunk)
{
	uint64_t cursor = mirror->copy.cursor;

	chunk->first_block = cursor;
	chunk->targets = targets_of_region(mirror, cursor >> mirror->region_shift);
	chunk->destinations = chunk->targets;
	chunk->unreadable = 0;
	chunk->written_blocks = 0;
	chunk->block_count =
		measure_wanted(mirror, chunk->targets, CHUNK_SIZE >> mirror->block_shift);
	fit_to_source(mirror, chunk);
	if (chunk->is_hole) {
		chunk->block_count = measure_wanted(mirror, chunk->targets,
						    RANGE_LOCK_MAX_SIZE >> mirror->block_shift);
		fit_to_source(mirror, chunk);
	}
	chunk->lock = lock_of_blocks(mirror, cursor, chunk->block_count);
	chunk->state = CHUNK_LOCKING;
	mirror->copy.count++;
}

/* A region has been copied when its last chunk ends, if all of its chunks were good. */
static void retire(struct mirror *mirror, struct mirror_chunk *chunk)
{
	struct mirror_copy *copy = &mirror->copy;
	struct region_range done =
		regions_of_blocks(mirror, chunk->first_block, chunk->block_count);
	uint64_t end = chunk->first_block + chunk->block_count;

	chunk_end_step(mirror, chunk);
	chunk->state = CHUNK_FREE;
	copy->oldest = (copy->oldest + 1) % CHUNK_COUNT;
	copy->count--;
	if (!chunk->is_good)
		copy->first_unspoilt = done.end;
	done.first = MAX(done.first, copy->first_unspoilt);
	if (end < mirror->record.block_count)
		done.end = end >> mirror->region_shift;
	if (copy->must_restart || done.first >= done.end)
		return;
	for_each_slot(slot, chunk->targets & mirror->home.writers)
		regions_add_range(&mirror->members[slot].copied, done);
}

static void begin_pass(struct mirror *mirror)
{
	struct mirror_copy *copy = &mirror->copy;

	holes_forget(mirror);
	copy->must_restart = false;
	copy->is_due = true;
	copy->cursor = copy->first_unspoilt = 0;
	copy->unreadable_in_pass = copy->retry_at = 0;
}

static void end_pass(struct mirror *mirror)
{
	struct mirror_copy *copy = &mirror->copy;

	holes_forget(mirror);
	copy->is_due = false;
	copy->cursor = 0;
	copy->unreadable_bytes = copy->unreadable_in_pass;
	if (copy->first_unspoilt)
		copy->retry_at =
			mirror->home.now + (copy->unreadable_bytes ? UNREADABLE_RETRY_DELAY : 1);
	for_each_slot(slot, mirror->home.writers)
		if (!mirror_is_current(mirror, slot) ||
		    !regions_are_empty(&mirror->members[slot].copied))
			mirror->round.is_wanted = true;
}

static struct mirror_chunk *chunk_at(struct mirror_copy *copy, unsigned position)
{
	return &copy->chunks[(copy->oldest + position) % CHUNK_COUNT];
}

static unsigned start_next(struct mirror *mirror)
{
	struct mirror_copy *copy = &mirror->copy;

	if (copy->survey.is_busy)
		return 0;
	if (!copy->count) {
		copy->oldest = 0; /* one buffer is enough to go on */
		if (copy->must_restart || (copy->retry_at && mirror->home.now >= copy->retry_at))
			begin_pass(mirror);
	} else if (copy->must_restart || copy->is_yielding || copy->count == CHUNK_COUNT ||
		   chunk_at(copy, copy->count - 1)->state == CHUNK_LOCKING) {
		return 0;
	}
	if (!copy->is_due) {
		if (mirror->record.scrub)
			return scrub_start_step(mirror);
		copy_free_buffers(mirror);
		return 0;
	}
	if (!seek(mirror)) {
		if (!copy->count)
			end_pass(mirror);
		return !copy->count;
	}
	if (holes_start_survey(mirror, mirror->home.writers, copy->cursor))
		return 1;

	struct mirror_chunk *chunk = chunk_at(copy, copy->count);

	if (!chunk_may_start(mirror, chunk))
		return 0;
	start_chunk(mirror, chunk);
	return 1 + advance_chunk(mirror, chunk);
}

/* A chunk is retired in a later poll than it began in, so that the pace sees what it took. */
unsigned copy_advance(struct mirror *mirror, bool may_start)
{
	struct mirror_copy *copy = &mirror->copy;
	unsigned work = 0;

	if (copy->is_scrubbing)
		return scrub_advance(mirror);
	for (unsigned i = 0; i < copy->count; i++)
		work += advance_chunk(mirror, chunk_at(copy, i));
	home_note_drops(mirror);
	for (; copy->count && chunk_at(copy, 0)->state == CHUNK_DONE; work++)
		retire(mirror, chunk_at(copy, 0));
	return work + (may_start && mirror->may_copy ? start_next(mirror) : 0);
}
