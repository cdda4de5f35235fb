/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * AES-XTS on blocks, as SPDK's software module does it: a block is one data unit, and its tweak is
 * eight zero bytes followed by its number, least significant byte first.
 */
#pragma once

#include "nvme/auth/xts_key.h"

#include <openssl/types.h>

#define XTS_CHECK_SIZE 65

/* For one thread at a time. */
struct xts {
	EVP_CIPHER_CTX *encryption, *decryption;
	uint32_t block_size;
};

int xts_init(struct xts *xts, const struct xts_key *key, uint32_t block_size, struct error *error);
void xts_destroy(struct xts *xts); /* takes one that is zeroed, or has failed */

/* `to` may be `from`. */
bool xts_encrypt(const struct xts *xts, uint8_t *to, const uint8_t *from, uint64_t first_block,
		 uint64_t block_count);

/*
 * In place. A block of zeros stays one: the cipher as good as never makes that, so it is a block
 * that was never written, or was deallocated.
 */
bool xts_decrypt(const struct xts *xts, uint8_t *blocks, uint64_t first_block,
		 uint64_t block_count);

/* Text that tells one key and block size from another, and gives nothing of the key away. */
int xts_make_check(char check[XTS_CHECK_SIZE], const struct xts_key *key, uint32_t block_size,
		   struct error *error);
