/* SPDX-License-Identifier: BSD-3-Clause */
/* The XDP program's maps. bpftool shows these field names, so they are public. */
#pragma once

#include "nvmfx/flow_key.h"

#define XDP_MAX_INTERFACES 8
#define XDP_MAX_FLOWS 16384
#define XDP_ENDPOINT_SIZE 48 /* [ADDRESS]:PORT */

/* nvmfx_flows: the lifted connections. The daemon writes up to `worker`, XDP the rest. */
struct flow_entry {
	char peer[XDP_ENDPOINT_SIZE]; /* the key again, for people */
	char local[XDP_ENDPOINT_SIZE];
	__u32 core;
	__u32 worker; /* that core's place in the daemon's list, which picks the socket */
	__u32 ifindex;
	__u32 rx_queue;
	__u64 packets;
	__u64 bytes;
	__u64 undeliverable; /* fragments, and packets on a queue that has no socket */
	__u64 too_big;	     /* ICMP messages that report a smaller path MTU */
};

/*
 * nvmfx_watched: connections that the kernel serves. XDP notes where their packets arrive, which
 * also proves that it sees them as the socket does: not translated, tunnelled or encrypted.
 */
struct watch_entry {
	__u32 ifindex; /* 0 until a packet is seen */
	__u32 rx_queue;
};

/* nvmfx_stats: one entry, per CPU. Every packet is counted once. */
#define XDP_STATS(X)                                                                               \
	X(redirected)                                                                              \
	X(passed_not_ip)                                                                           \
	X(passed_not_tcp)                                                                          \
	X(passed_truncated)                                                                        \
	X(passed_fragment)                                                                         \
	X(passed_not_lifted)                                                                       \
	X(passed_too_big)                                                                          \
	X(dropped_fragment)                                                                        \
	X(dropped_no_socket)

struct xdp_stats {
#define DECLARE_STAT(name) __u64 name;
	XDP_STATS(DECLARE_STAT)
#undef DECLARE_STAT
};

/* nvmfx_xsks has a socket for each queue and worker: first_socket + queue * workers + worker. */
struct xdp_socket_layout {
	__u32 ifindex;
	__u32 queue_count;
	__u32 first_socket;
};
