/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Property Get and Set, and what writing CC sets off: enabling, reset and shutdown.
 *
 * Reset and shutdown both disconnect the I/O queues. A reset waits until their I/O has ended, and a
 * shutdown as shutdown.c says. The write to CC completes at once, and the host polls CSTS. Each
 * poll looks at what they wait for.
 */
#include "nvme/target/fabrics/properties.h"

#include "nvme/support/log.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/admin/features.h"
#include "nvme/target/admin/stale_nsids.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/fabrics/controller.h"
#include "nvme/target/fabrics/shutdown.h"
#include "nvme/target/records/known_hosts.h"
#include "nvme/target/reservation/reservations.h"

#define READY_TIMEOUT_HALF_SECONDS 120ULL

enum property_size {
	PROPERTY_4_BYTES,
	PROPERTY_8_BYTES,
	PROPERTY_SIZE_MASK = 7,
};

#define CC_FIELD(name) ((uint32_t)NVME_CC_##name##_MASK << NVME_CC_##name##_SHIFT)
#define CC_WRITABLE                                                                                \
	(CC_FIELD(EN) | CC_FIELD(CSS) | CC_FIELD(MPS) | CC_FIELD(AMS) | CC_FIELD(SHN) |            \
	 CC_FIELD(IOSQES) | CC_FIELD(IOCQES))

static void finish_reset(struct target_controller *controller)
{
	controller->resetting = controller->ready = controller->fatal = false;
	if (!NVME_CC_SHN(controller->configuration))
		controller->shutdown_status = NVME_CSTS_SHST_NORMAL;
	features_reset(controller);
}

static void enable(struct target_controller *controller)
{
	unsigned command_sets = NVME_CC_CSS(controller->configuration);

	/* "All that are supported" means the NVM command set too. */
	if ((command_sets != NVME_CC_CSS_NVM && command_sets != NVME_CC_CSS_CSI) ||
	    controller->configuration & (CC_FIELD(MPS) | CC_FIELD(AMS))) {
		log_warning("%s: host %s set CC to %#x, which asks for what CAP does not offer",
			    controller->subsystem->nqn, controller->host->nqn,
			    controller->configuration);
		controller->fatal = true;
		return;
	}
	if (!stale_nsids_join(controller)) {
		log_error("%s: cannot enable a controller for host %s: out of memory",
			  controller->subsystem->nqn, controller->host->nqn);
		controller->fatal = true;
		return;
	}
	shutdown_note_enabled(controller);
	reservations_bind(controller);
	cross_reset_begin_instance(controller);
	controller->ready = controller->was_enabled = true;
	controller->shutdown_status = NVME_CSTS_SHST_NORMAL;
}

void controller_advance(struct target_controller *controller)
{
	uint32_t configuration = controller->configuration;

	if (controller->ended || controller->admin_queue->stopped)
		return;
	if (controller->shutdown_status == NVME_CSTS_SHST_OCCUR)
		shutdown_advance(controller);
	if (!controller_io_has_ended(controller))
		return;
	if (controller->resetting)
		finish_reset(controller);
	if (NVME_CC_EN(configuration) && !NVME_CC_SHN(configuration) && !controller->ready &&
	    !controller->fatal)
		enable(controller);
}

static void configure(struct target_controller *controller, uint32_t value)
{
	uint32_t previous = controller->configuration;
	bool resets = NVME_CC_EN(previous) && !NVME_CC_EN(value);
	bool shuts_down = !NVME_CC_SHN(previous) && NVME_CC_SHN(value);

	controller->configuration = value & CC_WRITABLE;
	if (resets && !shuts_down)
		controller->configuration &= ~CC_FIELD(SHN);
	if (shuts_down) {
		controller->shutdown_status = NVME_CSTS_SHST_OCCUR;
		controller->shutdown_number = 0;
		controller->shutdown_has_failed = false;
	}
	if (resets) {
		controller->resetting = true;
		events_reset(controller);
		queue_cancel_waits(controller->admin_queue, NVME_SC_ABORT_QUEUE);
	}
	if (resets || shuts_down)
		controller_end_io_queues(controller);
	controller_advance(controller);
}

static uint64_t capabilities_of(const struct target_controller *controller)
{
	return (uint64_t)(controller->limits->max_queue_depth - 1) << NVME_CAP_MQES_SHIFT |
	       1ULL << NVME_CAP_CQR_SHIFT | READY_TIMEOUT_HALF_SECONDS << NVME_CAP_TO_SHIFT |
	       (uint64_t)(NVME_CAP_CSS_NVM | NVME_CAP_CSS_CSI) << NVME_CAP_CSS_SHIFT;
}

static uint32_t status_of(const struct target_controller *controller)
{
	return controller->ready << NVME_CSTS_RDY_SHIFT | controller->fatal << NVME_CSTS_CFS_SHIFT |
	       controller->shutdown_status << NVME_CSTS_SHST_SHIFT;
}

nvme_status_t property_get(struct target_request *request)
{
	struct target_controller *controller = request->queue->controller;
	uint32_t size = request->sqe.cdw10 & PROPERTY_SIZE_MASK, offset = request->sqe.cdw11;

	if (size != (offset == NVME_REG_CAP ? PROPERTY_8_BYTES : PROPERTY_4_BYTES))
		return REFUSED(NVME_SC_INVALID_FIELD);
	switch (offset) {
	case NVME_REG_CAP:
		request->cqe.result = capabilities_of(controller);
		return NVME_SC_SUCCESS;
	case NVME_REG_VS:
		request->cqe.result = TARGET_NVME_VERSION;
		return NVME_SC_SUCCESS;
	case NVME_REG_CC:
		request->cqe.result = controller->configuration;
		return NVME_SC_SUCCESS;
	case NVME_REG_CSTS:
		controller_advance(controller);
		request->cqe.result = status_of(controller);
		return NVME_SC_SUCCESS;
	default:
		return REFUSED(NVME_SC_INVALID_FIELD);
	}
}

nvme_status_t property_set(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;

	if ((sqe->cdw10 & PROPERTY_SIZE_MASK) != PROPERTY_4_BYTES || sqe->cdw11 != NVME_REG_CC ||
	    NVME_CC_SHN(sqe->cdw12) > NVME_CC_SHN_ABRUPT)
		return REFUSED(NVME_SC_INVALID_FIELD);
	configure(request->queue->controller, sqe->cdw12);
	return NVME_SC_SUCCESS;
}
