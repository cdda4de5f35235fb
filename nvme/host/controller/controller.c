/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens, polls and closes a controller and its queues, on any transport. */
#include "nvme/host/controller/controller.h"

#include "nvme/host/pcie/pcie.h"

#include <stdlib.h>
#include <string.h>

#define MAX_TRANSFER_SHIFT 30
#define CQT_OFFSET 386	    /* in Identify Controller; libnvme 1.3 has no name for it */
#define RDMA_MAX_DEPTH 1023 /* with its spare work requests, this fits any device */

static int report_disconnection(struct error *error)
{
	return error_set(error, -ENOTCONN, "the connection is lost and not restored yet");
}

int host_controller_execute(struct nvmfx_controller *controller, const char *name,
			    struct nvmfx_io *io, struct error *error)
{
	if (controller->drive)
		return host_drive_execute(controller->drive, name, io, error);
	pthread_mutex_lock(&controller->lock);

	int failed = controller->admin ? host_queue_execute(controller->admin, name, io, error)
				       : report_disconnection(error);

	pthread_mutex_unlock(&controller->lock);
	return failed;
}

int nvmfx_controller_identify(struct nvmfx_controller *controller, enum nvme_identify_cns what,
			      uint32_t nsid, void *data, struct error *error)
{
	const struct nvme_sqe command = {
		.opcode = nvme_admin_identify, .nsid = nsid, .cdw10 = what};
	struct nvmfx_io io = {
		.command = &command, .buffer = data, .length = NVME_IDENTIFY_DATA_SIZE};

	return host_controller_execute(controller, "Identify", &io, error);
}

static int read_limits(struct nvmfx_controller *controller, struct error *error)
{
	unsigned page_shift = 12 + controller->min_page_order;
	struct nvme_id_ctrl identity = {0};
	uint16_t quiesce_ms;

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_CTRL, 0, &identity, error))
		return error->code;

	unsigned shift = identity.mdts ? page_shift + identity.mdts : MAX_TRANSFER_SHIFT;

	memcpy(&quiesce_ms, (uint8_t *)&identity + CQT_OFFSET, sizeof(quiesce_ms));
	controller->quiesce_ms = quiesce_ms;
	controller->reports_namespace_changes = identity.oaes & NVME_CTRL_OAES_NA;
	controller->max_transfer_length = 1U << MIN(shift, MAX_TRANSFER_SHIFT);
	if (identity.maxcmd)
		controller->max_depth = MIN(controller->max_depth, identity.maxcmd);
	if (controller->address.trtype == NVMF_TRTYPE_RDMA) {
		controller->max_depth = MIN(controller->max_depth, RDMA_MAX_DEPTH);
		controller->max_transfer_length =
			MIN(controller->max_transfer_length, HOST_RDMA_MAX_TRANSFER);
	}

	uint64_t capsule_size = MIN(identity.ioccsz * 16ULL,
				    controller->max_transfer_length + sizeof(struct nvme_sqe));

	controller->in_capsule_size = 0;
	/* In-capsule data is optional, so a controller that wants it at an offset gets none. */
	if (capsule_size > sizeof(struct nvme_sqe) && !identity.icdoff)
		controller->in_capsule_size = capsule_size - sizeof(struct nvme_sqe);
	return 0;
}

static int request_io_queues(struct nvmfx_controller *controller, struct error *error)
{
	uint32_t wanted = controller->options.io_queues;

	if (!wanted)
		return 0;

	const struct nvme_sqe command = {
		.opcode = nvme_admin_set_features,
		.cdw10 = NVME_FEAT_FID_NUM_QUEUES,
		.cdw11 = (wanted - 1) << 16 | (wanted - 1),
	};
	struct nvmfx_io io = {.command = &command};

	if (host_controller_execute(controller, "Set Features (Number of Queues)", &io, error))
		return error->code;
	controller->io_queues_granted = MIN(io.result & 0xffff, io.result >> 16 & 0xffff) + 1;
	return 0;
}

int host_controller_negotiate(struct nvmfx_controller *controller, struct error *error)
{
	return read_limits(controller, error) ?: request_io_queues(controller, error);
}

static int open_drive(struct nvmfx_controller *controller, struct error *error)
{
	controller->drive = host_drive_open(controller->address.traddr, error);
	if (!controller->drive || host_controller_negotiate(controller, error))
		return error->code;

	struct host_drive_limits limits = host_drive_limits(controller->drive);

	controller->options.reconnect_attempts = 0;
	controller->max_depth = limits.depth;
	controller->max_transfer_length =
		MIN(controller->max_transfer_length, limits.transfer_length);
	controller->io_queues_granted = MIN(controller->io_queues_granted, limits.io_queues);
	return 0;
}

static int start(struct nvmfx_controller *controller, struct error *error)
{
	if (!controller->options.timeout_ms)
		return error_set(error, -EINVAL, "timeout_ms is 0; give commands some time");
	if (controller->address.trtype == NVMF_TRTYPE_PCI)
		return open_drive(controller, error);
	if (controller->address.trtype == NVMF_TRTYPE_TCP ||
	    controller->address.trtype == NVMF_TRTYPE_RDMA)
		return host_fabrics_connect(controller, error);
	return error_set(error, -EPROTONOSUPPORT, "unsupported transport; use TCP, RDMA or PCIe");
}

static void free_controller(struct nvmfx_controller *controller)
{
	host_fabrics_disconnect(controller);
	pthread_mutex_destroy(&controller->lock);
	free(controller->known);
	free(controller);
}

struct nvmfx_controller *host_controller_open(const struct nvmfx_address *address,
					      const struct nvmfx_options *options,
					      const struct host_extras *extras, struct error *error)
{
	struct nvmfx_controller *controller = malloc(sizeof(*controller));
	struct error ignored;

	if (!controller) {
		error_set(error, -ENOMEM, "no memory for a controller");
		return NULL;
	}
	*controller = (struct nvmfx_controller){
		.address = *address,
		.options = *options,
		.extras = *extras,
		.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
	};
	if (!start(controller, error))
		return controller;
	if (controller->drive)
		host_drive_close(controller->drive, &ignored);
	free_controller(controller);
	return NULL;
}

struct nvmfx_controller *host_controller_open_from(const struct host_extras *extras,
						   const struct nvmfx_address *address,
						   const struct nvmfx_options *options,
						   struct error *error)
{
	struct nvmfx_controller *controller = host_controller_open(address, options, extras, error);
	struct error ignored;

	if (!controller || controller->drive || !address->hostnqn[0] ||
	    !host_namespaces_forget(controller, error))
		return controller;
	nvmfx_controller_close(controller, &ignored);
	return NULL;
}

struct nvmfx_controller *nvmfx_controller_open_with_keys(const struct nvmfx_address *address,
							 const struct nvmfx_options *options,
							 const struct nvmfx_keys *keys,
							 struct error *error)
{
	return host_controller_open_from(&(struct host_extras){.keys = keys}, address, options,
					 error);
}

struct nvmfx_controller *nvmfx_controller_open(const struct nvmfx_address *address,
					       const struct nvmfx_options *options,
					       struct error *error)
{
	return nvmfx_controller_open_with_keys(address, options, NULL, error);
}

static struct nvmfx_queue *open_queue(struct nvmfx_controller *controller, uint32_t depth,
				      struct error *error)
{
	uint16_t id = controller->io_queues_opened + 1;

	if (controller->io_queues_opened >= MIN(controller->io_queues_granted, UINT16_MAX)) {
		error_set(error, -ENOSPC, "the controller allows only %u I/O queues; use fewer",
			  controller->io_queues_granted);
		return NULL;
	}
	depth = MIN(MAX(depth, 1), controller->max_depth);
	if (controller->drive)
		return host_drive_open_queue(controller->drive, &controller->options, id, depth,
					     error);
	if (controller->admin)
		return host_fabrics_connect_queue(controller, id, depth, error);
	report_disconnection(error);
	return NULL;
}

struct nvmfx_queue *nvmfx_queue_open(struct nvmfx_controller *controller, uint32_t depth,
				     struct error *error)
{
	pthread_mutex_lock(&controller->lock);

	struct nvmfx_queue *queue = open_queue(controller, depth, error);

	if (queue) {
		controller->io_queues_opened++;
		queue->in_capsule_size = controller->in_capsule_size;
		queue->association = controller->association;
		queue->controller = controller;
		if (controller->options.reconnect_attempts)
			queue->recover = host_queue_recover;
	}
	pthread_mutex_unlock(&controller->lock);
	return queue;
}

static int poll_association(struct nvmfx_controller *controller, struct error *error)
{
	if (controller->admin && host_fabrics_keep_alive(controller, error)) {
		if (!controller->options.reconnect_attempts || !host_failure_is_transient(error))
			return error->code;
		host_association_end(controller);
	}
	return host_association_restore(controller, error);
}

int nvmfx_controller_poll(struct nvmfx_controller *controller, struct error *error)
{
	if (controller->drive)
		return host_drive_check(controller->drive, error);
	if (pthread_mutex_trylock(&controller->lock))
		return 0; /* a queue's thread is reconnecting */

	struct error cause; /* also set by a failed attempt that will be repeated */
	int failed = poll_association(controller, &cause);

	pthread_mutex_unlock(&controller->lock);
	if (failed)
		*error = cause;
	return failed;
}

int nvmfx_controller_close(struct nvmfx_controller *controller, struct error *error)
{
	int failed = controller->drive ? host_drive_close(controller->drive, error)
				       : host_fabrics_shut_down(controller, error);

	free_controller(controller);
	return failed ? error_prefix(error, "shutting the controller down") : 0;
}
