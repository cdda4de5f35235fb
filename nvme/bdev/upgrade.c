/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/upgrade.h"

#include "nvme/bdev/core/histogram.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/placeholder/placeholder.h"
#include "nvme/bdev/volume/upgrade/upgrade.h"
#include "nvme/bdev/volume/volume.h"

#include <errno.h>
#include <stdlib.h>

#define for_each_device(bdev, set) list_for_each(struct bdev, bdev, &(set)->devices, in_set)

/* The devices that lie on others come last in the first of these, and first in the second. */
#define for_each_upwards(bdev, set)                                                                \
	for (unsigned level = 0; level <= BDEV_MAX_LEVEL; level++)                                 \
		for_each_device(bdev, set)                                                         \
			if (bdev_level(bdev) == level)
#define for_each_downwards(bdev, set)                                                              \
	for (unsigned level = BDEV_MAX_LEVEL + 1; level-- > 0;)                                    \
		for_each_device(bdev, set)                                                         \
			if (bdev_level(bdev) == level)

/* Those that no method creates. */
static const struct bdev_kind *const other_kinds[] = {&bdev_placeholder_kind, &bdev_volume_kind,
						      NULL};

static const struct bdev_kind *find_kind_among(const struct bdev_kind *const *kinds,
					       const char *name)
{
	for (; *kinds; kinds++)
		if ((*kinds)->upgrade && strcmp((*kinds)->upgrade->name, name) == 0)
			return *kinds;
	return NULL;
}

static const struct bdev_kind *find_kind(const char *name, struct error *error)
{
	const struct bdev_kind *kind =
		find_kind_among(bdev_kinds, name) ?: find_kind_among(other_kinds, name);

	if (!kind)
		error_set(error, -ENOTSUP, "this release has no devices of the kind \"%.40s\"",
			  name);
	return kind;
}

static int blame(const struct bdev *bdev, struct error *error)
{
	return error_prefix(error, "bdev %.300s", bdev->name);
}

/* Histograms. */

static const struct parcel_member histogram_members[] = {
	PARCEL_NUMBER("granularity", struct bdev_histogram, shape.granularity),
	PARCEL_NUMBER("min_range", struct bdev_histogram, shape.min_range),
	PARCEL_NUMBER("max_range", struct bdev_histogram, shape.max_range),
	PARCEL_NUMBER("kinds", struct bdev_histogram, kinds),
	{0},
};

static int adopt_histogram(struct bdev *bdev, struct parcel_node *described, struct error *error)
{
	struct bdev_histogram old = {0};

	if (!parcel_exists(described))
		return 0;
	parcel_get_members(described, histogram_members, &old);
	if (old.shape.granularity > HISTOGRAM_MAX_GRANULARITY ||
	    old.shape.max_range - old.shape.min_range >= HISTOGRAM_MAX_BUCKETS ||
	    histogram_bucket_count(&old.shape) > HISTOGRAM_MAX_BUCKETS)
		return error_set(error, -EPROTO, "its histogram has too many buckets");
	bdev->histogram = histogram_create(&old.shape, old.kinds, bdev->set->thread_count);
	return bdev->histogram ? 0 : error_set(error, -ENOMEM, "out of memory");
}

static void save_histogram(const struct bdev_histogram *histogram, struct parcel *parcel)
{
	for (size_t i = 0; histogram && i < histogram_bucket_count(&histogram->shape); i++) {
		uint64_t count = histogram_read(histogram, i);

		if (!count)
			continue;
		parcel_begin(parcel, "bucket");
		parcel_put_number(parcel, "index", i);
		parcel_put_number(parcel, "count", count);
		parcel_end(parcel);
	}
}

static void load_histogram(struct bdev_histogram *histogram, struct parcel_node *saved)
{
	if (!histogram)
		return;
	parcel_for_each(bucket, saved, "bucket") {
		size_t index = parcel_get_at_most(&bucket, "index",
						  histogram_bucket_count(&histogram->shape) - 1);

		histogram_preset(histogram, index, parcel_get_number(&bucket, "count"));
	}
}

/* The old daemon. */

static int check_can_go(const struct bdev *bdev, struct error *error)
{
	const char *activity = bdev->is_leaving		 ? "being deleted"
			       : bdev->is_being_measured ? "being rescanned"
							 : bdev->maintenance;

	if (activity)
		return error_set(error, -EBUSY, "it is %s; try again when that is done", activity);
	if (!bdev->kind->upgrade || (bdev->placeholder_for && !bdev->placeholder_for->upgrade))
		return error_set(error, -ENOTSUP,
				 "its kind cannot be handed over; delete it, or restart instead");
	return 0;
}

static int describe_device(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	const struct bdev_upgrade_ops *ops = bdev->kind->upgrade;

	if (check_can_go(bdev, error) < 0)
		return error->code;
	parcel_begin(parcel, "bdev");
	parcel_put_number(parcel, "level", bdev_level(bdev));
	bdev_put_members(parcel, bdev);
	parcel_put_text(parcel, "kind", ops->name);
	parcel_put_text(parcel, "source", bdev->source);
	if (bdev->placeholder_for)
		parcel_put_text(parcel, "placeholder_for", bdev->placeholder_for->upgrade->name);
	if (bdev->histogram) {
		parcel_begin(parcel, "histogram");
		parcel_put_members(parcel, histogram_members, bdev->histogram);
		parcel_end(parcel);
	}
	parcel_begin(parcel, "own");

	int result = ops->describe ? ops->describe(bdev, parcel, error) : 0;

	parcel_end(parcel);
	parcel_end(parcel);
	return result;
}

int bdev_set_describe(struct bdev_set *set, struct parcel *parcel, struct error *error)
{
	if (bdev_set_check_not_hung(set, error) < 0)
		return error->code;
	for_each_device(bdev, set)
		if (describe_device(bdev, parcel, error) < 0)
			return blame(bdev, error);
	return volume_stores_describe(set, parcel, error);
}

/* A store may lie on a mirror and a mirror on volumes, and each writes to what lies below it. */
int bdev_set_pause(struct bdev_set *set, struct error *error)
{
	for (unsigned level = BDEV_MAX_LEVEL + 1; level-- > 0;) {
		if (volume_stores_pause(set, level, error) < 0)
			return error->code;
		for_each_device(bdev, set)
			if (bdev_level(bdev) == level && bdev->kind->upgrade->pause &&
			    bdev->kind->upgrade->pause(bdev, error) < 0)
				return blame(bdev, error);
	}
	return bdev_set_check_not_hung(set, error);
}

void bdev_set_save(struct bdev_set *set, struct parcel *parcel)
{
	volume_stores_save(set, parcel);
	for_each_downwards(bdev, set) {
		parcel_begin(parcel, "bdev");
		parcel_put_number(parcel, "level", level);
		parcel_put_text(parcel, "name", bdev->name);
		parcel_begin(parcel, "own");
		if (bdev->kind->upgrade->save)
			bdev->kind->upgrade->save(bdev, parcel);
		parcel_end(parcel);
		save_histogram(bdev->histogram, parcel);
		parcel_end(parcel);
	}
}

void bdev_set_resume(struct bdev_set *set)
{
	for_each_upwards(bdev, set) {
		if (bdev->kind->upgrade && bdev->kind->upgrade->resume)
			bdev->kind->upgrade->resume(bdev);
	}
	volume_stores_go_on(set);
}

void bdev_set_clean_up(struct bdev_set *set)
{
	for_each_upwards(bdev, set) {
		if (bdev->kind->upgrade && bdev->kind->upgrade->clean_up)
			bdev->kind->upgrade->clean_up(bdev);
	}
	volume_stores_clean_up(set);
}

/* The successor. */

static int adopt_as(struct bdev_set *set, struct bdev *original, struct parcel_node *described,
		    struct error *error)
{
	original->kind = find_kind(parcel_get_text(described, "kind") ?: "", error);
	original->source = parcel_get_text(described, "source");

	const char *missing = parcel_get_text(described, "placeholder_for");

	if (!original->kind ||
	    (missing && !(original->placeholder_for = find_kind(missing, error))))
		return error->code;

	struct parcel_node histogram = parcel_get_group(described, "histogram");
	struct parcel_node own = parcel_get_group(described, "own");
	struct bdev *bdev = original->kind->upgrade->adopt(set, original, &own, error);

	if (!bdev || bdev_set_add(set, bdev, error) < 0 ||
	    adopt_histogram(bdev, &histogram, error) < 0)
		return error->code;
	return parcel_check(described->parcel, error);
}

static int adopt_device(struct bdev_set *set, struct parcel_node *described, struct error *error)
{
	struct bdev original = {0};

	if (bdev_get_members(described, &original, error) < 0)
		return error->code;
	return adopt_as(set, &original, described, error) < 0 ? blame(&original, error) : 0;
}

/* Reports list the devices in the order of their creation. */
static void restore_order(struct bdev_set *set, struct parcel_node *described)
{
	pthread_mutex_lock(&set->reach_lock);
	parcel_for_each(each, described, "bdev") {
		struct bdev *bdev = bdev_set_find(set, parcel_get_text(&each, "name") ?: "");

		if (!bdev)
			continue;
		list_remove(&bdev->in_set);
		list_append(&set->devices, &bdev->in_set);
	}
	pthread_mutex_unlock(&set->reach_lock);
}

typedef int device_step(struct bdev_set *set, struct parcel_node *device, struct error *error);
typedef int level_step(struct bdev_set *set, struct parcel_node *devices, unsigned next_level,
		       struct error *error);

static int read_upwards(struct bdev_set *set, struct parcel_node *devices, device_step *step,
			level_step *after_level, struct error *error)
{
	for (unsigned level = 0, highest = 0; level <= highest; level++) {
		parcel_for_each(each, devices, "bdev") {
			unsigned own_level = parcel_get_at_most(&each, "level", BDEV_MAX_LEVEL);

			highest = MAX(highest, own_level);
			if (own_level == level && step(set, &each, error) < 0)
				return error->code;
		}
		if (after_level && after_level(set, devices, level + 1, error) < 0)
			return error->code;
	}
	return 0;
}

int bdev_set_adopt(struct bdev_set *set, struct parcel_node *described, struct error *error)
{
	if (read_upwards(set, described, adopt_device, volume_stores_adopt, error) < 0)
		return error->code;
	restore_order(set, described);
	return 0;
}

static int load_device(struct bdev_set *set, struct parcel_node *saved, struct error *error)
{
	const char *name = parcel_get_text(saved, "name") ?: "";
	struct bdev *bdev = bdev_set_find(set, name);
	struct parcel_node own = parcel_get_group(saved, "own");

	if (!bdev)
		return error_set(error, -ESTALE, "bdev %.300s appeared meanwhile; try again", name);
	if (bdev->kind->upgrade->load && bdev->kind->upgrade->load(bdev, &own, error) < 0)
		return blame(bdev, error);
	load_histogram(bdev->histogram, saved);
	return 0;
}

int bdev_set_load(struct bdev_set *set, struct parcel_node *saved, struct error *error)
{
	unsigned count = 0;

	parcel_for_each(each, saved, "bdev")
		count++;
	if (count < set->device_count)
		return error_set(error, -ESTALE, "a bdev was deleted meanwhile; try again");
	return read_upwards(set, saved, load_device, NULL, error)
		       ?: volume_stores_load(set, saved, error);
}

void bdev_set_serve(struct bdev_set *set)
{
	for_each_upwards(bdev, set) {
		if (bdev->kind->upgrade->serve)
			bdev->kind->upgrade->serve(bdev);
		bdev_report_reach(bdev);
	}
	volume_stores_go_on(set);
}
