/* SPDX-License-Identifier: BSD-3-Clause */
/* A configured PSK, from its text: NVMeTLSkey-1:HH:BASE64:. No error quotes any part of that text.
 */
#pragma once

#include "nvme/support/error.h"

#define TLS_KEY_PREFIX "NVMeTLSkey-"
#define TLS_MAX_HASH_SIZE 48

/* Each hash has its cipher suite: TLS_AES_128_GCM_SHA256 and TLS_AES_256_GCM_SHA384. */
enum tls_hash {
	TLS_NO_HASH,
	TLS_SHA256,
	TLS_SHA384,
};

/* Whoever holds a copy keeps it in undumped memory, or wipes it soon. */
struct tls_key {
	uint8_t size;	   /* 32 or 48; 0: there is no key */
	uint8_t transform; /* an enum tls_hash; with none, the key is the retained PSK itself */
	uint8_t bytes[TLS_MAX_HASH_SIZE];
};

/* Space around the text, and a byte order mark, are allowed. */
int tls_key_parse(struct tls_key *key, const char *text, size_t length, struct error *error);

/* Tells keys apart, and is no secret. 0 for NULL, and if OpenSSL fails. */
uint64_t tls_key_fingerprint(const struct tls_key *key);

static inline enum tls_hash tls_key_hash(const struct tls_key *key)
{
	return key->size == TLS_MAX_HASH_SIZE ? TLS_SHA384 : TLS_SHA256;
}

static inline size_t tls_hash_size(enum tls_hash hash)
{
	return hash == TLS_SHA384 ? 48 : 32;
}

const char *tls_hash_name(enum tls_hash hash);
const char *tls_suite_name(enum tls_hash hash);
