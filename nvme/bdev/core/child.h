/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The I/Os that a stack sends to its bases for an I/O of its own, their parent. A kind's `submit`:
 *
 *	bdev_io_hold(io);
 *	while (io->progress < io->block_count && !io->status &&
 *	       (child = bdev_child_take(stack, thread, io, 0))) {
 *		child->io.first_block = ...;
 *		child->io.block_count = ...;
 *		io->progress += child->io.block_count;
 *		bdev_child_submit(child, base);
 *	}
 *	bdev_io_release(io);
 *
 * Each stack has children of its own on each thread, so it waits only for what lies below it, and
 * one that hangs holds up no other. Nothing can deadlock as long as no I/O asks for a child while
 * it keeps an idle one. Work in several steps submits the same child again.
 */
#pragma once

#include "nvme/bdev/core/dma.h"
#include "nvme/bdev/core/stack.h"

struct bdev_child {
	struct bdev_io io;
	struct bdev_io *parent;
	struct bdev_children *home;
	void *own_buffer; /* NULL unless it was taken with one */
	enum bdev_buffer_class buffer_class;
	struct bdev_child *next_free;
};

/* One stack's, on one thread. */
struct bdev_children {
	_Alignas(CACHE_LINE) struct bdev_child *free;
	uint8_t *unused, *end; /* those that were never taken, whose memory is untouched */
	uint8_t *memory;
	struct bdev_thread *thread;
	const struct bdev_stack *stack;
	struct bdev_channel channel; /* runs while parents wait */
	struct bdev_io *resumed;     /* the parent that has its turn */
	size_t awaited_size;	     /* of the buffer that the first of them needs */
	uint64_t next_recheck;
	unsigned buffers_held[BDEV_BUFFER_CLASSES];
};

/* Keeps an I/O from completing. Each child does so too, as does a wait for one. */
static inline void bdev_io_hold(struct bdev_io *io)
{
	io->parts_in_flight++;
}

/* The last release completes the I/O, with its `status`. */
static inline void bdev_io_release(struct bdev_io *io)
{
	if (--io->parts_in_flight == 0)
		io->done(io);
}

/*
 * A child that asks for what is left of `parent` after `progress` blocks: it has the operation, the
 * flags, the range and that part of the buffer, and its `done` is bdev_child_end(). With a
 * `buffer_size`, of at most BDEV_CHILD_BUFFER_SIZE, it has a buffer of its own instead.
 *
 * If there is none, this returns NULL and the parent waits, in its `waiting`. In its turn it is
 * rechecked, and passed to its device's `submit` again.
 */
struct bdev_child *bdev_child_take(struct bdev_stack *stack, struct bdev_thread *thread,
				   struct bdev_io *parent, size_t buffer_size);

/*
 * A shortcut for a read or write that needs one child for all of it, in a stack whose children
 * never have buffers. The child keeps its last `done`; the caller sets its range and passes it to
 * bdev_submit(). NULL means: use bdev_child_take().
 */
static inline struct bdev_child *
bdev_child_reuse(struct bdev_stack *stack, const struct bdev_thread *thread, struct bdev_io *parent)
{
	struct bdev_children *children = &stack->children[thread->index];
	struct bdev_child *child = children->free;

	if (unlikely(!child || !list_is_empty(&children->channel.waiting)))
		return NULL;
	children->free = child->next_free;
	child->parent = parent;
	child->io.operation = parent->operation;
	child->io.force_unit_access = parent->force_unit_access;
	child->io.may_omit_zeros = parent->may_omit_zeros && parent->operation == BDEV_READ;
	child->io.buffer = parent->buffer;
	bdev_io_hold(parent);
	return child;
}

/* Has the parent wait in the same way for a later poll, so that long work goes in steps. */
void bdev_child_yield(struct bdev_stack *stack, struct bdev_thread *thread, struct bdev_io *parent);

/* A child may omit zeros if its parent may, and it reads all of that into the parent's buffer. */
void bdev_child_submit(struct bdev_child *child, struct bdev *base);

/* Gives the parent the child's failure or omitted zeros, frees the child, and releases the parent.
 */
void bdev_child_end(struct bdev_io *child_io);

static inline struct bdev_child *bdev_child_of(struct bdev_io *io)
{
	return container_of(io, struct bdev_child, io);
}

/* For stack.c. */
int bdev_children_init(struct bdev_children *children, const struct bdev_stack *stack,
		       struct bdev_thread *thread);
