/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * Redirects the packets of lifted connections to their worker's AF_XDP socket, and passes all
 * others. A lifted connection's packet is never passed, because the kernel has no socket for it and
 * would reset it. A second program, on the listening sockets, drops those that reach the kernel by
 * another way.
 */
#include "nvmfx/xdp_maps.h"

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_VLAN_TAGS 2
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define ICMP_UNREACHABLE 3
#define ICMP_FRAGMENTATION_NEEDED 4
#define ICMPV6_TOO_BIG 2

/* A socket filter returns how many bytes to keep. */
#define KEEP_WHOLE_PACKET (-1)
#define DROP_PACKET 0

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, XDP_MAX_FLOWS);
	__type(key, struct flow_key);
	__type(value, struct flow_entry);
} nvmfx_flows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, XDP_MAX_FLOWS);
	__type(key, struct flow_key);
	__type(value, struct watch_entry);
} nvmfx_watched SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, 1); /* the daemon sizes it */
	__type(key, __u32);
	__type(value, __u32);
} nvmfx_xsks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct xdp_stats);
} nvmfx_stats SEC(".maps");

const volatile __u32 worker_count;

/* The daemon maps these into its memory, and updates them as interfaces come and go. */
struct xdp_queue_state queue_states[XDP_MAX_INTERFACES][XDP_MAX_QUEUES];
__u32 ifindexes[XDP_MAX_INTERFACES];
struct xdp_role roles[XDP_MAX_INTERFACES];

struct vlan_tag {
	__be16 tci;
	__be16 protocol;
};

struct ipv6_fragment {
	__u8 next_header;
	__u8 reserved;
	__be16 offset;
	__be32 identification;
};

struct tcp_ports {
	__be16 source;
	__be16 destination;
};

struct icmp_header {
	__u8 type;
	__u8 code;
	__be16 checksum;
	__be32 argument;
};

enum packet_kind {
	PACKET_TCP,
	PACKET_ICMP,
	PACKET_TOO_BIG, /* an ICMP message about a TCP packet of ours */
	PACKET_TCP_FIRST_FRAGMENT,
	PACKET_LATER_FRAGMENT,
	PACKET_NOT_IP,
	PACKET_NOT_TCP,
	PACKET_TRUNCATED,
};

struct cursor {
	void *next;
	void *end;
};

static __always_inline void *take(struct cursor *cursor, __u32 length)
{
	void *bytes = cursor->next;

	if (bytes + length > cursor->end)
		return NULL;
	cursor->next = bytes + length;
	return bytes;
}

static __always_inline void set_ipv4_addresses(struct flow_key *key, const struct iphdr *ip)
{
	key->peer_address[10] = key->peer_address[11] = 0xff;
	key->local_address[10] = key->local_address[11] = 0xff;
	__builtin_memcpy(&key->peer_address[12], &ip->saddr, 4);
	__builtin_memcpy(&key->local_address[12], &ip->daddr, 4);
}

static __always_inline enum packet_kind parse_ipv4(struct cursor *cursor, struct flow_key *key)
{
	struct iphdr *ip = take(cursor, sizeof(*ip));

	if (!ip || ip->ihl < 5)
		return PACKET_TRUNCATED;
	if (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_ICMP)
		return PACKET_NOT_TCP;
	if (ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))
		return PACKET_LATER_FRAGMENT;
	cursor->next = (void *)ip + ip->ihl * 4;
	if (ip->protocol == IPPROTO_ICMP)
		return PACKET_ICMP;
	set_ipv4_addresses(key, ip);
	return ip->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS) ? PACKET_TCP_FIRST_FRAGMENT
							     : PACKET_TCP;
}

static __always_inline enum packet_kind parse_ipv6(struct cursor *cursor, struct flow_key *key)
{
	struct ipv6hdr *ip = take(cursor, sizeof(*ip));

	if (!ip)
		return PACKET_TRUNCATED;
	__builtin_memcpy(key->peer_address, &ip->saddr, 16);
	__builtin_memcpy(key->local_address, &ip->daddr, 16);
	if (ip->nexthdr == IPPROTO_TCP)
		return PACKET_TCP;
	if (ip->nexthdr == IPPROTO_ICMPV6)
		return PACKET_ICMP;
	if (ip->nexthdr != IPPROTO_FRAGMENT)
		return PACKET_NOT_TCP;

	struct ipv6_fragment *fragment = take(cursor, sizeof(*fragment));

	if (!fragment)
		return PACKET_TRUNCATED;
	if (fragment->offset & bpf_htons(IPV6_FRAGMENT_OFFSET))
		return PACKET_LATER_FRAGMENT;
	return fragment->next_header == IPPROTO_TCP ? PACKET_TCP_FIRST_FRAGMENT : PACKET_NOT_TCP;
}

/* Leaves the cursor at the quoted TCP header. The key is that of the quoted, outgoing packet. */
static __always_inline enum packet_kind parse_icmp(struct cursor *cursor, int is_ipv6,
						   struct flow_key *key)
{
	struct icmp_header *icmp = take(cursor, sizeof(*icmp));

	if (!icmp)
		return PACKET_TRUNCATED;
	if (is_ipv6 ? icmp->type != ICMPV6_TOO_BIG
		    : icmp->type != ICMP_UNREACHABLE || icmp->code != ICMP_FRAGMENTATION_NEEDED)
		return PACKET_NOT_TCP;
	return (is_ipv6 ? parse_ipv6(cursor, key) : parse_ipv4(cursor, key)) == PACKET_TCP
		       ? PACKET_TOO_BIG
		       : PACKET_NOT_TCP;
}

static __always_inline enum packet_kind parse(struct xdp_md *context, struct flow_key *key)
{
	struct cursor cursor = {(void *)(long)context->data, (void *)(long)context->data_end};
	struct ethhdr *ethernet = take(&cursor, sizeof(*ethernet));
	enum packet_kind kind;

	if (!ethernet)
		return PACKET_TRUNCATED;

	__be16 protocol = ethernet->h_proto;

	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		if (protocol != bpf_htons(ETH_P_8021Q) && protocol != bpf_htons(ETH_P_8021AD))
			break;

		struct vlan_tag *tag = take(&cursor, sizeof(*tag));

		if (!tag)
			return PACKET_TRUNCATED;
		protocol = tag->protocol;
	}
	if (protocol == bpf_htons(ETH_P_IP))
		kind = parse_ipv4(&cursor, key);
	else if (protocol == bpf_htons(ETH_P_IPV6))
		kind = parse_ipv6(&cursor, key);
	else
		return PACKET_NOT_IP;
	if (kind == PACKET_ICMP)
		kind = parse_icmp(&cursor, protocol == bpf_htons(ETH_P_IPV6), key);
	if (kind != PACKET_TCP && kind != PACKET_TCP_FIRST_FRAGMENT && kind != PACKET_TOO_BIG)
		return kind;

	struct tcp_ports *ports = take(&cursor, sizeof(*ports));

	if (!ports)
		return PACKET_TRUNCATED;
	key->peer_port = bpf_ntohs(ports->source);
	key->local_port = bpf_ntohs(ports->destination);
	return kind;
}

static __always_inline int find_interface(__u32 ifindex)
{
	for (int i = 0; i < XDP_MAX_INTERFACES; i++)
		if (ifindexes[i] == ifindex)
			return i;
	return -1;
}

static __always_inline int is_ignored(int interface)
{
	return interface >= 0 && roles[interface].is_ignored;
}

static __always_inline int is_standby(int interface)
{
	return interface >= 0 && roles[interface].is_standby;
}

static __always_inline int is_in_same_bond(int interface, __u32 other_ifindex)
{
	int other = find_interface(other_ifindex);

	return interface >= 0 && other >= 0 && roles[interface].bond &&
	       roles[interface].bond == roles[other].bond;
}

static __always_inline void note_arrival(struct xdp_md *context, struct watch_entry *watch)
{
	struct cursor cursor = {(void *)(long)context->data, (void *)(long)context->data_end};
	struct ethhdr *ethernet = take(&cursor, sizeof(*ethernet));

	if (!ethernet || is_ignored(find_interface(context->ingress_ifindex)))
		return;
	__builtin_memcpy(watch->destination, ethernet->h_dest, ETH_ALEN);
	watch->ifindex = context->ingress_ifindex;
	watch->rx_queue = context->rx_queue_index;
}

/* Returns NULL for a connection that the kernel serves, and notes where its packet arrived. */
static __always_inline struct flow_entry *find_lifted(struct xdp_md *context,
						      const struct flow_key *key)
{
	struct flow_entry *flow = bpf_map_lookup_elem(&nvmfx_flows, key);

	if (flow)
		return flow;

	struct watch_entry *watch = bpf_map_lookup_elem(&nvmfx_watched, key);

	if (!watch)
		return NULL;
	note_arrival(context, watch);
	/*
	 * Look again, because a move to another core replaces the entry. The kernel links the new
	 * one at the head of its bucket and unlinks the old, so a concurrent lookup can miss both.
	 */
	return bpf_map_lookup_elem(&nvmfx_flows, key);
}

/* The kernel has no socket to take the new path MTU. The daemon sees this count and hands back. */
static __always_inline void note_too_big(const struct flow_key *outgoing)
{
	const struct flow_key key = flow_key_reverse(outgoing);
	struct flow_entry *flow = bpf_map_lookup_elem(&nvmfx_flows, &key);

	if (flow)
		flow->too_big++;
}

static __always_inline int count(__u64 *counter, int action)
{
	(*counter)++;
	return action;
}

static __always_inline int redirect_to(__u32 interface, __u32 queue, __u32 worker)
{
	return bpf_redirect_map(&nvmfx_xsks,
				xdp_socket_slot(interface, queue, worker, worker_count),
				XDP_DROP) == XDP_REDIRECT;
}

/* Until a worker has a socket on the queue, the queue's home worker forwards its packets. */
static __always_inline int redirect(struct xdp_queue_state *state, __u32 interface, __u32 queue,
				    __u32 worker)
{
	if (redirect_to(interface, queue, worker))
		return 1;
	state->workers_without_socket |= 1ULL << worker % 64;
	return redirect_to(interface, queue, state->home);
}

static __always_inline int deliver(struct xdp_md *context, int interface, struct flow_entry *flow,
				   struct xdp_stats *stats)
{
	__u64 queue = context->rx_queue_index;

	if (interface >= 0 && queue < XDP_MAX_QUEUES) {
		struct xdp_queue_state *state = &queue_states[interface][queue];
		__u32 limit = state->backlog_limit;

		/*
		 * On a zero-copy queue all other traffic needs our frames too, so keep some free.
		 */
		if (limit && state->redirected - state->returned >= limit)
			return count(&stats->dropped_backlog, XDP_DROP);
		if (redirect(state, interface, queue, flow->worker)) {
			if (limit)
				state->redirected++;
			return count(&stats->redirected, XDP_REDIRECT);
		}
	}
	flow->undeliverable++;
	return count(&stats->dropped_no_socket, XDP_DROP);
}

SEC("xdp")
int nvmfx_steer(struct xdp_md *context)
{
	const __u32 only_entry = 0;
	struct xdp_stats *stats = bpf_map_lookup_elem(&nvmfx_stats, &only_entry);
	struct flow_key key = {};

	if (!stats)
		return XDP_PASS;

	enum packet_kind kind = parse(context, &key);

	if (kind == PACKET_NOT_IP)
		return count(&stats->passed_not_ip, XDP_PASS);
	if (kind == PACKET_NOT_TCP)
		return count(&stats->passed_not_tcp, XDP_PASS);
	if (kind == PACKET_TRUNCATED)
		return count(&stats->passed_truncated, XDP_PASS);
	if (kind == PACKET_LATER_FRAGMENT)
		return count(&stats->passed_fragment, XDP_PASS);
	if (kind == PACKET_TOO_BIG) {
		note_too_big(&key);
		return count(&stats->passed_too_big, XDP_PASS);
	}

	struct flow_entry *flow = find_lifted(context, &key);

	if (!flow)
		return count(&stats->passed_not_lifted, XDP_PASS);

	int interface = find_interface(context->ingress_ifindex);

	/*
	 * A switch floods copies to such a port, and its bond or bridge would drop them too. On a
	 * standby, a copy costs less than the timeout that a drop would cause after a failover.
	 */
	if (is_ignored(interface) && !is_standby(interface))
		return count(&stats->dropped_inactive_port, XDP_DROP);
	/* The firewall has accepted this flow only on its first interface, or that one's bond. */
	if (flow->ifindex && flow->ifindex != context->ingress_ifindex &&
	    !is_in_same_bond(interface, flow->ifindex)) {
		flow->bypassed++;
		return count(&stats->dropped_other_interface, XDP_DROP);
	}
	/* A standby's frame may be a copy, which says nothing of where the flow arrives. */
	if (!is_standby(interface)) {
		flow->ifindex = context->ingress_ifindex;
		flow->rx_queue = context->rx_queue_index;
	}
	if (kind == PACKET_TCP_FIRST_FRAGMENT) {
		flow->undeliverable++;
		return count(&stats->dropped_fragment, XDP_DROP);
	}
	flow->packets++;
	flow->bytes += bpf_xdp_get_buff_len(context);
	return deliver(context, interface, flow, stats);
}

/* In a socket filter the data starts at the TCP header. */
static __always_inline int read_key(struct __sk_buff *packet, struct flow_key *key)
{
	struct tcp_ports ports;

	if (bpf_skb_load_bytes(packet, 0, &ports, sizeof(ports)))
		return 0;
	key->peer_port = bpf_ntohs(ports.source);
	key->local_port = bpf_ntohs(ports.destination);
	if (packet->protocol == bpf_htons(ETH_P_IPV6))
		return !bpf_skb_load_bytes_relative(packet,
						    __builtin_offsetof(struct ipv6hdr, saddr),
						    key->peer_address, 16, BPF_HDR_START_NET) &&
		       !bpf_skb_load_bytes_relative(packet,
						    __builtin_offsetof(struct ipv6hdr, daddr),
						    key->local_address, 16, BPF_HDR_START_NET);

	struct iphdr ip;

	if (bpf_skb_load_bytes_relative(packet, 0, &ip, sizeof(ip), BPF_HDR_START_NET))
		return 0;
	set_ipv4_addresses(key, &ip);
	return 1;
}

/*
 * The kernel gives a packet that matches no connection to the listener, which would answer with a
 * reset. This drops it instead. The daemon sees `bypassed` and hands the flow back, and the host
 * retransmits.
 */
SEC("socket")
int nvmfx_listener(struct __sk_buff *packet)
{
	const __u32 only_entry = 0;
	struct xdp_stats *stats = bpf_map_lookup_elem(&nvmfx_stats, &only_entry);
	struct flow_key key = {};
	struct flow_entry *flow =
		read_key(packet, &key) ? bpf_map_lookup_elem(&nvmfx_flows, &key) : NULL;

	if (!stats || !flow)
		return KEEP_WHOLE_PACKET;
	flow->bypassed++;
	return count(&stats->dropped_at_listener, DROP_PACKET);
}

char program_license[] SEC("license") = "Dual BSD/GPL";
