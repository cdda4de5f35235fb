/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A change is applied in memory together with the appending of its record, so that a checkpoint has
 * both or neither. If the record does not become durable, the change is undone. What cannot be
 * undone, the sweep that moves and releases clusters, comes afterwards.
 *
 * A pause ends as soon as the record is appended: any write after it needs a later record.
 */
#include "nvme/bdev/volume/change.h"

#include <errno.h>

struct change_progress {
	const struct volume_change *change;
	struct volume *subject; /* the source, or else the volume */
	struct disk_volume before;
	uint64_t settling_goal;
	struct map_sweep sweep; /* that must follow */
	bool is_applied;
	int result;
};

static struct home_call *call_of(struct store_waiter *waiter)
{
	return container_of(waiter, struct home_call, waiter);
}

static struct store_waiter *then(struct store_waiter *waiter,
				 void (*resume)(struct store_waiter *waiter))
{
	waiter->resume = resume;
	return waiter;
}

static void undo(struct change_progress *progress)
{
	const struct volume_change *change = progress->change;

	if (change->type == RECORD_DELETE)
		catalog_put_back(&progress->sweep);
	progress->sweep = (struct map_sweep){0};
	if (change->type == RECORD_CREATE || change->type == RECORD_SNAPSHOT)
		progress->sweep = catalog_remove(change->volume);
	if (change->type == RECORD_UPDATE || change->type == RECORD_SNAPSHOT)
		catalog_update(progress->subject, &progress->before);
}

static void end_change(struct store_waiter *waiter)
{
	struct home_call *call = call_of(waiter);
	struct change_progress *progress = call->argument;

	if (waiter->status) {
		progress->result = -EIO;
		undo(progress);
	}
	call->store->has_change_in_doubt = false;
	journal_vouch_soon(call->store);
	home_call_end(call, progress->result);
}

static void await_flush(struct store_waiter *waiter)
{
	if (waiter->status)
		end_change(waiter);
	else
		journal_await_flush(call_of(waiter)->store, then(waiter, end_change));
}

static void await_record(struct store_waiter *waiter)
{
	struct home_call *call = call_of(waiter);
	const struct change_progress *progress = call->argument;

	if (progress->is_applied)
		journal_await_write(call->store, then(waiter, await_flush));
	else
		home_call_end(call, progress->result);
}

static void end_pause(struct store_waiter *waiter, int result)
{
	struct home_call *call = call_of(waiter);
	struct change_progress *progress = call->argument;

	progress->result = result;
	progress->subject->flushes_first = false;
	if (progress->subject->gate == GATE_PAUSED)
		progress->subject->gate = GATE_OPEN;
	if (progress->change->pauses)
		drain_start(call->store, DRAIN_FOR_CALL, NULL, then(waiter, await_record));
	else
		await_record(waiter);
}

static bool has_space_for(const struct volume *volume, const struct disk_volume *next)
{
	const struct space *space = &volume->store->space;

	if (next->flags & DISK_VOLUME_THICK &&
	    !space_can_guarantee(space, &volume->map, clusters_for(next->size)))
		return false;
	/* What the old parent has cleared, the volume must now record too. */
	return !next->parent || next->parent == volume->disk.parent ||
	       space->extras + volume->map.parent->extras <= space->max_extras;
}

static int apply(struct change_progress *progress)
{
	const struct volume_change *change = progress->change;
	struct volume *volume = change->volume;

	switch (change->type) {
	case RECORD_CREATE:
		return has_space_for(volume, &volume->disk) ? catalog_add(volume) : -ENOSPC;
	case RECORD_SNAPSHOT:
		return catalog_add_snapshot(volume, change->source);
	case RECORD_UPDATE:
		if (!has_space_for(volume, &change->next))
			return -ENOSPC;
		catalog_update(volume, &change->next);
		progress->sweep.child = volume->map.former_parent ? &volume->map : NULL;
		return 0;
	default:
		progress->sweep = catalog_remove(volume);
		return 0;
	}
}

static void apply_and_append(struct store_waiter *waiter)
{
	struct volume_store *store = call_of(waiter)->store;
	struct change_progress *progress = call_of(waiter)->argument;
	const struct volume_change *change = progress->change;

	if (waiter->status) {
		end_pause(waiter, -EIO);
		return;
	}
	if (!journal_make_room(store, sizeof(struct disk_change))) {
		home_wait(store, &store->journal.awaiting_room, then(waiter, apply_and_append));
		return;
	}

	int result = apply(progress);

	if (result == 0) {
		struct disk_change record = {{change->type, .volume = progress->subject->disk.id},
					     change->volume->disk};

		journal_append(store, &record, sizeof(record));
		progress->is_applied = store->has_change_in_doubt = true;
		store->checkpoint.must_restart |= !store->checkpoint.is_encoded;
	}
	end_pause(waiter, result);
}

/* Unsettled data is known by its volume, so none may pass to a snapshot or outlive the volume. */
static void settle_and_pause(struct store_waiter *waiter)
{
	struct volume_store *store = call_of(waiter)->store;
	struct change_progress *progress = call_of(waiter)->argument;

	if (!waiter->status && store->journal.settled < progress->settling_goal) {
		journal_await_settling(store, then(waiter, settle_and_pause));
	} else if (!waiter->status && progress->change->pauses) {
		progress->subject->gate = GATE_PAUSED;
		drain_start(store, DRAIN_FOR_CALL, progress->subject,
			    then(waiter, apply_and_append));
	} else {
		apply_and_append(waiter);
	}
}

static void start_change(struct home_call *call)
{
	struct change_progress *progress = call->argument;

	if (progress->change->pauses || progress->change->type == RECORD_DELETE) {
		progress->subject->flushes_first = true;
		progress->settling_goal = journal_settling_goal(call->store);
	}
	settle_and_pause(&call->waiter);
}

static void end_sweep(struct store_waiter *waiter)
{
	home_call_end(call_of(waiter), 0);
}

/* The last visit outlasts any worker's look at a leaf that is about to be freed. */
static void sweep_on(struct store_waiter *waiter)
{
	struct home_call *call = call_of(waiter);

	if (space_sweep(call->store, call->argument))
		drain_start(call->store, DRAIN_FOR_CALL, NULL, then(waiter, end_sweep));
	else
		home_wake(call->store, then(waiter, sweep_on), NVME_SC_SUCCESS);
}

static void start_sweep(struct home_call *call)
{
	const struct map_sweep *sweep = call->argument;

	if (sweep->deleted)
		space_guarantee(&call->store->space, sweep->deleted, 0);
	sweep_on(&call->waiter);
}

static int describe_failure(const struct volume_change *change, int result, struct error *error)
{
	struct volume_store *store = change->volume->store;

	if (result == -ENOSPC)
		return error_set(
			error, result,
			"volume %s: store %s has only %zu MiB free; make it thin or smaller, "
			"delete something, or grow the store",
			change->volume->disk.name, store->label,
			(size_t)cluster_offset(space_available(&store->space)) / MIB);
	if (result == -ENOMEM)
		return error_set(error, result, "volume %s: out of memory",
				 change->volume->disk.name);
	return store_describe_failure(store, error);
}

int volume_change_make(const struct volume_change *change, struct error *error)
{
	struct volume_store *store = change->volume->store;
	struct volume *subject = change->source ?: change->volume;
	struct change_progress progress = {change, subject, .before = subject->disk};
	bool creates = change->type == RECORD_CREATE || change->type == RECORD_SNAPSHOT;
	int result = home_call(store, start_change, &progress);

	if (result < 0)
		describe_failure(change, result, error);
	if (progress.sweep.deleted || progress.sweep.child)
		home_call(store, start_sweep, &progress.sweep);
	if (progress.sweep.deleted || (creates && result < 0))
		catalog_free_volume(change->volume);
	else if (creates)
		catalog_publish(change->volume);
	return result;
}
