/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/core/child.h"

#include "nvme/support/cache_lines.h"
#include "nvme/support/clock.h"

#include <errno.h>

#define RESUME_BUDGET 32
#define RECHECK_INTERVAL (100 * MILLISECOND)

static size_t child_size(const struct bdev_stack *stack)
{
	return stack->child_size ?: sizeof(struct bdev_child);
}

/*
 * A thread's stacks share its buffers. Each leaves as many as it holds, so one that hangs cannot
 * take them all, and one more for each level below it, which its own children may need.
 */
static bool may_take_buffer(const struct bdev_children *children, size_t size)
{
	enum bdev_buffer_class kind = bdev_buffer_class_for(size);

	return children->thread->buffers[kind].free_count >=
	       children->buffers_held[kind] + children->stack->level;
}

static bool may_take(const struct bdev_children *children, size_t buffer_size)
{
	return (children->free || children->unused < children->end) &&
	       (!buffer_size || may_take_buffer(children, buffer_size));
}

static void wait_last(struct bdev_children *children, struct bdev_io *parent)
{
	bdev_io_hold(parent);
	list_append(&children->channel.waiting, &parent->waiting);
	bdev_channel_start(children->thread, &children->channel);
}

static void wait_for_child(struct bdev_children *children, struct bdev_io *parent,
			   size_t buffer_size)
{
	if (parent != children->resumed && !list_is_empty(&children->channel.waiting)) {
		wait_last(children, parent);
		return;
	}
	bdev_io_hold(parent);
	list_prepend(&children->channel.waiting, &parent->waiting);
	children->awaited_size = buffer_size;
	bdev_channel_start(children->thread, &children->channel);
}

void bdev_child_yield(struct bdev_stack *stack, struct bdev_thread *thread, struct bdev_io *parent)
{
	wait_last(&stack->children[thread->index], parent);
}

static nvme_status_t recheck_parent(const struct bdev_io *io)
{
	return bdev_io_recheck(container_of(io, struct bdev_child, io)->parent);
}

static void *take_buffer(struct bdev_child *child, size_t size)
{
	enum bdev_buffer_class kind = bdev_buffer_class_for(size);
	struct bdev_buffers *buffers = &child->home->thread->buffers[kind];

	child->buffer_class = kind;
	child->home->buffers_held[kind]++;
	return buffers->free[--buffers->free_count];
}

static void *rest_of_buffer(const struct bdev_io *io)
{
	if (io->operation != BDEV_READ && io->operation != BDEV_WRITE)
		return NULL;
	return (uint8_t *)io->buffer + io->progress * io->bdev->block_size;
}

struct bdev_child *bdev_child_take(struct bdev_stack *stack, struct bdev_thread *thread,
				   struct bdev_io *parent, size_t buffer_size)
{
	struct bdev_children *children = &stack->children[thread->index];
	struct bdev_child *child = children->free;

	if (unlikely(!may_take(children, buffer_size) ||
		     (!list_is_empty(&children->channel.waiting) && parent != children->resumed))) {
		wait_for_child(children, parent, buffer_size);
		return NULL;
	}
	if (likely(child)) {
		children->free = child->next_free;
	} else {
		child = memset(children->unused, 0, child_size(stack));
		child->home = children;
		children->unused += child_size(stack);
	}
	child->parent = parent;
	child->own_buffer = buffer_size ? take_buffer(child, buffer_size) : NULL;
	child->io.operation = parent->operation;
	child->io.force_unit_access = parent->force_unit_access;
	child->io.may_deallocate = parent->may_deallocate;
	child->io.has_omitted_zeros = false;
	child->io.status = NVME_SC_SUCCESS;
	child->io.first_block = parent->first_block + parent->progress;
	child->io.block_count = parent->block_count - parent->progress;
	child->io.buffer = child->own_buffer ?: rest_of_buffer(parent);
	child->io.done = bdev_child_end;
	child->io.recheck = recheck_parent;
	bdev_io_hold(parent);
	return child;
}

void bdev_child_submit(struct bdev_child *child, struct bdev *base)
{
	const struct bdev_io *parent = child->parent;

	child->io.may_omit_zeros = parent->operation == BDEV_READ && parent->may_omit_zeros &&
				   child->io.buffer == parent->buffer &&
				   child->io.block_count * base->block_size == bdev_io_size(parent);
	bdev_submit(child->home->thread, base, &child->io);
}

void bdev_child_end(struct bdev_io *child_io)
{
	struct bdev_child *child = bdev_child_of(child_io);
	struct bdev_children *children = child->home;
	struct bdev_io *parent = child->parent;

	if (unlikely(child_io->status))
		bdev_io_fail(parent, child_io->status);
	parent->has_omitted_zeros = child_io->has_omitted_zeros;
	if (child->own_buffer) {
		bdev_buffers_put(&children->thread->buffers[child->buffer_class],
				 child->own_buffer);
		children->buffers_held[child->buffer_class]--;
	}
	child->next_free = children->free;
	children->free = child;
	bdev_io_release(parent);
}

static bool is_wanted(struct bdev_io *parent)
{
	if (!parent->status)
		parent->status = bdev_io_recheck(parent);
	return !parent->status;
}

/* Behind a base that hangs, a parent may wait for long after its host has gone. */
static unsigned drop_unwanted(struct bdev_children *children)
{
	unsigned count = 0;

	list_for_each_safe(struct bdev_io, parent, &children->channel.waiting, waiting) {
		if (is_wanted(parent))
			continue;
		list_remove(&parent->waiting);
		children->awaited_size = 0;
		bdev_io_release(parent);
		count++;
	}
	return count;
}

static bool may_resume(const struct bdev_channel *channel)
{
	const struct bdev_children *children = container_of(channel, struct bdev_children, channel);

	return !list_is_empty(&channel->waiting) && may_take(children, children->awaited_size);
}

static unsigned resume_parents(struct bdev_channel *channel, uint64_t now)
{
	struct bdev_children *children = container_of(channel, struct bdev_children, channel);
	unsigned work = 0;

	if (now >= children->next_recheck) {
		children->next_recheck = now + RECHECK_INTERVAL;
		work = drop_unwanted(children);
	}
	for (; work < RESUME_BUDGET && may_resume(channel); work++) {
		struct bdev_io *parent =
			container_of(list_take_first(&channel->waiting), struct bdev_io, waiting);

		children->awaited_size = 0;
		children->resumed = parent;
		if (is_wanted(parent))
			parent->bdev->submit(children->thread, parent);
		children->resumed = NULL;
		bdev_io_release(parent);
	}
	if (list_is_empty(&channel->waiting))
		bdev_channel_stop(channel);
	return work;
}

int bdev_children_init(struct bdev_children *children, const struct bdev_stack *stack,
		       struct bdev_thread *thread)
{
	size_t size = stack->child_count * child_size(stack);

	*children = (struct bdev_children){
		.memory = cache_lines_alloc(size),
		.thread = thread,
		.stack = stack,
		.channel = {.poll = resume_parents, .needs_polling = may_resume},
	};
	if (!children->memory)
		return -ENOMEM;
	children->unused = children->memory;
	children->end = children->memory + size;
	bdev_channel_init(&children->channel);
	return 0;
}
