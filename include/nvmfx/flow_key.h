/* SPDX-License-Identifier: BSD-3-Clause */
/* What names a TCP connection, in the XDP program and in the daemon alike. */
#pragma once

#include <linux/types.h>

/* Addresses are in network order, IPv4 as ::ffff:a.b.c.d. Ports are in host order, for bpftool. */
struct flow_key {
	__u8 peer_address[16];
	__u8 local_address[16];
	__u16 peer_port;
	__u16 local_port;
};

/* The same connection as its other end sees it. */
static inline struct flow_key flow_key_reverse(const struct flow_key *key)
{
	struct flow_key reversed = {.peer_port = key->local_port, .local_port = key->peer_port};

	__builtin_memcpy(reversed.peer_address, key->local_address, sizeof(reversed.peer_address));
	__builtin_memcpy(reversed.local_address, key->peer_address, sizeof(reversed.local_address));
	return reversed;
}
