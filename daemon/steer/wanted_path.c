/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/wanted_path.h"

#include "daemon/steer/pins.h"
#include "daemon/steer/tcp_flow.h"

const char wanted_path_measured_reason[] = "a socket did better";

static enum path_wish option_of(const struct flow *flow)
{
	const struct fast_path *fast_path = flow->flows->fast_path;

	return fast_path ? fast_path->shared.options.path : PATH_WISH_AUTO;
}

enum path_chooser wanted_path_chooser(const struct flow *flow)
{
	if (flow->moved_to != PATH_WISH_AUTO)
		return PATH_BY_MOVE;
	if (flow->path_pin)
		return PATH_BY_PIN;
	if (option_of(flow) != PATH_WISH_AUTO)
		return PATH_BY_OPTION;
	return flow->choice.speed > 0 ? PATH_BY_MEASUREMENT : PATH_BY_DEFAULT;
}

const char *wanted_path_socket_reason(const struct flow *flow)
{
	enum path_chooser chooser = wanted_path_chooser(flow);

	if (chooser == PATH_BY_MOVE)
		return flow->moved_to == PATH_WISH_SOCKET ? MOVED_TO_SOCKET : NULL;
	if (chooser == PATH_BY_PIN)
		return flow->path_pin->path == PATH_WISH_SOCKET ? "a pin keeps it there" : NULL;
	if (chooser == PATH_BY_OPTION)
		return option_of(flow) == PATH_WISH_SOCKET ? "--path is socket" : NULL;
	if (flow->choice.is_on_trial)
		return flow->choice.tries_socket ? "both paths are being measured" : NULL;
	return flow->choice.prefers_socket ? wanted_path_measured_reason : NULL;
}

void wanted_path_follow(struct flow *flow, flow_move_done *done, void *context)
{
	const char *reason = wanted_path_socket_reason(flow);

	flow_move(flow, &(struct flow_move){.path = reason ? TO_SOCKET : TO_XDP,
					    .reason = reason,
					    .is_automatic = true,
					    .done = done,
					    .context = context});
}

/* XDP must see a connection before its Connect, and a closing flow may still be lifted. */
static bool needs_program(const struct flow *flow)
{
	if (!flow->is_connected)
		return !flow->has_ended;
	return flow->queue->qid && (flow_is_lifted(flow) || flow->control_op != FLOW_OP_NONE ||
				    (!flow->has_ended && !wanted_path_socket_reason(flow)));
}

static bool is_program_in_the_way(const struct flows *flows)
{
	bool has_io_flow = false;

	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (flow_is_tcp(flow) && needs_program(flow))
			return false;
		has_io_flow |= flow_is_tcp(flow) && flow_is_live_io(flow);
	}
	return has_io_flow;
}

void wanted_paths_review_program(const struct flows *flows)
{
	if (!fast_path_can_suspend(flows->fast_path))
		return;
	if (is_program_in_the_way(flows))
		fast_path_suspend(flows->fast_path);
	else
		fast_path_resume(flows->fast_path);
}
