/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/upgrade/queue.h"

#include "nvme/parcel/members.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/fabrics/authentication.h"
#include "nvme/target/nvm/rate_limit.h"
#include "nvme/target/upgrade/controller.h"

#include <errno.h>

static const struct parcel_member address_members[] = {
	PARCEL_NUMBER("transport", struct target_address, transport),
	PARCEL_NUMBER("family", struct target_address, family),
	PARCEL_TEXT("host", struct target_address, host),
	PARCEL_NUMBER("port", struct target_address, port),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target_address);

/* The waits are made anew as the requests go on, and no write is in a backend. */
static const struct parcel_member queue_members[] = {
	PARCEL_NUMBER("qid", struct target_queue, qid),
	PARCEL_NUMBER("sq_id", struct target_queue, sq_id),
	PARCEL_NUMBER("entries", struct target_queue, entries),
	PARCEL_NUMBER("flow_control_disabled", struct target_queue, flow_control_disabled),
	PARCEL_NUMBER("sq_head", struct target_queue, sq_head),
	PARCEL_NUMBER("expects_second_half", struct target_queue, expects_second_half),
	PARCEL_NUMBER("completions", struct target_queue, completions),
	PARCEL_NUMBER("successes", struct target_queue, successes),
	PARCEL_NUMBER("success_time", struct target_queue, success_time),
	PARCEL_NUMBER("arrivals", struct target_queue, arrivals),
	PARCEL_NUMBER("input_pauses", struct target_queue, input_pauses),
	PARCEL_NUMBER("arrivals_seen", struct target_queue, arrivals_seen),
	PARCEL_NUMBER("has_authenticated", struct target_queue, authentication.has_succeeded),
	PARCEL_NUMBER("tls_key_fingerprint", struct target_queue, tls_key_fingerprint),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target_queue, ops, limits, listen_address, local_address, peer_address,
		     admission, sends_zeros, flow_id, controller, target, host, counted_host,
		     namespaces, max_namespaces, thread, references, writes_in_backend, stopped,
		     lone_half, reports_input, waits, cancellable_waits, movable, in_thread,
		     held_writes, rate_fifos, in_reviews, review_tick, in_controller, attached,
		     connect_deadline, liveness, hold_state, is_drained, is_secured, tls_host_nqn,
		     tls_subsystem_nqn);

static const struct parcel_member liveness_members[] = {
	PARCEL_NUMBER("arrivals", struct queue_liveness, arrivals),
	PARCEL_NUMBER("completions", struct queue_liveness, completions),
	PARCEL_NUMBER("input_pauses", struct queue_liveness, input_pauses),
	PARCEL_NUMBER("heard_at", struct queue_liveness, heard_at),
	PARCEL_NUMBER("reads_backlog", struct queue_liveness, reads_backlog),
	{0},
};
PARCEL_OTHER_MEMBERS(struct queue_liveness);

static const struct parcel_member request_members[] = {
	PARCEL_BYTES("sqe", struct target_request, sqe),
	PARCEL_NUMBER("length", struct target_request, length),
	PARCEL_NUMBER("admitted_at", struct target_request, admitted_at),
	PARCEL_NUMBER("since", struct target_request, wait.since),
	PARCEL_NUMBER("generation", struct target_request, generation),
	PARCEL_NUMBER("aborts_seen", struct target_request, aborts_seen),
	PARCEL_NUMBER("is_rate_limited", struct target_request, is_rate_limited),
	PARCEL_NUMBER("ordering_time", struct target_request, waited[WAIT_ORDERING]),
	PARCEL_NUMBER("network_time", struct target_request, waited[WAIT_NETWORK]),
	PARCEL_NUMBER("buffer_time", struct target_request, waited[WAIT_BUFFER]),
	PARCEL_NUMBER("rate_limit_time", struct target_request, waited[WAIT_RATE_LIMIT]),
	PARCEL_NUMBER("fused_status", struct target_request, fused.pending_status),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target_request, queue, data, cqe, answer_is_zeros, io, namespace,
		     in_writes, write_number, rate_slot, progress, range_lock_namespace);

static const struct parcel_member slot_members[] = {
	PARCEL_NUMBER("due", struct rate_slot, due),
	PARCEL_NUMBER("bytes_read", struct rate_slot, bytes_read),
	PARCEL_NUMBER("bytes_written", struct rate_slot, bytes_written),
	PARCEL_NUMBER("generation", struct rate_slot, generation),
	{0},
};
PARCEL_OTHER_MEMBERS(struct rate_slot, in_rate_fifos);

void target_address_save(const struct target_address *address, const char *name,
			 struct parcel *parcel)
{
	parcel_put_struct(parcel, name, address_members, address);
}

struct target_address target_address_load(struct parcel_node *saved, const char *name)
{
	struct target_address address = {0};

	parcel_get_struct(saved, name, address_members, &address);
	return address;
}

bool target_queue_can_be_saved(const struct target_queue *queue)
{
	/* A Connect that waits for its queue id would complete while its queue is being set up. */
	return !queue->authentication.is_required &&
	       (queue->controller || list_is_empty(&queue->waits));
}

void target_queue_save(const struct target_queue *queue, struct parcel *parcel)
{
	struct target_controller *controller = queue->controller;

	parcel_put_members(parcel, queue_members, queue);
	parcel_put_struct(parcel, "liveness", liveness_members, &queue->liveness);
	if (!controller)
		return;
	parcel_put_text(parcel, "subsystem", controller->subsystem->nqn);
	parcel_put_number(parcel, "cntlid", controller->cntlid);
	if (queue->qid) {
		parcel_put_text(parcel, "counted_host", queue->counted_host->nqn);
	} else {
		parcel_begin(parcel, "controller");
		controller_save(controller, parcel);
		parcel_end(parcel);
	}
	authentication_save(queue, parcel);
}

static struct target_controller *find_controller(struct target_queue *queue, const char *nqn,
						 struct parcel_node *saved, struct error *error)
{
	struct target_subsystem *subsystem = target_find_subsystem(queue->target, nqn);
	uint16_t cntlid = parcel_get_at_most(saved, "cntlid", TARGET_MAX_CNTLID);

	if (subsystem && !queue->qid) {
		struct parcel_node group = parcel_get_group(saved, "controller");

		return controller_load(subsystem, cntlid, queue, &group, error);
	}

	struct target_controller *controller =
		subsystem ? controller_find(subsystem, cntlid) : NULL;

	if (!controller)
		error_set(error, -ENOENT, "%.250s: controller %u would be missing", nqn, cntlid);
	return controller;
}

static bool join_io_queues(struct target_queue *queue, struct parcel_node *saved)
{
	queue->counted_host =
		counted_host_hold(queue->target, parcel_get_text(saved, "counted_host") ?: "");
	list_append(&queue->controller->io_queues, &queue->in_controller);
	queue->controller->io_completions_seen += counter_read(&queue->completions);
	return queue->counted_host;
}

int target_queue_load(struct target_queue *queue, struct parcel_node *saved, struct error *error)
{
	parcel_get_members(saved, queue_members, queue);
	parcel_get_struct(saved, "liveness", liveness_members, &queue->liveness);

	const char *nqn = parcel_get_text(saved, "subsystem");

	if (!nqn)
		return 0;

	struct target_controller *controller = find_controller(queue, nqn, saved, error);

	if (!controller)
		return error->code;
	queue->controller = controller;
	queue->limits = &controller->queue_limits;
	queue->host = controller->host;
	queue->namespaces = controller->subsystem->namespaces;
	queue->max_namespaces = controller->subsystem->max_namespaces;
	queue->attached = true;
	if ((queue->qid && !join_io_queues(queue, saved)) || !authentication_load(queue, saved))
		return error_set(error, -ENOMEM, "out of memory");
	return 0;
}

void target_request_save(const struct target_request *request, struct parcel *parcel)
{
	parcel_put_members(parcel, request_members, request);
	if (rate_limit_holds(request))
		parcel_put_struct(parcel, "rate_slot", slot_members, &request->rate_slot);
}

void target_request_load(struct target_request *request, struct parcel_node *saved)
{
	parcel_get_members(saved, request_members, request);
	if (!request->queue->qid || !parcel_has(saved, "rate_slot"))
		return;
	/* It will ask for its time again. */
	parcel_get_struct(saved, "rate_slot", slot_members, &request->rate_slot);
	rate_limit_give_back(request);
}

bool target_request_awaits_event(const struct target_request *request)
{
	return request->queue->controller && !request->queue->qid &&
	       request->sqe.opcode == nvme_admin_async_event;
}

void target_request_await_event_again(struct target_request *request)
{
	nvme_status_t status = events_request(request);

	if (status != STATUS_PENDING)
		request_complete(request, status);
}
