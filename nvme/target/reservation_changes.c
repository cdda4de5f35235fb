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
#include "nvme/support/log.h"
#include "nvme/target/controller.h"
#include "nvme/target/gates.h"
#include "nvme/target/reservation_file.h"
#include "nvme/target/write_drain.h"

#include <inttypes.h>

struct job {
	struct list in_namespace;
	struct reservation_change *change;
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

static void begin(struct message *message);

static struct mailbox *control_mailbox(const struct namespace_state *state)
{
	return state->subsystem->target->control_mailbox;
}

static void finish(struct job *job, nvme_status_t status)
{
	struct reservation_change *change = job->change;
	struct namespace_state *state = job->state;
	struct reservations *reservations = &state->reservations;

	list_remove(&job->in_namespace);
	free(job);
	if (!list_is_empty(&reservations->changes))
		mailbox_post(control_mailbox(state),
			     &list_first(&reservations->changes, struct job, in_namespace)->message,
			     begin);
	else if (reservations->resume_removal)
		mailbox_post(control_mailbox(state), &state->tour, reservations->resume_removal);
	change->done(change, status);
}

static void finish_unchanged(struct job *job, nvme_status_t status)
{
	free(job->after);
	finish(job, status);
}

static bool aborts(const struct reservation_action *action)
{
	return action->opcode == nvme_cmd_resv_acquire &&
	       action->action == NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT;
}

/* The new table forbids it, or a Preempt or Clear has just taken its host's key. */
static bool is_fenced_write(const struct write_drain *drain, const struct target_request *write)
{
	const struct job *job = container_of(drain, struct job, drain);
	const struct reservation_action *action = &job->change->action;

	if (write->namespace != &job->state->namespace)
		return false;

	struct reservation_host host = reservation_host_of(write->queue->controller);
	const struct registrant *writer = reservation_table_find(job->before, host);

	if (!reservation_table_admits(job->after, host, true))
		return true;
	if (!writer || !job->notices.removed)
		return false;
	/* A holder that preempts its own key stays registered. */
	return !reservation_table_find(job->after, host) ||
	       (aborts(action) && writer->key == action->other_key);
}

/* Those that are in no backend yet. An ended controller's are behind a fence for good. */
static void abort_waiting_commands(const struct job *job)
{
	struct namespace_state *state = job->state;

	namespace_set_gate(state, GATE_ABORTED, true);
	list_for_each(struct target_controller, controller, &state->subsystem->controllers,
		      in_subsystem) {
		struct reservation_host host = reservation_host_of(controller);

		if (reservation_table_find(job->before, host) &&
		    !reservation_table_find(job->after, host))
			controller->visibility.aborts[state->namespace.nsid - 1]++;
	}
}

static void writes_drained(struct write_drain *drain)
{
	struct job *job = container_of(drain, struct job, drain);

	reservations_free_table(job->before);
	finish(job, NVME_SC_SUCCESS);
}

/* Somebody will ask why a host lost its disk. */
static void log_fencing(const struct job *job)
{
	const struct reservation_change *change = job->change;
	const char *host = change->request->queue->controller->host->nqn;
	const char *subsystem = job->state->subsystem->nqn;
	uint32_t nsid = job->state->namespace.nsid;

	if (job->notices.removed == NVME_RESV_NOTIFY_RNLPT_REGISTRATION_PREEMPTED)
		log_info("%s: namespace %u: host %s has preempted the reservation key 0x%" PRIx64,
			 subsystem, nsid, host, change->action.other_key);
	else if (job->notices.removed == NVME_RESV_NOTIFY_RNLPT_RESERVATION_PREEMPTED)
		log_info("%s: namespace %u: host %s has cleared all reservation keys", subsystem,
			 nsid, host);
}

static void publish(struct job *job)
{
	struct namespace_state *state = job->state;

	job->is_storing = false;
	reservations_publish(state, job->after);
	if (aborts(&job->change->action))
		abort_waiting_commands(job);
	log_fencing(job);
	reservations_notify(state, job->before, job->change->action.sender, job->notices);
	job->drain.concerns = is_fenced_write;
	job->drain.passed = writes_drained;
	job->drain.home = control_mailbox(state);
	write_drain_start(&job->drain, state->subsystem->target);
}

static void fail_to_persist(struct job *job)
{
	log_error("%s: namespace %u: refusing to change its reservations: %s",
		  job->state->subsystem->nqn, job->state->namespace.nsid, job->error.text);
	job->state->reservations.is_in_file = job->was_in_file;
	reservation_record_put(job->state, job->before);
	finish_unchanged(job, NVME_SC_INTERNAL);
}

static void file_written(struct message *message)
{
	struct job *job = container_of(message, struct job, message);

	pthread_join(job->writer, NULL);
	if (job->error.code)
		fail_to_persist(job);
	else
		publish(job);
}

static void *write_file(void *argument)
{
	struct job *job = argument;

	reservation_file_write(job->state->reservations.path, reservations_owner(job->state),
			       job->before, job->after, &job->error);
	mailbox_post(control_mailbox(job->state), &job->message, file_written);
	return NULL;
}

static void update_file(struct job *job)
{
	if (!job->state->reservations.is_in_file) {
		publish(job);
		return;
	}

	int cause = pthread_create(&job->writer, NULL, write_file, job);

	if (cause) {
		error_set(&job->error, -cause, "cannot start a thread: %s", strerror(cause));
		fail_to_persist(job);
	}
}

static void stored(struct target_store_sync *sync, const struct error *error)
{
	struct job *job = container_of(sync, struct job, sync);

	if (error) {
		job->error = *error;
		fail_to_persist(job);
	} else {
		update_file(job);
	}
}

static void persist(struct job *job)
{
	struct reservations *reservations = &job->state->reservations;
	struct target_store *store = job->state->subsystem->target->records.store;

	job->is_storing = true;
	job->was_in_file = reservations->is_in_file;
	reservations->is_in_file = reservations->path && reservations_can_outlast(job->state) &&
				   (job->before->persists || job->after->persists);
	job->sync.done = stored;
	if (reservation_record_put(job->state, job->after))
		store->sync(store, &job->sync);
	else
		update_file(job);
}

struct reservation_table *reservations_table_being_stored(const struct namespace_state *state)
{
	if (list_is_empty(&state->reservations.changes))
		return NULL;

	const struct job *job = list_first(&state->reservations.changes, struct job, in_namespace);

	return job->is_storing ? job->after : NULL;
}

/* While it waited for its turn, its host, its namespace or its path may have gone. */
static nvme_status_t check_again(const struct job *job)
{
	if (!job->change->request->queue->attached)
		return NVME_SC_ABORT_QUEUE;
	if (list_is_linked(&job->state->in_leaving))
		return REFUSED(NVME_SC_INVALID_FIELD);
	return check_admin_access(job->change->request);
}

static nvme_status_t decide(struct job *job)
{
	const struct reservation_action *action = &job->change->action;
	struct reservation_table *draft = malloc(sizeof(*draft));
	nvme_status_t status = NVME_SC_SUCCESS;

	if (!draft)
		return NVME_SC_INTERNAL;
	reservation_table_copy(draft, job->before);
	if (action->opcode)
		status = reservation_table_apply(draft, action, &job->notices);
	else
		draft->persists = action->persistence == NVME_RESERVATION_CPTPL_PERSIST;
	if (!status && !reservation_table_equals(draft, job->before)) {
		job->after = reservation_table_shrink(draft);
		if (!job->after || !reservation_record_take(job->state))
			status = NVME_SC_INTERNAL;
	}
	free(draft);
	return status;
}

static void begin(struct message *message)
{
	struct job *job = container_of(message, struct job, message);
	nvme_status_t status = check_again(job);

	job->before = reservations_table(job->state);
	if (!status && job->change->action.opcode == nvme_cmd_resv_report)
		reservation_report(job->change->request, job->before);
	else if (!status)
		status = decide(job);
	if (status || !job->after)
		finish_unchanged(job, status);
	else
		persist(job);
}

void reservation_change_start(struct reservation_change *change, struct namespace_state *state)
{
	struct job *job = calloc(1, sizeof(*job));

	if (!job) {
		change->done(change, NVME_SC_INTERNAL);
		return;
	}
	job->change = change;
	job->state = state;
	if (list_is_empty(&state->reservations.changes))
		mailbox_post(control_mailbox(state), &job->message, begin);
	list_append(&state->reservations.changes, &job->in_namespace);
}

bool reservations_delay_removal(struct namespace_state *state, void (*resume)(struct message *))
{
	state->reservations.resume_removal = resume;
	return !list_is_empty(&state->reservations.changes);
}
