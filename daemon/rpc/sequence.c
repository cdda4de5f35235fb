/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/sequence.h"

static void call_ended(void *context, json_object *result, const struct error *failure);

/* Calls that end at once are made in a loop: recursion through thousands would fill the stack. */
static void start_next_calls(struct rpc_sequence *sequence)
{
	while (sequence->next < json_count(sequence->calls)) {
		json_object *call = json_at(sequence->calls, sequence->next++);

		sequence->is_starting_call = true;
		sequence->call_has_ended = false;
		rpc_call_start(sequence->service, json_get_text(call, "method"),
			       json_object_get(json_get(call, "params")), call_ended, sequence);
		sequence->is_starting_call = false;
		if (!sequence->call_has_ended)
			return;
	}

	const struct error failure = sequence->failure;

	json_object_put(sequence->calls);
	sequence->done(sequence, failure.code ? &failure : NULL);
}

static void call_ended(void *context, json_object *result, const struct error *failure)
{
	struct rpc_sequence *sequence = context;

	json_object_put(result);
	if (failure && !sequence->failure.code)
		sequence->failure = *failure;
	sequence->call_has_ended = true;
	if (!sequence->is_starting_call)
		start_next_calls(sequence);
}

void rpc_sequence_start(struct rpc_sequence *sequence, struct rpc_service *service,
			json_object *calls, rpc_sequence_done_t *done)
{
	*sequence = (struct rpc_sequence){.service = service, .calls = calls, .done = done};
	start_next_calls(sequence);
}
