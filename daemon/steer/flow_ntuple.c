/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/flow_ntuple.h"

#include "daemon/steer/lift_plan.h"

/* An interface loses its rules when it is reopened. */
static bool has_rule(const struct flow *flow)
{
	return flow->ntuple_interface && xdp_interface_is_in_service(flow->ntuple_interface) &&
	       flow->ntuple_interface->generation == flow->ntuple_generation;
}

void flow_ntuple_remove(struct flow *flow)
{
	if (has_rule(flow))
		ntuple_forget(flow->ntuple_interface->attachment.ntuple, &flow->key);
	flow->ntuple_interface = NULL;
}

/* Picks a queue whose home is the flow's worker, or any queue if there is none. */
static unsigned choose_queue(const struct flow *flow, const struct queue_set *set)
{
	unsigned count = set->end - set->first, queue = set->first;

	for (unsigned i = 0; i < count; i++) {
		queue = set->first + (flow->id * set->near_count + i) % count;
		if (queue_set_home(set, queue) == flow->worker->index)
			break;
	}
	return queue;
}

void flow_ntuple_update(struct flow *flow)
{
	const struct arrival arrival = flow_arrival(flow);
	struct xdp_interface *interface = arrival.interface;

	if (!interface || !interface->attachment.ntuple)
		return;
	if (interface != flow->ntuple_interface)
		flow_ntuple_remove(flow);

	const struct queue_set *set = &interface->attachment.queues;
	/* Trust the rule over the arrival queue, which is out of date for an idle flow. */
	unsigned current = has_rule(flow) ? flow->ntuple_queue : arrival.queue;
	unsigned wanted = choose_queue(flow, set), worker = flow->worker->index;

	if (queue_set_has(set, current) &&
	    (queue_set_home(set, current) == worker || queue_set_home(set, wanted) != worker))
		return;
	/* While a rule is being replaced, RSS takes the packets to a queue that has no socket. */
	if (set->first && flow_is_lifted(flow)) {
		if (flow->destination == flow->worker)
			flow_move(flow, &(struct flow_move){.path = TO_SOCKET,
							    .reason = "it is changing queues",
							    .is_automatic = true});
		return;
	}

	int result = ntuple_steer(interface->attachment.ntuple, &flow->key, wanted);

	flow->ntuple_interface = interface;
	flow->ntuple_generation = interface->generation;
	/* After a failure the next update tries again. */
	flow->ntuple_queue = result == 0 ? wanted : XDP_MAX_QUEUES;
	/* It is lifted when XDP has seen it on the new queue. */
	if (set->first) {
		xdp_program_watch(&interface->fast_path->shared.program, &flow->key);
		flow->lift_backoff = result == 0 ? 0 : flow->lift_backoff;
	}
}
