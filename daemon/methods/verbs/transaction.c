/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * nvmfx_transaction: several changes in one request, so that they end together even if the client
 * does not live to see it. Each is made and stored as if it had come alone. When one fails, those
 * before it are undone, the last first. A removal cannot be undone, so after one the remaining
 * calls are all made, whatever fails.
 *
 * Other clients' calls may come in between, and a crash leaves the changes that were stored.
 */
#include "daemon/methods/methods.h"
#include "daemon/rpc/change_log.h"
#include "daemon/state/change_kinds.h"
#include "daemon/state/state.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct step {
	struct list in_transaction;
	struct change_record record;
};

struct transaction {
	struct rpc_call *call;
	struct rpc_caller caller; /* a copy, for the log */
	json_object *calls;
	json_object *results; /* an array for each call that has begun */

	/* What is left of the current call, or of the undoing of a step, as {method, params}. */
	json_object *queue;
	size_t next_in_queue;

	struct list steps;	     /* those that have begun, the last first */
	bool is_final, is_undoing;   /* the first: a step cannot be undone */
	bool is_starting, has_ended; /* of the step that is under way */
	struct error failure;
};

static const struct rpc_param call_members[] = {
	{"method", RPC_IS_TEXT, .required = true},
	{"params", RPC_UNCHECKED},
	{0},
};

/* A parameter that stands for several values, or for an earlier call's result. */
struct placeholder {
	json_object *parent, *value;
	const char *name;
};

static bool is_placeholder(json_object *value)
{
	return json_get(value, "each_of") || json_get(value, "result_of");
}

/* It may be a parameter, or a member of one. */
static struct placeholder find_placeholder(json_object *params)
{
	model_for_each(name, value, params) {
		if (is_placeholder(value))
			return (struct placeholder){params, value, name};
		model_for_each(inner_name, inner, value)
			if (is_placeholder(inner))
				return (struct placeholder){value, inner, inner_name};
	}
	return (struct placeholder){0};
}

static int check_call(json_object *call, size_t index, struct error *error)
{
	json_object *placeholder = find_placeholder(json_get(call, "params")).value;
	json_object *source = json_get(placeholder, "result_of");
	struct change_kind kind;
	char nothing;

	if (!json_object_is_type(call, json_type_object))
		return error_set(error, -EINVAL, "must be an object with a method and params");
	if (rpc_params_decode(call_members, call, &nothing, error) < 0)
		return error->code;
	if (!change_kind_find(json_get_text(call, "method"), &kind) || kind.scope == SCOPE_NOTHING)
		return error_set(
			error, -EINVAL,
			"%.100s is no method that changes the configuration; call it alone",
			json_get_text(call, "method"));
	if (source && (!json_object_is_type(source, json_type_int) ||
		       (uint64_t)json_object_get_int64(source) >= index))
		return error_set(error, -EINVAL,
				 "result_of: must be the index of an earlier call, from 0");
	if (placeholder && !source &&
	    !json_object_is_type(json_get(placeholder, "each_of"), json_type_array))
		return error_set(error, -EINVAL, "each_of: must be an array");
	return 0;
}

static void start_queue(struct transaction *transaction, json_object *calls)
{
	json_object_put(transaction->queue);
	transaction->queue = calls;
	transaction->next_in_queue = 0;
}

/* Queues the next call, once for each value of its placeholder. */
static void queue_next_call(struct transaction *transaction)
{
	json_object *call = json_at(transaction->calls, json_count(transaction->results));
	json_object *placeholder = find_placeholder(json_get(call, "params")).value;
	json_object *values =
		json_get(placeholder, "result_of")
			? json_at(transaction->results, json_get_number(placeholder, "result_of"))
			: json_get(placeholder, "each_of");

	start_queue(transaction, json_object_new_array());
	if (!placeholder)
		json_append(transaction->queue, json_object_get(call));
	for (size_t i = 0; i < json_count(values); i++) {
		json_object *copy = json_append(transaction->queue, model_copy(call));
		const struct placeholder place = find_placeholder(json_get(copy, "params"));

		json_set(place.parent, place.name, json_object_get(json_at(values, i)));
	}
	json_append(transaction->results, json_object_new_array());
}

static void free_step(struct step *step)
{
	json_object_put(step->record.inverse);
	json_object_put(step->record.before);
	json_object_put(step->record.after);
	free(step);
}

static struct step *last_step(struct transaction *transaction)
{
	return list_first(&transaction->steps, struct step, in_transaction);
}

static struct step *take_last_step(struct transaction *transaction)
{
	return container_of(list_take_first(&transaction->steps), struct step, in_transaction);
}

/* No call removes a transport, so state_undo() does that itself, and it is stored here. */
static void store_settings(struct rpc_service *service)
{
	if (!service->state->keeps_objects)
		return;

	json_object *model = json_object_new_object();

	model_add_settings(model, service);
	if (!json_has_failed())
		state_put_sections(service->state, model, MODEL_LAST_SETTING);
	json_object_put(model);
}

static void queue_undoing(struct transaction *transaction, struct step *step)
{
	struct rpc_service *service = transaction->call->service;
	const struct change_record *record = &step->record;

	start_queue(transaction, json_object_get(record->inverse) ?: json_object_new_array());
	if (record->before)
		state_undo(service, record->before, record->after, transaction->queue);
	if (json_get(record->after, model_section_names[MODEL_TRANSPORTS]))
		store_settings(service);
	free_step(step);
}

static void note_failure(struct transaction *transaction, const struct error *failure)
{
	const struct error first = transaction->failure;

	if (!first.code)
		transaction->failure = *failure;
	else if (transaction->is_undoing)
		error_set(&transaction->failure, first.code,
			  "%.400s; and an earlier change could not be undone: %.300s", first.text,
			  failure->text);
	if (!transaction->is_final && !transaction->is_undoing) {
		transaction->is_undoing = true;
		start_queue(transaction, NULL);
	}
}

static void note_result(struct transaction *transaction, json_object *result)
{
	json_object *results = json_at(transaction->results, json_count(transaction->results) - 1);

	if (!json_object_is_type(result, json_type_array))
		json_append(results, json_object_get(result));
	for (size_t i = 0; i < json_count(result); i++)
		json_append(results, json_object_get(json_at(result, i)));
}

static void advance(struct transaction *transaction);

static void step_ended(void *context, json_object *result, const struct error *failure)
{
	struct transaction *transaction = context;
	json_object *call = json_at(transaction->queue, transaction->next_in_queue - 1);

	change_log_write(&transaction->caller, rpc_find_method(json_get_text(call, "method")),
			 json_get(call, "params"), result, failure);
	if (!transaction->is_undoing)
		transaction->is_final |= last_step(transaction)->record.is_final;
	if (failure)
		note_failure(transaction, failure);
	else if (!transaction->is_undoing)
		note_result(transaction, result);
	json_object_put(result);
	transaction->has_ended = true;
	if (!transaction->is_starting)
		advance(transaction);
}

/* Returns whether it has ended already. */
static bool start_step(struct transaction *transaction, json_object *call)
{
	struct step *step = transaction->is_undoing ? NULL : calloc(1, sizeof(*step));

	if (!step && !transaction->is_undoing) {
		note_failure(transaction, &(struct error){RPC_INTERNAL_ERROR, "out of memory"});
		return true;
	}
	if (step)
		list_prepend(&transaction->steps, &step->in_transaction);
	transaction->is_starting = true;
	transaction->has_ended = false;
	state_call_start_recorded(transaction->call->service, json_get_text(call, "method"),
				  json_object_get(json_get(call, "params")),
				  step ? &step->record : NULL, step_ended, transaction);
	transaction->is_starting = false;
	return transaction->has_ended;
}

static void finish(struct transaction *transaction)
{
	while (!list_is_empty(&transaction->steps))
		free_step(take_last_step(transaction));
	start_queue(transaction, NULL);
	if (!transaction->failure.code) {
		rpc_succeed(transaction->call, transaction->results);
		return;
	}
	json_object_put(transaction->results);
	rpc_fail(transaction->call, transaction->failure.code, "%s", transaction->failure.text);
}

/* Steps that end at once are made in this loop: recursion through thousands would fill the stack.
 */
static void advance(struct transaction *transaction)
{
	for (;;) {
		/* A queue or a result may lack parts, so only undoing can go on. */
		if (json_recover()) {
			note_failure(transaction,
				     &(struct error){RPC_INTERNAL_ERROR, "out of memory"});
			if (transaction->is_final)
				break;
		}
		if (transaction->next_in_queue < json_count(transaction->queue)) {
			if (!start_step(transaction,
					json_at(transaction->queue, transaction->next_in_queue++)))
				return;
		} else if (transaction->is_undoing) {
			if (list_is_empty(&transaction->steps))
				break;
			queue_undoing(transaction, take_last_step(transaction));
		} else if (json_count(transaction->results) < json_count(transaction->calls)) {
			queue_next_call(transaction);
		} else {
			break;
		}
	}
	finish(transaction);
}

static void transact(struct rpc_call *call, void *state)
{
	struct transaction *transaction = state;
	json_object *calls = json_get(call->params, "calls");
	struct error error;

	if (!json_object_is_type(calls, json_type_array)) {
		rpc_fail(call, RPC_INVALID_PARAMS, "calls: must be an array");
		return;
	}
	for (size_t i = 0; i < json_count(calls); i++) {
		if (check_call(json_at(calls, i), i, &error) < 0) {
			rpc_fail(call, RPC_INVALID_PARAMS, "calls: element %zu: %s", i, error.text);
			return;
		}
	}
	*transaction =
		(struct transaction){call, .calls = calls, .results = json_object_new_array()};
	if (call->service->caller)
		transaction->caller = *call->service->caller;
	list_init(&transaction->steps);
	advance(transaction);
}

static const struct rpc_param transaction_params[] = {
	{"calls", RPC_UNCHECKED, .required = true},
	{0},
};

const struct rpc_method rpc_transaction_methods[] = {
	{"nvmfx_transaction", transact, transaction_params, sizeof(struct transaction),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
