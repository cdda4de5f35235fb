/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Opening a mirror that exists: finds the newest record, and decides whether it can be trusted. It
 * can if the file is as new, or if every member that it calls current is there, since a later
 * record would be on one of those. Nothing is written to a member before the mirror is started.
 */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/bdev/volume/device.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <uuid/uuid.h>

/* A member, or the file. */
struct place {
	struct bdev *bdev;
	void *bytes; /* of its area */
	bool is_unreadable;
	struct area area;
	int slot;
};

struct assembly {
	struct bdev_set *set;
	const struct mirror_options *options;
	struct place members[MIRROR_MAX_MEMBERS], store;
	unsigned member_count;
	struct mirror_record record;
	unsigned present, current;
	bool is_vouched_for;
	struct error *error;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `place`. */
#define for_each_member(place, assembly)                                                           \
	for (struct place *place = (assembly)->members;                                            \
	     (place) < (assembly)->members + (assembly)->member_count; (place)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Reading. */

struct reader {
	struct bdev_watchdog *watchdog;
	struct message message;
	sem_t has_polled;
};

static void give_up(void *reader)
{
	bdev_watchdog_give_up(((struct reader *)reader)->watchdog);
}

static void announce_poll(struct message *message)
{
	sem_post(&container_of(message, struct reader, message)->has_polled);
}

/* What a killed daemon left in a cache must be durable before it is relied on. */
static int flush_and_read(struct base_device device, uint64_t timeout, struct error *error)
{
	struct reader reader = {0};
	bool has_cache = device.base->has_write_cache;

	reader.watchdog =
		bdev_watchdog_create(device.set, device.base, timeout, give_up, &reader, error);
	if (!reader.watchdog)
		return error->code;
	device.base = reader.watchdog->entry;

	int result = base_device_run(&device, BDEV_FLUSH, &(struct base_range){0}, has_cache, error)
			     ?: base_device_read(&device, 0, device.buffer_size, error);

	sem_init(&reader.has_polled, 0, 0);
	mailbox_post(&bdev_set_thread(device.set, 0)->mailbox, &reader.message, announce_poll);
	blocking_wait(&reader.has_polled);
	sem_destroy(&reader.has_polled);
	bdev_watchdog_destroy(reader.watchdog);
	return result;
}

/* With a `timeout` of 0 it only reads, for however long that takes. */
static int read_area(struct bdev_set *set, struct place *place, uint64_t timeout,
		     struct error *error)
{
	size_t part_size = area_part_size(place->bdev->block_size);
	struct base_device device = {set, place->bdev, .buffer_size = AREA_PARTS * part_size};

	place->area = (struct area){.label_result = -ENOENT, .record_result = -ENOENT};
	place->bytes = calloc(1, device.buffer_size);
	if (!place->bytes)
		return error_set(error, -ENOMEM, "out of memory");
	if (base_size(place->bdev) < device.buffer_size)
		return 0;
	device.buffer = bdev_dma_alloc(set, device.buffer_size, error);
	if (!device.buffer)
		return error->code;

	int result = timeout ? flush_and_read(device, timeout, error)
			     : base_device_read(&device, 0, device.buffer_size, error);

	place->is_unreadable = result < 0;
	if (result == 0) {
		struct area area;

		memcpy(place->bytes, device.buffer, device.buffer_size);
		area_read(&area, place->bytes, part_size);
		place->area = area;
	}
	base_device_close(&device);
	return result < 0 ? error_prefix(error, "bdev %s", place->bdev->name) : 0;
}

int mirror_read_label(struct bdev_set *set, struct bdev *bdev, struct mirror_label *label,
		      struct error *error)
{
	struct place place = {.bdev = bdev};
	int result = read_area(set, &place, 0, error);

	*label = (struct mirror_label){.is_present = place.area.label_result != -ENOENT};
	if (place.area.label)
		uuid_copy(label->uuid, place.area.label->mirror_uuid);
	free(place.bytes);
	return result;
}

static int read_store(struct assembly *assembly)
{
	const struct mirror_options *options = assembly->options;
	struct place *store = &assembly->store;

	store->bdev = options->record_device;
	store->area.record_result = -ENOENT;
	if (store->bdev)
		return read_area(assembly->set, store, MIRROR_DEFAULT_TIMEOUT, assembly->error);
	if (!options->record_path)
		return 0;
	store->bytes = malloc(RECORD_FILE_SIZE);
	if (!store->bytes)
		return error_set(assembly->error, -ENOMEM, "out of memory");

	int result = record_file_read(options->record_path, store->bytes, assembly->error);

	if (result == 0)
		area_read(&store->area, store->bytes, RECORD_SIZE);
	else if (result == -ENOENT || result == -EBADMSG || result == -ESTALE)
		store->area.record_result = result;
	else
		return result;
	return 0;
}

/* A member that cannot be read, or hangs, counts as missing. */
static int read_members(struct assembly *assembly)
{
	const struct mirror_options *options = assembly->options;

	for_each_slot(i, ALL_SLOTS) {
		struct place *place = &assembly->members[assembly->member_count];

		*place = (struct place){options->members[i], .slot = -1};
		if (!place->bdev)
			continue;
		assembly->member_count++;
		if (!options->has_superblock ||
		    read_area(assembly->set, place, options->timeout ?: MIRROR_DEFAULT_TIMEOUT,
			      assembly->error) == 0)
			continue;
		if (assembly->error->code == -ENOMEM)
			return -ENOMEM;
		log_warning("mirror %s: %s", options->name, assembly->error->text);
	}
	return 0;
}

/* Choosing the record. */

static struct place *forced_place(struct assembly *assembly)
{
	for_each_member(place, assembly)
		if (place->bdev == assembly->options->forced_member)
			return place;
	return NULL;
}

static const uint8_t *choose_uuid(struct assembly *assembly)
{
	const struct mirror_record *stored = assembly->store.area.record;
	const struct place *forced = forced_place(assembly);
	const uint8_t *first = NULL;

	if (!uuid_is_null(assembly->options->uuid))
		return assembly->options->uuid;
	if (forced && forced->area.label)
		return forced->area.label->mirror_uuid;
	for_each_member(place, assembly) {
		if (!place->area.label)
			continue;
		first = first ?: place->area.label->mirror_uuid;
		if (stored && uuid_compare(stored->uuid, place->area.label->mirror_uuid) == 0)
			return stored->uuid;
	}
	return first ?: stored ? stored->uuid : assembly->options->uuid;
}

/* Leaves only the records that are this mirror's, and on a member that they know. */
static void discard_strange_records(struct assembly *assembly)
{
	const uint8_t *uuid = choose_uuid(assembly);
	struct area *stored = &assembly->store.area;

	if (stored->record && (uuid_compare(stored->record->uuid, uuid) != 0 ||
			       stored->record->flags != record_flags_for(assembly->options)))
		stored->record = NULL;
	for_each_member(place, assembly) {
		struct area *area = &place->area;

		if (area->record && (uuid_compare(area->record->uuid, uuid) != 0 ||
				     area_find_slot(area, area->record) < 0))
			area->record = NULL;
	}
}

static bool has_result(struct assembly *assembly, int result)
{
	for_each_member(place, assembly)
		if (place->area.label_result == result || place->area.record_result == result)
			return true;
	return assembly->store.area.record_result == result;
}

static int explain_lack_of_record(struct assembly *assembly)
{
	if (has_result(assembly, -EBADMSG))
		return error_set(assembly->error, -EBADMSG, "its record is damaged");
	if (has_result(assembly, -ESTALE))
		return error_set(assembly->error, -ESTALE,
				 "its record was copied or restored from a backup, so it may not "
				 "know of a member that has failed since");
	for_each_member(place, assembly) {
		if (place->is_unreadable)
			return error_set(assembly->error, -ESTALE,
					 "the superblock of bdev %s cannot be read",
					 place->bdev->name);
		if (place->area.label)
			return error_set(assembly->error, -ESTALE,
					 "bdev %s was never filled, or is another mirror's",
					 place->bdev->name);
	}
	return error_set(assembly->error, -ENOENT, "it has no record");
}

/* The file knows of an override, so beside it a member of another history is merely unknown. */
static int check_for_split_brain(struct assembly *assembly, const struct mirror_record *newest)
{
	const struct mirror_record *stored = assembly->store.area.record;
	bool is_split = stored && record_has_diverged(newest, stored);

	for_each_member(place, assembly) {
		const struct mirror_record *own = place->area.record;

		is_split |= own && (!stored || own->history == stored->history) &&
			    record_has_diverged(newest, own);
	}
	if (is_split)
		return error_set(assembly->error, -ESTALE,
				 "its members have been used apart from each other, so each may "
				 "have writes that the others lack");
	return 0;
}

static int choose_record(struct assembly *assembly)
{
	const struct mirror_record *stored = assembly->store.area.record, *newest = stored;
	const struct place *forced = forced_place(assembly);
	uint64_t generation = stored ? stored->generation : 0;

	for_each_member(place, assembly) {
		const struct mirror_record *own = place->area.record;

		if (own && (!stored || own->history == stored->history) &&
		    (!newest || record_is_newer(own, newest)))
			newest = own;
		generation = MAX(generation, own ? own->generation : 0);
	}
	if (forced && forced->area.record)
		newest = forced->area.record;
	if (!newest)
		return explain_lack_of_record(assembly);
	assembly->record = *newest;
	assembly->is_vouched_for = stored && stored->generation == newest->generation;
	if (!forced)
		return check_for_split_brain(assembly, newest);
	assembly->record.generation = generation;
	return 0;
}

/* Choosing the members. */

static int find_slot_by_name(const struct assembly *assembly, const struct bdev *bdev)
{
	for_each_slot(slot, assembly->record.used & ~assembly->present)
		if (strcmp(assembly->record.slots[slot].name, bdev->name) == 0)
			return (int)slot;
	return -1;
}

static void recognise(struct assembly *assembly, struct place *place)
{
	struct mirror_record *record = &assembly->record;
	bool has_superblock = assembly->options->has_superblock;
	uint8_t id[16];

	member_id_of_device(place->bdev, id);

	int slot = has_superblock ? area_find_slot(&place->area, record)
				  : record_find_slot(record, id);

	if (slot < 0 || assembly->present & SLOT_BIT(slot))
		return;
	place->slot = slot;
	assembly->present |= SLOT_BIT(slot);
	record_name_slot(record, slot, place->bdev);
	if (has_superblock && area_is_rolled_back(&place->area, record, slot))
		regions_add_range(&record->missed[slot], record_all_regions(record));
	else
		assembly->current |= record->current & SLOT_BIT(slot);
}

/* It has nothing that could be lost. With a superblock, it gets its label when it joins. */
static void place_ram_disk(struct assembly *assembly, struct place *place)
{
	uint8_t id[16] = {0};

	if (place->slot >= 0 || place->bdev->retention == BDEV_KEEPS_DATA)
		return;
	place->slot = find_slot_by_name(assembly, place->bdev);
	if (place->slot < 0)
		return;
	if (!assembly->options->has_superblock)
		member_id_of_device(place->bdev, id);
	record_assign_slot(&assembly->record, place->slot, place->bdev, id);
	assembly->present |= SLOT_BIT(place->slot);
}

static int force(struct assembly *assembly, struct place *forced)
{
	struct mirror_record *record = &assembly->record;

	recognise(assembly, forced);
	if (forced->slot < 0 && assembly->options->has_superblock)
		return error_set(assembly->error, -ESTALE, "bdev %s is none of its members",
				 forced->bdev->name);
	if (forced->slot < 0) {
		uint8_t id[16];

		member_id_of_device(forced->bdev, id);
		forced->slot = MAX(find_slot_by_name(assembly, forced->bdev), 0);
		record_assign_slot(record, forced->slot, forced->bdev, id);
	}
	for_each_slot(slot, record->used & ~SLOT_BIT(forced->slot)) {
		uuid_clear(record->slots[slot].id);
		regions_add_range(&record->missed[slot], record_all_regions(record));
	}
	regions_clear(&record->missed[forced->slot]);
	arc4random_buf(&record->history, sizeof(record->history));
	assembly->present = assembly->current = SLOT_BIT(forced->slot);
	/* Every slot counts as current until the record is stored, so that I/O waits for that. */
	record->current = record->used;
	return 0;
}

static int check_members(struct assembly *assembly)
{
	const struct mirror_record *record = &assembly->record;
	unsigned absent = record->current & ~assembly->current;

	if (assembly->options->is_move)
		assembly->current &= SLOT_BIT(0);
	if (!assembly->present && !record->lasting)
		return error_set(assembly->error, -ENOENT, "its members were RAM disks");
	if (!assembly->current)
		return error_set(assembly->error, -ESTALE,
				 "no member that has all of its data is there; %s had",
				 record->slots[first_slot(record->current)].name);
	if (absent && !assembly->is_vouched_for)
		return error_set(
			assembly->error, -ESTALE,
			"member %s is not there, and may have later writes than the others",
			record->slots[first_slot(absent)].name);
	return 0;
}

static int choose_members(struct assembly *assembly)
{
	struct place *forced = forced_place(assembly);

	if (forced)
		return force(assembly, forced);
	for_each_member(place, assembly) {
		const struct mirror_record *record = &assembly->record;
		uint64_t offset = assembly->options->has_superblock ? MIRROR_DATA_OFFSET : 0;

		if (base_size(place->bdev) >= offset + record->block_count * record->block_size)
			recognise(assembly, place);
	}
	if (check_members(assembly) < 0)
		return assembly->error->code;
	for_each_member(place, assembly)
		place_ram_disk(assembly, place);
	return 0;
}

/* The mirror. */

/* Writes that a crash interrupted may have reached any of the members, so one decides. */
static void resolve_intent(struct mirror *mirror)
{
	struct mirror_record *record = &mirror->record;
	unsigned reference = first_slot(mirror_roles(mirror).readers);

	for_each_slot(slot, record->used & ~SLOT_BIT(reference))
		regions_add(&record->missed[slot], &record->intent);
	mirror->round.unflushed = record->intent;
	mirror->round.is_wanted = !regions_are_empty(&record->intent);
	regions_clear(&record->intent);
	home_choose_readers(mirror);
	home_publish(mirror);
}

static int open_store(struct assembly *assembly, struct mirror *mirror)
{
	const struct mirror_options *options = assembly->options;
	const struct area *area = &assembly->store.area;

	mirror->commit.next_copy = area->next_copy;
	if (options->record_device || !options->record_path)
		return 0;
	if (!area->record)
		return mirror_open_file(mirror, options->record_path, NULL, assembly->error);
	mirror->commit.file = record_file_open(options->record_path, -1, assembly->error);
	return mirror->commit.file ? 0 : assembly->error->code;
}

static int equip(struct assembly *assembly, struct mirror *mirror)
{
	for_each_member(place, assembly) {
		if (place->slot < 0)
			continue;
		if (mirror_attach(mirror, place->slot, place->bdev, assembly->error) < 0)
			return assembly->error->code;
		mirror->attached[place->slot]->next_copy = place->area.next_copy;
	}
	if (mirror_finish(mirror, assembly->options, assembly->error) < 0 ||
	    open_store(assembly, mirror) < 0)
		return assembly->error->code;
	/* The newest record may be on some members only, so it is stored again. */
	mirror->commit.have_members_changed = mirror->commit.is_wanted = true;
	mirror_begin_with(mirror, assembly->current);
	resolve_intent(mirror);
	return 0;
}

static int examine(struct assembly *assembly)
{
	if (read_store(assembly) < 0 || read_members(assembly) < 0)
		return assembly->error->code;
	if (has_result(assembly, -EPROTONOSUPPORT))
		return error_set(assembly->error, -EPROTONOSUPPORT,
				 "a newer release made it; use that release");
	discard_strange_records(assembly);
	return choose_record(assembly) ?: choose_members(assembly);
}

static struct mirror *assemble(struct assembly *assembly)
{
	const struct mirror_options *options = assembly->options;
	int result = examine(assembly);

	if (options->forced_member && !options->has_superblock &&
	    (result == -ENOENT || result == -EBADMSG || result == -EPROTONOSUPPORT ||
	     has_result(assembly, -ESTALE))) {
		struct mirror_options alone = *options;

		memset(alone.members, 0, sizeof(alone.members));
		alone.members[0] = options->forced_member;
		return mirror_create(assembly->set, &alone, assembly->error);
	}
	if (result < 0) {
		error_prefix(assembly->error, "mirror %s", options->name);
		return NULL;
	}

	struct mirror *mirror =
		mirror_alloc(assembly->set, options, &assembly->record, assembly->error);

	if (!mirror || equip(assembly, mirror) == 0)
		return mirror;
	mirror_free(mirror);
	return NULL;
}

struct mirror *mirror_open(struct bdev_set *set, const struct mirror_options *options,
			   struct error *error)
{
	struct assembly assembly = {set, options, .error = error};
	struct mirror *mirror = assemble(&assembly);

	for (unsigned i = 0; i < MIRROR_MAX_MEMBERS; i++)
		free(assembly.members[i].bytes);
	free(assembly.store.bytes);
	return mirror;
}
