/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/frame.h"

#include "daemon/net/engine/checksum.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>

/* Headers are read and written by offset, since a frame may lie at any alignment. */
#define IPV4(field) offsetof(struct iphdr, field)
#define IPV6(field) offsetof(struct ip6_hdr, field)
#define TCP(field) offsetof(struct tcphdr, field)
#define TCP_DATA_OFFSET 12 /* a bit field, which offsetof() cannot name */

#define ETHERTYPE_OFFSET offsetof(struct ether_header, ether_type)
#define IPV6_ECN_SHIFT 4 /* in the second byte */
#define SACK_BLOCK_SIZE 8

static const uint8_t ipv4_mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

static uint16_t load_raw16(const uint8_t *bytes)
{
	uint16_t value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

static uint32_t load_raw32(const uint8_t *bytes)
{
	uint32_t value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

static uint16_t load16(const uint8_t *bytes)
{
	return ntohs(load_raw16(bytes));
}

static uint32_t load32(const uint8_t *bytes)
{
	return ntohl(load_raw32(bytes));
}

static void store_raw16(uint8_t *bytes, uint16_t value)
{
	memcpy(bytes, &value, sizeof(value));
}

static void store16(uint8_t *bytes, uint16_t value)
{
	store_raw16(bytes, htons(value));
}

static void store32(uint8_t *bytes, uint32_t value)
{
	value = htonl(value);
	memcpy(bytes, &value, sizeof(value));
}

/* `length` is a multiple of four, as that of every header is. */
static uint64_t sum_header(const uint8_t *bytes, size_t length)
{
	uint64_t sum = 0;

	for (size_t at = 0; at < length; at += 4)
		sum += load_raw32(bytes + at);
	return sum;
}

static uint32_t tcp_header_size(const uint8_t *tcp)
{
	return (tcp[TCP_DATA_OFFSET] >> 4) * 4;
}

/* What either IP header says of the TCP segment behind it. */
struct packet {
	uint32_t header_size, tcp_length;
	uint8_t ecn;
	uint64_t addresses_sum;
};

static void map_ipv4(uint8_t *mapped, const uint8_t *address)
{
	memcpy(mapped, ipv4_mapped_prefix, sizeof(ipv4_mapped_prefix));
	memcpy(mapped + sizeof(ipv4_mapped_prefix), address, sizeof(struct in_addr));
}

static bool parse_ipv4(const uint8_t *ip, size_t room, struct flow_key *key, struct packet *packet)
{
	if (room < sizeof(struct iphdr) || ip[0] >> 4 != 4 || ip[IPV4(protocol)] != IPPROTO_TCP)
		return false;

	uint32_t size = (ip[0] & 0xf) * 4, total = load16(ip + IPV4(tot_len));

	if (size < sizeof(struct iphdr) || size > room || size > total ||
	    (load16(ip + IPV4(frag_off)) & (IP_MF | IP_OFFMASK)) ||
	    checksum_fold(sum_header(ip, size)) != 0xffff)
		return false;
	map_ipv4(key->peer_address, ip + IPV4(saddr));
	map_ipv4(key->local_address, ip + IPV4(daddr));
	*packet = (struct packet){size, total - size, IPTOS_ECN(ip[IPV4(tos)]),
				  sum_header(ip + IPV4(saddr), 2 * sizeof(struct in_addr))};
	return true;
}

static bool parse_ipv6(const uint8_t *ip, size_t room, struct flow_key *key, struct packet *packet)
{
	if (room < sizeof(struct ip6_hdr) || ip[0] >> 4 != 6 || ip[IPV6(ip6_nxt)] != IPPROTO_TCP)
		return false;
	/* An IPv4-mapped source would match the key of an IPv4 flow. */
	if (!memcmp(ip + IPV6(ip6_src), ipv4_mapped_prefix, sizeof(ipv4_mapped_prefix)))
		return false;
	memcpy(key->peer_address, ip + IPV6(ip6_src), sizeof(key->peer_address));
	memcpy(key->local_address, ip + IPV6(ip6_dst), sizeof(key->local_address));
	*packet = (struct packet){sizeof(struct ip6_hdr), load16(ip + IPV6(ip6_plen)),
				  IPTOS_ECN(ip[1] >> IPV6_ECN_SHIFT),
				  sum_header(ip + IPV6(ip6_src), 2 * sizeof(struct in6_addr))};
	return true;
}

static void parse_option(const uint8_t *option, uint32_t size, struct segment_header *header)
{
	if (option[0] == TCPOPT_TIMESTAMP && size == TCPOLEN_TIMESTAMP) {
		header->has_timestamp = true;
		header->timestamp = load32(option + 2);
		header->timestamp_echo = load32(option + 6);
	} else if (option[0] == TCPOPT_SACK && size % SACK_BLOCK_SIZE == 2) {
		header->sack_count = MIN(size / SACK_BLOCK_SIZE, SEGMENT_MAX_SACK_BLOCKS);
		for (unsigned i = 0; i < header->sack_count; i++) {
			const uint8_t *block = option + 2 + i * SACK_BLOCK_SIZE;

			header->sacks[i] = (struct sack_block){load32(block), load32(block + 4)};
		}
	}
}

/* As in Linux, a malformed option ends the list, and the segment is still accepted. */
static void parse_options(const uint8_t *option, const uint8_t *end, struct segment_header *header)
{
	while (end - option >= 2 && option[0] != TCPOPT_EOL) {
		if (option[0] == TCPOPT_NOP) {
			option++;
			continue;
		}
		if (option[1] < 2 || option[1] > end - option)
			return;
		parse_option(option, option[1], header);
		option += option[1];
	}
}

static bool parse_tcp(const uint8_t *tcp, size_t room, const struct packet *packet,
		      bool accept_unfinished, struct segment *segment)
{
	if (room < sizeof(struct tcphdr))
		return false;

	uint32_t size = tcp_header_size(tcp);

	if (size < sizeof(struct tcphdr) || size > room || size > packet->tcp_length)
		return false;
	segment->key.peer_port = load16(tcp + TCP(th_sport));
	segment->key.local_port = load16(tcp + TCP(th_dport));
	segment->header = (struct segment_header){
		.seq = load32(tcp + TCP(th_seq)),
		.ack = load32(tcp + TCP(th_ack)),
		.window = load16(tcp + TCP(th_win)),
		.flags = tcp[TCP(th_flags)],
		.ecn = packet->ecn,
	};
	parse_options(tcp + sizeof(struct tcphdr), tcp + size, &segment->header);
	segment->headers_length = packet->header_size + size;
	segment->payload_length = packet->tcp_length - size;

	uint16_t pseudo_sum = checksum_fold(packet->addresses_sum + htons(IPPROTO_TCP) +
					    htons(packet->tcp_length));

	segment->checksum_unfinished =
		accept_unfinished && load_raw16(tcp + TCP(th_sum)) == pseudo_sum;
	segment->headers_sum = checksum_fold(pseudo_sum + sum_header(tcp, size));
	return true;
}

/* Returns the offset of the IP header, or 0 if the frame is too short or has too many tags. */
static size_t parse_ethernet(const uint8_t *frame, size_t room, uint16_t *protocol)
{
	for (unsigned tags = 0; tags <= FRAME_MAX_VLAN_TAGS; tags++) {
		size_t size = ETH_HLEN + tags * FRAME_VLAN_TAG_SIZE;

		if (size > room)
			break;
		*protocol = load16(frame + size - sizeof(*protocol));
		if (*protocol != ETH_P_8021Q && *protocol != ETH_P_8021AD)
			return size;
	}
	return 0;
}

bool frame_parse(const struct iovec *chunks, unsigned chunk_count, bool accept_unfinished,
		 struct segment *segment)
{
	if (!chunk_count)
		return false;

	uint16_t protocol = 0;
	size_t ip_offset = parse_ethernet(chunks[0].iov_base, chunks[0].iov_len, &protocol);

	if (!ip_offset)
		return false;

	const uint8_t *ip = (const uint8_t *)chunks[0].iov_base + ip_offset;
	size_t room = chunks[0].iov_len - ip_offset;
	struct packet packet;

	if (!(protocol == ETH_P_IP && parse_ipv4(ip, room, &segment->key, &packet)) &&
	    !(protocol == ETH_P_IPV6 && parse_ipv6(ip, room, &segment->key, &packet)))
		return false;
	if (!parse_tcp(ip + packet.header_size, room - packet.header_size, &packet,
		       accept_unfinished, segment))
		return false;
	segment->ip_header = ip;
	segment->chunks = chunks;
	segment->payload_offset = ip_offset + segment->headers_length;

	for (unsigned i = 1; i < chunk_count; i++)
		room += chunks[i].iov_len;
	return room >= packet.header_size + packet.tcp_length; /* any more is padding */
}

bool segment_verify(const struct segment *segment, uint8_t *copy)
{
	struct payload_cursor cursor = segment_payload(segment, 0, segment->payload_length);
	struct checksum checksum = {.sum = segment->headers_sum};
	const uint8_t *bytes;
	uint32_t length;

	if (segment->checksum_unfinished) {
		for (; copy && (length = payload_next(&cursor, &bytes)); copy += length)
			payload_copy(copy, bytes, length);
		return true;
	}
	while ((length = payload_next(&cursor, &bytes))) {
		if (copy)
			checksum_add_copying(&checksum, copy + checksum.length, bytes, length);
		else
			checksum_add(&checksum, bytes, length);
	}
	return checksum_fold(checksum.sum) == 0xffff;
}

static void init_ipv4(struct frame_template *template, const struct flow_key *key,
		      const struct frame_route *route)
{
	uint8_t *ip = template->bytes + template->ip_offset;
	const size_t skip = sizeof(ipv4_mapped_prefix), size = sizeof(struct in_addr);

	ip[0] = 4 << 4 | sizeof(struct iphdr) / 4;
	ip[IPV4(tos)] = route->traffic_class;
	/* A packet that cannot be fragmented needs no identification (RFC 6864). */
	store16(ip + IPV4(frag_off), IP_DF);
	ip[IPV4(ttl)] = route->hop_limit;
	ip[IPV4(protocol)] = IPPROTO_TCP;
	memcpy(ip + IPV4(saddr), key->local_address + skip, size);
	memcpy(ip + IPV4(daddr), key->peer_address + skip, size);
	template->tcp_offset = template->ip_offset + sizeof(struct iphdr);
	template->ip_sum = checksum_fold(sum_header(ip, sizeof(struct iphdr)));
	template->pseudo_sum =
		checksum_fold(sum_header(ip + IPV4(saddr), 2 * size) + htons(IPPROTO_TCP));
}

static void init_ipv6(struct frame_template *template, const struct flow_key *key,
		      const struct frame_route *route)
{
	uint8_t *ip = template->bytes + template->ip_offset;
	const size_t size = sizeof(struct in6_addr);

	store32(ip, 6U << 28 | (uint32_t)route->traffic_class << 20);
	ip[IPV6(ip6_nxt)] = IPPROTO_TCP;
	ip[IPV6(ip6_hlim)] = route->hop_limit;
	memcpy(ip + IPV6(ip6_src), key->local_address, size);
	memcpy(ip + IPV6(ip6_dst), key->peer_address, size);
	template->tcp_offset = template->ip_offset + sizeof(struct ip6_hdr);
	template->pseudo_sum =
		checksum_fold(sum_header(ip + IPV6(ip6_src), 2 * size) + htons(IPPROTO_TCP));
}

void frame_template_init(struct frame_template *template, const struct flow_key *key,
			 const struct frame_route *route)
{
	uint8_t *bytes = template->bytes, *type = bytes + ETHERTYPE_OFFSET;

	memset(template, 0, sizeof(*template));
	template->is_ipv6 =
		memcmp(key->peer_address, ipv4_mapped_prefix, sizeof(ipv4_mapped_prefix)) != 0;
	memcpy(bytes, route->next_hop_mac, ETH_ALEN);
	memcpy(bytes + ETH_ALEN, route->local_mac, ETH_ALEN);
	for (int i = 0; i < MIN(route->vlan_count, FRAME_MAX_VLAN_TAGS); i++) {
		store16(type, route->vlans[i].protocol);
		store16(type + 2, route->vlans[i].tci);
		type += FRAME_VLAN_TAG_SIZE;
	}
	store16(type, template->is_ipv6 ? ETH_P_IPV6 : ETH_P_IP);
	template->ip_offset = type + 2 - bytes;
	if (template->is_ipv6)
		init_ipv6(template, key, route);
	else
		init_ipv4(template, key, route);
	store16(bytes + template->tcp_offset + TCP(th_sport), key->local_port);
	store16(bytes + template->tcp_offset + TCP(th_dport), key->peer_port);
}

/* Two no-operations before each option keep its words aligned. */
static uint8_t *start_option(uint8_t *option, uint32_t kind, uint32_t size)
{
	store32(option, TCPOPT_NOP << 24 | TCPOPT_NOP << 16 | kind << 8 | size);
	return option + 4;
}

static uint8_t *store_pair(uint8_t *bytes, uint32_t first, uint32_t second)
{
	store32(bytes, first);
	store32(bytes + 4, second);
	return bytes + 8;
}

static void build_options(uint8_t *at, const struct segment_header *header)
{
	if (header->has_timestamp) {
		at = start_option(at, TCPOPT_TIMESTAMP, TCPOLEN_TIMESTAMP);
		at = store_pair(at, header->timestamp, header->timestamp_echo);
	}
	if (header->sack_count)
		at = start_option(at, TCPOPT_SACK, 2 + SACK_BLOCK_SIZE * header->sack_count);
	for (unsigned i = 0; i < header->sack_count; i++)
		at = store_pair(at, header->sacks[i].start, header->sacks[i].end);
}

/* In two parts of constant size, since any other copy becomes a slow string instruction. */
static void copy_template(uint8_t *headers, const struct frame_template *template)
{
	const size_t part = 48; /* a template has from 54 to 82 bytes */
	size_t second = template->tcp_offset + sizeof(struct tcphdr) - part;

	memcpy(headers, template->bytes, part);
	memcpy(headers + second, template->bytes + second, part);
}

uint32_t frame_build_headers(const struct frame_template *template,
			     const struct segment_header *header, uint32_t payload_length,
			     uint8_t *headers)
{
	uint8_t *ip = headers + template->ip_offset, *tcp = headers + template->tcp_offset;
	uint32_t tcp_size = sizeof(struct tcphdr) + segment_options_size(header);
	uint16_t tcp_length = tcp_size + payload_length;

	copy_template(headers, template);
	if (template->is_ipv6) {
		store16(ip + IPV6(ip6_plen), tcp_length);
		ip[1] |= header->ecn << IPV6_ECN_SHIFT;
	} else {
		uint16_t total = sizeof(struct iphdr) + tcp_length;

		store16(ip + IPV4(tot_len), total);
		ip[IPV4(tos)] |= header->ecn;
		store_raw16(ip + IPV4(check),
			    ~checksum_fold(template->ip_sum + htons(total) + htons(header->ecn)));
	}
	store_pair(tcp + TCP(th_seq), header->seq, header->ack);
	tcp[TCP_DATA_OFFSET] = tcp_size / 4 << 4;
	tcp[TCP(th_flags)] = header->flags;
	store16(tcp + TCP(th_win), header->window);
	store_raw16(tcp + TCP(th_sum), checksum_fold(template->pseudo_sum + htons(tcp_length)));
	build_options(tcp + sizeof(struct tcphdr), header);
	return template->tcp_offset + tcp_size;
}

void frame_finish_checksum(uint8_t *tcp, uint32_t payload_sum)
{
	store_raw16(tcp + TCP(th_sum),
		    ~checksum_fold(sum_header(tcp, tcp_header_size(tcp)) + payload_sum));
}
