/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/stack.h"

#include "nvme/bdev/core/child.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>

static const char claim_owner;

static int check_base(struct bdev *const *bases, unsigned index, struct error *error)
{
	const struct bdev *base = bases[index];

	for (unsigned i = 0; i < index; i++)
		if (bases[i] == base)
			return error_set(error, -EINVAL, "bdev %s is named twice; name it once",
					 base->name);
	if (bdev_level(base) == BDEV_MAX_LEVEL)
		return error_set(error, -ELOOP,
				 "bdev %s lies on %d others, which is the limit; use one of those",
				 base->name, BDEV_MAX_LEVEL);
	/* A child's buffer may start at any block of its parent's. */
	if (base->buffer_alignment > base->block_size)
		return error_set(
			error, -EINVAL,
			"bdev %s takes only buffers that are aligned to %u bytes; create it "
			"with that block_size",
			base->name, base->buffer_alignment);
	return 0;
}

int bdev_stack_init(struct bdev_stack *stack, struct bdev_set *set, struct bdev *const *bases,
		    unsigned base_count, struct error *error)
{
	assert(set->dma && base_count && stack->child_count);
	stack->set = set;
	list_init(&stack->devices);
	list_init(&stack->in_set);
	for (unsigned i = 0; i < base_count; i++) {
		if (check_base(bases, i, error) < 0)
			return error->code;
		stack->level = MAX(stack->level, bdev_level(bases[i]) + 1);
	}
	stack->bases = calloc(base_count, sizeof(struct bdev *));
	stack->children = cache_lines_alloc_zeroed(set->thread_count * sizeof(*stack->children));

	int result = stack->bases && stack->children ? 0 : -ENOMEM;

	for (unsigned i = 0; result == 0 && i < set->thread_count; i++)
		result = bdev_children_init(&stack->children[i], stack, &set->threads[i]);
	if (result < 0) {
		bdev_stack_destroy(stack);
		return error_set(error, result, "%s %s: out of memory", stack->noun, stack->name);
	}
	memcpy(stack->bases, bases, base_count * sizeof(struct bdev *));
	stack->base_count = base_count;
	return 0;
}

void bdev_stack_destroy(struct bdev_stack *stack)
{
	for (unsigned i = 0; stack->children && i < stack->set->thread_count; i++)
		free(stack->children[i].memory);
	free(stack->children);
	free(stack->bases);
	stack->children = NULL;
	stack->bases = NULL;
	stack->base_count = 0;
}

struct bdev_stack *bdev_stack_above(const struct bdev *base)
{
	struct bdev_claim *claim = bdev_claim_of(base, &claim_owner);

	return claim ? container_of(claim, struct bdev_stack, claim) : NULL;
}

int bdev_check_unclaimed(const struct bdev *bdev, struct error *error)
{
	const struct bdev_stack *stack = bdev_stack_above(bdev);

	if (stack)
		return error_set(error, -EBUSY,
				 "bdev %.300s is in use by %s %.300s; delete that first",
				 bdev->name, stack->noun, stack->name);
	if (bdev->claim)
		return error_set(error, -EBUSY,
				 "bdev %s is a namespace; remove it from its subsystem first",
				 bdev->name);
	return bdev_check_not_hung(bdev, error);
}

void bdev_stack_claim_base(struct bdev_stack *stack, struct bdev *base)
{
	bdev_claim(base, &stack->claim, &claim_owner);
}

int bdev_stack_claim(struct bdev_stack *stack, struct error *error)
{
	for (unsigned i = 0; i < stack->base_count; i++)
		if (bdev_check_unclaimed(stack->bases[i], error) < 0)
			return error->code;
	for (unsigned i = 0; i < stack->base_count; i++)
		bdev_stack_claim_base(stack, stack->bases[i]);
	list_append(&stack->set->stacks, &stack->in_set);
	return 0;
}

void bdev_stack_release(struct bdev_stack *stack)
{
	if (!stack->set || !list_is_linked(&stack->in_set))
		return;
	for (unsigned i = 0; i < stack->base_count; i++)
		bdev_release(stack->bases[i]);
	list_remove(&stack->in_set);
}

void bdev_stack_adopt(struct bdev_stack *stack, struct bdev *bdev)
{
	bool stores_nothing = true, loses_data = false;

	bdev->stack = stack;
	bdev->is_shared = true;
	bdev->instance = 0;
	for (unsigned i = 0; i < stack->base_count; i++) {
		const struct bdev *base = stack->bases[i];

		bdev->has_write_cache |= base->has_write_cache;
		bdev->is_read_only |= base->is_read_only;
		bdev->is_remote |= base->is_remote;
		bdev->is_shared &= base->is_shared;
		bdev->instance = bdev->instance * 31 + base->instance;
		stores_nothing &= base->retention == BDEV_STORES_NOTHING;
		loses_data |= base->retention == BDEV_LOSES_DATA;
	}
	if (stores_nothing)
		bdev->retention = BDEV_STORES_NOTHING;
	else
		bdev->retention = loses_data ? BDEV_LOSES_DATA : BDEV_KEEPS_DATA;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
enum bdev_reach bdev_stack_get_reach(const struct bdev_stack *stack)
{
	enum bdev_reach worst = BDEV_REACHABLE;

	for (unsigned i = 0; i < stack->base_count; i++) {
		enum bdev_reach reach = bdev_get_reach(stack->bases[i]);

		worst = MAX(worst, reach);
	}
	return worst;
}
