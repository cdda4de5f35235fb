/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/kind.h"

#include "nvme/support/parse.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

static const char *text_or_null(const json_object *params, const char *key)
{
	return key ? json_object_get_string(json_get(params, key)) : NULL;
}

void bdev_options_read(struct bdev_options *options, const struct bdev_kind *kind,
		       const json_object *params)
{
	*options = (struct bdev_options){
		.params = params,
		.name = text_or_null(params, "name"),
		.source = text_or_null(params, kind->source_param),
		.block_count = json_get_number(params, "num_blocks"),
		.block_size = json_get_number(params, "block_size"),
		.physical_block_size = json_get_number(params, "physical_block_size"),
		.is_read_only = json_get_flag(params, "readonly"),
		.is_shared = json_get_flag(params, "nvmfx_shared"),
	};
	uuid_parse(json_get_text(params, "uuid"), options->uuid);
}

int bdev_options_check(struct bdev_options *options, const struct bdev_kind *kind,
		       const json_object *params, struct error *error)
{
	bdev_options_read(options, kind, params);
	return kind->check ? kind->check(options, error) : 0;
}

bool bdev_belongs_to(const struct bdev *bdev, const struct bdev_kind *kind)
{
	const struct bdev_kind *own = bdev->placeholder_for ?: bdev->kind;

	return (own->alias_of ?: own) == (kind->alias_of ?: kind);
}

const char *bdev_part_prefix(const json_object *params)
{
	return text_or_null(params, "nvmfx_name") ?: json_get_text(params, "base_bdev");
}

const char *bdev_part_name(char name[BDEV_NAME_SIZE], const char *prefix, unsigned index)
{
	snprintf(name, BDEV_NAME_SIZE, "%sp%u", prefix, index);
	return name;
}

uint32_t bdev_number_in_call(const struct bdev *bdev)
{
	if (!(bdev->placeholder_for ?: bdev->kind)->open_parts)
		return bdev->drive_nsid;
	return strtoul(strrchr(bdev->name, 'p') + 1, NULL, 10) + 1;
}

void bdev_describe_geometry(const struct bdev *bdev, json_object *params)
{
	json_set_number(params, "block_size", bdev->block_size);
	json_set_number(params, "physical_block_size", bdev->physical_block_size);
	json_set_number(params, "num_blocks", bdev->block_count);
}

int bdev_parse_size(const char *text, bool is_read_only, json_object *params, struct error *error)
{
	uint64_t size;

	(void)is_read_only; /* the namespace refuses the writes */
	if (parse_size(text, &size, error) < 0)
		return error->code;
	if (!size || size % BDEV_MIN_BLOCK_SIZE)
		return error_set(error, -EINVAL,
				 "the size must be a multiple of %d bytes, and not 0; try 256M",
				 BDEV_MIN_BLOCK_SIZE);
	json_set_number(params, "block_size", BDEV_MIN_BLOCK_SIZE);
	json_set_number(params, "num_blocks", size / BDEV_MIN_BLOCK_SIZE);
	return 0;
}
