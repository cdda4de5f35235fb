/* SPDX-License-Identifier: BSD-3-Clause */
/* The destination's methods. record.h has their order. */
#include "daemon/mirrors/copy_target.h"
#include "daemon/move/identifiers.h"
#include "daemon/move/promises.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/identity.h"
#include "daemon/state/volume_records.h"
#include "daemon/subsystem_move/definition.h"
#include "daemon/subsystem_move/step.h"
#include "nvme/support/log.h"
#include "nvme/target/handover.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

struct announcement {
	struct move_step step;
	const char *plan;
};

static const struct rpc_param arrive_params[] = {
	MOVE_STEP_PARAMS,
	{"plan", RPC_TEXT(struct announcement, plan), .required = true},
	{0},
};

static int check_can_arrive(struct move_step *step)
{
	struct rpc_service *service = step->call->service;
	uuid_t id;

	if (uuid_parse(step->id, id) < 0)
		return error_set(&step->error, RPC_INVALID_PARAMS, "id: must be a UUID");
	if (nqn_check("subsystem NQN", step->nqn, &step->error) < 0)
		return step->error.code;
	if (!service->state->keeps_objects)
		return error_set(&step->error, -EROFS,
				 "the destination was started with --empty, so it would forget the "
				 "subsystem at a restart; start it without");
	if (step->phase != SUBSYSTEM_STAYS && step->phase != SUBSYSTEM_MOVED)
		return error_set(&step->error, -EBUSY,
				 "subsystem %s has a move in phase %s already", step->nqn,
				 subsystem_phase_names[step->phase]);
	if (step->phase == SUBSYSTEM_STAYS &&
	    target_find_subsystem(server_target(service->server), step->nqn))
		return error_set(&step->error, -EEXIST,
				 "the destination has a subsystem %s of its own", step->nqn);
	return 0;
}

/* The plan is the command's own, and is kept so that the command can be run again. */
static void arrive(struct rpc_call *call, void *state)
{
	struct announcement *announcement = state;
	struct move_step *step = &announcement->step;

	if (!move_step_open(call, step))
		return;
	if (check_can_arrive(step) == 0) {
		json_object *earlier = step->record;

		step->record = json_object_new_object();
		json_set_text(step->record, "id", step->id);
		json_set_text(step->record, "plan", announcement->plan);
		json_set(step->record, "earlier", earlier);
		subsystem_move_put_phase(call->service->state, step->nqn, step->record,
					 SUBSYSTEM_ARRIVING, &step->error);
	}
	move_step_end_when_stored(step);
}

struct guarded_change {
	struct move_step step;
	const char *method;
};

static const struct rpc_param change_params[] = {
	MOVE_STEP_PARAMS,
	{"method", RPC_TEXT(struct guarded_change, method), .required = true},
	{"params", RPC_UNCHECKED},
	{0},
};

/*
 * An ordinary call, but only while this move is arriving. A command that another has overtaken
 * would otherwise make a second subsystem that serves, or delete the one that has been accepted.
 */
static void change_arrival(struct rpc_call *call, void *state)
{
	struct guarded_change *change = state;

	if (move_step_begin(call, &change->step, PHASE_BIT(ARRIVING)))
		move_step_end_with_call(&change->step, change->method,
					json_object_get(json_get(call->params, "params")));
}

struct storage_choice {
	struct move_step step;
	const char *bdev_name;
	uint32_t nsid;
	struct copy_needs needs;
	struct device_promises promises;

	struct bdev *bdev;
	struct bdev_claim claim;
	struct rpc_background background;
};

static const struct rpc_param take_storage_params[] = {
	MOVE_STEP_PARAMS,
	{"nsid", RPC_NUMBER(struct storage_choice, nsid), .minimum = 1, .required = true},
	{"bdev_name", RPC_TEXT(struct storage_choice, bdev_name), .required = true},
	{"size", RPC_NUMBER(struct storage_choice, needs.size), .required = true},
	{"block_size", RPC_NUMBER(struct storage_choice, needs.block_size), .required = true},
	{"encrypted", RPC_FLAG(struct storage_choice, promises.is_encrypted)},
	{"physical_block_size", RPC_NUMBER(struct storage_choice, promises.physical_block_size)},
	{"identifiers", RPC_UNCHECKED},
	{COPY_TARGET_FORCE, RPC_FLAG(struct storage_choice, needs.overwrites)},
	{0},
};

static void look_for_data(void *state)
{
	struct storage_choice *choice = state;

	copy_target_check_content(server_bdevs(choice->step.call->service->server), choice->bdev,
				  choice->needs.overwrites, &choice->step.error);
}

/* After an earlier stay here, the identifiers are on record as those of the storage of then. */
static void free_identifiers(struct state *state, json_object *identifiers)
{
	struct bdev_set *set = server_bdevs(state->service->server);

	for (size_t i = 0; i < json_count(identifiers); i++)
		if (!rpc_plain_string(json_at(identifiers, i)))
			return;
	identity_release_identifiers(state, identifiers);
	for (size_t i = 0; i < json_count(identifiers); i++) {
		const char *text = rpc_plain_string(json_at(identifiers, i));
		uuid_t uuid;

		if (uuid_parse(text, uuid) == 0 && !bdev_set_find_by_uuid(set, uuid))
			identity_release(state, text);
	}
}

static void record_storage(struct rpc_call *call, void *state)
{
	struct storage_choice *choice = state;
	struct move_step *step = &choice->step;
	struct state *records = call->service->state;

	bdev_release(choice->bdev);
	choice->bdev->is_being_measured = false;
	if (!step->error.code && move_step_check(step, PHASE_BIT(ARRIVING)) == 0) {
		json_set(model_child(step->record, "storage"), nsid_key(choice->nsid).text,
			 rpc_new_uuid(choice->bdev->uuid));
		volume_records_note_export(records, choice->bdev);
		free_identifiers(records, json_get(call->params, "identifiers"));
		subsystem_move_put(records, step->nqn, step->record, &step->error);
	}
	move_step_end_when_stored(step);
}

static int check_storage(struct storage_choice *choice)
{
	struct move_step *step = &choice->step;
	struct error *error = &step->error;

	if (json_get(json_get(step->record, "storage"), nsid_key(choice->nsid).text))
		return error_set(error, -EEXIST, "namespace %u has its storage already",
				 choice->nsid);
	choice->bdev = rpc_find_bdev(step->call->service, choice->bdev_name, error);
	if (!choice->bdev ||
	    copy_target_check(step->call->service, choice->bdev, &choice->needs, error) < 0)
		return error->code;
	if (choice->bdev->is_being_measured)
		return error_set(error, -EBUSY, "bdev %.300s is being rescanned; try again",
				 choice->bdev->name);
	/* After a restart it would be empty, and hosts would be told that it is their disk. */
	if (choice->bdev->retention != BDEV_KEEPS_DATA)
		return error_set(error, -EINVAL,
				 "bdev %.300s keeps no data across a restart; choose another",
				 choice->bdev->name);
	return promises_check(&choice->promises, choice->bdev, error);
}

static void take_storage(struct rpc_call *call, void *state)
{
	struct storage_choice *choice = state;

	if (!move_step_begin(call, &choice->step, PHASE_BIT(ARRIVING)))
		return;
	if (check_storage(choice) < 0) {
		move_step_end(&choice->step);
		return;
	}
	bdev_claim(choice->bdev, &choice->claim, choice);
	choice->bdev->is_being_measured = true; /* which keeps it from being deleted */
	rpc_run_in_background(call, &choice->background, look_for_data, record_storage);
}

struct acceptance {
	struct move_step step;
	struct access_change change;
};

static const struct rpc_param accept_params[] = {
	MOVE_STEP_PARAMS,
	{"reservations", RPC_UNCHECKED, .required = true},
	{0},
};

/* Every namespace must lie on the storage that the copy went to, and none may be missing. */
static int check_has_the_copy(struct move_step *step, const struct target_subsystem *subsystem)
{
	json_object *storage = json_get(step->record, "storage");
	json_object *reservations = json_get(step->call->params, "reservations");
	int count = 0;

	for (const struct target_namespace *each =
		     subsystem ? target_subsystem_next_namespace(subsystem, 0) : NULL;
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid), count++) {
		const struct nsid_key nsid = nsid_key(each->nsid);
		const struct bdev *bdev = each->bdev;
		char uuid[UUID_STR_LEN];

		uuid_unparse_lower(bdev->uuid, uuid);
		if (strcmp(json_get_text(storage, nsid.text), uuid) != 0 ||
		    !json_get(reservations, nsid.text))
			return error_set(&step->error, -ESTALE,
					 "namespace %u is not the one that was copied", each->nsid);
	}
	if (!count || count != json_object_object_length(storage))
		return error_set(&step->error, -ENOENT, "a namespace of the subsystem is missing");
	return 0;
}

static int take_over(struct move_step *step)
{
	const struct target_subsystem *subsystem = move_step_subsystem(step);
	struct state *state = step->call->service->state;

	if (check_has_the_copy(step, subsystem) < 0)
		return step->error.code;
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		json_object *table = json_tokener_parse(json_get_text(
			json_get(step->call->params, "reservations"), nsid_key(each->nsid).text));
		int result = target_namespace_import_reservations(each, table, &step->error);

		json_object_put(table);
		if (result < 0)
			return error_prefix(&step->error, "the reservations of namespace %u",
					    each->nsid);
	}
	json_object_object_del(step->record, "earlier");
	if (subsystem_move_put_phase(state, step->nqn, step->record, SUBSYSTEM_ACCEPTED,
				     &step->error) < 0)
		return step->error.code;
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		identifiers_note_move(state, each, NULL);
	log_info("%s: has arrived from another daemon", step->nqn);
	return 0;
}

/* Once it is accepted, hosts may have changed the reservations, so a repeat leaves them alone. */
static void copy_has_ended(struct access_change *change)
{
	struct move_step *step = &container_of(change, struct acceptance, change)->step;

	if (move_step_check(step, PHASE_BIT(ARRIVING) | PHASE_BIT(ACCEPTED)) == 0 &&
	    step->phase == SUBSYSTEM_ARRIVING)
		take_over(step);
	move_step_end_when_stored(step);
}

static void accept_subsystem(struct rpc_call *call, void *state)
{
	struct acceptance *acceptance = state;
	struct move_step *step = &acceptance->step;
	char nqn[TARGET_NQN_SIZE];

	if (!move_step_begin(call, step, PHASE_BIT(ARRIVING) | PHASE_BIT(ACCEPTED)))
		return;
	snprintf(nqn, sizeof(nqn), SUBSYSTEM_MOVE_PRIVATE_NQN "%s", step->id);

	struct target_subsystem *private =
		target_find_subsystem(server_target(call->service->server), nqn);

	acceptance->change.done = copy_has_ended;
	if (private)
		target_subsystem_force_ana_state(private, NVME_ANA_STATE_PERSISTENT_LOSS,
						 &acceptance->change);
	else
		copy_has_ended(&acceptance->change);
}

const struct rpc_method rpc_arrival_methods[] = {
	{"nvmfx_subsystem_move_arrive", arrive, arrive_params,
	 MOVE_STEP_STATE(struct announcement)},
	{"nvmfx_subsystem_move_change", change_arrival, change_params,
	 MOVE_STEP_STATE(struct guarded_change)},
	{"nvmfx_subsystem_move_take_storage", take_storage, take_storage_params,
	 MOVE_STEP_STATE(struct storage_choice)},
	{"nvmfx_subsystem_move_accept", accept_subsystem, accept_params,
	 MOVE_STEP_STATE(struct acceptance)},
	{0},
};
