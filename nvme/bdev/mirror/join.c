/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Members coming and going. A device that is added and one that has failed take the same steps: it
 * is read and flushed, so that hosts do not meet one that still fails; it is recognised, or else
 * labelled; and then it gets writes.
 */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/bdev/volume/device.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <uuid/uuid.h>

static size_t part_size(const struct mirror *mirror)
{
	return area_part_size(mirror->bdev.block_size);
}

static void free_buffer(struct mirror *mirror)
{
	bdev_dma_free(mirror->stack.set, mirror->task.buffer);
	mirror->task.buffer = NULL;
}

/* Leaving. The call ends once no worker can touch the device any more. */

static void forget_slot(struct mirror *mirror, unsigned slot)
{
	struct mirror_record *record = &mirror->record;
	struct mirror_member *member = &mirror->members[slot];

	record->used &= ~SLOT_BIT(slot);
	record->lasting &= ~SLOT_BIT(slot);
	record->slots[slot] = (struct record_slot){0};
	regions_clear(&record->missed[slot]);
	if (is_power_of_two(record->used))
		record->scrub = MIRROR_SCRUB_NONE;
	member->drops = member->read_errors = 0;
	mirror->commit.have_members_changed = true;
}

static void detach(struct mirror *mirror)
{
	const struct mirror_task *task = &mirror->task;

	if (task->slot == MIRROR_ANY_SLOT) {
		call_end(mirror);
		return;
	}
	mirror->members[task->slot].device = NULL;
	mirror->members[task->slot].why_dropped = NULL;
	if (task->call->type != CALL_FORGET) {
		call_end(mirror);
		return;
	}
	forget_slot(mirror, task->slot);
	task_commit(mirror, call_end);
}

static void drain_again(struct mirror *mirror)
{
	task_drain(mirror, detach);
}

static void drain_unless_unrecorded(struct mirror *mirror)
{
	if (!(mirror_roles(mirror).recorded & SLOT_BIT(mirror->task.slot))) {
		task_drain(mirror, drain_again);
		return;
	}
	call_fail_for_record(mirror);
	call_end(mirror);
}

static void drop_for_removal(struct mirror *mirror)
{
	struct mirror_call *call = mirror->task.call;

	if (member_drop(mirror, call->slot, NULL)) {
		task_commit(mirror, drain_unless_unrecorded);
		return;
	}
	call->result =
		error_set(&call->error, -EBUSY,
			  "%.300s is the only member that has all of the data of %.300s; add "
			  "another, and wait until that is in step",
			  mirror->record.slots[call->slot].name, mirror->bdev.name);
	call_end(mirror);
}

/* After a flush, it will need only what is written from now on. */
void remove_by_call(struct mirror *mirror)
{
	struct mirror_call *call = mirror->task.call;

	mirror->task.slot = call->slot;
	if (!(mirror->record.used & SLOT_BIT(call->slot))) {
		call->result = error_set(&call->error, -ENODEV, "%s has no such member",
					 mirror->bdev.name);
		call_end(mirror);
	} else if (mirror->home.writers & SLOT_BIT(call->slot)) {
		round_start(mirror, drop_for_removal);
	} else {
		drop_for_removal(mirror);
	}
}

/* Joining. */

static void refuse(struct mirror *mirror, int code, const char *why)
{
	struct mirror_task *task = &mirror->task;

	free_buffer(mirror);
	if (!task->call) {
		mirror->members[task->slot].why_dropped = why;
		home_postpone_return(mirror, task->slot);
		return;
	}
	task->call->result =
		error_set(&task->call->error, code, "bdev %.300s cannot join %.300s: %s",
			  task->device->bdev->name, mirror->bdev.name, why);
	task_drain(mirror, drain_again);
}

static void end_call_if_recorded(struct mirror *mirror)
{
	if (!mirror->has_record_failed) {
		call_end(mirror);
		return;
	}
	call_fail_for_record(mirror);
	member_drop(mirror, mirror->task.slot, NULL);
	home_note_drops(mirror);
	task_drain(mirror, drain_again);
}

/*
 * Every write that began without the member has now ended. A pass for other members may have taken
 * it along from the middle of a region, so what that gave it does not count.
 */
static void start_filling(struct mirror *mirror)
{
	regions_clear(&mirror->members[mirror->task.slot].copied);
	home_note_missed_writes(mirror, SLOT_BIT(mirror->task.slot));
	copy_restart(mirror);
	home_publish(mirror);
	log_info("mirror %s: member %s is catching up on %" PRIu64 " MiB", mirror->bdev.name,
		 mirror->task.device->bdev->name,
		 howmany(mirror->info.members[mirror->task.slot].bytes_behind, MIB));
	if (mirror->task.call && mirror->task.has_changed_record)
		task_commit(mirror, end_call_if_recorded);
	else if (mirror->task.call)
		call_end(mirror);
}

static void admit(struct mirror *mirror)
{
	struct mirror_task *task = &mirror->task;
	struct mirror_member *member = &mirror->members[task->slot];
	union mirror_roles old = mirror_roles(mirror), roles;

	free_buffer(mirror);
	record_name_slot(&mirror->record, task->slot, task->device->bdev);
	task->device->slot = task->slot;
	member->joined_at = mirror->home.now;
	if (task->call) {
		task->call->slot = task->slot;
		member->device = task->device;
		member->retry_delay = 0;
	}
	mirror->home.writers |= SLOT_BIT(task->slot);
	do {
		roles = old;
		roles.writers |= SLOT_BIT(task->slot);
	} while (!mirror_change_roles(mirror, &old, roles));
	task_drain(mirror, start_filling);
}

static void end_io(struct bdev_io *io)
{
	struct mirror *mirror = container_of(io, struct mirror, task.io);

	mirror->task.awaited--;
	mirror->home.has_work = true;
}

/* On the device's area, or where that would be. */
static void submit(struct mirror *mirror, enum bdev_operation operation, task_step *next)
{
	struct mirror_task *task = &mirror->task;
	uint64_t size =
		mirror->has_superblock ? AREA_PARTS * part_size(mirror) : mirror->bdev.block_size;

	base_io_prepare(&task->io, task->device->bdev, operation, 0,
			operation == BDEV_FLUSH ? 0 : size, task->buffer);
	task->io.force_unit_access = operation == BDEV_WRITE;
	task->io.done = end_io;
	task->next = next;
	task->awaited = 1;
	bdev_watchdog_submit_own(task->device->watchdog, mirror->home.thread, &task->io);
}

static void admit_as_new(struct mirror *mirror)
{
	struct mirror_task *task = &mirror->task;

	if (mirror->has_superblock && task->io.status) {
		refuse(mirror, -EIO, "it cannot be written");
		return;
	}
	record_assign_slot(&mirror->record, task->slot, task->device->bdev, task->id);
	task->device->next_copy = 0;
	task->has_changed_record = true;
	mirror->commit.have_members_changed = mirror->commit.is_wanted = true;
	admit(mirror);
}

static void overwrite(struct mirror *mirror)
{
	struct mirror_task *task = &mirror->task;

	if (!mirror->has_superblock) {
		admit_as_new(mirror);
		return;
	}
	uuid_generate_random(task->id);
	area_format(task->buffer, part_size(mirror), mirror->record.uuid, task->id);
	submit(mirror, BDEV_WRITE, admit_as_new);
}

static int choose_slot(const struct mirror *mirror, unsigned wish)
{
	unsigned vacant = 0;

	for_each_slot(slot, wish == MIRROR_ANY_SLOT ? ALL_SLOTS : SLOT_BIT(wish))
		if (!mirror->members[slot].device)
			vacant |= SLOT_BIT(slot);
	return vacant ? (int)first_slot(vacant & mirror->record.used ?: vacant) : -1;
}

static void place_stranger(struct mirror *mirror, bool is_blank)
{
	struct mirror_task *task = &mirror->task;

	if (!task->call) {
		if (is_blank || task->device->bdev->retention != BDEV_KEEPS_DATA)
			overwrite(mirror);
		else
			refuse(mirror, -EEXIST, "it has been put to another use");
		return;
	}

	int slot = choose_slot(mirror, task->call->slot);

	if (!(task->call->flags & MIRROR_MAY_OVERWRITE)) {
		refuse(mirror, -EEXIST, "it is not one of the members that are missing");
	} else if (slot < 0) {
		refuse(mirror, -ENOSPC, "there is no room for it; remove a member first");
	} else {
		task->slot = slot;
		overwrite(mirror);
	}
}

static void identify(struct mirror *mirror)
{
	struct mirror_task *task = &mirror->task;
	struct mirror_record *record = &mirror->record;
	struct area area = {0};

	if (task->io.status) {
		refuse(mirror, -EIO, "it cannot be flushed");
		return;
	}
	member_id_of_device(task->device->bdev, task->id);
	if (mirror->has_superblock)
		area_read(&area, task->buffer, part_size(mirror));

	int slot = mirror->has_superblock ? area_find_slot(&area, record)
					  : record_find_slot(record, task->id);

	/* A slot that has another device is that of a member of which this is a copy. */
	if (slot < 0 || mirror->members[slot].device != (task->call ? NULL : task->device)) {
		place_stranger(mirror, area.is_blank);
		return;
	}
	task->slot = slot;
	task->device->next_copy = area.next_copy;
	task->has_changed_record = area_is_rolled_back(&area, record, slot) ||
				   (task->call && task->call->flags & MIRROR_COPIES_ALL);
	if (task->has_changed_record)
		regions_add_range(&record->missed[slot], record_all_regions(record));
	admit(mirror);
}

static void flush_device(struct mirror *mirror)
{
	struct mirror_task *task = &mirror->task;

	/* Without a superblock that block is data, which the copy may well mend. */
	if (task->io.status && !mirror->has_superblock &&
	    (task->io.status & ~NVME_SC_DNR) == NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_READ_ERROR))
		task->io.status = NVME_SC_SUCCESS;
	if (task->io.status)
		refuse(mirror, -EIO, "it cannot be read");
	else if (task->device->bdev->has_write_cache)
		submit(mirror, BDEV_FLUSH, identify);
	else
		identify(mirror);
}

static void read_device(struct mirror *mirror)
{
	struct mirror_task *task = &mirror->task;
	struct error ignored;

	if (!bdev_watchdog_resume(task->device->watchdog)) {
		refuse(mirror, -EBUSY, "it did not answer in time");
		return;
	}
	task->buffer = bdev_dma_alloc(mirror->stack.set, AREA_PARTS * part_size(mirror), &ignored);
	if (!task->buffer) {
		refuse(mirror, -ENOMEM, "the I/O memory for devices' own use is taken");
		return;
	}
	task->device->resets = bdev_count_resets(task->device->bdev);
	submit(mirror, BDEV_READ, flush_device);
}

/* A slot can be given out only once the record has it as stale. */
static void join_if_recorded(struct mirror *mirror)
{
	if (mirror->has_record_failed)
		refuse(mirror, -EIO, "the mirror's record cannot be written");
	else
		read_device(mirror);
}

void join_by_call(struct mirror *mirror)
{
	mirror->task.device = mirror->task.call->device;
	mirror->task.slot = MIRROR_ANY_SLOT;
	if (roles_unrecorded_drops(mirror_roles(mirror)))
		task_commit(mirror, join_if_recorded);
	else
		read_device(mirror);
}

void join_any(struct mirror *mirror)
{
	for_each_slot(slot, ALL_SLOTS & ~(mirror->home.writers | mirror_roles(mirror).recorded)) {
		struct mirror_member *member = &mirror->members[slot];

		if (!member->device)
			continue;
		if (bdev_get_reach(member->device->bdev) != BDEV_REACHABLE) {
			member->retry_at = 0; /* it says itself when it is back */
			continue;
		}
		if (mirror->home.now < member->retry_at)
			continue;
		mirror->task.device = member->device;
		mirror->task.slot = slot;
		task_drain(mirror, read_device);
		return;
	}
}
