/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker's sockets on other workers' queues. One is made when a packet for that worker first
 * arrives there, which the queue's home worker forwards, and closed when none has come for a while.
 * It shares the queue's frames, so neither step disturbs the driver.
 */
#pragma once

#include "daemon/net/xdp/fast_path.h"

/* From a worker that has had to forward a packet. */
void extra_sockets_request(struct fast_path *fast_path);

void extra_sockets_tick(struct xdp_interface *interface, uint64_t now);

/* No worker may be using them. */
void extra_sockets_close_all(struct xdp_interface *interface);
