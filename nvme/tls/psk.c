/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/tls/psk.h"

#include "nvme/support/undumped.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <stdio.h>
#include <string.h>

#define HEAD_LENGTH (sizeof("NVMe1R01") - 1)
#define LABEL_PREFIX "tls13 "
#define MAX_LABEL_LENGTH 32

/* Identities. */

static bool is_word(const char *text, size_t length, size_t max_length)
{
	for (size_t i = 0; i < length; i++)
		if ((uint8_t)text[i] <= ' ' || text[i] == 0x7f)
			return false;
	return length && length <= max_length;
}

/* Takes a space and the word after it. `word` is zeroed. */
static bool take_word(const char **next, const char *end, char *word, size_t max_length)
{
	if (*next == end || **next != ' ')
		return false;

	const char *start = *next + 1;

	*next = memchr(start, ' ', end - start) ?: end;
	if (!is_word(start, *next - start, max_length))
		return false;
	memcpy(word, start, *next - start);
	return true;
}

const char *tls_identity_parse(struct tls_identity *identity, const void *bytes, size_t length)
{
	const char *text = bytes, *end = text + length;

	*identity = (struct tls_identity){0};
	if (length < HEAD_LENGTH || memcmp(text, "NVMe", 4) != 0)
		return "the PSK identity is not one of NVMe";
	if (text[4] != '0' && text[4] != '1')
		return "the PSK identity's version is not 0 or 1";
	if (text[5] == 'G')
		return "the PSK is a generated one; secure channel concatenation is not supported";
	if (text[5] != 'R' || text[6] != '0' || (text[7] != '1' && text[7] != '2'))
		return "the PSK identity is not that of a retained PSK for SHA-256 or SHA-384";
	identity->version = text[4] - '0';
	identity->hash = text[7] - '0';
	text += HEAD_LENGTH;
	if (!take_word(&text, end, identity->host_nqn, TLS_MAX_NQN_LENGTH) ||
	    !take_word(&text, end, identity->subsystem_nqn, TLS_MAX_NQN_LENGTH))
		return "the PSK identity lacks a valid host NQN or subsystem NQN";
	if (identity->version && !take_word(&text, end, identity->digest, TLS_MAX_DIGEST_LENGTH))
		return "the PSK identity lacks the digest that version 1 has";
	return text == end ? NULL : "the PSK identity has too many fields";
}

char *tls_identity_format(const struct tls_identity *identity, char text[TLS_IDENTITY_SIZE])
{
	snprintf(text, TLS_IDENTITY_SIZE, "NVMe%cR0%c %s %s%s%s", '0' + identity->version,
		 '0' + identity->hash, identity->host_nqn, identity->subsystem_nqn,
		 identity->version ? " " : "", identity->digest);
	return text;
}

/* Derivations. */

struct hkdf_label {
	size_t length;
	uint8_t bytes[4 + sizeof(LABEL_PREFIX) + MAX_LABEL_LENGTH + TLS_IDENTITY_SIZE];
};

static void append(struct hkdf_label *info, const char *text)
{
	memcpy(info->bytes + info->length, text, strlen(text));
	info->length += strlen(text);
}

/* The compatible form has a little-endian size, and no length before either string. */
static struct hkdf_label encode_label(enum tls_derivation derivation, size_t size,
				      const char *label, const char *context)
{
	bool is_standard = derivation == TLS_DERIVE_STANDARD;
	struct hkdf_label info = {.length = 2};

	info.bytes[is_standard] = size;
	if (is_standard)
		info.bytes[info.length++] = strlen(LABEL_PREFIX) + strlen(label);
	append(&info, LABEL_PREFIX);
	append(&info, label);
	if (is_standard)
		info.bytes[info.length++] = strlen(context);
	append(&info, context);
	return info;
}

static bool run_hkdf(int mode, enum tls_hash hash, const uint8_t *secret, struct hkdf_label info,
		     uint8_t *output, size_t size)
{
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)tls_hash_name(hash),
						 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret,
						  tls_hash_size(hash)),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info.bytes, info.length),
		OSSL_PARAM_END,
	};
	EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
	EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
	bool done = context && EVP_KDF_derive(context, output, size, parameters) > 0;

	EVP_KDF_CTX_free(context);
	EVP_KDF_free(kdf);
	return done;
}

bool tls_expand_label(enum tls_hash hash, const uint8_t *secret, const char *label, uint8_t *output,
		      size_t size)
{
	return run_hkdf(EVP_KDF_HKDF_MODE_EXPAND_ONLY, hash, secret,
			encode_label(TLS_DERIVE_STANDARD, size, label, ""), output, size);
}

static bool extract_and_expand(enum tls_hash hash, enum tls_derivation derivation,
			       const uint8_t *secret, const char *label, const char *context,
			       uint8_t *output)
{
	size_t size = tls_hash_size(hash);

	return run_hkdf(EVP_KDF_HKDF_MODE_EXTRACT_AND_EXPAND, hash, secret,
			encode_label(derivation, size, label, context), output, size);
}

static bool make_digest(struct tls_identity *identity, const uint8_t *retained)
{
	char message[TLS_IDENTITY_SIZE];
	uint8_t mac[TLS_MAX_HASH_SIZE];
	size_t size = tls_hash_size(identity->hash);
	int length = snprintf(message, sizeof(message), "%s %s NVMe-over-Fabrics",
			      identity->host_nqn, identity->subsystem_nqn);

	return EVP_Q_mac(NULL, OSSL_MAC_NAME_HMAC, NULL, tls_hash_name(identity->hash), NULL,
			 retained, size, (const uint8_t *)message, length, mac, sizeof(mac),
			 NULL) &&
	       EVP_EncodeBlock((uint8_t *)identity->digest, mac, (int)size) > 0;
}

static bool derive_from_retained(struct tls_psk *psk, const uint8_t *retained,
				 enum tls_derivation derivation)
{
	struct tls_identity *identity = &psk->identity;
	char context[TLS_IDENTITY_SIZE];

	if (identity->version == 0)
		tls_identity_format(identity, context);
	else if (make_digest(identity, retained))
		snprintf(context, sizeof(context), "%02u %s", identity->hash, identity->digest);
	else
		return false;
	return extract_and_expand(identity->hash, derivation, retained, "nvme-tls-psk", context,
				  psk->bytes);
}

int tls_psk_derive(struct tls_psk *psk, const struct tls_key *key, const char *host_nqn,
		   const char *subsystem_nqn, unsigned version, enum tls_derivation derivation,
		   struct error *error)
{
	size_t host_length = strlen(host_nqn), subsystem_length = strlen(subsystem_nqn);
	enum tls_hash hash = tls_key_hash(key);
	uint8_t retained[TLS_MAX_HASH_SIZE];

	*psk = (struct tls_psk){.identity = {.version = version, .hash = hash}};
	if (version > 1)
		return error_set(error, -EINVAL, "a PSK identity's version must be 0 or 1");
	if (!is_word(host_nqn, host_length, TLS_MAX_NQN_LENGTH) ||
	    !is_word(subsystem_nqn, subsystem_length, TLS_MAX_NQN_LENGTH))
		return error_set(
			error, -EINVAL,
			"TLS needs NQNs of 1 to %d bytes with no space or control character",
			TLS_MAX_NQN_LENGTH);
	if (version == 0 && derivation == TLS_DERIVE_STANDARD &&
	    HEAD_LENGTH + 2 + host_length + subsystem_length > UINT8_MAX)
		return error_set(error, -ENAMETOOLONG,
				 "the two NQNs are too long for a PSK identity of version 0; "
				 "use version 1");
	memcpy(psk->identity.host_nqn, host_nqn, host_length);
	memcpy(psk->identity.subsystem_nqn, subsystem_nqn, subsystem_length);
	memcpy(retained, key->bytes, sizeof(retained));

	bool done = (!key->transform || extract_and_expand(hash, derivation, key->bytes, "HostNQN",
							   host_nqn, retained)) &&
		    derive_from_retained(psk, retained, derivation);

	explicit_bzero(retained, sizeof(retained));
	undumped_scrub_thread();
	return done ? 0 : error_set(error, -ENOMEM, "OpenSSL cannot derive the TLS PSK");
}
