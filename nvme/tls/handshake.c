/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * OpenSSL reads and writes memory BIOs, and its key log gives us the traffic secrets.
 *
 * An identity does not always show which derivation the client has used. So a server keeps the
 * ClientHello, and if its binder fails under one PSK, gives it to a new SSL with the next.
 */
#include "nvme/tls/handshake.h"

#include "nvme/support/undumped.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NVMe/TCP names ffdhe3072 and P-384. GnuTLS and OpenSSL lead with X25519 or P-256. */
#define GROUPS "X25519:P-256:P-384:P-521:X448:ffdhe3072:ffdhe4096:ffdhe6144:ffdhe8192:ffdhe2048"
#define MAX_HANDSHAKE_INPUT (32 * KIB) /* Finished may be padded to a full record */
#define RECORD_SIZE_LIMIT_EXTENSION 28
#define TICKET_AGE_SIZE 4
#define WRONG_KEY "its key is not the one that was given for it"

struct tls_handshake {
	SSL *ssl;
	enum tls_handshake_status status;
	struct tls_state result;
	unsigned secret_count;
	uint8_t *input; /* all so far */
	size_t input_length;
	bool has_answered;

	bool has_identity;
	struct tls_psk psk;
	char identity_text[TLS_IDENTITY_SIZE];

	/* A server's. */
	struct tls_identity offers[TLS_MAX_IDENTITIES];
	size_t offer_count, chosen;
	struct tls_key key;
	unsigned next_derivation;

	char failure[160];
};

/* The first cause is the most exact. */
PRINTF_LIKE(2) static void note_failure(struct tls_handshake *handshake, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (!*handshake->failure)
		vsnprintf(handshake->failure, sizeof(handshake->failure), format, arguments);
	va_end(arguments);
}

/* OpenSSL's callbacks. */

static SSL_SESSION *make_session(SSL *ssl, const struct tls_psk *psk)
{
	const uint8_t suite[] = {0x13, psk->identity.hash == TLS_SHA384 ? 0x02 : 0x01};
	const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, suite);
	SSL_SESSION *session = SSL_SESSION_new();

	if (cipher && session && SSL_SESSION_set_cipher(session, cipher) &&
	    SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) &&
	    SSL_SESSION_set1_master_key(session, psk->bytes, tls_hash_size(psk->identity.hash)))
		return session;
	SSL_SESSION_free(session);
	return NULL;
}

static int use_session(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *length,
		       SSL_SESSION **session)
{
	struct tls_handshake *handshake = SSL_get_app_data(ssl);

	(void)digest; /* only the PSK's own suite is offered */
	*identity = (const uint8_t *)handshake->identity_text;
	*length = strlen(handshake->identity_text);
	*session = make_session(ssl, &handshake->psk);
	return *session != NULL;
}

static int find_session(SSL *ssl, const uint8_t *identity, size_t length, SSL_SESSION **session)
{
	struct tls_handshake *handshake = SSL_get_app_data(ssl);

	*session = NULL;
	if (length != strlen(handshake->identity_text) ||
	    memcmp(identity, handshake->identity_text, length) != 0)
		return 1;
	*session = make_session(ssl, &handshake->psk);
	return *session != NULL;
}

/* A line is a label, the client's random and a secret, the last two in hexadecimal. */
static void take_secret(const SSL *ssl, const char *line)
{
	static const char client[] = "CLIENT_TRAFFIC_SECRET_0 ",
			  server[] = "SERVER_TRAFFIC_SECRET_0 ";
	struct tls_handshake *handshake = SSL_get_app_data(ssl);
	struct tls_state *state = &handshake->result;
	bool is_clients = strncmp(line, client, strlen(client)) == 0;
	struct tls_traffic *traffic =
		is_clients == state->is_client ? &state->send : &state->receive;
	size_t size;

	if ((is_clients || strncmp(line, server, strlen(server)) == 0) &&
	    OPENSSL_hexstr2buf_ex(traffic->secret, sizeof(traffic->secret), &size,
				  strrchr(line, ' ') + 1, '\0') &&
	    size == tls_hash_size(handshake->psk.identity.hash))
		handshake->secret_count++;
}

/* Takes a vector with a 16-bit length off the front of `rest`. */
static bool take_vector(struct iovec *rest, struct iovec *vector, size_t trailer_size)
{
	uint8_t *bytes = rest->iov_base;

	if (rest->iov_len < 2)
		return false;
	*vector = (struct iovec){bytes + 2, bytes[0] << 8 | bytes[1]};

	size_t size = 2 + vector->iov_len + trailer_size;

	if (size > rest->iov_len)
		return false;
	*rest = (struct iovec){bytes + size, rest->iov_len - size};
	return true;
}

static bool read_offers(struct tls_handshake *handshake)
{
	const char *fault = "it offers no pre-shared key of TLS 1.3";
	struct iovec extension, identities, identity;
	const uint8_t *bytes;
	size_t length;

	if (SSL_client_hello_get0_ext(handshake->ssl, TLSEXT_TYPE_psk, &bytes, &length)) {
		extension = (struct iovec){(void *)bytes, length};
		if (!take_vector(&extension, &identities, 0))
			identities = (struct iovec){0};
		while (handshake->offer_count < TLS_MAX_IDENTITIES &&
		       take_vector(&identities, &identity, TICKET_AGE_SIZE)) {
			fault = tls_identity_parse(&handshake->offers[handshake->offer_count],
						   identity.iov_base, identity.iov_len);
			handshake->offer_count += !fault;
		}
	}
	if (!handshake->offer_count)
		note_failure(handshake, "%s", fault);
	/* GnuTLS sends this extension and OpenSSL does not. Linux uses GnuTLS, through tlshd. */
	handshake->result.peer_takes_updates = !SSL_client_hello_get0_ext(
		handshake->ssl, RECORD_SIZE_LIMIT_EXTENSION, &bytes, &length);
	return handshake->offer_count;
}

/* Goes on to the next derivation that gives the offered identity. */
static bool derive_next_psk(struct tls_handshake *handshake)
{
	const struct tls_identity *offer = &handshake->offers[handshake->chosen];
	struct error ignored;

	while (handshake->next_derivation <= TLS_DERIVE_COMPAT)
		if (tls_psk_derive(&handshake->psk, &handshake->key, offer->host_nqn,
				   offer->subsystem_nqn, offer->version,
				   handshake->next_derivation++, &ignored) == 0 &&
		    strcmp(handshake->psk.identity.digest, offer->digest) == 0)
			return true;
	return false;
}

static bool choose_psk(struct tls_handshake *handshake)
{
	const struct tls_identity *offer = &handshake->offers[handshake->chosen];

	if (!handshake->key.size)
		note_failure(handshake, "no key was given for that host and subsystem");
	else if (tls_key_hash(&handshake->key) != offer->hash)
		note_failure(handshake, WRONG_KEY ", and has another length");
	else if (!derive_next_psk(handshake))
		note_failure(handshake, WRONG_KEY);
	else
		tls_identity_format(offer, handshake->identity_text);
	return *handshake->identity_text;
}

/* Runs again when the key has been set, after a replay, and after a HelloRetryRequest. */
static int take_client_hello(SSL *ssl, int *alert, void *unused)
{
	struct tls_handshake *handshake = SSL_get_app_data(ssl);

	(void)unused;
	*alert = SSL_AD_HANDSHAKE_FAILURE;
	if (!handshake->offer_count)
		return read_offers(handshake) ? SSL_CLIENT_HELLO_RETRY : SSL_CLIENT_HELLO_ERROR;
	handshake->has_identity = true;
	/* One alert for an unknown host and a wrong key, as RFC 8446 allows. */
	*alert = SSL_AD_DECRYPT_ERROR;
	return (*handshake->identity_text || choose_psk(handshake)) &&
			       SSL_set_ciphersuites(ssl,
						    tls_suite_name(handshake->psk.identity.hash))
		       ? SSL_CLIENT_HELLO_SUCCESS
		       : SSL_CLIENT_HELLO_ERROR;
}

/* Setting up. */

static SSL_CTX *make_context(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_method());

	if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
	    !SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) ||
	    !SSL_CTX_set1_groups_list(context, GROUPS) || !SSL_CTX_set_num_tickets(context, 0)) {
		SSL_CTX_free(context);
		return NULL;
	}
	SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
	SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_max_early_data(context, 0);
	SSL_CTX_set_keylog_callback(context, take_secret);
	SSL_CTX_set_client_hello_cb(context, take_client_hello, NULL);
	SSL_CTX_set_psk_find_session_callback(context, find_session);
	SSL_CTX_set_psk_use_session_callback(context, use_session);
	return context;
}

static SSL *make_ssl(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static SSL_CTX *context;

	pthread_mutex_lock(&lock);

	SSL_CTX *shared = context = context ?: make_context();

	pthread_mutex_unlock(&lock);
	return shared ? SSL_new(shared) : NULL;
}

static bool start_ssl(struct tls_handshake *handshake)
{
	SSL *ssl = make_ssl();

	if (!ssl)
		return false;
	SSL_free(handshake->ssl);
	handshake->ssl = ssl;
	SSL_set_app_data(ssl, handshake);
	SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	if (!SSL_get_rbio(ssl) || !SSL_get_wbio(ssl))
		return false;
	if (!handshake->result.is_client) {
		SSL_set_accept_state(ssl);
		return true;
	}
	SSL_set_connect_state(ssl);
	/* No authority is trusted, so a server that answers with a certificate fails. */
	SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
	return SSL_set_ciphersuites(ssl, tls_suite_name(handshake->psk.identity.hash));
}

struct tls_handshake *tls_handshake_new_server(void)
{
	return undumped_zalloc(sizeof(struct tls_handshake));
}

struct tls_handshake *tls_handshake_new_client(const struct tls_psk *psk)
{
	struct tls_handshake *handshake = undumped_zalloc(sizeof(*handshake));

	if (handshake) {
		handshake->result.is_client = handshake->has_identity = true;
		handshake->psk = *psk;
		handshake->offers[0] = psk->identity;
		tls_identity_format(&psk->identity, handshake->identity_text);
	}
	return handshake;
}

void tls_handshake_free(struct tls_handshake *handshake)
{
	if (!handshake)
		return;
	SSL_free(handshake->ssl);
	free(handshake->input);
	explicit_bzero(handshake, sizeof(*handshake));
	undumped_free(handshake);
}

/* Steps. */

static enum tls_handshake_status finish(struct tls_handshake *handshake)
{
	uint8_t code = SSL_SESSION_get_max_fragment_length(SSL_get_session(handshake->ssl));
	bool is_limited =
		code >= TLSEXT_max_fragment_length_512 && code <= TLSEXT_max_fragment_length_4096;

	if (!SSL_session_reused(handshake->ssl) || handshake->secret_count != 2) {
		note_failure(handshake, "the handshake has not used the pre-shared key");
		return TLS_HANDSHAKE_FAILED;
	}
	handshake->result.hash = handshake->psk.identity.hash;
	handshake->result.max_content = is_limited ? 256 << code : TLS_MAX_CONTENT;
	return TLS_HANDSHAKE_DONE;
}

static enum tls_handshake_status explain_failure(struct tls_handshake *handshake)
{
	unsigned long code = ERR_peek_error();
	int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;

	if (reason == SSL_R_BINDER_DOES_NOT_VERIFY)
		note_failure(handshake, WRONG_KEY);
	else if (reason >= SSL_AD_REASON_OFFSET && reason <= SSL_AD_REASON_OFFSET + UINT8_MAX)
		note_failure(handshake, "the peer has refused, with the alert \"%s\"",
			     SSL_alert_desc_string_long(reason - SSL_AD_REASON_OFFSET));
	else if (reason == SSL_R_BAD_EXTENSION && !handshake->result.is_client &&
		 handshake->psk.identity.hash == TLS_SHA384)
		/* Its binder is of SHA-256, whatever the key. */
		note_failure(handshake, "tlshd can use a key for SHA-384 only with GnuTLS 3.8.11 "
					"or later; give the host one for SHA-256");
	else if (reason == SSL_R_WRONG_VERSION_NUMBER)
		note_failure(handshake, "the peer does not speak TLS");
	else
		note_failure(handshake, "OpenSSL reports \"%s\"",
			     ERR_reason_error_string(code) ?: "out of memory");
	return TLS_HANDSHAKE_FAILED;
}

static bool feed(struct tls_handshake *handshake, const void *input, size_t length)
{
	return !length ||
	       BIO_write(SSL_get_rbio(handshake->ssl), input, (int)length) == (int)length;
}

static bool replay_with_next_psk(struct tls_handshake *handshake)
{
	return ERR_GET_REASON(ERR_peek_error()) == SSL_R_BINDER_DOES_NOT_VERIFY &&
	       !handshake->has_answered && derive_next_psk(handshake) && start_ssl(handshake) &&
	       feed(handshake, handshake->input, handshake->input_length);
}

static enum tls_handshake_status advance(struct tls_handshake *handshake)
{
	do {
		ERR_clear_error();
		switch (SSL_get_error(handshake->ssl, SSL_do_handshake(handshake->ssl))) {
		case SSL_ERROR_NONE:
			return finish(handshake);
		case SSL_ERROR_WANT_CLIENT_HELLO_CB:
			return TLS_HANDSHAKE_WANTS_KEY;
		case SSL_ERROR_WANT_READ:
			if (handshake->input_length < MAX_HANDSHAKE_INPUT)
				return TLS_HANDSHAKE_WANTS_INPUT;
			note_failure(handshake, "the handshake is longer than %zu bytes",
				     MAX_HANDSHAKE_INPUT);
			return TLS_HANDSHAKE_FAILED;
		default:
			break;
		}
	} while (replay_with_next_psk(handshake));
	return explain_failure(handshake);
}

static bool keep_input(struct tls_handshake *handshake, const void *input, size_t length)
{
	if (!length)
		return true;

	uint8_t *grown = realloc(handshake->input, handshake->input_length + length);

	if (!grown)
		return false;
	memcpy(grown + handshake->input_length, input, length);
	handshake->input = grown;
	handshake->input_length += length;
	return true;
}

enum tls_handshake_status tls_handshake_step(struct tls_handshake *handshake, const void *input,
					     size_t length, size_t *taken)
{
	*taken = 0;
	if (handshake->ssl && SSL_get_wbio(handshake->ssl))
		(void)BIO_reset(SSL_get_wbio(handshake->ssl));
	if (handshake->status == TLS_HANDSHAKE_DONE || handshake->status == TLS_HANDSHAKE_FAILED)
		return handshake->status;
	length = MIN(length, MAX_HANDSHAKE_INPUT - handshake->input_length);
	if ((handshake->ssl || start_ssl(handshake)) && keep_input(handshake, input, length) &&
	    feed(handshake, input, length)) {
		handshake->status = advance(handshake);

		/* OpenSSL reads no further than the record that it needs. */
		size_t unread = MIN(length, BIO_ctrl_pending(SSL_get_rbio(handshake->ssl)));

		(void)BIO_reset(SSL_get_rbio(handshake->ssl));
		handshake->input_length -= unread;
		handshake->has_answered |= tls_handshake_output(handshake).iov_len > 0;
		*taken = length - unread;
	} else {
		handshake->status = explain_failure(handshake);
	}
	ERR_clear_error();
	undumped_scrub_thread();
	return handshake->status;
}

struct iovec tls_handshake_output(const struct tls_handshake *handshake)
{
	BIO *output = handshake->ssl ? SSL_get_wbio(handshake->ssl) : NULL;
	char *bytes = NULL;
	long length = output ? BIO_get_mem_data(output, &bytes) : 0;

	return (struct iovec){bytes, length};
}

size_t tls_handshake_offers(const struct tls_handshake *handshake,
			    const struct tls_identity **identities)
{
	*identities = handshake->offers;
	return handshake->offer_count;
}

void tls_handshake_set_key(struct tls_handshake *handshake, size_t offer, const struct tls_key *key)
{
	handshake->chosen = offer;
	handshake->key = *key;
	undumped_scrub_thread();
}

const char *tls_handshake_failure(const struct tls_handshake *handshake)
{
	return handshake->failure;
}

const struct tls_identity *tls_handshake_identity(const struct tls_handshake *handshake)
{
	return handshake->has_identity ? &handshake->offers[handshake->chosen] : NULL;
}

const struct tls_state *tls_handshake_result(const struct tls_handshake *handshake)
{
	return &handshake->result;
}
