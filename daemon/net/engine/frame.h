/* SPDX-License-Identifier: BSD-3-Clause */
/* Ethernet frames that carry TCP: parsing them into segments, and building their headers. */
#pragma once

#include "nvmfx/flow_key.h"
#include "nvmfx/util.h"

#include <sys/uio.h>

#define FRAME_MAX_VLAN_TAGS 2
#define FRAME_VLAN_TAG_SIZE 4
#define FRAME_MAX_HEADER_SIZE 128 /* of those we build: Ethernet, tags, IPv6, TCP and options */
#define FRAME_MAX_SUPER_PAYLOAD (65535 - FRAME_MAX_HEADER_SIZE)
#define SEGMENT_MAX_SACK_BLOCKS 4

/* The flags that <netinet/tcp.h> lacks. */
#define TCP_ECE 0x40
#define TCP_CWR 0x80

struct sack_block {
	uint32_t start, end;
};

/* A parsed TCP header, in host order. */
struct segment_header {
	uint32_t seq, ack;
	uint16_t window; /* as on the wire: not scaled */
	uint8_t flags;	 /* TH_* of <netinet/tcp.h> */
	uint8_t sack_count;
	uint8_t ecn; /* the IP header's field: IPTOS_ECN_* */
	bool has_timestamp;
	uint32_t timestamp, timestamp_echo;
	struct sack_block sacks[SEGMENT_MAX_SACK_BLOCKS];
};

/* A received segment. It points into the frame, and its TCP checksum is not yet verified. */
struct segment {
	struct flow_key key;
	struct segment_header header;
	const uint8_t *ip_header;
	uint32_t headers_length; /* IP and TCP */
	uint32_t payload_length;
	const struct iovec *chunks; /* the frame; the payload starts `payload_offset` bytes in */
	uint32_t payload_offset;
	bool checksum_unfinished; /* from a local sender: there is nothing to verify */
	uint32_t headers_sum;	  /* of the pseudo-header and the TCP header */
};

/*
 * Parses a frame of up to 64 KiB whose headers lie in the first chunk. Returns false if it is not a
 * whole, unfragmented TCP packet with a valid IP header. `accept_unfinished` is for virtual
 * devices, where a local sender leaves only the pseudo-header's sum in the checksum field
 * (CHECKSUM_PARTIAL).
 */
bool frame_parse(const struct iovec *chunks, unsigned chunk_count, bool accept_unfinished,
		 struct segment *segment);

/* Walks a part of a segment's payload, chunk by chunk. */
struct payload_cursor {
	const struct iovec *chunk;
	size_t offset;
	uint32_t remaining;
};

static inline struct payload_cursor segment_payload(const struct segment *segment, uint32_t skip,
						    uint32_t length)
{
	return (struct payload_cursor){segment->chunks, segment->payload_offset + skip, length};
}

/* Gives the next piece and returns its length, or 0 at the end. */
static inline uint32_t payload_next(struct payload_cursor *cursor, const uint8_t **bytes)
{
	if (!cursor->remaining)
		return 0;
	while (cursor->offset >= cursor->chunk->iov_len)
		cursor->offset -= cursor->chunk++->iov_len;

	uint32_t length = MIN(cursor->remaining, cursor->chunk->iov_len - cursor->offset);

	*bytes = (const uint8_t *)cursor->chunk->iov_base + cursor->offset;
	cursor->offset += length;
	cursor->remaining -= length;
	return length;
}

/* Verifies the TCP checksum, and in the same pass copies the payload to `copy` if that is set. */
bool segment_verify(const struct segment *segment, uint8_t *copy);

/* How many bytes of TCP options a header takes. */
static inline uint32_t segment_options_size(const struct segment_header *header)
{
	return (header->has_timestamp ? 12 : 0) +
	       (header->sack_count ? 4 + 8 * header->sack_count : 0);
}

/* The Ethernet and IP fields that a flow's route decides. */
struct frame_route {
	uint8_t local_mac[6], next_hop_mac[6];
	uint8_t vlan_count;
	struct {
		uint16_t protocol, tci;
	} vlans[FRAME_MAX_VLAN_TAGS]; /* outermost first, in host order */
	uint8_t hop_limit;
	uint8_t traffic_class;
};

/* A flow's Ethernet and IP headers, built once. */
struct frame_template {
	uint8_t bytes[FRAME_MAX_HEADER_SIZE];
	uint8_t ip_offset, tcp_offset;
	bool is_ipv6;
	uint16_t ip_sum, pseudo_sum; /* both without the length */
};

void frame_template_init(struct frame_template *template, const struct flow_key *key,
			 const struct frame_route *route);

/*
 * Writes the headers for `payload_length` bytes and returns their size. The TCP checksum is left
 * unfinished, as checksum and segmentation offload want it.
 */
uint32_t frame_build_headers(const struct frame_template *template,
			     const struct segment_header *header, uint32_t payload_length,
			     uint8_t *headers);

/* Finishes the unfinished checksum of the TCP header at `tcp`, given the payload's sum. */
void frame_finish_checksum(uint8_t *tcp, uint32_t payload_sum);
