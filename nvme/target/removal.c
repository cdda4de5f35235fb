/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Cuts hosts off from a subsystem, and deletes subsystems.
 *
 * A removal disconnects the queues that it concerns, and waits until they have drained. It does not
 * wait for their connections to close, which is up to the host: a controller that lingers keeps a
 * reference to the memory of its subsystem.
 *
 * A subsystem loses its namespaces only after that. Otherwise a host would see its I/O fail for
 * good, where it should lose a path and try another.
 */
#include "nvme/target/removal.h"

#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/listener.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/secure_channel.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/fabrics/controller.h"
#include "nvme/target/records/subsystem_records.h"
#include "nvme/target/target.h"

#include <string.h>

static bool is_unauthorized(const struct target_queue *queue)
{
	const struct target_subsystem *subsystem = queue->controller->subsystem;

	return !subsystem_allows_host(subsystem, queue->host->nqn, queue) ||
	       secure_channel_refusal(subsystem, queue->host->nqn, queue) ||
	       (!queue->authentication.has_succeeded && !queue->authentication.is_required &&
		host_must_authenticate(subsystem, queue->host->nqn));
}

static bool concerns(const struct target_removal *removal, const struct target_queue *queue)
{
	if (removal->concerns_unauthorized)
		return is_unauthorized(queue);
	if (removal->host_nqn)
		return strcmp(queue->host->nqn, removal->host_nqn) == 0;
	if (!removal->address)
		return true;
	/* A wildcard may take the queue over, unless it asks for TLS that the queue lacks. */
	return address_serves(removal->address, queue) &&
	       (!subsystem_listens_for(removal->subsystem, queue) ||
		secure_channel_refusal(removal->subsystem, queue->host->nqn, queue));
}

static void disconnect_concerned(const struct target_removal *removal,
				 struct target_controller *controller)
{
	if (concerns(removal, controller->admin_queue)) {
		controller_disconnect(controller);
		return;
	}
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (concerns(removal, queue))
			controller_end_io_queue(queue);
	}
}

static bool waits_for_any_of(const struct target_removal *removal, const struct list *controllers)
{
	list_for_each(struct target_controller, controller, controllers, in_subsystem) {
		list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
			if (!queue->attached && !atomic_load(&queue->is_drained) &&
			    concerns(removal, queue))
				return true;
		}
	}
	return false;
}

static void report_done(struct message *message)
{
	struct target_removal *removal = container_of(message, struct target_removal, message);

	subsystem_drop_reference(removal->subsystem);
	removal->done(removal);
}

void removal_note_namespace_gone(struct target_subsystem *subsystem)
{
	struct target_removal *deletion = subsystem->deletion;

	if (!deletion || !list_is_empty(&subsystem->leaving_namespaces))
		return;
	mailbox_post(subsystem->target->control_mailbox, &deletion->message, report_done);
	subsystem->records->is_in_use = false;
	subsystem_records_prune(subsystem->records);
	subsystem->records = NULL;
	subsystem_destroy(subsystem);
}

static void remove_namespaces(struct message *message)
{
	struct target_removal *deletion = container_of(message, struct target_removal, message);
	struct target_subsystem *subsystem = deletion->subsystem;

	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		namespace_start_removal(namespace_state(each), NULL);
	subsystem->deletion = deletion;
	removal_note_namespace_gone(subsystem);
}

/* Runs when a queue is detached, as most have drained by then, and at each tick for the rest. */
void removals_advance(struct target *target)
{
	list_for_each_safe(struct target_removal, removal, &target->removals, in_target) {
		bool is_deletion =
			!removal->host_nqn && !removal->address && !removal->concerns_unauthorized;
		bool waits = waits_for_any_of(removal, &removal->subsystem->controllers) ||
			     waits_for_any_of(removal, &removal->subsystem->ended_controllers);

		removal->timed_out =
			waits && !is_deletion && removal->timeout &&
			target_heard_until(target) > removal->started_at + removal->timeout;
		if (waits && !removal->timed_out)
			continue;
		list_remove(&removal->in_target);
		mailbox_post(target->control_mailbox, &removal->message,
			     is_deletion ? remove_namespaces : report_done);
	}
}

static void start(struct target_removal *removal, struct target_subsystem *subsystem)
{
	struct target *target = subsystem->target;

	removal->subsystem = subsystem;
	removal->started_at = target->now;
	subsystem->references++;
	list_for_each_safe(struct target_controller, controller, &subsystem->controllers,
			   in_subsystem)
		disconnect_concerned(removal, controller);
	list_append(&target->removals, &removal->in_target);
	removals_advance(target);
}

void removal_cut_off(struct target_removal *removal, struct target_subsystem *subsystem,
		     const char *host_nqn, const struct target_address *address)
{
	removal->host_nqn = host_nqn;
	removal->address = address;
	removal->concerns_unauthorized = false;
	start(removal, subsystem);
}

static bool any_is_unauthorized(const struct list *controllers)
{
	list_for_each(struct target_controller, controller, controllers, in_subsystem) {
		if (!controller->ended && is_unauthorized(controller->admin_queue))
			return true;
		list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
			if (is_unauthorized(queue))
				return true;
		}
	}
	return false;
}

bool target_enforce_access(struct target_subsystem *subsystem, struct target_removal *removal)
{
	if (!any_is_unauthorized(&subsystem->controllers) &&
	    !any_is_unauthorized(&subsystem->ended_controllers))
		return false;
	removal->host_nqn = NULL;
	removal->address = NULL;
	removal->concerns_unauthorized = true;
	start(removal, subsystem);
	return true;
}

void target_delete_subsystem(struct target_subsystem *subsystem, struct target_removal *removal)
{
	subsystem->is_leaving = true;
	if (subsystem->listener_count)
		discovery_note_change(subsystem, NULL);
	listeners_destroy(subsystem);
	removal_cut_off(removal, subsystem, NULL, NULL);
}

int target_subsystem_remove_listener(struct target_subsystem *subsystem,
				     const struct target_address *address,
				     struct target_removal *removal, struct error *error)
{
	struct target_listener *listener = subsystem_find_listener(subsystem, address, error);

	if (!listener)
		return error->code;
	listener_destroy(subsystem, listener);
	discovery_note_change(subsystem, NULL);
	removal_cut_off(removal, subsystem, NULL, address);
	ns_visibility_update_paths(subsystem, NULL); /* a wildcard may have taken over */
	return 0;
}
