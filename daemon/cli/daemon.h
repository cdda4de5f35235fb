/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting, running and stopping the daemon. */
#pragma once

#include "daemon/config/plan.h"

/*
 * Serves until a signal or nvmfx_stop ends it. `rpc_socket` and `state_directory` may be NULL for
 * the defaults. A start that fails leaves nothing running, and the stored state as it was. Returns
 * the exit status, with `error` unless that is 0. It returns in a child: see upgrade/parent.h.
 */
int daemon_run(const struct server_options *options, struct plan *plan, const char *rpc_socket,
	       const char *state_directory, struct error *error);

/* The same for a successor, which gets all but `options` from the daemon that it replaces. */
int daemon_take_over(const struct server_options *options, int link, struct error *error);
