/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfx_read_feed. */
#include "daemon/rpc/feed.h"

#include "daemon/methods/methods.h"

#include <errno.h>

static void read_feed(struct rpc_call *call, void *state)
{
	const struct rpc_caller *caller = call->service->caller;

	(void)state;
	if (caller && !caller->feed && caller->has_lost_feed) {
		rpc_fail(call, -ENOENT, "an upgrade of the daemon has ended it; start it again");
		return;
	}
	if (!caller || !caller->feed) {
		rpc_fail(call, -ENOENT,
			 "this connection has no feed; start a capture or a trace on it first");
		return;
	}

	json_object *result = json_object_new_object();

	if (json_get_flag(call->params, "stop"))
		rpc_feed_end(caller->feed, "it was stopped");
	rpc_feed_read(caller->feed, result);
	rpc_succeed(call, result);
}

static const struct rpc_param read_params[] = {{"stop", RPC_IS_FLAG}, {0}};

const struct rpc_method rpc_feed_methods[] = {
	{"nvmfx_read_feed", read_feed, read_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
