/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Stores the record, in this order: in the file, on the current members, and on those that it makes
 * current. So the file never lags in who is current, and no member claims to be current before
 * those that could go on without it know. Beside a superblock, the file gets only new generations.
 */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/support/log.h"

#define RETRY_DELAY (250 * MILLISECOND)
#define ZONES_AHEAD 3

/* A zone after one that is being written is likely to begin a stream, so its next come with it. */
static void take_wanted_zones(struct mirror *mirror)
{
	struct mirror_record *record = &mirror->record;
	struct regions *granting = &mirror->commit.granting, wanted;
	uint32_t count = record_zone_count(record);

	shared_regions_read(&mirror->wanted, &wanted);
	if (regions_are_empty(&wanted))
		return;
	for (uint32_t zone = 0, end = 0; zone < count; zone++) {
		struct region_range regions = record_zone_regions(record, zone);

		if (regions_have_any(&wanted, regions)) {
			bool follows = zone && regions_have(&record->intent, regions.first - 1);

			end = MAX(end, zone + 1 + (follows ? ZONES_AHEAD : 0));
		}
		if (zone < end) {
			regions_add_range(granting, regions);
			round_note_intent(mirror, zone);
		}
	}
	regions_add(&record->intent, granting);
	regions_remove(&mirror->round.closing, granting);
}

static void compose(struct mirror *mirror)
{
	struct mirror_commit *commit = &mirror->commit;
	struct mirror_record *record = &mirror->record;

	home_note_drops(mirror);
	take_wanted_zones(mirror);
	home_note_missed_writes(mirror, record->used & ~mirror->home.writers);

	unsigned current = mirror_roles(mirror).recorded & mirror->home.writers;

	commit->retracts |= record->current & ~current || commit->have_members_changed;
	if (current != record->current || commit->have_members_changed)
		record->generation++;
	for_each_slot(slot, record->current & ~current & record->used)
		record->slots[slot].stale_since = record->generation;
	record->current = current;
	record->sequence++;
	commit->have_members_changed = false;
	*commit->image = *record;
	record_seal(commit->image);
}

static void end_commit(struct mirror *mirror, bool has_failed)
{
	struct mirror_commit *commit = &mirror->commit;
	union mirror_roles old = mirror_roles(mirror), roles;

	if (!has_failed) {
		struct regions granted;

		for_each_word(i)
			granted.words[i] = commit->granting.words[i] &
					   mirror->record.intent.words[i] &
					   ~mirror->round.closing.words[i];
		shared_regions_add(&mirror->may_write, &granted);
		do {
			roles = old;
			roles.recorded &= commit->image->current | old.writers;
		} while (!mirror_change_roles(mirror, &old, roles));
	}
	if (has_failed && !mirror->has_record_failed)
		log_error("mirror %s: its record cannot be written, so writes that need it fail",
			  mirror->bdev.name);
	mirror->has_record_failed = has_failed;
	mirror->failed_commits += has_failed;
	shared_regions_remove(&mirror->wanted, &commit->granting);
	regions_clear(&commit->granting);
	commit->retry_at = has_failed ? mirror->home.now + RETRY_DELAY : 0;
	commit->ended = commit->started;
	commit->step = COMMIT_IDLE;
}

/* The store. */

static void end_store_write(struct mirror *mirror, nvme_status_t status)
{
	mirror->commit.store_status = status;
	mirror->commit.is_busy = false;
	mirror->home.has_work = true;
}

static void end_file_write(void *context)
{
	struct mirror *mirror = context;
	const struct record_file *file = mirror->commit.file;

	if (file->result < 0)
		log_error("%s: cannot write: %s%s", file->path, strerror(-file->result),
			  file->is_removed ? "; it was removed, and the mirror goes on without it"
					   : "");
	end_store_write(mirror, file->result < 0 && !file->is_removed ? NVME_SC_INTERNAL : 0);
}

static void end_device_write(struct bdev_io *io)
{
	end_store_write(container_of(io, struct mirror, commit.device_io), io->status);
}

static bool has_store(const struct mirror_commit *commit)
{
	return commit->device || (commit->file && !commit->file->is_removed);
}

static void write_to_store(struct mirror *mirror)
{
	struct mirror_commit *commit = &mirror->commit;
	struct record_file *file = commit->file;

	commit->is_busy = true;
	if (file) {
		file->record = commit->image;
		file->copy = commit->next_copy;
		file->is_dispensable = mirror->has_superblock || mirror->is_move;
		file->reply_to = &mirror->home.thread->mailbox;
		file->done = end_file_write;
		file->context = mirror;
		record_file_start_write(file);
		return;
	}

	uint64_t blocks = area_part_size(commit->device->block_size) / commit->device->block_size;

	commit->device_io = (struct bdev_io){BDEV_WRITE,
					     .force_unit_access = true,
					     .first_block = (1 + commit->next_copy) * blocks,
					     .block_count = blocks,
					     .buffer = commit->image,
					     .done = end_device_write};
	bdev_submit(mirror->home.thread, commit->device, &commit->device_io);
}

/* The members. */

static void end_members_write(struct mirror_fan *fan)
{
	struct mirror *mirror = fan->mirror;
	struct mirror_commit *commit = &mirror->commit;

	for_each_slot(slot, fan->targets & ~fan->failed) {
		mirror->members[slot].device->next_copy ^= 1;
		mirror->record.slots[slot].written = commit->image->sequence;
		commit->written |= SLOT_BIT(slot);
	}
	epoch_leave(home_worker(mirror), commit->epoch);
	commit->is_busy = false;
	mirror->home.has_work = true;
}

/* Returns false if none of them needs it. */
static bool write_to_members(struct mirror *mirror, unsigned members)
{
	struct mirror_commit *commit = &mirror->commit;
	uint64_t blocks = area_part_size(mirror->bdev.block_size) >> mirror->block_shift;

	members &= commit->image->current & ~commit->written;
	if (!members || !mirror->has_superblock)
		return false;

	struct fan_request request = {BDEV_WRITE, .force_unit_access = true, .first_block = blocks,
				      .block_count = blocks, .buffer = commit->image};

	for_each_slot(slot, members)
		request.shifted |= mirror->members[slot].device->next_copy << slot;
	commit->is_busy = true;
	commit->epoch = epoch_enter(home_worker(mirror));
	commit->fan.done = end_members_write;
	fan_submit(&commit->fan, members, &request);
	return true;
}

/* A stale mark goes into both of the store's copies, so that damage to one cannot undo it. */
static void start_commit(struct mirror *mirror)
{
	struct mirror_commit *commit = &mirror->commit;

	compose(mirror);
	commit->is_wanted = false;
	commit->started++;
	commit->written = 0;
	commit->fan.status = commit->store_status = NVME_SC_SUCCESS;
	commit->step = COMMIT_TO_STORE;
	if (commit->retracts)
		commit->copies_left = RECORD_COPIES;
	else
		commit->copies_left = !mirror->has_superblock ||
				      commit->image->generation != commit->stored_generation;
	if (commit->copies_left && has_store(commit))
		write_to_store(mirror);
}

static void continue_with_store(struct mirror *mirror)
{
	struct mirror_commit *commit = &mirror->commit;

	if (commit->store_status) {
		end_commit(mirror, true);
		return;
	}
	if (commit->copies_left && has_store(commit)) {
		commit->next_copy ^= 1;
		if (--commit->copies_left) {
			write_to_store(mirror);
			return;
		}
	}
	commit->stored_generation = commit->image->generation;
	commit->retracts = false;
	commit->step = COMMIT_TO_MEMBERS;
}

/* A record is of no use while it calls a member current that lacks it, so a drop begins anew. */
static void continue_with_members(struct mirror *mirror)
{
	struct mirror_commit *commit = &mirror->commit;
	union mirror_roles roles = mirror_roles(mirror);

	if (commit->fan.status)
		end_commit(mirror, true);
	else if (mirror->has_superblock && commit->image->current & ~roles.writers)
		start_commit(mirror);
	else if (!write_to_members(mirror, roles.current) &&
		 !write_to_members(mirror, roles.writers))
		end_commit(mirror, false);
}

static bool is_due(struct mirror *mirror)
{
	const struct mirror_commit *commit = &mirror->commit;

	if (commit->retry_at && mirror->home.now >= commit->retry_at)
		return true;
	if (!commit->retry_at && roles_unrecorded_drops(mirror_roles(mirror)))
		return true;
	for_each_word(i) {
		uint64_t wanted = mirror->wanted.words[i];

		if (wanted & ~mirror->may_write.words[i])
			return true;
		if (wanted)
			mirror->wanted.words[i] &= ~wanted;
	}
	return commit->is_wanted;
}

unsigned commit_advance(struct mirror *mirror, bool may_start)
{
	struct mirror_commit *commit = &mirror->commit;

	if (commit->is_busy)
		return 0;
	if (commit->step == COMMIT_TO_STORE)
		continue_with_store(mirror);
	else if (commit->step == COMMIT_TO_MEMBERS)
		continue_with_members(mirror);
	else if (commit->ended < mirror->task.awaited_commit || (may_start && is_due(mirror)))
		start_commit(mirror);
	else
		return 0;
	return 1;
}
