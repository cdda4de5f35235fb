/* SPDX-License-Identifier: BSD-3-Clause */
/* A Fabrics controller's life: Connect, enable, identify, I/O queues, Keep Alive, shutdown. */
#include "nvme/host/controller.h"

#include "nvme/support/clock.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADMIN_DEPTH 31 /* of 32 entries, which every controller allows */
#define ANY_CONTROLLER 0xffff
#define CONNECT_DISABLE_SQ_FLOW_CONTROL (1U << 18) /* in dword 11 */
#define CONNECT_AUTHENTICATION_REQUIRED (3U << 17) /* in the result */
#define KEEP_ALIVES_PER_TIMEOUT 4
#define MAX_TRANSFER_SHIFT 30
#define PROPERTY_IS_64_BITS 1
#define STATUS_POLL_MICROSECONDS 2000
#define UUID_NQN_PREFIX "nqn.2014-08.org.nvmexpress:uuid:"

int host_controller_execute(struct nvmfx_controller *controller, const char *name,
			    const struct nvme_sqe *command, void *data, uint32_t length,
			    struct error *error)
{
	struct nvmfx_io io = {.command = command, .buffer = data, .length = length};

	return host_queue_execute(controller->admin, name, &io, error);
}

int nvmfx_controller_identify(struct nvmfx_controller *controller, enum nvme_identify_cns what,
			      uint32_t nsid, void *data, struct error *error)
{
	const struct nvme_sqe command = {
		.opcode = nvme_admin_identify, .nsid = nsid, .cdw10 = what};

	return host_controller_execute(controller, "Identify", &command, data,
				       NVME_IDENTIFY_DATA_SIZE, error);
}

/* Targets expect one host identifier for each host NQN, so the one follows from the other. */
static void choose_host_identity(struct nvmfx_controller *controller)
{
	char *nqn = controller->address.hostnqn;
	const size_t prefix = strlen(UUID_NQN_PREFIX);

	if (!nqn[0]) {
		uuid_generate_random(controller->host_id);
		memcpy(nqn, UUID_NQN_PREFIX, prefix + 1);
		uuid_unparse_lower(controller->host_id, nqn + prefix);
	} else if (strncmp(nqn, UUID_NQN_PREFIX, prefix) != 0 ||
		   uuid_parse(nqn + prefix, controller->host_id) != 0) {
		uuid_generate_sha1(controller->host_id, *uuid_get_template("url"), nqn,
				   strlen(nqn));
	}
}

static int explain_refusal(const struct nvmfx_controller *controller, const struct nvmfx_io *io,
			   struct error *error)
{
	nvme_status_t status = io->status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK);
	const uint64_t blames_subsystem = 1U << 16 | offsetof(struct nvmf_connect_data, subsysnqn);

	if (status == NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_HOST))
		return error_set(error, -EACCES,
				 "the subsystem does not allow host %s; name one that it allows "
				 "with hostnqn:",
				 controller->address.hostnqn);
	if (status == NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_PARAM) &&
	    (uint32_t)io->result == blames_subsystem)
		return error_set(error, -ENOENT,
				 "the target has no such subsystem; omit subnqn: to discover them");
	return error->code;
}

static int send_connect(struct nvmfx_controller *controller, struct nvmfx_queue *queue,
			struct error *error)
{
	const struct nvmfx_options *options = &controller->options;
	struct nvmf_connect_data data = {.cntlid = controller->id};
	const struct nvme_sqe command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_connect,
		.cdw10 = (uint32_t)queue->id << 16,
		.cdw11 = queue->depth |
			 (options->disable_sq_flow_control ? CONNECT_DISABLE_SQ_FLOW_CONTROL : 0),
		.cdw12 = queue->id ? 0 : options->keep_alive_ms,
	};
	struct nvmfx_io io = {.command = &command, .buffer = &data, .length = sizeof(data)};

	memcpy(data.hostid, controller->host_id, sizeof(data.hostid));
	snprintf(data.subsysnqn, sizeof(data.subsysnqn), "%s", controller->address.subnqn);
	snprintf(data.hostnqn, sizeof(data.hostnqn), "%s", controller->address.hostnqn);
	if (host_queue_execute(queue, "Connect", &io, error))
		return explain_refusal(controller, &io, error);
	if (io.result & CONNECT_AUTHENTICATION_REQUIRED)
		return error_set(error, -EACCES,
				 "the target demands authentication, which this initiator lacks");
	if (!queue->id)
		controller->id = (uint16_t)io.result;
	return 0;
}

static struct nvmfx_queue *connect_queue(struct nvmfx_controller *controller, uint16_t id,
					 uint16_t depth, struct error *error)
{
	struct nvmfx_queue *queue =
		host_queue_create(&controller->address, &controller->options, id, depth, error);

	if (queue && send_connect(controller, queue, error)) {
		nvmfx_queue_close(queue);
		return NULL;
	}
	return queue;
}

static int get_property(struct nvmfx_controller *controller, uint32_t offset, uint64_t *value,
			struct error *error)
{
	const struct nvme_sqe command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_property_get,
		.cdw10 = nvme_is_64bit_reg(offset) ? PROPERTY_IS_64_BITS : 0,
		.cdw11 = offset,
	};
	struct nvmfx_io io = {.command = &command};
	int failed = host_queue_execute(controller->admin, "Property Get", &io, error);

	*value = io.result;
	return failed;
}

/* Writes CC, then waits until the bits `mask` of CSTS are `wanted`. */
static int configure(struct nvmfx_controller *controller, uint32_t mask, uint32_t wanted,
		     struct error *error)
{
	const struct nvme_sqe command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_property_set,
		.cdw11 = NVME_REG_CC,
		.cdw12 = controller->configuration,
	};
	uint64_t deadline = clock_now() + controller->options.timeout_ms * MILLISECOND;
	uint64_t status;

	if (host_controller_execute(controller, "Property Set", &command, NULL, 0, error))
		return error->code;
	while (!get_property(controller, NVME_REG_CSTS, &status, error)) {
		if (NVME_CSTS_CFS(status))
			return error_set(error, -EIO, "the controller reports a fatal status");
		if ((status & mask) == wanted)
			return 0;
		if (clock_now() > deadline)
			return error_set(error, -ETIMEDOUT, "timed out with CSTS at 0x%x",
					 (uint32_t)status);
		usleep(STATUS_POLL_MICROSECONDS);
	}
	return error->code;
}

static int enable(struct nvmfx_controller *controller, struct error *error)
{
	const uint32_t ready = NVME_SET(1, CSTS_RDY);

	if (get_property(controller, NVME_REG_CAP, &controller->capabilities, error))
		return error->code;
	if (!NVME_CAP_MQES(controller->capabilities))
		return error_set(error, -EPROTO, "the controller's CAP.MQES allows no queue");
	controller->configuration = NVME_SET(1, CC_EN) |
				    NVME_SET(NVME_CAP_MPSMIN(controller->capabilities), CC_MPS) |
				    NVME_SET(__builtin_ctz(sizeof(struct nvme_sqe)), CC_IOSQES) |
				    NVME_SET(__builtin_ctz(sizeof(struct nvme_cqe)), CC_IOCQES);
	if (configure(controller, ready, ready, error))
		return error_prefix(error, "enabling the controller");
	return 0;
}

static int read_limits(struct nvmfx_controller *controller, struct error *error)
{
	unsigned page_shift = 12 + NVME_CAP_MPSMIN(controller->capabilities);
	struct nvme_id_ctrl identity;

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_CTRL, 0, &identity, error))
		return error->code;

	unsigned shift = identity.mdts ? page_shift + identity.mdts : MAX_TRANSFER_SHIFT;

	controller->max_transfer_length = 1U << MIN(shift, MAX_TRANSFER_SHIFT);

	uint64_t capsule_size = MIN(identity.ioccsz * 16ULL,
				    controller->max_transfer_length + sizeof(struct nvme_sqe));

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

	if (host_queue_execute(controller->admin, "Set Features (Number of Queues)", &io, error))
		return error->code;
	controller->io_queues_granted = MIN(io.result & 0xffff, io.result >> 16 & 0xffff) + 1;
	return 0;
}

static void schedule_keep_alive(struct nvmfx_controller *controller)
{
	uint64_t timeout = controller->options.keep_alive_ms * MILLISECOND;

	controller->keep_alive_due =
		timeout ? clock_now() + timeout / KEEP_ALIVES_PER_TIMEOUT : NEVER;
}

static void free_controller(struct nvmfx_controller *controller)
{
	if (controller->admin)
		nvmfx_queue_close(controller->admin);
	free(controller);
}

struct nvmfx_controller *nvmfx_controller_open(const struct nvmfx_address *address,
					       const struct nvmfx_options *options,
					       struct error *error)
{
	static const struct nvme_sqe keep_alive = {.opcode = nvme_admin_keep_alive};
	struct nvmfx_controller *controller = calloc(1, sizeof(*controller));

	if (!controller) {
		error_set(error, -ENOMEM, "no memory for a controller");
		return NULL;
	}
	controller->address = *address;
	controller->options = *options;
	controller->id = ANY_CONTROLLER;
	controller->keep_alive.command = &keep_alive;
	if (!address->subnqn[0])
		memcpy(controller->address.subnqn, NVME_DISC_SUBSYS_NAME,
		       sizeof(NVME_DISC_SUBSYS_NAME));
	choose_host_identity(controller);
	schedule_keep_alive(controller);
	controller->admin = connect_queue(controller, 0, ADMIN_DEPTH, error);
	if (!controller->admin || enable(controller, error) || read_limits(controller, error) ||
	    request_io_queues(controller, error)) {
		free_controller(controller);
		return NULL;
	}
	return controller;
}

struct nvmfx_queue *nvmfx_queue_open(struct nvmfx_controller *controller, uint32_t depth,
				     struct error *error)
{
	if (controller->io_queues_opened >= MIN(controller->io_queues_granted, UINT16_MAX)) {
		error_set(error, -ENOSPC, "the controller allows only %u I/O queues; use fewer",
			  controller->io_queues_granted);
		return NULL;
	}
	depth = MIN(MAX(depth, 1), NVME_CAP_MQES(controller->capabilities));

	struct nvmfx_queue *queue =
		connect_queue(controller, controller->io_queues_opened + 1, depth, error);

	if (!queue)
		return NULL;
	controller->io_queues_opened++;
	queue->in_capsule_size = controller->in_capsule_size;
	return queue;
}

int nvmfx_controller_poll(struct nvmfx_controller *controller, struct error *error)
{
	if (clock_now() >= controller->keep_alive_due) {
		controller->keep_alive_due = NEVER;
		nvmfx_queue_submit(controller->admin, &controller->keep_alive);
	}
	if (nvmfx_queue_poll(controller->admin, error))
		return error->code;
	if (!nvmfx_queue_reap(controller->admin))
		return 0;
	schedule_keep_alive(controller);
	if (controller->keep_alive.status != NVME_SC_SUCCESS)
		return error_set(error, -EREMOTEIO, "Keep Alive failed with status 0x%x",
				 controller->keep_alive.status);
	return 0;
}

int nvmfx_controller_close(struct nvmfx_controller *controller, struct error *error)
{
	controller->configuration |= NVME_SET(NVME_CC_SHN_NORMAL, CC_SHN);

	int failed = configure(controller, NVME_SET(NVME_CSTS_SHST_MASK, CSTS_SHST),
			       NVME_SET(NVME_CSTS_SHST_CMPLT, CSTS_SHST), error);

	free_controller(controller);
	return failed ? error_prefix(error, "shutting the controller down") : 0;
}
