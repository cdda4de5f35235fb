/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Linux sends its waiting writes as soon as it has reconnected, and goes on writing until it has
 * acted on what Identify said. So an NSID that has new data is inactive to the controller until:
 *
 *   1. The host has read a list without it. Linux then drops its disk.
 *   2. An event has made it scan again, which it does only once the first scan has ended. It shows
 *      that by reading the log of changed namespaces or the list. The NSID is listed from then on.
 *   3. It has identified the namespace.
 *
 * A RAM disk with a given UUID is new data under the same identifiers. Linux would join it to the
 * old disk for as long as another path has that, so it also waits for the host's other paths.
 */
#include "nvme/target/admin/stale_nsids.h"

#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/tick_wheel.h"
#include "nvme/target/records/known_hosts.h"
#include "nvme/target/records/seen_set.h"

#include <uuid/uuid.h>

/* Linux gives a path up after this long, unless it is told otherwise. */
#define OTHER_PATH_TIMEOUT (600 * SECOND)

static bool is_other_data(const struct seen_namespace *seen, const struct namespace_state *state)
{
	return seen && !data_is_same(&seen->data, &state->data);
}

static bool waits_for_other_path(const struct target_controller *controller,
				 const struct namespace_state *state)
{
	const struct target *target = state->subsystem->target;

	return state->data.instance && controller->known_host &&
	       target->now - MAX(state->added_at, target->started_at) < OTHER_PATH_TIMEOUT &&
	       known_host_has_same_identifiers_elsewhere(controller->known_host, state);
}

static void look_again(struct target_controller *controller)
{
	controller->waits_for_other_path = true;
	controller_tick_soon(controller);
}

static bool note_seen(struct target_controller *controller, const struct namespace_state *state)
{
	struct seen_namespace now = {.nsid = state->namespace.nsid, .data = state->data};

	uuid_copy(now.device, state->namespace.bdev->uuid);
	if (!known_host_note_seen(controller->known_host, &now))
		return false;

	struct seen_namespace *seen = seen_find_or_add(&controller->seen, now.nsid);

	if (seen)
		*seen = now;
	return seen;
}

bool stale_nsids_admit(struct target_controller *controller,
		       const struct target_namespace *namespace)
{
	struct namespace_state *state = namespace_state(namespace);
	const struct seen_namespace *seen = seen_find(&controller->seen, namespace->nsid);

	/*
	 * A controller has no record of its host before it is enabled and after it has ended. Its
	 * queues may still run then, so it must not see other data than it knew.
	 */
	if (!controller->known_host)
		return !is_other_data(seen, state);
	if (is_other_data(seen, state))
		return false;
	if (!seen && waits_for_other_path(controller, state)) {
		look_again(controller);
		return false;
	}
	return note_seen(controller, state);
}

/* The namespace that the controller would see at that NSID, if it did not know other data. */
static struct namespace_state *successor_of(const struct target_controller *controller,
					    const struct seen_namespace *seen)
{
	const struct target_namespace *namespace =
		queue_find_namespace(controller->admin_queue, seen->nsid);

	if (!namespace || !is_other_data(seen, namespace_state(namespace)) ||
	    !namespace_is_visible_to(namespace, controller->host->nqn))
		return NULL;
	return namespace_state(namespace);
}

bool stale_nsid_is_offered(const struct target_controller *controller, uint32_t nsid)
{
	const struct seen_namespace *seen = seen_find(&controller->seen, nsid);
	const struct namespace_state *successor =
		seen && seen->stage == SEEN_RELEASED ? successor_of(controller, seen) : NULL;

	return successor && !waits_for_other_path(controller, successor);
}

/*
 * Notes that the host has dropped its old disk at each NSID above `after` that has reached `stage`.
 * An entry stays only while new data waits at its NSID.
 */
static void release(struct target_controller *controller, uint32_t after, enum seen_stage stage)
{
	struct seen_set *set = &controller->seen;
	uint32_t kept = 0;

	for (uint32_t i = 0; i < set->count; i++) {
		struct seen_namespace *seen = &set->entries[i];

		if (seen->nsid > after && seen->stage >= stage) {
			const struct namespace_state *successor = successor_of(controller, seen);

			known_host_note_released(controller->known_host, seen);
			seen->stage = SEEN_RELEASED;
			if (!successor)
				continue;
			if (waits_for_other_path(controller, successor))
				look_again(controller);
		}
		set->entries[kept++] = *seen;
	}
	set->count = kept;
}

void stale_nsids_before_list(struct target_controller *controller, uint32_t after)
{
	release(controller, after, SEEN_NOTIFIED);
}

void stale_nsids_note_log_read(struct target_controller *controller)
{
	release(controller, 0, SEEN_OMITTED);
}

void stale_nsids_after_list(struct target_controller *controller, uint32_t after, uint32_t last)
{
	bool has_successors = false;

	for (uint32_t i = 0; i < controller->seen.count; i++) {
		struct seen_namespace *seen = &controller->seen.entries[i];

		if (seen->nsid <= after || seen->nsid > last || seen->stage > SEEN_OMITTED ||
		    controller_find_namespace(controller, seen->nsid))
			continue;
		seen->stage = SEEN_OMITTED;
		if (successor_of(controller, seen)) {
			events_add_changed_nsid(controller, seen->nsid);
			has_successors = true;
		}
	}
	if (has_successors)
		events_raise(controller, EVENT_NAMESPACE_CHANGED);
}

void stale_nsids_note_identify(struct target_controller *controller, uint32_t nsid)
{
	if (!stale_nsid_is_offered(controller, nsid))
		return;

	const struct target_namespace *namespace =
		queue_find_namespace(controller->admin_queue, nsid);

	seen_remove(&controller->seen, nsid);
	ns_visibility_update_one(controller, namespace, false);

	/*
	 * Linux refused the new namespace on its other paths while this one had the old, so they
	 * must rescan.
	 */
	list_for_each(struct target_controller, other, &controller->host->controllers,
		      stale.in_host) {
		if (other != controller && controller_find_namespace(other, nsid))
			events_note_namespace_changed_for(other, nsid);
	}
}

bool stale_nsids_join(struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;

	if (controller->known_host || subsystem->is_discovery)
		return true;
	if (!known_host_join(controller))
		return false;
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		ns_visibility_update_one(controller, each, false);
		if (controller_find_namespace(controller, each->nsid) ||
		    !namespace_is_visible_to(each, controller->host->nqn))
			continue;
		log_info("%s: namespace %u is not the data that host %s knew there, so it is "
			 "inactive to that host until it has rescanned",
			 subsystem->nqn, each->nsid, controller->host->nqn);
	}
	return true;
}

void stale_nsids_tick(struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;

	if (!controller->waits_for_other_path)
		return;
	controller->waits_for_other_path = false;
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		if (controller_find_namespace(controller, each->nsid))
			continue;
		if (waits_for_other_path(controller, namespace_state(each)))
			look_again(controller);
		else if (stale_nsid_is_offered(controller, each->nsid))
			events_note_namespace_changed_for(controller, each->nsid);
		else if (!seen_find(&controller->seen, each->nsid))
			ns_visibility_update_one(controller, each, true);
	}
}
