/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/nvm/backend.h"

#include "nvme/target/core/controller_namespaces.h"

/*
 * A host that has lost its queue, or was told to use another path, may go on through another
 * daemon. A write that was sent from here after that could land on newer data.
 */
nvme_status_t io_recheck(const struct bdev_io *io)
{
	const struct target_request *request = container_of(io, struct target_request, io);

	if (request->queue->stopped)
		return NVME_SC_ABORT_QUEUE;
	/* A Flush of all namespaces ignores the states that were set for its path. */
	if (request->sqe.nsid == NVME_NSID_ALL && !request->namespace->is_failed_over)
		return NVME_SC_SUCCESS;

	uint8_t state = controller_ns_state(request->queue->controller, request->namespace->nsid);

	return ns_state_is_usable(state) || state == NS_HIDDEN ? NVME_SC_SUCCESS
							       : ana_state_status(state);
}
