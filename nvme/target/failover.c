/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/failover.h"

#include "nvme/bdev/core/kind.h"
#include "nvme/support/log.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/target.h"

void failover_admit_device(struct namespace_state *state)
{
	struct target_namespace *namespace = &state->namespace;

	namespace->may_fail_over = state->subsystem->reports_ana &&
				   (namespace->is_shared || namespace->bdev->is_remote);
	bdev_report_reach(namespace->bdev); /* it may be out of reach already */
}

/* Unless another daemon is known to have the storage, I/O that was asked to wait for it does so. */
static bool should_fail_over(const struct target_namespace *namespace)
{
	enum bdev_reach reach = bdev_get_reach(namespace->bdev);

	return reach == BDEV_LOST || (reach == BDEV_AWAITED && namespace->is_shared);
}

static void review(struct namespace_state *state)
{
	struct target_namespace *namespace = &state->namespace;

	if ((namespace->may_fail_over && should_fail_over(namespace)) == namespace->is_failed_over)
		return;

	uint32_t old_group = reported_ana_group(namespace);

	namespace->is_failed_over = !namespace->is_failed_over;
	ns_visibility_update_group(namespace, old_group);
	if (namespace->is_failed_over)
		log_warning("%s: namespace %u is inaccessible here until bdev %s is back",
			    state->subsystem->nqn, namespace->nsid, namespace->bdev->name);
	else
		log_info("%s: namespace %u has its device again", state->subsystem->nqn,
			 namespace->nsid);
}

void target_review_reach(struct target *target, const struct bdev *bdev)
{
	const struct target_namespace *namespace = target_namespace_of_bdev(target, bdev);

	if (namespace)
		review(namespace_state(namespace));
}
