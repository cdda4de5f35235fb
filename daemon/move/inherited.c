/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/move/inherited.h"

#include "nvme/bdev/core/upgrade_ops.h"

static const struct bdev_kind inherited_kind = {
	.name = "mirror", .product_name = "Mirror", MIRROR_OPERATIONS};

/* Linked by `in_set`, which they have no other use for. */
static struct list inherited = {&inherited, &inherited};

int inherited_mirror_save(struct mirror *mirror, struct parcel *parcel, struct error *error)
{
	struct bdev *bdev = mirror_bdev(mirror);

	parcel_begin(parcel, "mirror");
	bdev_put_members(parcel, bdev);
	parcel_begin(parcel, "described");
	if (mirror_upgrade_ops.describe(bdev, parcel, error) < 0)
		return error->code;
	parcel_end(parcel);
	parcel_begin(parcel, "saved");
	mirror_upgrade_ops.save(bdev, parcel);
	parcel_end(parcel);
	parcel_end(parcel);
	return 0;
}

static int load(struct bdev_set *set, struct parcel_node *node, struct error *error)
{
	struct parcel_node described = parcel_get_group(node, "described");
	struct parcel_node saved = parcel_get_group(node, "saved");
	struct bdev original = {0};

	if (bdev_get_members(node, &original, error) < 0)
		return error->code;
	original.kind = &inherited_kind;

	struct bdev *bdev = mirror_upgrade_ops.adopt(set, &original, &described, error);

	if (!bdev)
		return error->code;
	list_append(&inherited, &bdev->in_set);
	return mirror_upgrade_ops.load(bdev, &saved, error);
}

int inherited_mirrors_load(struct bdev_set *set, struct parcel_node *saved, struct error *error)
{
	parcel_for_each(each, saved, "mirror")
		if (load(set, &each, error) < 0)
			return error_prefix(error, "the copy of a move");
	return 0;
}

struct mirror *inherited_mirror_take(const struct mirror_options *options)
{
	list_for_each(struct bdev, bdev, &inherited, in_set) {
		struct mirror *mirror = mirror_of(bdev);

		if (mirror_find_member(mirror, options->members[0]) != 0 ||
		    mirror_find_member(mirror, options->members[1]) != 1)
			continue;
		list_remove(&bdev->in_set);
		return mirror;
	}
	return NULL;
}

void inherited_mirrors_drop(void)
{
	list_for_each_safe(struct bdev, bdev, &inherited, in_set) {
		list_remove(&bdev->in_set);
		bdev_close(bdev);
	}
}
