/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/volume_records.h"

#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/identity.h"
#include "nvme/bdev/placeholder/placeholder.h"
#include "nvme/bdev/stacked/stacked.h"

#include <stdio.h>

#define WRITTEN "written_by_hosts" /* by a device's UUID, and by its `storage_id`: MARK */
#define MARK "1"
#define SINCE_START "(begun)" /* a row of WRITTEN, once earlier devices have been marked */
/* By its device's UUID: a store_record, the device's "storage", and as keys what is "under" it. */
#define STORES "volume_stores"
#define VOLUMES "volumes"	 /* by UUID: its "device", its "alias" and its geometry */
#define ALIASES "volume_aliases" /* by an alias in the flags or file: the volume's UUID */

struct key {
	char text[UUID_STR_LEN];
};

static struct key key_of(const uint8_t uuid[16])
{
	struct key key;

	uuid_unparse_lower(uuid, key.text);
	return key;
}

static struct bdev *find_device(const struct state *state, const char *key)
{
	uuid_t uuid;

	return uuid_parse(key, uuid) == 0
		       ? bdev_set_find_by_uuid(server_bdevs(state->service->server), uuid)
		       : NULL;
}

static json_object *rows_of(const struct state *state, const char *section)
{
	return state ? store_find_section(state->store, section) : NULL;
}

void volume_records_begin(struct state *state)
{
	if (store_get(state->store, WRITTEN, SINCE_START))
		return;
	model_for_each(uuid, text, rows_of(state, IDENTITIES)) {
		json_object *identity = store_get_json(state->store, IDENTITIES, uuid);

		store_put(state->store, WRITTEN, uuid, MARK);
		if (*json_get_text(identity, "storage"))
			store_put(state->store, WRITTEN, json_get_text(identity, "storage"), MARK);
		json_object_put(identity);
	}
	store_put(state->store, WRITTEN, SINCE_START, MARK);
}

/*
 * Adds, as keys, the names by which WRITTEN knows the device and those under it. It stops at a
 * volume, whose hosts cannot overwrite the store that holds it.
 */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static json_object *add_storage(json_object *keys, const struct bdev *bdev)
{
	if (bdev->retention == BDEV_KEEPS_DATA) {
		json_set_flag(keys, key_of(bdev->uuid).text, true);
		if (*bdev->storage_id)
			json_set_flag(keys, bdev->storage_id, true);
	}
	for (unsigned i = 0; bdev->stack && !volume_of(bdev) && i < bdev->stack->base_count; i++)
		add_storage(keys, bdev->stack->bases[i]);
	return keys;
}

static bool share_a_key(const json_object *left, const json_object *right)
{
	model_for_each(key, unused, left)
		if (json_get(right, key))
			return true;
	return false;
}

/* Bdevs that are in the set at once have no block in common, unless one lies on the other. */
static bool is_apart(const struct state *state, const char *device, const json_object *exported)
{
	return find_device(state, device) && !json_get(exported, device);
}

/*
 * This goes on under a volume, since its clusters may lie where a member of a concat starts, or a
 * part of a later split. A volume itself is never examined unasked, so its marks would only pile
 * up.
 */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
void volume_records_note_written(struct state *state, const struct bdev *bdev)
{
	if (bdev->retention == BDEV_KEEPS_DATA && !bdev_belongs_to(bdev, &bdev_volume_kind)) {
		store_put(state->store, WRITTEN, key_of(bdev->uuid).text, MARK);
		if (*bdev->storage_id)
			store_put(state->store, WRITTEN, bdev->storage_id, MARK);
	}
	for (unsigned i = 0; bdev->stack && i < bdev->stack->base_count; i++)
		volume_records_note_written(state, bdev->stack->bases[i]);
}

void volume_records_note_export(struct state *state, const struct bdev *bdev)
{
	if (!state)
		return;

	json_object *keys = add_storage(json_object_new_object(), bdev);

	volume_records_note_written(state, bdev);
	model_for_each(device, text, rows_of(state, STORES)) {
		json_object *row = store_get_json(state->store, STORES, device);

		if (share_a_key(keys, json_get(row, "under")) && !is_apart(state, device, keys))
			store_put(state->store, STORES, device, NULL);
		json_object_put(row);
	}
	json_object_put(keys);
}

bool volume_records_is_written(const struct state *state, const struct bdev *bdev)
{
	json_object *keys = add_storage(json_object_new_object(), bdev);
	/* Without memory, some keys are missing. */
	bool is_written = share_a_key(keys, rows_of(state, WRITTEN)) || json_has_failed();

	json_object_put(keys);
	return is_written;
}

/* Storage that is opened by another path has another UUID. The caller puts the result. */
static json_object *find_row(const struct state *state, const struct bdev *device, struct key *key)
{
	*key = key_of(device->uuid);
	if (json_get(rows_of(state, STORES), key->text))
		return store_get_json(state->store, STORES, key->text);
	model_for_each(other, text, *device->storage_id ? rows_of(state, STORES) : NULL) {
		json_object *row = store_get_json(state->store, STORES, other);

		if (strcmp(json_get_text(row, "storage"), device->storage_id) == 0) {
			snprintf(key->text, sizeof(key->text), "%s", other);
			return row;
		}
		json_object_put(row);
	}
	return NULL;
}

bool volume_records_find_store(const struct state *state, const struct bdev *device,
			       struct store_record *record)
{
	struct key key;
	json_object *row = find_row(state, device, &key);

	*record = (struct store_record){.is_trusted = json_get_flag(row, "trusted")};
	if (!row)
		return false;
	uuid_parse(json_get_text(row, "uuid"), record->uuid);
	snprintf(record->name, sizeof(record->name), "%s", json_get_text(row, "name"));
	if (json_get(row, "cause"))
		error_set(&record->cause, -(int)json_get_number(row, "errno"), "%s",
			  json_get_text(row, "cause"));
	json_object_put(row);
	return true;
}

void volume_records_forget_store(struct state *state, const struct bdev *device)
{
	struct key key;
	json_object *row = find_row(state, device, &key);

	if (row)
		store_put(state->store, STORES, key.text, NULL);
	json_object_put(row);
}

static bool is_of_store(const json_object *row, const uint8_t uuid[16])
{
	return strcmp(json_get_text(row, "uuid"), key_of(uuid).text) == 0;
}

void volume_records_forget_deleted(struct state *state, const struct bdev *device,
				   const uint8_t uuid[16])
{
	json_object *keys = add_storage(json_object_new_object(), device);

	model_for_each(other, text, rows_of(state, STORES)) {
		json_object *row = store_get_json(state->store, STORES, other);

		if (is_of_store(row, uuid) && share_a_key(keys, json_get(row, "under")))
			store_put(state->store, STORES, other, NULL);
		json_object_put(row);
	}
	json_object_put(keys);
}

void volume_records_put_store(struct state *state, const struct bdev *device,
			      const struct store_record *record)
{
	if (!state || device->retention != BDEV_KEEPS_DATA)
		return;
	if (!store_get(state->store, STORES, key_of(device->uuid).text))
		volume_records_forget_store(state, device);

	json_object *row = json_object_new_object();

	json_set(row, "uuid", rpc_new_uuid(record->uuid));
	json_set_text(row, "name", record->name);
	json_set_flag(row, "trusted", record->is_trusted);
	if (record->cause.code) {
		json_set_text(row, "cause", record->cause.text);
		json_set_number(row, "errno", -record->cause.code);
	}
	json_set_text(row, "storage", device->storage_id);
	json_set(row, "under", add_storage(json_object_new_object(), device));
	store_put_json(state->store, STORES, key_of(device->uuid).text, row);
	json_object_put(row);
}

bool volume_records_has_trusted_store(const struct state *state, const char *device)
{
	json_object *row = store_get_json(state->store, STORES, device);
	bool is_trusted = json_get_flag(row, "trusted");

	json_object_put(row);
	return is_trusted;
}

bool volume_records_is_above(const struct state *state, const struct bdev *base,
			     const uint8_t uuid[16])
{
	const struct key own = key_of(base->uuid);
	bool is_above = false;

	model_for_each(device, text, rows_of(state, STORES)) {
		json_object *row = store_get_json(state->store, STORES, device);

		is_above |= json_get_flag(row, "trusted") && strcmp(device, own.text) != 0 &&
			    json_get(json_get(row, "under"), own.text) && is_of_store(row, uuid);
		json_object_put(row);
	}
	return is_above;
}

/* `under` is a record's. A set's `storage_id` follows from its members and its layout. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static bool has_rearranged_set(const struct bdev *bdev, const json_object *under)
{
	if (!bdev->stack || volume_of(bdev) || json_get(under, bdev->storage_id))
		return false;

	bool has_same_members = bdev->kind == &bdev_raid_kind;

	for (unsigned i = 0; i < bdev->stack->base_count; i++) {
		const struct bdev *base = bdev->stack->bases[i];

		if (has_rearranged_set(base, under))
			return true;
		if (!json_get(under, key_of(base->uuid).text))
			has_same_members = false;
	}
	return has_same_members;
}

bool volume_records_is_rearranged(const struct state *state, const struct bdev *device,
				  const uint8_t uuid[16])
{
	bool is_rearranged = false;

	model_for_each(other, text, rows_of(state, STORES)) {
		json_object *row = store_get_json(state->store, STORES, other);

		is_rearranged |= json_get_flag(row, "trusted") && is_of_store(row, uuid) &&
				 has_rearranged_set(device, json_get(row, "under"));
		json_object_put(row);
	}
	return is_rearranged;
}

json_object *volume_records_list_devices(const struct state *state)
{
	json_object *names = json_object_new_array();

	model_for_each(key, text, rows_of(state, STORES))
		if (find_device(state, key))
			json_append(names, json_object_new_string(find_device(state, key)->name));
	return names;
}

void volume_records_put_volume(struct state *state, const struct bdev *volume)
{
	if (!state || volume->retention != BDEV_KEEPS_DATA)
		return;

	json_object *row = json_object_new_object();

	json_set(row, "device", rpc_new_uuid(volume->stack->bases[0]->uuid));
	json_set_text(row, "alias", volume->alias);
	bdev_describe_geometry(volume, row);
	json_set_flag(row, "readonly", volume->is_read_only);
	store_put_json(state->store, VOLUMES, volume->name, row);
	json_object_put(row);
}

void volume_records_forget_volume(struct state *state, const char *name)
{
	if (!state)
		return;
	store_put(state->store, STORES, name, NULL); /* one within it */
	store_put(state->store, VOLUMES, name, NULL);
}

json_object *volume_records_list_volumes(const struct state *state, const struct bdev *device)
{
	const struct key key = key_of(device->uuid);
	json_object *names = json_object_new_array();

	model_for_each(name, text, rows_of(state, VOLUMES)) {
		/* Parsing every row for each device would be slow. */
		if (!strstr(json_object_get_string(text), key.text))
			continue;

		json_object *row = store_get_json(state->store, VOLUMES, name);

		if (strcmp(json_get_text(row, "device"), key.text) == 0)
			json_append(names, json_object_new_string(name));
		json_object_put(row);
	}
	return names;
}

bool volume_records_is_gone(const struct state *state, const char *name)
{
	uuid_t uuid;

	return uuid_parse(name, uuid) == 0 && !find_device(state, name) &&
	       !store_get(state->store, VOLUMES, name);
}

struct bdev *volume_records_find_device(const struct state *state, const char *name)
{
	json_object *row = state ? store_get_json(state->store, VOLUMES, name) : NULL;
	struct bdev *device = row ? find_device(state, json_get_text(row, "device")) : NULL;

	json_object_put(row);
	return device;
}

struct bdev *volume_records_open_placeholder(const struct state *state, const char *name,
					     struct error *error)
{
	json_object *row = store_get_json(state->store, VOLUMES, name);
	struct bdev_options options;

	bdev_options_read(&options, &bdev_volume_kind, row);
	options.name = name;
	uuid_parse(name, options.uuid);

	struct bdev *bdev = bdev_open_placeholder(&bdev_volume_kind, &options, NULL, NULL, error);

	if (bdev)
		snprintf(bdev->alias, sizeof(bdev->alias), "%s", json_get_text(row, "alias"));
	json_object_put(row);
	return bdev;
}

const char *volume_records_find_alias(const struct state *state, const char *alias)
{
	return store_get(state->store, ALIASES, alias);
}

const char *volume_records_resolve(struct state *state, const char *name)
{
	struct error ignored;
	const struct bdev *bdev = rpc_find_bdev(state->service, name, &ignored);

	if (!bdev)
		return volume_records_find_alias(state, name) ?: name;
	if (strcmp(bdev->alias, name) == 0)
		store_put(state->store, ALIASES, name, bdev->name);
	return bdev->name;
}
