/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A local drive. Unlike the daemon's backend it has no supervisor thread: nothing is aborted or
 * reset, and a queue that fails is deleted. All that the drive reaches comes from
 * nvmfx_buffer_allocate(), so pci_controller_iova() gives the bus address of any of it.
 */
#include "nvme/host/pcie/pcie.h"

#include "nvme/host/buffer.h"
#include "nvme/pci/controller.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define REAP_BUDGET 64
#define PRP_ALIGNMENT 4

struct host_drive {
	struct pci_controller controller;
	uintptr_t region;
	pthread_mutex_t admin_lock; /* a queue is deleted by its own thread */
	atomic_bool is_cut_off;	    /* from memory, so no admin command can complete */
};

struct pcie_queue {
	struct nvmfx_queue queue;
	struct host_drive *drive;
	struct pci_queue_memory *memory;
	struct pci_rings rings;
	uint32_t max_transfer;
	uint16_t announced_tail;
	bool exists;	  /* in the drive */
	int always_ready; /* for poll(2): there are no interrupts to wait for */
};

static struct pcie_queue *pcie_of(const struct nvmfx_queue *queue)
{
	return container_of(queue, struct pcie_queue, queue);
}

static void free_drive(struct host_drive *drive)
{
	struct pci_device *device = drive->controller.device;

	if (device) {
		device->ops->stop_dma(device);
		host_device_close(device);
	}
	nvmfx_buffer_free(drive->controller.memory);
	free(drive);
}

static bool cancels_admin(const struct pci_controller *controller)
{
	return container_of(controller, struct host_drive, controller)->is_cut_off;
}

static int start_drive(struct host_drive *drive, const char *address, struct error *error)
{
	struct pci_controller *controller = &drive->controller;

	controller->cancels_admin = cancels_admin;
	controller->memory = nvmfx_buffer_allocate(sizeof(*controller->memory), error);
	if (!controller->memory)
		return error->code;
	controller->device = host_device_open(address, &drive->region, error);
	if (!controller->device)
		return error->code;
	controller->memory_iova =
		controller->device->region_iova + ((uintptr_t)controller->memory - drive->region);
	if (pci_controller_read_capabilities(controller, error) ||
	    pci_controller_enable(controller, error))
		return error->code;
	return 0;
}

struct host_drive *host_drive_open(const char *address, struct error *error)
{
	struct host_drive *drive = calloc(1, sizeof(*drive));

	if (!drive) {
		error_set(error, -ENOMEM, "no memory for a drive");
		return NULL;
	}
	pthread_mutex_init(&drive->admin_lock, NULL);
	if (!start_drive(drive, address, error))
		return drive;
	free_drive(drive);
	return NULL;
}

int host_drive_check(struct host_drive *drive, struct error *error)
{
	/* A removed drive reads as all ones, which includes the fatal status bit. */
	if (NVME_CSTS_CFS(pci_controller_read(&drive->controller, NVME_REG_CSTS)))
		return error_set(error, -EIO,
				 "the drive has failed or was removed; close it and open it again");
	return 0;
}

int host_drive_close(struct host_drive *drive, struct error *error)
{
	bool failed = host_drive_check(drive, error) ||
		      pci_controller_shut_down(&drive->controller, 0, error);

	free_drive(drive);
	return failed ? error->code : 0;
}

int host_drive_execute(struct host_drive *drive, const char *name, struct nvmfx_io *io,
		       struct error *error)
{
	struct pci_controller *controller = &drive->controller;
	struct nvme_sqe command = *io->command;
	uint32_t result = 0;

	if (io->length)
		command.prp[0] = pci_controller_iova(controller, controller->memory->identify);
	pthread_mutex_lock(&drive->admin_lock);

	int status = pci_controller_admin(controller, command, &result, error);

	if (!status && io->length)
		memcpy(io->buffer, controller->memory->identify, io->length);
	pthread_mutex_unlock(&drive->admin_lock);
	io->result = result;
	if (status > 0)
		error->code = -EREMOTEIO;
	return status ? error_prefix(error, "%s", name) : 0;
}

struct host_drive_limits host_drive_limits(const struct host_drive *drive)
{
	return (struct host_drive_limits){
		.transfer_length = pci_controller_max_transfer(&drive->controller),
		.depth = pci_controller_queue_entries(&drive->controller) - 1,
		.io_queues = pci_controller_max_queues(&drive->controller),
	};
}

bool host_drive_lists_namespaces(const struct host_drive *drive)
{
	return pci_controller_can_identify(&drive->controller, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST);
}

static bool is_reachable(const struct host_drive *drive, const struct host_command *command)
{
	return (uintptr_t)command->data - drive->region <= HOST_REGION_SIZE - command->length &&
	       (uintptr_t)command->data % PRP_ALIGNMENT == 0;
}

static void submit(struct nvmfx_queue *queue, uint16_t cid)
{
	struct pcie_queue *pcie = pcie_of(queue);
	const struct pci_controller *controller = &pcie->drive->controller;
	struct host_command *command = &queue->commands[cid];

	command->sqe.flags &= ~NVME_SQE_PSDT_MASK;
	command->sqe.prp[0] = command->sqe.prp[1] = 0;
	if (unlikely(command->length > pcie->max_transfer)) {
		error_set(&queue->failure, -EINVAL, "a command has more than %zu KiB; split it",
			  pcie->max_transfer / KIB);
		return;
	}
	if (likely(command->length)) {
		if (unlikely(!is_reachable(pcie->drive, command))) {
			error_set(&queue->failure, -EFAULT,
				  "the drive cannot reach a buffer; take it from "
				  "nvmfx_buffer_allocate(), at a multiple of 4 bytes");
			return;
		}
		pci_set_prps(controller, &command->sqe, &pcie->memory->data[cid],
			     pci_controller_iova(controller, command->data), PCI_PAGE_SIZE,
			     command->length);
	}
	*pci_rings_push(&pcie->rings) = command->sqe;
}

static void ring_doorbell(struct nvmfx_queue *queue)
{
	struct pcie_queue *pcie = pcie_of(queue);

	if (pcie->announced_tail == pcie->rings.tail)
		return;
	pcie->announced_tail = pcie->rings.tail;
	pci_rings_submit(&pcie->drive->controller, &pcie->rings);
}

static void receive(struct nvmfx_queue *queue)
{
	struct pcie_queue *pcie = pcie_of(queue);
	unsigned reaped = 0;
	struct nvme_cqe cqe;

	for (; reaped < REAP_BUDGET && pci_rings_pop(&pcie->rings, &cqe); reaped++) {
		if (likely(host_queue_find(queue, cqe.cid)))
			host_queue_complete(queue, cqe.cid, nvme_cqe_status(&cqe), cqe.result);
		else
			error_set(&queue->failure, -EPROTO,
				  "the drive completed command %#x, which it does not have",
				  cqe.cid);
	}
	if (reaped)
		pci_rings_release(&pcie->drive->controller, &pcie->rings);
}

/* Afterwards the drive touches none of the queue's buffers, even if that costs its other queues. */
static void delete_queue(struct nvmfx_queue *queue)
{
	struct pcie_queue *pcie = pcie_of(queue);
	struct pci_controller *controller = &pcie->drive->controller;
	struct error ignored;

	if (!pcie->exists)
		return;
	pcie->exists = false;
	pthread_mutex_lock(&pcie->drive->admin_lock);
	if (pci_controller_delete_queue_pair(controller, pcie->rings.id, &ignored)) {
		controller->device->ops->stop_dma(controller->device);
		pcie->drive->is_cut_off = true;
	}
	pthread_mutex_unlock(&pcie->drive->admin_lock);
}

static void close_queue(struct nvmfx_queue *queue)
{
	struct pcie_queue *pcie = pcie_of(queue);

	delete_queue(queue);
	if (pcie->always_ready >= 0)
		close(pcie->always_ready);
	nvmfx_buffer_free(pcie->memory);
	free(pcie);
}

static struct pollfd queue_pollfd(const struct nvmfx_queue *queue)
{
	bool is_busy = queue->free_count < queue->depth;

	return (struct pollfd){pcie_of(queue)->always_ready, is_busy ? POLLOUT : 0, 0};
}

static const struct host_transport pcie_transport = {
	.close = close_queue,
	.disconnect = delete_queue,
	.submit = submit,
	.send = ring_doorbell,
	.receive = receive,
	.pollfd = queue_pollfd,
};

static int create_queue(struct pcie_queue *pcie, struct error *error)
{
	struct pci_controller *controller = &pcie->drive->controller;

	if (pcie->always_ready < 0)
		return error_set(error, -EMFILE, "too many open files; raise `ulimit -n`");
	pcie->memory = nvmfx_buffer_allocate(sizeof(*pcie->memory), error);
	if (!pcie->memory)
		return error->code;
	pci_rings_init(controller, &pcie->rings, pcie->queue.id, pcie->memory);
	pthread_mutex_lock(&pcie->drive->admin_lock);
	pcie->exists = !pci_controller_create_queue_pair(controller, &pcie->rings, error);
	pthread_mutex_unlock(&pcie->drive->admin_lock);
	return pcie->exists ? 0 : error->code;
}

struct nvmfx_queue *host_drive_open_queue(struct host_drive *drive,
					  const struct nvmfx_options *options, uint16_t id,
					  uint16_t depth, struct error *error)
{
	struct pcie_queue *pcie = calloc(1, sizeof(*pcie));

	if (!pcie) {
		error_set(error, -ENOMEM, "no memory for a queue");
		return NULL;
	}
	pcie->drive = drive;
	pcie->max_transfer = pci_controller_max_transfer(&drive->controller);
	pcie->always_ready = eventfd(0, EFD_CLOEXEC);
	pcie->queue.transport = &pcie_transport;
	if (!host_queue_init(&pcie->queue, options, id, depth, error) && !create_queue(pcie, error))
		return &pcie->queue;
	nvmfx_queue_close(&pcie->queue);
	return NULL;
}
