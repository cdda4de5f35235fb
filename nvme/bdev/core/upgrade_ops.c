/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/upgrade_ops.h"

#include "nvme/bdev/core/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <uuid/uuid.h>

PARCEL_FIXED_VALUE(BDEV_UUID_GIVEN, 0);
PARCEL_FIXED_VALUE(BDEV_UUID_RANDOM, 1);
PARCEL_FIXED_VALUE(BDEV_UUID_DERIVED, 2);
PARCEL_FIXED_VALUE(BDEV_UUID_DRIVE, 3);
PARCEL_FIXED_VALUE(BDEV_KEEPS_DATA, 0);
PARCEL_FIXED_VALUE(BDEV_LOSES_DATA, 1);
PARCEL_FIXED_VALUE(BDEV_STORES_NOTHING, 2);

static const struct parcel_member members[] = {
	PARCEL_TEXT("name", struct bdev, name),
	PARCEL_TEXT("alias", struct bdev, alias),
	PARCEL_NUMBER("block_count", struct bdev, block_count),
	PARCEL_NUMBER("block_size", struct bdev, block_size),
	PARCEL_NUMBER("physical_block_size", struct bdev, physical_block_size),
	PARCEL_NUMBER("retention", struct bdev, retention),
	PARCEL_NUMBER("buffer_alignment", struct bdev, buffer_alignment),
	PARCEL_NUMBER("is_remote", struct bdev, is_remote),
	PARCEL_NUMBER("has_write_cache", struct bdev, has_write_cache),
	PARCEL_NUMBER("can_deallocate", struct bdev, can_deallocate),
	PARCEL_NUMBER("deallocated_reads_zeros", struct bdev, deallocated_reads_zeros),
	PARCEL_NUMBER("deallocated_reads_zeros_or_stays", struct bdev,
		      deallocated_reads_zeros_or_stays),
	PARCEL_NUMBER("is_read_only", struct bdev, is_read_only),
	PARCEL_NUMBER("is_shared", struct bdev, is_shared),
	PARCEL_BYTES("uuid", struct bdev, uuid),
	PARCEL_BYTES("nguid", struct bdev, nguid),
	PARCEL_BYTES("eui64", struct bdev, eui64),
	PARCEL_BYTES("fallback_uuid", struct bdev, fallback_uuid),
	PARCEL_NUMBER("has_bogus_identifiers", struct bdev, has_bogus_identifiers),
	PARCEL_NUMBER("uuid_origin", struct bdev, uuid_origin),
	PARCEL_NUMBER("instance", struct bdev, instance),
	PARCEL_TEXT("storage_id", struct bdev, storage_id),
	PARCEL_NUMBER("open_device", struct bdev, open_id[0]),
	PARCEL_NUMBER("open_inode", struct bdev, open_id[1]),
	PARCEL_NUMBER("write_granularity", struct bdev, hints.write_granularity),
	PARCEL_NUMBER("write_alignment", struct bdev, hints.write_alignment),
	PARCEL_NUMBER("optimal_write", struct bdev, hints.optimal_write),
	PARCEL_NUMBER("deallocate_granularity", struct bdev, hints.deallocate_granularity),
	PARCEL_NUMBER("deallocate_alignment", struct bdev, hints.deallocate_alignment),
	PARCEL_NUMBER("io_boundary", struct bdev, hints.io_boundary),
	PARCEL_NUMBER("max_write_zeroes", struct bdev, max_write_zeroes),
	PARCEL_NUMBER("max_deallocate", struct bdev, max_deallocate),
	PARCEL_NUMBER("drive_nsid", struct bdev, drive_nsid),
	PARCEL_NUMBER("ios_limit", struct bdev, rate_limits[BDEV_LIMIT_IOS]),
	PARCEL_NUMBER("mib_limit", struct bdev, rate_limits[BDEV_LIMIT_MIB]),
	PARCEL_NUMBER("read_mib_limit", struct bdev, rate_limits[BDEV_LIMIT_READ_MIB]),
	PARCEL_NUMBER("write_mib_limit", struct bdev, rate_limits[BDEV_LIMIT_WRITE_MIB]),
	{0},
};

PARCEL_OTHER_MEMBERS(struct bdev, submit, histogram, kind, stack, source, placeholder_for, set,
		     in_reach_changes, claim, is_leaving, is_being_measured, maintenance, in_set,
		     in_stack);

void bdev_put_members(struct parcel *parcel, const struct bdev *bdev)
{
	parcel_put_members(parcel, members, bdev);
}

int bdev_get_members(struct parcel_node *node, struct bdev *bdev, struct error *error)
{
	parcel_get_members(node, members, bdev);
	if (parcel_check(node->parcel, error) < 0)
		return error->code;
	if (!bdev->physical_block_size || uuid_is_null(bdev->uuid) ||
	    bdev->uuid_origin > BDEV_UUID_DRIVE || bdev->retention > BDEV_STORES_NOTHING)
		return error_set(error, -EPROTO, "the old daemon described a device only in part");

	struct bdev checked = {0};
	struct bdev_options options = {.name = bdev->name,
				       .block_count = bdev->block_count,
				       .block_size = bdev->block_size,
				       .physical_block_size = bdev->physical_block_size};

	uuid_copy(options.uuid, bdev->uuid);
	return bdev_init(&checked, &(const struct bdev_kind){0}, &options, error);
}

void bdev_init_like(struct bdev *bdev, const struct bdev *original)
{
	for (const struct parcel_member *member = members; member->name; member++)
		memcpy((char *)bdev + member->offset, (const char *)original + member->offset,
		       member->size);
	bdev->kind = original->kind;
	bdev->placeholder_for = original->placeholder_for;
	bdev->submit = bdev->submit ?: original->kind->submit;
	list_init(&bdev->in_set);
}

void *bdev_alloc_like(size_t size, const struct bdev *original, struct error *error)
{
	struct bdev *bdev = calloc(1, size);

	if (bdev)
		bdev_init_like(bdev, original);
	else
		error_set(error, -ENOMEM, "out of memory");
	return bdev;
}

int bdev_describe_for_reopening(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	json_object *params = json_object_new_object();

	bdev->kind->describe(bdev, params);

	const char *text = json_serialize(params, JSON_C_TO_STRING_PLAIN);
	int result = text ? 0 : error_set(error, -ENOMEM, "out of memory");

	parcel_put_text(parcel, "params", text);
	json_object_put(params);
	return result;
}

static struct bdev *open_with(struct bdev_set *set, const struct bdev *original,
			      json_object *params, struct error *error)
{
	struct bdev_options options;

	json_set_text(params, "name", original->name);
	if (bdev_options_check(&options, original->kind, params, error) < 0)
		return NULL;
	uuid_copy(options.uuid, original->uuid);

	struct bdev *bdev = original->kind->open(set, &options, error);

	if (bdev)
		bdev_init_like(bdev, original);
	return bdev;
}

struct bdev *bdev_reopen(struct bdev_set *set, const struct bdev *original,
			 struct parcel_node *described, struct error *error)
{
	json_object *params = json_tokener_parse(parcel_get_text(described, "params") ?: "");
	struct bdev *bdev = NULL;

	if (json_object_is_type(params, json_type_object))
		bdev = open_with(set, original, params, error);
	else
		error_set(error, -EPROTO, "the old daemon sent no parameters for it");
	json_object_put(params);
	return bdev;
}
