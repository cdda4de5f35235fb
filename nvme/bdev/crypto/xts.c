/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/crypto/xts.h"

#include "nvme/support/undumped.h"

#include <endian.h>
#include <errno.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

int xts_init(struct xts *xts, const struct xts_key *key, uint32_t block_size, struct error *error)
{
	const EVP_CIPHER *cipher =
		key->size == XTS_MAX_KEY_SIZE ? EVP_aes_256_xts() : EVP_aes_128_xts();

	*xts = (struct xts){EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_new(), block_size};

	bool is_ready = xts->encryption && xts->decryption &&
			EVP_EncryptInit_ex2(xts->encryption, cipher, key->bytes, NULL, NULL) &&
			EVP_DecryptInit_ex2(xts->decryption, cipher, key->bytes, NULL, NULL);

	undumped_scrub_thread();
	if (is_ready)
		return 0;
	return error_set(error, -ENOTSUP,
			 "OpenSSL cannot set up AES-XTS; check its configuration, and the memory");
}

void xts_destroy(struct xts *xts)
{
	EVP_CIPHER_CTX_free(xts->encryption);
	EVP_CIPHER_CTX_free(xts->decryption);
}

static bool transform(EVP_CIPHER_CTX *context, uint8_t *to, const uint8_t *from, uint32_t size,
		      uint64_t block)
{
	const uint64_t tweak[2] = {0, htole64(block)};
	int length;

	return EVP_CipherInit_ex2(context, NULL, NULL, (const uint8_t *)tweak, -1, NULL) &&
	       EVP_CipherUpdate(context, to, &length, from, (int)size);
}

bool xts_encrypt(const struct xts *xts, uint8_t *to, const uint8_t *from, uint64_t first_block,
		 uint64_t block_count)
{
	for (uint64_t i = 0, offset = 0; i < block_count; i++, offset += xts->block_size)
		if (!transform(xts->encryption, to + offset, from + offset, xts->block_size,
			       first_block + i))
			return false;
	return true;
}

static bool is_zeros(const uint8_t *bytes, size_t size)
{
	return !bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0;
}

bool xts_decrypt(const struct xts *xts, uint8_t *blocks, uint64_t first_block, uint64_t block_count)
{
	for (uint64_t i = 0; i < block_count; i++, blocks += xts->block_size)
		if (!is_zeros(blocks, xts->block_size) &&
		    !transform(xts->decryption, blocks, blocks, xts->block_size, first_block + i))
			return false;
	return true;
}

int xts_make_check(char check[XTS_CHECK_SIZE], const struct xts_key *key, uint32_t block_size,
		   struct error *error)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char message[64];
	/* State directories hold the result, so this text is fixed for good. */
	int length =
		snprintf(message, sizeof(message), "nvmfxd key check 1, blocks of %u", block_size);
	bool is_made = HMAC(EVP_sha256(), key->bytes, key->size, (const uint8_t *)message, length,
			    digest, NULL);

	undumped_scrub_thread();
	if (!is_made)
		return error_set(error, -ENOTSUP,
				 "OpenSSL cannot compute an HMAC; check its configuration");
	for (size_t i = 0; i < sizeof(digest); i++)
		snprintf(check + 2 * i, XTS_CHECK_SIZE - 2 * i, "%02x", digest[i]);
	return 0;
}
