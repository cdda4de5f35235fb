/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/flow_filter.h"

#include "daemon/steer/lift_plan.h"

/* A port that is set up anew has lost its rules. */
static bool has_filter(const struct flow *flow)
{
	return flow->filter_port && xdp_port_is_in_service(flow->filter_port) &&
	       flow->filter_port->generation == flow->filter_generation;
}

void flow_filter_remove(struct flow *flow)
{
	if (has_filter(flow))
		ntuple_forget(flow->filter_port->interface.filters, &flow->key);
	flow->filter_port = NULL;
}

/* One of its worker's. Any will do if that has none. */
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

void flow_filter_update(struct flow *flow)
{
	const struct arrival arrival = flow_arrival(flow);
	struct xdp_port *port = arrival.port;

	if (!port || !port->interface.filters)
		return;
	if (port != flow->filter_port)
		flow_filter_remove(flow);

	const struct queue_set *set = &port->interface.queues;
	/* The arrival queue is no guide once a rule exists: an idle flow has not shown its new one.
	 */
	unsigned current = has_filter(flow) ? flow->filter_queue : arrival.queue;
	unsigned wanted = choose_queue(flow, set), worker = flow->worker->index;

	if (queue_set_has(set, current) &&
	    (queue_set_home(set, current) == worker || queue_set_home(set, wanted) != worker))
		return;
	/* While a rule is being replaced, RSS takes the packets to a queue that has no socket. */
	if (set->first && flow_is_lifted(flow)) {
		if (flow->destination == flow->worker)
			flow_move(flow, &(struct flow_move){.path = TO_SOCKET,
							    .reason = "it is changing queues",
							    .is_upkeep = true});
		return;
	}

	int result = ntuple_steer(port->interface.filters, &flow->key, wanted);

	flow->filter_port = port;
	flow->filter_generation = port->generation;
	/* After a failure the next update tries again. */
	flow->filter_queue = result == 0 ? wanted : XDP_MAX_QUEUES;
	/* It is lifted when XDP has seen it on the new queue. */
	if (set->first) {
		xdp_program_watch(&port->fast_path->setting.program, &flow->key);
		flow->lift_backoff = result == 0 ? 0 : flow->lift_backoff;
	}
}
