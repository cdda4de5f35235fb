/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A mirror in a live upgrade. The pause flushes nothing: the successor gets the record as it is in
 * memory, with what has been written since the last flush, and copies again what was not flushed.
 */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/bdev/core/upgrade_ops.h"

#include <errno.h>

static struct mirror *as_mirror(struct bdev *bdev)
{
	return container_of(bdev, struct mirror, bdev);
}

static int check_has_no_calls(const struct mirror *mirror, struct error *error)
{
	if (mirror->call_count || mirror->is_stopped)
		return error_set(error, -EBUSY, "it is being changed; try again when that is done");
	return 0;
}

/* The old daemon. */

static int describe(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	const struct mirror *mirror = as_mirror(bdev);
	const struct record_file *file = mirror->commit.file;

	if (check_has_no_calls(mirror, error) < 0)
		return error->code;
	parcel_put_number(parcel, "has_superblock", mirror->has_superblock);
	parcel_put_number(parcel, "is_move", mirror->is_move);
	parcel_put_number(parcel, "deallocates", mirror->deallocates);
	parcel_put_number(parcel, "timeout", mirror->timeout);
	parcel_put_number(parcel, "level", mirror->stack.level);
	if (file) {
		parcel_put_text(parcel, "record_path", file->path);
		parcel_put_fd(parcel, "record_file", file->fd);
	}
	if (mirror->commit.device)
		parcel_put_text(parcel, "record_device", mirror->commit.device->name);
	for_each_slot(slot, ALL_SLOTS) {
		if (!mirror->attached[slot])
			continue;
		parcel_begin(parcel, "member");
		parcel_put_number(parcel, "slot", slot);
		parcel_put_text(parcel, "name", mirror->attached[slot]->bdev->name);
		parcel_end(parcel);
	}
	return 0;
}

static int pause_mirror(struct bdev *bdev, struct error *error)
{
	struct mirror *mirror = as_mirror(bdev);

	if (check_has_no_calls(mirror, error) < 0)
		return error->code;
	if (!mirror->is_started)
		return 0;
	if (!mirror->pause_wanted) {
		mirror->pause_wanted = ++mirror->pause_count;
		mirror_kick(mirror);
	}
	if (mirror->pause_reached != mirror->pause_count)
		return error_set(error, -EAGAIN, "it is copying, or writing its record");
	return 0;
}

static void resume(struct bdev *bdev)
{
	struct mirror *mirror = as_mirror(bdev);

	if (atomic_exchange(&mirror->pause_wanted, 0))
		mirror_kick(mirror);
}

static void save_member(const struct mirror *mirror, unsigned slot, struct parcel *parcel)
{
	const struct mirror_member *member = &mirror->members[slot];

	parcel_begin(parcel, "member");
	parcel_put_number(parcel, "slot", slot);
	parcel_put_text(parcel, "name", member->device->bdev->name);
	parcel_put_number(parcel, "next_copy", member->device->next_copy);
	parcel_put_number(parcel, "was_reset", device_was_reset(member->device));
	parcel_put_number(parcel, "was_dropped", member->why_dropped != NULL);
	parcel_put_number(parcel, "drops", member->drops);
	parcel_put_number(parcel, "read_errors", member->read_errors);
	parcel_put_number(parcel, "retry_at", member->retry_at);
	parcel_put_number(parcel, "retry_delay", member->retry_delay);
	parcel_put_array(parcel, "copied", &member->copied, sizeof(member->copied));
	parcel_end(parcel);
}

static void save(struct bdev *bdev, struct parcel *parcel)
{
	const struct mirror *mirror = as_mirror(bdev);
	const struct mirror_commit *commit = &mirror->commit;
	union mirror_roles roles = mirror_roles(mirror);
	struct mirror_record record = mirror->record;
	struct regions unflushed, may_write;

	record_seal(&record);
	shared_regions_read(&mirror->touched, &unflushed);
	regions_add(&unflushed, &mirror->round.unflushed);
	shared_regions_read(&mirror->may_write, &may_write);
	parcel_put_bytes(parcel, "record", &record, sizeof(record));
	parcel_put_array(parcel, "unflushed", &unflushed, sizeof(unflushed));
	parcel_put_array(parcel, "may_write", &may_write, sizeof(may_write));
	parcel_put_number(parcel, "writers", roles.writers);
	parcel_put_number(parcel, "recorded", roles.recorded);
	parcel_put_number(parcel, "current", roles.current);
	parcel_put_number(parcel, "next_copy", commit->next_copy);
	parcel_put_number(parcel, "is_file_removed", commit->file && commit->file->is_removed);
	parcel_put_number(parcel, "owed_status", mirror->owed_status);
	parcel_put_number(parcel, "may_copy", mirror->may_copy);
	parcel_put_number(parcel, "max_rate", mirror->max_rate);
	parcel_put_number(parcel, "copy_total", mirror->copy.total);
	parcel_put_number(parcel, "bytes_copied", mirror->copy.bytes_copied);
	parcel_put_number(parcel, "repaired_reads", mirror->repaired_reads);
	for_each_slot(slot, ALL_SLOTS)
		if (mirror->attached[slot])
			save_member(mirror, slot, parcel);
}

/* The successor. */

static int adopt_parts(struct mirror *mirror, const struct mirror_options *options,
		       struct parcel_node *described, struct error *error)
{
	bool has_member = false;

	parcel_for_each(each, described, "member") {
		unsigned slot = parcel_get_at_most(&each, "slot", MIRROR_MAX_MEMBERS - 1);
		const char *name = parcel_get_text(&each, "name") ?: "";
		struct bdev *bdev = bdev_set_find(mirror->stack.set, name);

		if (!bdev || mirror->attached[slot])
			return error_set(error, -EPROTO, "its member %.300s was not handed over",
					 name);
		if (mirror_attach(mirror, slot, bdev, error) < 0)
			return error->code;
		has_member = true;
	}
	if (!has_member)
		return error_set(error, -EPROTO, "the old daemon named no member");
	if (mirror_finish(mirror, options, error) < 0)
		return error->code;
	if (!options->record_path)
		return 0;
	mirror->commit.file = record_file_open(options->record_path,
					       parcel_take_fd(described, "record_file"), error);
	return mirror->commit.file ? 0 : error->code;
}

static struct bdev *adopt(struct bdev_set *set, const struct bdev *original,
			  struct parcel_node *described, struct error *error)
{
	const struct mirror_options options = {
		.name = original->name,
		.kind = original->kind,
		.has_superblock = parcel_get_number(described, "has_superblock"),
		.is_move = parcel_get_number(described, "is_move"),
		.timeout = parcel_get_number(described, "timeout"),
		.record_path = parcel_get_text(described, "record_path"),
		.record_device =
			bdev_set_find(set, parcel_get_text(described, "record_device") ?: ""),
	};
	const struct mirror_record geometry = {.block_count = original->block_count,
					       .block_size = original->block_size};
	struct mirror *mirror = mirror_alloc(set, &options, &geometry, error);

	if (!mirror || adopt_parts(mirror, &options, described, error) < 0) {
		mirror_free(mirror);
		return NULL;
	}

	unsigned level = parcel_get_at_most(described, "level", BDEV_MAX_LEVEL);

	bdev_init_like(&mirror->bdev, original);
	mirror->deallocates = parcel_get_number(described, "deallocates");
	mirror->stack.level = MAX(mirror->stack.level, level);
	return &mirror->bdev;
}

static int load_members(struct mirror *mirror, struct parcel_node *saved, unsigned *loaded)
{
	parcel_for_each(each, saved, "member") {
		unsigned slot = parcel_get_at_most(&each, "slot", MIRROR_MAX_MEMBERS - 1);
		struct mirror_member *member = &mirror->members[slot];
		struct mirror_device *device = member->device;

		if (!device ||
		    strcmp(device->bdev->name, parcel_get_text(&each, "name") ?: "") != 0)
			return -ESTALE;
		*loaded |= SLOT_BIT(slot);
		device->next_copy = parcel_get_at_most(&each, "next_copy", RECORD_COPIES - 1);
		/* The old daemon has watched a drive until now. A remote association is our own. */
		if (!device->bdev->is_remote)
			device->resets = bdev_count_resets(device->bdev);
		if (parcel_get_number(&each, "was_reset"))
			device->resets--;
		if (parcel_get_number(&each, "was_dropped"))
			member->why_dropped = "it failed before the upgrade";
		member->drops = parcel_get_number(&each, "drops");
		member->read_errors = parcel_get_number(&each, "read_errors");
		member->retry_at = parcel_get_number(&each, "retry_at");
		member->retry_delay = parcel_get_number(&each, "retry_delay");
		parcel_get_array(&each, "copied", &member->copied, sizeof(member->copied));
	}
	for_each_slot(slot, ALL_SLOTS & ~*loaded)
		if (mirror->attached[slot])
			return -ESTALE;
	return 0;
}

static int load_roles(struct mirror *mirror, struct parcel_node *saved, unsigned attached)
{
	union mirror_roles roles = {.word = 0};

	roles.writers = parcel_get_at_most(saved, "writers", ALL_SLOTS);
	roles.recorded = parcel_get_at_most(saved, "recorded", ALL_SLOTS);
	roles.flushers = roles.current = parcel_get_at_most(saved, "current", ALL_SLOTS);
	if (!roles.current || roles.current != (roles.writers & roles.recorded) ||
	    roles.writers & ~attached || (attached | roles.recorded) & ~mirror->record.used ||
	    (mirror->is_move && !(roles.current & SLOT_BIT(0))))
		return -EPROTO;
	mirror->roles = roles.word;
	mirror->home.writers = roles.writers;
	for_each_slot(slot, ALL_SLOTS & ~roles.writers)
		regions_clear(&mirror->members[slot].copied);
	return 0;
}

static int load(struct bdev *bdev, struct parcel_node *saved, struct error *error)
{
	struct mirror *mirror = as_mirror(bdev);
	struct mirror_record *record = &mirror->record;
	struct regions may_write = {0};
	unsigned attached = 0;

	parcel_copy(saved, "record", record, sizeof(*record));
	if (load_members(mirror, saved, &attached) < 0)
		return error_set(error, -ESTALE, "its members changed meanwhile; try again");
	if (record_check(record) < 0 || record->block_count != bdev->block_count ||
	    record->block_size != bdev->block_size || load_roles(mirror, saved, attached) < 0)
		return error_set(error, -EPROTO, "the old daemon's record of it is not valid");
	mirror->region_shift = record->region_shift;
	parcel_get_array(saved, "unflushed", &mirror->round.unflushed, sizeof(struct regions));
	parcel_get_array(saved, "may_write", &may_write, sizeof(may_write));
	shared_regions_add(&mirror->may_write, &may_write);
	mirror->commit.next_copy = parcel_get_at_most(saved, "next_copy", RECORD_COPIES - 1);
	if (mirror->commit.file)
		mirror->commit.file->is_removed = parcel_get_number(saved, "is_file_removed");
	mirror->owed_status = parcel_get_at_most(saved, "owed_status", UINT16_MAX);
	mirror->may_copy = parcel_get_number(saved, "may_copy");
	mirror->max_rate = parcel_get_number(saved, "max_rate");
	mirror->copy.total = parcel_get_number(saved, "copy_total");
	mirror->copy.bytes_copied = parcel_get_number(saved, "bytes_copied");
	mirror->repaired_reads = parcel_get_number(saved, "repaired_reads");
	mirror->commit.have_members_changed = mirror->commit.is_wanted = true;
	mirror->home.now = clock_now();
	for (uint32_t zone = 0; zone < record_zone_count(record); zone++)
		round_note_intent(mirror, zone);
	home_choose_readers(mirror);
	home_publish(mirror);
	return parcel_check(saved->parcel, error);
}

static void serve(struct bdev *bdev)
{
	mirror_update_reach(as_mirror(bdev));
	mirror_start(as_mirror(bdev));
}

const struct bdev_upgrade_ops mirror_upgrade_ops = {
	.name = "mirror",
	.describe = describe,
	.pause = pause_mirror,
	.save = save,
	.resume = resume,
	.adopt = adopt,
	.load = load,
	.serve = serve,
};
