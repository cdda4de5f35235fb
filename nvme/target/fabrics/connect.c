/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The Connect command. A refusal leaves the queue as it was, so the host may try again.
 *
 * Do Not Retry makes Linux delete a controller that is reconnecting, and its disks. So only a
 * command that is wrong in itself, or against what the host has been told, has that bit.
 */
#include "nvme/target/fabrics/connect.h"

#include "nvme/support/log.h"
#include "nvme/target/admin/ana_log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/listener.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/secure_channel.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/text.h"
#include "nvme/target/fabrics/authentication.h"
#include "nvme/target/fabrics/controller.h"
#include "nvme/target/ordering/controller_watch.h"
#include "nvme/target/records/first_address.h"

#include <string.h>
#include <uuid/uuid.h>

/* Dwords 10 to 12 of the command. */
struct connect_command {
	uint16_t record_format;
	uint16_t qid;
	uint16_t last_entry; /* SQSIZE */
	uint8_t attributes;
	uint8_t reserved;
	uint32_t keep_alive_ms;
};

#define CONNECT_DISABLE_FLOW_CONTROL (1 << 2)
#define CONNECT_AUTHENTICATION_REQUIRED (1 << 17) /* in the result */
#define CONNECT_BUSY NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_CTRL_BUSY)
#define INVALID_PARAMETER_IS_IN_DATA (1 << 16)

/* Where an invalid parameter is, as the response reports it. */
#define IN_COMMAND(field)                                                                          \
	(offsetof(struct nvme_sqe, cdw10) + offsetof(struct connect_command, field))
#define IN_DATA(field) (INVALID_PARAMETER_IS_IN_DATA | offsetof(struct nvmf_connect_data, field))

static nvme_status_t invalid_parameter(struct target_request *request, uint32_t where,
				       const char *why)
{
	const struct nvmf_connect_data *data = request->data;

	log_warning_by_cause(why, "refusing host %.*s a connection to %.*s: %s", NVMF_NQN_SIZE,
			     data->hostnqn, NVMF_NQN_SIZE, data->subsysnqn, why);
	request->cqe.result = where;
	return REFUSED_SPECIFIC(NVME_SC_CONNECT_INVALID_PARAM);
}

static nvme_status_t invalid_for_now(struct target_request *request, uint32_t where,
				     const char *why)
{
	return invalid_parameter(request, where, why) & ~NVME_SC_DNR;
}

static nvme_status_t invalid_host(const struct target_subsystem *subsystem, const char *host_nqn,
				  const struct target_queue *queue)
{
	if (subsystem->admits_first_address)
		log_warning("refusing host %s at %s a connection to %s: it belongs to %s, which "
			    "connected first; to share it, use --allow-host or --allow-any-host",
			    host_nqn, queue->peer_address.host, subsystem->nqn,
			    subsystem->first_address);
	else if (*host_nqn)
		log_warning("refusing host %s a connection to %s: it is not allowed; "
			    "add it with --allow-host or nvmf_subsystem_add_host",
			    host_nqn, subsystem->nqn);
	else
		log_warning("refusing a host without an NQN a connection to %s; "
			    "give it one that is allowed, as with hostnqn: in spdk_nvme_perf's -r",
			    subsystem->nqn);
	return NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_HOST);
}

static nvme_status_t wrong_channel(const struct nvmf_connect_data *data, const char *why)
{
	log_warning_by_cause(why, "refusing host %s a connection to %s: %s", data->hostnqn,
			     data->subsysnqn, why);
	return NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_INVALID_HOST);
}

static bool matches_tls_identity(const struct nvmf_connect_data *data,
				 const struct target_queue *queue)
{
	return strcmp(data->hostnqn, queue->tls_host_nqn) == 0 &&
	       strcmp(data->subsysnqn, queue->tls_subsystem_nqn) == 0;
}

/* A connection may wait between its handshake and its Connect, while its key is revoked. */
static bool has_current_tls_key(const struct target_queue *queue)
{
	uint64_t current = tls_key_fingerprint(
		target_find_tls_key(queue->target, queue->tls_host_nqn, queue->tls_subsystem_nqn));

	return current && current == queue->tls_key_fingerprint;
}

/* Without ANA, refusing its Connect is the only way to make a host keep its disk and wait. */
static bool must_await_device(const struct target_subsystem *subsystem, const char *host_nqn)
{
	if (subsystem->forced_ana_state) {
		log_warning("refusing host %s a connection to %s: it is being moved, or has been; "
			    "`nvmfxd status` shows which",
			    host_nqn, subsystem->nqn);
		return true;
	}
	if (!namespace_is_pending_for(subsystem, host_nqn))
		return false;
	log_warning("refusing host %s a connection to %s until the device of a namespace is back; "
		    "`nvmfxd status` shows which",
		    host_nqn, subsystem->nqn);
	return true;
}

/*
 * Sets what the transport needs, and the result. An I/O queue gets no more until it has
 * authenticated.
 */
static void accept_connect(struct target_request *request, const struct connect_command *command,
			   const struct target_controller *controller)
{
	struct target_queue *queue = request->queue;

	queue->sq_id = command->qid;
	queue->entries = command->last_entry + 1;
	queue->flow_control_disabled = command->attributes & CONNECT_DISABLE_FLOW_CONTROL;
	request->cqe.result = controller->cntlid;
	if (queue->authentication.is_required)
		request->cqe.result |= CONNECT_AUTHENTICATION_REQUIRED;
}

static void attach(struct target_request *request, const struct connect_command *command,
		   struct target_controller *controller)
{
	struct target_queue *queue = request->queue;

	queue->controller = controller;
	queue->limits = &controller->queue_limits;
	queue->qid = command->qid;
	queue->host = controller->host;
	queue->namespaces = controller->subsystem->namespaces;
	queue->max_namespaces = controller->subsystem->max_namespaces;
	queue->attached = true;
	accept_connect(request, command, controller);
}

static nvme_status_t connect_admin_queue(struct target_request *request,
					 const struct connect_command *command,
					 struct target_subsystem *subsystem)
{
	const struct nvmf_connect_data *data = request->data;

	if (data->cntlid != TARGET_DYNAMIC_CNTLID)
		return invalid_parameter(request, IN_DATA(cntlid),
					 "controller ids are dynamic, so it must ask for FFFFh");
	if (!ana_is_usable(subsystem, request->queue->limits) &&
	    must_await_device(subsystem, data->hostnqn))
		return CONNECT_BUSY;
	if (host_must_authenticate(subsystem, data->hostnqn) &&
	    !authentication_require(request, command->keep_alive_ms))
		return CONNECT_BUSY;

	struct target_controller *controller =
		controller_create(subsystem, request->queue, data, command->keep_alive_ms);

	if (!controller) {
		authentication_release(request->queue);
		log_warning("refusing host %s a connection to %s: out of controller ids or memory",
			    data->hostnqn, subsystem->nqn);
		return CONNECT_BUSY;
	}
	attach(request, command, controller);
	first_address_note_connect(subsystem, request->queue);
	return NVME_SC_SUCCESS;
}

/* Fabrics fixes the sizes, so a host that leaves them unset gets the only ones there are. */
static bool entry_sizes_are_valid(uint32_t configuration)
{
	unsigned submission = NVME_CC_IOSQES(configuration);
	unsigned completion = NVME_CC_IOCQES(configuration);

	return (!submission || 1U << submission == sizeof(struct nvme_sqe)) &&
	       (!completion || 1U << completion == sizeof(struct nvme_cqe));
}

static nvme_status_t connect_io_queue(struct target_request *request,
				      const struct connect_command *command,
				      struct target_subsystem *subsystem)
{
	const struct nvmf_connect_data *data = request->data;
	struct target_controller *controller = controller_find(subsystem, data->cntlid);

	if (subsystem->is_discovery)
		return invalid_parameter(request, IN_COMMAND(qid), "discovery has no I/O queues");
	if (!controller || controller->limits != request->queue->limits)
		return invalid_for_now(request, IN_DATA(cntlid), "there is no such controller");
	/*
	 * These may be retried: the host's own controller may have gone, and its id passed to
	 * another.
	 */
	if (strcmp(controller->host->nqn, data->hostnqn) != 0)
		return invalid_for_now(request, IN_DATA(hostnqn),
				       "the controller belongs to another host NQN");
	if (!uuid_is_null(data->hostid) && uuid_compare(controller->host_id, data->hostid) != 0)
		return invalid_for_now(request, IN_DATA(hostid),
				       "the controller belongs to another host identifier");
	if (!controller_is_operational(controller))
		return invalid_for_now(request, IN_COMMAND(qid), "the controller is not enabled");
	if (!entry_sizes_are_valid(controller->configuration))
		return invalid_parameter(request, IN_COMMAND(qid),
					 "CC.IOSQES or CC.IOCQES is wrong");
	if (command->qid > controller->limits->max_io_queues)
		return invalid_parameter(request, IN_COMMAND(qid),
					 "the queue id is above the transport's number of queues");
	if (controller_has_io_queue(controller, command->qid))
		return CONNECT_QUEUE_ID_IN_USE;
	/*
	 * A host that has not read the ANA log by now ignores ANA, as Linux does with native
	 * multipath off.
	 */
	if (controller->has_old_disks && !controller->visibility.has_read_log &&
	    must_await_device(subsystem, data->hostnqn))
		return CONNECT_BUSY;
	/* The same Connect comes here again, once the queue has authenticated. */
	if (!request->queue->authentication.is_required &&
	    host_must_authenticate(subsystem, data->hostnqn)) {
		if (!authentication_require(request, controller->features.keep_alive_ms))
			return CONNECT_BUSY;
		accept_connect(request, command, controller);
		return NVME_SC_SUCCESS;
	}
	request->queue->counted_host = counted_host_hold(subsystem->target, data->hostnqn);
	if (!request->queue->counted_host)
		return CONNECT_BUSY;
	attach(request, command, controller);
	list_append(&controller->io_queues, &request->queue->in_controller);
	watch_activate(controller);
	return NVME_SC_SUCCESS;
}

nvme_status_t connect_execute(struct target_request *request)
{
	const struct nvmf_connect_data *data = request->data;
	const struct target_queue *queue = request->queue;
	struct connect_command command;

	memcpy(&command, (char *)&request->sqe + IN_COMMAND(record_format), sizeof(command));
	if (command.record_format != 0)
		return REFUSED_SPECIFIC(NVME_SC_CONNECT_FORMAT);
	if (!nqn_field_is_valid(data->subsysnqn))
		return invalid_parameter(request, IN_DATA(subsysnqn),
					 "the subsystem NQN is not 1 to 223 bytes of text");
	/* spdk_nvme_perf sends an empty one by default, which no allow list can hold. */
	if (data->hostnqn[0] && !nqn_field_is_valid(data->hostnqn))
		return invalid_parameter(request, IN_DATA(hostnqn),
					 "the host NQN is not text of up to 223 bytes");
	if (queue->is_secured && !matches_tls_identity(data, queue))
		return wrong_channel(data, "its TLS key is for another host or subsystem");

	struct target_subsystem *subsystem = target_find_subsystem(queue->target, data->subsysnqn);
	uint32_t max_entries =
		command.qid ? queue->limits->max_queue_depth : queue->limits->max_admin_queue_depth;

	if (!subsystem)
		return invalid_for_now(request, IN_DATA(subsysnqn), "there is no such subsystem");
	if (!subsystem_listens_for(subsystem, queue))
		return invalid_for_now(request, IN_DATA(subsysnqn),
				       "the subsystem has no listener at this address");
	if (!subsystem_allows_host(subsystem, data->hostnqn, queue))
		return invalid_host(subsystem, data->hostnqn, queue);

	const char *refusal = secure_channel_refusal(subsystem, data->hostnqn, queue);

	if (refusal)
		return wrong_channel(data, refusal);
	if (queue->is_secured && !has_current_tls_key(queue))
		return wrong_channel(data,
				     "its TLS key was replaced or removed after the handshake");
	if (command.last_entry == 0 || command.last_entry >= max_entries)
		return invalid_parameter(
			request, IN_COMMAND(last_entry),
			"the queue size is below 2 or above the transport's depth");
	if (queue->admission && !queue->admission->admits(queue->admission, command.qid))
		return CONNECT_BUSY;
	return command.qid ? connect_io_queue(request, &command, subsystem)
			   : connect_admin_queue(request, &command, subsystem);
}
