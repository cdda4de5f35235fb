/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/volumes.h"

#include "daemon/config/save.h"
#include "daemon/state/mirror_records.h"
#include "daemon/state/transfers.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/log.h"
#include "nvme/target/access.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static struct bdev_set *set_of(const struct rpc_service *service)
{
	return server_bdevs(service->server);
}

static struct bdev *bdev_at(const struct rpc_service *service, json_object *names, size_t index)
{
	return bdev_set_find(set_of(service), json_object_get_string(json_at(names, index)));
}

static bool is_placeholder(const struct bdev *bdev)
{
	return bdev && bdev->placeholder_for == &bdev_volume_kind;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
bool volumes_is_foreign(const struct bdev *bdev)
{
	if (volume_of(bdev) || bdev->is_remote || bdev->is_shared)
		return true;
	for (unsigned i = 0; bdev->stack && i < bdev->stack->base_count; i++)
		if (volumes_is_foreign(bdev->stack->bases[i]))
			return true;
	return false;
}

enum examination volumes_choose_examination(struct rpc_service *service, const struct bdev *bdev)
{
	const struct volume_stores *stores = server_volume_stores(service->server);
	struct member_record member;
	struct store_record record;

	/* A store on a mirror shows on each member too. */
	if (mirror_records_find(service->state, bdev, &member))
		return EXAMINE_NOT;
	if (json_get(stores->named, bdev->name) || json_get(stores->named, bdev->alias))
		return EXAMINE_FOR_ANY;
	if (stores->examines_only_named || bdev->retention != BDEV_KEEPS_DATA)
		return EXAMINE_NOT;
	if (!volumes_is_foreign(bdev) && !volume_records_is_written(service->state, bdev))
		return EXAMINE_FOR_OWN;
	volume_records_find_store(service->state, bdev, &record);
	return record.is_trusted ? EXAMINE_FOR_RECORDED : EXAMINE_NOT;
}

static json_object *automatic_examination_of(const struct bdev *bdev)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "name", bdev->name);
	json_set_flag(params, EXAMINE_AUTOMATIC, true);
	return params;
}

void volumes_plan_examining(struct rpc_service *service, const struct bdev *bdev,
			    json_object *calls)
{
	if (service->options->is_dry_run)
		return;
	if (bdev->claim)
		volumes_note_export(service, bdev);
	else if (!bdev->placeholder_for && volumes_choose_examination(service, bdev))
		save_add_call(calls, "bdev_examine", automatic_examination_of(bdev));
	else if (volumes_has_store(service, bdev))
		volumes_add_placeholders(service, bdev);
}

void volumes_set_named(struct rpc_service *service, const char *name, bool is_named)
{
	json_object *named = server_volume_stores(service->server)->named;

	if (!*name || is_named == json_get_flag(named, name))
		return;
	if (is_named)
		json_set_flag(named, name, true);
	else
		json_object_object_del(named, name);
	if (!service->state || !service->state->keeps_objects)
		return;

	json_object *calls = json_object_new_array(), *model = json_object_new_object();

	save_describe_examination(service, calls);
	model_add_calls(model, calls);
	state_put_object(service->state, model, MODEL_SETTINGS, name);
	json_object_put(model);
	json_object_put(calls);
}

static void forget_naming(struct rpc_service *service, const struct bdev *bdev)
{
	volumes_set_named(service, bdev->name, false);
	volumes_set_named(service, bdev->alias, false);
}

static const char *format_alias(struct volume *volume, const struct volume_info *info,
				char alias[BDEV_ALIAS_SIZE])
{
	struct volume_store_info store;

	volume_store_get_info(volume_get_store(volume), &store);
	snprintf(alias, BDEV_ALIAS_SIZE, "%s/%s", store.name, info->name);
	return alias;
}

void volumes_update(struct rpc_service *service, struct bdev *volume)
{
	struct target *target = server_target(service->server);
	char alias[BDEV_ALIAS_SIZE];
	struct volume_info info;

	volume_get_info(volume_of(volume), &info);
	bdev_set_change_alias(set_of(service), volume, format_alias(info.volume, &info, alias));
	target_resize_bdev(target, volume, info.size / volume->block_size);
	if (info.is_read_only && !volume->is_read_only)
		target_protect_bdev(target, volume);
	volume_records_put_volume(service->state, volume);
}

static void record_as_open(struct rpc_service *service, struct volume_store *store)
{
	struct store_record record = {.is_trusted = true};
	struct volume_store_info info;

	volume_store_get_info(store, &info);
	memcpy(record.uuid, info.uuid, sizeof(record.uuid));
	memcpy(record.name, info.name, sizeof(record.name));
	volume_records_put_store(service->state, info.base, &record);
}

void volumes_update_store(struct rpc_service *service, struct volume_store *store)
{
	record_as_open(service, store);
	list_for_each(struct bdev, bdev, &volume_store_stack(store)->devices, in_stack)
		volumes_update(service, bdev);
}

int volumes_add(struct rpc_service *service, struct volume *volume, struct error *error)
{
	if (bdev_set_add(set_of(service), volume_bdev(volume), error) < 0)
		return error->code;
	volumes_update(service, volume_bdev(volume));
	return 0;
}

static int check_can_add(struct rpc_service *service, const struct bdev *bdev, struct error *error)
{
	const struct bdev *old = bdev_set_find_by_uuid(set_of(service), bdev->uuid)
					 ?: bdev_set_find(set_of(service), bdev->name);

	if (!old)
		return 0;
	if (!is_placeholder(old) || old->block_size != bdev->block_size)
		return error_set(error, -EEXIST,
				 "bdev %.300s has the UUID of one of its volumes; delete that",
				 old->name);
	return target_check_bdev_can_return(server_target(service->server), old, error);
}

/* Once check_can_add() has passed, only a lack of memory can make this fail. */
static void add_in_place(struct rpc_service *service, struct volume *volume)
{
	struct bdev *bdev = volume_bdev(volume), *old = bdev_set_find(set_of(service), bdev->name);
	struct error error;

	if (old) {
		memcpy(bdev->rate_limits, old->rate_limits, sizeof(bdev->rate_limits));
		bdev_set_remove(set_of(service), old);
	}

	bool is_added = volumes_add(service, volume, &error) == 0;

	if (is_added &&
	    (!old || !old->claim ||
	     target_revive_namespace(server_target(service->server), old, bdev, &error) == 0)) {
		bdev_close(old);
		return;
	}
	log_error("volume %s is left out: %s", bdev->name, error.text);
	if (is_added)
		bdev_set_remove(set_of(service), bdev);
	if (old)
		bdev_set_add(set_of(service), old, &error);
}

static int check_can_add_store(struct rpc_service *service, const struct volume_store_info *store,
			       const struct volume_info *volumes, unsigned count,
			       struct error *error)
{
	unsigned room = BDEV_MAX_DEVICES - set_of(service)->device_count;

	if (!volumes)
		return error_set(error, -ENOMEM, "out of memory");
	if (volume_stores_check_name(server_volume_stores(service->server), store->name, NULL,
				     error) < 0)
		return error->code;
	for (unsigned i = 0; i < count; i++) {
		if (check_can_add(service, volume_bdev(volumes[i].volume), error) < 0)
			return error->code;
		room += bdev_set_find_by_uuid(set_of(service), volumes[i].uuid) != NULL;
	}
	if (count > room)
		return error_set(error, -ENOSPC,
				 "its volumes would exceed the limit of %d devices; delete some",
				 BDEV_MAX_DEVICES);
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
void volumes_remove(struct rpc_service *service, struct bdev *volume)
{
	if (volumes_has_store(service, volume))
		volumes_withdraw(service, volume);
	forget_naming(service, volume);
	volume_records_forget_volume(service->state, volume->name);
	bdev_set_remove(set_of(service), volume);
	free(atomic_exchange(&volume->histogram, NULL));
	if (volume->placeholder_for)
		bdev_close(volume);
}

/* Drops what is on record for the device but is no volume now. An exported one goes on waiting. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static void forget_absent(struct rpc_service *service, const struct bdev *device)
{
	json_object *names = volume_records_list_volumes(service->state, device);

	for (size_t i = 0; i < json_count(names); i++) {
		struct bdev *bdev = bdev_at(service, names, i);

		if (!bdev)
			volume_records_forget_volume(service->state,
						     json_object_get_string(json_at(names, i)));
		else if (is_placeholder(bdev) && !bdev->claim)
			volumes_remove(service, bdev);
	}
	json_object_put(names);
}

int volumes_add_store(struct rpc_service *service, struct volume_store *store, struct error *error)
{
	const struct volume_stores *stores = server_volume_stores(service->server);
	struct volume_store_info info;
	unsigned count = 0;
	struct volume_info *volumes = volume_list(store, &count);

	volume_store_get_info(store, &info);

	int result = check_can_add_store(service, &info, volumes, count, error)
			     ?: bdev_stack_claim(volume_store_stack(store), error);

	for (unsigned i = 0; result == 0 && i < count; i++)
		if (!volumes[i].is_unfinished)
			add_in_place(service, volumes[i].volume);
	free(volumes);
	if (result < 0)
		return result;
	record_as_open(service, store);
	mirror_records_note_use(service->state, info.base);
	forget_absent(service, info.base);
	/* The name stays only where a saved file needs it. Otherwise the record does its job. */
	forget_naming(service, info.base);
	if (stores->examines_only_named || volumes_is_foreign(info.base))
		volumes_set_named(service, info.base->name, true);
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): each level adds bdevs that the set lacks. */
unsigned volumes_add_placeholders(struct rpc_service *service, const struct bdev *device)
{
	json_object *names = volume_records_list_volumes(service->state, device);
	unsigned count = json_count(names);
	struct error error;

	for (unsigned i = 0; i < count; i++) {
		if (bdev_at(service, names, i))
			continue;

		struct bdev *bdev = volume_records_open_placeholder(
			service->state, json_object_get_string(json_at(names, i)), &error);

		if (!bdev || bdev_set_add(set_of(service), bdev, &error) < 0)
			bdev_close(bdev);
		else if (volumes_has_store(service, bdev))
			volumes_add_placeholders(service, bdev);
	}
	json_object_put(names);
	return count;
}

bool volumes_has_store(const struct rpc_service *service, const struct bdev *device)
{
	struct store_record record;

	if (device->claim)
		return volume_store_on(device);
	return volume_records_find_store(service->state, device, &record);
}

int volumes_check_no_transfer(const struct rpc_service *service, struct volume_store *store,
			      struct error *error)
{
	struct volume_store_info info;

	volume_store_get_info(store, &info);
	return transfers_check_unused(service->state, info.uuid, error);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static int check_is_unused(struct rpc_service *service, const struct bdev *device,
			   const struct bdev *volume, struct error *error)
{
	if (volume->claim)
		return error_set(error, -EBUSY,
				 "bdev %.300s holds volume %s, which is %s; remove that first",
				 device->name, volume->alias,
				 bdev_stack_above(volume) ? "under another bdev" : "exported");
	return volumes_check_can_close(service, volume, error);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
int volumes_check_can_close(struct rpc_service *service, const struct bdev *device,
			    struct error *error)
{
	struct volume_store *store = volume_store_on(device);
	int result = bdev_check_not_hung(device, error);

	if (result < 0 || !volumes_has_store(service, device))
		return result;
	if (store) {
		result = volumes_check_no_transfer(service, store, error)
				 ?: volume_stores_check_idle(server_volume_stores(service->server),
							     store, error);
		list_for_each(struct bdev, bdev, &volume_store_stack(store)->devices, in_stack)
			result = result ?: check_is_unused(service, device, bdev, error);
	}

	json_object *names = volume_records_list_volumes(service->state, device);

	for (size_t i = 0; i < json_count(names); i++)
		if (result == 0 && is_placeholder(bdev_at(service, names, i)))
			result =
				check_is_unused(service, device, bdev_at(service, names, i), error);
	json_object_put(names);
	return result;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
struct volume_store *volumes_withdraw(struct rpc_service *service, struct bdev *device)
{
	struct volume_store *store = volume_store_on(device);

	if (store) {
		list_for_each_safe(struct bdev, bdev, &volume_store_stack(store)->devices, in_stack)
			volumes_remove(service, bdev);
		bdev_stack_release(volume_store_stack(store));
	}
	forget_absent(service, device);
	forget_naming(service, device);
	return store;
}

struct error volumes_explain_closed(const struct bdev *device, const struct store_record *record)
{
	struct error cause = record->cause;

	if (device->placeholder_for)
		error_set(&cause, -ENODEV, "its device, bdev %.300s, is pending", device->name);
	else if (!cause.code)
		error_set(&cause, -EAGAIN,
			  "its device has not been examined; run `nvmfxd volume store open "
			  "bdev:%.300s`",
			  device->name);
	return cause;
}

struct error volumes_explain_pending(const struct rpc_service *service,
				     const struct bdev *placeholder)
{
	const struct bdev *device = volume_records_find_device(service->state, placeholder->name);
	struct store_record record;
	struct error cause;

	if (!device || volume_store_on(device) ||
	    !volume_records_find_store(service->state, device, &record)) {
		error_set(&cause, -ENOENT, "its store no longer has it; remove its namespace");
		return cause;
	}
	cause = volumes_explain_closed(device, &record);
	error_prefix(&cause, "store %s is not open", record.name);
	return cause;
}

int volumes_check_export(const struct rpc_service *service, const struct bdev *bdev,
			 struct error *error)
{
	struct store_record record;

	if (bdev->claim || !volume_records_find_store(service->state, bdev, &record))
		return 0;
	return error_set(
		error, -EBUSY,
		"bdev %.200s holds the volume store \"%s\", which hosts would destroy, and "
		"which is not open: %.400s",
		bdev->name, record.name, volumes_explain_closed(bdev, &record).text);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static void forget_naming_below(struct rpc_service *service, const struct bdev *bdev)
{
	forget_naming(service, bdev);
	for (unsigned i = 0; bdev->stack && !volume_of(bdev) && i < bdev->stack->base_count; i++)
		forget_naming_below(service, bdev->stack->bases[i]);
}

void volumes_note_export(struct rpc_service *service, const struct bdev *bdev)
{
	const struct target_namespace *namespace =
		target_namespace_of_bdev(server_target(service->server), bdev);

	if (!namespace || namespace->is_read_only || service->options->is_dry_run)
		return;
	forget_naming_below(service, bdev);
	volume_records_note_export(service->state, bdev);
	mirror_records_note_use(service->state, bdev);
}

static void ignore_result(void *context, json_object *result, const struct error *failure)
{
	(void)context, (void)failure;
	json_object_put(result);
}

/* Their device has taken a new identity, so nothing else would remove them. */
static void remove_stray_placeholders(struct rpc_service *service)
{
	json_object *names = json_object_new_array();

	list_for_each(struct bdev, bdev, bdev_set_devices(set_of(service)), in_set)
		if (is_placeholder(bdev) && !bdev->claim &&
		    !volume_records_find_device(service->state, bdev->name))
			json_append(names, json_object_new_string(bdev->name));
	for (size_t i = 0; i < json_count(names); i++)
		if (bdev_at(service, names, i))
			volumes_remove(service, bdev_at(service, names, i));
	json_object_put(names);
}

void volumes_review(struct rpc_service *service, bool may_retry)
{
	volume_stores_review(server_volume_stores(service->server));
	remove_stray_placeholders(service);
	if (!may_retry)
		return;

	json_object *devices = volume_records_list_devices(service->state);

	for (size_t i = 0; i < json_count(devices); i++) {
		const struct bdev *device = bdev_at(service, devices, i);
		struct store_record record;

		if (!device || device->placeholder_for)
			continue;
		if (volume_store_on(device)) {
			if (volume_stores_check_idle(server_volume_stores(service->server),
						     volume_store_on(device), &record.cause) == 0)
				forget_absent(service, device);
		} else if (!device->claim &&
			   volume_records_find_store(service->state, device, &record) &&
			   record.is_trusted) {
			rpc_call_start(service, "bdev_examine", automatic_examination_of(device),
				       ignore_result, NULL);
		}
	}
	json_object_put(devices);
}
