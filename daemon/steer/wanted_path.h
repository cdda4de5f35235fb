/* SPDX-License-Identifier: BSD-3-Clause */
/* The path that a TCP flow should be on, if nothing keeps it from being lifted. */
#pragma once

#include "daemon/steer/flows.h"

#define MOVED_TO_SOCKET "it was moved there"

/* In rising order of precedence. */
enum path_chooser {
	PATH_BY_DEFAULT,
	PATH_BY_MEASUREMENT,
	PATH_BY_OPTION,
	PATH_BY_PIN,
	PATH_BY_MOVE
};

extern const char wanted_path_measured_reason[];

enum path_chooser wanted_path_chooser(const struct flow *flow);

/* Why the flow should be on a socket, as a static string; NULL if it should be lifted. */
const char *wanted_path_socket_reason(const struct flow *flow);

/* Moves a live I/O flow there, as flow_move() does. */
void wanted_path_follow(struct flow *flow, flow_move_done *done, void *context);

/* Suspends the XDP program if all I/O flows are on sockets and wanted there, or else resumes it. */
void wanted_paths_review_program(const struct flows *flows);
