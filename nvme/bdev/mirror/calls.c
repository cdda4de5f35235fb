/* SPDX-License-Identifier: BSD-3-Clause */
/* The control thread's side of a mirror, and the way of its calls to the home and back. */
#include "nvme/bdev/mirror/engine.h"

#include <errno.h>

/* At the home. */

static void finish_call(struct message *message);

void call_end(struct mirror *mirror)
{
	struct mirror_call *call = mirror->task.call;

	home_publish(mirror);
	mirror->task.call = NULL;
	mailbox_post(call->reply_to, &call->message, finish_call);
}

void call_fail_for_record(struct mirror *mirror)
{
	struct mirror_call *call = mirror->task.call;

	call->result =
		error_set(&call->error, -EIO, "%s: its record cannot be written; the log says why",
			  mirror->bdev.name);
}

static void end_after_commit(struct mirror *mirror)
{
	if (mirror->has_record_failed)
		call_fail_for_record(mirror);
	call_end(mirror);
}

static void note_failed_flush(struct mirror *mirror)
{
	struct mirror_call *call = mirror->task.call;

	if (mirror->round.fan.status)
		call->result = error_set(&call->error, -EIO, "%s: cannot be flushed; %s",
					 mirror->bdev.name, BDEV_WRITES_MAY_BE_LOST);
}

static void end_sync(struct mirror *mirror)
{
	note_failed_flush(mirror);
	if (!mirror->task.call->result && roles_unrecorded_drops(mirror_roles(mirror)))
		task_commit(mirror, end_after_commit);
	else
		call_end(mirror);
}

static void start_scrub(struct mirror *mirror)
{
	struct mirror_call *call = mirror->task.call;
	struct mirror_record *record = &mirror->record;

	if (call->flags && is_power_of_two(mirror_roles(mirror).current)) {
		call->result = error_set(&call->error, -EINVAL,
					 "%s has only one member that is in step, so there is "
					 "nothing to compare; add one, or wait until it is filled",
					 mirror->bdev.name);
		call_end(mirror);
		return;
	}
	record->scrub = MIRROR_SCRUB_NONE;
	if (mirror->copy.is_scrubbing) {
		mirror->task.next = start_scrub;
		return;
	}
	record->scrub = call->flags;
	holes_forget(mirror);
	if (record->scrub)
		record->scrubbed_blocks = record->differing_blocks = record->repaired_blocks = 0;
	task_commit(mirror, end_after_commit);
}

static void drain_again(struct mirror *mirror)
{
	task_drain(mirror, home_stop);
}

static void drain_after_commit(struct mirror *mirror)
{
	if (mirror->has_record_failed && !mirror->task.call->result)
		call_fail_for_record(mirror);
	task_drain(mirror, drain_again);
}

/* The file gets it too, and so can tell a member from an earlier copy of it. */
static void commit_last(struct mirror *mirror)
{
	mirror->commit.have_members_changed = true;
	note_failed_flush(mirror);
	task_commit(mirror, drain_after_commit);
}

static void stop_once_idle(struct mirror *mirror)
{
	mirror->home.is_stopping = true;
	if (copy_is_idle(mirror))
		round_start(mirror, commit_last);
	else
		mirror->task.next = stop_once_idle;
}

static void start_sync(struct mirror *mirror)
{
	round_start(mirror, end_sync);
}

void call_start(struct mirror *mirror)
{
	static task_step *const first_steps[] = {
		[CALL_ADD] = join_by_call,	[CALL_REMOVE] = remove_by_call,
		[CALL_FORGET] = remove_by_call, [CALL_SYNC] = start_sync,
		[CALL_SCRUB] = start_scrub,	[CALL_STOP] = stop_once_idle,
	};

	first_steps[mirror->task.call->type](mirror);
}

static void receive_call(struct message *message)
{
	struct mirror_call *call = container_of(message, struct mirror_call, message);

	list_append(&call->mirror->task.calls, &call->in_mirror);
	call->mirror->home.has_work = true;
}

/* On the control thread. */

void mirror_list_bases(struct mirror *mirror)
{
	struct bdev_stack *stack = &mirror->stack;

	stack->base_count = 0;
	for_each_slot(slot, ALL_SLOTS)
		if (mirror->attached[slot])
			stack->bases[stack->base_count++] = mirror->attached[slot]->bdev;
}

static void release_device(struct mirror *mirror, struct mirror_device *device)
{
	if (device && bdev_stack_above(device->bdev) == &mirror->stack)
		bdev_release(device->bdev);
	device_destroy(device);
}

static void finish_call(struct message *message)
{
	struct mirror_call *call = container_of(message, struct mirror_call, message);
	struct mirror *mirror = call->mirror;

	if (call->type == CALL_ADD && call->result == 0) {
		mirror->attached[call->slot] = call->device;
	} else if (call->type == CALL_ADD) {
		release_device(mirror, call->device);
	} else if ((call->type == CALL_REMOVE || call->type == CALL_FORGET) && call->result == 0) {
		release_device(mirror, mirror->attached[call->slot]);
		mirror->attached[call->slot] = NULL;
	}
	mirror_list_bases(mirror);
	mirror->call_count--;
	call->done(call);
}

static void prepare_call(struct mirror *mirror, enum call_type type, struct mirror_call *call)
{
	*call = (struct mirror_call){
		.reply_to = call->reply_to, .done = call->done, .mirror = mirror, .type = type};
	mirror->call_count++;
	if (!mirror->is_started || mirror->is_stopped)
		call->result =
			error_set(&call->error, -ESHUTDOWN, "%s is not running", mirror->bdev.name);
}

static void send_call(struct mirror_call *call)
{
	if (call->result < 0)
		mailbox_post(call->reply_to, &call->message, finish_call);
	else
		mailbox_post(&call->mirror->home.thread->mailbox, &call->message, receive_call);
}

static int take_device(struct mirror *mirror, struct bdev *bdev, struct mirror_call *call)
{
	struct bdev_stack *stack = &mirror->stack;
	const struct bdev_stack *above = bdev_stack_above(&mirror->bdev);
	struct error *error = &call->error;

	if (bdev == &mirror->bdev || (above && bdev_level(bdev) + 1 >= above->level))
		return error_set(error, -ELOOP,
				 "bdev %.300s lies on too many others to go under %.300s; use "
				 "another",
				 bdev->name, above ? above->name : bdev->name);
	if (mirror_find_member(mirror, bdev) >= 0)
		return error_set(error, -EALREADY, "bdev %.300s is a member of %.300s already",
				 bdev->name, mirror->bdev.name);
	if (device_check(mirror, bdev, false, error) < 0 || bdev_check_unclaimed(bdev, error) < 0)
		return error->code;
	call->device = device_create(mirror, bdev, false, error);
	if (!call->device)
		return error->code;
	if (list_is_linked(&stack->in_set))
		bdev_stack_claim_base(stack, bdev);
	stack->level = MAX(stack->level, bdev_level(bdev) + 1);
	return 0;
}

void mirror_add(struct mirror *mirror, struct bdev *bdev, unsigned slot, unsigned flags,
		struct mirror_call *call)
{
	assert(slot <= MIRROR_ANY_SLOT);
	prepare_call(mirror, CALL_ADD, call);
	call->slot = slot;
	call->flags = flags;
	call->result = call->result ?: take_device(mirror, bdev, call);
	send_call(call);
}

void mirror_remove(struct mirror *mirror, unsigned slot, bool forgets, struct mirror_call *call)
{
	assert(slot < MIRROR_MAX_MEMBERS);
	prepare_call(mirror, forgets ? CALL_FORGET : CALL_REMOVE, call);
	call->slot = slot;
	send_call(call);
}

void mirror_sync(struct mirror *mirror, struct mirror_call *call)
{
	prepare_call(mirror, CALL_SYNC, call);
	send_call(call);
}

void mirror_scrub(struct mirror *mirror, enum mirror_scrub mode, struct mirror_call *call)
{
	prepare_call(mirror, CALL_SCRUB, call);
	call->flags = mode;
	send_call(call);
}

void mirror_stop(struct mirror *mirror, struct mirror_call *call)
{
	prepare_call(mirror, CALL_STOP, call);
	mirror->is_stopped = true;
	if (mirror->is_started) {
		send_call(call);
		return;
	}
	call->result = 0;
	mailbox_post(call->reply_to, &call->message, finish_call);
}

void mirror_start_copying(struct mirror *mirror)
{
	mirror->may_copy = true;
	if (mirror->is_started)
		mirror_kick(mirror);
}

void mirror_stop_copying(struct mirror *mirror)
{
	mirror->may_copy = false;
}

void mirror_expect_stop(struct mirror *mirror)
{
	mirror->expects_stop = true;
}

void mirror_set_max_rate(struct mirror *mirror, uint64_t max_rate)
{
	mirror->max_rate = max_rate;
}

int mirror_find_member(const struct mirror *mirror, const struct bdev *bdev)
{
	for_each_slot(slot, ALL_SLOTS)
		if (mirror->attached[slot] && mirror->attached[slot]->bdev == bdev)
			return (int)slot;
	return -1;
}

static void describe_member(const struct mirror *mirror, unsigned slot, union mirror_roles roles,
			    struct mirror_member_info *info)
{
	const struct mirror_member *member = &mirror->members[slot];

	info->drops = member->drops;
	info->read_errors = member->read_errors;
	info->why_dropped = member->why_dropped;
	if (!mirror->attached[slot])
		return;
	info->bdev = mirror->attached[slot]->bdev;

	bool is_about_to_join = !info->why_dropped && bdev_get_reach(info->bdev) == BDEV_REACHABLE;

	if (roles.current & SLOT_BIT(slot))
		info->state = MIRROR_CURRENT;
	else if (roles.writers & SLOT_BIT(slot) || is_about_to_join)
		info->state = MIRROR_FILLING;
	else
		info->state = MIRROR_FAILED;
}

void mirror_get_info(struct mirror *mirror, struct mirror_info *info)
{
	union mirror_roles roles = mirror_roles(mirror);

	pthread_mutex_lock(&mirror->info_lock);
	*info = mirror->info;
	pthread_mutex_unlock(&mirror->info_lock);
	for_each_slot(slot, ALL_SLOTS) {
		struct mirror_member_info *member = &info->members[slot];

		if (member->state == MIRROR_EMPTY)
			continue;
		describe_member(mirror, slot, roles, member);
		info->member_count++;
		info->current_count += member->state == MIRROR_CURRENT;
	}
	info->is_in_step = info->current_count == info->member_count && !info->copy_total;
	info->has_superblock = mirror->has_superblock;
	info->has_record_failed = mirror->has_record_failed;
	info->region_size = (uint64_t)mirror->bdev.block_size << mirror->region_shift;
	info->timeout = mirror->timeout;
	info->max_rate = mirror->max_rate;
	info->repaired_reads = mirror->repaired_reads;
}
