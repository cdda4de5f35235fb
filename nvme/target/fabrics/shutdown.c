/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A completed shutdown tells a host that none of its commands can still take effect, and that the
 * power may go. So it waits for the controller's writes, and then for a flush of each namespace
 * that the host may have written, however long those take. It waits for no read, and for no flush
 * of the other namespaces, so a device that hangs holds up only those who have data in it.
 *
 * The flushes run side by side, and belong to their namespaces. Each has one at a time, which
 * serves all the shutdowns that had asked when it began. Shutdowns are numbered for that.
 */
#include "nvme/target/fabrics/shutdown.h"

#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/ordering/write_hold.h"
#include "nvme/target/records/known_hosts.h"

static const struct target_thread *flushing_worker(const struct namespace_state *state)
{
	const struct target *target = state->subsystem->target;

	return &target->workers[state->namespace.nsid % target->worker_count];
}

static bool is_visible(const struct target_controller *controller, uint32_t nsid)
{
	return controller_ns_state(controller, nsid) != NS_HIDDEN;
}

static bool may_have_written(const struct target_controller *controller, uint32_t nsid)
{
	return controller->host->has_written[nsid - 1] ||
	       (controller->host->may_have_written_before && is_visible(controller, nsid));
}

/* Of those numbered above `after` and up to `last`, the ones that depend on the namespace. */
static void fail_shutdowns(const struct namespace_state *state, uint64_t after, uint64_t last)
{
	list_for_each(struct target_controller, controller, &state->subsystem->controllers,
		      in_subsystem) {
		if (controller->shutdown_status == NVME_CSTS_SHST_OCCUR &&
		    controller->shutdown_number > after && controller->shutdown_number <= last &&
		    may_have_written(controller, state->namespace.nsid))
			controller->shutdown_has_failed = controller->fatal = true;
	}
}

static void start_flush(struct namespace_state *state);

static void flush_returned(struct message *message)
{
	struct namespace_state *state =
		container_of(message, struct namespace_state, flush.message);
	struct namespace_flush *flush = &state->flush;

	state->subsystem->target->flush_count--;
	if (flush->io.status) {
		log_error("%s: flushing %s for a shutdown failed with status %#x; check the device",
			  state->subsystem->nqn, state->namespace.bdev->name, flush->io.status);
		fail_shutdowns(state, 0, flush->begun);
	}
	flush->ended = flush->begun;
	if (list_is_linked(&state->in_leaving))
		fail_shutdowns(state, flush->ended, flush->wanted);
	else if (flush->wanted != flush->ended)
		start_flush(state);
}

static void flush_done_on_worker(struct bdev_io *io)
{
	struct namespace_state *state = container_of(io, struct namespace_state, flush.io);

	/* A removal of the namespace reaches the control thread after this message. */
	namespace_put(&state->namespace, flushing_worker(state));
	mailbox_post(state->subsystem->target->control_mailbox, &state->flush.message,
		     flush_returned);
}

static nvme_status_t recheck_flush(const struct bdev_io *io)
{
	return container_of(io, struct namespace_state, flush.io)->namespace.is_failed_over
		       ? NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE)
		       : NVME_SC_SUCCESS;
}

static void flush_on_worker(struct message *message)
{
	struct namespace_state *state =
		container_of(message, struct namespace_state, flush.message);
	const struct target_thread *worker = flushing_worker(state);

	namespace_get(&state->namespace, worker);
	state->flush.io = (struct bdev_io){
		.operation = BDEV_FLUSH, .done = flush_done_on_worker, .recheck = recheck_flush};
	bdev_submit(worker->bdevs, state->namespace.io_bdev, &state->flush.io);
}

static void start_flush(struct namespace_state *state)
{
	state->flush.begun = state->flush.wanted;
	state->subsystem->target->flush_count++;
	mailbox_post(flushing_worker(state)->mailbox, &state->flush.message, flush_on_worker);
}

void shutdown_note_enabled(struct target_controller *controller)
{
	struct target_host *host = controller->host;

	if (!host->was_enabled && controller->known_host)
		host->may_have_written_before =
			controller->has_old_disks ||
			known_host_has_disks_elsewhere(controller->known_host);
	host->was_enabled = true;
}

void shutdown_flush(struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;

	if (controller->shutdown_number)
		return;
	controller->shutdown_number = ++subsystem->target->last_shutdown_number;
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		struct namespace_state *state = namespace_state(each);

		if (each->is_pending || !each->io_bdev->has_write_cache ||
		    !(is_visible(controller, each->nsid) ||
		      may_have_written(controller, each->nsid)))
			continue;
		state->flush.wanted = controller->shutdown_number;
		if (state->flush.begun == state->flush.ended)
			start_flush(state);
	}
}

static bool changes_have_ended(const struct target_controller *controller)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (!atomic_load(&queue->is_drained) && !write_hold_writes_have_ended(queue))
			return false;
	}
	return !controller->reservation_commands;
}

static bool waits_for(const struct target_controller *controller,
		      const struct namespace_state *state)
{
	return state->flush.wanted >= controller->shutdown_number &&
	       state->flush.ended < controller->shutdown_number &&
	       may_have_written(controller, state->namespace.nsid);
}

void shutdown_advance(struct target_controller *controller)
{
	struct target_subsystem *subsystem = controller->subsystem;

	if (controller->shutdown_has_failed || !changes_have_ended(controller))
		return;
	shutdown_flush(controller);
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		if (waits_for(controller, namespace_state(each)))
			return;
	}
	list_for_each(struct namespace_state, state, &subsystem->leaving_namespaces, in_leaving) {
		if (waits_for(controller, state))
			return;
	}
	controller->shutdown_status = NVME_CSTS_SHST_CMPLT;
	/* Not before, since the record is what tells the next shutdown of unflushed writes. */
	known_host_leave(controller, true);
}

bool shutdown_is_flushing(const struct target *target)
{
	return target->flush_count;
}
