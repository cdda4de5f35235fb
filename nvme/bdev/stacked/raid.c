/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * raid0 and concat, laid out as by SPDK without a superblock. Data starts at each member's first
 * block, and only whole strips are used. raid0 deals strips to the members in turn, and uses as
 * much of each as the smallest has. concat puts the members end to end.
 */
#include "nvme/bdev/core/child.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/stacked/stacked.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <uuid/uuid.h>

#define MIN_CHILD_COUNT 1024
#define CHILDREN_PER_MEMBER 256
#define LAYOUT_SIZE (32 + BDEV_MAX_BASES * sizeof(" 18446744073709551615"))

struct raid {
	struct bdev bdev;
	struct bdev_stack stack;
	bool is_striped;
	unsigned strip_shift; /* of its size in blocks */
	/* What the members before each one hold, in blocks; and after the last, what all do. */
	uint64_t starts[BDEV_MAX_BASES + 1];
	char source[BDEV_LOCATION_SIZE];
};

static struct raid *raid_of(const struct bdev *bdev)
{
	return container_of(bdev, struct raid, bdev);
}

static uint64_t member_blocks(const struct raid *raid, unsigned member)
{
	return raid->starts[member + 1] - raid->starts[member];
}

/* Returns the member that has the child's first block, and cuts the child to what lies there. */
static unsigned map_striped(const struct raid *raid, struct bdev_io *child)
{
	uint64_t strip_blocks = 1ULL << raid->strip_shift;
	uint64_t strip = child->first_block >> raid->strip_shift;
	uint64_t within = child->first_block & (strip_blocks - 1);

	child->first_block = (strip / raid->stack.base_count << raid->strip_shift) + within;
	child->block_count = MIN(child->block_count, strip_blocks - within);
	return strip % raid->stack.base_count;
}

static unsigned map_concatenated(const struct raid *raid, struct bdev_io *child)
{
	unsigned member = 0;

	while (child->first_block >= raid->starts[member + 1])
		member++;
	child->block_count = MIN(child->block_count, raid->starts[member + 1] - child->first_block);
	child->first_block -= raid->starts[member];
	return member;
}

static void submit_transfer(struct raid *raid, struct bdev_thread *thread, struct bdev_io *io)
{
	struct bdev_child *child;

	while (io->progress < io->block_count && !io->status &&
	       (child = bdev_child_take(&raid->stack, thread, io, 0))) {
		unsigned member = raid->is_striped ? map_striped(raid, &child->io)
						   : map_concatenated(raid, &child->io);

		io->progress += child->io.block_count;
		bdev_child_submit(child, raid->stack.bases[member]);
	}
}

/* How many of the blocks before `block` the member holds. */
static uint64_t count_before(const struct raid *raid, unsigned member, uint64_t block)
{
	if (!raid->is_striped)
		return MIN(block - MIN(block, raid->starts[member]), member_blocks(raid, member));

	uint64_t strip_blocks = 1ULL << raid->strip_shift;
	uint64_t stripe_blocks = strip_blocks * raid->stack.base_count;
	uint64_t within = block % stripe_blocks;

	return block / stripe_blocks * strip_blocks +
	       MIN(within - MIN(within, member * strip_blocks), strip_blocks);
}

/* A range is one run of blocks on each member, so without data it takes one child for each. */
static void submit_to_each(struct raid *raid, struct bdev_thread *thread, struct bdev_io *io)
{
	for (; io->step < raid->stack.base_count && !io->status; io->step++) {
		uint64_t start = count_before(raid, io->step, io->first_block);
		uint64_t end = count_before(raid, io->step, io->first_block + io->block_count);

		if (start == end && io->operation != BDEV_FLUSH)
			continue;

		struct bdev_child *child = bdev_child_take(&raid->stack, thread, io, 0);

		if (!child)
			return;
		child->io.first_block = start;
		child->io.block_count = end - start;
		bdev_child_submit(child, raid->stack.bases[io->step]);
	}
}

static void raid_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	bdev_io_hold(io);
	if (likely(io->operation == BDEV_READ || io->operation == BDEV_WRITE))
		submit_transfer(raid_of(io->bdev), thread, io);
	else
		submit_to_each(raid_of(io->bdev), thread, io);
	bdev_io_release(io);
}

static bool asks_for_stripes(const json_object *params)
{
	const char *level = json_get_text(params, "raid_level");

	return strcasecmp(level, "raid0") == 0 || strcmp(level, "0") == 0;
}

bool bdev_raid_asks_for_mirror(const json_object *params)
{
	const char *level = json_get_text(params, "raid_level");

	return strcasecmp(level, "raid1") == 0 || strcmp(level, "1") == 0;
}

static int raid_check(struct bdev_options *options, struct error *error)
{
	const json_object *params = options->params;
	const char *level = json_get_text(params, "raid_level");

	if (!asks_for_stripes(params) && strcasecmp(level, "concat") != 0)
		return error_set(error, -EINVAL,
				 "raid_level: nvmfxd does not support \"%.40s\"; it has raid0, "
				 "raid1 and concat",
				 level);
	if (json_get_flag(params, "superblock") || json_get(params, "nvmfx_timeout_ms") ||
	    json_get_flag(params, "nvmfx_force"))
		return error_set(error, -EINVAL,
				 "superblock, nvmfx_timeout_ms and nvmfx_force are only for raid1; "
				 "leave them out");
	if (!is_power_of_two(json_get_number(params, "strip_size_kb")))
		return error_set(error, -EINVAL, "strip_size_kb: give a power of two, such as 64");
	bdev_layout_set_source(options, &bdev_raid_kind);
	return 0;
}

static int measure_members(struct raid *raid, const json_object *params, struct error *error)
{
	const struct bdev_stack *stack = &raid->stack;
	json_object *sizes = json_get(params, "nvmfx_member_sizes");
	uint64_t strip_size = json_get_number(params, "strip_size_kb") * KIB, smallest = UINT64_MAX;
	uint32_t block_size = stack->bases[0]->block_size;

	if (strip_size < block_size)
		return error_set(
			error, -EINVAL,
			"strip_size_kb: is less than the members' %u-byte blocks; raise it",
			block_size);
	raid->strip_shift = __builtin_ctzll(strip_size / block_size);
	for (unsigned i = 0; i < stack->base_count; i++)
		smallest = MIN(smallest, stack->bases[i]->block_count);
	for (unsigned i = 0; i < stack->base_count; i++) {
		const struct bdev *member = stack->bases[i];
		uint64_t blocks = raid->is_striped ? smallest : member->block_count;

		if (!raid->is_striped && json_get(sizes, member->name))
			blocks = json_get_number(sizes, member->name) / block_size;
		blocks = blocks >> raid->strip_shift << raid->strip_shift;
		if (blocks > member->block_count)
			return error_set(error, -ENOSPC,
					 "bdev %s no longer has the %" PRIu64
					 " bytes that it held; give it that size again",
					 member->name, blocks * block_size);
		if (!blocks)
			return error_set(error, -EINVAL,
					 "a member is smaller than one strip; lower strip_size_kb");
		raid->starts[i + 1] = raid->starts[i] + blocks;
	}
	return 0;
}

/* Only what moves data counts, so a set that has grown at its end is the same set. */
static void describe_layout(const struct raid *raid, char layout[LAYOUT_SIZE])
{
	uint64_t block_size = raid->stack.bases[0]->block_size;

	if (raid->is_striped) {
		snprintf(layout, LAYOUT_SIZE, "raid0 %" PRIu64, block_size << raid->strip_shift);
		return;
	}

	size_t used = snprintf(layout, LAYOUT_SIZE, "concat");

	for (unsigned i = 1; i < raid->stack.base_count; i++)
		used += snprintf(layout + used, LAYOUT_SIZE - used, " %" PRIu64,
				 raid->starts[i] * block_size);
}

static int init_raid(struct raid *raid, struct bdev_set *set, const struct bdev_options *given,
		     struct error *error)
{
	json_object *names = json_get(given->params, "base_bdevs");
	struct bdev_options options = *given;
	struct bdev *bdev = &raid->bdev;
	char layout[LAYOUT_SIZE];

	raid->is_striped = asks_for_stripes(given->params);
	raid->stack = (struct bdev_stack){
		"bdev", given->name,
		.child_count = MAX(MIN_CHILD_COUNT, CHILDREN_PER_MEMBER * json_count(names))};
	if (bdev_layout_init_stack(&raid->stack, set, names, error) < 0 ||
	    measure_members(raid, given->params, error) < 0)
		return error->code;
	describe_layout(raid, layout);
	options.block_count = raid->starts[raid->stack.base_count];
	if (bdev_layout_init_device(bdev, &raid->stack, &bdev_raid_kind, &options, layout, error) <
	    0)
		return error->code;
	raid->stack.name = bdev->name;
	snprintf(raid->source, sizeof(raid->source), "%s", given->source);
	bdev->source = raid->source;

	uint64_t strip_blocks = 1ULL << raid->strip_shift;

	bdev->physical_block_size = MIN(bdev->physical_block_size, strip_blocks * bdev->block_size);
	bdev->hints.io_boundary = 0;
	if (raid->is_striped)
		bdev->hints.optimal_write = MIN(strip_blocks * raid->stack.base_count, UINT32_MAX);
	return 0;
}

static int raid_close(struct bdev *bdev, struct error *error)
{
	(void)error;
	bdev_stack_destroy(&raid_of(bdev)->stack);
	free(raid_of(bdev));
	return 0;
}

static struct bdev *raid_open(struct bdev_set *set, const struct bdev_options *options,
			      struct error *error)
{
	struct raid *raid = calloc(1, sizeof(*raid));

	if (!raid) {
		error_set(error, -ENOMEM, "%s: out of memory", options->name);
		return NULL;
	}
	if (init_raid(raid, set, options, error) == 0)
		return &raid->bdev;
	raid_close(&raid->bdev, error);
	return NULL;
}

static uint64_t strip_size_kib(const struct raid *raid)
{
	return ((uint64_t)raid->bdev.block_size << raid->strip_shift) / KIB;
}

/* With its members' sizes, concat keeps its data in place if one of them grows. */
static void raid_describe(const struct bdev *bdev, json_object *params)
{
	const struct raid *raid = raid_of(bdev);

	json_set_number(params, "strip_size_kb", strip_size_kib(raid));
	json_set_text(params, "raid_level", raid->is_striped ? "raid0" : "concat");

	json_object *names = json_set(params, "base_bdevs", json_object_new_array());

	for (unsigned i = 0; i < raid->stack.base_count; i++)
		json_append(names, json_object_new_string(raid->stack.bases[i]->name));
	if (raid->is_striped)
		return;

	json_object *sizes = json_set(params, "nvmfx_member_sizes", json_object_new_object());

	for (unsigned i = 0; i < raid->stack.base_count; i++)
		json_set_number(sizes, raid->stack.bases[i]->name,
				member_blocks(raid, i) * bdev->block_size);
}

void bdev_raid_report_uuid(json_object *object, const uint8_t uuid[16])
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid, text);
	json_set_text(object, "uuid", text);
}

void bdev_raid_report_member(json_object *list, const char *name, const struct bdev *member,
			     uint64_t offset, uint64_t blocks)
{
	static const uuid_t none;
	json_object *object = json_append(list, json_object_new_object());

	json_set_text(object, "name", name);
	bdev_raid_report_uuid(object, member ? member->uuid : none);
	json_set_flag(object, "is_configured", member);
	json_set_number(object, "data_offset", offset);
	json_set_number(object, "data_size", blocks);
}

static void report_set(const struct bdev *bdev, const json_object *params, const char *state,
		       json_object *object)
{
	json_object *names = json_get(params, "base_bdevs"), *list = json_object_new_array();
	size_t present = 0;

	for (size_t i = 0; i < json_count(names); i++) {
		const char *name = bdev_base_name_at(names, i);
		const struct bdev *member = bdev_set_find(bdev->set, name);

		if (member && (member->placeholder_for || bdev_get_reach(member) == BDEV_LOST))
			member = NULL;
		present += member != NULL;
		bdev_raid_report_member(list, name, member, 0,
					bdev->stack ? member_blocks(raid_of(bdev), i) : 0);
	}
	bdev_raid_report_uuid(object, bdev->uuid);
	json_set_number(object, "strip_size_kb", json_get_number(params, "strip_size_kb"));
	json_set_text(object, "state", state);
	if (bdev_raid_asks_for_mirror(params))
		json_set_text(object, "raid_level", "raid1");
	else
		json_set_text(object, "raid_level", asks_for_stripes(params) ? "raid0" : "concat");
	json_set_flag(object, "superblock", json_get_flag(params, "superblock"));
	json_set_number(object, "num_base_bdevs", json_count(names));
	json_set_number(object, "num_base_bdevs_discovered", present);
	json_set_number(object, "num_base_bdevs_operational", json_count(names));
	json_set(object, "base_bdevs_list", list);
}

void bdev_raid_report(const struct bdev *bdev, json_object *object)
{
	json_object *params = json_object_new_object();

	raid_describe(bdev, params);
	report_set(bdev, params, bdev_get_reach(bdev) == BDEV_LOST ? "offline" : "online", object);
	json_object_put(params);
}

void bdev_raid_report_pending(const struct bdev *bdev, const json_object *params,
			      json_object *object)
{
	report_set(bdev, params, "configuring", object);
}

static void raid_report(const struct bdev *bdev, json_object *entry, json_object *driver_specific)
{
	(void)entry;
	bdev_raid_report(bdev, json_set(driver_specific, "raid", json_object_new_object()));
}

static int decode_names(const struct rpc_param *param, json_object *value, void *field,
			struct error *error)
{
	bool is_valid = json_count(value) && json_count(value) <= BDEV_MAX_BASES;

	(void)param;
	(void)field;
	for (size_t i = 0; is_valid && i < json_count(value); i++)
		is_valid = rpc_plain_string(json_at(value, i));
	return is_valid ? 0
			: error_set(error, -EINVAL, "must be an array of 1 to %d names",
				    BDEV_MAX_BASES);
}

static int decode_sizes(const struct rpc_param *param, json_object *value, void *field,
			struct error *error)
{
	(void)param;
	(void)field;
	if (!json_object_is_type(value, json_type_object))
		return error_set(error, -EINVAL, "must be of the form {\"NAME\": BYTES}");
	json_object_object_foreach(value, name, size) {
		if (!json_object_is_type(size, json_type_int) || json_object_get_int64(size) <= 0)
			return error_set(error, -EINVAL, "%.200s: must be a size in bytes", name);
	}
	return 0;
}

const struct rpc_param bdev_raid_params[] = {
	{"name", RPC_IS_TEXT, .required = true},
	{"strip_size_kb", RPC_IS_NUMBER(uint32_t)},
	{"raid_level", RPC_IS_TEXT, .required = true},
	{"base_bdevs", decode_names, .required = true},
	{"uuid", RPC_IS_UUID},
	{"superblock", RPC_IS_FLAG},
	{"nvmfx_force", RPC_IS_FLAG},
	{"nvmfx_timeout_ms", RPC_IS_NUMBER(uint32_t)},
	{"nvmfx_member_sizes", .decode = decode_sizes},
	{0},
};

const struct rpc_param bdev_raid_delete_params[] = {
	{"name", RPC_IS_TEXT, .required = true},
	{"clear_sb", RPC_IS_FLAG},
	{0},
};

const struct bdev_kind bdev_raid_kind = {
	BDEV_RAID_KIND,
	.check = raid_check,
	.open = raid_open,
	.describe = raid_describe,
	.submit = raid_submit,
	.close = raid_close,
	.report = raid_report,
	.upgrade = BDEV_UPGRADE_BY_REOPENING("raid"),
	.why_not_shareable = BDEV_BASES_NOT_SHARED,
};
