/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/admin/identify.h"

#include "nvme/bdev/core/kind.h"
#include "nvme/target/admin/ana_log.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/admin/features.h"
#include "nvme/target/admin/identify_wait.h"
#include "nvme/target/admin/io_sizes.h"
#include "nvme/target/admin/stale_nsids.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/error_log.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/text.h"
#include "nvme/target/nvm/copy.h"
#include "nvme/target/nvm/fused.h"
#include "nvme/target/reservation/reservations.h"
#include "nvmfx/cross_reset_wire.h"

#include <string.h>

#define MEMORY_PAGE_SIZE 4096
#define CAPSULE_SIZE_UNIT 16
#define SGLS_WITHOUT_ALIGNMENT 1
#define ONE_FIRMWARE_SLOT (1 << 1)
#define NAMESPACE_READY 1
#define COPY_FORMAT_0 (1 << 0)

static uint8_t log2_of(uint64_t power_of_two)
{
	return __builtin_ctzll(power_of_two);
}

/* SQES and CQES, in which the required size and the largest are the same here. */
static uint8_t entry_size_field(size_t size)
{
	return log2_of(size) << 4 | log2_of(size);
}

static void describe_io_controller(const struct target_controller *controller,
				   struct nvme_id_ctrl *id)
{
	id->cntrltype = NVME_CTRL_CNTRLTYPE_IO;
	id->cmic = NVME_CTRL_CMIC_MULTI_PORT | NVME_CTRL_CMIC_MULTI_CTRL;
	id->acl = CONTROLLER_MAX_ABORTS - 1;
	id->frmw = NVME_CTRL_FRMW_1ST_RO | ONE_FIRMWARE_SLOT;
	id->lpa |= NVME_CTRL_LPA_SMART_PER_NS | NVME_CTRL_LPA_CMD_EFFECTS;
	id->wctemp = TEMPERATURE_WARNING;
	id->cctemp = TEMPERATURE_CRITICAL;
	id->sqes = entry_size_field(sizeof(struct nvme_sqe));
	id->cqes = entry_size_field(sizeof(struct nvme_cqe));
	id->nn = controller->subsystem->max_namespaces;
	id->oncs = NVME_CTRL_ONCS_DSM | NVME_CTRL_ONCS_WRITE_ZEROES | NVME_CTRL_ONCS_SAVE_FEATURES;
	id->oncs |= NVME_CTRL_ONCS_COMPARE | NVME_CTRL_ONCS_COPY;
	id->ocfs = COPY_FORMAT_0;
	fused_describe_controller(controller, id);
	id->oncs |= NVME_CTRL_ONCS_RESERVATIONS;
	/* Whatever the namespaces are now, one with a cache may be added later. */
	id->vwc = NVME_CTRL_VWC_PRESENT | NVME_CTRL_VWC_FLUSH;
	ana_describe_controller(controller, id);
}

static nvme_status_t identify_controller(const struct target_controller *controller,
					 struct nvme_id_ctrl *id)
{
	const struct target_subsystem *subsystem = controller->subsystem;
	const struct target_limits *limits = &controller->queue_limits;

	ascii_pad(id->sn, sizeof(id->sn), subsystem->serial_number);
	ascii_pad(id->mn, sizeof(id->mn), subsystem->model_number);
	ascii_pad(id->fr, sizeof(id->fr), NVMFX_VERSION);
	memcpy(id->subnqn, subsystem->nqn, sizeof(subsystem->nqn));
	id->mdts = log2_of(limits->max_io_size / MEMORY_PAGE_SIZE);
	id->cntlid = controller->cntlid;
	id->ver = TARGET_NVME_VERSION;
	id->oaes = events_supported(controller) & (NVME_CTRL_OAES_NA | NVME_CTRL_OAES_ANA |
						   NVME_CTRL_OAES_DL | CROSS_RESET_NOTICE_BIT);
	id->ctratt = NVME_CTRL_CTRATT_128_ID | NVME_CTRL_CTRATT_TBKAS;
	id->aerl = CONTROLLER_MAX_EVENT_REQUESTS - 1;
	id->lpa = NVME_CTRL_LPA_EXTENDED;
	id->elpe = CONTROLLER_ERROR_LOG_ENTRIES - 1;
	id->kas = KEEP_ALIVE_GRANULARITY_MS / 100;
	id->maxcmd = MIN(limits->max_queue_depth, UINT16_MAX);
	id->sgls = SGLS_WITHOUT_ALIGNMENT | NVME_CTRL_SGLS_OFFSET |
		   (limits->max_keyed_descriptors ? NVME_CTRL_SGLS_KEYED : NVME_CTRL_SGLS_TPORT);
	id->ioccsz = (sizeof(struct nvme_sqe) + limits->in_capsule_data_size) / CAPSULE_SIZE_UNIT;
	id->iorcsz = sizeof(struct nvme_cqe) / CAPSULE_SIZE_UNIT;
	id->msdbd = limits->max_keyed_descriptors ?: 1;
	cross_reset_describe_controller(controller, id);
	if (subsystem->is_discovery)
		id->cntrltype = NVME_CTRL_CNTRLTYPE_DISCOVERY;
	else
		describe_io_controller(controller, id);
	return NVME_SC_SUCCESS;
}

static void describe_namespace(const struct target_namespace *namespace, uint8_t ana_state,
			       struct nvme_id_ns *id)
{
	const struct bdev *bdev = namespace->bdev;

	id->nsze = id->ncap = id->nuse = namespace->block_count;
	if (bdev->kind->count_used_blocks) {
		uint64_t used = bdev->kind->count_used_blocks(bdev);

		id->nsfeat = NVME_NS_FEAT_THIN;
		id->nuse = MIN(used, id->ncap);
	}
	if (ana_state == NVME_ANA_STATE_INACCESSIBLE || ana_state == NVME_ANA_STATE_PERSISTENT_LOSS)
		id->nuse = 0;
	id->nmic = NVME_NS_NMIC_SHARED;
	id->rescap = reservations_capabilities(namespace);
	id->lbaf[0].ds = log2_of(bdev->block_size);
	id->anagrpid = reported_ana_group(namespace);
	id->nsattr = namespace->is_read_only ? NVME_NS_NSATTR_WRITE_PROTECTED : 0;
	memcpy(id->nguid, namespace->nguid, sizeof(id->nguid));
	memcpy(id->eui64, namespace->eui64, sizeof(id->eui64));
	if (bdev->can_deallocate && bdev->deallocated_reads_zeros)
		id->dlfeat = NVME_NS_DLFEAT_RB_ALL_0S | NVME_NS_DLFEAT_WRITE_ZEROES;
	io_sizes_describe_namespace(bdev, id);
	copy_describe_namespace(bdev, id);
	fused_describe_namespace(namespace, id);
}

static uint8_t *put_descriptor(uint8_t *position, uint8_t type, const void *bytes, uint8_t length)
{
	struct nvme_ns_id_desc header = {.nidt = type, .nidl = length};

	memcpy(position, &header, sizeof(header));
	memcpy(position + sizeof(header), bytes, length);
	return position + sizeof(header) + length;
}

static void list_descriptors(const struct target_namespace *namespace, uint8_t *position)
{
	static const uint8_t command_set = NVME_CSI_NVM;

	for (size_t i = 0; i < NAMESPACE_IDENTIFIER_TYPES; i++) {
		const struct namespace_identifier *identifier =
			&namespace_state(namespace)->identifiers[i];

		if (identifier->length)
			position = put_descriptor(position, identifier->type, identifier->bytes,
						  identifier->length);
	}
	put_descriptor(position, NVME_NIDT_CSI, &command_set, sizeof(command_set));
}

static nvme_status_t list_namespaces(struct target_controller *controller, uint32_t after,
				     struct nvme_ns_list *list)
{
	size_t count = 0;

	if (after >= NVME_NSID_ALL - 1)
		return REFUSED(NVME_SC_INVALID_NS);
	stale_nsids_before_list(controller, after);
	for (uint32_t nsid = after + 1;
	     nsid <= controller->subsystem->highest_nsid && count < ARRAY_SIZE(list->ns); nsid++) {
		if (controller_find_namespace(controller, nsid) ||
		    stale_nsid_is_offered(controller, nsid))
			list->ns[count++] = nsid;
	}
	stale_nsids_after_list(controller, after, list->ns[ARRAY_SIZE(list->ns) - 1] ?: UINT32_MAX);
	return NVME_SC_SUCCESS;
}

static nvme_status_t identify_namespace(struct target_request *request, uint8_t cns)
{
	uint32_t nsid = request->sqe.nsid;
	struct target_controller *controller = request->queue->controller;

	if (nsid == NVME_NSID_NONE || nsid > request->queue->max_namespaces)
		return REFUSED(NVME_SC_INVALID_NS);
	stale_nsids_note_identify(controller, nsid);

	const struct target_namespace *namespace = controller_find_namespace(controller, nsid);

	if (!namespace) /* an inactive one is all zeros, but has no descriptors */
		return cns == NVME_IDENTIFY_CNS_NS_DESC_LIST ? refuse_nsid(request)
							     : NVME_SC_SUCCESS;
	if (cns == NVME_IDENTIFY_CNS_NS) {
		describe_namespace(namespace, controller_ns_state(controller, nsid), request->data);
	} else if (cns == NVME_IDENTIFY_CNS_NS_DESC_LIST) {
		list_descriptors(namespace, request->data);
	} else if (cns == NVME_IDENTIFY_CNS_CSI_INDEPENDENT_ID_NS) {
		struct nvme_id_independent_id_ns *id = request->data;

		id->nmic = NVME_NS_NMIC_SHARED;
		id->rescap = reservations_capabilities(namespace);
		id->nstat = NAMESPACE_READY;
		id->anagrpid = reported_ana_group(namespace);
		id->nsattr = namespace->is_read_only ? NVME_NS_NSATTR_WRITE_PROTECTED : 0;
	}
	return NVME_SC_SUCCESS;
}

static bool names_a_command_set(uint8_t cns)
{
	return cns == NVME_IDENTIFY_CNS_CSI_NS || cns == NVME_IDENTIFY_CNS_CSI_CTRL ||
	       cns == NVME_IDENTIFY_CNS_CSI_NS_ACTIVE_LIST;
}

static bool names_a_namespace(uint8_t cns)
{
	return cns != NVME_IDENTIFY_CNS_CTRL && cns != NVME_IDENTIFY_CNS_CSI_CTRL &&
	       cns != NVME_IDENTIFY_CNS_COMMAND_SET_STRUCTURE;
}

/* Every controller has one combination of command sets, with the NVM command set alone. */
static nvme_status_t list_command_sets(struct nvme_id_iocs *combinations)
{
	combinations->iocsc[0] = 1 << NVME_CSI_NVM;
	return NVME_SC_SUCCESS;
}

nvme_status_t identify_execute(struct target_request *request)
{
	struct target_controller *controller = request->queue->controller;
	uint8_t cns = request->sqe.cdw10, command_set = request->sqe.cdw11 >> 24;

	if ((controller->subsystem->is_discovery && cns != NVME_IDENTIFY_CNS_CTRL) ||
	    (names_a_command_set(cns) && command_set != NVME_CSI_NVM) ||
	    (!names_a_namespace(cns) && request->sqe.nsid != NVME_NSID_NONE))
		return REFUSED(NVME_SC_INVALID_FIELD);
	switch (cns) {
	case NVME_IDENTIFY_CNS_CTRL:
		return identify_controller(controller, request->data);
	case NVME_IDENTIFY_CNS_CSI_CTRL:
		io_sizes_describe_controller(controller, request->data);
		return NVME_SC_SUCCESS;
	case NVME_IDENTIFY_CNS_COMMAND_SET_STRUCTURE:
		return list_command_sets(request->data);
	case NVME_IDENTIFY_CNS_NS_ACTIVE_LIST:
	case NVME_IDENTIFY_CNS_CSI_NS_ACTIVE_LIST:
		/*
		 * The list does not wait for the store: stale_nsids.c relies on the host getting
		 * it.
		 */
		return list_namespaces(controller, request->sqe.nsid, request->data);
	case NVME_IDENTIFY_CNS_NS:
	case NVME_IDENTIFY_CNS_NS_DESC_LIST:
	case NVME_IDENTIFY_CNS_CSI_NS:
	case NVME_IDENTIFY_CNS_CSI_INDEPENDENT_ID_NS:
		return identify_namespace(request, cns) ?: identify_await_store(request);
	default:
		return REFUSED(NVME_SC_INVALID_FIELD);
	}
}
