/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/mirror_records.h"

#include "daemon/rpc/describe.h"
#include "daemon/state/volume_records.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/*
 * By a device's UUID, or a RAM disk's name: its "uuid", "storage" and "membership", and of the
 * "mirror" the UUID, the "name" and whether it has a "superblock".
 */
#define MEMBERS "mirror_members"

static const char *const membership_names[] = {
	[MEMBER_NONE] = "none",
	[MEMBER_JOINING] = "joining",
	[MEMBER_JOINED] = "joined",
	[MEMBER_LEFT_CURRENT] = "left current",
	[MEMBER_LEFT_STALE] = "left stale",
	[MEMBER_REMOVED] = "removed",
	[MEMBER_DIVERGED] = "diverged",
};

struct row_key {
	char text[BDEV_NAME_SIZE];
};

static json_object *all_rows(const struct state *state)
{
	return state ? store_find_section(state->store, MEMBERS) : NULL;
}

static json_object *get_row(const struct state *state, const char *key)
{
	return state ? store_get_json(state->store, MEMBERS, key) : NULL;
}

static bool has_uuid(const json_object *row, const char *member, const uint8_t uuid[16])
{
	uuid_t own;

	return uuid_parse(json_get_text(row, member), own) == 0 && uuid_compare(own, uuid) == 0;
}

static struct member_record read_row(const json_object *row)
{
	struct member_record record = {.membership = row ? MEMBER_DIVERGED : MEMBER_NONE,
				       .has_superblock = json_get_flag(row, "superblock")};

	for (size_t i = 0; i < ARRAY_SIZE(membership_names); i++)
		if (strcmp(membership_names[i], json_get_text(row, "membership")) == 0)
			record.membership = (enum membership)i;
	uuid_parse(json_get_text(row, "mirror"), record.mirror);
	snprintf(record.mirror_name, sizeof(record.mirror_name), "%s", json_get_text(row, "name"));
	return record;
}

/* A RAM disk has a new UUID at each start, which would leave a row behind each time. */
static struct row_key key_of(const struct bdev *device)
{
	struct row_key key;

	if (device->retention == BDEV_KEEPS_DATA)
		uuid_unparse_lower(device->uuid, key.text);
	else
		snprintf(key.text, sizeof(key.text), "%s", device->name);
	return key;
}

/* Storage that is opened by another path has another UUID. The caller puts the result. */
static json_object *find_row(const struct state *state, const struct bdev *device,
			     struct row_key *key)
{
	*key = key_of(device);
	if (json_get(all_rows(state), key->text))
		return get_row(state, key->text);
	if (device->retention != BDEV_KEEPS_DATA || !*device->storage_id)
		return NULL;
	model_for_each(other, text, all_rows(state)) {
		json_object *row = get_row(state, other);

		if (strcmp(json_get_text(row, "storage"), device->storage_id) == 0) {
			snprintf(key->text, sizeof(key->text), "%s", other);
			return row;
		}
		json_object_put(row);
	}
	return NULL;
}

bool mirror_records_find(const struct state *state, const struct bdev *device,
			 struct member_record *record)
{
	struct row_key key;
	json_object *row = find_row(state, device, &key);
	bool is_gone = device->retention != BDEV_KEEPS_DATA &&
		       (!has_uuid(row, "uuid", device->uuid) ||
			json_get_number(row, "instance") != device->instance);

	*record = read_row(is_gone ? NULL : row);
	record->is_copy = record->membership && !device->placeholder_for &&
			  strcmp(json_get_text(row, "storage"), device->storage_id) != 0;
	json_object_put(row);
	return record->membership;
}

bool mirror_records_has_mirror(const struct state *state, const uint8_t uuid[16])
{
	bool is_listed = false;

	model_for_each(key, text, all_rows(state)) {
		json_object *row = get_row(state, key);
		const struct member_record record = read_row(row);

		is_listed |= has_uuid(row, "mirror", uuid) && member_record_is_listed(&record);
		json_object_put(row);
	}
	return is_listed || json_has_failed();
}

const char *mirror_records_path(const struct state *state, const uint8_t uuid[16],
				char path[PATH_MAX])
{
	char text[UUID_STR_LEN];

	if (!state || !*state->directory.path)
		return NULL;
	uuid_unparse_lower(uuid, text);
	snprintf(path, PATH_MAX, "%.*s/mirror-%s",
		 (int)(PATH_MAX - sizeof("/mirror-") - UUID_STR_LEN), state->directory.path, text);
	return path;
}

static void discard_if_unlisted(const struct state *state, const uint8_t uuid[16])
{
	char path[PATH_MAX];

	if (!mirror_records_has_mirror(state, uuid) && mirror_records_path(state, uuid, path))
		unlink(path);
}

/* Takes the device's row away, unless it is that of `kept`, which may be NULL. */
static void drop_row(struct state *state, const struct bdev *device, const uint8_t *kept)
{
	struct row_key key;
	json_object *row = find_row(state, device, &key);
	const struct member_record old = read_row(row);
	bool is_of_kept = kept && has_uuid(row, "mirror", kept);

	if (row && (!is_of_kept || strcmp(key.text, key_of(device).text) != 0))
		store_put(state->store, MEMBERS, key.text, NULL);
	if (row && !is_of_kept)
		discard_if_unlisted(state, old.mirror);
	json_object_put(row);
}

static void put_row(struct state *state, const char *name, const struct mirror_info *info,
		    const struct bdev *device, enum membership membership)
{
	if (!state)
		return;

	json_object *row = json_object_new_object();

	drop_row(state, device, info->uuid);
	json_set(row, "uuid", rpc_new_uuid(device->uuid));
	json_set_text(row, "storage", device->storage_id);
	if (device->retention != BDEV_KEEPS_DATA)
		json_set_number(row, "instance", device->instance);
	json_set_text(row, "membership", membership_names[membership]);
	json_set(row, "mirror", rpc_new_uuid(info->uuid));
	json_set_text(row, "name", name);
	json_set_flag(row, "superblock", info->has_superblock);
	store_put_json(state->store, MEMBERS, key_of(device).text, row);
	json_object_put(row);
}

/* Says what a listed row becomes, given the state of its member in the mirror. */
typedef enum membership membership_rule(enum membership old, enum mirror_member_state member);

/* Without `info` the mirror has no members. */
static void revise_rows(struct state *state, const uint8_t mirror[16],
			const struct mirror_info *info, membership_rule *rule)
{
	model_for_each(key, text, all_rows(state)) {
		json_object *row = get_row(state, key);
		const struct member_record record = read_row(row);
		enum mirror_member_state member = MIRROR_EMPTY;

		for (unsigned slot = 0; info && slot < MIRROR_MAX_MEMBERS; slot++)
			if (has_uuid(row, "uuid", info->members[slot].uuid))
				member = info->members[slot].state ?: member;
		if (has_uuid(row, "mirror", mirror) && member_record_is_listed(&record)) {
			json_set_text(row, "membership",
				      membership_names[member ? rule(record.membership, member)
							      : MEMBER_REMOVED]);
			store_put_json(state->store, MEMBERS, key, row);
		}
		json_object_put(row);
	}
}

static enum membership when_running(enum membership old, enum mirror_member_state member)
{
	return old == MEMBER_JOINING && member == MIRROR_MISSING ? old : MEMBER_JOINED;
}

static enum membership when_forced(enum membership old, enum mirror_member_state member)
{
	return member == MIRROR_MISSING ? MEMBER_DIVERGED : old;
}

static enum membership when_deleted(enum membership old, enum mirror_member_state member)
{
	if (old == MEMBER_JOINING)
		return MEMBER_REMOVED;
	return member == MIRROR_CURRENT ? MEMBER_LEFT_CURRENT : MEMBER_LEFT_STALE;
}

void mirror_records_note_joining(struct state *state, struct mirror *mirror,
				 const struct bdev *device)
{
	struct mirror_info info;

	mirror_get_info(mirror, &info);
	put_row(state, mirror_bdev(mirror)->name, &info, device, MEMBER_JOINING);
}

void mirror_records_update(struct state *state, struct mirror *mirror)
{
	struct mirror_info info;

	mirror_get_info(mirror, &info);
	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
		if (info.members[slot].bdev)
			put_row(state, mirror_bdev(mirror)->name, &info, info.members[slot].bdev,
				MEMBER_JOINED);
	revise_rows(state, info.uuid, &info, when_running);
}

void mirror_records_note_forced(struct state *state, struct mirror *mirror)
{
	struct mirror_info info;

	mirror_get_info(mirror, &info);
	revise_rows(state, info.uuid, &info, when_forced);
}

void mirror_records_note_deleted(struct state *state, struct mirror *mirror, bool is_final)
{
	struct mirror_info info;

	mirror_get_info(mirror, &info);
	revise_rows(state, info.uuid, &info, when_deleted);
	if (!is_final)
		return;
	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
		if (info.members[slot].state == MIRROR_CURRENT)
			mirror_records_forget(state, info.members[slot].bdev);
	revise_rows(state, info.uuid, NULL, NULL);
	discard_if_unlisted(state, info.uuid);
}

int mirror_records_check_use(const struct state *state, const struct bdev *device,
			     struct error *error)
{
	struct member_record record;

	if (device->claim || device->retention != BDEV_KEEPS_DATA ||
	    !mirror_records_find(state, device, &record) ||
	    (record.membership == MEMBER_LEFT_CURRENT && !record.has_superblock))
		return 0;

	bool is_member = record.membership <= MEMBER_LEFT_CURRENT;

	return error_set(
		error, -EBUSY,
		"bdev %.200s %s mirror %.200s; use the mirror, or run `nvmfxd mirror forget "
		"bdev:%.200s` first",
		device->name, is_member ? "is a member of" : "holds an old copy of",
		record.mirror_name, device->name);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
void mirror_records_note_use(struct state *state, const struct bdev *device)
{
	struct member_record record;

	if (mirror_records_find(state, device, &record)) {
		/* The others cannot follow what is written now. */
		if (record.membership == MEMBER_LEFT_CURRENT)
			revise_rows(state, record.mirror, NULL, NULL);
		drop_row(state, device, NULL);
	}
	if (!device->stack || mirror_of(device) || volume_of(device))
		return;
	for (unsigned i = 0; i < device->stack->base_count; i++)
		mirror_records_note_use(state, device->stack->bases[i]);
}

void mirror_records_forget(struct state *state, const struct bdev *device)
{
	if (!state)
		return;
	/* It has whatever hosts wrote to the mirror, which may look like a store. */
	volume_records_note_written(state, device);
	drop_row(state, device, NULL);
}
