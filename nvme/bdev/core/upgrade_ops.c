/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/upgrade_ops.h"

#include "nvme/bdev/core/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <uuid/uuid.h>

/* Parcels hold these values. */
static_assert(BDEV_UUID_GIVEN == 0 && BDEV_UUID_RANDOM == 1 && BDEV_UUID_DERIVED == 2 &&
		      BDEV_UUID_DRIVE == 3 && BDEV_KEEPS_DATA == 0 && BDEV_LOSES_DATA == 1 &&
		      BDEV_STORES_NOTHING == 2,
	      "add new values at the end");

#define NUMBER(name, member) PARCEL_NUMBER(name, struct bdev, member)
#define BYTES(name, member) PARCEL_BYTES(name, struct bdev, member)

static const struct parcel_member members[] = {
	PARCEL_TEXT("name", struct bdev, name),
	PARCEL_TEXT("alias", struct bdev, alias),
	NUMBER("block_count", block_count),
	NUMBER("block_size", block_size),
	NUMBER("physical_block_size", physical_block_size),
	NUMBER("retention", retention),
	NUMBER("buffer_alignment", buffer_alignment),
	NUMBER("is_remote", is_remote),
	NUMBER("has_write_cache", has_write_cache),
	NUMBER("can_deallocate", can_deallocate),
	NUMBER("deallocated_reads_zeros", deallocated_reads_zeros),
	NUMBER("deallocated_reads_zeros_or_stays", deallocated_reads_zeros_or_stays),
	NUMBER("is_read_only", is_read_only),
	NUMBER("is_shared", is_shared),
	BYTES("uuid", uuid),
	BYTES("nguid", nguid),
	BYTES("eui64", eui64),
	BYTES("fallback_uuid", fallback_uuid),
	NUMBER("has_bogus_identifiers", has_bogus_identifiers),
	NUMBER("uuid_origin", uuid_origin),
	NUMBER("instance", instance),
	PARCEL_TEXT("storage_id", struct bdev, storage_id),
	NUMBER("open_device", open_id[0]),
	NUMBER("open_inode", open_id[1]),
	NUMBER("write_granularity", hints.write_granularity),
	NUMBER("write_alignment", hints.write_alignment),
	NUMBER("optimal_write", hints.optimal_write),
	NUMBER("deallocate_granularity", hints.deallocate_granularity),
	NUMBER("deallocate_alignment", hints.deallocate_alignment),
	NUMBER("io_boundary", hints.io_boundary),
	NUMBER("max_write_zeroes", max_write_zeroes),
	NUMBER("max_deallocate", max_deallocate),
	NUMBER("drive_nsid", drive_nsid),
	NUMBER("ios_limit", rate_limits[BDEV_LIMIT_IOS]),
	NUMBER("mib_limit", rate_limits[BDEV_LIMIT_MIB]),
	NUMBER("read_mib_limit", rate_limits[BDEV_LIMIT_READ_MIB]),
	NUMBER("write_mib_limit", rate_limits[BDEV_LIMIT_WRITE_MIB]),
	{0},
};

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
