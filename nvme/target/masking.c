/* SPDX-License-Identifier: BSD-3-Clause */
/* The hosts that see a masked namespace. To all others its NSID is an inactive one. */
#include "nvme/support/error.h"
#include "nvme/target/access.h"
#include "nvme/target/access_change.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static int add_viewer(struct target_namespace *namespace, const char *host_nqn, struct error *error)
{
	if (namespace->viewer_count == TARGET_MAX_ALLOWED_HOSTS)
		return error_set(error, -ENOSPC,
				 "namespace %u: the limit of %d hosts is reached; remove some",
				 namespace->nsid, TARGET_MAX_ALLOWED_HOSTS);

	struct namespace_viewer *viewer = calloc(1, sizeof(*viewer));

	if (viewer)
		snprintf(viewer->nqn, sizeof(viewer->nqn), "%s", host_nqn);
	if (!viewer || !nqn_tree_add(&namespace->viewers_by_nqn, viewer->nqn)) {
		free(viewer);
		return error_set(error, -ENOMEM, "host %s: out of memory", host_nqn);
	}
	list_append(&namespace->viewers, &viewer->in_namespace);
	namespace->viewer_count++;
	return 0;
}

int target_namespace_show_to_host(struct target_subsystem *subsystem, uint32_t nsid,
				  const char *host_nqn, bool visible, struct access_change *change,
				  struct error *error)
{
	struct target_namespace *namespace = access_find_namespace(subsystem, nsid, error);

	if (!namespace || nqn_check("host NQN", host_nqn, error))
		return error->code;
	if (!namespace->is_masked)
		return error_set(error, -EPERM,
				 "subsystem %s: every host sees namespace %u; "
				 "to choose hosts, add it with no_auto_visible",
				 subsystem->nqn, nsid);

	struct namespace_viewer *viewer = namespace_find_viewer(namespace, host_nqn);

	if (visible && !viewer && add_viewer(namespace, host_nqn, error))
		return error->code;
	if (!visible && viewer) {
		nqn_tree_remove(&namespace->viewers_by_nqn, viewer->nqn);
		list_remove(&viewer->in_namespace);
		namespace->viewer_count--;
		free(viewer);
	}
	ns_visibility_update(namespace);
	access_change_finish(change, (struct access_scope){subsystem, host_nqn, .nsid = nsid},
			     !visible);
	return 0;
}
