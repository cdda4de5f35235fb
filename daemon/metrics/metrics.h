/* SPDX-License-Identifier: BSD-3-Clause */
/* The HTTP server behind --metrics. Both calls are for the control thread. */
#pragma once

#include "daemon/server.h"

struct metrics;

struct metrics *metrics_start(struct server *server, const struct target_address *address,
			      struct error *error);

/* Takes NULL. */
void metrics_stop(struct metrics *metrics);
