/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer with the keys sends data, padding, key updates, any inner plaintext and damaged records,
 * split anywhere, while the session is rebuilt from its state. Exactly the authentic data must come
 * out, nothing after a fault, and the peer must be able to open all that the session seals.
 */
#include "tests/fuzz/support/input.h"
#include "tests/unit/support/tls_pair.h"

enum {
	ALERT = 21,
	HANDSHAKE,
	DATA
};

static struct tls_session session, peer;
static struct tls_partial partial, peer_partial;
static uint8_t inner[TLS_MAX_CONTENT + 64], record[sizeof(inner) + TLS_SEAL_OVERHEAD];

static void rebuild(void)
{
	struct tls_state state = session.state;

	tls_session_destroy(&session);
	assert_int_equal(tls_session_init(&session, &state), 0);
}

/* Returns the length of the content, which must be the start of `inner`. */
static size_t deliver(size_t size)
{
	size_t total = 0;

	for (size_t at = 0; at < size && !tls_session_has_ended(&session);) {
		size_t length = one_in(3) ? 1 + pick(size - at) : size - at;
		struct iovec content;

		if (one_in(16))
			rebuild();

		size_t taken = tls_receive(&session, &partial, record + at, length, &content);

		assert_in_range(taken, 1, length);
		assert_memory_equal(content.iov_base, inner, content.iov_len);
		at += taken;
		total += content.iov_len;
	}
	return total;
}

static size_t make_record(size_t size)
{
	return tls_test_record(peer.state.hash, &peer.state.send, inner, size, record);
}

static size_t draw_data(void)
{
	size_t size = one_in(8) ? TLS_MAX_CONTENT - pick(4) : pick(600);

	memset(inner, (int)pick(256), size);
	return size;
}

static void send_data(void)
{
	size_t size = draw_data(), padding = one_in(4) ? pick(60) : 0;
	bool is_legal = size + padding <= TLS_MAX_CONTENT && !session.state.message_header_length;

	inner[size] = DATA;
	memset(inner + size + 1, 0, padding);
	assert_int_equal(deliver(make_record(size + 1 + padding)), is_legal ? size : 0);
	assert_int_equal(session.failure == NULL, is_legal);
}

static void send_message(uint8_t type, const uint8_t *bytes, size_t size)
{
	struct tls_traffic before = session.state.receive;

	memcpy(inner, bytes, size);
	inner[size] = type;
	assert_int_equal(deliver(make_record(size + 1)), 0);
	if (memcmp(before.secret, session.state.receive.secret, sizeof(before.secret)) != 0)
		tls_test_update(peer.state.hash, &peer.state.send);
}

static void send_key_update(void)
{
	const uint8_t update[] = {24, 0, 0, 1, pick(2)};
	bool is_legal = !session.state.message_header_length;
	size_t first = pick(sizeof(update));

	if (first)
		send_message(HANDSHAKE, update, first);
	send_message(HANDSHAKE, update + first, sizeof(update) - first);
	assert_true(!is_legal || (!session.failure && session.state.receive.sequence == 0));
}

static void send_anything(void)
{
	uint8_t bytes[12];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = PICK_OF(0, 1, 2, 4, 24, 90, 255);
	send_message(PICK_OF(HANDSHAKE, HANDSHAKE, ALERT, 20, 24, 0), bytes, pick(sizeof(bytes)));
}

static void send_damage(void)
{
	size_t size = draw_data();

	inner[size] = DATA;
	size = make_record(size + 1);
	record[pick(size)] ^= 1 + pick(255);
	assert_int_equal(deliver(size), 0);
	/* A longer length makes it wait for the rest. */
	memset(record, 0, sizeof(record));
	assert_int_equal(deliver(sizeof(record)), 0);
	assert_non_null(session.failure);
}

static size_t open_at_peer(size_t size)
{
	struct iovec content = {0};

	for (size_t at = 0; at < size;)
		at += tls_receive(&peer, &peer_partial, record + at, size - at, &content);
	assert_memory_equal(content.iov_base, inner, content.iov_len);
	return content.iov_len;
}

static void answer(void)
{
	size_t size = draw_data(), first = pick(size + 1);
	const struct iovec pieces[] = {{inner, first}, {inner + first, size - first}};

	if (one_in(8))
		(one_in(2) ? &session.state.send : &session.state.receive)->blocks =
			TLS_LATE_KEY_LIMIT;
	assert_int_equal(open_at_peer(tls_seal(&session, pieces, 2, record)), size);
	assert_null(peer.failure);
	assert_true(session.state.send.blocks < TLS_KEY_LIMIT && !session.state.owes_update);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct step steps[] = {
		{send_data, 20},    {answer, 10},     {send_key_update, 6},
		{send_anything, 2}, {send_damage, 1},
	};
	struct tls_state states[2];

	input_begin(data, size);
	tls_test_states(TLS_SHA256 + pick(2), &states[0], &states[1]);

	unsigned side = pick(2);

	assert_int_equal(tls_session_init(&session, &states[side]), 0);
	assert_int_equal(tls_session_init(&peer, &states[!side]), 0);
	partial.length = peer_partial.length = 0;
	while (input_has_more() && !tls_session_has_ended(&session))
		take_a_step(steps, ARRAY_SIZE(steps));

	size_t alert_size = tls_seal_alert(&session, record);

	assert_int_equal(open_at_peer(alert_size), 0);
	assert_int_equal(tls_session_has_ended(&peer), alert_size != 0);
	assert_int_equal(peer.failure != NULL, alert_size && session.failure);
	tls_session_destroy(&session);
	tls_session_destroy(&peer);
	return 0;
}
