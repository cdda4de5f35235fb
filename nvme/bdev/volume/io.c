/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A volume's I/O on a worker. It goes through the range from the start: what the map lets it read
 * or overwrite goes straight to the base, holes are zeroed, and the rest goes home in pieces.
 */
#include "nvme/bdev/volume/piece.h"
#include "nvme/bdev/volume/report.h"

#define LEAF_SIZE ((uint64_t)LEAF_ENTRIES << CLUSTER_SHIFT)
#define CLEARS_PER_TURN 16

/* What is left of an I/O. */
struct io_rest {
	struct volume *volume;
	struct bdev_thread *thread;
	struct bdev_io *io;
	uint64_t offset, size;
};

enum access {
	ACCESS_HOLE,
	ACCESS_READ,
	ACCESS_WRITE,
};

static void submit_rest(struct bdev_thread *thread, struct bdev_io *io);

static uint32_t index_of(uint64_t offset)
{
	return offset >> CLUSTER_SHIFT;
}

static uint32_t within_cluster(uint64_t offset)
{
	return offset & (CLUSTER_SIZE - 1);
}

/* In a shared leaf, nothing is writable. */
static ALWAYS_INLINE uint64_t look_up(const struct volume *volume, uint64_t offset)
{
	uintptr_t slot = map_slot(&volume->map, index_of(offset) >> LEAF_SHIFT);
	uint64_t entry = leaf_get(slot_leaf(slot), index_of(offset));

	return slot & SLOT_SHARED ? entry & ~entry_make(0, 0, ALL_GRANULES) : entry;
}

static unsigned granules_for(uint64_t entry, enum access access)
{
	if (access == ACCESS_HOLE)
		return ~entry_present(entry) & ALL_GRANULES;
	return access == ACCESS_READ ? entry_readable(entry) : entry_writable(entry);
}

/* How many of the next bytes allow the access and, unless they are holes, follow one another. */
static uint64_t measure_run(const struct io_rest *rest, uint64_t entry, enum access access)
{
	uint64_t end = rest->offset + rest->size, at = rest->offset & ~(GRANULE_SIZE - 1);

	for (uint32_t cluster = entry_cluster(entry);;) {
		unsigned first = within_cluster(at) >> GRANULE_SHIFT;
		unsigned count = __builtin_ctz(~(granules_for(entry, access) >> first));

		at += (uint64_t)count << GRANULE_SHIFT;
		if (likely(at >= end))
			return rest->size;
		if (!count || within_cluster(at))
			break;
		entry = look_up(rest->volume, at);
		if (access != ACCESS_HOLE && entry_cluster(entry) != ++cluster)
			break;
	}
	return at > rest->offset ? at - rest->offset : 0;
}

static void advance(const struct io_rest *rest, uint64_t size)
{
	rest->io->progress += size >> rest->volume->store->block_shift;
}

static uint8_t *buffer_of(const struct io_rest *rest)
{
	return (uint8_t *)rest->io->buffer +
	       (rest->io->progress << rest->volume->store->block_shift);
}

static void end_child(struct bdev_io *io)
{
	struct volume_child *child = container_of(io, struct volume_child, core.io);

	if (unlikely(child->drains))
		drain_note_end(child->volume->store, child);
	child->volume = NULL;
	bdev_child_end(io);
}

/* Each function from here on that returns a bool says whether to go on with the rest at once. */

static bool pass_to_base(const struct io_rest *rest, uint64_t entry, uint64_t size)
{
	struct volume_store *store = rest->volume->store;
	struct bdev_child *child = bdev_child_take(&store->stack, rest->thread, rest->io, 0);

	if (unlikely(!child))
		return false;
	container_of(child, struct volume_child, core)->volume = rest->volume;
	child->io.first_block =
		(cluster_offset(entry_cluster(entry)) + within_cluster(rest->offset)) >>
		store->base_shift;
	child->io.block_count = size >> store->base_shift;
	child->io.done = end_child;
	advance(rest, size);
	bdev_child_submit(child, store->base);
	return true;
}

static void end_piece(struct message *message)
{
	struct piece *piece = container_of(message, struct piece, message);
	struct bdev_child *child = &piece->child.core;
	struct bdev_thread *thread = child->home->thread;
	struct bdev_io *parent = child->parent;
	bool must_go_on = piece->kind == PIECE_SETTLE;

	child->io.status = piece->status;
	child->io.has_omitted_zeros = false;
	bdev_io_hold(parent);
	end_child(&child->io);
	if (must_go_on)
		submit_rest(thread, parent);
	bdev_io_release(parent);
}

static void return_piece(struct piece *piece)
{
	struct bdev_thread *thread = piece->child.core.home->thread;

	if (thread == piece->volume->store->home)
		end_piece(&piece->message);
	else
		mailbox_post(&thread->mailbox, &piece->message, end_piece);
}

static void receive_piece(struct message *message)
{
	piece_start(container_of(message, struct piece, message));
}

static void receive_own_piece(struct store_waiter *waiter)
{
	piece_start(container_of(waiter, struct piece, waiter));
}

/* For the next `size` bytes, which lie in one cluster or are whole clusters. */
static bool send_home(const struct io_rest *rest, enum piece_kind kind, uint64_t size,
		      bool needs_buffer)
{
	struct volume_store *store = rest->volume->store;
	struct bdev_child *child = bdev_child_take(&store->pieces, rest->thread, rest->io,
						   needs_buffer ? CLUSTER_SIZE : 0);

	if (!child)
		return false;

	struct piece *piece = container_of(child, struct piece, child.core);

	piece->volume = piece->child.volume = rest->volume;
	piece->kind = kind;
	piece->index = index_of(rest->offset);
	piece->count = clusters_for(size);
	piece->start = within_cluster(rest->offset);
	piece->end = piece->start + MIN(size, CLUSTER_SIZE);
	piece->data = rest->io->operation == BDEV_WRITE ? buffer_of(rest) : NULL;
	piece->must_be_durable = rest->io->force_unit_access;
	piece->done = return_piece;
	if (kind != PIECE_SETTLE)
		advance(rest, size);
	if (rest->thread == store->home) {
		piece->waiter.resume = receive_own_piece;
		home_wake(store, &piece->waiter, NVME_SC_SUCCESS);
	} else {
		mailbox_post(&store->home->mailbox, &piece->message, receive_piece);
	}
	return true;
}

static uint64_t size_in_cluster(const struct io_rest *rest)
{
	return MIN(rest->size, CLUSTER_SIZE - within_cluster(rest->offset));
}

static bool read_without_base(const struct io_rest *rest, uint64_t entry)
{
	struct bdev_io *io = rest->io;
	uint64_t size = measure_run(rest, entry, ACCESS_HOLE);

	if (!size) {
		send_home(rest, PIECE_SETTLE, size_in_cluster(rest), false);
		return false;
	}
	if (io->may_omit_zeros && size == bdev_io_size(io))
		io->has_omitted_zeros = true;
	else
		memset(buffer_of(rest), 0, size);
	advance(rest, size);
	return true;
}

static bool read_next(const struct io_rest *rest)
{
	uint64_t entry = look_up(rest->volume, rest->offset);
	uint64_t size = measure_run(rest, entry, ACCESS_READ);

	return likely(size) ? pass_to_base(rest, entry, size) : read_without_base(rest, entry);
}

/* A cluster with a second bit is the volume's own, and stays so until the next pause. */
static bool write_at_home(const struct io_rest *rest, uint64_t entry)
{
	uint64_t size = size_in_cluster(rest);
	bool may_be_shared = entry_readable(entry) && !entry_second(entry);

	return send_home(rest, PIECE_WRITE, size,
			 (rest->offset | size) % GRANULE_SIZE ||
				 (may_be_shared && size < CLUSTER_SIZE));
}

static bool write_next(const struct io_rest *rest)
{
	uint64_t entry = look_up(rest->volume, rest->offset);
	uint64_t size = measure_run(rest, entry, ACCESS_WRITE);

	if (unlikely(!size ||
		     (rest->io->force_unit_access && rest->volume->store->has_unflushed_changes)))
		return write_at_home(rest, entry);
	return pass_to_base(rest, entry, size);
}

static bool zero_next(const struct io_rest *rest, unsigned *clears)
{
	uint64_t in_leaf = MIN(rest->size, LEAF_SIZE - rest->offset % LEAF_SIZE);
	uint64_t size = size_in_cluster(rest);

	if (!map_slot(&rest->volume->map, index_of(rest->offset) >> LEAF_SHIFT)) {
		advance(rest, in_leaf);
		return true;
	}
	if (++*clears > CLEARS_PER_TURN) {
		bdev_child_yield(&rest->volume->store->pieces, rest->thread, rest->io);
		return false;
	}
	if (rest->offset % GRANULE_SIZE || size < GRANULE_SIZE)
		return send_home(rest, PIECE_WRITE,
				 MIN(size, GRANULE_SIZE - rest->offset % GRANULE_SIZE), true);
	size = size == CLUSTER_SIZE ? in_leaf & ~(CLUSTER_SIZE - 1) : size & ~(GRANULE_SIZE - 1);
	return send_home(rest, PIECE_CLEAR, size, false);
}

static bool pass_gate(const struct io_rest *rest)
{
	enum write_gate gate = rest->volume->gate;

	if (gate == GATE_CLOSED) {
		rest->io->status = NVME_SC_NS_WRITE_PROTECTED | NVME_SC_DNR;
	} else if (gate == GATE_PAUSED) {
		bdev_io_hold(rest->io);
		list_append(&rest->volume->store->workers[rest->thread->index].held,
			    &rest->io->waiting);
	}
	return gate == GATE_OPEN;
}

static bool start_next(struct io_rest *rest, unsigned *clears)
{
	struct bdev_io *io = rest->io;
	unsigned shift = rest->volume->store->block_shift;

	rest->offset = (io->first_block + io->progress) << shift;
	rest->size = (io->block_count - io->progress) << shift;
	if (io->operation != BDEV_READ && unlikely(rest->volume->gate != GATE_OPEN) &&
	    !pass_gate(rest))
		return false;
	if (unlikely(rest->offset + rest->size > rest->volume->size)) {
		io->status = NVME_SC_LBA_RANGE | NVME_SC_DNR;
		return false;
	}
	if (io->operation == BDEV_READ)
		return read_next(rest);
	return io->operation == BDEV_WRITE ? write_next(rest) : zero_next(rest, clears);
}

/* NOLINTNEXTLINE(misc-no-recursion): a piece ends only in a later poll. */
static __attribute__((noinline)) void submit_rest(struct bdev_thread *thread, struct bdev_io *io)
{
	struct io_rest rest = {
		.volume = container_of(io->bdev, struct volume, bdev), .thread = thread, .io = io};
	unsigned clears = 0;

	bdev_io_hold(io);
	if (likely(io->operation != BDEV_FLUSH)) {
		while (io->progress < io->block_count && !io->status && start_next(&rest, &clears))
			continue;
	} else if (io->bdev->has_write_cache) {
		send_home(&rest, PIECE_FLUSH, 0, false);
	}
	bdev_io_release(io);
}

/* The common case is a read or a plain overwrite within one cluster. */
static void volume_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct volume *volume = container_of(io->bdev, struct volume, bdev);
	struct volume_store *store = volume->store;
	uint64_t offset = io->first_block << store->block_shift;
	uint64_t size = io->block_count << store->block_shift;
	uint32_t start = within_cluster(offset);
	bool is_read = io->operation == BDEV_READ;
	struct bdev_child *child = NULL;
	uint64_t entry = 0;

	if (likely((is_read || (io->operation == BDEV_WRITE && !io->force_unit_access &&
				volume->gate == GATE_OPEN)) &&
		   start + size <= CLUSTER_SIZE && offset + size <= volume->size &&
		   !io->progress)) {
		entry = look_up(volume, offset);
		if (likely(!(granules_touched(start, start + size) &
			     ~(is_read ? entry_readable(entry) : entry_writable(entry)))))
			child = bdev_child_reuse(&store->stack, thread, io);
	}
	if (unlikely(!child)) {
		submit_rest(thread, io);
		return;
	}
	container_of(child, struct volume_child, core)->volume = volume;
	child->io.first_block = (cluster_offset(entry_cluster(entry)) + start) >> store->base_shift;
	child->io.block_count = size >> store->base_shift;
	bdev_submit(thread, store->base, &child->io);
}

void volume_retry_held(struct volume_store *store, struct bdev_thread *thread)
{
	struct list held;

	list_init(&held);
	list_move_all(&held, &store->workers[thread->index].held);
	while (!list_is_empty(&held)) {
		struct bdev_io *io = container_of(list_take_first(&held), struct bdev_io, waiting);

		if (!io->status)
			io->status = bdev_io_recheck(io);
		submit_rest(thread, io);
		bdev_io_release(io);
	}
}

/* The store frees it. */
static int volume_close(struct bdev *bdev, struct error *error)
{
	(void)error;
	bdev->histogram = NULL;
	return 0;
}

static uint64_t count_used_blocks(const struct bdev *bdev)
{
	return MIN(volume_mapped_bytes(volume_of(bdev)) / bdev->block_size, bdev->block_count);
}

static uint64_t count_holes(struct bdev *bdev, uint64_t first_block, uint64_t block_count)
{
	struct volume *volume = container_of(bdev, struct volume, bdev);
	unsigned shift = volume->store->block_shift;
	const struct io_rest rest = {
		.volume = volume, .offset = first_block << shift, .size = block_count << shift};

	if (rest.offset + rest.size > volume->size)
		return 0;
	return measure_run(&rest, look_up(volume, rest.offset), ACCESS_HOLE) >> shift;
}

const struct bdev_kind bdev_volume_kind = {
	.name = "lvol",
	.product_name = "Logical Volume",
	.retention = BDEV_KEEPS_DATA,
	.submit = volume_submit,
	.close = volume_close,
	.upgrade = &volume_upgrade_ops,
	.count_used_blocks = count_used_blocks,
	.count_holes = count_holes,
	.report = volume_report,
	.ns_prefix = "volume:",
	.ns_syntax = "STORE/NAME",
	.parse_ns = volume_parse_ns,
	.why_not_shareable = "only one daemon can have a volume store open",
};
