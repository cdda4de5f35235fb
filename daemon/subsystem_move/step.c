/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/subsystem_move/step.h"

#include <errno.h>
#include <string.h>

const struct rpc_param move_step_params[] = {MOVE_STEP_PARAMS, {0}};

bool move_step_open(struct rpc_call *call, struct move_step *step)
{
	const struct state *state = call->service->state;

	step->call = call;
	step->record = subsystem_move_get(state, step->nqn);
	step->phase = subsystem_move_phase(step->record);
	if (!state || !*state->directory.path)
		error_set(&step->error, -EROFS,
			  "a move must outlast a restart, and this daemon has no state directory; "
			  "start it with --state-dir");
	else if (!step->record && json_get(subsystem_moves(state), step->nqn))
		error_set(&step->error, -ENOMEM, "out of memory");
	else
		return true;
	move_step_end(step);
	return false;
}

int move_step_check(struct move_step *step, unsigned phases)
{
	json_object_put(step->record);
	step->record = subsystem_move_get(step->call->service->state, step->nqn);
	step->phase = subsystem_move_phase(step->record);
	if (!step->record || strcmp(json_get_text(step->record, "id"), step->id) != 0)
		return error_set(&step->error, -ENOENT,
				 "this daemon has no part in move %.40s of subsystem %.230s",
				 step->id, step->nqn);
	if (!(phases & 1U << step->phase))
		return error_set(&step->error, -EINVAL,
				 "the move of subsystem %.230s is in phase %s here, which does not "
				 "allow %s",
				 step->nqn, subsystem_phase_names[step->phase],
				 step->call->method->name);
	return 0;
}

bool move_step_begin(struct rpc_call *call, struct move_step *step, unsigned phases)
{
	if (!move_step_open(call, step))
		return false;
	if (move_step_check(step, phases) == 0)
		return true;
	move_step_end(step);
	return false;
}

struct target_subsystem *move_step_subsystem(const struct move_step *step)
{
	struct target_subsystem *subsystem =
		target_find_subsystem(server_target(step->call->service->server), step->nqn);

	return subsystem && !subsystem->is_leaving ? subsystem : NULL;
}

void move_step_end(struct move_step *step)
{
	json_object_put(step->record);
	if (!step->error.code) {
		rpc_succeed(step->call, step->result ?: json_object_new_boolean(true));
		return;
	}
	json_object_put(step->result);
	rpc_fail(step->call, step->error.code, "%s", step->error.text);
}

static void called(void *context, json_object *result, const struct error *failure)
{
	struct move_step *step = context;

	json_object_put(result);
	if (failure)
		step->error = *failure;
	move_step_end(step);
}

void move_step_end_with_call(struct move_step *step, const char *method, json_object *params)
{
	state_call_start(step->call->service, method, params, called, step);
}

static void stored(struct target_store_sync *sync, const struct error *error)
{
	struct move_step *step = container_of(sync, struct move_step, sync);
	struct target_subsystem *subsystem = move_step_subsystem(step);

	if (error)
		error_set(&step->error, -EIO, "the move cannot be stored: %s", error->text);
	/* The source's paths are its own while it switches. */
	else if (subsystem && subsystem->forced_ana_state != NVME_ANA_STATE_CHANGE)
		subsystem_move_apply(step->call->service->state, subsystem);
	move_step_end(step);
}

void move_step_end_when_stored(struct move_step *step)
{
	step->sync.done = stored;
	if (step->error.code)
		move_step_end(step);
	else
		store_sync(step->call->service->state->store, &step->sync, STORE_ESSENTIAL);
}
