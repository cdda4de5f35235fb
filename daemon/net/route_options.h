/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The socket options that choose a connection's route and mark its packets. They are read once, so
 * that the engine sends as the socket did, and so does the socket of a hand-back.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DSCP_SHIFT 2 /* past the ECN bits */
#define DSCP_MAX 63
#define DSCP_OF_HOST UINT32_MAX

struct route_options {
	unsigned ifindex; /* of the VRF or interface that the socket is bound to, or 0 */
	uint32_t mark;
	uint32_t priority;
	uint8_t tos; /* without the ECN bits */
};

/*
 * Gives an accepted socket a DSCP, and a priority unless that is 0. Returns all its options. With
 * DSCP_OF_HOST, a socket that has no DSCP yet takes that of the handshake, as in Linux's target.
 */
struct route_options route_options_adopt(int fd, int family, uint32_t dscp, uint32_t priority);

/* Call it before bind(). Returns false with errno set. */
bool route_options_apply(int fd, int family, const struct route_options *options);

/* Call it after connect(), which unlike accept() routes an IPv6 socket by its DSCP. */
void route_options_reroute(int fd, int family, const struct route_options *options);

/* Returns false with errno set. */
bool socket_bind_to_ifindex(int fd, unsigned ifindex);
