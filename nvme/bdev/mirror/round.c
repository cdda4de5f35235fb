/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A flush round: notes what has been written and copied, waits for that I/O, and flushes the
 * members. Then none of it can be missed any more, idle zones lose their intent, and a member that
 * lacks nothing becomes current.
 */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/support/log.h"

/* It bounds what a member that fails must get again, and the copying that a crash undoes. */
#define ROUND_INTERVAL (5 * SECOND)
#define INTENT_SECONDS 60

static uint32_t seconds_of(const struct mirror *mirror)
{
	return mirror->home.now / SECOND;
}

void round_note_intent(struct mirror *mirror, uint32_t zone)
{
	mirror->round.written_at[zone] = seconds_of(mirror);
}

static bool is_idle_zone(const struct mirror *mirror, uint32_t zone)
{
	const struct mirror_record *record = &mirror->record;

	return regions_have(&record->intent, record_zone_regions(record, zone).first) &&
	       (mirror->home.is_stopping ||
		seconds_of(mirror) - mirror->round.written_at[zone] > INTENT_SECONDS);
}

static bool has_scrubbed_more(const struct mirror *mirror)
{
	return mirror->record.scrub &&
	       mirror->record.scrubbed_blocks != mirror->commit.image->scrubbed_blocks;
}

static bool has_slow_work(const struct mirror *mirror)
{
	for_each_slot(slot, mirror->home.writers)
		if (!regions_are_empty(&mirror->members[slot].copied))
			return true;
	for (uint32_t zone = 0; zone < record_zone_count(&mirror->record); zone++)
		if (is_idle_zone(mirror, zone))
			return true;
	return has_scrubbed_more(mirror) || !regions_are_empty(&mirror->round.unflushed);
}

static bool has_new_writes(const struct mirror *mirror)
{
	return shared_regions_have_any(&mirror->touched, record_all_regions(&mirror->record));
}

/* A round comes at once if it disturbs nobody: hosts are idle, or there is no cache to flush. */
void round_tick(struct mirror *mirror)
{
	struct mirror_round *round = &mirror->round;
	uint64_t host_ios = home_count_host_ios(mirror);
	bool is_free = host_ios == round->host_ios_at_tick ||
		       !members_with_cache(mirror, mirror->home.writers);
	bool is_late = time_since(round->checked_at, mirror->home.now) >= ROUND_INTERVAL;

	round->host_ios_at_tick = host_ios;
	if (is_late)
		round->checked_at = mirror->home.now;
	if ((is_free || is_late) && has_new_writes(mirror))
		round->is_wanted = true;
	if (is_late && has_slow_work(mirror))
		round->is_wanted = true;
}

static void end_round(struct mirror *mirror)
{
	home_publish(mirror);
	mirror->task.next = mirror->round.then;
}

static void make_current(struct mirror *mirror)
{
	union mirror_roles old = mirror_roles(mirror), roles;
	unsigned candidates = mirror->round.candidates;

	for_each_slot(slot, mirror->has_record_failed ? candidates : 0)
		member_drop(mirror, slot, "the mirror's record could not be written");
	home_publish(mirror);
	do {
		roles = old;
		roles.current |= candidates & old.writers;
	} while (!mirror_change_roles(mirror, &old, roles));
	for_each_slot(slot, candidates & roles.current)
		log_info("mirror %s: member %s is in step", mirror->bdev.name,
			 mirror->members[slot].device->bdev->name);
	home_choose_readers(mirror);
	end_round(mirror);
}

/* Returns whether the record has changed. */
static bool take_in_flush(struct mirror *mirror)
{
	struct mirror_round *round = &mirror->round;
	struct mirror_record *record = &mirror->record;
	bool has_changed = !regions_are_empty(&round->closing);

	home_note_missed_writes(mirror, record->used & ~mirror->home.writers);
	regions_clear(&round->unflushed);
	regions_remove(&record->intent, &round->closing);
	for_each_slot(slot, mirror->home.writers) {
		struct mirror_member *member = &mirror->members[slot];

		has_changed |= !regions_are_empty(&member->flushing);
		regions_remove(&record->missed[slot], &member->flushing);
		regions_remove(&member->copied, &member->flushing);
		if (!regions_are_empty(&record->missed[slot]))
			round->candidates &= ~SLOT_BIT(slot);
	}
	return has_changed;
}

static void record_flush(struct mirror *mirror)
{
	struct mirror_round *round = &mirror->round;
	union mirror_roles old = mirror_roles(mirror), roles;
	bool has_changed = false;

	home_note_drops(mirror);
	if (round->fan.status)
		round->candidates = 0;
	else
		has_changed = take_in_flush(mirror);
	regions_clear(&round->closing);
	home_publish(mirror);
	home_choose_readers(mirror);
	do {
		roles = old;
		round->candidates &= old.writers;
		roles.recorded |= round->candidates;
	} while (!mirror_change_roles(mirror, &old, roles));
	if (has_changed || round->candidates || has_scrubbed_more(mirror))
		task_commit(mirror, make_current);
	else
		end_round(mirror);
}

/* A device may report the loss of its cache only once, and hosts must learn of it. */
static void end_flush(struct mirror_fan *fan)
{
	struct mirror *mirror = fan->mirror;

	if (fan->status && mirror->reach == BDEV_REACHABLE &&
	    (!regions_are_empty(&mirror->round.unflushed) || has_new_writes(mirror)))
		mirror->owed_status = fan->status;
	mirror->task.awaited--;
	mirror->home.has_work = true;
}

static void flush_members(struct mirror *mirror)
{
	mirror->task.next = record_flush;
	mirror->task.awaited = 1;
	mirror->round.fan.done = end_flush;
	fan_submit(&mirror->round.fan, members_with_cache(mirror, mirror_roles(mirror).writers),
		   &(struct fan_request){.operation = BDEV_FLUSH});
}

static void age_zones(struct mirror *mirror)
{
	struct mirror_round *round = &mirror->round;

	for_each_word(i)
		if (mirror->touched.words[i])
			round->unflushed.words[i] |= atomic_exchange(&mirror->touched.words[i], 0);
	holes_note_writes(mirror);
	for (uint32_t zone = 0; zone < record_zone_count(&mirror->record); zone++) {
		struct region_range regions = record_zone_regions(&mirror->record, zone);

		if (regions_have_any(&round->unflushed, regions))
			round_note_intent(mirror, zone);
		if (is_idle_zone(mirror, zone))
			regions_add_range(&round->closing, regions);
	}
	shared_regions_remove(&mirror->may_write, &round->closing);
}

/* One that is still being filled gets no host's Flush, which would have to wait for the copy. */
static void choose_candidates(struct mirror *mirror)
{
	union mirror_roles old = mirror_roles(mirror), roles;
	unsigned candidates = 0;

	for_each_slot(slot, mirror->home.writers) {
		struct mirror_member *member = &mirror->members[slot];
		struct regions left = mirror->record.missed[slot];

		member->flushing = member->copied;
		regions_remove(&left, &member->copied);
		if (regions_are_empty(&left) && mirror->may_copy)
			candidates |= SLOT_BIT(slot) & ~old.current;
	}
	do {
		roles = old;
		roles.flushers |= candidates & old.writers;
	} while (!mirror_change_roles(mirror, &old, roles));
	mirror->round.candidates = candidates;
}

void round_start(struct mirror *mirror, task_step *then)
{
	mirror->round.is_wanted = false;
	mirror->round.then = then;
	age_zones(mirror);
	choose_candidates(mirror);
	task_drain(mirror, flush_members);
}
