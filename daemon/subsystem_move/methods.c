/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that both the source and the destination have: the query, and the end of a move. */
#include "daemon/move/identifiers.h"
#include "daemon/move/promises.h"
#include "daemon/rpc/describe.h"
#include "daemon/subsystem_move/copies.h"
#include "daemon/subsystem_move/definition.h"
#include "daemon/subsystem_move/keys.h"
#include "daemon/subsystem_move/report.h"
#include "daemon/subsystem_move/step.h"
#include "nvme/bdev/core/health.h"
#include "nvme/support/log.h"
#include "nvme/target/access.h"

#include <errno.h>
#include <stdio.h>

static void describe_progress(struct rpc_service *service, const char *nqn, json_object *object)
{
	struct subsystem_progress progress;

	subsystem_copies_get_progress(service, nqn, &progress);
	json_set_number(object, "done", progress.copied);
	json_set_number(object, "total", progress.total);
	json_set_flag(object, "in_step", progress.is_in_step);
	json_set_flag(object, "uses_link", progress.is_active);
	json_set_number(object, "failures", progress.failures);
	json_set_text(object, "cause", progress.cause.code ? progress.cause.text : NULL);
}

json_object *subsystem_moves_report(struct rpc_service *service)
{
	json_object *list = json_object_new_array();

	model_for_each(nqn, text, subsystem_moves(service->state)) {
		json_object *record = subsystem_move_get(service->state, nqn);
		json_object *object = json_append(list, json_object_new_object());

		json_set_text(object, "nqn", nqn);
		json_set_text(object, "phase", subsystem_phase_names[subsystem_move_phase(record)]);
		if (subsystem_move_phase(record) == SUBSYSTEM_COPYING)
			describe_progress(service, nqn, object);
		json_object_put(record);
	}
	return list;
}

unsigned subsystem_moves_count_given_up(const struct rpc_service *service)
{
	unsigned count = 0;

	model_for_each(nqn, text, subsystem_moves(service ? service->state : NULL)) {
		json_object *record = subsystem_move_get(service->state, nqn);

		count += subsystem_move_phase(record) == SUBSYSTEM_GIVEN_UP;
		json_object_put(record);
	}
	return count;
}

static void describe_subsystem(const struct target_subsystem *subsystem, json_object *object)
{
	json_object *storage = model_child(object, "storage");
	char digest[UUID_STR_LEN];

	subsystem_digest(json_set(object, "definition", subsystem_define(subsystem)), digest);
	json_set_text(object, "digest", digest);
	json_set(object, "users", subsystem_describe_users(subsystem));
	json_set_number(object, "min_cntlid", subsystem->min_cntlid);
	json_set_number(object, "max_cntlid", subsystem->max_cntlid);
	json_set_text(object, "tls", subsystem_strictest_tls(subsystem));
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		struct bdev *bdev = each->bdev;
		const struct device_promises promises = promises_of(bdev);
		json_object *promised =
			model_child(model_child(object, "promises"), nsid_key(each->nsid).text);

		json_set_flag(promised, "encrypted", promises.is_encrypted);
		json_set_number(promised, "physical_block_size", promises.physical_block_size);
		json_set(storage, nsid_key(each->nsid).text, rpc_new_uuid(bdev->uuid));
		if (namespace_lacks_device(each) || bdev_has_failed(bdev))
			json_set_text(object, "failed_bdev", bdev->name);
	}
}

static const struct rpc_param get_params[] = {
	{"nqn", RPC_TEXT(struct move_step, nqn), .required = true},
	{0},
};

static void get_move(struct rpc_call *call, void *state)
{
	struct move_step *step = state;

	if (!move_step_open(call, step))
		return;

	const struct target_subsystem *subsystem = move_step_subsystem(step);
	const struct error *unstored = store_failure(call->service->state->store);

	step->result = json_object_new_object();
	json_set(step->result, "move", json_object_get(step->record));
	json_set_flag(step->result, "drained",
		      target_is_drained(server_target(call->service->server)));
	json_set_text(step->result, "state_error", unstored ? unstored->text : NULL);
	describe_progress(call->service, step->nqn, model_child(step->result, "progress"));
	if (subsystem)
		describe_subsystem(subsystem, model_child(step->result, "subsystem"));
	move_step_end(step);
}

/* What a source keeps for good. */
static json_object *make_last_record(const json_object *record)
{
	static const char *const kept[] = {"version", "id", "min_cntlid", "max_cntlid"};
	json_object *last = json_object_new_object();

	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		json_set(last, kept[i], json_object_get(json_get(record, kept[i])));
	json_set_text(last, "phase", subsystem_phase_names[SUBSYSTEM_MOVED]);
	return last;
}

static bool exists(const struct move_step *step, const char *nqn)
{
	return target_find_subsystem(server_target(step->call->service->server), nqn);
}

/* Dropping a record must not open a subsystem that lacks the current data. */
static int check_can_end(struct move_step *step, bool forgets)
{
	struct subsystem_progress progress;
	char private[TARGET_NQN_SIZE];

	subsystem_copies_get_progress(step->call->service, step->nqn, &progress);
	snprintf(private, sizeof(private), SUBSYSTEM_MOVE_PRIVATE_NQN "%s", step->id);
	if (progress.is_active || exists(step, private))
		return error_set(&step->error, -EBUSY, "the move's link is still there");
	if ((step->phase == SUBSYSTEM_ARRIVING || forgets) && exists(step, step->nqn))
		return error_set(&step->error, -EBUSY,
				 "subsystem %s lacks the current data, and would serve again; "
				 "remove it first, with `nvmfxd subsystem remove`",
				 step->nqn);
	return 0;
}

static const struct rpc_param end_params[] = {
	MOVE_STEP_PARAMS,
	{"forget", RPC_IS_FLAG},
	{0},
};

static void end(struct rpc_call *call, void *state)
{
	struct move_step *step = state;
	struct state *records = call->service->state;

	if (!move_step_begin(call, step,
			     PHASE_BIT(CANCELLED) | PHASE_BIT(GIVEN_UP) | PHASE_BIT(MOVED) |
				     PHASE_BIT(ARRIVING) | PHASE_BIT(ACCEPTED)))
		return;

	bool has_left = step->phase == SUBSYSTEM_GIVEN_UP || step->phase == SUBSYSTEM_MOVED;
	bool forgets = has_left && json_get_flag(call->params, "forget");
	json_object *next = has_left && !forgets
				    ? make_last_record(step->record)
				    : json_object_get(json_get(step->record, "earlier"));

	if (check_can_end(step, forgets) == 0) {
		moved_keys_delete_files(records, step->record);
		subsystem_move_put(records, step->nqn, next, &step->error);
	}
	if (forgets && !step->error.code) {
		identifiers_forget_departure(records, step->nqn);
		log_warning("%s: its move is forgotten, so its old data can be served again",
			    step->nqn);
	}
	json_object_put(next);
	move_step_end_when_stored(step);
}

const struct rpc_method rpc_subsystem_move_methods[] = {
	{"nvmfx_get_subsystem_move", get_move, get_params, MOVE_STEP_STATE(struct move_step)},
	{"nvmfx_subsystem_move_end", end, end_params, MOVE_STEP_STATE(struct move_step)},
	{0},
};
