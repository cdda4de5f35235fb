/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/mirror/kind.h"

#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/stacked/stacked.h"

#include <errno.h>
#include <uuid/uuid.h>

#define MIN_TIMEOUT_MS 500

static int check(struct bdev_options *options, struct error *error)
{
	const json_object *params = options->params;
	json_object *names = json_get(params, "base_bdevs");

	if (json_get_number(params, "strip_size_kb"))
		return error_set(error, -EINVAL,
				 "strip_size_kb: raid1 has no strips; leave it out");
	if (json_get(params, "nvmfx_member_sizes"))
		return error_set(error, -EINVAL, "nvmfx_member_sizes: is for concat; leave it out");
	if (json_count(names) > MIRROR_MAX_MEMBERS)
		return error_set(error, -EINVAL, "base_bdevs: a mirror has at most %d members",
				 MIRROR_MAX_MEMBERS);
	for (size_t i = 0; i < json_count(names); i++)
		if (!*bdev_base_name_at(names, i))
			return error_set(error, -EINVAL, "base_bdevs: a name is empty");
	if (json_get(params, "nvmfx_timeout_ms") &&
	    json_get_number(params, "nvmfx_timeout_ms") < MIN_TIMEOUT_MS)
		return error_set(error, -EINVAL, "nvmfx_timeout_ms: give at least %d",
				 MIN_TIMEOUT_MS);
	bdev_layout_set_source(options, &bdev_mirror_kind);
	return 0;
}

struct mirror_options mirror_options_of(const struct bdev_options *options)
{
	struct mirror_options result = {
		.name = options->name,
		.kind = &bdev_mirror_kind,
		.has_superblock = json_get_flag(options->params, "superblock"),
		.timeout = json_get_number(options->params, "nvmfx_timeout_ms") * MILLISECOND,
	};

	uuid_copy(result.uuid, options->uuid);
	return result;
}

static struct bdev *open_for_dry_run(struct bdev_set *set, const struct bdev_options *given,
				     struct error *error)
{
	json_object *names = json_get(given->params, "base_bdevs");
	struct mirror_options options = mirror_options_of(given);

	options.is_dry_run = true;
	for (size_t i = 0; i < json_count(names); i++)
		options.members[i] = bdev_set_find(set, bdev_base_name_at(names, i));

	struct mirror *mirror = mirror_create(set, &options, error);

	return mirror ? mirror_bdev(mirror) : NULL;
}

struct bdev *mirror_member_device(struct bdev_set *set, const struct mirror_member_info *member)
{
	if (member->state == MIRROR_EMPTY)
		return NULL;
	return member->bdev ?: bdev_set_find_by_uuid(set, member->uuid);
}

/*
 * Current members come first, since a daemon without the record copies from the first. One whose
 * bdev has been deleted is left to the record, as a file could not name it.
 */
static void describe(const struct bdev *bdev, json_object *params)
{
	struct mirror_info info;

	mirror_get_info(mirror_of(bdev), &info);
	json_set_text(params, "raid_level", "raid1");

	json_object *names = json_set(params, "base_bdevs", json_object_new_array());

	for (int is_current = 1; is_current >= 0; is_current--) {
		for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++) {
			const struct mirror_member_info *member = &info.members[slot];
			const struct bdev *device = mirror_member_device(bdev->set, member);

			if (device && (member->state == MIRROR_CURRENT) == is_current)
				json_append(names, json_object_new_string(device->name));
		}
	}
	if (info.has_superblock)
		json_set_flag(params, "superblock", true);
	if (info.timeout != MIRROR_DEFAULT_TIMEOUT)
		json_set_number(params, "nvmfx_timeout_ms", info.timeout / MILLISECOND);
}

static bool is_in_service(const struct mirror_member_info *member)
{
	return member->state == MIRROR_CURRENT || member->state == MIRROR_FILLING;
}

struct mirror_work mirror_work_of(const struct bdev *bdev, const struct mirror_info *info)
{
	struct mirror_work work = {.done = info->copy_done, .total = info->copy_total};

	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++) {
		const struct mirror_member_info *member = &info->members[slot];

		if (member->state == MIRROR_FILLING && !work.target)
			work.target = member->name;
		if (work.target || (member->state == MIRROR_CURRENT && member->bytes_behind))
			work.kind = "rebuild";
	}
	if (work.kind || !info->scrub)
		return work;
	return (struct mirror_work){"scrub", .done = info->scrub_done,
				    .total = bdev->block_count * bdev->block_size};
}

bool mirror_is_degraded(const struct mirror_info *info)
{
	return info->current_count < MAX(info->member_count, MIRROR_MIN_MEMBERS);
}

static void report_process(const struct bdev *bdev, const struct mirror_info *info,
			   json_object *object)
{
	const struct mirror_work work = mirror_work_of(bdev, info);

	if (!work.target)
		return;

	double part = work.total ? (double)work.done / (double)work.total : 0;
	json_object *process = json_set(object, "process", json_object_new_object());

	json_set_text(process, "type", "rebuild");
	json_set_text(process, "target", work.target);

	json_object *progress = json_set(process, "progress", json_object_new_object());

	json_set_number(progress, "blocks", (uint64_t)(part * (double)bdev->block_count));
	json_set_number(progress, "percent", (uint64_t)(part * 100));
}

void mirror_report(const struct bdev *bdev, json_object *object)
{
	json_object *list = json_object_new_array();
	unsigned in_service = 0;
	struct mirror_info info;

	mirror_get_info(mirror_of(bdev), &info);

	uint64_t offset = info.has_superblock ? MIRROR_DATA_OFFSET / bdev->block_size : 0;
	unsigned empty_places = MIRROR_MIN_MEMBERS - MIN(info.member_count, MIRROR_MIN_MEMBERS);

	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++) {
		const struct mirror_member_info *member = &info.members[slot];
		bool is_empty = member->state == MIRROR_EMPTY, serves = is_in_service(member);

		if (is_empty && !empty_places)
			continue;
		empty_places -= is_empty;
		in_service += serves;
		bdev_raid_report_member(list, is_empty ? NULL : member->name,
					serves ? member->bdev : NULL, serves ? offset : 0,
					bdev->block_count);
	}
	bdev_raid_report_uuid(object, bdev->uuid);
	json_set_number(object, "strip_size_kb", 0);
	json_set_text(object, "state", bdev_get_reach(bdev) == BDEV_LOST ? "offline" : "online");
	json_set_text(object, "raid_level", "raid1");
	json_set_flag(object, "superblock", info.has_superblock);
	json_set_number(object, "num_base_bdevs", json_count(list));
	json_set_number(object, "num_base_bdevs_discovered", in_service);
	json_set_number(object, "num_base_bdevs_operational", in_service);
	report_process(bdev, &info, object);
	json_set(object, "base_bdevs_list", list);
}

static void report(const struct bdev *bdev, json_object *entry, json_object *driver_specific)
{
	(void)entry;
	mirror_report(bdev, json_set(driver_specific, "raid", json_object_new_object()));
}

const struct bdev_kind bdev_mirror_kind = {
	BDEV_RAID_KIND,
	MIRROR_OPERATIONS,
	.accepts = bdev_raid_asks_for_mirror,
	.alias_of = &bdev_raid_kind,
	.check = check,
	.open = open_for_dry_run,
	.describe = describe,
	.report = report,
	.why_not_shareable = "a mirror belongs to one daemon",
};
