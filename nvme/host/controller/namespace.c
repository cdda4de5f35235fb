/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding and identifying a controller's namespaces. */
#include "nvme/host/controller/controller.h"
#include "nvme/host/pcie/pcie.h"

#include <errno.h>
#include <nvme/util.h>
#include <stdlib.h>
#include <string.h>

#define MIN_BLOCK_SHIFT 9
#define MAX_BLOCK_SHIFT 24
#define MAX_BLOCKS_PER_COMMAND 65536

static int probe_next(struct nvmfx_controller *controller, uint32_t *nsid, struct error *error)
{
	struct nvme_id_ctrl identity = {0};
	struct nvme_id_ns namespace = {0};

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_CTRL, 0, &identity, error))
		return error->code;
	while (*nsid < identity.nn) {
		int failed = nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS, ++*nsid,
						       &namespace, error);

		if (failed ? failed != -EREMOTEIO : namespace.nsze != 0)
			return failed;
	}
	*nsid = 0;
	return 0;
}

int nvmfx_namespace_next(struct nvmfx_controller *controller, uint32_t *nsid, struct error *error)
{
	struct nvme_ns_list list;

	/* Nothing follows the highest identifier, and a controller refuses to be asked. */
	if (*nsid >= NVME_NSID_ALL - 1) {
		*nsid = 0;
		return 0;
	}
	if (controller->drive && !host_drive_lists_namespaces(controller->drive))
		return probe_next(controller, nsid, error);
	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, *nsid, &list,
				      error))
		return error->code;
	if (list.ns[0] && list.ns[0] <= *nsid)
		return error_set(error, -EPROTO, "the list of namespaces does not ascend");
	*nsid = list.ns[0];
	return 0;
}

int host_namespaces_read_changes(struct nvmfx_controller *controller, struct error *error)
{
	struct nvme_ns_list changed;
	const struct nvme_sqe command = {
		.opcode = nvme_admin_get_log_page,
		.nsid = NVME_NSID_ALL,
		.cdw10 = (sizeof(changed) / 4 - 1) << 16 | NVME_LOG_LID_CHANGED_NS,
	};
	struct nvmfx_io io = {.command = &command, .buffer = &changed, .length = sizeof(changed)};

	return host_controller_execute(controller, "Get Log Page (Changed Namespaces)", &io, error);
}

/*
 * nvmfxd hides new data under an old NSID from a host that never shut down, until that host has
 * read the list and then the log of changes. A target that refuses either hides nothing.
 */
int host_namespaces_forget(struct nvmfx_controller *controller, struct error *error)
{
	struct nvme_ns_list list;
	uint32_t after = 0;
	int failed;

	if (!controller->reports_namespace_changes)
		return 0;
	while (!(failed = nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST,
						    after, &list, error)) &&
	       list.ns[ARRAY_SIZE(list.ns) - 1] > after)
		after = list.ns[ARRAY_SIZE(list.ns) - 1];
	failed = failed ?: host_namespaces_read_changes(controller, error);
	return failed == -EREMOTEIO ? 0 : failed;
}

static int read_format(struct nvmfx_controller *controller, uint32_t nsid,
		       struct host_known_namespace *found, struct error *error)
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
	memcpy(found->identifiers.nguid, identity.nguid, sizeof(identity.nguid));
	memcpy(found->identifiers.eui64, identity.eui64, sizeof(identity.eui64));
	found->deallocation_features = identity.dlfeat;
	found->physical_blocks = ns_physical_blocks(&identity);
	found->hints = ns_hints_read(&identity);
	found->ns = (struct nvmfx_namespace){
		.id = nsid,
		.block_size = 1U << format->ds,
		.block_count = identity.nsze,
		.max_command_length = MIN(controller->max_transfer_length,
					  (uint64_t)MAX_BLOCKS_PER_COMMAND << format->ds),
	};
	return 0;
}

static void take_descriptor(struct host_known_namespace *found,
			    const struct nvme_ns_id_desc *header, const uint8_t *value)
{
	if (header->nidt == NVME_NIDT_UUID && header->nidl == NVME_NIDT_UUID_LEN)
		memcpy(found->identifiers.uuid, value, header->nidl);
	if (header->nidt == NVME_NIDT_NGUID && header->nidl == NVME_NIDT_NGUID_LEN)
		memcpy(found->identifiers.nguid, value, header->nidl);
	if (header->nidt == NVME_NIDT_EUI64 && header->nidl == NVME_NIDT_EUI64_LEN)
		memcpy(found->identifiers.eui64, value, header->nidl);
	if (header->nidt == NVME_NIDT_CSI)
		found->command_set = *value;
}

static int read_descriptors(struct nvmfx_controller *controller, struct host_known_namespace *found,
			    struct error *error)
{
	uint8_t list[NVME_IDENTIFY_DATA_SIZE];
	struct nvme_ns_id_desc header;

	/* Controllers before NVMe 1.3 refuse the command. */
	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_NS_DESC_LIST, found->ns.id,
				      list, error))
		return error->code == -EREMOTEIO ? 0 : error->code;
	for (size_t at = 0; at + sizeof(header) <= sizeof(list); at += header.nidl) {
		memcpy(&header, list + at, sizeof(header));
		at += sizeof(header);
		if (!header.nidl || at + header.nidl > sizeof(list))
			break;
		take_descriptor(found, &header, list + at);
	}
	return 0;
}

int host_namespace_describe(struct nvmfx_controller *controller, uint32_t nsid,
			    struct host_known_namespace *found, struct error *error)
{
	*found = (struct host_known_namespace){0};
	return read_format(controller, nsid, found, error)
		       ?: read_descriptors(controller, found, error);
}

static int remember(struct nvmfx_controller *controller, const struct host_known_namespace *found,
		    struct error *error)
{
	size_t index = 0;

	while (index < controller->known_count && controller->known[index].ns.id != found->ns.id)
		index++;
	if (index == controller->known_count) {
		void *grown = reallocarray(controller->known, index + 1, sizeof(*found));

		if (!grown)
			return error_set(error, -ENOMEM, "no memory for namespace %u",
					 found->ns.id);
		controller->known = grown;
		controller->known_count++;
	}
	controller->known[index] = *found;
	return 0;
}

int nvmfx_namespace_identify(struct nvmfx_controller *controller, uint32_t nsid,
			     struct nvmfx_namespace *ns, struct error *error)
{
	struct host_known_namespace found = {0};

	pthread_mutex_lock(&controller->lock);

	int failed = read_format(controller, nsid, &found, error);

	if (!failed && controller->options.reconnect_attempts)
		failed = read_descriptors(controller, &found, error)
				 ?: remember(controller, &found, error);
	pthread_mutex_unlock(&controller->lock);
	if (!failed)
		*ns = found.ns;
	return failed;
}

const char *host_namespace_change(const struct host_known_namespace *before,
				  const struct host_known_namespace *now)
{
	if (memcmp(&before->identifiers, &now->identifiers, sizeof(now->identifiers)) != 0)
		return "has other identifiers";
	if (now->ns.block_size != before->ns.block_size)
		return "has another block size";
	return now->ns.block_count < before->ns.block_count ? "has shrunk" : NULL;
}

int host_namespaces_check(struct nvmfx_controller *controller, struct error *error)
{
	for (size_t i = 0; i < controller->known_count; i++) {
		const struct host_known_namespace *before = &controller->known[i];
		struct host_known_namespace now;

		if (host_namespace_describe(controller, before->ns.id, &now, error))
			return error->code;

		const char *change = host_namespace_change(before, &now);

		if (change)
			return error_set(error, -ESTALE,
					 "namespace %u %s, so it may hold other data; check the "
					 "target and open it again",
					 before->ns.id, change);
	}
	return 0;
}
