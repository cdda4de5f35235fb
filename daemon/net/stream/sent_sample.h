/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The headers of a packet as a socket really sent it. Firewall rules may have set its DSCP, or a
 * mark that chose another route, and no look-up shows that. A send that asks for a transmit
 * timestamp gets the frame back on the socket's error queue, as the qdisc saw it.
 */
#pragma once

#include "daemon/net/route.h"

#include <sys/socket.h>

#define SENT_SAMPLE_SIZE 32 /* past two VLAN tags, and into the IP header */

struct sent_sample {
	bool is_wanted; /* of the next send */
	bool awaits_device;
	bool has_macs, has_tos;
	unsigned device; /* the route's, or its VRF; 0 if it is not known */
	uint8_t next_hop_mac[6], local_mac[6];
	uint8_t tos;
};

union sample_request {
	struct cmsghdr header;
	uint8_t bytes[CMSG_SPACE(sizeof(uint32_t))];
};

/* Has `message` ask for a sample. */
void sent_sample_request(struct sent_sample *sample, struct msghdr *message,
			 union sample_request *request);

/* Whether the error queue tells the device. While it does, IPv6 clones every packet that arrives.
 */
void sent_sample_show_devices(int fd, bool shows);

/* Takes the start of a frame from the error queue, and the control messages that came with it. */
void sent_sample_take(struct sent_sample *sample, const uint8_t frame[SENT_SAMPLE_SIZE],
		      struct msghdr *message);

/* Whether the sample went by `route`. `bound` is the socket's VRF or interface, or 0. */
bool sent_sample_went_by(const struct sent_sample *sample, const struct route *route,
			 unsigned bound);
