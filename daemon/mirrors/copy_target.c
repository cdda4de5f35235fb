/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirrors/copy_target.h"

#include "daemon/state/mirror_records.h"
#include "daemon/state/stacks.h"
#include "daemon/state/volumes.h"
#include "nvme/bdev/volume/device.h"

#include <errno.h>
#include <inttypes.h>

#define END_SIZE MIB /* how much of each end of a blank device must be zeros */
#define WAY_OUT "; give " COPY_TARGET_FORCE " to overwrite it"

static int check_is_free(struct rpc_service *service, const struct bdev *target,
			 struct error *error)
{
	struct store_record record;

	if (target->placeholder_for)
		return error_set(error, -ENODEV, "bdev %.300s is pending; `nvmfxd status` says why",
				 target->name);
	if (target_check_bdev_is_settled(server_target(service->server), target, error) < 0 ||
	    bdev_check_unclaimed(target, error) < 0 ||
	    stacks_check_base_is_free(service->state, target, error) < 0)
		return error->code;
	volume_records_find_store(service->state, target, &record);
	return record.is_trusted ? volumes_check_export(service, target, error) : 0;
}

int copy_target_check_fit(const struct bdev *target, const struct copy_needs *needs,
			  struct error *error)
{
	if (target->is_read_only)
		return error_set(error, -EROFS, "bdev %.300s is read-only; choose another",
				 target->name);
	if (target->is_shared)
		return error_set(error, -EINVAL,
				 "bdev %.300s is shared with other daemons; choose another",
				 target->name);
	if (target->block_size != needs->block_size)
		return error_set(error, -EINVAL,
				 "bdev %.300s has blocks of %u bytes, and the data has blocks of "
				 "%u; give it that block size",
				 target->name, target->block_size, needs->block_size);
	if (base_size(target) < needs->size)
		return error_set(error, -EINVAL,
				 "bdev %.300s is too small: it has %" PRIu64
				 " bytes, and needs %" PRIu64,
				 target->name, base_size(target), needs->size);
	return 0;
}

int copy_target_check(struct rpc_service *service, const struct bdev *target,
		      const struct copy_needs *needs, struct error *error)
{
	struct member_record record;

	if (check_is_free(service, target, error) < 0 ||
	    copy_target_check_fit(target, needs, error) < 0)
		return error->code;
	if (!mirror_records_find(service->state, target, &record))
		return 0;
	/* Only a mirror changes a device's row, which would otherwise outlast its content. */
	if (!needs->is_for_mirror)
		return error_set(
			error, -EBUSY,
			"bdev %.200s has a copy of mirror %.200s; run `nvmfxd mirror forget "
			"bdev:%.200s` first",
			target->name, record.mirror_name, target->name);
	if (needs->overwrites || record.membership != MEMBER_JOINED)
		return 0;
	return error_set(error, -EEXIST, "bdev %.200s is a member of mirror %.200s" WAY_OUT,
			 target->name, record.mirror_name);
}

static int check_is_zeros(const struct base_device *device, uint64_t start, uint64_t size,
			  struct error *error)
{
	for (uint64_t at = 0; at < size; at += device->buffer_size) {
		size_t length = MIN(size - at, device->buffer_size);

		if (base_device_read(device, start + at, length, error) < 0)
			return error_prefix(error, "bdev %.300s", device->base->name);
		if (device->buffer[0] ||
		    memcmp(device->buffer, device->buffer + 1, length - 1) != 0)
			return error_set(error, -EEXIST, "bdev %.300s: it holds data" WAY_OUT,
					 device->base->name);
	}
	return 0;
}

/* A database's raw disk, or an encrypted one, has no signature. */
static int check_ends_are_zeros(struct bdev_set *set, struct bdev *target, struct error *error)
{
	uint64_t size = base_size(target), length = MIN(size, END_SIZE);
	struct base_device device;
	int result = base_device_open(&device, set, target, error);

	result = result ?: check_is_zeros(&device, 0, length, error);
	result = result ?: check_is_zeros(&device, size - length, length, error);
	base_device_close(&device);
	return result;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static int check_is_blank(struct bdev_set *set, struct bdev *target, struct error *error)
{
	struct volume_probe probe;

	if (volume_probe(set, target, true, &probe, error) < 0)
		return error->code;
	if (probe.content != VOLUME_CONTENT_NONE)
		return error_set(error, -EEXIST, "bdev %.300s: %s" WAY_OUT, target->name,
				 probe.description);
	/* Blank storage reads as noise through a key. */
	if (target->kind->get_key_check)
		return check_is_blank(set, target->stack->bases[0], error);
	return check_ends_are_zeros(set, target, error);
}

int copy_target_check_content(struct bdev_set *set, struct bdev *target, bool overwrites,
			      struct error *error)
{
	if (stacks_check_member(set, target, error) < 0)
		return error->code;
	return overwrites ? 0 : check_is_blank(set, target, error);
}
