/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/auth/xts_key.h"

#include "nvme/tls/interchange.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>

#define MAKE_ONE "make one with `openssl rand -hex 64`"

bool xts_key_is_meant(const char *text, size_t length)
{
	const struct key_text trimmed = key_text_trim(text, length);
	bool has_digit = false;

	for (size_t i = 0; i < trimmed.length; i++) {
		if (!isxdigit((uint8_t)trimmed.start[i]) && !isspace((uint8_t)trimmed.start[i]))
			return false;
		has_digit |= !isspace((uint8_t)trimmed.start[i]);
	}
	return has_digit;
}

int xts_key_parse(struct xts_key *key, const char *text, size_t length, struct error *error)
{
	const struct key_text trimmed = key_text_trim(text, length);
	size_t digits = 0;

	*key = (struct xts_key){0};
	for (size_t i = 0; i < trimmed.length; i++) {
		if (isspace((uint8_t)trimmed.start[i]))
			continue;
		if (digits / 2 < XTS_MAX_KEY_SIZE)
			key->bytes[digits / 2] =
				key->bytes[digits / 2] << 4 | OPENSSL_hexchar2int(trimmed.start[i]);
		digits++;
	}

	size_t size = digits / 2;

	if (digits % 2 || (size != XTS_MAX_KEY_SIZE / 2 && size != XTS_MAX_KEY_SIZE)) {
		error_set(error, -EINVAL,
			  "a key for AES-XTS has 64 or 128 hex digits, and this has %zu; " MAKE_ONE,
			  digits);
	} else if (CRYPTO_memcmp(key->bytes, key->bytes + size / 2, size / 2) == 0) {
		error_set(error, -EINVAL, "the halves of a key for AES-XTS must differ; " MAKE_ONE);
	} else {
		key->size = size;
		return 0;
	}
	explicit_bzero(key, sizeof(*key));
	return error->code;
}
