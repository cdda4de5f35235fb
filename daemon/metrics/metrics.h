/* SPDX-License-Identifier: BSD-3-Clause */
/* The HTTP server behind --metrics. The calls are for the control thread. */
#pragma once

#include "daemon/server.h"

struct metrics;

/* With an `inherited` socket, which it takes, it starts held. Otherwise that is -1. */
struct metrics *metrics_start(struct server *server, const struct target_address *address,
			      int inherited, struct error *error);

/* These take NULL. */
void metrics_stop(struct metrics *metrics);
int metrics_listener(const struct metrics *metrics); /* or -1 */

/* While it is held, new clients wait in the backlog. It is busy until the others have gone. */
void metrics_hold(struct metrics *metrics, bool is_held);
bool metrics_is_busy(const struct metrics *metrics);
