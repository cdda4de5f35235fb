/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A scrub. Each step locks a range, reads it from every member that is in step, each into the chunk
 * of its slot, and compares. The first chunk has the step's own state.
 */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/support/log.h"

#include <inttypes.h>

static unsigned members_to_compare(const struct mirror *mirror)
{
	union mirror_roles roles = mirror_roles(mirror);

	return mirror->is_move ? roles.current : roles.readers;
}

static void end_scrub(struct mirror *mirror)
{
	struct mirror_record *record = &mirror->record;

	log_at(record->differing_blocks ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
	       "mirror %s: a scrub found %" PRIu64 " blocks that differ, and repaired %" PRIu64,
	       mirror->bdev.name, record->differing_blocks, record->repaired_blocks);
	record->scrub = MIRROR_SCRUB_NONE;
	record->scrubbed_at = time(NULL);
	mirror->commit.is_wanted = true;
	home_publish(mirror);
}

static void end_step(struct mirror *mirror, bool is_done)
{
	struct mirror_chunk *step = &mirror->copy.chunks[0];
	struct mirror_record *record = &mirror->record;

	chunk_unlock(mirror, step);
	chunk_end_step(mirror, step);
	step->state = CHUNK_FREE;
	mirror->copy.is_scrubbing = false;
	if (is_done)
		record->scrubbed_blocks += step->block_count;
}

bool scrub_start_step(struct mirror *mirror)
{
	struct mirror_chunk *step = &mirror->copy.chunks[0];
	uint64_t first = mirror->record.scrubbed_blocks, left = mirror->record.block_count - first;
	unsigned members = members_to_compare(mirror);

	if (!left) {
		end_scrub(mirror);
		return true;
	}
	if (!members || is_power_of_two(members)) {
		copy_free_buffers(mirror);
		return false;
	}
	if (holes_start_survey(mirror, members, first))
		return true;

	/* Where all have holes they are equal, and a host's write keeps them so. */
	uint64_t most = CHUNK_SIZE >> mirror->block_shift;
	uint64_t holes = holes_count(mirror, members, first,
				     MIN(left, RANGE_LOCK_MAX_SIZE >> mirror->block_shift));

	if (holes >= MIN(left, most)) {
		mirror->record.scrubbed_blocks += holes;
		return true;
	}
	for_each_slot(slot, members)
		if (!chunk_may_start(mirror, &mirror->copy.chunks[slot]))
			return false;
	for (unsigned i = 0; i < CHUNK_COUNT; i++) {
		mirror->copy.chunks[i].first_block = first;
		mirror->copy.chunks[i].block_count = MIN(left, most);
	}
	step->targets = members;
	step->lock = lock_of_blocks(mirror, first, step->block_count);
	step->state = CHUNK_LOCKING;
	mirror->copy.is_scrubbing = true;
	return true;
}

static const uint8_t *bytes_of(const struct mirror *mirror, unsigned slot, uint64_t block)
{
	return mirror->copy.chunks[slot].buffer + (block << mirror->block_shift);
}

/* The largest group of the members that agree on a block; of equal ones, that with the first. */
static unsigned find_majority(const struct mirror *mirror, unsigned members, uint64_t block)
{
	unsigned best = 0;

	while (members) {
		unsigned first = first_slot(members), group = SLOT_BIT(first);

		for_each_slot(slot, members & ~group)
			if (memcmp(bytes_of(mirror, first, block), bytes_of(mirror, slot, block),
				   mirror->bdev.block_size) == 0)
				group |= SLOT_BIT(slot);
		if (__builtin_popcount(group) > __builtin_popcount(best))
			best = group;
		members &= ~group;
	}
	return best;
}

/* The blocks that win are gathered in the first readable member's buffer, and written from there.
 */
static void compare(struct mirror *mirror, unsigned members, unsigned readable)
{
	struct mirror_chunk *step = &mirror->copy.chunks[0];
	uint64_t first = 0, end = 0, count = 0;
	unsigned losers = 0;

	if (!readable) {
		mirror->record.differing_blocks += step->block_count;
		end_step(mirror, true);
		return;
	}

	struct mirror_chunk *winner = &mirror->copy.chunks[first_slot(readable)];

	mirror->copy.survey.is_wanted |=
		is_all_zeros(winner->buffer, step->block_count << mirror->block_shift);
	for (uint64_t block = 0; block < step->block_count; block++) {
		unsigned majority = find_majority(mirror, readable, block);

		if (majority == members)
			continue;
		memmove(winner->buffer + (block << mirror->block_shift),
			bytes_of(mirror, first_slot(majority), block), mirror->bdev.block_size);
		losers |= members & ~majority;
		first = count++ ? first : block;
		end = block + 1;
	}
	mirror->record.differing_blocks += count;
	if (!count || mirror->record.scrub != MIRROR_SCRUB_REPAIR || mirror->is_move) {
		end_step(mirror, true);
		return;
	}
	shared_regions_add_range(&mirror->touched,
				 regions_of_blocks(mirror, step->first_block + first, end - first));
	step->state = CHUNK_WRITING;
	step->written_blocks = count;
	step->targets = SLOT_BIT(first_slot(readable));
	chunk_submit(winner, mirror_roles(mirror).writers & (losers | ~members), BDEV_WRITE, first,
		     end - first);
}

static void continue_after_reads(struct mirror *mirror)
{
	unsigned members = mirror->copy.chunks[0].targets, readable = 0;
	bool must_repeat = members & ~members_to_compare(mirror);

	for_each_slot(slot, members) {
		must_repeat |= !mirror->copy.chunks[slot].buffer;
		if (!mirror->copy.chunks[slot].fan.status)
			readable |= SLOT_BIT(slot);
	}
	if (must_repeat)
		end_step(mirror, false);
	else
		compare(mirror, members, readable);
}

unsigned scrub_advance(struct mirror *mirror)
{
	struct mirror_chunk *chunks = mirror->copy.chunks, *step = &chunks[0];

	for (unsigned i = 0; i < CHUNK_COUNT; i++)
		if (chunks[i].is_busy)
			return 0;
	if (step->state == CHUNK_READING) {
		continue_after_reads(mirror);
	} else if (step->state == CHUNK_WRITING) {
		if (!chunks[first_slot(step->targets)].fan.failed)
			mirror->record.repaired_blocks += step->written_blocks;
		end_step(mirror, true);
	} else if (range_lock_try(&mirror->locks, &step->lock)) {
		chunk_begin_step(mirror, step, step->block_count << mirror->block_shift);
		step->state = CHUNK_READING;
		for_each_slot(slot, step->targets & members_to_compare(mirror))
			chunk_submit(&chunks[slot], SLOT_BIT(slot), BDEV_READ, 0,
				     step->block_count);
	} else {
		mirror->home.has_work = true;
		return 0;
	}
	return 1;
}
