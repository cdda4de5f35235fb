/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/tls/key.h"

#include "nvme/support/undumped.h"
#include "nvme/tls/interchange.h"

#include <errno.h>
#include <openssl/evp.h>
#include <string.h>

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

int tls_key_parse(struct tls_key *key, const char *text, size_t length, struct error *error)
{
	struct interchange_fields fields;

	*key = (struct tls_key){0};
	if (!interchange_split(key_text_trim(text, length), TLS_KEY_PREFIX "1:", &fields))
		return error_set(error, -EINVAL,
				 "this is not one key in the NVMeTLSkey-1 format; " MAKE_ONE);
	if (fields.hash > TLS_SHA384)
		return error_set(error, -EINVAL, "the key's hash is not 00, 01 or 02; " MAKE_ONE);
	if (!fields.size || fields.size > TLS_MAX_HASH_SIZE)
		return error_set(
			error, -EINVAL,
			"the key is not 32 or 48 bytes long; copy all of it, or " MAKE_ONE);
	if (fields.hash && tls_hash_size(fields.hash) != fields.size)
		return error_set(error, -EINVAL,
				 "a key with hash %02u must have %zu bytes, not %zu; " MAKE_ONE,
				 fields.hash, tls_hash_size(fields.hash), fields.size);
	if (interchange_decode(&fields, key->bytes, error))
		return error->code;
	key->size = fields.size;
	key->transform = fields.hash;
	return 0;
}
