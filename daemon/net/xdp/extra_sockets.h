/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker's AF_XDP sockets on other workers' queues. One is opened when a packet for the worker
 * first arrives on such a queue, and closed after a while without packets. It shares the queue's
 * UMEM, so neither step disturbs the driver.
 */
#pragma once

#include "daemon/net/xdp/fast_path.h"

/* A worker calls this after it has had to forward a packet. */
void extra_sockets_request(struct fast_path *fast_path);

void extra_sockets_tick(struct xdp_interface *interface, uint64_t now);

/* No worker may be using them. */
void extra_sockets_close_all(struct xdp_interface *interface);
