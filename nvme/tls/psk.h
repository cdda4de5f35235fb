/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * PSK identities, and the TLS PSK that a configured key gives for one host and one subsystem.
 *
 *   version 0:  NVMe0R01 HOSTNQN SUBSYSNQN           SPDK
 *   version 1:  NVMe1R01 HOSTNQN SUBSYSNQN DIGEST    Linux
 */
#pragma once

#include "nvme/tls/key.h"

#define TLS_MAX_NQN_LENGTH 223
#define TLS_MAX_DIGEST_LENGTH 64
#define TLS_IDENTITY_SIZE (sizeof("NVMe1R01   ") + 2 * TLS_MAX_NQN_LENGTH + TLS_MAX_DIGEST_LENGTH)

/* The strings hold no space and no control character. */
struct tls_identity {
	uint8_t version;
	uint8_t hash; /* an enum tls_hash */
	char host_nqn[TLS_MAX_NQN_LENGTH + 1], subsystem_nqn[TLS_MAX_NQN_LENGTH + 1];
	char digest[TLS_MAX_DIGEST_LENGTH + 1]; /* of the retained PSK; empty in version 0 */
};

/* Returns NULL, or what is wrong: a static string. */
const char *tls_identity_parse(struct tls_identity *identity, const void *bytes, size_t length);
char *tls_identity_format(const struct tls_identity *identity, char text[TLS_IDENTITY_SIZE]);

/* How HKDF-Expand-Label's input is encoded. One key gives different PSKs under the two. */
enum tls_derivation {
	TLS_DERIVE_STANDARD, /* RFC 8446: SPDK, and libnvme from 1.16 */
	TLS_DERIVE_COMPAT,   /* libnvme up to 1.15, and nvme-cli's --compat since */
};

struct tls_psk {
	struct tls_identity identity;
	uint8_t bytes[TLS_MAX_HASH_SIZE]; /* as many as the identity's hash has */
};

/* Any thread may call this. The caller wipes `psk`. */
int tls_psk_derive(struct tls_psk *psk, const struct tls_key *key, const char *host_nqn,
		   const char *subsystem_nqn, unsigned version, enum tls_derivation derivation,
		   struct error *error);

/* RFC 8446's HKDF-Expand-Label with an empty context. The secret is as long as the hash. */
bool tls_expand_label(enum tls_hash hash, const uint8_t *secret, const char *label, uint8_t *output,
		      size_t size);
