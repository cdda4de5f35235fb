/* SPDX-License-Identifier: BSD-3-Clause */
/* The daemon's life, from claiming its control socket to giving it up. */
#pragma once

#include "daemon/config/plan.h"

/*
 * Serves until a signal or nvmfx_stop ends it. `rpc_socket` may be NULL for the default. Whether it
 * fails or not, nothing is left behind.
 */
int daemon_run(const struct server_options *options, const struct plan *plan,
	       const char *rpc_socket, bool tune, struct error *error);
