/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/namespace.h"

#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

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
	return nqn_tree_find(&namespace->viewers_by_nqn, host_nqn, struct namespace_viewer);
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

struct namespace_state *namespace_of_bdev(struct target *target, const struct bdev *bdev)
{
	struct bdev_claim *claim = bdev_claim_of(bdev, target);

	return claim ? container_of(claim, struct namespace_state, claim) : NULL;
}

const struct target_namespace *target_namespace_of_bdev(struct target *target,
							const struct bdev *bdev)
{
	const struct namespace_state *state = namespace_of_bdev(target, bdev);

	return state && !list_is_linked(&state->in_leaving) ? &state->namespace : NULL;
}

const struct target_subsystem *target_subsystem_of_bdev(struct target *target,
							const struct bdev *bdev)
{
	return target_namespace_of_bdev(target, bdev) ? namespace_of_bdev(target, bdev)->subsystem
						      : NULL;
}
