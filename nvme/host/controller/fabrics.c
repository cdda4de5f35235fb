/* SPDX-License-Identifier: BSD-3-Clause */
/* One association with a Fabrics controller: Connect, enable, Keep Alive, shutdown. */
#include "nvme/host/authentication.h"
#include "nvme/host/controller/controller.h"
#include "nvme/host/rdma/rdma.h"
#include "nvme/host/tcp/tcp.h"
#include "nvme/support/clock.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ADMIN_DEPTH 31 /* of 32 entries, which every controller allows */
#define ANY_CONTROLLER 0xffff
#define CONNECT_DISABLE_SQ_FLOW_CONTROL (1U << 18) /* in dword 11 */
#define CONNECT_AUTHENTICATION_REQUIRED (1U << 17) /* in the result: ATR */
#define CONNECT_SECURE_CHANNEL_REQUIRED (1U << 18) /* ASCR */
#define KEEP_ALIVES_PER_TIMEOUT 4
#define PROPERTY_IS_64_BITS 1
#define STATUS_POLL_MICROSECONDS 2000
#define UUID_NQN_PREFIX "nqn.2014-08.org.nvmexpress:uuid:"

/* Targets expect one host identifier for each host NQN, so the identifier is derived from it. */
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

static bool blames_connect_data(const struct nvmfx_io *io, uint32_t offset)
{
	return (io->status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK)) ==
		       NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_PARAM) &&
	       (uint32_t)io->result == (1U << 16 | offset);
}

static int explain_refusal(const struct nvmfx_controller *controller, const struct nvmfx_io *io,
			   struct error *error)
{
	nvme_status_t status = io->status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK);

	if (status == NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_HOST))
		return error_set(error, -EACCES,
				 "the subsystem does not allow host %s; name one that it allows "
				 "with hostnqn:",
				 controller->address.hostnqn);
	if (blames_connect_data(io, offsetof(struct nvmf_connect_data, subsysnqn)))
		return error_set(error, -ENOENT,
				 "the target has no such subsystem; omit subnqn: to discover them");
	if (controller->id != ANY_CONTROLLER &&
	    (blames_connect_data(io, offsetof(struct nvmf_connect_data, cntlid)) ||
	     blames_connect_data(io, offsetof(struct nvmf_connect_data, hostnqn))))
		return error_set(error, -EIDRM, "the target no longer has controller %u",
				 controller->id);
	return error->code;
}

/* A target that does not ask must still prove a controller's key, or anybody could stand in for it.
 */
static int authenticate(const struct nvmfx_controller *controller, struct nvmfx_queue *queue,
			uint64_t connect_result, struct error *error)
{
	const struct nvmfx_keys *keys = controller->extras.keys;
	bool is_discovery = strcmp(controller->address.subnqn, NVME_DISC_SUBSYS_NAME) == 0;

	if (connect_result & CONNECT_SECURE_CHANNEL_REQUIRED)
		return error_set(error, -EACCES,
				 "the target demands secure channel concatenation, which this "
				 "initiator lacks; give both sides a TLS key");
	if (!(connect_result & CONNECT_AUTHENTICATION_REQUIRED) &&
	    (!keys || !keys->controller.size || is_discovery))
		return 0;
	if (!keys || !keys->host.size)
		return error_set(error, -EACCES,
				 "the target demands authentication; give this host's DH-HMAC-CHAP "
				 "key");
	return host_authenticate(queue, &controller->address, keys, error);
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
	if (!queue->id)
		controller->id = (uint16_t)io.result;
	return authenticate(controller, queue, io.result, error);
}

struct nvmfx_queue *host_fabrics_connect_queue(struct nvmfx_controller *controller, uint16_t id,
					       uint16_t depth, struct error *error)
{
	bool is_rdma = controller->address.trtype == NVMF_TRTYPE_RDMA;
	const char *source = controller->extras.source_address;
	struct nvmfx_queue *queue = NULL;
	struct host_connector connector = {
		.controller = controller,
		.controller_id = controller->id,
		.address = &controller->address,
		.options = &controller->options,
		.source_address = source && *source ? source : NULL,
		.keys = controller->extras.keys,
		.tls_variant = &controller->tls_variant,
		.wait_hook = controller->extras.wait_hook,
	};

	if (!host_connector_begin(&connector, error))
		queue = (is_rdma ? host_rdma_open : host_tcp_open)(&connector, id, depth, error);
	host_connector_end(&connector);
	if (!queue)
		return NULL;
	queue->wait_hook = controller->extras.wait_hook;
	if (send_connect(controller, queue, error)) {
		nvmfx_queue_close(queue);
		return NULL;
	}
	return queue;
}

/* No command asks whether a controller exists, but an I/O queue's Connect has to look it up. */
int host_fabrics_find_controller(const struct nvmfx_address *address,
				 const struct nvmfx_options *options,
				 const struct host_extras *extras, uint16_t id, struct error *error)
{
	struct nvmfx_controller old = {
		.address = *address, .options = *options, .extras = *extras, .id = id};

	choose_host_identity(&old);

	struct nvmfx_queue *queue = host_fabrics_connect_queue(&old, 1, ADMIN_DEPTH, error);

	if (queue)
		nvmfx_queue_close(queue);
	if (queue || error->code == -EREMOTEIO)
		return 1;
	return error->code == -EIDRM ? 0 : error->code;
}

int host_fabrics_read_keep_alive(struct nvmfx_controller *controller, struct error *error)
{
	const struct nvme_sqe command = {.opcode = nvme_admin_get_features,
					 .cdw10 = NVME_FEAT_FID_KATO};
	struct nvmfx_io io = {.command = &command};
	int failed = host_controller_execute(controller, "Get Features (Keep Alive)", &io, error);

	controller->granted_keep_alive_ms = failed ? 0 : (uint32_t)io.result;
	return failed == -EREMOTEIO ? 0 : failed;
}

/* Under traffic-based Keep Alive, a controller may need three timeouts to be sure to notice. */
uint64_t host_fabrics_linger_time(const struct nvmfx_controller *controller)
{
	uint64_t timeout_ms =
		MAX(controller->options.keep_alive_ms, controller->granted_keep_alive_ms);

	if (!controller->options.keep_alive_ms)
		return NEVER;
	/* The controller rounds the timeout up, and Linux's does so to whole seconds. */
	return 3 * howmany(timeout_ms, 1000) * SECOND + controller->quiesce_ms * MILLISECOND;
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
	struct nvmfx_io io = {.command = &command};
	uint64_t status;

	if (host_controller_execute(controller, "Property Set", &io, error))
		return error->code;
	/* The last look comes after the deadline, since this process may have been paused. */
	for (bool is_late = false; !get_property(controller, NVME_REG_CSTS, &status, error);
	     is_late = clock_now() > deadline) {
		if (NVME_CSTS_CFS(status))
			return error_set(error, -EIO, "the controller reports a fatal status");
		if ((status & mask) == wanted)
			return 0;
		if (is_late || !host_keeps_waiting(controller->extras.wait_hook))
			return error_set(error, -ETIMEDOUT, "timed out with CSTS at 0x%x",
					 (uint32_t)status);
		usleep(STATUS_POLL_MICROSECONDS);
	}
	return error->code;
}

static int enable(struct nvmfx_controller *controller, struct error *error)
{
	const uint32_t ready = NVME_SET(1, CSTS_RDY);
	uint64_t capabilities;

	if (get_property(controller, NVME_REG_CAP, &capabilities, error))
		return error->code;
	controller->max_depth = NVME_CAP_MQES(capabilities);
	controller->min_page_order = NVME_CAP_MPSMIN(capabilities);
	if (!controller->max_depth)
		return error_set(error, -EPROTO, "the controller's CAP.MQES allows no queue");
	controller->configuration = NVME_SET(1, CC_EN) |
				    NVME_SET(controller->min_page_order, CC_MPS) |
				    NVME_SET(__builtin_ctz(sizeof(struct nvme_sqe)), CC_IOSQES) |
				    NVME_SET(__builtin_ctz(sizeof(struct nvme_cqe)), CC_IOCQES);
	if (configure(controller, ready, ready, error))
		return error_prefix(error, "enabling the controller");
	return 0;
}

static void schedule_keep_alive(struct nvmfx_controller *controller)
{
	uint64_t timeout = controller->options.keep_alive_ms * MILLISECOND;

	controller->keep_alive_due =
		timeout ? clock_now() + timeout / KEEP_ALIVES_PER_TIMEOUT : NEVER;
}

int host_fabrics_connect(struct nvmfx_controller *controller, struct error *error)
{
	static const struct nvme_sqe keep_alive = {.opcode = nvme_admin_keep_alive};

	if (host_keys_check(controller->extras.keys, &controller->address, error))
		return error->code;
	controller->id = ANY_CONTROLLER;
	controller->keep_alive.command = &keep_alive;
	if (!controller->address.subnqn[0])
		memcpy(controller->address.subnqn, NVME_DISC_SUBSYS_NAME,
		       sizeof(NVME_DISC_SUBSYS_NAME));
	choose_host_identity(controller);
	schedule_keep_alive(controller);
	controller->admin = host_fabrics_connect_queue(controller, 0, ADMIN_DEPTH, error);
	if (!controller->admin || enable(controller, error))
		return error->code;
	if (controller->options.reconnect_attempts &&
	    host_fabrics_read_keep_alive(controller, error))
		return error->code;
	return host_controller_negotiate(controller, error);
}

int host_fabrics_keep_alive(struct nvmfx_controller *controller, struct error *error)
{
	if (clock_now() >= controller->keep_alive_due) {
		controller->keep_alive_due = NEVER;
		nvmfx_queue_submit(controller->admin, &controller->keep_alive);
	}
	if (nvmfx_queue_poll(controller->admin, error))
		return error->code;

	/* Any other admin command is checked by whoever submitted it. */
	struct nvmfx_io *finished;

	do
		finished = nvmfx_queue_reap(controller->admin);
	while (finished && finished != &controller->keep_alive);
	if (!finished)
		return 0;
	schedule_keep_alive(controller);
	if (controller->keep_alive.status != NVME_SC_SUCCESS)
		return error_set(error, -EREMOTEIO, "Keep Alive failed with status 0x%x",
				 controller->keep_alive.status);
	return 0;
}

int host_fabrics_shut_down(struct nvmfx_controller *controller, struct error *error)
{
	controller->configuration |= NVME_SET(NVME_CC_SHN_NORMAL, CC_SHN);
	return configure(controller, NVME_SET(NVME_CSTS_SHST_MASK, CSTS_SHST),
			 NVME_SET(NVME_CSTS_SHST_CMPLT, CSTS_SHST), error);
}

void host_fabrics_disconnect(struct nvmfx_controller *controller)
{
	if (controller->admin)
		nvmfx_queue_close(controller->admin);
	controller->admin = NULL;
}
