/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Where members have holes, which the copy and the scrub need not read or write.
 *
 * Some kinds answer at once. A file may take long, so it is asked by a survey: one I/O, which locks
 * nothing and finds the hole at the cursor, however long that is. The answer holds for the regions
 * that have not been written since. The first step of a pass has a survey, and so has one that
 * follows zeros, but ever more seldom while that finds nothing.
 */
#include "nvme/bdev/mirror/engine.h"

#define MAX_SURVEY_DISTANCE (64 * MIB)

static uint64_t count_surveyed(const struct mirror *mirror, unsigned slot, uint64_t first,
			       uint64_t count)
{
	const struct known_hole *hole = &mirror->copy.survey.holes[slot];

	if (first < hole->first_block || first >= hole->end_block)
		return 0;
	count = MIN(count, hole->end_block - first);

	struct region_range regions = regions_of_blocks(mirror, first, count);

	for_each_word_of(i, regions) {
		uint64_t written = (hole->written.words[i] | mirror->touched.words[i]) &
				   range_bits_in_word(regions, i);

		if (written) {
			uint64_t region = i * 64 + __builtin_ctzll(written);

			return MAX(region << mirror->region_shift, first) - first;
		}
	}
	return count;
}

uint64_t holes_count(const struct mirror *mirror, unsigned members, uint64_t first, uint64_t count)
{
	for_each_slot(slot, members) {
		struct bdev *bdev = mirror->members[slot].device->bdev;

		if (!count)
			break;
		if (bdev->kind->count_holes)
			count = bdev->kind->count_holes(bdev, mirror->data_offset + first, count);
		else
			count = count_surveyed(mirror, slot, first, count);
	}
	return count;
}

void holes_note_writes(struct mirror *mirror)
{
	for_each_slot(slot, ALL_SLOTS)
		regions_add(&mirror->copy.survey.holes[slot].written, &mirror->round.unflushed);
}

void holes_forget(struct mirror *mirror)
{
	struct mirror_survey *survey = &mirror->copy.survey;

	for_each_slot(slot, ALL_SLOTS)
		survey->holes[slot].end_block = 0;
	survey->distance = survey->next_block = 0;
	survey->is_wanted = true;
}

static bool is_in_known_hole(const struct mirror *mirror, unsigned slot, uint64_t first)
{
	uint64_t count = MIN(CHUNK_SIZE >> mirror->block_shift, mirror->record.block_count - first);

	return count_surveyed(mirror, slot, first, count) == count;
}

static void end_survey(struct mirror_fan *fan)
{
	struct mirror *mirror = fan->mirror;
	struct mirror_survey *survey = &mirror->copy.survey;

	for_each_slot(slot, fan->targets & ~fan->failed) {
		struct known_hole *hole = &survey->holes[slot];

		hole->end_block = hole->first_block + fan->legs[slot].io.block_count;
		if (is_in_known_hole(mirror, slot, hole->first_block))
			survey->distance = survey->next_block = 0;
	}
	epoch_leave(home_worker(mirror), survey->epoch);
	survey->is_busy = false;
	mirror->home.has_work = true;
}

bool holes_start_survey(struct mirror *mirror, unsigned members, uint64_t first)
{
	struct mirror_survey *survey = &mirror->copy.survey;

	if (!survey->is_wanted || first < survey->next_block)
		return false;
	survey->is_wanted = false;
	for_each_slot(slot, members) {
		if (mirror->members[slot].device->bdev->kind->seeks_data &&
		    !is_in_known_hole(mirror, slot, first))
			survey->holes[slot] = (struct known_hole){
				.first_block = first, .written = mirror->round.unflushed};
		else
			members &= ~SLOT_BIT(slot);
	}
	if (!members)
		return false;
	survey->distance = MIN(MAX(2 * survey->distance, CHUNK_SIZE), MAX_SURVEY_DISTANCE);
	survey->next_block = first + (survey->distance >> mirror->block_shift);
	survey->is_busy = true;
	survey->epoch = epoch_enter(home_worker(mirror));
	survey->fan = (struct mirror_fan){mirror, mirror->home.thread, .done = end_survey};
	fan_submit(&survey->fan, members,
		   &(struct fan_request){BDEV_SEEK_DATA, .first_block = mirror->data_offset + first,
					 .block_count = mirror->record.block_count - first});
	return true;
}
