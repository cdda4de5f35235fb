/* SPDX-License-Identifier: BSD-3-Clause */
/* The record layer, against records that are made without it. */
#include "tests/unit/support/tls_pair.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct tls_session client, server;
static struct tls_partial partial;
static uint8_t wire[4 * TLS_MAX_RECORD], received[4 * TLS_MAX_RECORD];
static size_t wire_length;

static int stop(void **state)
{
	(void)state;
	tls_session_destroy(&client);
	tls_session_destroy(&server);
	return 0;
}

static void start(enum tls_hash hash)
{
	struct tls_state of_client, of_server;

	stop(NULL);
	tls_test_states(hash, &of_client, &of_server);
	assert_int_equal(tls_session_init(&client, &of_client), 0);
	assert_int_equal(tls_session_init(&server, &of_server), 0);
	partial.length = wire_length = 0;
}

static void forge(struct tls_session *sender, const void *inner, size_t size)
{
	wire_length += tls_test_record(sender->state.hash, &sender->state.send, inner, size,
				       wire + wire_length);
}

#define FORGE(sender, literal) forge(sender, literal, sizeof(literal) - 1)

static size_t seal(struct tls_session *sender, const char *text)
{
	size_t size = tls_seal(sender, &(struct iovec){(void *)text, strlen(text)}, 1,
			       wire + wire_length);

	wire_length += size;
	return size;
}

/* With a `piece` of 1, the session is also rebuilt from its state before each byte. */
static size_t deliver(struct tls_session *receiver, size_t piece)
{
	size_t total = 0;

	for (size_t at = 0; at < wire_length && !tls_session_has_ended(receiver);) {
		struct tls_state state = receiver->state;
		struct iovec content;

		if (piece == 1) {
			tls_session_destroy(receiver);
			assert_int_equal(tls_session_init(receiver, &state), 0);
		}
		at += tls_receive(receiver, &partial, wire + at, MIN(piece, wire_length - at),
				  &content);
		memcpy(received + total, content.iov_base, content.iov_len);
		total += content.iov_len;
	}
	wire_length = 0;
	return total;
}

static void pieces_are_sealed_as_one_record(void **state)
{
	static uint8_t inner[TLS_MAX_CONTENT + 1], expected[TLS_MAX_RECORD];
	static const size_t sizes[] = {24, 4096, 0, 24, 24, 513, 512, 511, 10680};
	struct iovec pieces[ARRAY_SIZE(sizes)];

	(void)state;
	for (size_t i = 0; i < sizeof(inner); i++)
		inner[i] = i * 7 + i / 256;
	inner[TLS_MAX_CONTENT] = 23;
	for (size_t i = 0, at = 0; i < ARRAY_SIZE(sizes); at += sizes[i++])
		pieces[i] = (struct iovec){inner + at, sizes[i]};
	for (enum tls_hash hash = TLS_SHA256; hash <= TLS_SHA384; hash++) {
		start(hash);

		struct tls_traffic traffic = server.state.send;

		for (size_t piece = 3; piece < 100000; piece *= 9) {
			wire_length = tls_seal(&server, pieces, ARRAY_SIZE(pieces), wire);
			assert_int_equal(wire_length, tls_test_record(hash, &traffic, inner,
								      sizeof(inner), expected));
			assert_memory_equal(wire, expected, wire_length);
			assert_int_equal(deliver(&client, piece), TLS_MAX_CONTENT);
			assert_memory_equal(received, inner, TLS_MAX_CONTENT);
		}
	}
}

static void padding_tickets_and_split_updates_are_taken_at_any_byte(void **state)
{
	(void)state;
	start(TLS_SHA384);
	FORGE(&server, "a\0\x17\0\0\0");
	FORGE(&server, "\x17");
	FORGE(&server, "\x04\0\0\x03t\x16");
	FORGE(&server, "tt\x18\0\x16\0");
	FORGE(&server, "\0\x01\x16");
	FORGE(&server, "\x01\x16");
	tls_test_update(TLS_SHA384, &server.state.send);
	FORGE(&server, "b\x17");
	FORGE(&server, "\x01\x5a\x15");
	FORGE(&server, "\x01\0\x15");
	FORGE(&server, "c\x17");
	assert_int_equal(deliver(&client, 1), 3);
	assert_memory_equal(received, "a\0b", 3);
	assert_true(client.peer_has_closed && client.state.owes_update);
	assert_null(client.failure);
}

static void keys_are_updated_at_their_limit_in_both_directions(void **state)
{
	const size_t alone = TLS_RECORD_OVERHEAD + 1, with_update = TLS_SEAL_OVERHEAD + 1;

	(void)state;
	start(TLS_SHA256);
	server.state.send.blocks = server.state.receive.blocks = TLS_KEY_LIMIT;
	assert_int_equal(seal(&server, "a"), alone);
	server.state.peer_takes_updates = true;
	assert_int_equal(seal(&server, "b"), with_update);
	assert_int_equal(seal(&server, "c"), alone);
	assert_int_equal(deliver(&client, SIZE_MAX), 3);
	assert_int_equal(seal(&client, "d"), with_update);
	assert_int_equal(deliver(&server, SIZE_MAX), 1);
	assert_true(server.state.send.blocks < 10 && server.state.receive.blocks < 10);
	assert_int_equal(seal(&server, "e"), alone);

	start(TLS_SHA256);
	client.state.send.blocks = TLS_LATE_KEY_LIMIT;
	assert_int_equal(seal(&client, "f"), with_update);
	assert_int_equal(deliver(&server, SIZE_MAX), 1);
	assert_false(server.state.owes_update);
}

static void expect_alert(uint8_t alert)
{
	assert_int_equal(deliver(&server, SIZE_MAX), 0);
	assert_non_null(server.failure);
	wire_length = tls_seal_alert(&server, wire);
	assert_int_equal(wire_length, TLS_ALERT_SIZE);
	assert_int_equal(seal(&server, "late"), 0);
	partial.length = 0;
	deliver(&client, SIZE_MAX);
	assert_int_equal(client.alert, alert);
	assert_int_equal(tls_seal_alert(&client, wire), 0);
}

static void a_change_to_any_byte_gives_no_content(void **state)
{
	(void)state;
	for (size_t i = 0; i < TLS_RECORD_OVERHEAD + 4; i++) {
		start(TLS_SHA256);
		seal(&client, "data");
		wire[i] ^= i == 3 ? 0x80 : 1;
		expect_alert(i == 0 ? 10 : i == 3 ? 22 : 20);
	}
	start(TLS_SHA256);
	seal(&client, "lost");
	wire_length = 0;
	seal(&client, "data");
	expect_alert(20);
}

static void each_malformed_record_has_its_alert(void **state)
{
	static const struct {
		const char *inner;
		size_t size;
		uint8_t alert;
	} cases[] = {
		{"", 0, 10},
		{"\0\0\0", 3, 10},
		{"\x01\x14", 2, 10},
		{"\x16", 1, 10},
		{"\x15", 1, 10},
		{"\x01\x15", 2, 50},
		{"\x04\0\0\x01t\x16", 6, 10},
		{"\x18\0\0\x02\0\0\x16", 7, 50},
		{"\x18\0\0\x01\x02\x16", 6, 47},
		{"\x18\0\0\x01\0\x18\x16", 7, 10},
		{"\x18\0\x16", 3, 10},
	};
	static const uint8_t too_long[TLS_MAX_CONTENT + 2] = {23};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		start(TLS_SHA256);
		forge(&client, cases[i].inner, cases[i].size);
		FORGE(&client, "data\x17");
		expect_alert(cases[i].alert);
	}
	start(TLS_SHA256);
	forge(&client, too_long, sizeof(too_long));
	expect_alert(22);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(pieces_are_sealed_as_one_record),
		cmocka_unit_test(padding_tickets_and_split_updates_are_taken_at_any_byte),
		cmocka_unit_test(keys_are_updated_at_their_limit_in_both_directions),
		cmocka_unit_test(a_change_to_any_byte_gives_no_content),
		cmocka_unit_test(each_malformed_record_has_its_alert),
	};

	return cmocka_run_group_tests(tests, NULL, stop);
}
