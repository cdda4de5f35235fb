/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/tls/key.h"

#include "nvme/support/undumped.h"
#include "nvme/support/utf8.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <string.h>

#define PREFIX TLS_KEY_PREFIX "1:"
#define HEAD_LENGTH (sizeof(PREFIX "00:") - 1)
#define CRC_SIZE sizeof(uint32_t)
#define BASE64_LENGTH(size) (((size) + 2) / 3 * 4)
#define MAKE_ONE "make one with `nvme gen-tls-key`"

const char *tls_hash_name(enum tls_hash hash)
{
	return hash == TLS_SHA384 ? "SHA384" : "SHA256";
}

const char *tls_suite_name(enum tls_hash hash)
{
	return hash == TLS_SHA384 ? "TLS_AES_256_GCM_SHA384" : "TLS_AES_128_GCM_SHA256";
}

uint64_t tls_key_fingerprint(const struct tls_key *key)
{
	uint8_t digest[EVP_MAX_MD_SIZE];
	uint64_t fingerprint = 0;

	if (key && EVP_Digest(key->bytes, key->size, digest, NULL, EVP_sha256(), NULL))
		memcpy(&fingerprint, digest, sizeof(fingerprint));
	undumped_scrub_thread();
	return fingerprint;
}

static bool starts_with(const char *text, size_t length, const char *prefix)
{
	return length >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static int decode(struct tls_key *key, size_t size, const char *encoded, struct error *error)
{
	uint8_t decoded[BASE64_LENGTH(TLS_MAX_HASH_SIZE + CRC_SIZE)];
	int result = 0;
	uint32_t crc;

	if (EVP_DecodeBlock(decoded, (const uint8_t *)encoded,
			    (int)BASE64_LENGTH(size + CRC_SIZE)) < (int)(size + CRC_SIZE)) {
		result = error_set(error, -EINVAL, "the key is not in base64; copy it again");
	} else {
		memcpy(&crc, decoded + size, sizeof(crc));
		if (le32toh(crc) != crc32_gzip_refl(0, decoded, size))
			result = error_set(error, -EINVAL,
					   "the key does not match its CRC; copy it again");
	}
	if (result == 0) {
		key->size = size;
		memcpy(key->bytes, decoded, size);
	}
	explicit_bzero(decoded, sizeof(decoded));
	undumped_scrub_thread();
	return result;
}

int tls_key_parse(struct tls_key *key, const char *text, size_t length, struct error *error)
{
	*key = (struct tls_key){0};
	if (starts_with(text, length, BYTE_ORDER_MARK)) {
		text += strlen(BYTE_ORDER_MARK);
		length -= strlen(BYTE_ORDER_MARK);
	}
	for (; length && isspace((uint8_t)*text); text++)
		length--;
	while (length && isspace((uint8_t)text[length - 1]))
		length--;
	if (length <= HEAD_LENGTH || !starts_with(text, length, PREFIX) ||
	    text[HEAD_LENGTH - 1] != ':' || text[length - 1] != ':')
		return error_set(error, -EINVAL,
				 "this is not one key in the NVMeTLSkey-1 format; " MAKE_ONE);

	const char *transform = text + strlen(PREFIX);
	size_t encoded_length = length - HEAD_LENGTH - 1;
	size_t size = encoded_length == BASE64_LENGTH(32 + CRC_SIZE) ? 32 : TLS_MAX_HASH_SIZE;

	if (transform[0] != '0' || transform[1] < '0' || transform[1] > '0' + TLS_SHA384)
		return error_set(error, -EINVAL, "the key's hash is not 00, 01 or 02; " MAKE_ONE);
	if (encoded_length != BASE64_LENGTH(size + CRC_SIZE))
		return error_set(
			error, -EINVAL,
			"the key is not 32 or 48 bytes long; copy all of it, or " MAKE_ONE);
	key->transform = transform[1] - '0';
	if (key->transform && tls_hash_size(key->transform) != size)
		return error_set(error, -EINVAL,
				 "a key with hash %.2s must have %zu bytes, not %zu; " MAKE_ONE,
				 transform, tls_hash_size(key->transform), size);
	return decode(key, size, text + HEAD_LENGTH, error);
}
