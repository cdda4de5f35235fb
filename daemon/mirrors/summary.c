/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirrors/summary.h"

#include "daemon/mirror_set.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/mirror_records.h"
#include "daemon/state/pending.h"
#include "nvme/bdev/core/layout.h"

static const char *const member_states[] = {
	[MIRROR_CURRENT] = "current",
	[MIRROR_FILLING] = "rebuilding",
	[MIRROR_FAILED] = "failed",
	[MIRROR_MISSING] = "missing",
};

static json_object *add_mirror(json_object *list, const struct bdev *bdev, const char *state,
			       bool has_superblock)
{
	json_object *object = json_append(list, json_object_new_object());

	json_set_text(object, "name", bdev->name);
	json_set(object, "uuid", rpc_new_uuid(bdev->uuid));
	json_set_text(object, "state", state);
	json_set_number(object, "size", bdev->block_count * bdev->block_size);
	json_set_number(object, "block_size", bdev->block_size);
	json_set_flag(object, "superblock", has_superblock);
	json_set(object, "members", json_object_new_array());
	return object;
}

/* `device` may be NULL. */
static json_object *add_member(json_object *mirror, const char *name, const struct bdev *device,
			       const char *state)
{
	json_object *object = json_append(json_get(mirror, "members"), json_object_new_object());

	json_set_text(object, "bdev", device ? device->name : name);
	if (device)
		rpc_describe_backend(device, object);
	json_set_text(object, "state", state);
	return object;
}

static const char *explain_absence(const struct state *state, const struct bdev *device,
				   const struct mirror_member_info *member)
{
	const struct pending *pending =
		device && device->placeholder_for ? pending_of_bdev(state, device) : NULL;
	struct member_record record;

	if (!device)
		return "it is not open";
	if (pending)
		return pending->cause.text;
	if (member->state == MIRROR_MISSING &&
	    (!mirror_records_find(state, device, &record) || !member_record_is_listed(&record)))
		return "it has data of its own by now; `nvmfxd mirror replace` overwrites that";
	return member->why_dropped;
}

static void add_work(json_object *object, const struct bdev *bdev, const struct mirror_info *info)
{
	const struct mirror_work work = mirror_work_of(bdev, info);

	if (work.kind) {
		json_object *progress = json_set(object, "progress", json_object_new_object());

		json_set_text(progress, "kind", work.kind);
		json_set_number(progress, "done", work.done);
		json_set_number(progress, "total", work.total);
	}

	json_object *scrub = json_set(object, "scrub", json_object_new_object());

	json_set_flag(scrub, "completed",
		      !info->scrub && info->scrub_done >= bdev->block_count * bdev->block_size);
	json_set_number(scrub, "completed_at", info->scrubbed_at);
	json_set_number(scrub, "differing_blocks", info->differing_blocks);
	json_set_number(scrub, "repaired_blocks", info->repaired_blocks);
}

static const char *state_of(const struct bdev *bdev, const struct mirror_info *info)
{
	if (bdev_get_reach(bdev) != BDEV_REACHABLE)
		return "failed";
	if (!mirror_is_degraded(info))
		return "ok";
	return mirror_work_of(bdev, info).target ? "rebuilding" : "degraded";
}

static void add_running(json_object *list, const struct state *state, struct mirror *mirror)
{
	const struct bdev *bdev = mirror_bdev(mirror);
	struct mirror_info info;

	mirror_get_info(mirror, &info);

	json_object *object = add_mirror(list, bdev, state_of(bdev, &info), info.has_superblock);

	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++) {
		const struct mirror_member_info *member = &info.members[slot];
		const struct bdev *device = mirror_member_device(bdev->set, member);

		if (member->state == MIRROR_EMPTY)
			continue;

		json_object *entry =
			add_member(object, member->name, device, member_states[member->state]);

		json_set(entry, "uuid", rpc_new_uuid(member->uuid));
		json_set_number(entry, "behind", member->bytes_behind);
		json_set_number(entry, "drops", member->drops);
		json_set_number(entry, "read_errors", member->read_errors);
		if (member->state == MIRROR_FAILED || member->state == MIRROR_MISSING)
			json_set_text(entry, "cause", explain_absence(state, device, member));
	}
	json_set_number(object, "current_members", info.current_count);
	json_set_number(object, "copied", info.bytes_copied);
	json_set_number(object, "unreadable", info.unreadable_bytes);
	json_set_number(object, "repaired_reads", info.repaired_reads);
	if (info.has_record_failed)
		json_set_text(object, "cause", "its record cannot be written; the log says why");
	add_work(object, bdev, &info);
}

static void add_pending(json_object *list, const struct pending *pending, const struct bdev *bdev)
{
	json_object *names = json_get(pending->params, "base_bdevs");
	json_object *object =
		add_mirror(list, bdev, "pending", json_get_flag(pending->params, "superblock"));
	struct error ignored;

	for (size_t i = 0; i < json_count(names); i++) {
		const char *name = bdev_base_name_at(names, i);
		const struct bdev *device = rpc_find_bdev(pending->state->service, name, &ignored);

		add_member(object, name, device,
			   device && !device->placeholder_for ? "unproven" : "missing");
	}
	json_set_number(object, "current_members", 0);
	json_set_text(object, "cause", pending->cause.text);
}

json_object *mirror_summaries(struct rpc_service *service)
{
	json_object *list = json_object_new_array();

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set) {
		if (bdev->is_leaving)
			continue;
		if (bdev->placeholder_for == &bdev_mirror_kind)
			add_pending(list, pending_of_bdev(service->state, bdev), bdev);
		else if (mirror_of(bdev))
			add_running(list, service->state, mirror_of(bdev));
	}
	return list;
}
