/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/filtering/monitor.h"

#include "daemon/net/filtering/xtables.h"
#include "daemon/net/netlink.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/xfrm.h>

#define POLL_PERIOD (400 * MILLISECOND)

static const struct {
	int protocol, group;
	uint16_t ignored_types[2];
} sources[FILTER_SOURCES] = {
	[FILTER_NFTABLES] = {NETLINK_NETFILTER, NFNLGRP_NFTABLES, {NLMSG_NOOP, NLMSG_NOOP}},
	[FILTER_CONNTRACK] = {NETLINK_NETFILTER,
			      NFNLGRP_CONNTRACK_DESTROY,
			      {NLMSG_NOOP, NLMSG_NOOP}},
	[FILTER_IPSEC] = {NETLINK_XFRM, XFRMNLGRP_POLICY, {NLMSG_NOOP, NLMSG_NOOP}},
	/* A driver that restarts gets new qdiscs, and those filter nothing. */
	[FILTER_TC] = {NETLINK_ROUTE, RTNLGRP_TC, {RTM_NEWQDISC, RTM_DELQDISC}},
};

static void read_messages(struct loop_watch *watch, uint32_t events)
{
	struct filter_subscription *subscription =
		container_of(watch, struct filter_subscription, watch);
	struct filter_monitor *monitor = subscription->monitor;
	enum filter_source source = subscription - monitor->subscriptions;
	const uint16_t *ignored = sources[source].ignored_types;

	(void)events;
	if (source == FILTER_IPSEC)
		monitor->is_ipsec_stale = true;
	if (netlink_drain(watch->fd, ignored[0], ignored[1]))
		monitor->changed(monitor->context);
}

static void poll_xtables(struct loop_timer *timer)
{
	struct filter_monitor *monitor = container_of(timer, struct filter_monitor, poll);
	uint32_t earlier = monitor->xtables;

	monitor->xtables = xtables_fingerprint();
	/* A policy that expires is not announced in this group. */
	monitor->is_ipsec_stale |= monitor->ipsec.count || monitor->ipsec.is_incomplete;
	if (monitor->xtables != earlier)
		monitor->changed(monitor->context);
	loop_timer_set(monitor->loop, timer, monitor->loop->now + POLL_PERIOD);
}

bool filter_monitor_has_ipsec_for(struct filter_monitor *monitor, const struct flow_key *key)
{
	if (monitor->is_ipsec_stale)
		ipsec_policies_read(&monitor->ipsec);
	monitor->is_ipsec_stale = false;
	return ipsec_policies_cover(&monitor->ipsec, key);
}

/* Entries expire all the time. Only one that a process deleted has a sender in its message. */
static bool ignore_expiries(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_pid)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
	};
	const struct sock_fprog filter = {ARRAY_SIZE(code), code};

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0;
}

static bool subscribe(struct filter_monitor *monitor, enum filter_source source)
{
	struct filter_subscription *subscription = &monitor->subscriptions[source];

	subscription->monitor = monitor;
	subscription->socket = netlink_open(sources[source].protocol);
	if (!subscription->socket)
		return errno == EPROTONOSUPPORT;
	subscription->watch =
		(struct loop_watch){nl_socket_get_fd(subscription->socket), read_messages};
	return (source != FILTER_CONNTRACK || ignore_expiries(subscription->watch.fd)) &&
	       nl_socket_add_membership(subscription->socket, sources[source].group) == 0 &&
	       loop_watch(monitor->loop, &subscription->watch, EPOLLIN) == 0;
}

int filter_monitor_start(struct filter_monitor *monitor, struct loop *loop,
			 void (*changed)(void *context), void *context, struct error *error)
{
	*monitor = (struct filter_monitor){
		.loop = loop, .changed = changed, .context = context, .is_ipsec_stale = true};
	loop_timer_init(&monitor->poll, poll_xtables);
	for (unsigned source = 0; source < FILTER_SOURCES; source++)
		if (!subscribe(monitor, source))
			return error_set(error, -EIO,
					 "cannot follow the firewall and IPsec by netlink, which "
					 "--iface needs: %m");
	monitor->conntrack = netlink_open(NETLINK_NETFILTER);
	monitor->xtables = xtables_fingerprint();
	loop_timer_set(loop, &monitor->poll, loop->now + POLL_PERIOD);
	return 0;
}

void filter_monitor_stop(struct filter_monitor *monitor)
{
	if (!monitor->loop)
		return;
	loop_timer_cancel(&monitor->poll);
	for (unsigned source = 0; source < FILTER_SOURCES; source++) {
		struct filter_subscription *subscription = &monitor->subscriptions[source];

		if (subscription->socket)
			loop_unwatch(monitor->loop, &subscription->watch);
		nl_socket_free(subscription->socket);
	}
	nl_socket_free(monitor->conntrack);
	ipsec_policies_free(&monitor->ipsec);
}
