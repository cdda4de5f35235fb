/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys, messages and responses of DH-HMAC-CHAP, without a target. */
#include "nvme/auth/crypto.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* The bytes 0 to 31. */
#define ENCODED "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR"

static int parse(struct dhchap_key *key, const char *text, struct error *error)
{
	return dhchap_key_parse(key, text, strlen(text), error);
}

static void a_key_is_read_from_its_text(void **state)
{
	struct dhchap_key key;
	struct error error;

	(void)state;
	assert_int_equal(parse(&key, " DHHC-1:02:" ENCODED ":\r\n", &error), 0);
	assert_int_equal(key.size, 32);
	assert_int_equal(key.transform, DHCHAP_SHA384);
	for (unsigned i = 0; i < key.size; i++)
		assert_int_equal(key.bytes[i], i);
}

static void a_damaged_key_is_refused_and_not_quoted(void **state)
{
	static const char good[] = "DHHC-1:00:" ENCODED ":";
	struct dhchap_key key;
	struct error error;
	char text[sizeof(good)];

	(void)state;
	for (size_t i = 0; i < strlen(good); i++) {
		assert_true(dhchap_key_parse(&key, good, i, &error) < 0);
		for (const char *other = "9!"; *other; other++) {
			memcpy(text, good, sizeof(good));
			text[i] = *other;
			assert_true(good[i] == *other || parse(&key, text, &error) < 0);
			assert_null(memmem(error.text, strlen(error.text), ENCODED, 6));
		}
	}
	assert_true(parse(&key, "DHHC-1:04:" ENCODED ":", &error) < 0);
	assert_true(parse(&key, "NVMeTLSkey-1:01:" ENCODED ":", &error) < 0);
	assert_non_null(strstr(error.text, "TLS"));
}

/* The expected bytes are from Python's hmac. */
static void a_response_matches_another_implementation(void **state)
{
	static const uint8_t expected[] =
		"\x72\xeb\x3a\x13\x65\x62\x77\x26\xa7\x47\xb9\xb4\x31\xa5\xef\x03"
		"\x7c\x42\xa8\xee\x6a\xdd\x7f\xb5\xa6\x7f\x1d\x56\xaf\x96\x22\xb3";
	uint8_t challenge[32], session_key[32], response[32];
	struct dhchap_key key;
	struct error error;
	const struct dhchap_proof proof = {DHCHAP_SHA256, true,	       &key,
					   "host",	  "subsystem", challenge,
					   session_key,	  0x01020304,  0x0506};

	(void)state;
	memset(challenge, 'c', sizeof(challenge));
	memset(session_key, 's', sizeof(session_key));
	assert_int_equal(parse(&key, "DHHC-1:03:" ENCODED ":", &error), 0);
	assert_true(dhchap_respond(&proof, response));
	assert_memory_equal(response, expected, sizeof(response));
	key.size = 0;
	assert_false(dhchap_respond(&proof, response));
}

/* Each length has an allocation of its own, so that ASan sees any read past it. */
static void assert_only_whole_parses(const uint8_t *bytes, size_t size,
				     struct dhchap_host_message *message)
{
	for (size_t length = 1; length < size; length++) {
		void *part = memcpy(malloc(length), bytes, length);

		assert_int_equal(dhchap_parse(part, length, message), DHCHAP_INCORRECT_PAYLOAD);
		free(part);
	}
	assert_int_equal(dhchap_parse(bytes, size, message), DHCHAP_NO_FAILURE);
}

static void negotiate_skips_what_it_does_not_know(void **state)
{
	uint8_t bytes[8 + 2 * 64] = {
		[4] = 0x34, 0x12, 0,   2,   /* two descriptors */
		[8] = 7,    0,	  255, 255, /* of another protocol */
		[72] = 1,   0,	  3,   2,
		0,	    2,	  200, 3, /* three hashes, and one beyond the count */
		[106] = 5,  6,	  1,	  /* two groups, likewise */
	};
	struct dhchap_host_message message;

	(void)state;
	assert_only_whole_parses(bytes, sizeof(bytes), &message);
	assert_int_equal(message.transaction, 0x1234);
	assert_int_equal(message.offered.hashes, 1 << DHCHAP_SHA384);
	assert_int_equal(message.offered.groups, 1 << DHCHAP_FFDHE8192);
	bytes[75] = 31;
	assert_int_equal(dhchap_parse(bytes, sizeof(bytes), &message), DHCHAP_INCORRECT_PAYLOAD);
}

static void a_reply_is_as_long_as_its_fields_say(void **state)
{
	uint8_t bytes[16 + 2 * 32 + 256] = {1, 2, [6] = 32, [8] = 1, [11] = 1, [12] = 9};
	struct dhchap_host_message message;

	(void)state;
	assert_only_whole_parses(bytes, sizeof(bytes), &message);
	assert_ptr_equal(message.response, bytes + 16);
	assert_ptr_equal(message.challenge, bytes + 48);
	assert_ptr_equal(message.public_value, bytes + 80);
	assert_int_equal(message.sequence, 9);
	bytes[8] = 2;
	assert_int_equal(dhchap_parse(bytes, sizeof(bytes), &message), DHCHAP_INCORRECT_PAYLOAD);
	bytes[1] = 3;
	assert_int_equal(dhchap_parse(bytes, sizeof(bytes), &message), DHCHAP_INCORRECT_MESSAGE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_key_is_read_from_its_text),
		cmocka_unit_test(a_damaged_key_is_refused_and_not_quoted),
		cmocka_unit_test(a_response_matches_another_implementation),
		cmocka_unit_test(negotiate_skips_what_it_does_not_know),
		cmocka_unit_test(a_reply_is_as_long_as_its_fields_say),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
