/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Notices changes to the kernel's rules for packets, which a lifted flow skips: nftables, iptables,
 * ipset, tc's filters, IPsec policies, and the deletion of a tracked connection. For the control
 * thread.
 */
#pragma once

#include "daemon/net/filtering/ipsec.h"
#include "daemon/worker/loop.h"

struct nl_sock;

enum filter_source {
	FILTER_NFTABLES,
	FILTER_CONNTRACK,
	FILTER_IPSEC,
	FILTER_TC,
	FILTER_SOURCES
};

struct filter_subscription {
	struct filter_monitor *monitor;
	struct nl_sock *socket; /* NULL if the kernel has no such rules */
	struct loop_watch watch;
};

struct filter_monitor {
	struct loop *loop;
	struct filter_subscription subscriptions[FILTER_SOURCES];
	struct nl_sock *conntrack; /* for conntrack_keep() */
	struct ipsec_policies ipsec;
	bool is_ipsec_stale;
	uint32_t xtables;
	struct loop_timer poll;
	void (*changed)(void *context);
	void *context;
};

/* After a failure too, filter_monitor_stop() undoes what was done. It accepts a zeroed monitor. */
int filter_monitor_start(struct filter_monitor *monitor, struct loop *loop,
			 void (*changed)(void *context), void *context, struct error *error);
void filter_monitor_stop(struct filter_monitor *monitor);

bool filter_monitor_has_ipsec_for(struct filter_monitor *monitor, const struct flow_key *key);
