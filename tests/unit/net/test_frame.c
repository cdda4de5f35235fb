/* SPDX-License-Identifier: BSD-3-Clause */
/* The frames here go from port 4420 at host 1 to port 50000 at host 2. */
#include "daemon/net/engine/checksum.h"
#include "daemon/net/engine/frame.h"

#include <netinet/tcp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define SIZE(frame) (sizeof(frame) - 1) /* without the string's terminator */
#define IP 14				/* where the headers of `ipv4_frame` start */
#define TCP 34
#define OPTIONS 54

static const uint8_t ipv4_frame[] =
	/* Ethernet */
	"\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x08\x00"
	/* IPv4 */
	"\x45\x10\x00\x39\x00\x00\x40\x00\x40\x06\xb6\xab\xc0\x00\x02\x01\xc0\x00\x02\x02"
	/* TCP */
	"\x11\x44\xc3\x50\x01\x02\x03\x04\xa1\xa2\xa3\xa4\x80\x18\x12\x34\x7e\xb4\x00\x00"
	/* Timestamps */
	"\x01\x01\x08\x0a\x00\x00\x00\x07\x00\x00\x00\x09"
	/* "hello" */
	"\x68\x65\x6c\x6c\x6f";

static const uint8_t ipv6_frame[] =
	/* Ethernet, in VLAN 100 within 200 */
	"\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x88\xa8\x00\xc8\x81\x00\x00\x64"
	"\x86\xdd"
	/* IPv6 */
	"\x61\x00\x00\x00\x00\x39\x06\x40\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00"
	"\x00\x00\x00\x01\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02"
	/* TCP */
	"\x11\x44\xc3\x50\x01\x02\x03\x04\xa1\xa2\xa3\xa4\xd0\x18\x12\x34\x50\x7c\x00\x00"
	/* Timestamps */
	"\x01\x01\x08\x0a\x00\x00\x00\x07\x00\x00\x00\x09"
	/* SACK */
	"\x01\x01\x05\x12\x00\x00\x00\x30\x00\x00\x00\x40\x00\x00\x00\x10\x00\x00\x00\x20"
	/* "hello" */
	"\x68\x65\x6c\x6c\x6f";

static const uint8_t padded_frame[] =
	/* Ethernet */
	"\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x08\x00"
	/* IPv4 */
	"\x46\x10\x00\x2d\x00\x00\x40\x00\x40\x06\xb3\xb6\xc0\x00\x02\x01\xc0\x00\x02\x02"
	/* IP options */
	"\x01\x01\x01\x00"
	/* TCP */
	"\x11\x44\xc3\x50\x01\x02\x03\x04\xa1\xa2\xa3\xa4\x50\x18\x12\x34\x93\xb1\x00\x00"
	/* "h", and padding */
	"\x68\xee";

static const struct flow_key ipv4_key = {
	.local_address = {[10] = 0xff, 0xff, 192, 0, 2, 1},
	.peer_address = {[10] = 0xff, 0xff, 192, 0, 2, 2},
	.local_port = 4420,
	.peer_port = 50000,
};

static const struct flow_key ipv6_key = {
	.local_address = {0x20, 0x01, 0x0d, 0xb8, [15] = 1},
	.peer_address = {0x20, 0x01, 0x0d, 0xb8, [15] = 2},
	.local_port = 4420,
	.peer_port = 50000,
};

static const struct frame_route tagged_route = {
	.local_mac = {2, 0, 0, 0, 0, 1},
	.next_hop_mac = {2, 0, 0, 0, 0, 2},
	.vlan_count = 2,
	.vlans = {{0x88a8, 200}, {0x8100, 100}},
	.hop_limit = 64,
	.traffic_class = 0x10,
};

static const struct segment_header full_header = {
	.seq = 0x01020304,
	.ack = 0xa1a2a3a4,
	.window = 0x1234,
	.flags = TH_ACK | TH_PUSH,
	.has_timestamp = true,
	.timestamp = 7,
	.timestamp_echo = 9,
	.sack_count = 2,
	.sacks = {{0x30, 0x40}, {0x10, 0x20}},
};

static struct segment segment;

/* Parses a copy that ends where its array does, so that ASan sees a read too far. */
static bool parse(const uint8_t *frame, size_t size, bool accept_unfinished)
{
	static uint8_t room[256];
	static struct iovec chunk;

	chunk = (struct iovec){memcpy(room + sizeof(room) - size, frame, size), size};
	return frame_parse(&chunk, 1, accept_unfinished, &segment);
}

/* Parses `ipv4_frame` with one byte changed and the IP checksum made good. */
static bool parse_changed(size_t at, uint8_t value)
{
	uint8_t frame[sizeof(ipv4_frame)];
	struct checksum checksum = {0};

	memcpy(frame, ipv4_frame, sizeof(frame));
	frame[at] = value;
	memset(frame + IP + 10, 0, 2);
	checksum_add(&checksum, frame + IP, (frame[IP] & 0xf) * 4);

	uint16_t field = ~checksum.sum;

	memcpy(frame + IP + 10, &field, sizeof(field));
	return parse(frame, SIZE(frame), false);
}

static void check_parsed(const struct flow_key *senders_key, const char *payload)
{
	uint8_t copy[8];

	assert_memory_equal(segment.key.peer_address, senders_key->local_address, 16);
	assert_memory_equal(segment.key.local_address, senders_key->peer_address, 16);
	assert_int_equal(segment.key.peer_port, 4420);
	assert_int_equal(segment.key.local_port, 50000);
	assert_int_equal(segment.header.seq, full_header.seq);
	assert_int_equal(segment.header.ack, full_header.ack);
	assert_int_equal(segment.header.window, full_header.window);
	assert_int_equal(segment.header.flags, full_header.flags);
	assert_int_equal(segment.payload_length, strlen(payload));
	assert_true(segment_verify(&segment, NULL));
	assert_true(segment_verify(&segment, copy));
	assert_memory_equal(copy, payload, strlen(payload));
}

static void check_built(const struct flow_key *key, const struct frame_route *route,
			const struct segment_header *header, const uint8_t *expected, size_t size)
{
	uint8_t headers[FRAME_MAX_HEADER_SIZE];
	struct frame_template template;
	struct checksum checksum = {0};

	frame_template_init(&template, key, route);
	assert_int_equal(frame_build_headers(&template, header, 5, headers), size - 5);
	checksum_add(&checksum, "hello", 5);
	frame_finish_checksum(headers + template.tcp_offset, checksum.sum);
	assert_memory_equal(headers, expected, size - 5);
}

static void ipv4_is_parsed(void **state)
{
	(void)state;
	assert_true(parse(ipv4_frame, SIZE(ipv4_frame), true));
	check_parsed(&ipv4_key, "hello");
	assert_false(segment.checksum_unfinished);
	assert_int_equal(segment.headers_length, 52);
	assert_true(segment.header.has_timestamp);
	assert_int_equal(segment.header.timestamp, 7);
	assert_int_equal(segment.header.timestamp_echo, 9);
	assert_int_equal(segment.header.sack_count, 0);
}

static void tagged_ipv6_is_parsed(void **state)
{
	(void)state;
	assert_true(parse(ipv6_frame, SIZE(ipv6_frame), false));
	check_parsed(&ipv6_key, "hello");
	assert_int_equal(segment.ip_header[0], 0x61);
	assert_int_equal(segment.header.sack_count, 2);
	assert_memory_equal(segment.header.sacks, full_header.sacks, 2 * sizeof(struct sack_block));
}

static void ip_options_and_padding_are_skipped(void **state)
{
	(void)state;
	assert_true(parse(padded_frame, SIZE(padded_frame), false));
	check_parsed(&ipv4_key, "h");
	assert_false(segment.header.has_timestamp);
}

static void headers_are_built_byte_for_byte(void **state)
{
	struct frame_route route = tagged_route;
	struct segment_header header = full_header;

	(void)state;
	check_built(&ipv6_key, &route, &header, ipv6_frame, SIZE(ipv6_frame));
	route.vlan_count = 0;
	header.sack_count = 0;
	check_built(&ipv4_key, &route, &header, ipv4_frame, SIZE(ipv4_frame));
}

static void only_the_payload_may_lie_in_later_chunks(void **state)
{
	const size_t size = SIZE(ipv4_frame);
	uint8_t frame[sizeof(ipv4_frame)];

	(void)state;
	memcpy(frame, ipv4_frame, sizeof(frame));
	for (size_t cut = 0; cut < size; cut++) {
		struct iovec chunks[] = {{frame, cut},
					 {frame + cut, 1},
					 {frame, 0},
					 {frame + cut + 1, size - cut - 1}};

		assert_int_equal(frame_parse(chunks, 4, false, &segment), cut >= size - 5);
		if (cut >= size - 5)
			check_parsed(&ipv4_key, "hello");
	}
}

static void an_unfinished_checksum_passes_only_where_allowed(void **state)
{
	uint8_t frame[sizeof(ipv4_frame)];

	(void)state;
	memcpy(frame, ipv4_frame, sizeof(frame));
	/* 0xc000 + 0x0201 + 0xc000 + 0x0202 + 6 + 37, folded */
	frame[TCP + 16] = 0x84;
	frame[TCP + 17] = 0x2f;
	assert_true(parse(frame, SIZE(frame), true));
	assert_true(segment.checksum_unfinished);
	check_parsed(&ipv4_key, "hello");
	assert_true(parse(frame, SIZE(frame), false));
	assert_false(segment_verify(&segment, NULL));
}

static void truncated_frames_are_refused(void **state)
{
	(void)state;
	assert_false(frame_parse(NULL, 0, false, &segment));
	for (size_t size = 0; size < SIZE(ipv4_frame); size++)
		assert_false(parse(ipv4_frame, size, false));
	for (size_t size = 0; size < SIZE(ipv6_frame); size++)
		assert_false(parse(ipv6_frame, size, false));
	for (size_t size = 0; size < SIZE(padded_frame) - 1; size++)
		assert_false(parse(padded_frame, size, false));
}

static void malformed_ipv4_is_refused(void **state)
{
	(void)state;
	assert_true(parse_changed(IP + 6, 0x00));    /* DF is not required */
	assert_false(parse_changed(13, 0x06));	     /* ARP */
	assert_false(parse_changed(IP, 0x55));	     /* version */
	assert_false(parse_changed(IP, 0x44));	     /* header too short */
	assert_false(parse_changed(IP + 3, 0));	     /* shorter than its header */
	assert_false(parse_changed(IP + 3, 51));     /* shorter than both headers */
	assert_false(parse_changed(IP + 3, 58));     /* longer than the frame */
	assert_false(parse_changed(IP + 6, 0x20));   /* first fragment */
	assert_false(parse_changed(IP + 7, 1));	     /* later fragment */
	assert_false(parse_changed(IP + 9, 17));     /* UDP */
	assert_false(parse_changed(TCP + 12, 0x40)); /* TCP header too short */
	assert_false(parse_changed(TCP + 12, 0xa0)); /* and too long */
}

static void other_ipv6_is_refused(void **state)
{
	const size_t ip = 22;
	uint8_t frame[sizeof(ipv6_frame)];

	(void)state;
	memcpy(frame, ipv6_frame, sizeof(frame));
	frame[ip + 6] = 44; /* a fragment header */
	assert_false(parse(frame, SIZE(frame), false));
	memcpy(frame, ipv6_frame, sizeof(frame));
	memcpy(frame + ip + 8, ipv4_key.local_address, 16);
	assert_false(parse(frame, SIZE(frame), false));
	memcpy(frame, ipv6_frame, sizeof(frame));
	memcpy(frame + ip - 2, frame + ip - 6, 2); /* a third tag */
	assert_false(parse(frame, SIZE(frame), false));
}

static void a_malformed_option_is_ignored(void **state)
{
	const uint8_t sizes[] = {0, 1, 9, 11, 255};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		assert_true(parse_changed(OPTIONS + 3, sizes[i]));
		assert_false(segment.header.has_timestamp);
	}
	assert_true(parse_changed(OPTIONS, TCPOPT_EOL));
	assert_false(segment.header.has_timestamp);
}

static void any_flipped_bit_past_ethernet_is_caught(void **state)
{
	uint8_t frame[sizeof(ipv4_frame)];

	(void)state;
	for (size_t bit = 8 * IP; bit < 8 * SIZE(frame); bit++) {
		memcpy(frame, ipv4_frame, sizeof(frame));
		frame[bit / 8] ^= 1 << bit % 8;
		assert_false(parse(frame, SIZE(frame), false) && segment_verify(&segment, NULL));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ipv4_is_parsed),
		cmocka_unit_test(tagged_ipv6_is_parsed),
		cmocka_unit_test(ip_options_and_padding_are_skipped),
		cmocka_unit_test(headers_are_built_byte_for_byte),
		cmocka_unit_test(only_the_payload_may_lie_in_later_chunks),
		cmocka_unit_test(an_unfinished_checksum_passes_only_where_allowed),
		cmocka_unit_test(truncated_frames_are_refused),
		cmocka_unit_test(malformed_ipv4_is_refused),
		cmocka_unit_test(other_ipv6_is_refused),
		cmocka_unit_test(a_malformed_option_is_ignored),
		cmocka_unit_test(any_flipped_bit_past_ethernet_is_caught),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
