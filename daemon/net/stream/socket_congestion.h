/* SPDX-License-Identifier: BSD-3-Clause */
/* How a kernel socket answers congestion, so that the engine can do the same. */
#pragma once

#include "daemon/net/engine/engine.h"

/* Returns NULL, or why the engine cannot follow this socket: a static string. */
const char *socket_congestion_check(int fd);

/* Fills in the congestion control, ECN, the slow-start threshold and the socket's rto_min. */
bool socket_congestion_read(int fd, struct tcp_saved_state *saved);

/*
 * Only a handshake turns ECN on, and TCP_REPAIR makes none. But a disconnected socket keeps ECN and
 * its congestion control, so a flow with ECN goes back to the socket that it came from. This ends
 * such a socket's connection, which must be in repair mode, so that it can connect again.
 */
void socket_congestion_park(int fd);

/* Whether a parked socket still has ECN. If a kernel forgets it, no more such flows are lifted. */
bool socket_congestion_kept_ecn(int fd);
