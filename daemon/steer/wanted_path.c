/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/wanted_path.h"

#include "daemon/steer/pins.h"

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
