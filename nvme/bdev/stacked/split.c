/* SPDX-License-Identifier: BSD-3-Clause */
/* Equal parts of one device, end to end from its start, named as in SPDK: BASEp0, BASEp1... */
#include "nvme/bdev/core/child.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/stacked/stacked.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define CHILD_COUNT 1024
#define MAX_PREFIX_LENGTH (BDEV_NAME_SIZE - sizeof("p1023"))

static const char noun[] = "the split of";

struct split {
	struct bdev_stack stack;
	atomic_uint references; /* one for each part */
	unsigned part_count;
	uint64_t part_blocks;
	uint64_t size_mib; /* as it was given, or 0 */
	char prefix[BDEV_NAME_SIZE];
	char source[BDEV_LOCATION_SIZE];
};

struct part {
	struct bdev bdev;
	uint64_t first_block; /* on the base */
};

static struct split *split_of(const struct bdev *bdev)
{
	return container_of(bdev->stack, struct split, stack);
}

static void split_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct bdev_stack *stack = io->bdev->stack;
	struct bdev_child *child = bdev_child_take(stack, thread, io, 0);

	if (unlikely(!child))
		return;
	child->io.first_block += container_of(io->bdev, struct part, bdev)->first_block;
	bdev_child_submit(child, stack->bases[0]);
}

static void split_put(struct split *split)
{
	if (--split->references)
		return;
	bdev_stack_destroy(&split->stack);
	free(split);
}

static int split_close(struct bdev *bdev, struct error *error)
{
	(void)error;
	split_put(split_of(bdev));
	free(bdev);
	return 0;
}

static int split_check(struct bdev_options *options, struct error *error)
{
	uint64_t count = json_get_number(options->params, "split_count");

	options->name = bdev_part_prefix(options->params);
	if (!count || count > BDEV_MAX_PARTS)
		return error_set(error, -EINVAL, "split_count: give 1 to %d", BDEV_MAX_PARTS);
	if (strlen(options->name) > MAX_PREFIX_LENGTH)
		return error_set(error, -EINVAL,
				 "the parts' names would be too long; give a shorter nvmfx_name");
	bdev_layout_set_source(options, &bdev_split_kind);
	return 0;
}

static int measure_parts(struct split *split, const json_object *params, struct error *error)
{
	const struct bdev *base = split->stack.bases[0];
	uint64_t size = json_get_number(params, "nvmfx_split_size");
	bool is_recorded = size;

	split->size_mib = json_get_number(params, "split_size_mb");
	split->part_count = json_get_number(params, "split_count");
	if (split->size_mib)
		size = MIN(split->size_mib, UINT64_MAX / MIB) * MIB;
	if (size % base->block_size)
		return error_set(
			error, -EINVAL,
			"nvmfx_split_size: is no multiple of the %u-byte blocks of bdev %s",
			base->block_size, base->name);
	split->part_blocks = size ? size / base->block_size : base->block_count / split->part_count;

	uint64_t most = split->part_blocks ? base->block_count / split->part_blocks : 0;

	if (is_recorded && most < split->part_count)
		return error_set(error, -ENOSPC,
				 "bdev %s is too small for %u parts of %" PRIu64 " bytes; give it "
				 "that size, or delete the split to lay it out anew",
				 base->name, split->part_count, size);
	if (!most)
		return error_set(
			error, -EINVAL,
			"bdev %s is too small for these parts; ask for fewer or smaller ones",
			base->name);
	if (most < split->part_count) {
		log_warning("bdev %s has room for only %" PRIu64 " of the %u parts", base->name,
			    most, split->part_count);
		split->part_count = most;
	}
	return 0;
}

static struct split *create_split(struct bdev_set *set, const struct bdev_options *options,
				  struct error *error)
{
	struct split *split = calloc(1, sizeof(*split));

	if (!split) {
		error_set(error, -ENOMEM, "%s: out of memory", options->source);
		return NULL;
	}
	split->references = 1;
	snprintf(split->prefix, sizeof(split->prefix), "%s", options->name);
	snprintf(split->source, sizeof(split->source), "%s", options->source);
	split->stack = (struct bdev_stack){noun, split->prefix, .child_count = CHILD_COUNT};
	if (bdev_layout_init_stack(&split->stack, set, json_get(options->params, "base_bdev"),
				   error) == 0 &&
	    measure_parts(split, options->params, error) == 0)
		return split;
	split_put(split);
	return NULL;
}

/* A part that starts within a physical block cannot promise what its base does. */
static void drop_misaligned_hints(struct part *part)
{
	struct bdev *bdev = &part->bdev;
	const struct ns_hints *hints = &bdev->hints;
	const uint32_t alignments[] = {hints->write_alignment, hints->deallocate_alignment,
				       hints->io_boundary};

	if (part->first_block * bdev->block_size % bdev->physical_block_size)
		bdev->physical_block_size = bdev->block_size;
	for (size_t i = 0; i < ARRAY_SIZE(alignments); i++)
		if (alignments[i] && part->first_block % alignments[i])
			bdev->hints = (struct ns_hints){0};
}

static struct bdev *open_part(struct split *split, unsigned index, struct error *error)
{
	uint64_t size = split->part_blocks * split->stack.bases[0]->block_size;
	char name[BDEV_NAME_SIZE], layout[64];
	const struct bdev_options options = {.name = bdev_part_name(name, split->prefix, index),
					     .block_count = split->part_blocks};
	struct part *part = calloc(1, sizeof(*part));

	if (!part) {
		error_set(error, -ENOMEM, "%s: out of memory", name);
		return NULL;
	}
	snprintf(layout, sizeof(layout), "split %" PRIu64 " %" PRIu64, index * size, size);
	if (bdev_layout_init_device(&part->bdev, &split->stack, &bdev_split_kind, &options, layout,
				    error) < 0) {
		free(part);
		return NULL;
	}
	part->bdev.source = split->source;
	part->first_block = index * split->part_blocks;
	drop_misaligned_hints(part);
	split->references++;
	return &part->bdev;
}

static int split_open(struct bdev_set *set, const struct bdev_options *options, struct bdev **bdevs,
		      struct error *error)
{
	struct split *split = create_split(set, options, error);
	int count = 0;

	if (!split)
		return error->code;
	while (count < (int)split->part_count && (bdevs[count] = open_part(split, count, error)))
		count++;
	if (count < (int)split->part_count) {
		while (count)
			bdev_close(bdevs[--count]);
		count = error->code;
	}
	split_put(split);
	return count;
}

/* The size is always there, since the parts must stay where they are if the base grows. */
static void split_describe(const struct bdev *bdev, json_object *params)
{
	const struct split *split = split_of(bdev);

	if (strcmp(split->prefix, split->stack.bases[0]->name) != 0)
		json_set_text(params, "nvmfx_name", split->prefix);
	json_set_text(params, "base_bdev", split->stack.bases[0]->name);
	json_set_number(params, "split_count", split->part_count);
	if (split->size_mib)
		json_set_number(params, "split_size_mb", split->size_mib);
	json_set_number(params, "nvmfx_split_size", split->part_blocks * bdev->block_size);
}

static void split_report(const struct bdev *bdev, json_object *entry, json_object *driver_specific)
{
	json_object *details = json_set(driver_specific, "split", json_object_new_object());

	(void)entry;
	json_set_text(details, "base_bdev", bdev->stack->bases[0]->name);
	json_set_number(details, "offset_blocks",
			container_of(bdev, struct part, bdev)->first_block);
}

/* The first part to be adopted makes the split, and the others find it on their base. */
static struct split *adopt_split(struct bdev_set *set, const json_object *params,
				 struct error *error)
{
	const struct bdev *base = bdev_set_find(set, json_get_text(params, "base_bdev"));
	struct bdev_stack *above = base ? bdev_stack_above(base) : NULL;
	struct bdev_options options;

	if (above && above->noun == noun) {
		struct split *split = container_of(above, struct split, stack);

		split->references++;
		return split;
	}
	if (bdev_options_check(&options, &bdev_split_kind, params, error) < 0)
		return NULL;
	return create_split(set, &options, error);
}

static struct bdev *split_adopt(struct bdev_set *set, const struct bdev *original,
				struct parcel_node *described, struct error *error)
{
	json_object *params = json_tokener_parse(parcel_get_text(described, "params") ?: "");
	struct split *split = adopt_split(set, params, error);
	struct bdev *bdev = NULL;

	json_object_put(params);
	if (!split)
		return NULL;
	if (strchr(original->name, 'p') && bdev_number_in_call(original) - 1 < split->part_count)
		bdev = open_part(split, bdev_number_in_call(original) - 1, error);
	else
		error_set(error, -EPROTO, "the old daemon's split has no such part");
	if (bdev)
		bdev_init_like(bdev, original);
	split_put(split);
	return bdev;
}

static const struct bdev_upgrade_ops upgrade_ops = {
	"split", .describe = bdev_describe_for_reopening, .adopt = split_adopt};

static const struct rpc_param split_params[] = {
	{"base_bdev", RPC_IS_TEXT, .required = true},
	{"split_count", RPC_IS_NUMBER(uint32_t), .required = true},
	{"split_size_mb", RPC_IS_NUMBER(uint64_t)},
	{"nvmfx_split_size", RPC_IS_NUMBER(uint64_t)},
	{"nvmfx_name", RPC_IS_TEXT},
	{0},
};

static const struct rpc_param delete_params[] = {
	{"base_bdev", RPC_IS_TEXT, .required = true},
	{0},
};

const struct bdev_kind bdev_split_kind = {
	.name = "split",
	.product_name = "Split Disk",
	.create_method = "bdev_split_create",
	.delete_method = "bdev_split_delete",
	.create_params = split_params,
	.delete_params = delete_params,
	.check = split_check,
	.open_parts = split_open,
	.describe = split_describe,
	.submit = split_submit,
	.close = split_close,
	.report = split_report,
	.upgrade = &upgrade_ops,
	.source_param = "base_bdev",
	.lies_on_bdevs = true,
	.why_not_shareable = BDEV_BASES_NOT_SHARED,
};
