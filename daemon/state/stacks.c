/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/stacks.h"

#include "daemon/rpc/bdev.h"
#include "daemon/state/identity.h"
#include "daemon/state/mirror_records.h"
#include "daemon/state/pending.h"
#include "daemon/state/volumes.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/stacked/stacked.h"
#include "nvme/bdev/volume/device.h"

#include <errno.h>
#include <stdio.h>

/*
 * The key's "check" and the base's "instance". By the base's `storage_id`, which a file keeps under
 * another path, and by its UUID, which an adopted copy keeps; or by a RAM disk's name.
 */
#define KEY_CHECKS "key_checks"

#define SPDK_RAID_SIGNATURE "SPDKRAID"

static bool waits_for(const struct pending *pending, const struct bdev *bdev)
{
	const struct bdev_kind *kind = bdev_kind_created_by(pending->method, pending->params);
	struct error ignored;

	if (!kind || !kind->lies_on_bdevs || !pending_is_wanted(pending))
		return false;

	json_object *names = json_get(pending->params, kind->source_param);

	for (size_t i = 0; i < bdev_base_name_count(names); i++)
		if (rpc_find_bdev(pending->state->service, bdev_base_name_at(names, i), &ignored) ==
		    bdev)
			return true;
	return false;
}

int stacks_check_is_no_destination(const struct state *state, const struct bdev *bdev,
				   struct error *error)
{
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(bdev->uuid, uuid);
	if (!state || !store_get(state->store, MOVE_DESTINATIONS, uuid))
		return 0;
	return error_set(error, -EBUSY,
			 "bdev %.300s has part of the data of a namespace's move; wait until that "
			 "has ended, as `nvmfxd status` shows",
			 *bdev->alias ? bdev->alias : bdev->name);
}

/* The call that is a pending device's own retry has its `params`. */
static int check_not_awaited(const struct state *state, const struct bdev *bdev,
			     const json_object *params, struct error *error)
{
	if (!state)
		return 0;
	if (stacks_check_is_no_destination(state, bdev, error) < 0)
		return error->code;
	list_for_each(struct pending, pending, &state->pending, in_state)
		if (pending->params != params && waits_for(pending, bdev))
			return error_set(
				error, -EBUSY,
				"bdev %.300s is in use by %.300s, which is pending; delete "
				"that first",
				bdev->name, model_source_of(pending->params).text);
	return 0;
}

int stacks_check_base_is_free(const struct state *state, const struct bdev *bdev,
			      struct error *error)
{
	return check_not_awaited(state, bdev, NULL, error);
}

/* One that is not trusted may be that of the very split or RAID set that is being made. */
static int check_holds_no_store(const struct rpc_service *service, const struct bdev *base,
				struct error *error)
{
	struct store_record record;

	volume_records_find_store(service->state, base, &record);
	return record.is_trusted ? volumes_check_export(service, base, error) : 0;
}

static const struct bdev *find_base(struct rpc_service *service, const char *name,
				    const json_object *params, struct error *error)
{
	const struct bdev *base = rpc_find_bdev(service, name, error);

	if (base && base->placeholder_for) {
		error_set(error, -ENODEV, "it lies on bdev %s, which is pending", base->name);
		return NULL;
	}
	if (!base ||
	    target_check_bdev_is_settled(server_target(service->server), base, error) < 0 ||
	    bdev_check_unclaimed(base, error) < 0 ||
	    check_holds_no_store(service, base, error) < 0 ||
	    mirror_records_check_use(service->state, base, error) < 0 ||
	    check_not_awaited(service->state, base, params, error) < 0)
		return NULL;
	return base;
}

json_object *stacks_resolve_bases(struct rpc_service *service, const struct bdev_kind *kind,
				  json_object *params, struct error *error)
{
	json_object *given = json_get(params, kind->source_param);
	json_object *names = json_object_new_array();

	for (size_t i = 0; i < bdev_base_name_count(given); i++) {
		const struct bdev *base =
			find_base(service, bdev_base_name_at(given, i), params, error);

		if (!base) {
			json_object_put(names);
			return NULL;
		}
		json_append(names, json_object_new_string(base->name));
	}

	json_object *resolved = model_copy(params);

	json_set(resolved, kind->source_param, names);
	if (resolved && !json_has_failed())
		return resolved;
	json_object_put(resolved);
	error_set(error, -ENOMEM, "out of memory; try again later");
	return NULL;
}

bool stacks_is_new_raid(const struct state *state, json_object *params, const struct bdev *bdev)
{
	return state && bdev->kind == &bdev_raid_kind && bdev->retention == BDEV_KEEPS_DATA &&
	       !identity_has_served(state, params, bdev);
}

int stacks_check_member(struct bdev_set *set, struct bdev *member, struct error *error)
{
	struct base_device device;
	int result = base_device_open(&device, set, member, error)
			     ?: base_device_read(&device, 0, member->block_size, error);

	if (result < 0)
		error_prefix(error, "bdev %.300s", member->name);
	else if (memcmp(device.buffer, SPDK_RAID_SIGNATURE, strlen(SPDK_RAID_SIGNATURE)) == 0)
		result = error_set(
			error, -EEXIST,
			"bdev %.300s has SPDK's RAID superblock, which nvmfxd does not "
			"support; copy the data off with SPDK, or give it up by zeroing the "
			"first block",
			member->name);
	base_device_close(&device);
	return result;
}

int stacks_check_members(const struct bdev_stack *stack, struct error *error)
{
	for (unsigned i = 0; i < stack->base_count; i++)
		if (stacks_check_member(stack->set, stack->bases[i], error) < 0)
			return error->code;
	return 0;
}

struct record_name {
	char text[BDEV_NAME_SIZE];
};

/* A RAM disk has a new UUID at each start, which would leave a record behind each time. */
static struct record_name record_name_of(const struct bdev *base)
{
	struct record_name name;

	if (base->retention == BDEV_LOSES_DATA)
		snprintf(name.text, sizeof(name.text), "%s", base->name);
	else
		uuid_unparse_lower(base->uuid, name.text);
	return name;
}

/* NULL if there is none for the data that the base has now. */
static json_object *get_record(const struct state *state, const struct bdev *base)
{
	json_object *record =
		store_get_json(state->store, KEY_CHECKS, base->storage_id)
			?: store_get_json(state->store, KEY_CHECKS, record_name_of(base).text);

	if (json_get_number(record, "instance") == base->instance)
		return record;
	json_object_put(record);
	return NULL;
}

static bool needs_key_check(const struct state *state, const struct bdev *bdev)
{
	return state && bdev->kind->get_key_check && bdev->retention != BDEV_STORES_NOTHING;
}

int key_checks_verify(const struct state *state, const struct bdev *bdev, const json_object *params,
		      struct error *error)
{
	if (!needs_key_check(state, bdev) || json_get_flag(params, "nvmfx_new_key"))
		return 0;

	const struct bdev *base = bdev->stack->bases[0];
	json_object *record = get_record(state, base);
	bool differs = record &&
		       strcmp(json_get_text(record, "check"), bdev->kind->get_key_check(bdev)) != 0;

	json_object_put(record);
	if (!differs)
		return 0;
	return error_set(
		error, -EKEYREJECTED,
		"bdev %.300s was encrypted with another key or block size, and would read as "
		"noise; use those, or give up its data with nvmfx_new_key",
		base->name);
}

void key_checks_remember(struct state *state, const struct bdev *bdev)
{
	if (!needs_key_check(state, bdev))
		return;

	const struct bdev *base = bdev->stack->bases[0];
	json_object *record = json_object_new_object();

	json_set_text(record, "check", bdev->kind->get_key_check(bdev));
	json_set_number(record, "instance", base->instance);
	store_put_json(state->store, KEY_CHECKS, record_name_of(base).text, record);
	if (*base->storage_id && base->retention == BDEV_KEEPS_DATA)
		store_put_json(state->store, KEY_CHECKS, base->storage_id, record);
	json_object_put(record);
}

void key_checks_inherit(struct state *state, const struct bdev *original, const struct bdev *copy)
{
	json_object *record = state ? get_record(state, original) : NULL;

	if (!record)
		return;
	json_set_number(record, "instance", copy->instance);
	store_put_json(state->store, KEY_CHECKS, record_name_of(copy).text, record);
	json_object_put(record);
}

void key_checks_forget(struct state *state, const struct bdev *base)
{
	if (state && store_get(state->store, KEY_CHECKS, record_name_of(base).text))
		store_put(state->store, KEY_CHECKS, record_name_of(base).text, NULL);
}
