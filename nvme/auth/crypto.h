/* SPDX-License-Identifier: BSD-3-Clause */
/* The arithmetic of DH-HMAC-CHAP, on OpenSSL. Any thread may call these. False means it failed. */
#pragma once

#include "nvme/auth/key.h"

#include <openssl/types.h>

/* By identifier, as SPDK spells them. There is no name for DHCHAP_NO_HASH. */
extern const char *const dhchap_hash_names[DHCHAP_HASH_COUNT];
extern const char *const dhchap_group_names[DHCHAP_GROUP_COUNT];

/* In bytes. */
size_t dhchap_hash_size(enum dhchap_hash hash);
size_t dhchap_group_size(enum dhchap_group group);

/* Makes a key pair, and writes its public value. Takes milliseconds. NULL if it fails. */
EVP_PKEY *dhchap_generate_pair(enum dhchap_group group, uint8_t *public_value);

/* For an upgrade. The caller wipes the private value. Importing gives NULL if it fails. */
#define DHCHAP_PRIVATE_SIZE 64
bool dhchap_export_private(const EVP_PKEY *pair, uint8_t *private_value);
EVP_PKEY *dhchap_import_pair(enum dhchap_group group, const uint8_t *private_value,
			     const uint8_t *public_value);

/* The hash of the shared secret. Takes milliseconds. Refuses a value outside 2 to p - 2. */
bool dhchap_derive_session_key(EVP_PKEY *pair, enum dhchap_group group, const uint8_t *peer_value,
			       size_t peer_size, enum dhchap_hash hash, uint8_t *session_key);

/* The inputs of the response by which one side proves that it has its key. */
struct dhchap_proof {
	enum dhchap_hash hash;
	bool is_by_host;
	const struct dhchap_key *key;
	const char *prover_nqn, *verifier_nqn;
	const uint8_t *challenge;
	const uint8_t *session_key; /* NULL with the null group */
	uint32_t sequence;
	uint16_t transaction;
};

/* Computes the response, which is as long as the hash. */
bool dhchap_respond(const struct dhchap_proof *proof, uint8_t *response);
