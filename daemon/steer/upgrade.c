/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/upgrade.h"

#include "daemon/net/xdp/fast_path.h"
#include "daemon/steer/lift_plan.h"
#include "daemon/steer/tcp_flow.h"
#include "daemon/steer/wanted_path.h"
#include "daemon/transport/tcp/upgrade.h"
#include "nvme/parcel/members.h"

#include <errno.h>
#include <limits.h>
#include <search.h>

static const struct parcel_member total_members[] = {
	PARCEL_NUMBER("last_id", struct flows, last_id),
	PARCEL_NUMBER("admin_queues_so_far", struct flows, admin_queues_so_far),
	{0},
};
PARCEL_OTHER_MEMBERS(struct flows, workers, control, worker_count, target, fast_path, netlink,
		     packet_rules, all, by_id, bound_for, admission, handshaker, tap, pauses,
		     io_queues_so_far, is_closing, pause, has_had_bound_flow, trim, place,
		     identified, moved, ended);

/* Of its route, only what tells a change of interfaces: the next lift finds the rest. */
static const struct parcel_member flow_members[] = {
	PARCEL_AT_MOST("placed_by", struct flow, placed_by, PLACED_BY_MOVE),
	PARCEL_NUMBER("was_lifted", struct flow, was_lifted),
	PARCEL_NUMBER("accepted_at", struct flow, accepted_at),
	PARCEL_AT_MOST("moved_to", struct flow, moved_to, PATH_WISH_XDP),
	PARCEL_NUMBER("commands_before_lift", struct flow, commands_before_lift),
	PARCEL_NUMBER("arrival_ifindex", struct flow, arrival_ifindex),
	PARCEL_NUMBER("route_device", struct flow, route.device),
	PARCEL_NUMBER("route_ifindex", struct flow, route.ifindex),
	PARCEL_BYTES("route_vlans", struct flow, route.frame.vlans), /* as 802.1Q has them */
	PARCEL_NUMBER("has_stalled", struct flow, stalls.has_stalled),
	PARCEL_NUMBER("recovery_deadline", struct flow, stalls.recovery_deadline),
	{0},
};
PARCEL_OTHER_MEMBERS(struct flow, operations, queue, peer, endpoints, commands, bytes, key,
		     in_flows, flows, id, worker, destination, pin, path_pin, connect_timer,
		     is_connected, has_ended, has_finished, must_close, control_op, moves, load,
		     ntuple_interface, ntuple_generation, ntuple_queue, is_parked, in_connecting,
		     is_evicted, choice, needs_review, hand_back_reason, hand_back_at,
		     conntrack_due, next_lift_at, lift_backoff, input_pauses_seen,
		     input_waits_until, was_idle, has_no_lift_plan);
PARCEL_FIXED_VALUE(PLACED_BY_MOVE, 2);
PARCEL_FIXED_VALUE(PATH_WISH_XDP, 2);

/* A comparison that is under way is given up. The fractions are written as their IEEE 754 bits. */
static const struct parcel_member choice_members[] = {
	PARCEL_NUMBER("prefers_socket", struct path_choice, prefers_socket),
	PARCEL_NUMBER("speed", struct path_choice, speed),
	PARCEL_NUMBER("cost", struct path_choice, cost),
	PARCEL_NUMBER("compared_rate", struct path_choice, compared_mix.rate),
	PARCEL_NUMBER("compared_size", struct path_choice, compared_mix.size),
	PARCEL_NUMBER("compared_write_share", struct path_choice, compared_mix.write_share),
	PARCEL_NUMBER("compared_at", struct path_choice, compared_at),
	PARCEL_NUMBER("interval", struct path_choice, interval),
	{0},
};
PARCEL_OTHER_MEMBERS(struct path_choice, is_on_trial, tries_socket, mix, noted_at, busy_ticks,
		     changed_ticks);

static const struct parcel_member watch_members[] = {
	PARCEL_NUMBER("ifindex", struct watch_entry, ifindex),
	PARCEL_NUMBER("rx_queue", struct watch_entry, rx_queue),
	PARCEL_BYTES("destination", struct watch_entry, destination),
	{0},
};
PARCEL_OTHER_MEMBERS(struct watch_entry);

static void save_flow(const struct steering *steering, struct flow *flow, struct parcel *parcel)
{
	const struct fast_path *fast_path = steering->flows.fast_path;
	struct nvme_tcp_connection *connection = flow_tcp_connection(flow);
	struct watch_entry watch;

	if (steering->path_monitor.rules_changed)
		connection->stream.rules_changed = true;
	parcel_begin(parcel, "flow");
	parcel_put_number(parcel, "id", flow->id);
	parcel_begin(parcel, "connection");
	nvme_tcp_connection_save(connection, parcel);
	parcel_end(parcel);
	parcel_put_number(parcel, "worker", flow->worker->index);
	parcel_put_members(parcel, flow_members, flow);
	parcel_put_members(parcel, choice_members, &flow->choice);
	parcel_put_number(parcel, "stalled_on",
			  stalls_forbid_lifting(flow) ? flow->stalls.failed_interface->ifindex : 0);
	/* The successor removes our ntuple rules, so such a flow will arrive elsewhere. */
	if (fast_path && !flow->ntuple_interface &&
	    xdp_program_read_watch(&fast_path->shared.program, &flow->key, &watch))
		parcel_put_struct(parcel, "watch", watch_members, &watch);
	parcel_end(parcel);
}

void steering_save_flows(struct steering *steering, struct parcel *parcel)
{
	const struct flows *flows = &steering->flows;

	/* Admin queues go first, since they bring the controllers. */
	for (int is_io = 0; is_io <= 1; is_io++) {
		list_for_each(struct flow, flow, &flows->all, in_flows) {
			if (!flow->has_ended && flow->is_parked == is_io)
				save_flow(steering, flow, parcel);
		}
	}
	parcel_put_members(parcel, total_members, flows);
	parcel_put_array(parcel, "io_queues_so_far", flows->io_queues_so_far,
			 sizeof(flows->io_queues_so_far));
	parcel_put_number(parcel, "round_robin_count", steering->round_robin_count);
}

static void load_path(struct steering *steering, struct flow *flow, struct parcel_node *saved)
{
	struct fast_path *fast_path = steering->flows.fast_path;
	struct stream *stream = &flow_tcp_connection(flow)->stream;

	parcel_get_members(saved, choice_members, &flow->choice);

	unsigned stalled_on = parcel_get_at_most(saved, "stalled_on", INT_MAX);

	if (fast_path && stalled_on &&
	    (flow->stalls.failed_interface = fast_path_find(fast_path, stalled_on)))
		flow->stalls.failed_generation = flow->stalls.failed_interface->generation;
	/* The old daemon may not have heard of that change yet. */
	if (steering->path_monitor.rules_have_ever_changed)
		stream->rules_changed = true;
	if (!flow_is_live_io(flow))
		return;
	stream->socket_reason = wanted_path_socket_reason(flow)
					?: !fast_path		 ? NO_FAST_PATH
				   : stalls_forbid_lifting(flow) ? STALLED_TWICE
								 : stream->socket_reason;
}

static int load_flow(struct steering *steering, const struct nvme_tcp_options *options,
		     struct parcel_node *saved, struct error *error)
{
	struct flows *flows = &steering->flows;

	if (!options)
		return error_set(error, -ENODEV, "the TCP transport would be missing");
	flows->last_id = parcel_get_number(saved, "id") - 1;

	struct parcel_node connection = parcel_get_group(saved, "connection");
	struct flow *flow = tcp_flow_load(flows, options, &connection, error);

	if (!flow)
		return error->code;
	if (flow_tcp_connection(flow)->is_connected)
		flow_note_connected(flow);
	if (flow->is_connected && flow->queue->qid) {
		flow->worker = &flows->workers[parcel_get_at_most(saved, "worker",
								  flows->worker_count - 1)];
		flow_set_destination(flow, flow->worker);
		flows->identified(flow); /* which finds its pins */
	}
	parcel_get_members(saved, flow_members, flow);
	load_path(steering, flow, saved);
	return 0;
}

static void move_to_end(const void *node, VISIT visit, void *flows)
{
	struct flow *flow = container_of(*(uint64_t *const *)node, struct flow, id);

	if (visit != postorder && visit != leaf)
		return;
	list_remove(&flow->in_flows);
	list_append(&((struct flows *)flows)->all, &flow->in_flows);
}

int steering_load_flows(struct steering *steering, const struct nvme_tcp_options *options,
			struct parcel_node *saved, struct error *error)
{
	struct flows *flows = &steering->flows;

	parcel_for_each(each, saved, "flow")
		if (load_flow(steering, options, &each, error) < 0)
			return error->code;
	twalk_r(flows->by_id, move_to_end, flows); /* so that they are listed by id again */
	parcel_get_members(saved, total_members, flows);
	parcel_get_array(saved, "io_queues_so_far", flows->io_queues_so_far,
			 sizeof(flows->io_queues_so_far));
	steering->round_robin_count = parcel_get_at_most(saved, "round_robin_count", UINT_MAX);
	return 0;
}

void steering_watch_loaded_flows(struct steering *steering, struct parcel_node *saved)
{
	const struct fast_path *fast_path = steering->flows.fast_path;

	if (!fast_path)
		return;
	parcel_for_each(each, saved, "flow") {
		const struct flow *flow =
			flows_find(&steering->flows, parcel_get_number(&each, "id"));
		struct watch_entry watch = {0};

		if (!flow || flow->has_ended || (flow->is_connected && !flow->queue->qid))
			continue;
		parcel_get_struct(&each, "watch", watch_members, &watch);
		xdp_program_restore_watch(&fast_path->shared.program, &flow->key, &watch);
	}
}
