/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/auth/crypto.h"

#include <openssl/core_names.h>
#include <openssl/dh.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <string.h>

const char *const dhchap_hash_names[DHCHAP_HASH_COUNT] = {NULL, "sha256", "sha384", "sha512"};
const char *const dhchap_group_names[DHCHAP_GROUP_COUNT] = {"null",	 "ffdhe2048", "ffdhe3072",
							    "ffdhe4096", "ffdhe6144", "ffdhe8192"};

/* Short exponents, no shorter than RFC 7919 asks: a full one would cost up to 20 times as much. */
static const struct {
	int modulus_bits, exponent_bits;
} groups[DHCHAP_GROUP_COUNT] = {{0, 0},	     {2048, 256}, {3072, 275},
				{4096, 325}, {6144, 375}, {8192, 400}};

size_t dhchap_hash_size(enum dhchap_hash hash)
{
	static const uint8_t sizes[DHCHAP_HASH_COUNT] = {0, 32, 48, 64};

	return sizes[hash];
}

size_t dhchap_group_size(enum dhchap_group group)
{
	return groups[group].modulus_bits / 8;
}

EVP_PKEY *dhchap_generate_pair(enum dhchap_group group, uint8_t *public_value)
{
	int exponent_bits = groups[group].exponent_bits;
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME,
						 (char *)dhchap_group_names[group], 0),
		OSSL_PARAM_construct_int(OSSL_PKEY_PARAM_DH_PRIV_LEN, &exponent_bits),
		OSSL_PARAM_END,
	};
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
	EVP_PKEY *pair = NULL;
	BIGNUM *number = NULL;
	bool done = context && EVP_PKEY_keygen_init(context) > 0 &&
		    EVP_PKEY_CTX_set_params(context, parameters) > 0 &&
		    EVP_PKEY_generate(context, &pair) > 0 &&
		    EVP_PKEY_get_bn_param(pair, OSSL_PKEY_PARAM_PUB_KEY, &number) &&
		    BN_bn2binpad(number, public_value, (int)dhchap_group_size(group)) > 0;

	BN_free(number);
	EVP_PKEY_CTX_free(context);
	if (done)
		return pair;
	EVP_PKEY_free(pair);
	return NULL;
}

bool dhchap_export_private(const EVP_PKEY *pair, uint8_t *private_value)
{
	BIGNUM *number = NULL;
	bool done = EVP_PKEY_get_bn_param(pair, OSSL_PKEY_PARAM_PRIV_KEY, &number) &&
		    BN_bn2binpad(number, private_value, DHCHAP_PRIVATE_SIZE) > 0;

	BN_clear_free(number);
	return done;
}

EVP_PKEY *dhchap_import_pair(enum dhchap_group group, const uint8_t *private_value,
			     const uint8_t *public_value)
{
	BIGNUM *private = BN_secure_new(); /* so that its copy in the parameters is wiped too */
	BIGNUM *public = BN_bin2bn(public_value, (int)dhchap_group_size(group), NULL);
	OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
	bool is_built = private && public && builder &&
			BN_bin2bn(private_value, DHCHAP_PRIVATE_SIZE, private) &&
			OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME,
							dhchap_group_names[group], 0) &&
			OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PRIV_KEY, private) &&
			OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PUB_KEY, public);
	OSSL_PARAM *parameters = is_built ? OSSL_PARAM_BLD_to_param(builder) : NULL;
	EVP_PKEY *pair = NULL;

	if (parameters && context && EVP_PKEY_fromdata_init(context) > 0)
		EVP_PKEY_fromdata(context, &pair, EVP_PKEY_KEYPAIR, parameters);
	OSSL_PARAM_free(parameters);
	EVP_PKEY_CTX_free(context);
	OSSL_PARAM_BLD_free(builder);
	BN_free(public);
	BN_clear_free(private);
	return pair;
}

/* The quick check tests only the range. That suffices with a safe prime and an ephemeral key. */
static bool is_valid_public_key(EVP_PKEY *key)
{
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
	bool is_valid = context && EVP_PKEY_public_check_quick(context) > 0;

	EVP_PKEY_CTX_free(context);
	return is_valid;
}

bool dhchap_derive_session_key(EVP_PKEY *pair, enum dhchap_group group, const uint8_t *peer_value,
			       size_t peer_size, enum dhchap_hash hash, uint8_t *session_key)
{
	uint8_t padded[DHCHAP_MAX_GROUP_SIZE] = {0}, secret[DHCHAP_MAX_GROUP_SIZE];
	size_t size = dhchap_group_size(group);

	if (peer_size > size)
		return false;
	memcpy(padded + size - peer_size, peer_value, peer_size);

	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, pair, NULL);
	EVP_PKEY *peer = EVP_PKEY_new();
	/* The secret keeps its leading zeros: without them, one exchange in 256 would fail. */
	bool done =
		context && peer && EVP_PKEY_copy_parameters(peer, pair) > 0 &&
		EVP_PKEY_set1_encoded_public_key(peer, padded, size) > 0 &&
		is_valid_public_key(peer) && EVP_PKEY_derive_init(context) > 0 &&
		EVP_PKEY_CTX_set_dh_pad(context, 1) > 0 &&
		EVP_PKEY_derive_set_peer_ex(context, peer, 0) > 0 &&
		EVP_PKEY_derive(context, secret, &size) > 0 &&
		EVP_Q_digest(NULL, dhchap_hash_names[hash], NULL, secret, size, session_key, NULL);

	explicit_bzero(secret, sizeof(secret));
	EVP_PKEY_free(peer);
	EVP_PKEY_CTX_free(context);
	return done;
}

struct piece {
	const void *bytes;
	size_t size;
};

static struct piece text(const char *string)
{
	return (struct piece){string, strlen(string)};
}

static bool hmac(enum dhchap_hash hash, struct piece key, const struct piece *pieces, size_t count,
		 uint8_t *result)
{
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST,
						 (char *)dhchap_hash_names[hash], 0),
		OSSL_PARAM_END,
	};
	EVP_MAC *mac = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
	EVP_MAC_CTX *context = mac ? EVP_MAC_CTX_new(mac) : NULL;
	bool done = context && EVP_MAC_init(context, key.bytes, key.size, parameters);
	size_t size;

	for (size_t i = 0; i < count; i++)
		done = done && EVP_MAC_update(context, pieces[i].bytes, pieces[i].size);
	done = done && EVP_MAC_final(context, result, &size, dhchap_hash_size(hash));
	EVP_MAC_CTX_free(context);
	EVP_MAC_free(mac);
	return done;
}

/* Binds a key to the NQN of its owner, if the key asks for that. */
static bool transform(const struct dhchap_key *key, const char *nqn, struct dhchap_key *bound)
{
	const struct piece pieces[] = {text(nqn), text("NVMe-over-Fabrics")};

	*bound = *key;
	if (key->transform == DHCHAP_NO_HASH)
		return true;
	bound->size = dhchap_hash_size(key->transform);
	return hmac(key->transform, (struct piece){key->bytes, key->size}, pieces,
		    ARRAY_SIZE(pieces), bound->bytes);
}

bool dhchap_respond(const struct dhchap_proof *proof, uint8_t *response)
{
	static const uint8_t no_secure_channel = 0, separator = 0;
	size_t size = dhchap_hash_size(proof->hash);
	uint8_t augmented[DHCHAP_MAX_HASH_SIZE];
	struct dhchap_key key;
	const struct piece challenge = {proof->challenge, size};
	const struct piece pieces[] = {
		{proof->session_key ? augmented : proof->challenge, size},
		{&proof->sequence, sizeof(proof->sequence)},
		{&proof->transaction, sizeof(proof->transaction)},
		{&no_secure_channel, 1},
		text(proof->is_by_host ? "HostHost" : "Controller"),
		text(proof->prover_nqn),
		{&separator, 1},
		text(proof->verifier_nqn),
	};
	bool done =
		proof->key->size && transform(proof->key, proof->prover_nqn, &key) &&
		(!proof->session_key || hmac(proof->hash, (struct piece){proof->session_key, size},
					     &challenge, 1, augmented)) &&
		hmac(proof->hash, (struct piece){key.bytes, key.size}, pieces, ARRAY_SIZE(pieces),
		     response);

	explicit_bzero(&key, sizeof(key));
	explicit_bzero(augmented, sizeof(augmented));
	return done;
}
