/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Changes a namespace's reservations, one change at a time, on the control thread:
 *
 *   1. Apply the command to a copy of the table.
 *   2. If it persists, write the copy to the file on a thread of its own. A failure ends here.
 *   3. Publish the copy, and notify the hosts concerned.
 *   4. Send a barrier round the workers. Then none reads the old table, and after Preempt and
 *      Abort no write of a preempted host is in the backend.
 *
 * The next change waits for step 4 too: a second host that fences the same node must not be told
 * that its key is gone while its writes may still land.
 */
#include "nvme/support/log.h"
#include "nvme/target/barrier.h"
#include "nvme/target/controller.h"
#include "nvme/target/gates.h"
#include "nvme/target/reservation_file.h"

#include <inttypes.h>

struct job {
	struct list in_namespace;
	struct reservation_change *change;
	struct namespace_state *state;
	const struct reservation_table *before;
	struct reservation_table *after;
	struct reservation_notices notices;

	struct message message;
	pthread_t writer;
	struct error error;
	struct write_barrier barrier;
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

static bool is_preempted_write(const struct write_barrier *barrier,
			       const struct target_request *write)
{
	const struct job *job = container_of(barrier, struct job, barrier);
	const struct reservation_action *action = &job->change->action;

	if (!aborts(action) || write->namespace != &job->state->namespace)
		return false;

	const uint8_t *host_id = write->queue->controller->host_id;
	const struct registrant *writer = reservation_table_find(job->before, host_id);

	/* A holder that preempts its own key stays registered. */
	return writer &&
	       (writer->key == action->other_key || !reservation_table_find(job->after, host_id));
}

/* Those that are in no backend yet. An ended controller's are behind a fence for good. */
static void abort_waiting_commands(const struct job *job)
{
	struct namespace_state *state = job->state;

	namespace_set_gate(state, GATE_ABORTED, true);
	list_for_each(struct target_controller, controller, &state->subsystem->controllers,
		      in_subsystem) {
		if (reservation_table_find(job->before, controller->host_id) &&
		    !reservation_table_find(job->after, controller->host_id))
			controller->view.aborts[state->namespace.nsid - 1]++;
	}
}

static void barrier_passed(struct write_barrier *barrier)
{
	struct job *job = container_of(barrier, struct job, barrier);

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

	reservations_publish(state, job->after);
	if (aborts(&job->change->action))
		abort_waiting_commands(job);
	log_fencing(job);
	reservations_notify(state, job->before, job->change->action.host_id, job->notices);
	job->barrier.concerns = is_preempted_write;
	job->barrier.passed = barrier_passed;
	job->barrier.home = control_mailbox(state);
	write_barrier_start(&job->barrier, state->subsystem->target);
}

static void fail_to_persist(struct job *job)
{
	log_error("%s: namespace %u: refusing to change its reservations: %s",
		  job->state->subsystem->nqn, job->state->namespace.nsid, job->error.text);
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

static void persist(struct job *job)
{
	int cause = pthread_create(&job->writer, NULL, write_file, job);

	if (cause) {
		error_set(&job->error, -cause, "cannot start a thread: %s", strerror(cause));
		fail_to_persist(job);
	}
}

static nvme_status_t decide(struct job *job)
{
	const struct reservation_change *change = job->change;
	const struct namespace_state *state = job->state;
	bool asks_to_persist = change->action.persistence == NVME_RESERVATION_CPTPL_PERSIST;

	/* While it waited for its turn, its host, its namespace or its path may have gone. */
	if (!change->request->queue->attached)
		return NVME_SC_ABORT_QUEUE;
	if (list_is_linked(&state->in_leaving))
		return REFUSED(NVME_SC_INVALID_FIELD);

	nvme_status_t refusal = view_admin_refusal(change->request);

	if (refusal)
		return refusal;
	if (asks_to_persist && !state->reservations.path) {
		log_warning(
			"%s: namespace %u: refusing host %s, which wants reservations to outlast "
			"a power loss; add the namespace with a ptpl_file",
			state->subsystem->nqn, state->namespace.nsid,
			change->request->queue->controller->host->nqn);
		return REFUSED(NVME_SC_INVALID_FIELD);
	}
	job->before = reservations_table(state);
	job->after = malloc(sizeof(*job->after));
	if (!job->after)
		return NVME_SC_INTERNAL;
	*job->after = *job->before;
	if (change->action.opcode)
		return reservation_table_apply(job->after, &change->action, &job->notices);
	job->after->persists = asks_to_persist;
	return NVME_SC_SUCCESS;
}

static void begin(struct message *message)
{
	struct job *job = container_of(message, struct job, message);
	nvme_status_t status = decide(job);

	if (status || reservation_table_equals(job->before, job->after))
		finish_unchanged(job, status);
	else if (job->before->persists || job->after->persists)
		persist(job);
	else
		publish(job);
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
