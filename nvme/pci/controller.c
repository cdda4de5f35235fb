/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/pci/controller.h"

#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>
#include <string.h>

#define FIRST_DOORBELL 0x1000
#define READY_TIMEOUT_UNIT (500 * MILLISECOND)
#define SHUTDOWN_TIMEOUT (30 * SECOND)
#define QUIRK_DELAY (2500 * MILLISECOND)
#define ZERO_MQES_ENTRIES 64U
#define PHYSICALLY_CONTIGUOUS 1
#define MEDIUM_PRIORITY (2 << 1)
#define SQE_SIZE_SHIFT 6
#define CQE_SIZE_SHIFT 4

void pci_pause(void)
{
	nanosleep(&(struct timespec){.tv_nsec = 200 * MICROSECOND}, NULL);
}

static void delay_if_quirk(const struct pci_controller *controller, enum pci_quirk quirk)
{
	if (!(controller->quirks & quirk))
		return;
	for (uint64_t end = clock_now() + QUIRK_DELAY; clock_now() < end;)
		pci_pause();
}

static int report_removal(struct error *error)
{
	return error_set(error, -ENODEV,
			 "the drive does not answer, as if removed; check its slot and power");
}

static void write_address(const struct pci_controller *controller, size_t offset,
			  const void *memory)
{
	pci_controller_write(controller, offset, (uint32_t)pci_controller_iova(controller, memory));
	pci_controller_write(controller, offset + 4, pci_controller_iova(controller, memory) >> 32);
}

static uint32_t doorbell_offset(const struct pci_controller *controller, unsigned index)
{
	return FIRST_DOORBELL + index * (4U << NVME_CAP_DSTRD(controller->capabilities));
}

static uint64_t current_capabilities(const struct pci_controller *controller)
{
	uint64_t low = pci_controller_read(controller, NVME_REG_CAP),
		 high = pci_controller_read(controller, NVME_REG_CAP + 4);

	return high << 32 | low;
}

static unsigned queue_entries(const struct pci_controller *controller, uint64_t capabilities)
{
	if (!NVME_CAP_MQES(capabilities) && (controller->quirks & PCI_QUIRK_ZERO_MQES))
		return ZERO_MQES_ENTRIES;
	return MIN(NVME_CAP_MQES(capabilities) + 1,
		   controller->quirks & PCI_QUIRK_DEPTH_ONE ? 2 : PCI_QUEUE_ENTRIES);
}

unsigned pci_controller_queue_entries(const struct pci_controller *controller)
{
	return queue_entries(controller, controller->capabilities);
}

uint32_t pci_controller_max_transfer(const struct pci_controller *controller)
{
	return controller->quirks & PCI_QUIRK_SHORT_PRP_LISTS ? PCI_MAX_TRANSFER / 2
							      : PCI_MAX_TRANSFER;
}

bool pci_controller_can_identify(const struct pci_controller *controller,
				 enum nvme_identify_cns structure)
{
	switch (structure) {
	case NVME_IDENTIFY_CNS_NS_ACTIVE_LIST:
		return controller->version >= (controller->quirks & PCI_QUIRK_ONE_BIT_CNS
						       ? PCI_NVME_VERSION(1, 2)
						       : PCI_NVME_VERSION(1, 1));
	case NVME_IDENTIFY_CNS_NS_DESC_LIST:
		return controller->version >= PCI_NVME_VERSION(1, 3) &&
		       !(controller->quirks & PCI_QUIRK_NO_DESCRIPTOR_LIST);
	case NVME_IDENTIFY_CNS_CSI_CTRL:
		return controller->version >= PCI_NVME_VERSION(1, 4);
	default:
		return structure <= NVME_IDENTIFY_CNS_CTRL ||
		       controller->version >= PCI_NVME_VERSION(1, 2);
	}
}

int pci_controller_read_capabilities(struct pci_controller *controller, struct error *error)
{
	controller->quirks =
		pci_quirks_of_id(controller->device->vendor_id, controller->device->device_id);
	if (controller->quirks & PCI_QUIRK_FOREIGN_QUEUES)
		return error_set(error, -ENOTSUP,
				 "the drive's queues are not standard NVMe; export its block "
				 "device instead");
	delay_if_quirk(controller, PCI_QUIRK_DELAY_AFTER_FUNCTION_RESET);
	controller->capabilities = current_capabilities(controller);
	controller->version = pci_controller_read(controller, NVME_REG_VS);
	if (pci_controller_is_gone(controller))
		return report_removal(error);
	if (!(NVME_CAP_CSS(controller->capabilities) & NVME_CAP_CSS_NVM) ||
	    NVME_CAP_MPSMIN(controller->capabilities) != 0 ||
	    pci_controller_queue_entries(controller) < 2)
		return error_set(error, -ENOTSUP,
				 "the drive lacks the NVM command set, 4 KiB pages or I/O queues; "
				 "export its block device instead");
	if (doorbell_offset(controller, 1) + sizeof(uint32_t) > controller->device->register_size)
		return error_set(error, -EIO, "the drive's doorbells lie outside its registers");
	return 0;
}

void pci_rings_rewind(struct pci_rings *rings)
{
	memset(rings->completions, 0, rings->entries * sizeof(*rings->completions));
	rings->tail = rings->head = 0;
	rings->phase = true;
}

void pci_rings_locate(const struct pci_controller *controller, struct pci_rings *rings, uint16_t id,
		      struct pci_queue_memory *io_memory)
{
	struct pci_admin_memory *memory = controller->memory;

	*rings = (struct pci_rings){
		.submissions = id ? io_memory->submissions : memory->submissions,
		.completions = id ? io_memory->completions : memory->completions,
		.submission_doorbell = doorbell_offset(controller, 2 * id),
		.completion_doorbell = doorbell_offset(controller, 2 * id + 1),
		.id = id,
		.entries = id ? pci_controller_queue_entries(controller) : PCI_ADMIN_ENTRIES,
		.phase = true,
	};
}

void pci_rings_init(const struct pci_controller *controller, struct pci_rings *rings, uint16_t id,
		    struct pci_queue_memory *io_memory)
{
	pci_rings_locate(controller, rings, id, io_memory);
	pci_rings_rewind(rings);
}

void pci_set_prps(const struct pci_controller *controller, struct nvme_sqe *sqe,
		  union pci_command_data *data, uint64_t first, uint64_t stride, size_t size)
{
	size_t offset = first % PCI_PAGE_SIZE;
	size_t pages = align_up(offset + size, PCI_PAGE_SIZE) / PCI_PAGE_SIZE;

	sqe->prp[0] = first;
	if (pages == 2) {
		sqe->prp[1] = first - offset + stride;
	} else if (pages > 2) {
		sqe->prp[1] = pci_controller_iova(controller, data);
		for (size_t page = 1; page < pages; page++)
			data->prp_list[page - 1] = first - offset + page * stride;
	}
}

static int wait_for_status(const struct pci_controller *controller, uint32_t mask, uint32_t wanted,
			   uint64_t timeout, const char *action, struct error *error)
{
	for (uint64_t deadline = clock_now() + timeout;; pci_pause()) {
		bool late = clock_now() > deadline;
		uint32_t status = pci_controller_read(controller, NVME_REG_CSTS);

		if (status == UINT32_MAX || pci_controller_is_gone(controller))
			return report_removal(error);
		if ((status & mask) == wanted)
			return 0;
		/* CRTO may be hours. A shutdown is always worth waiting for. */
		if (mask == NVME_SET(1, CSTS_RDY) && controller->cancels_admin(controller))
			return error_set(error, -ECANCELED, "the drive is being closed");
		if (late)
			return error_set(
				error, -ETIMEDOUT,
				"the drive did not %s within %.1f s (CSTS %#x); power-cycle it",
				action, (double)timeout / SECOND, status);
	}
}

static int wait_for_ready(const struct pci_controller *controller, bool ready, struct error *error)
{
	/* CAP.TO may change with CC, and some drives give a CRTO that is less than it. */
	uint64_t capabilities = current_capabilities(controller);
	uint64_t units = NVME_CAP_TO(capabilities);

	if (ready && (NVME_CAP_CRMS(capabilities) & NVME_CAP_CRWMS))
		units = MAX(units, NVME_CRTO_CRWMT(pci_controller_read(controller, NVME_REG_CRTO)));
	return wait_for_status(controller, NVME_SET(1, CSTS_RDY), NVME_SET(ready, CSTS_RDY),
			       (units + 1) * READY_TIMEOUT_UNIT, ready ? "become ready" : "reset",
			       error);
}

static int disable(const struct pci_controller *controller, struct error *error)
{
	/* Clearing CC.EN while the drive is still becoming ready is undefined. */
	if (NVME_CC_EN(pci_controller_read(controller, NVME_REG_CC)) &&
	    !NVME_CSTS_CFS(pci_controller_read(controller, NVME_REG_CSTS)))
		wait_for_ready(controller, true, error);
	pci_controller_write(controller, NVME_REG_CC, 0);
	delay_if_quirk(controller, PCI_QUIRK_DELAY_AFTER_DISABLE);
	return wait_for_ready(controller, false, error);
}

/* A reset activates any new firmware, which may have other limits. */
static int check_layout(const struct pci_controller *controller, struct error *error)
{
	uint64_t now = current_capabilities(controller);

	if (NVME_CAP_DSTRD(now) == NVME_CAP_DSTRD(controller->capabilities) &&
	    NVME_CAP_MPSMIN(now) == 0 &&
	    queue_entries(controller, now) >= pci_controller_queue_entries(controller))
		return 0;
	return error_set(error, -ESTALE,
			 "the drive's doorbells, page size or queue size changed in a reset, as "
			 "with new firmware");
}

static int enable(struct pci_controller *controller, struct error *error)
{
	uint32_t configuration =
		NVME_SET(SQE_SIZE_SHIFT, CC_IOSQES) | NVME_SET(CQE_SIZE_SHIFT, CC_IOCQES);

	pci_rings_init(controller, &controller->admin, 0, NULL);
	pci_controller_write(controller, NVME_REG_AQA,
			     NVME_SET(PCI_ADMIN_ENTRIES - 1, AQA_ASQS) |
				     NVME_SET(PCI_ADMIN_ENTRIES - 1, AQA_ACQS));
	write_address(controller, NVME_REG_ASQ, controller->admin.submissions);
	write_address(controller, NVME_REG_ACQ, controller->admin.completions);
	pci_controller_write(controller, NVME_REG_CC, configuration);
	pci_controller_write(controller, NVME_REG_CC, configuration | NVME_SET(1, CC_EN));
	if (wait_for_ready(controller, true, error) < 0)
		return error->code;
	/* The admin queue always has an interrupt, so mask it. */
	pci_controller_write(controller, NVME_REG_INTMS, UINT32_MAX);
	return 0;
}

static bool should_give_up(const struct pci_controller *controller, uint64_t deadline)
{
	return clock_now() > deadline || controller->cancels_admin(controller) ||
	       !pci_controller_is_running(controller);
}

int pci_controller_admin_within(struct pci_controller *controller, struct nvme_sqe command,
				uint64_t timeout, struct nvme_cqe *completion, struct error *error)
{
	uint64_t deadline = clock_now() + timeout;
	struct nvme_cqe cqe;

	command.cid = controller->admin_cid++ % INT16_MAX;
	*pci_rings_push(&controller->admin) = command;
	pci_rings_submit(controller, &controller->admin);
	for (;; pci_pause()) {
		bool is_last_poll = should_give_up(controller, deadline);

		if (pci_rings_pop(&controller->admin, &cqe)) {
			pci_rings_release(controller, &controller->admin);
			if (cqe.cid == command.cid)
				break;
		}
		if (is_last_poll)
			return error_set(error, -ETIMEDOUT,
					 "the drive did not answer admin command %#x; see `dmesg` "
					 "for IOMMU faults",
					 command.opcode);
	}
	*completion = cqe;
	if (nvme_cqe_status(&cqe) != NVME_SC_SUCCESS)
		error_set(error, -EIO, "the drive failed admin command %#x: %s", command.opcode,
			  nvme_status_to_string(nvme_cqe_status(&cqe), false));
	return nvme_cqe_status(&cqe);
}

int pci_controller_admin(struct pci_controller *controller, struct nvme_sqe command,
			 uint32_t *result, struct error *error)
{
	struct nvme_cqe cqe = {0};
	int status =
		pci_controller_admin_within(controller, command, PCI_ADMIN_TIMEOUT, &cqe, error);

	if (result)
		*result = (uint32_t)cqe.result;
	return status;
}

unsigned pci_controller_max_queues(const struct pci_controller *controller)
{
	size_t pair_size = doorbell_offset(controller, 2) - FIRST_DOORBELL;

	return (controller->device->register_size - FIRST_DOORBELL) / pair_size - 1;
}

int pci_controller_create_queue_pair(struct pci_controller *controller,
				     const struct pci_rings *rings, struct error *error)
{
	struct nvme_sqe completion_queue = {
		.opcode = nvme_admin_create_cq,
		.prp = {pci_controller_iova(controller, rings->completions)},
		.cdw10 = (rings->entries - 1U) << 16 | rings->id,
		.cdw11 = PHYSICALLY_CONTIGUOUS,
	};
	struct nvme_sqe submission_queue = {
		.opcode = nvme_admin_create_sq,
		.prp = {pci_controller_iova(controller, rings->submissions)},
		.cdw10 = completion_queue.cdw10,
		.cdw11 = (uint32_t)rings->id << 16 | PHYSICALLY_CONTIGUOUS |
			 (controller->quirks & PCI_QUIRK_MEDIUM_PRIORITY ? MEDIUM_PRIORITY : 0),
	};

	if (pci_controller_admin(controller, completion_queue, NULL, error) != 0 ||
	    pci_controller_admin(controller, submission_queue, NULL, error) != 0)
		return error->code;
	pci_pause(); /* VirtualBox's drive takes no command for 100 microseconds */
	return 0;
}

static int restart(struct pci_controller *controller, struct error *error)
{
	return disable(controller, error) ?: check_layout(controller, error) ?: enable(controller, error);
}

int pci_controller_enable(struct pci_controller *controller, struct error *error)
{
	struct pci_device *device = controller->device;
	int result = restart(controller, error);
	struct error refusal;

	if (result != -ETIMEDOUT)
		return result;
	log_warning("%s: the drive ignores a controller reset; resetting its PCI function",
		    device->address);
	if (device->ops->reset(device, &refusal) < 0) {
		log_warning("%s: %s", device->address, refusal.text);
		return result;
	}
	delay_if_quirk(controller, PCI_QUIRK_DELAY_AFTER_FUNCTION_RESET);
	return restart(controller, error);
}

int pci_controller_delete_queue_pair(struct pci_controller *controller, uint16_t id,
				     struct error *error)
{
	struct nvme_sqe submission_queue = {.opcode = nvme_admin_delete_sq, .cdw10 = id};
	struct nvme_sqe completion_queue = {.opcode = nvme_admin_delete_cq, .cdw10 = id};

	if (pci_controller_admin(controller, submission_queue, NULL, error) != 0 ||
	    pci_controller_admin(controller, completion_queue, NULL, error) != 0)
		return error->code;
	return 0;
}

int pci_controller_shut_down(struct pci_controller *controller, unsigned queue_count,
			     struct error *error)
{
	if (!pci_controller_is_running(controller))
		return 0;
	for (uint32_t id = 1; id <= queue_count; id++) {
		if (pci_controller_delete_queue_pair(controller, id, error) < 0)
			break;
	}
	pci_controller_write(controller, NVME_REG_CC,
			     pci_controller_read(controller, NVME_REG_CC) |
				     NVME_SET(NVME_CC_SHN_NORMAL, CC_SHN));
	return wait_for_status(controller, NVME_SET(NVME_CSTS_SHST_MASK, CSTS_SHST),
			       NVME_SET(NVME_CSTS_SHST_CMPLT, CSTS_SHST), SHUTDOWN_TIMEOUT,
			       "shut down", error);
}
