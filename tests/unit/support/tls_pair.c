/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/tls_pair.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

struct tls_key tls_test_key(enum tls_hash hash, bool is_transformed, uint8_t first)
{
	struct tls_key key = {.size = tls_hash_size(hash), .transform = is_transformed ? hash : 0};

	for (unsigned i = 0; i < key.size; i++)
		key.bytes[i] = first + i;
	return key;
}

void tls_test_states(enum tls_hash hash, struct tls_state *client, struct tls_state *server)
{
	*server = (struct tls_state){.hash = hash, .max_content = TLS_MAX_CONTENT};
	memset(server->send.secret, 's', tls_hash_size(hash));
	memset(server->receive.secret, 'c', tls_hash_size(hash));
	*client = *server;
	client->is_client = true;
	client->send = server->receive;
	client->receive = server->send;
}

size_t tls_test_record(enum tls_hash hash, struct tls_traffic *traffic, const void *inner,
		       size_t size, uint8_t *record)
{
	const EVP_CIPHER *aes = hash == TLS_SHA384 ? EVP_aes_256_gcm() : EVP_aes_128_gcm();
	const uint8_t header[] = {23, 3, 3, (size + TLS_TAG_SIZE) >> 8, size + TLS_TAG_SIZE};
	uint8_t key[32], nonce[TLS_NONCE_SIZE], *body = record + sizeof(header);
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	int written;

	if (!tls_expand_label(hash, traffic->secret, "key", key, EVP_CIPHER_get_key_length(aes)) ||
	    !tls_expand_label(hash, traffic->secret, "iv", nonce, sizeof(nonce)))
		abort();
	for (unsigned i = 0; i < 8; i++)
		nonce[sizeof(nonce) - 1 - i] ^= traffic->sequence >> 8 * i;
	traffic->sequence++;
	memcpy(record, header, sizeof(header));
	if (!EVP_EncryptInit_ex2(context, aes, key, nonce, NULL) ||
	    !EVP_EncryptUpdate(context, NULL, &written, header, sizeof(header)) ||
	    !EVP_EncryptUpdate(context, body, &written, inner, (int)size) ||
	    !EVP_EncryptFinal_ex(context, body + size, &written) ||
	    !EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TLS_TAG_SIZE, body + size))
		abort();
	EVP_CIPHER_CTX_free(context);
	return sizeof(header) + size + TLS_TAG_SIZE;
}

void tls_test_update(enum tls_hash hash, struct tls_traffic *traffic)
{
	struct tls_traffic next = {0};

	if (!tls_expand_label(hash, traffic->secret, "traffic upd", next.secret,
			      tls_hash_size(hash)))
		abort();
	*traffic = next;
}
