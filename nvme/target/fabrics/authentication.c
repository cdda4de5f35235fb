/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Carries DH-HMAC-CHAP on queues.
 *
 * A host that has a key authenticates every queue, since anybody can guess a controller's id and
 * repeat its host's names. Until an I/O queue has done so, it is not joined to its controller at
 * all: it has no queue id, begins no write hold and counts as no sign of life.
 *
 * A queue's session belongs to the control thread. A command comes there from its worker, if it has
 * one, and goes on to the crypto thread for any cryptography:
 *
 *   queue's thread -> control thread [-> crypto thread -> control thread] -> queue's thread
 *
 * A queue has one such command at a time. I/O goes on during a re-authentication. A failure ends
 * the queue, but a timeout ends only one that has never authenticated.
 */
#include "nvme/target/fabrics/authentication.h"

#include "nvme/auth/exchange.h"
#include "nvme/parcel/members.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/support/undumped.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/tick_wheel.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/fabrics/connect.h"
#include "nvme/target/fabrics/controller.h"
#include "nvme/target/ordering/stale_controller.h"

#include <string.h>

#define MAX_MESSAGE_SIZE (16 * KIB) /* the longest Negotiate fits */

/* The specification's time limit, for a controller without a Keep Alive timeout. */
#define DEFAULT_TIMEOUT (120 * SECOND)
/* Time for the host to read the failure, so that it does not take the close for a network fault. */
#define FAILURE_LINGER (200 * MILLISECOND)

struct authentication_session {
	struct target_queue *queue;
	struct nvme_sqe connect_command;
	struct nvmf_connect_data connect_data;
	struct dhchap_exchange exchange; /* the crypto thread's while `is_computing` */
	struct authentication_summary summary;
	bool is_computing, has_failed;
	atomic_bool is_cancelled;
	struct list in_timed;
	uint64_t timeout, deadline;
};

static const struct wait_reason authentication_step = {
	.description = "a command is waiting for a step of its authentication",
};

void authenticator_init(struct authenticator *authenticator)
{
	keyring_init(&authenticator->keyring);
	authenticator->allowed = (struct dhchap_algorithms){DHCHAP_ALL_HASHES, DHCHAP_ALL_GROUPS};
	list_init(&authenticator->timed_sessions);
}

void authenticator_destroy(struct authenticator *authenticator)
{
	mailbox_thread_stop(&authenticator->crypto_thread);
	keyring_destroy(&authenticator->keyring);
}

static struct dhchap_policy current_policy(const struct authentication_session *session)
{
	struct target *target = session->queue->target;
	const struct target_subsystem *subsystem =
		target_find_subsystem(target, session->connect_data.subsysnqn);
	const struct target_allowed_host *host =
		subsystem ? target_subsystem_find_host(subsystem, session->connect_data.hostnqn)
			  : NULL;
	struct dhchap_algorithms allowed = target->authenticator.allowed;

	if (host && host->hashes)
		allowed.hashes &= host->hashes;
	if (host && host->groups)
		allowed.groups &= host->groups;
	return (struct dhchap_policy){
		.allowed = allowed,
		.host_key = host ? keyring_key_secret(host->host_key) : NULL,
		.controller_key = host ? keyring_key_secret(host->controller_key) : NULL,
	};
}

/* Keeps a copy for queries, since the exchange cannot be read while the crypto thread has it. */
static void summarize(struct authentication_session *session)
{
	static const char *const states[] = {
		[DHCHAP_AT_NEGOTIATE] = "negotiate", [DHCHAP_AT_CHALLENGE] = "challenge",
		[DHCHAP_AT_REPLY] = "reply",	     [DHCHAP_AT_SUCCESS1] = "success1",
		[DHCHAP_AT_SUCCESS2] = "success2",   [DHCHAP_AT_FAILURE1] = "failure1",
		[DHCHAP_HAS_FAILED] = "error",	     [DHCHAP_HAS_SUCCEEDED] = "completed",
	};
	const struct dhchap_exchange *exchange = &session->exchange;
	bool is_over =
		dhchap_exchange_is_idle(exchange) && !session->queue->authentication.is_required;

	session->summary = (struct authentication_summary){
		.state = states[is_over && exchange->hash ? DHCHAP_HAS_SUCCEEDED : exchange->state],
		.digest = dhchap_hash_names[exchange->hash] ?: "unknown",
		.group = exchange->hash ? dhchap_group_names[exchange->group] : "unknown",
	};
}

bool target_queue_describe_authentication(const struct target_queue *queue,
					  struct authentication_summary *summary)
{
	if (queue->authentication.session)
		*summary = queue->authentication.session->summary;
	return queue->authentication.session;
}

static void set_timeout(struct authentication_session *session, uint32_t keep_alive_ms)
{
	session->timeout = keep_alive_ms * MILLISECOND ?: DEFAULT_TIMEOUT;
}

static void set_deadline(struct authentication_session *session, uint64_t delay)
{
	struct target *target = session->queue->target;

	/* `now` is up to a tick old, and the host must get all of its time. */
	session->deadline = target->now + TARGET_TICK_MS * MILLISECOND + delay;
	if (!list_is_linked(&session->in_timed))
		list_append(&target->authenticator.timed_sessions, &session->in_timed);
}

static struct authentication_session *open_session(struct target_queue *queue)
{
	struct authentication_session *session = undumped_zalloc(sizeof(*session));

	if (!session)
		return NULL;
	session->queue = queue;
	session->exchange.host_nqn = session->connect_data.hostnqn;
	session->exchange.subsystem_nqn = session->connect_data.subsysnqn;
	list_init(&session->in_timed);
	summarize(session);
	queue->authentication.session = session;
	return session;
}

bool authentication_require(const struct target_request *connect, uint32_t keep_alive_ms)
{
	struct authentication_session *session = open_session(connect->queue);

	if (!session)
		return false;
	session->connect_command = connect->sqe;
	memcpy(&session->connect_data, connect->data, sizeof(session->connect_data));
	connect->queue->authentication.is_required = true;
	set_timeout(session, keep_alive_ms);
	set_deadline(session, session->timeout);
	return true;
}

static void note_failure(struct authentication_session *session, const char *cause)
{
	if (!session->has_failed)
		log_warning_by_cause(cause, "%s: host %s fails to authenticate: %s",
				     session->connect_data.subsysnqn, session->connect_data.hostnqn,
				     cause);
	session->has_failed = true;
}

void authentication_cancel(struct target_queue *queue)
{
	struct authentication_session *session = queue->authentication.session;

	if (!session)
		return;
	atomic_store(&session->is_cancelled, true);
	list_remove(&session->in_timed);
	if (!queue->authentication.is_required)
		return;
	if (session->is_computing || !dhchap_exchange_is_idle(&session->exchange))
		note_failure(session, "its connection ended half way");
	else
		note_failure(session, "it never began; give it its key, as with "
				      "`nvme connect --dhchap-secret`");
}

void authentication_release(struct target_queue *queue)
{
	struct authentication_session *session = queue->authentication.session;

	if (!session)
		return;
	list_remove(&session->in_timed);
	dhchap_exchange_abandon(&session->exchange);
	undumped_free(session);
	queue->authentication.session = NULL;
	queue->authentication.is_required = false;
}

static void end_queue(struct target_queue *queue)
{
	if (!queue->controller)
		queue->ops->disconnect(queue);
	else if (queue->qid)
		controller_end_io_queue(queue);
	else
		controller_disconnect(queue->controller);
}

static void expire(struct authentication_session *session)
{
	struct target_queue *queue = session->queue;

	list_remove(&session->in_timed);
	if (queue->authentication.is_required)
		note_failure(session, "it did not go on within its Keep Alive timeout");
	/* A failure ends the queue only if its host must authenticate. */
	if (queue->authentication.is_required ||
	    (session->has_failed && target_queue_serves(queue, queue->controller->subsystem) &&
	     host_must_authenticate(queue->controller->subsystem, queue->host->nqn))) {
		end_queue(queue);
		return;
	}
	dhchap_exchange_abandon(&session->exchange);
	session->has_failed = false;
	summarize(session);
}

void authenticator_tick(struct authenticator *authenticator, uint64_t now)
{
	list_for_each_safe(struct authentication_session, session, &authenticator->timed_sessions,
			   in_timed) {
		const struct target_queue *queue = session->queue;

		if (!session->is_computing && now >= session->deadline)
			expire(session);
		/* Time spent on our cryptography does not count against Keep Alive. */
		else if (session->is_computing && queue->controller && !queue->qid)
			controller_note_heard(queue->controller);
	}
}

nvme_status_t authentication_prepare(const struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;
	uint32_t length = sqe->cdw11;

	if (!is_authentication_command(sqe))
		return REFUSED_SPECIFIC(NVME_SC_AUTH_REQUIRED);
	if (sqe->flags & NVME_SQE_FUSE_MASK || sqe->cdw10 >> 8 != DHCHAP_SECURITY_PROTOCOL ||
	    !length || length > MIN(MAX_MESSAGE_SIZE, request->queue->limits->max_io_size))
		return REFUSED(NVME_SC_INVALID_FIELD);
	return length == request->length ? NVME_SC_SUCCESS : REFUSED(NVME_SC_SGL_INVALID_DATA);
}

static void complete(struct target_request *request, nvme_status_t status)
{
	request->queue->authentication.request = NULL;
	request_complete(request, request->queue->stopped ? NVME_SC_ABORT_QUEUE : status);
}

static void answer(struct target_queue *queue, nvme_status_t status)
{
	if (queue->thread)
		request_post_resume(queue->authentication.request, status);
	else
		request_resume(queue->authentication.request, status);
}

/* Much may have changed since an I/O queue's Connect, so that is checked afresh. */
static nvme_status_t admit(struct authentication_session *session)
{
	struct target_queue *queue = session->queue;
	struct target_request connect = {
		.sqe = session->connect_command, .queue = queue, .data = &session->connect_data};
	nvme_status_t status = queue->controller ? NVME_SC_SUCCESS : connect_execute(&connect);

	if (status) {
		note_failure(session, "its key is right, but its Connect is no longer valid");
		return status;
	}
	queue->authentication.is_required = false;
	queue->authentication.has_succeeded = true;
	if (!queue->qid)
		stale_check_add_controller(queue->controller);
	return NVME_SC_SUCCESS;
}

static void finish_step(struct authentication_session *session)
{
	const struct dhchap_exchange *exchange = &session->exchange;
	struct target_queue *queue = session->queue;
	nvme_status_t status = NVME_SC_SUCCESS;
	bool had_failed = session->has_failed;

	if (exchange->failure)
		note_failure(session, exchange->cause);
	else if (exchange->state == DHCHAP_HAS_SUCCEEDED && queue->authentication.is_required)
		status = admit(session);
	summarize(session);

	/* After a failure, further commands do not extend the deadline. */
	if (!had_failed)
		set_deadline(session, session->timeout);
	if (status || exchange->state == DHCHAP_HAS_FAILED)
		session->deadline = MIN(session->deadline, queue->target->now + FAILURE_LINGER);
	else if (exchange->state == DHCHAP_HAS_SUCCEEDED)
		list_remove(&session->in_timed);
	answer(queue, status);
}

static void take_result(struct message *message)
{
	struct authentication_session *session =
		request_of_message(message)->queue->authentication.session;

	session->is_computing = false;
	if (atomic_load(&session->is_cancelled))
		answer(session->queue, NVME_SC_ABORT_QUEUE);
	else
		finish_step(session);
}

static void compute(struct message *message)
{
	struct authentication_session *session =
		request_of_message(message)->queue->authentication.session;

	/* When many hosts connect at once, some give up before their turn. */
	if (atomic_load(&session->is_cancelled))
		dhchap_exchange_abandon(&session->exchange);
	else
		dhchap_exchange_compute(&session->exchange);
	mailbox_post(session->queue->target->control_mailbox, message, take_result);
}

static void take_step(struct authentication_session *session, struct target_request *request)
{
	struct target_queue *queue = session->queue;
	const struct dhchap_policy policy = current_policy(session);
	enum dhchap_outcome outcome =
		request->sqe.fctype == nvme_fabrics_type_auth_send
			? dhchap_exchange_auth_send(&session->exchange, &policy, request->data,
						    request->length)
			: dhchap_exchange_auth_receive(&session->exchange, &policy, request->data,
						       request->length);

	switch (outcome) {
	case DHCHAP_DONE:
		finish_step(session);
		break;
	case DHCHAP_MUST_COMPUTE:
		set_deadline(session, session->timeout);
		session->is_computing = true;
		mailbox_post(&queue->target->authenticator.crypto_thread.mailbox,
			     &request->wait.message, compute);
		break;
	case DHCHAP_NO_TRANSACTION:
		answer(queue, REFUSED(NVME_SC_CMD_SEQ_ERROR));
		break;
	case DHCHAP_NO_ROOM:
		answer(queue, REFUSED(NVME_SC_INVALID_FIELD));
		break;
	}
}

/* Opens a session if there is none, as for a queue that connected without a key. */
static struct authentication_session *session_of_connected(struct target_queue *queue)
{
	struct target_controller *controller = queue->controller;
	struct authentication_session *session =
		queue->authentication.session ?: open_session(queue);

	if (!session)
		return NULL;
	memcpy(session->connect_data.hostnqn, controller->host->nqn, TARGET_NQN_SIZE);
	memcpy(session->connect_data.subsysnqn, controller->subsystem->nqn, TARGET_NQN_SIZE);
	set_timeout(session, controller->features.keep_alive_ms);
	controller_note_heard(controller);
	return session;
}

static void arrive_on_control_thread(struct message *message)
{
	struct target_queue *queue = request_of_message(message)->queue;

	if (queue->controller && !target_queue_serves(queue, queue->controller->subsystem)) {
		answer(queue, NVME_SC_ABORT_QUEUE);
		return;
	}

	struct authentication_session *session =
		queue->controller ? session_of_connected(queue) : queue->authentication.session;

	if (!session ||
	    mailbox_thread_start(&queue->target->authenticator.crypto_thread, "nvmfx-auth") < 0)
		answer(queue, NVME_SC_INTERNAL);
	else if (session->has_failed && !session->exchange.failure) /* it is being disconnected */
		answer(queue, REFUSED(NVME_SC_CMD_SEQ_ERROR));
	else
		take_step(session, queue->authentication.request);
}

void authentication_execute(struct target_request *request)
{
	struct target_queue *queue = request->queue;

	if (queue->authentication.request) {
		request_complete(request, REFUSED(NVME_SC_CMD_SEQ_ERROR));
		return;
	}
	queue->authentication.request = request;
	request_wait(request, &authentication_step, NULL, complete);
	if (queue->thread)
		mailbox_post(queue->target->control_mailbox, &request->wait.message,
			     arrive_on_control_thread);
	else
		arrive_on_control_thread(&request->wait.message);
}

/*
 * Across an upgrade. Only a queue that is ready goes along, and between two of its authentication
 * commands. So what only the crypto thread reads is not needed.
 */

static const struct parcel_member exchange_members[] = {
	PARCEL_AT_MOST("state", struct dhchap_exchange, state, DHCHAP_HAS_SUCCEEDED),
	PARCEL_AT_MOST("hash", struct dhchap_exchange, hash, DHCHAP_HASH_COUNT - 1),
	PARCEL_AT_MOST("group", struct dhchap_exchange, group, DHCHAP_GROUP_COUNT - 1),
	PARCEL_NUMBER("sequence", struct dhchap_exchange, sequence),
	{0},
};
PARCEL_FIXED_VALUE(DHCHAP_HAS_SUCCEEDED, 7);

static const struct parcel_member transaction_members[] = {
	PARCEL_NUMBER("id", struct dhchap_exchange, transaction),
	PARCEL_NUMBER("failure", struct dhchap_exchange, failure),
	PARCEL_NUMBER("is_mutual", struct dhchap_exchange, work.is_mutual),
	PARCEL_BYTES("challenge", struct dhchap_exchange, work.challenge),
	PARCEL_BYTES("response", struct dhchap_exchange, work.response),
	PARCEL_BYTES("public_value", struct dhchap_exchange, work.public_value),
	PARCEL_AT_MOST("key_size", struct dhchap_exchange, work.host_key.size, DHCHAP_MAX_KEY_SIZE),
	PARCEL_AT_MOST("key_transform", struct dhchap_exchange, work.host_key.transform,
		       DHCHAP_HASH_COUNT - 1),
	PARCEL_BYTES("key", struct dhchap_exchange, work.host_key.bytes),
	{0},
};
PARCEL_OTHER_MEMBERS(struct dhchap_exchange, host_nqn, subsystem_nqn, cause);

static bool needs_pair(const struct dhchap_exchange *exchange)
{
	return exchange->group != DHCHAP_NULL_GROUP &&
	       (exchange->state == DHCHAP_AT_CHALLENGE || exchange->state == DHCHAP_AT_REPLY);
}

static void save_transaction(const struct authentication_session *session, struct parcel *parcel)
{
	const struct dhchap_exchange *exchange = &session->exchange;
	uint8_t private_value[DHCHAP_PRIVATE_SIZE];

	parcel_begin(parcel, "transaction");
	parcel_put_members(parcel, transaction_members, exchange);
	parcel_put_number(parcel, "has_failed", session->has_failed);
	parcel_put_number(parcel, "deadline", session->deadline);
	if (needs_pair(exchange) && dhchap_export_private(exchange->work.pair, private_value))
		parcel_put_bytes(parcel, "private_value", private_value, sizeof(private_value));
	parcel_end(parcel);
	explicit_bzero(private_value, sizeof(private_value));
	undumped_scrub_thread();
}

void authentication_save(const struct target_queue *queue, struct parcel *parcel)
{
	const struct authentication_session *session = queue->authentication.session;

	if (!session)
		return;
	parcel_put_struct(parcel, "authentication", exchange_members, &session->exchange);
	if (!dhchap_exchange_is_idle(&session->exchange))
		save_transaction(session, parcel);
}

static bool load_transaction(struct authentication_session *session, struct parcel_node *saved)
{
	struct dhchap_exchange *exchange = &session->exchange;
	size_t size;

	parcel_get_members(saved, transaction_members, exchange);
	session->has_failed = parcel_get_number(saved, "has_failed");
	session->deadline = parcel_get_number(saved, "deadline");
	list_append(&session->queue->target->authenticator.timed_sessions, &session->in_timed);

	const uint8_t *private_value = parcel_get_bytes(saved, "private_value", &size);

	if (needs_pair(exchange) && size == DHCHAP_PRIVATE_SIZE)
		exchange->work.pair = dhchap_import_pair(exchange->group, private_value,
							 exchange->work.public_value);
	undumped_scrub_thread();
	return !needs_pair(exchange) || exchange->work.pair;
}

bool authentication_load(struct target_queue *queue, struct parcel_node *saved)
{
	if (!parcel_has(saved, "authentication"))
		return true;

	struct authentication_session *session = open_session(queue);

	if (!session)
		return false;
	parcel_get_struct(saved, "authentication", exchange_members, &session->exchange);
	summarize(session);
	if (dhchap_exchange_is_idle(&session->exchange))
		return true;

	struct parcel_node transaction = parcel_get_group(saved, "transaction");

	return load_transaction(session, &transaction);
}
