/* SPDX-License-Identifier: BSD-3-Clause */
/* What masking, ANA, write protection and sharing have in common. */
#include "nvme/target/access.h"

#include "nvme/bdev/core/kind.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/support/error.h"
#include "nvme/target/access_change.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/target.h"
#include "nvme/target/failover.h"
#include "nvme/target/ordering/write_drain.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int access_check_options(const struct target_subsystem *subsystem,
			 const struct target_namespace_options *options, struct error *error)
{
	const struct bdev *bdev = options->bdev;

	if (options->is_shared && !bdev->is_shared && bdev->kind->why_not_shareable)
		return error_set(error, -EINVAL, "%s: cannot be shared: %s", bdev->name,
				 bdev->kind->why_not_shareable);
	return subsystem->reports_ana ? ana_check_group(subsystem, options->ana_group, error) : 0;
}

static uint32_t choose_group(const struct target_subsystem *subsystem, uint32_t nsid,
			     uint32_t wanted)
{
	if (!subsystem->reports_ana)
		return 0;
	if (wanted)
		return wanted;
	return subsystem->has_default_ana_group ? 1 : MIN(nsid, subsystem->ana_group_count);
}

/* Before the namespace is published. */
void access_admit_namespace(struct namespace_state *state,
			    const struct target_namespace_options *options)
{
	struct target_namespace *namespace = &state->namespace;

	list_init(&namespace->viewers);
	namespace->is_masked = options->is_masked;
	namespace->is_read_only = options->is_read_only || namespace->bdev->is_read_only;
	namespace->is_shared = options->is_shared || namespace->bdev->is_shared;
	namespace->ana_group = choose_group(state->subsystem, namespace->nsid, options->ana_group);
	namespace->is_pending = options->is_pending;
	failover_admit_device(state);
	namespace_set_flag(state, NS_WRITE_PROTECTED, namespace->is_read_only);
}

/*
 * Needs no atomics: no worker reads the device or these fields while the namespace is inaccessible
 * to its controller.
 */
void access_revive_namespace(struct namespace_state *state)
{
	struct target_namespace *namespace = &state->namespace;
	uint32_t old_group = reported_ana_group(namespace);

	namespace->is_read_only |= namespace->bdev->is_read_only;
	namespace_set_flag(state, NS_WRITE_PROTECTED, namespace->is_read_only);
	namespace->is_shared |= namespace->bdev->is_shared;
	failover_admit_device(state);
	namespace->is_pending = false;
	ns_visibility_update_group(namespace, old_group);
	events_note_namespace_changed(state->subsystem, namespace->nsid);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
void target_protect_bdev(struct target *target, struct bdev *bdev)
{
	struct namespace_state *state = namespace_of_bdev(target, bdev);
	const struct bdev_stack *above = bdev_stack_above(bdev);

	bdev->is_read_only = true;
	if (above)
		list_for_each(struct bdev, upper, &above->devices, in_stack)
			target_protect_bdev(target, upper);
	if (!state || state->namespace.is_read_only)
		return;
	state->namespace.is_read_only = true;
	namespace_set_flag(state, NS_WRITE_PROTECTED, true);
	events_note_namespace_changed(state->subsystem, state->namespace.nsid);
}

/* Also safe for a namespace that never got to access_admit_namespace(). */
void access_destroy_namespace(struct namespace_state *state)
{
	if (!state->namespace.is_masked)
		return;
	list_for_each_safe(struct namespace_viewer, viewer, &state->namespace.viewers,
			   in_namespace) {
		nqn_tree_remove(&state->namespace.viewers_by_nqn, viewer->nqn);
		free(viewer);
	}
}

struct target_namespace *access_find_namespace(const struct target_subsystem *subsystem,
					       uint32_t nsid, struct error *error)
{
	struct target_namespace *namespace =
		nsid - 1 < subsystem->max_namespaces ? subsystem->namespaces[nsid - 1] : NULL;

	if (!namespace)
		error_set(error, -ENOENT,
			  "subsystem %s has no namespace %u; nvmf_get_subsystems lists them",
			  subsystem->nqn, nsid);
	return namespace;
}

/*
 * Whether the change forbids this write. A namespace that is being removed matches any ANA group.
 */
static bool forbids(const struct write_drain *drain, const struct target_request *write)
{
	const struct access_scope *scope = &container_of(drain, struct access_change, drain)->scope;
	const struct target_controller *controller = write->queue->controller;
	uint32_t nsid = write->sqe.nsid;
	const struct target_namespace *namespace = queue_find_namespace(write->queue, nsid);

	return (!scope->subsystem || scope->subsystem == controller->subsystem) &&
	       (!scope->host_nqn || strcmp(scope->host_nqn, controller->host->nqn) == 0) &&
	       (!scope->nsid || scope->nsid == nsid) &&
	       (!scope->ana_group || !namespace || scope->ana_group == namespace->ana_group) &&
	       (!scope->port_id || scope->port_id == controller->visibility.port_id) &&
	       !ns_state_is_usable(controller_ns_state(controller, nsid));
}

static void writes_drained(struct write_drain *drain)
{
	struct access_change *change = container_of(drain, struct access_change, drain);

	change->done(change);
}

static void await_writes(struct access_change *change, struct access_scope scope,
			 struct target *target)
{
	change->scope = scope;
	change->drain = (struct write_drain){
		.concerns = forbids,
		.done = writes_drained,
		.home = target->control_mailbox,
	};
	write_drain_start(&change->drain, target);
}

/*
 * Without controllers there is nothing to drain, so a configuration loads with no worker running.
 */
static bool may_have_writes(const struct target_subsystem *subsystem)
{
	return !list_is_empty(&subsystem->controllers) ||
	       !list_is_empty(&subsystem->ended_controllers);
}

void access_change_finish(struct access_change *change, struct access_scope scope, bool may_forbid)
{
	if (may_forbid && may_have_writes(scope.subsystem))
		await_writes(change, scope, scope.subsystem->target);
	else
		change->done(change);
}

void target_set_drained(struct target *target, bool is_drained, struct access_change *change)
{
	bool must_wait = false;

	target->is_drained = is_drained;
	list_for_each(struct target_subsystem, subsystem, &target->subsystems, in_target) {
		ns_visibility_update_paths(subsystem, NULL);
		must_wait |= subsystem->reports_ana && may_have_writes(subsystem);
	}
	if (change && must_wait)
		await_writes(change, (struct access_scope){0}, target);
	else if (change)
		change->done(change);
}

bool target_is_drained(const struct target *target)
{
	return target->is_drained;
}
