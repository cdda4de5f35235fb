/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/retry.h"

#include "daemon/state/volumes.h"

#include "nvme/bdev/kinds.h"

#include <string.h>

#define RETRY_PERIOD (2 * SECOND)
/* Opening a drive resets it, so one that turned out to be the wrong drive is tried less often. */
#define ROUNDS_FOR_OTHER_DRIVE 4
#define MAX_ATTEMPTS 32 /* at once: each has a thread */

static void attempt(struct pending *pending);

/* What has come back may be their base or their key. */
static void hasten_stacks(struct state *state)
{
	list_for_each(struct pending, pending, &state->pending, in_state) {
		const struct bdev_kind *kind =
			bdev_kind_created_by(pending->method, pending->params);

		pending->is_due |= kind && kind->lies_on_bdevs;
	}
}

static void attempt_ended(void *context, json_object *result, const struct error *failure)
{
	struct pending *pending = context;
	struct state *state = pending->state;
	pending_done_t *done = pending->done;

	json_object_put(result);
	pending->is_being_tried = false;
	state->attempt_count--;
	if (failure)
		pending_note_failure(pending, failure);
	else if (pending->is_key)
		pending_revive_key(pending);
	if (!failure)
		hasten_stacks(state);
	if (pending->wake) {
		retry_wake_t *wake = pending->wake;

		pending->wake = NULL;
		wake(pending->wake_context);
	}
	if (done && failure && pending->done_needs_new_attempt) {
		attempt(pending);
	} else if (done) {
		pending->done = NULL;
		done(pending->context, failure ? &pending->cause : NULL);
	}
	loop_task_schedule(server_loop(state->service->server), &state->next_attempts);
}

static void attempt(struct pending *pending)
{
	json_object *params =
		pending->is_key ? model_copy(pending->params) : json_object_get(pending->params);

	if (pending->is_key)
		json_set_text(params, "name", PENDING_TEMPORARY_KEY);
	pending->is_due = pending->done_needs_new_attempt = false;
	pending->is_being_tried = true;
	pending->state->attempt_count++;
	rpc_call_start(pending->state->service, pending->method, params, attempt_ended, pending);
}

void retry_now(struct pending *pending, pending_done_t *done, void *context)
{
	pending->done = done;
	pending->context = context;
	pending->done_needs_new_attempt = true;
	if (!pending->is_being_tried)
		attempt(pending);
}

unsigned retry_await_controller(struct state *state, const char *name, retry_wake_t *wake,
				void *context)
{
	unsigned count = 0;

	if (!state)
		return 0;
	list_for_each(struct pending, pending, &state->pending, in_state) {
		if (!pending->is_being_tried || !pending->lost_nsid || pending->wake ||
		    strcmp(json_get_text(pending->params, "name"), name) != 0)
			continue;
		pending->wake = wake;
		pending->wake_context = context;
		count++;
	}
	return count;
}

static void start_due_attempts(struct loop_task *task)
{
	struct state *state = container_of(task, struct state, next_attempts);

	list_for_each(struct pending, pending, &state->pending, in_state) {
		if (state->attempt_count >= MAX_ATTEMPTS || state->service->stop_requested)
			return;
		if (pending->is_due && !pending->is_being_tried && pending_is_wanted(pending))
			attempt(pending);
	}
}

static void retry_all(struct loop_timer *timer)
{
	struct state *state = container_of(timer, struct state, retry);
	struct loop *loop = server_loop(state->service->server);
	bool is_turn_of_drives = ++state->retry_round % ROUNDS_FOR_OTHER_DRIVE == 0;

	if (state->service->stop_requested)
		return;
	state_catch_up(state);
	server_retry_addresses(state->service->server);
	volumes_review(state->service, is_turn_of_drives);
	list_for_each_safe(struct pending, pending, &state->pending, in_state) {
		if (pending->is_being_tried)
			continue;
		if (!pending_is_wanted(pending))
			pending_forget(pending);
		else if (is_turn_of_drives || !pending_is_controller(pending) ||
			 !json_count(pending->mismatched))
			pending->is_due = true;
	}
	loop_task_schedule(loop, &state->next_attempts);
	loop_timer_set(loop, timer, loop->now + RETRY_PERIOD);
}

void retry_init(struct state *state)
{
	loop_timer_init(&state->retry, retry_all);
	loop_task_init(&state->next_attempts, start_due_attempts);
}

void retry_start(struct state *state)
{
	loop_timer_set(server_loop(state->service->server), &state->retry,
		       clock_now() + RETRY_PERIOD);
}

void retry_stop(struct state *state)
{
	loop_timer_cancel(&state->retry);
	loop_task_cancel(&state->next_attempts);
	json_recover();
	state_catch_up(state); /* the last chance */
}
