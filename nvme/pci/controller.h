/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An NVMe controller on PCIe: its registers, its admin queue and the rings of its I/O queues. Both
 * the daemon's backend (nvme/bdev/pci/) and the initiator (nvme/host/pcie/) are built on this.
 * Queues are polled; there are no interrupts.
 */
#pragma once

#include "nvme/pci/device.h"
#include "nvme/pci/quirks.h"
#include "nvme/support/clock.h"
#include "nvmfx/nvme_wire.h"

#define PCI_PAGE_SIZE (4 * KIB)
#define PCI_MAX_TRANSFER (512 * KIB)
#define PCI_QUEUE_ENTRIES 512U
#define PCI_ADMIN_ENTRIES 64 /* Hyper-V's drives need whole pages of submissions */
#define PCI_ADMIN_TIMEOUT (30 * SECOND)
#define PCI_NVME_VERSION(major, minor) ((major) << 16 | (minor) << 8)

/* A submission queue and its completion queue. */
struct pci_rings {
	struct nvme_sqe *submissions;
	struct nvme_cqe *completions;
	uint32_t submission_doorbell, completion_doorbell; /* register offsets */
	uint16_t id, entries;
	uint16_t tail, head;
	bool phase;
};

/* What one command points to: its PRP list or its range. The size keeps it within one page. */
union pci_command_data {
	uint64_t prp_list[PCI_MAX_TRANSFER / PCI_PAGE_SIZE];
	struct nvme_dsm_range range;
};

/* The DMA memory of one I/O queue pair. */
struct pci_queue_memory {
	_Alignas(PCI_PAGE_SIZE) struct nvme_sqe submissions[PCI_QUEUE_ENTRIES];
	_Alignas(PCI_PAGE_SIZE) struct nvme_cqe completions[PCI_QUEUE_ENTRIES];
	_Alignas(PCI_PAGE_SIZE) union pci_command_data data[PCI_QUEUE_ENTRIES];
};

struct pci_admin_memory {
	_Alignas(PCI_PAGE_SIZE) struct nvme_sqe submissions[PCI_ADMIN_ENTRIES];
	_Alignas(PCI_PAGE_SIZE) struct nvme_cqe completions[PCI_ADMIN_ENTRIES];
	_Alignas(PCI_PAGE_SIZE) uint8_t identify[NVME_IDENTIFY_DATA_SIZE];
};

/* The owner sets the first four fields, and lets only one thread at a time use the admin queue. */
struct pci_controller {
	struct pci_device *device;
	struct pci_admin_memory *memory;
	uint64_t memory_iova;
	/* Whether to stop waiting for an admin command, or for CSTS.RDY, before it times out. */
	bool (*cancels_admin)(const struct pci_controller *controller);

	uint64_t capabilities; /* as first read; the queues are laid out by it */
	uint32_t version;
	unsigned quirks;
	struct pci_rings admin;
	uint16_t admin_cid;
};

/* For `memory`, and for whatever else is mapped at the same offset from its address. */
static inline uint64_t pci_controller_iova(const struct pci_controller *controller,
					   const void *address)
{
	return controller->memory_iova + ((uintptr_t)address - (uintptr_t)controller->memory);
}

static inline uint32_t pci_controller_read(const struct pci_controller *controller, size_t offset)
{
	return controller->device->ops->read(controller->device, offset);
}

static inline void pci_controller_write(const struct pci_controller *controller, size_t offset,
					uint32_t value)
{
	controller->device->ops->write(controller->device, offset, value);
}

/*
 * A removed drive reads as all ones, or behind some bridges as zeros. The upper half of CAP may
 * change, but is never either.
 */
static inline bool pci_controller_is_gone(const struct pci_controller *controller)
{
	uint32_t upper = pci_controller_read(controller, NVME_REG_CAP + 4);

	return upper == 0 || upper == UINT32_MAX;
}

/* False if it has a fatal status, is gone, or has reset itself. */
static inline bool pci_controller_is_running(const struct pci_controller *controller)
{
	uint32_t status = pci_controller_read(controller, NVME_REG_CSTS);

	return NVME_CSTS_RDY(status) && !NVME_CSTS_CFS(status);
}

/* The next free entry. The drive sees it after pci_rings_submit(). */
static inline struct nvme_sqe *pci_rings_push(struct pci_rings *rings)
{
	struct nvme_sqe *sqe = &rings->submissions[rings->tail];

	if (++rings->tail == rings->entries)
		rings->tail = 0;
	return sqe;
}

static inline void pci_rings_submit(const struct pci_controller *controller,
				    const struct pci_rings *rings)
{
	dma_barrier(); /* the entries and their data, before the doorbell */
	pci_controller_write(controller, rings->submission_doorbell, rings->tail);
}

/* Takes a completion, if there is one. The drive reuses its entry after pci_rings_release(). */
static inline bool pci_rings_pop(struct pci_rings *rings, struct nvme_cqe *cqe)
{
	const struct nvme_cqe *entry = &rings->completions[rings->head];

	if ((__atomic_load_n(&entry->status_and_phase, __ATOMIC_ACQUIRE) & 1) != rings->phase)
		return false;
	dma_barrier(); /* the phase bit, before the rest of the entry and the data */
	*cqe = *entry;
	if (++rings->head == rings->entries) {
		rings->head = 0;
		rings->phase = !rings->phase;
	}
	return true;
}

static inline void pci_rings_release(const struct pci_controller *controller,
				     const struct pci_rings *rings)
{
	dma_barrier(); /* our reads of the entries, before the doorbell */
	pci_controller_write(controller, rings->completion_doorbell, rings->head);
}

/* The admin queue, whose `id` is 0, needs no `io_memory`. */
void pci_rings_init(const struct pci_controller *controller, struct pci_rings *rings, uint16_t id,
		    struct pci_queue_memory *io_memory);
void pci_rings_rewind(struct pci_rings *rings);

/* As pci_rings_init(), but it leaves the memory as it is: zeroed, or in another daemon's use. */
void pci_rings_locate(const struct pci_controller *controller, struct pci_rings *rings, uint16_t id,
		      struct pci_queue_memory *io_memory);

/* Points `sqe` at `size` bytes from the bus address `first`, in pages that lie `stride` apart. */
void pci_set_prps(const struct pci_controller *controller, struct nvme_sqe *sqe,
		  union pci_command_data *data, uint64_t first, uint64_t stride, size_t size);

/* How many I/O queue pairs have their doorbells within the registers. */
unsigned pci_controller_max_queues(const struct pci_controller *controller);

/* The entries of each I/O queue, and the most bytes of a command if MDTS allows them. */
unsigned pci_controller_queue_entries(const struct pci_controller *controller);
uint32_t pci_controller_max_transfer(const struct pci_controller *controller);

/* Whether Identify may be asked for this. An old drive would drop bits, and answer another. */
bool pci_controller_can_identify(const struct pci_controller *controller,
				 enum nvme_identify_cns structure);

/* The rest may block. Their errors do not name the drive. */

int pci_controller_read_capabilities(struct pci_controller *controller, struct error *error);

/*
 * Resets the controller, and enables it with only its admin queue. If it does not follow, this
 * resets its PCI function and tries once more.
 */
int pci_controller_enable(struct pci_controller *controller, struct error *error);

/* Returns 0, the status if it is an error (positive), or a negative errno if none came. */
int pci_controller_admin(struct pci_controller *controller, struct nvme_sqe command,
			 uint32_t *result, struct error *error);

/* The same, with a timeout of the caller's, and the whole completion. */
int pci_controller_admin_within(struct pci_controller *controller, struct nvme_sqe command,
				uint64_t timeout, struct nvme_cqe *completion, struct error *error);

int pci_controller_create_queue_pair(struct pci_controller *controller,
				     const struct pci_rings *rings, struct error *error);
int pci_controller_delete_queue_pair(struct pci_controller *controller, uint16_t id,
				     struct error *error);

/* Deletes the I/O queue pairs from 1 to `queue_count`, and has the drive write out its cache. */
int pci_controller_shut_down(struct pci_controller *controller, unsigned queue_count,
			     struct error *error);

/* Sleeps between two polls of something that takes milliseconds. */
void pci_pause(void);
