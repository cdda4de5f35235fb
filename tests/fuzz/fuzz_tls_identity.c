/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The input is a PSK identity, the text of a key, and what a client sends first. An identity that
 * is taken has one spelling and gives a PSK, and no handshake succeeds without the key.
 */
#include "tests/fuzz/support/input.h"
#include "tests/unit/support/tls_pair.h"

static void check_identity(const uint8_t *data, size_t size)
{
	struct tls_identity identity;
	char text[TLS_IDENTITY_SIZE];
	struct error error;
	struct tls_psk psk;

	if (tls_identity_parse(&identity, data, size))
		return;
	assert_int_equal(strlen(tls_identity_format(&identity, text)), size);
	assert_memory_equal(text, data, size);

	struct tls_key key = tls_test_key(identity.hash, true, 0);

	assert_int_equal(tls_psk_derive(&psk, &key, identity.host_nqn, identity.subsystem_nqn,
					identity.version, TLS_DERIVE_COMPAT, &error),
			 0);
	assert_string_equal(psk.identity.host_nqn, identity.host_nqn);
}

static void check_key(const uint8_t *data, size_t size)
{
	struct error error;
	struct tls_key key;

	if (tls_key_parse(&key, (const char *)data, size, &error) == 0)
		assert_int_equal(key.size, tls_hash_size(key.transform ?: tls_key_hash(&key)));
	else
		assert_int_equal(key.size, 0);
}

static void check_server(const uint8_t *data, size_t size)
{
	struct tls_handshake *server = tls_handshake_new_server();
	const struct tls_identity *offers;
	size_t taken, more;
	enum tls_handshake_status status = tls_handshake_step(server, data, size, &taken);

	if (status == TLS_HANDSHAKE_WANTS_KEY) {
		size_t count = tls_handshake_offers(server, &offers);

		assert_in_range(count, 1, TLS_MAX_IDENTITIES);

		struct tls_key key = tls_test_key(offers[count - 1].hash, true, 1);

		tls_handshake_set_key(server, count - 1, &key);
		status = tls_handshake_step(server, data + taken, size - taken, &more);
		assert_int_equal(status, TLS_HANDSHAKE_FAILED);
	}
	assert_int_not_equal(status, TLS_HANDSHAKE_DONE);
	assert_int_equal(status == TLS_HANDSHAKE_FAILED, *tls_handshake_failure(server) != '\0');
	tls_handshake_free(server);
}

/* A real ClientHello with a few bytes changed gets further than one made from nothing. */
static void check_twisted_hello(void)
{
	struct tls_key key = tls_test_key(TLS_SHA256 + pick(2), true, 0);
	uint8_t hello[2 * KIB];
	struct error error;
	struct tls_psk psk;
	size_t taken;

	assert_int_equal(tls_psk_derive(&psk, &key, TLS_TEST_HOST, TLS_TEST_SUBSYSTEM, pick(2),
					TLS_DERIVE_STANDARD, &error),
			 0);

	struct tls_handshake *client = tls_handshake_new_client(&psk);

	tls_handshake_step(client, NULL, 0, &taken);

	struct iovec output = tls_handshake_output(client);

	memcpy(hello, output.iov_base, output.iov_len);
	for (unsigned count = pick(4); count; count--)
		twist(hello, output.iov_len);
	check_server(hello, output.iov_len);
	tls_handshake_free(client);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input_begin(data, size);
	check_identity(data, size);
	check_key(data, size);
	check_server(data, size);
	check_twisted_hello();
	return 0;
}
