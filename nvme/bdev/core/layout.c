/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/layout.h"

#include <errno.h>
#include <stdio.h>
#include <uuid/uuid.h>

void bdev_layout_set_source(struct bdev_options *options, const struct bdev_kind *kind)
{
	snprintf(options->location, sizeof(options->location), "%s %s", kind->name, options->name);
	options->source = options->location;
}

size_t bdev_base_name_count(json_object *names)
{
	return json_object_is_type(names, json_type_string) ? 1 : json_count(names);
}

const char *bdev_base_name_at(json_object *names, size_t index)
{
	json_object *name =
		json_object_is_type(names, json_type_string) ? names : json_at(names, index);

	return json_object_get_string(name) ?: "";
}

int bdev_layout_init_stack(struct bdev_stack *stack, struct bdev_set *set, json_object *names,
			   struct error *error)
{
	struct bdev *bases[BDEV_MAX_BASES];
	size_t count = bdev_base_name_count(names);

	if (!count || count > BDEV_MAX_BASES)
		return error_set(error, -EINVAL, "%s: name 1 to %d base bdevs", stack->name,
				 BDEV_MAX_BASES);
	for (size_t i = 0; i < count; i++) {
		bases[i] = bdev_set_find(set, bdev_base_name_at(names, i));
		if (!bases[i])
			return error_set(error, -ENODEV,
					 "there is no bdev \"%.200s\"; bdev_get_bdevs lists them",
					 bdev_base_name_at(names, i));
		if (bases[i]->block_size != bases[0]->block_size)
			return error_set(
				error, -EINVAL,
				"bdev %.200s has blocks of %u bytes, and %.200s of %u; give "
				"them the same block_size",
				bases[0]->name, bases[0]->block_size, bases[i]->name,
				bases[i]->block_size);
	}
	return bdev_stack_init(stack, set, bases, count, error);
}

static void derive_identity(struct bdev *bdev, const char *layout)
{
	char text[2 * UUID_STR_LEN];
	uuid_t uuid;

	bdev_derive_uuid(uuid, layout);
	for (unsigned i = 0; i < bdev->stack->base_count; i++) {
		uuid_unparse_lower(uuid, text);
		uuid_unparse_lower(bdev->stack->bases[i]->uuid, text + strlen(text));
		bdev_derive_uuid(uuid, text);
	}
	uuid_unparse_lower(uuid, text);
	bdev_set_storage_id(bdev, "%s %s", bdev->kind->name, text);
	if (bdev->uuid_origin == BDEV_UUID_GIVEN)
		return;
	bdev_assign_uuid(bdev, uuid);
	bdev->uuid_origin = BDEV_UUID_DERIVED;
}

/* 0 stands for no limit. */
static uint64_t lower_limit(uint64_t one, uint64_t other)
{
	return one && other ? MIN(one, other) : one | other;
}

int bdev_layout_init_device(struct bdev *bdev, struct bdev_stack *stack,
			    const struct bdev_kind *kind, const struct bdev_options *options,
			    const char *layout, struct error *error)
{
	struct bdev_options completed = *options;

	completed.block_size = stack->bases[0]->block_size;
	if (bdev_init(bdev, kind, &completed, error) < 0)
		return error->code;
	bdev_stack_adopt(stack, bdev);
	bdev->physical_block_size = stack->bases[0]->physical_block_size;
	bdev->hints = stack->bases[0]->hints;
	bdev->can_deallocate = bdev->deallocated_reads_zeros = true;
	bdev->deallocated_reads_zeros_or_stays = true;
	for (unsigned i = 0; i < stack->base_count; i++) {
		const struct bdev *base = stack->bases[i];

		bdev->physical_block_size =
			MIN(bdev->physical_block_size, base->physical_block_size);
		bdev->can_deallocate &= base->can_deallocate;
		bdev->deallocated_reads_zeros &= base->deallocated_reads_zeros;
		bdev->deallocated_reads_zeros_or_stays &=
			base->deallocated_reads_zeros || base->deallocated_reads_zeros_or_stays;
		bdev->max_write_zeroes =
			lower_limit(bdev->max_write_zeroes, base->max_write_zeroes);
		bdev->max_deallocate = lower_limit(bdev->max_deallocate, base->max_deallocate);
	}
	derive_identity(bdev, layout);
	return 0;
}
