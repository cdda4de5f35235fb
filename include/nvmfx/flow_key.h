/* SPDX-License-Identifier: BSD-3-Clause */
/* What names a TCP connection, in the XDP program and in the daemon alike. */
#pragma once

#include <linux/types.h>

/* Addresses are in network order, IPv4 as ::ffff:a.b.c.d. Ports are in host order, to be read. */
struct flow_key {
	__u8 peer_address[16];
	__u8 local_address[16];
	__u16 peer_port;
	__u16 local_port;
};
