/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/access.h"
#include "nvme/target/controller.h"

uint8_t view_state(const struct target_controller *controller, uint32_t nsid)
{
	/* Acquire: a pending namespace gets its device before it becomes usable. */
	return atomic_load_explicit(&controller->view.states[nsid - 1], memory_order_acquire);
}

uint32_t reported_ana_group(const struct target_namespace *namespace)
{
	return namespace->is_pending
		       ? reported_ana_group_count(namespace_state(namespace)->subsystem)
		       : namespace->ana_group;
}

const struct target_namespace *view_find_namespace(const struct target_controller *controller,
						   uint32_t nsid)
{
	const struct target_subsystem *subsystem = controller->subsystem;

	if (nsid - 1 >= subsystem->max_namespaces || view_state(controller, nsid) == VIEW_HIDDEN)
		return NULL;
	return atomic_load_explicit(&subsystem->namespaces[nsid - 1], memory_order_acquire);
}

const struct target_namespace *view_next_namespace(const struct target_controller *controller,
						   uint32_t nsid)
{
	while (nsid < controller->subsystem->highest_nsid) {
		const struct target_namespace *namespace = view_find_namespace(controller, ++nsid);

		if (namespace)
			return namespace;
	}
	return NULL;
}

/* Without DNR, which would keep a host from trying its other paths. */
static nvme_status_t path_refusal(uint8_t state)
{
	switch (state) {
	case NVME_ANA_STATE_INACCESSIBLE:
		return NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE);
	case NVME_ANA_STATE_PERSISTENT_LOSS:
		return NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_PERSISTENT_LOSS);
	case NVME_ANA_STATE_CHANGE:
		return NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_TRANSITION);
	default:
		return NVME_SC_SUCCESS;
	}
}

nvme_status_t view_admin_refusal(const struct target_request *request)
{
	const struct target_controller *controller = request->queue->controller;
	uint32_t nsid = request->sqe.nsid;
	nvme_status_t refusal = NVME_SC_SUCCESS;

	if (nsid != NVME_NSID_ALL)
		return view_find_namespace(controller, nsid)
			       ? path_refusal(view_state(controller, nsid))
			       : refuse_nsid(request);
	for (nsid = 1; nsid <= controller->subsystem->highest_nsid && !refusal; nsid++)
		refusal = path_refusal(view_state(controller, nsid));
	return refusal;
}

nvme_status_t view_io_refusal(const struct target_request *request)
{
	uint8_t state = view_state(request->queue->controller, request->namespace->nsid);

	if (unlikely(!view_state_is_usable(state)))
		return state == VIEW_HIDDEN ? refuse_nsid(request) : path_refusal(state);
	if (request->namespace->is_read_only &&
	    (io_command_effects(request->sqe.opcode) & NVME_CMD_EFFECTS_LBCC))
		return REFUSED(NVME_SC_NS_WRITE_PROTECTED);
	return NVME_SC_SUCCESS;
}

/* NULL without ANA, or if the listener has been removed. */
static const struct target_listener *path_of(const struct target_controller *controller)
{
	if (!controller->subsystem->reports_ana)
		return NULL;
	/* One that has ended may have nothing left but I/O queues with writes in a backend. */
	return subsystem_listener_for(
		controller->subsystem,
		controller->admin_queue
			?: list_first(&controller->io_queues, struct target_queue, in_controller));
}

static uint8_t state_on_path(const struct target_listener *path,
			     const struct target_namespace *namespace)
{
	if (namespace->is_pending)
		return NVME_ANA_STATE_INACCESSIBLE;
	if (!namespace->ana_group)
		return NVME_ANA_STATE_OPTIMIZED;
	return path ? path->ana_states[namespace->ana_group - 1] : NVME_ANA_STATE_INACCESSIBLE;
}

/* Returns whether that was a change. */
static bool set_state(struct target_controller *controller,
		      const struct target_namespace *namespace, uint8_t state)
{
	if (view_state(controller, namespace->nsid) == state)
		return false;
	atomic_store_explicit(&controller->view.states[namespace->nsid - 1], state,
			      memory_order_release);
	return true;
}

/* After `change_count` has been raised. */
static void note_group_changed(struct controller_view *view, uint32_t group)
{
	if (group)
		view->group_changed_at[group - 1] = view->change_count;
}

bool view_create(struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;
	const struct target_listener *path = path_of(controller);
	struct controller_view *view = &controller->view;

	view->states = calloc(MAX(subsystem->max_namespaces, 1), sizeof(*view->states));
	view->aborts = calloc(MAX(subsystem->max_namespaces, 1), sizeof(*view->aborts));
	view->group_changed_at =
		calloc(MAX(reported_ana_group_count(subsystem), 1), sizeof(uint64_t));
	if (!view->states || !view->aborts || !view->group_changed_at) {
		view_destroy(controller);
		return false;
	}
	view->port_id = path ? path->port_id : 0;
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		if (namespace_is_visible_to(each, controller->host->nqn))
			set_state(controller, each, state_on_path(path, each));
	}
	return true;
}

void view_destroy(struct target_controller *controller)
{
	free(controller->view.states);
	free(controller->view.aborts);
	free(controller->view.group_changed_at);
}

void view_catch_up(struct target_controller *controller)
{
	if (controller->view.log_is_stale)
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
	if (visible == (view_state(controller, namespace->nsid) != VIEW_HIDDEN))
		return false;
	set_state(controller, namespace,
		  visible ? state_on_path(path_of(controller), namespace) : VIEW_HIDDEN);
	controller->view.change_count++;
	note_group_changed(&controller->view, reported_ana_group(namespace));
	/* Linux takes a new namespace's state from the log that it last read, if its group is
	 * there. */
	if (visible)
		view_catch_up(controller);
	return true;
}

void view_update_visibility(struct target_controller *controller,
			    const struct target_namespace *namespace, bool tells_host)
{
	bool is_unmasked = namespace_is_visible_to(namespace, controller->host->nqn);
	bool is_stale = is_unmasked && !stale_nsids_admit(controller, namespace);

	/* A stale NSID does not change, but the host must scan to get any further with it. */
	if ((show_or_hide(controller, namespace, is_unmasked && !is_stale) || is_stale) &&
	    tells_host)
		events_note_namespace_changed_for(controller, namespace->nsid);
}

static void apply_visibility(struct target_controller *controller, const struct update *update)
{
	view_update_visibility(controller, update->namespace, true);
}

void views_update_visibility(const struct target_namespace *namespace)
{
	update_all(namespace_state(namespace)->subsystem,
		   &(struct update){apply_visibility, .namespace = namespace});
}

static void apply_withdrawal(struct target_controller *controller, const struct update *update)
{
	if (show_or_hide(controller, update->namespace, false))
		events_note_namespace_changed_for(controller, update->namespace->nsid);
}

void views_withdraw_namespace(const struct target_namespace *namespace)
{
	update_all(namespace_state(namespace)->subsystem,
		   &(struct update){apply_withdrawal, .namespace = namespace});
}

static void apply_group(struct target_controller *controller, const struct update *update)
{
	const struct target_namespace *namespace = update->namespace;

	if (view_state(controller, namespace->nsid) == VIEW_HIDDEN)
		return;
	set_state(controller, namespace, state_on_path(path_of(controller), namespace));
	controller->view.change_count++;
	note_group_changed(&controller->view, update->old_group);
	note_group_changed(&controller->view, reported_ana_group(namespace));
	controller->view.log_is_stale = controller->view.has_read_log;
	events_raise(controller, EVENT_ANA_CHANGED);
}

void views_update_group(const struct target_namespace *namespace, uint32_t old_group)
{
	update_all(namespace_state(namespace)->subsystem,
		   &(struct update){apply_group, .namespace = namespace, .old_group = old_group});
}

static void apply_path(struct target_controller *controller, const struct update *update)
{
	const struct target_listener *path = path_of(controller);
	struct controller_view *view = &controller->view;
	bool changed = false;

	if (path)
		view->port_id = path->port_id;
	for (const struct target_namespace *each = view_next_namespace(controller, 0); each;
	     each = view_next_namespace(controller, each->nsid)) {
		if (!set_state(controller, each, state_on_path(path, each)))
			continue;
		view->change_count += !changed;
		changed = true;
		note_group_changed(view, reported_ana_group(each));
	}
	if (changed || path == update->listener)
		view->log_is_stale = view->has_read_log;
	if (changed)
		events_raise(controller, EVENT_ANA_CHANGED);
}

void views_update_paths(struct target_subsystem *subsystem, const struct target_listener *changed)
{
	if (subsystem->reports_ana)
		update_all(subsystem, &(struct update){apply_path, .listener = changed});
}
