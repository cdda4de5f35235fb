/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/namespace.h"

#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#include <search.h>
#include <string.h>

const struct target_namespace *
target_subsystem_next_namespace(const struct target_subsystem *subsystem, uint32_t nsid)
{
	while (nsid < subsystem->highest_nsid) {
		const struct target_namespace *namespace =
			atomic_load_explicit(&subsystem->namespaces[nsid++], memory_order_relaxed);

		if (namespace)
			return namespace;
	}
	return NULL;
}

struct namespace_viewer *namespace_find_viewer(const struct target_namespace *namespace,
					       const char *host_nqn)
{
	list_for_each(struct namespace_viewer, viewer, &namespace->viewers, in_namespace) {
		if (strcmp(viewer->nqn, host_nqn) == 0)
			return viewer;
	}
	return NULL;
}

bool namespace_is_visible_to(const struct target_namespace *namespace, const char *host_nqn)
{
	return !namespace->is_masked || namespace_find_viewer(namespace, host_nqn);
}

bool namespace_is_pending_for(const struct target_subsystem *subsystem, const char *host_nqn)
{
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		if (each->is_pending && namespace_is_visible_to(each, host_nqn))
			return true;
	}
	return false;
}

bool namespace_is_leaving(const struct target_subsystem *subsystem, uint32_t nsid)
{
	list_for_each(struct namespace_state, state, &subsystem->leaving_namespaces, in_leaving) {
		if (state->namespace.nsid == nsid)
			return true;
	}
	return false;
}

static int compare_bdevs(const void *left_key, const void *right_key)
{
	const struct bdev *const *left = left_key, *const *right = right_key;

	return ((uintptr_t)*left > (uintptr_t)*right) - ((uintptr_t)*left < (uintptr_t)*right);
}

struct namespace_state *namespace_of_bdev(struct target *target, const struct bdev *bdev)
{
	void **found = tfind(&bdev, &target->namespaces_by_bdev, compare_bdevs);

	return found ? container_of(*found, struct namespace_state, namespace.bdev) : NULL;
}

void namespace_unindex_bdev(struct namespace_state *state)
{
	tdelete(&state->namespace.bdev, &state->subsystem->target->namespaces_by_bdev,
		compare_bdevs);
}

bool namespace_index_bdev(struct namespace_state *state, struct bdev *bdev)
{
	void **tree = &state->subsystem->target->namespaces_by_bdev;

	/* Adding can fail, so it comes first, under a key that stands in for the field. */
	if (!tsearch(&bdev, tree, compare_bdevs))
		return false;
	if (state->namespace.bdev != bdev)
		namespace_unindex_bdev(state);
	state->namespace.bdev = bdev;
	*(void **)tfind(&bdev, tree, compare_bdevs) = &state->namespace.bdev;
	return true;
}
