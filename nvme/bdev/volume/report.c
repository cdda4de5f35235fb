/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/report.h"

#include "nvme/bdev/volume/volume.h"

#include <errno.h>
#include <uuid/uuid.h>

static void add_clones(const struct bdev *snapshot, json_object *names)
{
	struct volume_info info;

	list_for_each(struct bdev, bdev, &snapshot->stack->devices, in_stack) {
		volume_get_info(volume_of(bdev), &info);
		if (uuid_compare(info.parent_uuid, snapshot->uuid) == 0)
			json_append(names, json_object_new_string(info.name));
	}
}

void volume_report(const struct bdev *bdev, json_object *entry, json_object *driver_specific)
{
	json_object *lvol = json_set(driver_specific, "lvol", json_object_new_object());
	struct volume_store_info store;
	struct volume_info info;
	char uuid[UUID_STR_LEN];

	(void)entry;
	volume_get_info(volume_of(bdev), &info);
	volume_store_get_info(volume_get_store(info.volume), &store);
	uuid_unparse_lower(store.uuid, uuid);
	json_set_text(lvol, "lvol_store_uuid", uuid);
	json_set_text(lvol, "base_bdev", store.base->name);
	json_set_flag(lvol, "thin_provision", !info.is_thick);
	json_set_number(lvol, "num_allocated_clusters", howmany(info.allocated, store.size_unit));
	json_set_flag(lvol, "snapshot", info.is_snapshot);
	json_set_flag(lvol, "clone", *info.parent_name);
	if (*info.parent_name)
		json_set_text(lvol, "base_snapshot", info.parent_name);
	if (info.child_count)
		add_clones(bdev, json_set(lvol, "clones", json_object_new_array()));
	json_set_flag(lvol, "esnap_clone", false);
}

int volume_parse_ns(const char *text, bool is_read_only, json_object *params, struct error *error)
{
	const char *slash = strchr(text, '/');
	uuid_t uuid;

	(void)is_read_only; /* the namespace refuses the writes */
	if (uuid_parse(text, uuid) < 0 &&
	    (!slash || slash == text || !slash[1] || strlen(text) >= BDEV_ALIAS_SIZE))
		return error_set(error, -EINVAL,
				 "name a volume as STORE/NAME or by its UUID; `nvmfxd volume list` "
				 "shows them");
	json_set_text(params, "name", text);
	return 0;
}
