/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Changes a namespace's reservations, one change at a time, on the control thread:
 *
 *   1. Apply the command to a copy of the table.
 *   2. Have the store make the copy durable. If it persists and there is a ptpl_file, write that
 *      too, on a thread of its own. A failure ends here, and puts the old table back.
 *   3. Publish the copy, and notify the hosts concerned.
 *   4. Send a drain round the workers. Then none reads the old table, and no write of a host
 *      that the change has fenced is in the backend.
 *
 * The next change waits for step 4 too, and so does a report: a second host that fences the same
 * node must not be told that its key is gone while its writes may still land.
 */
#include "nvme/target/reservation/changes.h"

#include "nvme/support/error.h"
#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/store.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/ordering/write_drain.h"
#include "nvme/target/reservation/commands.h"
#include "nvme/target/reservation/file.h"
#include "nvme/target/reservation/notifications.h"
#include "nvme/target/reservation/records.h"
#include "nvme/target/reservation/reservations.h"
#include "nvme/target/reservation/table.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct reservation_change {
	struct list in_namespace;
	struct target_request *request;
	struct reservation_action action;
	request_resume_t *done;
	struct namespace_state *state;
	struct reservation_table *before, *after;
	bool is_storing, was_in_file;
	struct reservation_notices notices;

	struct message message;
	struct target_store_sync sync;
	pthread_t writer;
	struct error error;
	struct write_drain drain;
};

const struct wait_reason reservation_change_wait = {
	.description = "a command is waiting for a change of reservations to take effect",
};

static void begin(struct message *message);

static struct mailbox *control_mailbox(const struct namespace_state *state)
{
	return state->subsystem->target->control_mailbox;
}

static void report_idle(struct message *message)
{
	struct namespace_state *state =
		container_of(message, struct namespace_state, reservations.became_idle);

	reservations_when_idle(state, state->reservations.when_idle);
}

static void finish(struct reservation_change *change, nvme_status_t status)
{
	struct target_request *request = change->request;
	request_resume_t *done = change->done;
	struct namespace_state *state = change->state;
	struct reservations *reservations = &state->reservations;

	list_remove(&change->in_namespace);
	free(change);
	if (!list_is_empty(&reservations->changes))
		mailbox_post(
			control_mailbox(state),
			&list_first(&reservations->changes, struct reservation_change, in_namespace)
				 ->message,
			begin);
	else if (reservations->when_idle)
		mailbox_post(control_mailbox(state), &reservations->became_idle, report_idle);
	done(request, status);
}

static void finish_unchanged(struct reservation_change *change, nvme_status_t status)
{
	free(change->after);
	finish(change, status);
}

static bool aborts(const struct reservation_action *action)
{
	return action->opcode == nvme_cmd_resv_acquire &&
	       action->action == NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT;
}

/* Whether the new table forbids the write, or a Preempt or Clear has just taken its host's key. */
static bool is_fenced_write(const struct write_drain *drain, const struct target_request *write)
{
	const struct reservation_change *change =
		container_of(drain, struct reservation_change, drain);
	const struct reservation_action *action = &change->action;

	if (write->namespace != &change->state->namespace)
		return false;

	struct reservation_host host = reservation_host_of(write->queue->controller);
	const struct registrant *writer = reservation_table_find(change->before, host);

	if (!reservation_table_admits(change->after, host, true))
		return true;
	if (!writer || !change->notices.removed)
		return false;
	/* A holder that preempts its own key stays registered. */
	return !reservation_table_find(change->after, host) ||
	       (aborts(action) && writer->key == action->other_key);
}

/*
 * Makes the preempted hosts' commands that are not in a backend yet fail when they run. Those of a
 * controller that has ended never run.
 */
static void abort_waiting_commands(const struct reservation_change *change)
{
	struct namespace_state *state = change->state;

	namespace_set_flag(state, NS_HAD_PREEMPT_ABORT, true);
	list_for_each(struct target_controller, controller, &state->subsystem->controllers,
		      in_subsystem) {
		struct reservation_host host = reservation_host_of(controller);

		if (reservation_table_find(change->before, host) &&
		    !reservation_table_find(change->after, host))
			controller->visibility.aborts[state->namespace.nsid - 1]++;
	}
}

static void writes_drained(struct write_drain *drain)
{
	struct reservation_change *change = container_of(drain, struct reservation_change, drain);

	reservations_free_table(change->before);
	finish(change, NVME_SC_SUCCESS);
}

/* An administrator will want to know why a host lost its disk. */
static void log_fencing(const struct reservation_change *change)
{
	const char *host = change->request->queue->controller->host->nqn;
	const char *subsystem = change->state->subsystem->nqn;
	uint32_t nsid = change->state->namespace.nsid;

	if (change->notices.removed == NVME_RESV_NOTIFY_RNLPT_REGISTRATION_PREEMPTED)
		log_info("%s: namespace %u: host %s has preempted the reservation key 0x%" PRIx64,
			 subsystem, nsid, host, change->action.other_key);
	else if (change->notices.removed == NVME_RESV_NOTIFY_RNLPT_RESERVATION_PREEMPTED)
		log_info("%s: namespace %u: host %s has cleared all reservation keys", subsystem,
			 nsid, host);
}

static void publish(struct reservation_change *change)
{
	struct namespace_state *state = change->state;

	change->is_storing = false;
	reservations_publish(state, change->after);
	if (aborts(&change->action))
		abort_waiting_commands(change);
	log_fencing(change);
	reservations_notify(state, change->before, change->action.sender, change->notices);
	change->drain.concerns = is_fenced_write;
	change->drain.done = writes_drained;
	change->drain.home = control_mailbox(state);
	write_drain_start(&change->drain, state->subsystem->target);
}

static void fail_to_persist(struct reservation_change *change)
{
	log_error("%s: namespace %u: refusing to change its reservations: %s",
		  change->state->subsystem->nqn, change->state->namespace.nsid, change->error.text);
	change->state->reservations.is_in_file = change->was_in_file;
	reservation_record_put(change->state, change->before);
	finish_unchanged(change, NVME_SC_INTERNAL);
}

static void file_written(struct message *message)
{
	struct reservation_change *change =
		container_of(message, struct reservation_change, message);

	pthread_join(change->writer, NULL);
	if (change->error.code)
		fail_to_persist(change);
	else
		publish(change);
}

static void *write_file(void *argument)
{
	struct reservation_change *change = argument;

	reservation_file_write(change->state->reservations.path, reservations_owner(change->state),
			       change->before, change->after, &change->error);
	mailbox_post(control_mailbox(change->state), &change->message, file_written);
	return NULL;
}

static void update_file(struct reservation_change *change)
{
	if (!change->state->reservations.is_in_file) {
		publish(change);
		return;
	}

	int cause = pthread_create(&change->writer, NULL, write_file, change);

	if (cause) {
		error_set(&change->error, -cause, "cannot start a thread: %s", strerror(cause));
		fail_to_persist(change);
	}
}

static void stored(struct target_store_sync *sync, const struct error *error)
{
	struct reservation_change *change = container_of(sync, struct reservation_change, sync);

	if (error) {
		change->error = *error;
		fail_to_persist(change);
	} else {
		update_file(change);
	}
}

static void persist(struct reservation_change *change)
{
	struct reservations *reservations = &change->state->reservations;
	struct target_store *store = change->state->subsystem->target->records.store;

	change->is_storing = true;
	change->was_in_file = reservations->is_in_file;
	reservations->is_in_file = reservations->path && reservations_can_outlast(change->state) &&
				   (change->before->persists || change->after->persists);
	change->sync.done = stored;
	if (reservation_record_put(change->state, change->after))
		store->sync(store, &change->sync);
	else
		update_file(change);
}

struct reservation_table *reservations_table_being_stored(const struct namespace_state *state)
{
	if (list_is_empty(&state->reservations.changes))
		return NULL;

	const struct reservation_change *change =
		list_first(&state->reservations.changes, struct reservation_change, in_namespace);

	return change->is_storing ? change->after : NULL;
}

/* While the change waited behind others, its host, its namespace or its path may have gone. */
static nvme_status_t check_again(const struct reservation_change *change)
{
	if (!change->request->queue->attached)
		return NVME_SC_ABORT_QUEUE;
	if (list_is_linked(&change->state->in_leaving))
		return REFUSED(NVME_SC_INVALID_FIELD);
	return check_admin_access(change->request);
}

static nvme_status_t decide(struct reservation_change *change)
{
	const struct reservation_action *action = &change->action;
	struct reservation_table *draft = malloc(sizeof(*draft));
	nvme_status_t status = NVME_SC_SUCCESS;

	if (!draft)
		return NVME_SC_INTERNAL;
	reservation_table_copy(draft, change->before);
	if (action->opcode)
		status = reservation_table_apply(draft, action, &change->notices);
	else
		draft->persists = action->persistence == NVME_RESERVATION_CPTPL_PERSIST;
	if (!status && !reservation_table_equals(draft, change->before)) {
		change->after = reservation_table_shrink(draft);
		if (!change->after || !reservation_record_take(change->state))
			status = NVME_SC_INTERNAL;
	}
	free(draft);
	return status;
}

static void begin(struct message *message)
{
	struct reservation_change *change =
		container_of(message, struct reservation_change, message);
	nvme_status_t status = check_again(change);

	change->before = reservations_table(change->state);
	if (!status && change->action.opcode == nvme_cmd_resv_report)
		reservation_report(change->request, change->before);
	else if (!status)
		status = decide(change);
	if (status || !change->after)
		finish_unchanged(change, status);
	else
		persist(change);
}

void reservation_change_start(struct target_request *request, struct namespace_state *state,
			      struct reservation_action action, request_resume_t *done)
{
	struct reservation_change *change = calloc(1, sizeof(*change));

	if (!change) {
		done(request, NVME_SC_INTERNAL);
		return;
	}
	change->request = request;
	change->action = action;
	change->done = done;
	change->state = state;
	if (list_is_empty(&state->reservations.changes))
		mailbox_post(control_mailbox(state), &change->message, begin);
	list_append(&state->reservations.changes, &change->in_namespace);
}

void reservations_when_idle(struct namespace_state *state,
			    void (*next)(struct namespace_state *state))
{
	state->reservations.when_idle = next;
	if (list_is_empty(&state->reservations.changes))
		next(state);
}
