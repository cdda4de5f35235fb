/* SPDX-License-Identifier: BSD-3-Clause */
/* The XDP program's maps. bpftool shows these field names, so they are public. */
#pragma once

#include "nvmfx/flow_key.h"

#define XDP_MAX_INTERFACES 8
#define XDP_MAX_QUEUES 256 /* of an interface; flows that arrive on others stay on sockets */
#define XDP_MAX_FLOWS 16384
#define XDP_ENDPOINT_SIZE 48 /* [ADDRESS]:PORT */

/* nvmfx_flows: the lifted connections. The daemon writes up to `worker`, XDP the rest. */
struct flow_entry {
	char peer[XDP_ENDPOINT_SIZE]; /* the key as text, for bpftool's reader */
	char local[XDP_ENDPOINT_SIZE];
	__u32 core;
	__u32 worker; /* the index of that core's worker, which picks the socket */
	__u32 ifindex;
	__u32 rx_queue;
	__u64 packets;
	__u64 bytes;
	__u64 undeliverable; /* fragments, and packets on a queue that has no socket */
	__u64 too_big;	     /* ICMP messages that report a smaller path MTU */
	__u64 bypassed;	     /* packets that came by another interface, or past XDP */
};

/*
 * nvmfx_watched: connections that the kernel serves. XDP notes where their packets arrive, which
 * also proves that it sees them as the socket does: not translated, tunnelled or encrypted.
 */
struct watch_entry {
	__u32 ifindex; /* 0 until a packet is seen */
	__u32 rx_queue;
	__u8 destination[6]; /* the link address */
};

/* What an interface's bond and bridge make of it. */
struct xdp_role {
	__u32 bond;	  /* its ifindex, or 0. A flow may arrive on any member of one bond. */
	__u32 is_ignored; /* as a backup member or a blocked port */
	__u32 is_standby; /* ignored only until a failover, which XDP sees before the daemon */
};

/*
 * nvmfx_stats: one entry per CPU. XDP counts each packet once; the listeners' filter has the last.
 */
#define XDP_STATS(X)                                                                               \
	X(redirected)                                                                              \
	X(passed_not_ip)                                                                           \
	X(passed_not_tcp)                                                                          \
	X(passed_truncated)                                                                        \
	X(passed_fragment)                                                                         \
	X(passed_not_lifted)                                                                       \
	X(passed_too_big)                                                                          \
	X(dropped_fragment)                                                                        \
	X(dropped_no_socket)                                                                       \
	X(dropped_backlog)                                                                         \
	X(dropped_inactive_port)                                                                   \
	X(dropped_other_interface)                                                                 \
	X(dropped_at_listener)

struct xdp_stats {
#define DECLARE_STAT(name) __u64 name;
	XDP_STATS(DECLARE_STAT)
#undef DECLARE_STAT
};

/* What the program and the daemon share about a receive queue. Each side has a cache line. */
struct xdp_queue_state {
	__u32 home;	     /* the worker that takes the packets of those without a socket here */
	__u32 backlog_limit; /* the most packets that may wait in the rings; 0 for any number */
	__u32 redirected;    /* counted only under a limit */
	__u64 workers_without_socket; /* a bit for each whose packet went to `home` */
	__u32 returned __attribute__((aligned(64))); /* packets whose frames the kernel has back */
};

/* The index in nvmfx_xsks of a worker's socket on a queue. Most entries are empty. */
static inline __u32 xdp_socket_slot(__u32 interface, __u32 queue, __u32 worker, __u32 worker_count)
{
	return (interface * XDP_MAX_QUEUES + queue) * worker_count + worker;
}
