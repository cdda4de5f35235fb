/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys, identities and handshakes between our own client and server. */
#include "tests/unit/support/tls_pair.h"

#include <dlfcn.h>
#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

/* The example key of the NVMe/TCP specification, and the longer one that libnvme tests with. */
#define SHORT_KEY "VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:"
#define LONG_KEY "VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwP/w0S89ELi3W2LxIcLXVsDn8kXZQ==:"

static void keys_are_read_from_their_text(void **state)
{
	static const char text[] = "\xef\xbb\xbf NVMeTLSkey-1:00:" SHORT_KEY "\r\n";
	static const char *const bad[][2] = {
		{"", "not one key"},
		{"NVMeTLSkey-2:01:" SHORT_KEY, "not one key"},
		{"NVMeTLSkey-1:03:" SHORT_KEY, "not 00, 01 or 02"},
		{"NVMeTLSkey-1:02:" SHORT_KEY, "must have 48 bytes"},
		{"NVMeTLSkey-1:01:AAAA" SHORT_KEY, "not 32 or 48 bytes"},
		{"NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9Lr!:", "base64"},
		{"NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9Lra:", "CRC"},
	};
	struct error error;
	struct tls_key key;

	(void)state;
	assert_int_equal(tls_key_parse(&key, text, strlen(text), &error), 0);
	assert_int_equal(key.size, 32);
	assert_int_equal(key.transform, TLS_NO_HASH);
	assert_memory_equal(key.bytes, "\x55\x12\xdb\xb6", 4);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_true(tls_key_parse(&key, bad[i][0], strlen(bad[i][0]), &error) < 0);
		assert_non_null(strstr(error.text, bad[i][1]));
		assert_null(strstr(error.text, "VRLb"));
		assert_int_equal(key.size, 0);
	}
}

static void digests_are_those_of_libnvme(void **state)
{
	static const struct {
		const char *key;
		enum tls_derivation derivation;
		const char *digest;
	} cases[] = {
		{"NVMeTLSkey-1:01:" SHORT_KEY, TLS_DERIVE_STANDARD,
		 "iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU="},
		{"NVMeTLSkey-1:01:" SHORT_KEY, TLS_DERIVE_COMPAT,
		 "66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM="},
		{"NVMeTLSkey-1:02:" LONG_KEY, TLS_DERIVE_STANDARD,
		 "QhW2+Rp6RzHlNtCslyRxMnwJ11tKKhz8JCAQpQ+XUD8f9td1VeH5h53yz2wKJG1a"},
		{"NVMeTLSkey-1:02:" LONG_KEY, TLS_DERIVE_COMPAT,
		 "RsKmYJ3nAn1ApjjMloJFbAkLPivONDAX/xW327YBUsn2eGShXSjCZvBaOxscLqmz"},
	};
	struct error error;
	struct tls_key key;
	struct tls_psk psk;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(tls_key_parse(&key, cases[i].key, strlen(cases[i].key), &error),
				 0);
		assert_int_equal(tls_psk_derive(&psk, &key, "nqn.psk-test-host",
						"nqn.psk-test-subsys", 1, cases[i].derivation,
						&error),
				 0);
		assert_string_equal(psk.identity.digest, cases[i].digest);
	}
}

static void identities_are_parsed_strictly(void **state)
{
	static const char *const good[] = {"NVMe0R01 host disks", "NVMe1R02 host disks AAAA"};
	static const char *const bad[] = {
		"",
		"NVMe0R0",
		"NVMe0R01",
		"NVMe0R01 host",
		"NVMe0R01 host ",
		"NVMe0R01  disks",
		"NVMe0R01 a b c",
		"NVMe1R01 a b",
		"NVMe1R01 a b c d",
		"NVMe2R01 a b c",
		"NVMe1G01 a b c",
		"NVMe0R03 a b",
		"NVMe0R01a b",
		"NVMe0R01 a\n disks",
		"nvme0R01 a b",
	};
	char text[TLS_IDENTITY_SIZE];
	struct tls_identity identity;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_null(tls_identity_parse(&identity, good[i], strlen(good[i])));
		assert_string_equal(identity.subsystem_nqn, "disks");
		assert_string_equal(tls_identity_format(&identity, text), good[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_non_null(tls_identity_parse(&identity, bad[i], strlen(bad[i])));
	assert_non_null(tls_identity_parse(&identity, "NVMe0R01 a\0b c", 14));
	assert_null(tls_identity_parse(&identity, text,
				       sprintf(text, "NVMe1R01 %0223d %0223d %064d", 0, 0, 0)));
	assert_non_null(tls_identity_parse(&identity, text, sprintf(text, "NVMe0R01 %0224d b", 0)));
}

static const char *server_groups;

/* Our client's key share suits our server, so only this can bring about a HelloRetryRequest. */
void SSL_set_accept_state(SSL *s) /* NOLINT(readability-identifier-naming) */
{
	void (*real)(SSL *) = dlsym(RTLD_NEXT, "SSL_set_accept_state");

	real(s);
	if (server_groups)
		assert_true(SSL_set1_groups_list(s, server_groups));
}

struct end {
	struct tls_handshake *handshake;
	enum tls_handshake_status status;
	uint8_t inbox[4096];
	size_t length;
	unsigned flights;
};

static void step(struct end *end, struct end *peer, size_t most)
{
	size_t taken;

	end->status =
		tls_handshake_step(end->handshake, end->inbox, MIN(end->length, most), &taken);
	end->length -= taken;
	memmove(end->inbox, end->inbox + taken, end->length);

	struct iovec output = tls_handshake_output(end->handshake);

	if (output.iov_len)
		memcpy(peer->inbox + peer->length, output.iov_base, output.iov_len);
	peer->length += output.iov_len;
	end->flights += output.iov_len > 0;
}

/* The client sends "next" straight after its last message. Each step gets at most `most` bytes. */
static void shake(struct end *client, struct end *server, const struct tls_psk *psk,
		  const struct tls_key *key, size_t most)
{
	*client = (struct end){.handshake = tls_handshake_new_client(psk)};
	*server = (struct end){.handshake = tls_handshake_new_server()};
	while (client->status < TLS_HANDSHAKE_DONE || server->status < TLS_HANDSHAKE_DONE) {
		const struct tls_identity *offers;

		if (client->status < TLS_HANDSHAKE_DONE) {
			step(client, server, most);
			if (client->status == TLS_HANDSHAKE_DONE) {
				memcpy(server->inbox + server->length, "next", 4);
				server->length += 4;
			}
		}
		step(server, client, most);
		if (server->status != TLS_HANDSHAKE_WANTS_KEY)
			continue;
		assert_int_equal(tls_handshake_offers(server->handshake, &offers), 1);
		assert_memory_equal(offers, &psk->identity, sizeof(*offers));
		if (key)
			tls_handshake_set_key(server->handshake, 0, key);
	}
}

static struct tls_psk derive(const struct tls_key *key, unsigned version, unsigned derivation)
{
	struct error error;
	struct tls_psk psk;

	assert_int_equal(tls_psk_derive(&psk, key, TLS_TEST_HOST, TLS_TEST_SUBSYSTEM, version,
					derivation, &error),
			 0);
	return psk;
}

static void every_kind_of_key_gives_both_ends_the_same_secrets(void **state)
{
	(void)state;
	for (unsigned kind = 0; kind < 32; kind++) {
		struct tls_key key = tls_test_key(TLS_SHA256 + (kind & 1), kind & 2, 0);
		struct tls_psk psk = derive(&key, kind >> 2 & 1, kind >> 3 & 1);
		struct end client, server;

		shake(&client, &server, &psk, &key, kind & 16 ? 1 : SIZE_MAX);
		assert_int_equal(client.status, TLS_HANDSHAKE_DONE);
		assert_int_equal(server.status, TLS_HANDSHAKE_DONE);
		assert_int_equal(client.flights, server_groups ? 3 : 2);
		assert_int_equal(client.length, 0);
		assert_int_equal(server.length, 4);

		const struct tls_state *ours = tls_handshake_result(client.handshake);
		const struct tls_state *theirs = tls_handshake_result(server.handshake);

		assert_int_equal(theirs->hash, tls_key_hash(&key));
		assert_memory_equal(&ours->send, &theirs->receive, sizeof(ours->send));
		assert_memory_equal(&ours->receive, &theirs->send, sizeof(ours->send));
		assert_memory_not_equal(&ours->send, &ours->receive, sizeof(ours->send));
		tls_handshake_free(client.handshake);
		tls_handshake_free(server.handshake);
	}
}

static void a_retry_for_another_group_changes_nothing(void **state)
{
	server_groups = "P-256";
	every_kind_of_key_gives_both_ends_the_same_secrets(state);
	server_groups = NULL;
}

static void pass_record(struct tls_session *from, struct tls_session *to)
{
	static struct tls_partial partial;
	uint8_t wire[TLS_SEAL_OVERHEAD];
	size_t size = tls_seal(from, NULL, 0, wire);
	struct iovec content;

	for (size_t at = 0; at < size;)
		at += tls_receive(to, &partial, wire + at, size - at, &content);
	assert_false(tls_session_has_ended(from) || tls_session_has_ended(to));
}

/* Our client does not know that its peer takes updates, so it relies on the server to ask. */
static void our_two_ends_keep_the_limit_of_rfc_8446(void **state)
{
	struct tls_key key = tls_test_key(TLS_SHA256, true, 0);
	struct tls_psk psk = derive(&key, 1, TLS_DERIVE_STANDARD);

	(void)state;
	for (unsigned is_writing = 0; is_writing < 2; is_writing++) {
		struct tls_session host, target;
		struct tls_traffic *sent = is_writing ? &host.state.send : &target.state.send;
		struct tls_traffic *received =
			is_writing ? &target.state.receive : &host.state.receive;
		struct end client, server;

		shake(&client, &server, &psk, &key, SIZE_MAX);
		assert_false(tls_session_init(&host, tls_handshake_result(client.handshake)));
		assert_false(tls_session_init(&target, tls_handshake_result(server.handshake)));
		sent->blocks = received->blocks = TLS_KEY_LIMIT;
		pass_record(&target, &host);
		pass_record(&host, &target);
		assert_true(sent->blocks < 10 && received->blocks < 10);
		tls_session_destroy(&host);
		tls_session_destroy(&target);
		tls_handshake_free(client.handshake);
		tls_handshake_free(server.handshake);
	}
}

static void a_wrong_or_missing_key_fails_both_ends(void **state)
{
	struct tls_key key = tls_test_key(TLS_SHA256, true, 0);
	struct tls_key other = tls_test_key(TLS_SHA256, true, 1);
	struct tls_key longer = tls_test_key(TLS_SHA384, true, 0);
	const struct tls_key *given[] = {&other, &longer, NULL};
	const char *causes[] = {"is not the one", "another length", "no key was given"};

	(void)state;
	for (unsigned i = 0; i < 2 * ARRAY_SIZE(given); i++) {
		struct tls_psk psk = derive(&key, i % 2, TLS_DERIVE_STANDARD);
		struct end client, server;

		shake(&client, &server, &psk, given[i / 2], SIZE_MAX);
		assert_int_equal(client.status, TLS_HANDSHAKE_FAILED);
		assert_int_equal(server.status, TLS_HANDSHAKE_FAILED);
		assert_non_null(strstr(tls_handshake_failure(client.handshake), "has refused"));
		assert_non_null(strstr(tls_handshake_failure(server.handshake), causes[i / 2]));
		assert_string_equal(tls_handshake_identity(server.handshake)->host_nqn,
				    TLS_TEST_HOST);
		tls_handshake_free(client.handshake);
		tls_handshake_free(server.handshake);
	}
}

static void an_endless_client_hello_is_cut_off(void **state)
{
	static uint8_t input[40 * KIB] = {22, 3, 3, 0x40, 0, 1, 1, 0, 0};
	struct tls_handshake *server = tls_handshake_new_server();
	size_t taken;

	(void)state;
	memcpy(input + TLS_HEADER_SIZE + TLS_MAX_CONTENT, input, TLS_HEADER_SIZE);
	assert_int_equal(tls_handshake_step(server, input, sizeof(input), &taken),
			 TLS_HANDSHAKE_FAILED);
	assert_non_null(strstr(tls_handshake_failure(server), "longer than"));
	tls_handshake_free(server);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_are_read_from_their_text),
		cmocka_unit_test(digests_are_those_of_libnvme),
		cmocka_unit_test(identities_are_parsed_strictly),
		cmocka_unit_test(every_kind_of_key_gives_both_ends_the_same_secrets),
		cmocka_unit_test(a_retry_for_another_group_changes_nothing),
		cmocka_unit_test(our_two_ends_keep_the_limit_of_rfc_8446),
		cmocka_unit_test(a_wrong_or_missing_key_fails_both_ends),
		cmocka_unit_test(an_endless_client_hello_is_cut_off),
	};

	return tls_use_undumped_memory() ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
