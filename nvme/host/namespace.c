/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding and identifying a controller's namespaces. */
#include "nvme/host/controller.h"

#include <errno.h>
#include <nvme/util.h>

#define MIN_BLOCK_SHIFT 9
#define MAX_BLOCK_SHIFT 24
#define MAX_BLOCKS_PER_COMMAND 65536

int nvmfx_namespace_next(struct nvmfx_controller *controller, uint32_t *nsid, struct error *error)
{
	struct nvme_ns_list list;

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, *nsid, &list,
				      error))
		return error->code;
	if (list.ns[0] && list.ns[0] <= *nsid)
		return error_set(error, -EPROTO, "the list of namespaces does not ascend");
	*nsid = list.ns[0];
	return 0;
}

int nvmfx_namespace_identify(struct nvmfx_controller *controller, uint32_t nsid,
			     struct nvmfx_namespace *ns, struct error *error)
{
	struct nvme_id_ns identity;
	uint8_t format_index;

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS, nsid, &identity, error))
		return error_prefix(error, "namespace %u", nsid);
	if (!identity.nsze)
		return error_set(error, -ENOENT, "namespace %u is not active", nsid);
	nvme_id_ns_flbas_to_lbaf_inuse(identity.flbas, &format_index);

	const struct nvme_lbaf *format = &identity.lbaf[format_index];

	if (format_index > identity.nlbaf || format->ds < MIN_BLOCK_SHIFT ||
	    format->ds > MAX_BLOCK_SHIFT || 1U << format->ds > controller->max_transfer_length)
		return error_set(error, -EPROTO, "namespace %u reports an impossible block size",
				 nsid);
	if (format->ms)
		return error_set(error, -ENOTSUP,
				 "namespace %u has metadata, which this initiator cannot transfer",
				 nsid);
	*ns = (struct nvmfx_namespace){
		.id = nsid,
		.block_size = 1U << format->ds,
		.block_count = identity.nsze,
		.max_command_length = MIN(controller->max_transfer_length,
					  (uint64_t)MAX_BLOCKS_PER_COMMAND << format->ds),
	};
	return 0;
}
