/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that start, show, limit and cancel a namespace's move. */
#include "daemon/mirrors/copy_target.h"
#include "daemon/move/move.h"
#include "daemon/move/promises.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/mirror_records.h"
#include "daemon/state/stacks.h"
#include "daemon/state/volume_records.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>

struct request {
	const char *nqn, *bdev_name;
	uint32_t nsid;
	uint64_t max_rate;
	bool overwrites, allows_plain_text, allows_ram, allows_torn_writes;
	bool closes_source, closes_destination;

	struct rpc_call *call;
	struct move_record record;
	struct bdev *source; /* it is not held, so it may be gone after the first step */
	struct bdev *destination;
	struct bdev_stack hold;
	struct rpc_background background;
	struct target_store_sync sync;
	struct error error;
};

const char *move_state_name(const struct move *move)
{
	if (move->record.stage == MOVE_COPYING && !move->copy)
		return "waiting";
	return move_stage_names[move->record.stage];
}

static json_object *describe_end(const struct move_end *end)
{
	json_object *object = json_object_new_object();

	json_set_text(object, "bdev", end->name);
	json_set_text(object, "backend", end->backend);
	json_set_flag(object, "closed", end->was_closed);
	return object;
}

uint64_t move_bytes_done(struct move *move)
{
	const struct move_record *record = &move->record;
	struct ns_copy_progress progress = {0};

	if (record->stage == MOVE_SWITCHED || record->stage == MOVE_DONE)
		return record->block_count * record->block_size;
	if (record->stage == MOVE_ERASING)
		return move->eraser.erased * record->block_size;
	if (move->copy)
		ns_copy_get_progress(move->copy, &progress);
	return progress.copied;
}

static json_object *move_describe(struct move *move)
{
	const struct move_record *record = &move->record;
	json_object *object = json_object_new_object();

	json_set_text(object, "id", record->id);
	json_set_text(object, "nqn", record->nqn);
	json_set_number(object, "nsid", record->nsid);
	json_set(object, "uuid", rpc_new_uuid(record->uuid));
	json_set_text(object, "state", move_state_name(move));
	json_set(object, "source", describe_end(&record->source));
	json_set(object, "destination", describe_end(&record->destination));
	json_set_number(object, "done", move_bytes_done(move));
	json_set_number(object, "total", record->block_count * record->block_size);
	json_set_number(object, "max_rate", record->max_rate);
	json_set_text(object, "delay", move->delay.code ? move->delay.text : NULL);
	json_set_text(object, "failure", record->failure.code ? record->failure.text : NULL);
	return object;
}

static void get_moves(struct rpc_call *call, void *state)
{
	json_object *list = json_object_new_array();

	(void)state;
	list_for_each(struct move, move, moves_all(), in_all)
		json_append(list, move_describe(move));
	rpc_succeed(call, list);
}

static void fail(struct rpc_call *call, const struct request *request)
{
	rpc_fail(call, request->error.code, "%s", request->error.text);
}

static const struct target_namespace *find_namespace(struct rpc_call *call, struct request *request)
{
	const struct target_subsystem *subsystem =
		target_find_subsystem(server_target(call->service->server), request->nqn);
	const struct target_namespace *namespace =
		subsystem && !subsystem->is_leaving
			? target_subsystem_next_namespace(subsystem, request->nsid - 1)
			: NULL;

	if (namespace && namespace->nsid == request->nsid)
		return namespace;
	error_set(&request->error, -ENOENT,
		  "there is no namespace %u in %.300s; nvmf_get_subsystems lists them",
		  request->nsid, request->nqn);
	return NULL;
}

/* A move that has been given up does not count: it only has its destination still to erase. */
static struct move *find_move(const char *nqn, uint32_t nsid)
{
	list_for_each(struct move, move, moves_all(), in_all)
		if (move->record.stage <= MOVE_SWITCHED && move->record.nsid == nsid &&
		    strcmp(move->record.nqn, nqn) == 0)
			return move;
	return NULL;
}

/* What the namespace has, and would lose there. */
static int check_losses(const struct request *request, struct error *error)
{
	const struct bdev *source = request->source, *destination = request->destination;

	if (destination->retention == BDEV_STORES_NOTHING)
		return error_set(error, -EINVAL, "bdev %s stores nothing; choose another",
				 destination->name);
	if (destination->retention == BDEV_LOSES_DATA && source->retention == BDEV_KEEPS_DATA &&
	    !request->allows_ram)
		return error_set(
			error, -EPERM,
			"bdev %s is in RAM, so the data would be lost when the daemon stops; "
			"choose another, or give allow_ram",
			destination->name);

	struct device_promises promises = promises_of(source);

	promises.is_encrypted &= !request->allows_plain_text;
	if (request->allows_torn_writes)
		promises.physical_block_size = 0;
	return promises_check(&promises, destination, error);
}

static int check_is_not_moving(const struct request *request, struct error *error)
{
	const struct move *other = find_move(request->nqn, request->nsid);

	if (other)
		return error_set(
			error, -EBUSY,
			"namespace %u is being moved to %.500s; wait for that, or cancel it",
			request->nsid, other->record.destination.backend);
	return 0;
}

static int check_request(struct rpc_call *call, struct request *request)
{
	struct ns_copy_options options = {.namespace = find_namespace(call, request),
					  .overwrites = request->overwrites};
	struct error *error = &request->error;

	if (!options.namespace || check_is_not_moving(request, error) < 0)
		return error->code;
	/* Its reservations would go by its device's UUID. */
	if (uuid_is_null(options.namespace->uuid))
		return error_set(error, -EINVAL,
				 "namespace %u has no UUID to take along; add it again with one",
				 request->nsid);
	options.destination = rpc_find_bdev(call->service, request->bdev_name, error);
	if (!options.destination || ns_copy_check(call->service, &options, error) < 0)
		return error->code;
	request->source = options.namespace->bdev;
	request->destination = options.destination;
	request->record.block_count = options.namespace->block_count;
	uuid_copy(request->record.uuid, options.namespace->uuid);
	return check_losses(request, error);
}

static void complete_record(struct rpc_call *call, struct request *request)
{
	struct move_record *record = &request->record;
	uuid_t id;

	uuid_generate_random(id);
	uuid_unparse_lower(id, record->id);
	snprintf(record->nqn, sizeof(record->nqn), "%s", request->nqn);
	record->nsid = request->nsid;
	record->block_size = request->source->block_size;
	record->max_rate = request->max_rate;
	record->is_transient = !call->service->state->keeps_objects;
	move_end_describe(&record->source, request->source);
	move_end_describe(&record->destination, request->destination);
	record->source.is_to_be_closed = request->closes_source;
	record->destination.is_to_be_closed = request->closes_destination;
}

static void look_at_destination(void *state)
{
	struct request *request = state;
	struct error error;

	if (copy_target_check_content(request->destination->set, request->destination,
				      request->overwrites, &error) < 0)
		request->error = error;
}

static void begin_move(struct target_store_sync *sync, const struct error *failure)
{
	struct request *request = container_of(sync, struct request, sync);
	struct state *state = request->call->service->state;
	const struct move_record *record = &request->record;

	bdev_stack_release(&request->hold);
	if (failure)
		error_set(&request->error, failure->code == -EAGAIN ? -ENOSPC : failure->code,
			  "the move cannot be stored, and has not begun: %.600s", failure->text);
	else if (check_is_not_moving(request, &request->error) == 0)
		log_info("%s: moving namespace %u from %s to %s", record->nqn, record->nsid,
			 record->source.backend, record->destination.backend);

	struct move *move = request->error.code ? NULL : move_start(state, record, &request->error);

	if (move) {
		key_checks_forget(state, request->destination);
		rpc_succeed(request->call, move_describe(move));
		return;
	}
	move_record_delete(state, record);
	fail(request->call, request);
}

/* What hosts wrote may look like a volume store, so the destination counts as exported from now. */
static void store_move(struct rpc_call *call, void *state)
{
	struct request *request = state;

	if (request->error.code) {
		bdev_stack_release(&request->hold);
		fail(call, request);
		return;
	}
	volume_records_note_export(call->service->state, request->destination);
	mirror_records_note_use(call->service->state, request->destination);
	move_record_put(call->service->state, &request->record);
	request->sync.done = begin_move;
	store_sync(call->service->state->store, &request->sync, STORE_ORDINARY);
}

static void start(struct rpc_call *call, void *state)
{
	struct request *request = state;

	if (check_request(call, request) < 0) {
		fail(call, request);
		return;
	}
	complete_record(call, request);
	request->call = call;
	move_hold_device(&request->hold, &request->destination);
	rpc_run_in_background(call, &request->background, look_at_destination, store_move);
}

static void answer_when_stored(struct target_store_sync *sync, const struct error *failure)
{
	struct request *request = container_of(sync, struct request, sync);

	if (failure)
		rpc_fail(request->call, -ENOSPC,
			 "the change is in force, but will outlast a restart only once it can be "
			 "stored: %s",
			 failure->text);
	else
		rpc_succeed_with_true(request->call);
}

static void change(struct rpc_call *call, struct request *request, bool cancels)
{
	struct move *move = find_move(request->nqn, request->nsid);

	if (!move) {
		rpc_fail(call, -ENOENT, "namespace %u of %.300s is not being moved", request->nsid,
			 request->nqn);
		return;
	}
	if (cancels && move->record.stage == MOVE_SWITCHED) {
		rpc_fail(call, -EALREADY,
			 "namespace %u has switched to %s already; to undo that, move it back",
			 request->nsid, move->record.destination.backend);
		return;
	}
	if (cancels) {
		move_give_up(move, NULL);
	} else {
		move->record.max_rate = request->max_rate;
		move_record_put(move->state, &move->record);
		if (move->copy)
			ns_copy_set_rate(move->copy, request->max_rate);
	}
	request->call = call;
	request->sync.done = answer_when_stored;
	store_sync(move->state->store, &request->sync, STORE_ESSENTIAL);
}

static void cancel(struct rpc_call *call, void *state)
{
	change(call, state, true);
}

static void set_rate(struct rpc_call *call, void *state)
{
	change(call, state, false);
}

/* clang-format off */
#define NAMESPACE_PARAMS \
	{"nqn", RPC_TEXT(struct request, nqn), .required = true}, \
	{"nsid", RPC_NUMBER(struct request, nsid), .minimum = 1, .required = true}
/* clang-format on */

static const struct rpc_param start_params[] = {
	NAMESPACE_PARAMS,
	{"bdev_name", RPC_TEXT(struct request, bdev_name), .required = true},
	{"max_rate", RPC_NUMBER(struct request, max_rate)},
	{COPY_TARGET_FORCE, RPC_FLAG(struct request, overwrites)},
	{"allow_plain_text", RPC_FLAG(struct request, allows_plain_text)},
	{"allow_ram", RPC_FLAG(struct request, allows_ram)},
	{"allow_torn_writes", RPC_FLAG(struct request, allows_torn_writes)},
	{"close_source", RPC_FLAG(struct request, closes_source)},
	{"close_destination", RPC_FLAG(struct request, closes_destination)},
	{0},
};

static const struct rpc_param cancel_params[] = {NAMESPACE_PARAMS, {0}};

static const struct rpc_param rate_params[] = {
	NAMESPACE_PARAMS,
	{"max_rate", RPC_NUMBER(struct request, max_rate), .required = true},
	{0},
};

#define REQUEST sizeof(struct request), .bad_params_code = RPC_INVALID_PARAMS

const struct rpc_method rpc_ns_move_methods[] = {
	{"nvmfx_ns_move_start", start, start_params, REQUEST},
	{"nvmfx_ns_move_cancel", cancel, cancel_params, REQUEST},
	{"nvmfx_ns_move_set_rate", set_rate, rate_params, REQUEST},
	{"nvmfx_get_ns_moves", get_moves, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
