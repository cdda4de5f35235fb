/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hosts' I/O on a mirror. Each takes one child, an operation, through these steps:
 *
 *   a read     one member
 *   a repair   the lock, one member after another until one has the data, the others, the record
 *   a write    the lock, the intent, all members, the record
 *   a Flush    all members, the record
 *
 * A read becomes a repair if it fails, or if the members may differ there. The last step waits only
 * while a member has been dropped and the record does not say so yet.
 */
#include "nvme/bdev/mirror/engine.h"

#define RECORD_FAILURE NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_WRITE_FAULT)

struct mirror_op {
	struct bdev_child core; /* its `io` serves a plain read */
	struct mirror_worker *worker;
	uint8_t epoch, source, unreadable;
	bool is_in_epoch, has_waited, is_unsynced;
	nvme_status_t read_status;
	unsigned failed_commits; /* when it began to wait */
	struct range_lock lock;
	uint64_t block_count; /* of this piece of a write */
	void (*resume)(struct mirror_op *op);
	struct list waiting;
	struct mirror_fan fan;
};

const size_t mirror_op_size = sizeof(struct mirror_op);

static void start_read(struct mirror_op *op);
static void start_write(struct mirror_op *op);
static void read_for_repair(struct mirror_op *op);

static struct mirror_op *op_of_fan(const struct mirror_fan *fan)
{
	return container_of(fan, struct mirror_op, fan);
}

static void enter(struct mirror_op *op)
{
	op->epoch = epoch_enter(op->worker);
	op->is_in_epoch = true;
}

static void let_go(struct mirror_op *op)
{
	range_lock_release(&op->worker->mirror->locks, &op->lock);
	if (op->is_in_epoch)
		epoch_leave(op->worker, op->epoch);
	op->is_in_epoch = op->has_waited = false;
}

static void finish(struct mirror_op *op, nvme_status_t status)
{
	let_go(op);
	op->core.io.status = status;
	op->core.io.has_omitted_zeros = false;
	bdev_child_end(&op->core.io);
}

/* Waiting. */

static void wait_to(struct mirror_op *op, void (*resume)(struct mirror_op *op))
{
	if (!op->has_waited)
		op->failed_commits = op->worker->mirror->failed_commits;
	op->has_waited = true;
	op->resume = resume;
	list_append(&op->worker->channel.waiting, &op->waiting);
	bdev_channel_start(op->worker->thread, &op->worker->channel);
}

static void wait_for_record_to(struct mirror_op *op, void (*resume)(struct mirror_op *op))
{
	if (op->has_waited && op->failed_commits != op->worker->mirror->failed_commits)
		finish(op, RECORD_FAILURE);
	else
		wait_to(op, resume);
}

static unsigned resume_waiting(struct bdev_channel *channel, uint64_t now)
{
	unsigned work = 0;
	struct list batch;

	(void)now;
	list_init(&batch);
	list_move_all(&batch, &channel->waiting);
	while (!list_is_empty(&batch)) {
		struct mirror_op *op =
			container_of(list_take_first(&batch), struct mirror_op, waiting);
		nvme_status_t status = op->is_in_epoch ? 0 : bdev_io_recheck(op->core.parent);

		if (status)
			finish(op, status);
		else
			op->resume(op);
		work += !list_is_linked(&op->waiting);
	}
	if (list_is_empty(&channel->waiting))
		bdev_channel_stop(channel);
	return work;
}

/* NOLINTBEGIN(misc-no-recursion): a repair tries each member once. */

static void acknowledge(struct mirror_op *op)
{
	struct bdev_io *io = op->core.parent;

	if (unlikely(roles_unrecorded_drops(mirror_roles(op->worker->mirror)))) {
		wait_for_record_to(op, acknowledge);
	} else if (likely(!op->block_count || io->progress + op->block_count == io->block_count)) {
		finish(op, NVME_SC_SUCCESS);
	} else {
		io->progress += op->block_count;
		let_go(op);
		wait_to(op, start_write);
	}
}

static void end_change(struct mirror_fan *fan)
{
	if (unlikely(fan->status))
		finish(op_of_fan(fan), fan->status);
	else
		acknowledge(op_of_fan(fan));
}

/* A write that only some members do costs a member, so it is called off only if none can do it. */
static nvme_status_t recheck_leg(const struct bdev_io *io)
{
	const struct mirror_fan *fan = container_of(io, struct fan_leg, io)->fan;

	if (!is_power_of_two(fan->targets) && !fan->mirror->is_move &&
	    fan->mirror->reach == BDEV_REACHABLE)
		return NVME_SC_SUCCESS;
	return bdev_io_recheck(op_of_fan(fan)->core.parent);
}

static void fan_out(struct mirror_op *op, unsigned targets, const struct fan_request *request,
		    void (*done)(struct mirror_fan *fan))
{
	op->fan.done = done;
	op->has_waited = false;
	fan_submit(&op->fan, targets, request);
}

/* Writes. */

static void continue_write(struct mirror_op *op)
{
	struct mirror *mirror = op->worker->mirror;
	const struct bdev_io *io = op->core.parent;
	uint64_t first = io->first_block + io->progress;
	struct region_range regions = regions_of_blocks(mirror, first, op->block_count);

	if (unlikely(!range_lock_try(&mirror->locks, &op->lock))) {
		wait_to(op, continue_write);
		return;
	}
	if (unlikely(!shared_regions_have_all(&mirror->may_write, regions))) {
		if (shared_regions_add_range(
			    &mirror->wanted,
			    regions_of_blocks(mirror, first, io->block_count - io->progress)))
			mirror_kick(mirror);
		wait_for_record_to(op, continue_write);
		return;
	}
	shared_regions_add_range(&mirror->touched, regions);
	enter(op);

	bool deallocates = io->operation == BDEV_DEALLOCATE;

	fan_out(op, mirror_roles(mirror).writers,
		&(struct fan_request){deallocates ? BDEV_WRITE_ZEROES : io->operation,
				      .force_unit_access = io->force_unit_access,
				      .may_deallocate = deallocates || io->may_deallocate,
				      .first_block = mirror->data_offset + first,
				      .block_count = op->block_count, .buffer = io->buffer},
		end_change);
}

static void start_write(struct mirror_op *op)
{
	const struct mirror *mirror = op->worker->mirror;
	const struct bdev_io *io = op->core.parent;
	uint64_t first = io->first_block + io->progress;
	uint64_t most = RANGE_LOCK_MAX_SIZE >> mirror->block_shift;

	op->block_count = io->block_count - io->progress;
	if (unlikely(op->block_count > most))
		op->block_count = most - first % most;
	op->lock = lock_of_blocks(mirror, first, op->block_count);
	continue_write(op);
}

static void end_flush(struct mirror_fan *fan)
{
	if (unlikely(fan->mirror->owed_status))
		fan->status = atomic_exchange(&fan->mirror->owed_status, 0) ?: fan->status;
	end_change(fan);
}

static void start_flush(struct mirror_op *op)
{
	const struct mirror *mirror = op->worker->mirror;

	op->block_count = 0;
	enter(op);
	fan_out(op, members_with_cache(mirror, mirror_roles(mirror).flushers),
		&(struct fan_request){.operation = BDEV_FLUSH}, end_flush);
}

/* Repairs. They need no intent: they write what the members have, or are known not to have. */

static struct fan_request request_like(const struct mirror_op *op, enum bdev_operation operation)
{
	const struct bdev_io *io = op->core.parent;

	return (struct fan_request){operation,
				    .force_unit_access = io->force_unit_access,
				    .may_deallocate = true,
				    .first_block =
					    op->worker->mirror->data_offset + io->first_block,
				    .block_count = io->block_count,
				    .buffer = io->buffer};
}

static void end_write_back(struct mirror_fan *fan)
{
	if (op_of_fan(fan)->unreadable & fan->targets & ~fan->failed)
		fan->mirror->repaired_reads++;
	end_change(fan);
}

static void write_back(struct mirror_op *op)
{
	struct mirror *mirror = op->worker->mirror;
	const struct bdev_io *io = op->core.parent;
	unsigned targets = mirror_roles(mirror).writers &
			   (op->is_unsynced ? ~SLOT_BIT(op->source) : op->unreadable);

	if (!targets) {
		finish(op, NVME_SC_SUCCESS);
		return;
	}

	struct fan_request request = request_like(
		op, is_all_zeros(io->buffer, bdev_io_size(io)) ? BDEV_WRITE_ZEROES : BDEV_WRITE);

	request.owner = BUFFER_OF_READER;
	shared_regions_add_range(&mirror->touched,
				 regions_of_blocks(mirror, io->first_block, io->block_count));
	fan_out(op, targets, &request, end_write_back);
}

static void end_repair_read(struct mirror_fan *fan)
{
	struct mirror_op *op = op_of_fan(fan);

	if (fan->has_lost_buffer) {
		finish(op, BDEV_SC_BUFFER_LOST);
	} else if (!mirror_is_current(fan->mirror, op->source)) {
		read_for_repair(op);
	} else if (fan->status) {
		op->unreadable |= SLOT_BIT(op->source);
		op->read_status = fan->status;
		read_for_repair(op);
	} else {
		write_back(op);
	}
}

static void read_for_repair(struct mirror_op *op)
{
	const struct mirror *mirror = op->worker->mirror;
	union mirror_roles roles = mirror_roles(mirror);
	unsigned sources = roles.readers & ~op->unreadable;
	struct fan_request request = request_like(op, BDEV_READ);

	if (!sources && !mirror->is_move)
		sources = roles.current & ~op->unreadable;
	if (!sources) {
		finish(op, op->read_status);
		return;
	}
	op->source = first_slot(sources);
	fan_out(op, SLOT_BIT(op->source), &request, end_repair_read);
}

/* NOLINTEND(misc-no-recursion) */

/* With FUA the data must become durable on every member, which writing it back does. */
static bool must_write_back(const struct mirror *mirror, const struct bdev_io *io,
			    union mirror_roles roles)
{
	if (io->force_unit_access && !is_power_of_two(roles.writers))
		return true;
	return roles.current != roles.readers &&
	       shared_regions_have_any(&mirror->unsynced,
				       regions_of_blocks(mirror, io->first_block, io->block_count));
}

static void continue_repair(struct mirror_op *op)
{
	struct mirror *mirror = op->worker->mirror;

	if (!range_lock_try(&mirror->locks, &op->lock)) {
		wait_to(op, continue_repair);
		return;
	}
	enter(op);
	op->is_unsynced = must_write_back(mirror, op->core.parent, mirror_roles(mirror));
	read_for_repair(op);
}

static void start_repair(struct mirror_op *op, unsigned unreadable, nvme_status_t status)
{
	const struct bdev_io *io = op->core.parent;

	op->unreadable = unreadable;
	op->read_status = status;
	op->block_count = 0;
	op->lock = lock_of_blocks(op->worker->mirror, io->first_block, io->block_count);
	continue_repair(op);
}

/* Reads. */

static void end_failed_read(struct mirror_op *op, nvme_status_t status)
{
	struct mirror *mirror = op->worker->mirror;
	nvme_status_t refusal = bdev_io_recheck(op->core.parent);
	bool is_members_fault = status != BDEV_SC_GIVEN_UP && status != BDEV_SC_BUFFER_LOST;

	if (is_members_fault && !refusal)
		mirror->members[op->source].read_errors++;
	mirror_update_reach(mirror);
	epoch_leave(op->worker, op->epoch);
	if (status == BDEV_SC_BUFFER_LOST || mirror->is_move)
		finish(op, status);
	else if (refusal)
		finish(op, refusal);
	else
		start_repair(op, is_members_fault ? SLOT_BIT(op->source) : 0, status);
}

static void end_read(struct bdev_io *io)
{
	struct mirror_op *op = container_of(io, struct mirror_op, core.io);
	struct mirror_worker *worker = op->worker;

	worker->reads[op->source]--;
	if (unlikely(device_was_reset(worker->mirror->members[op->source].device)))
		member_note_reset(worker->mirror, op->source);
	/* One that was dropped meanwhile may have lost its cache before it read. */
	if (unlikely(!mirror_is_current(worker->mirror, op->source)) && !io->status)
		io->status = BDEV_SC_GIVEN_UP;
	if (unlikely(io->status)) {
		end_failed_read(op, io->status);
		return;
	}
	epoch_leave(worker, op->epoch);
	bdev_child_end(io);
}

/* From the member that this worker has the fewest reads on, which spares a slow one. */
static ALWAYS_INLINE void read_from(struct mirror_op *op, unsigned sources)
{
	struct mirror_worker *worker = op->worker;
	const struct mirror *mirror = worker->mirror;
	const struct bdev_io *parent = op->core.parent;
	struct bdev_io *io = &op->core.io;
	unsigned best = first_slot(sources);

	for_each_slot(slot, worker->reads[best] ? sources & (sources - 1) : 0)
		if (worker->reads[slot] < worker->reads[best])
			best = slot;
	op->source = best;
	op->epoch = epoch_enter(worker);
	worker->reads[best]++;
	io->first_block = mirror->data_offset + parent->first_block;
	io->block_count = parent->block_count;
	io->may_omit_zeros = parent->may_omit_zeros;
	io->done = end_read;

	const struct mirror_device *device = mirror->members[best].device;

	bdev_submit(worker->thread, device->watchdog ? device->watchdog->entry : device->bdev, io);
}

/* Until a drop is recorded, a crash could bring back a member that has other data. */
static void start_read(struct mirror_op *op)
{
	const struct mirror *mirror = op->worker->mirror;
	union mirror_roles roles = mirror_roles(mirror);

	if (roles_unrecorded_drops(roles) && !mirror->is_move && !mirror->has_record_failed) {
		wait_to(op, start_read);
		return;
	}
	op->has_waited = false;
	if (must_write_back(mirror, op->core.parent, roles))
		start_repair(op, 0, NVME_SC_SUCCESS);
	else
		read_from(op, roles.readers ?: SLOT_BIT(first_slot(roles.current)));
}

static struct mirror_op *take_op(struct mirror *mirror, struct bdev_thread *thread,
				 struct bdev_io *io)
{
	struct bdev_child *child = bdev_child_take(&mirror->stack, thread, io, 0);

	if (!child)
		return NULL;

	struct mirror_op *op = container_of(child, struct mirror_op, core);

	op->worker = &mirror->workers[thread->index];
	op->fan.mirror = mirror;
	op->fan.thread = thread;
	op->fan.recheck = recheck_leg;
	list_init(&op->waiting);
	return op;
}

void mirror_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct mirror *mirror = container_of(io->bdev, struct mirror, bdev);
	struct bdev_child *child = bdev_child_reuse(&mirror->stack, thread, io);
	struct mirror_op *op = likely(child) ? container_of(child, struct mirror_op, core)
					     : take_op(mirror, thread, io);

	if (unlikely(!op))
		return;
	counter_add(&op->worker->host_ios, 1);
	if (io->operation == BDEV_READ) {
		union mirror_roles roles = mirror_roles(mirror);

		if (likely(roles.readers == roles.recorded && !io->force_unit_access))
			read_from(op, roles.readers);
		else
			start_read(op);
	} else if (io->operation == BDEV_FLUSH) {
		start_flush(op);
	} else if (io->operation == BDEV_DEALLOCATE && !mirror->deallocates) {
		finish(op, NVME_SC_SUCCESS); /* it is only a hint */
	} else {
		start_write(op);
	}
}

void mirror_worker_init(struct mirror *mirror, struct bdev_thread *thread)
{
	struct mirror_worker *worker = &mirror->workers[thread->index];

	*worker = (struct mirror_worker){
		.mirror = mirror, .thread = thread, .channel.poll = resume_waiting};
	bdev_channel_init(&worker->channel);
}
