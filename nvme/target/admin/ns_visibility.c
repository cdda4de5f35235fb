/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/admin/ns_visibility.h"

#include "nvme/target/admin/stale_nsids.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/listener.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#include <stdlib.h>

/*
 * The listener whose ANA states apply to the controller. NULL without ANA, or if it has been
 * removed.
 */
static const struct target_listener *path_of(const struct target_controller *controller)
{
	if (!controller->subsystem->reports_ana)
		return NULL;
	/* A controller that has ended may have lost its admin queue and still have I/O queues. */
	return subsystem_listener_for(
		controller->subsystem,
		controller->admin_queue
			?: list_first(&controller->io_queues, struct target_queue, in_controller));
}

static uint8_t state_on_path(const struct target_listener *path,
			     const struct target_namespace *namespace)
{
	if (namespace_lacks_device(namespace))
		return NVME_ANA_STATE_INACCESSIBLE;
	if (namespace_state(namespace)->subsystem->forced_ana_state)
		return namespace_state(namespace)->subsystem->forced_ana_state;
	if (!namespace->ana_group)
		return NVME_ANA_STATE_OPTIMIZED;
	if (!path || namespace_state(namespace)->subsystem->target->is_drained)
		return NVME_ANA_STATE_INACCESSIBLE;
	return path->ana_states[namespace->ana_group - 1];
}

/* Returns whether that was a change. */
static bool set_state(struct target_controller *controller,
		      const struct target_namespace *namespace, uint8_t state)
{
	if (controller_ns_state(controller, namespace->nsid) == state)
		return false;
	atomic_store_explicit(&controller->visibility.states[namespace->nsid - 1], state,
			      memory_order_release);
	return true;
}

/* The caller has raised `change_count`. */
static void note_group_changed(struct ns_visibility *visibility, uint32_t group)
{
	if (group)
		visibility->group_changed_at[group - 1] = visibility->change_count;
}

bool ns_visibility_create(struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;
	const struct target_listener *path = path_of(controller);
	struct ns_visibility *visibility = &controller->visibility;

	visibility->states = calloc(MAX(subsystem->max_namespaces, 1), sizeof(*visibility->states));
	visibility->aborts = calloc(MAX(subsystem->max_namespaces, 1), sizeof(*visibility->aborts));
	visibility->group_changed_at =
		calloc(MAX(reported_ana_group_count(subsystem), 1), sizeof(uint64_t));
	if (!visibility->states || !visibility->aborts || !visibility->group_changed_at) {
		ns_visibility_destroy(controller);
		return false;
	}
	visibility->port_id = path ? path->port_id : 0;
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		if (namespace_is_visible_to(each, controller->host->nqn))
			set_state(controller, each, state_on_path(path, each));
	}
	return true;
}

void ns_visibility_destroy(struct target_controller *controller)
{
	free(controller->visibility.states);
	free(controller->visibility.aborts);
	free(controller->visibility.group_changed_at);
}

void ana_raise_missed_event(struct target_controller *controller)
{
	if (controller->visibility.log_is_stale)
		events_raise(controller, EVENT_ANA_CHANGED);
}

struct update {
	void (*apply)(struct target_controller *controller, const struct update *update);
	const struct target_namespace *namespace;
	const struct target_listener *listener;
	uint32_t old_group;
};

/* Ended controllers too: their writes may still be in a backend, or on their way to one. */
static void update_all(struct target_subsystem *subsystem, const struct update *update)
{
	list_for_each(struct target_controller, controller, &subsystem->ended_controllers,
		      in_subsystem)
		update->apply(controller, update);
	list_for_each_safe(struct target_controller, controller, &subsystem->controllers,
			   in_subsystem)
		update->apply(controller, update);
}

/* Returns whether that was a change. */
static bool show_or_hide(struct target_controller *controller,
			 const struct target_namespace *namespace, bool visible)
{
	if (visible == (controller_ns_state(controller, namespace->nsid) != NS_HIDDEN))
		return false;
	set_state(controller, namespace,
		  visible ? state_on_path(path_of(controller), namespace) : NS_HIDDEN);
	controller->visibility.change_count++;
	note_group_changed(&controller->visibility, reported_ana_group(namespace));
	/*
	 * Linux takes a new namespace's ANA state from the log that it last read, so it must read
	 * that log again if it has changed.
	 */
	if (visible)
		ana_raise_missed_event(controller);
	return true;
}

void ns_visibility_update_one(struct target_controller *controller,
			      const struct target_namespace *namespace, bool tells_host)
{
	bool is_unmasked = namespace_is_visible_to(namespace, controller->host->nqn);
	bool is_stale = is_unmasked && !stale_nsids_admit(controller, namespace);

	/* A stale NSID stays hidden, but the host must rescan to get any further with it. */
	if ((show_or_hide(controller, namespace, is_unmasked && !is_stale) || is_stale) &&
	    tells_host)
		events_note_namespace_changed_for(controller, namespace->nsid);
}

static void apply_visibility(struct target_controller *controller, const struct update *update)
{
	ns_visibility_update_one(controller, update->namespace, true);
}

void ns_visibility_update(const struct target_namespace *namespace)
{
	update_all(namespace_state(namespace)->subsystem,
		   &(struct update){apply_visibility, .namespace = namespace});
}

static void apply_withdrawal(struct target_controller *controller, const struct update *update)
{
	if (show_or_hide(controller, update->namespace, false))
		events_note_namespace_changed_for(controller, update->namespace->nsid);
}

void ns_visibility_withdraw(const struct target_namespace *namespace)
{
	update_all(namespace_state(namespace)->subsystem,
		   &(struct update){apply_withdrawal, .namespace = namespace});
}

static void apply_group(struct target_controller *controller, const struct update *update)
{
	const struct target_namespace *namespace = update->namespace;

	if (controller_ns_state(controller, namespace->nsid) == NS_HIDDEN)
		return;
	set_state(controller, namespace, state_on_path(path_of(controller), namespace));
	controller->visibility.change_count++;
	note_group_changed(&controller->visibility, update->old_group);
	note_group_changed(&controller->visibility, reported_ana_group(namespace));
	controller->visibility.log_is_stale = controller->visibility.has_read_log;
	controller->visibility.has_unread_state = true;
	events_raise(controller, EVENT_ANA_CHANGED);
}

void ns_visibility_update_group(const struct target_namespace *namespace, uint32_t old_group)
{
	update_all(namespace_state(namespace)->subsystem,
		   &(struct update){apply_group, .namespace = namespace, .old_group = old_group});
}

static void apply_path(struct target_controller *controller, const struct update *update)
{
	const struct target_listener *path = path_of(controller);
	struct ns_visibility *visibility = &controller->visibility;
	bool changed = false;

	if (path)
		visibility->port_id = path->port_id;
	for (const struct target_namespace *each = controller_next_namespace(controller, 0); each;
	     each = controller_next_namespace(controller, each->nsid)) {
		if (!set_state(controller, each, state_on_path(path, each)))
			continue;
		visibility->change_count += !changed;
		changed = true;
		note_group_changed(visibility, reported_ana_group(each));
	}
	if (changed || path == update->listener)
		visibility->log_is_stale = visibility->has_read_log;
	visibility->has_unread_state |= changed;
	if (changed)
		events_raise(controller, EVENT_ANA_CHANGED);
}

void ns_visibility_update_paths(struct target_subsystem *subsystem,
				const struct target_listener *changed)
{
	if (!subsystem->is_discovery)
		update_all(subsystem, &(struct update){apply_path, .listener = changed});
}
