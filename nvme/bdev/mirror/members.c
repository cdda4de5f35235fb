/* SPDX-License-Identifier: BSD-3-Clause */
/* I/O on a mirror's members, and dropping those that fail it. */
#include "nvme/bdev/mirror/engine.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static void note_overdue(void *owner)
{
	struct mirror_device *device = owner;
	unsigned slot = device->slot;

	if (slot != MIRROR_ANY_SLOT && mirror_roles(device->mirror).writers & SLOT_BIT(slot))
		member_give_up(device->mirror, slot, "it did not answer in time");
	else
		bdev_watchdog_give_up(device->watchdog);
}

struct mirror_device *device_create(struct mirror *mirror, struct bdev *bdev, bool is_awaited,
				    struct error *error)
{
	struct mirror_device *device = malloc(sizeof(*device));

	if (!device) {
		error_set(error, -ENOMEM, "bdev %s: out of memory", bdev->name);
		return NULL;
	}
	*device = (struct mirror_device){.mirror = mirror,
					 .bdev = bdev,
					 .slot = MIRROR_ANY_SLOT,
					 .can_reset = bdev->kind->count_resets || bdev->stack,
					 .resets = bdev_count_resets(bdev)};
	if (is_awaited)
		return device;
	device->watchdog = bdev_watchdog_create(mirror->stack.set, bdev, mirror->timeout,
						note_overdue, device, error);
	if (device->watchdog)
		return device;
	free(device);
	return NULL;
}

void device_destroy(struct mirror_device *device)
{
	if (device)
		bdev_watchdog_destroy(device->watchdog);
	free(device);
}

int device_check(const struct mirror *mirror, const struct bdev *bdev, bool may_be_read_only,
		 struct error *error)
{
	uint32_t block_size = mirror->bdev.block_size;
	uint64_t needed = mirror->data_offset + mirror->bdev.block_count;

	if (bdev->block_size != block_size)
		return error_set(
			error, -EINVAL,
			"bdev %s has blocks of %u bytes; create it with a block_size of %u",
			bdev->name, bdev->block_size, block_size);
	if (bdev->block_count < needed)
		return error_set(error, -ENOSPC,
				 "bdev %s has %" PRIu64 " bytes; use one of at least %" PRIu64,
				 bdev->name, bdev->block_count * block_size, needed * block_size);
	if (bdev->is_read_only && !may_be_read_only)
		return error_set(error, -EROFS, "bdev %s is read-only; use one that can be written",
				 bdev->name);
	return 0;
}

static enum bdev_reach best_reach(const struct mirror *mirror, unsigned members)
{
	enum bdev_reach best = BDEV_LOST;

	for_each_slot(slot, members) {
		enum bdev_reach reach = bdev_get_reach(mirror->members[slot].device->bdev);

		best = MIN(best, reach);
	}
	return best;
}

void mirror_update_reach(struct mirror *mirror)
{
	enum bdev_reach reach =
		best_reach(mirror, mirror->is_move ? SLOT_BIT(0) : mirror_roles(mirror).current);

	if (reach != mirror->reach && atomic_exchange(&mirror->reach, reach) != reach)
		bdev_report_reach(&mirror->bdev);
}

bool member_drop(struct mirror *mirror, unsigned slot, const char *why)
{
	struct mirror_member *member = &mirror->members[slot];
	union mirror_roles old = mirror_roles(mirror), roles;
	uint8_t others = ~SLOT_BIT(slot);

	do {
		if (!(old.writers & SLOT_BIT(slot)))
			return true;
		if (!(old.current & others) || (mirror->is_move && slot == 0))
			return false;
		roles = old;
		roles.writers &= others;
		roles.flushers &= others;
		roles.current &= others;
		roles.readers &= others;
		member->why_dropped = why;
	} while (!mirror_change_roles(mirror, &old, roles));
	if (why) {
		member->drops++;
		bdev_watchdog_give_up(member->device->watchdog);
	}
	mirror_kick(mirror);
	return true;
}

static bool can_do_without(const struct mirror *mirror, unsigned slot)
{
	unsigned current = mirror_roles(mirror).current;

	if (mirror->is_move)
		return slot != 0;
	return !(current & SLOT_BIT(slot)) ||
	       best_reach(mirror, current & ~SLOT_BIT(slot)) == BDEV_REACHABLE;
}

/* When all are out of reach, nobody knows which will return. */
void member_give_up(struct mirror *mirror, unsigned slot, const char *why)
{
	if (can_do_without(mirror, slot))
		member_drop(mirror, slot, why);
}

/* The member stays though it has lost a write, so the others must come to match it. */
static void keep_only(struct mirror *mirror, unsigned slot)
{
	for_each_slot(other, mirror_roles(mirror).writers & ~SLOT_BIT(slot))
		member_drop(mirror, other, "the member that it must match lost a write");
	mirror_update_reach(mirror);
}

bool member_note_reset(struct mirror *mirror, unsigned slot)
{
	struct mirror_device *device = mirror->members[slot].device;
	uint64_t resets = bdev_count_resets(device->bdev);

	if (can_do_without(mirror, slot) &&
	    member_drop(mirror, slot, "it was reset, and may have lost its write cache"))
		return true;
	keep_only(mirror, slot);
	mirror->resets++;
	device->resets = resets;
	return false;
}

static void note_failure(struct mirror_fan *fan, unsigned slot, const struct bdev_io *io)
{
	struct mirror *mirror = fan->mirror;
	bool is_read = io->operation == BDEV_READ;

	fan->failed |= SLOT_BIT(slot);
	fan->has_lost_buffer |= io->status == BDEV_SC_BUFFER_LOST;
	if (io->operation == BDEV_SEEK_DATA)
		return;
	if (is_read) {
		fan->status = io->status;
		if (io->status != BDEV_SC_GIVEN_UP && io->status != BDEV_SC_BUFFER_LOST)
			mirror->members[slot].read_errors++;
		mirror_update_reach(mirror);
	} else if (!member_drop(mirror, slot,
				io->operation == BDEV_FLUSH ? "a flush failed"
							    : "a write failed")) {
		fan->status = io->status;
		keep_only(mirror, slot);
	}
}

static void end_leg(struct bdev_io *io)
{
	struct fan_leg *leg = container_of(io, struct fan_leg, io);
	struct mirror_fan *fan = leg->fan;
	unsigned slot = leg - fan->legs;

	if (unlikely(device_was_reset(fan->mirror->members[slot].device)) &&
	    member_note_reset(fan->mirror, slot) && !io->status)
		io->status = BDEV_SC_GIVEN_UP;
	if (unlikely(io->status))
		note_failure(fan, slot, io);
	if (--fan->pending == 0)
		fan->done(fan);
}

static void submit_leg(struct mirror_device *device, struct bdev_thread *thread, struct bdev_io *io,
		       enum buffer_owner owner)
{
	if (!device->watchdog)
		bdev_submit(thread, device->bdev, io);
	else if (likely(owner == BUFFER_OF_CALLER))
		bdev_watchdog_submit(device->watchdog, thread, io);
	else if (owner == BUFFER_OF_COPY)
		bdev_watchdog_submit_own(device->watchdog, thread, io);
	else
		bdev_watchdog_submit_copy(device->watchdog, thread, io);
}

void fan_submit(struct mirror_fan *fan, unsigned targets, const struct fan_request *request)
{
	fan->targets = targets;
	fan->failed = 0;
	fan->has_lost_buffer = false;
	fan->status = NVME_SC_SUCCESS;
	fan->pending = 1;
	for_each_slot(slot, targets) {
		struct fan_leg *leg = &fan->legs[slot];

		leg->fan = fan;
		leg->io.operation = request->operation;
		leg->io.force_unit_access = request->force_unit_access;
		leg->io.may_deallocate = request->may_deallocate;
		leg->io.first_block = request->first_block;
		if (unlikely(request->shifted & SLOT_BIT(slot)))
			leg->io.first_block += request->block_count;
		leg->io.block_count = request->block_count;
		leg->io.buffer = request->buffer;
		leg->io.done = end_leg;
		leg->io.recheck = fan->recheck;
		fan->pending++;
		submit_leg(fan->mirror->members[slot].device, fan->thread, &leg->io,
			   request->owner);
	}
	if (--fan->pending == 0)
		fan->done(fan);
}

unsigned members_with_cache(const struct mirror *mirror, unsigned members)
{
	for_each_slot(slot, members)
		if (!mirror->members[slot].device->bdev->has_write_cache)
			members &= ~SLOT_BIT(slot);
	return members;
}

enum bdev_reach mirror_get_reach(const struct bdev *bdev)
{
	return container_of(bdev, struct mirror, bdev)->reach;
}

uint64_t mirror_count_resets(const struct bdev *bdev)
{
	return container_of(bdev, struct mirror, bdev)->resets;
}

bool mirror_is_current(const struct mirror *mirror, unsigned slot)
{
	return mirror_roles(mirror).current & SLOT_BIT(slot);
}
