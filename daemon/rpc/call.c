/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/call.h"

#include "nvme/support/log.h"
#include "nvme/support/redact.h"
#include "nvme/support/rpc_ignored.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct error rpc_no_memory_for_reply = {
	.code = RPC_INTERNAL_ERROR,
	.text = "out of memory for the reply; if the call changes anything, check whether it has",
};

static const struct rpc_method *const *method_tables;

void rpc_register_methods(const struct rpc_method *const *tables)
{
	method_tables = tables;
}

const struct rpc_method *rpc_find_method(const char *name)
{
	for (size_t i = 0; method_tables[i]; i++)
		for (const struct rpc_method *method = method_tables[i]; method->name; method++)
			if (strcmp(method->name, name) == 0)
				return method;
	return NULL;
}

int rpc_method_check(const struct rpc_method *method, json_object *params, struct error *error)
{
	void *state = calloc(1, method->state_size + 1);
	int result = state ? rpc_params_decode(method->params, params, state, error)
			   : error_set(error, -ENOMEM, "out of memory");

	free(state);
	return result;
}

void rpc_service_hold(struct rpc_service *service)
{
	service->calls_in_progress++;
}

void rpc_service_release(struct rpc_service *service)
{
	if (--service->calls_in_progress == 0 && service->waiting_for_calls)
		loop_stop(server_loop(service->server));
}

static void finish(struct rpc_call *call, json_object *result, const struct error *failure)
{
	struct rpc_service *service = call->service;

	if (json_has_failed() && !failure) {
		json_object_put(result);
		result = NULL;
		failure = &rpc_no_memory_for_reply;
	}
	call->done(call->context, result, failure);
	json_object_put(call->params);
	free(call);
	rpc_service_release(service);
}

void rpc_succeed(struct rpc_call *call, json_object *result)
{
	finish(call, result, NULL);
}

void rpc_fail(struct rpc_call *call, int code, const char *format, ...)
{
	struct error failure = {.code = code};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(failure.text, sizeof(failure.text), format, arguments);
	va_end(arguments);
	redact_keys(failure.text);
	finish(call, NULL, &failure);
}

void rpc_call_start(struct rpc_service *service, const char *method, json_object *params,
		    rpc_done_t *done, void *context)
{
	const struct rpc_method *found = rpc_find_method(method);
	bool has_memory = !json_has_failed(); /* or else `params` may lack parts */
	struct rpc_call *call =
		found && has_memory ? calloc(1, sizeof(*call) + found->state_size) : NULL;
	struct error error;

	log_debug("call to %s", method);
	if (!call) {
		if (found)
			error_set(&error, RPC_INTERNAL_ERROR, "out of memory");
		else
			error_set(&error, RPC_METHOD_NOT_FOUND,
				  "%.100s; rpc_get_methods lists the methods", method);
		json_object_put(params);
		done(context, NULL, &error);
		return;
	}
	*call = (struct rpc_call){service, params, done, context, found};
	rpc_service_hold(service);
	if (found->set_defaults)
		found->set_defaults(call->state);
	if (rpc_params_decode(found->params, params, call->state, &error) < 0) {
		rpc_fail(call, error.code == -EINVAL ? found->bad_params_code : error.code, "%s",
			 error.text);
		return;
	}
	if (!service->options->is_dry_run)
		rpc_params_log_ignored(found->name, found->params, params);
	if (json_has_failed())
		rpc_fail(call, RPC_INTERNAL_ERROR, "out of memory");
	else
		found->handle(call, call->state);
}

struct outcome {
	json_object *result;
	struct error failure;
};

static void keep_outcome(void *context, json_object *result, const struct error *failure)
{
	struct outcome *outcome = context;

	outcome->result = result;
	if (failure)
		outcome->failure = *failure;
}

int rpc_call_and_wait(struct rpc_service *service, const char *method, json_object *params,
		      json_object **result, struct error *error)
{
	struct outcome outcome = {0};

	rpc_call_start(service, method, params, keep_outcome, &outcome);
	rpc_service_wait_for_calls(service);
	if (outcome.failure.code < 0) {
		*error = outcome.failure;
		return error->code;
	}
	if (result)
		*result = outcome.result;
	else
		json_object_put(outcome.result);
	return 0;
}

void rpc_service_request_stop(struct rpc_service *service)
{
	/* A second request must not interrupt the shutdown, which runs the loop too. */
	if (!service->stop_requested)
		loop_stop(server_loop(service->server));
	service->stop_requested = true;
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set)
		bdev_prepare_close(bdev);
}

void rpc_service_wait_for_calls(struct rpc_service *service)
{
	service->waiting_for_calls = true;
	while (service->calls_in_progress)
		loop_run(server_loop(service->server));
	service->waiting_for_calls = false;
}
