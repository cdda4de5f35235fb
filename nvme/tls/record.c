/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/tls/record.h"

#include "nvme/support/undumped.h"
#include "nvme/tls/psk.h"

#include <endian.h>
#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/ssl.h>
#include <string.h>

#define AES_BLOCK 16
#define MIN_MAX_CONTENT 512 /* the least that a peer can ask for */
#define CIPHER_FAILED "the TLS session is closed, or OpenSSL's cipher has failed"

static void fail(struct tls_session *session, uint8_t alert, const char *cause)
{
	if (!session->failure) {
		session->failure = cause;
		session->alert = alert;
	}
}

void tls_session_refuse(struct tls_session *session, const char *cause)
{
	fail(session, SSL_AD_UNEXPECTED_MESSAGE, cause);
}

/* Keys. */

static bool set_key(struct tls_cipher *cipher, enum tls_hash hash, const uint8_t *secret,
		    bool seals)
{
	const EVP_CIPHER *aes = hash == TLS_SHA384 ? EVP_aes_256_gcm() : EVP_aes_128_gcm();
	uint8_t key[32];
	bool done = tls_expand_label(hash, secret, "key", key, EVP_CIPHER_get_key_length(aes)) &&
		    tls_expand_label(hash, secret, "iv", cipher->iv, sizeof(cipher->iv)) &&
		    EVP_CipherInit_ex2(cipher->context, aes, key, NULL, seals, NULL);

	explicit_bzero(key, sizeof(key));
	undumped_scrub_thread();
	return done;
}

static bool update_key(struct tls_session *session, bool seals)
{
	struct tls_traffic *traffic = seals ? &session->state.send : &session->state.receive;
	enum tls_hash hash = session->state.hash;
	struct tls_traffic next = {0};
	bool done = tls_expand_label(hash, traffic->secret, "traffic upd", next.secret,
				     tls_hash_size(hash));

	*traffic = next;
	explicit_bzero(&next, sizeof(next));
	return set_key(seals ? &session->sealer : &session->opener, hash, traffic->secret, seals) &&
	       done;
}

int tls_session_init(struct tls_session *session, const struct tls_state *state)
{
	*session = (struct tls_session){0};
	if ((state->hash != TLS_SHA256 && state->hash != TLS_SHA384) ||
	    state->max_content < MIN_MAX_CONTENT || state->max_content > TLS_MAX_CONTENT ||
	    state->message_header_length > sizeof(state->message_header))
		return -EINVAL;
	session->state = *state;
	session->sealer.context = EVP_CIPHER_CTX_new();
	session->opener.context = EVP_CIPHER_CTX_new();
	if (session->sealer.context && session->opener.context &&
	    set_key(&session->sealer, state->hash, state->send.secret, true) &&
	    set_key(&session->opener, state->hash, state->receive.secret, false))
		return 0;
	tls_session_destroy(session);
	return -ENOMEM;
}

void tls_session_destroy(struct tls_session *session)
{
	EVP_CIPHER_CTX_free(session->sealer.context);
	EVP_CIPHER_CTX_free(session->opener.context);
	explicit_bzero(session, sizeof(*session));
}

/* Uses up the next nonce, and authenticates the header. `size` is that of the inner plaintext. */
static bool begin_record(const struct tls_cipher *cipher, struct tls_traffic *traffic,
			 const uint8_t *header, size_t size)
{
	uint8_t nonce[TLS_NONCE_SIZE];
	uint64_t low;
	int written;

	if (unlikely(traffic->sequence == UINT64_MAX))
		return false;
	memcpy(nonce, cipher->iv, sizeof(nonce));
	memcpy(&low, nonce + sizeof(nonce) - sizeof(low), sizeof(low));
	low ^= htobe64(traffic->sequence++);
	memcpy(nonce + sizeof(nonce) - sizeof(low), &low, sizeof(low));
	traffic->blocks += size / AES_BLOCK + 2; /* with a partial block, and the tag's */
	return EVP_CipherInit_ex2(cipher->context, NULL, NULL, nonce, -1, NULL) &&
	       EVP_CipherUpdate(cipher->context, NULL, &written, header, TLS_HEADER_SIZE);
}

/* Sending. */

static void fail_to_seal(struct tls_session *session)
{
	session->is_silent = true;
	fail(session, SSL_AD_INTERNAL_ERROR, CIPHER_FAILED);
}

static void seal_header(struct tls_session *session, size_t length, uint8_t *header)
{
	header[0] = SSL3_RT_APPLICATION_DATA;
	header[1] = TLS1_2_VERSION_MAJOR;
	header[2] = TLS1_2_VERSION_MINOR;
	header[3] = (length + TLS_TRAILER_SIZE) >> 8;
	header[4] = length + TLS_TRAILER_SIZE;
	if (unlikely(session->is_silent ||
		     !begin_record(&session->sealer, &session->state.send, header, length + 1)))
		fail_to_seal(session);
}

void tls_seal_part(struct tls_session *session, uint8_t *to, const uint8_t *from, size_t length)
{
	int written;

	if (likely(!session->is_silent &&
		   EVP_EncryptUpdate(session->sealer.context, to, &written, from, (int)length)))
		return;
	memset(to, 0, length);
	fail_to_seal(session);
}

static void seal_trailer(struct tls_session *session, uint8_t type, uint8_t *trailer)
{
	OSSL_PARAM tag[] = {
		OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, trailer + 1, TLS_TAG_SIZE),
		OSSL_PARAM_END};
	int written;

	tls_seal_part(session, trailer, &type, 1);
	if (likely(!session->is_silent &&
		   EVP_EncryptFinal_ex(session->sealer.context, trailer + 1, &written) &&
		   EVP_CIPHER_CTX_get_params(session->sealer.context, tag)))
		return;
	memset(trailer, 0, TLS_TRAILER_SIZE);
	fail_to_seal(session);
}

void tls_seal_end(struct tls_session *session, uint8_t trailer[TLS_TRAILER_SIZE])
{
	seal_trailer(session, SSL3_RT_APPLICATION_DATA, trailer);
}

static size_t seal_message(struct tls_session *session, uint8_t type, const uint8_t *message,
			   size_t length, uint8_t *output)
{
	seal_header(session, length, output);
	tls_seal_part(session, output + TLS_HEADER_SIZE, message, length);
	seal_trailer(session, type, output + TLS_HEADER_SIZE + length);
	return length + TLS_RECORD_OVERHEAD;
}

static uint64_t key_limit(const struct tls_state *state)
{
	return state->peer_takes_updates ? TLS_KEY_LIMIT : TLS_LATE_KEY_LIMIT;
}

static bool must_request_update(const struct tls_state *state)
{
	return state->receive.blocks >= key_limit(state) && !state->awaits_update;
}

static size_t seal_key_update(struct tls_session *session, uint8_t *output)
{
	struct tls_state *state = &session->state;
	/* The answer to a request must not be a request. */
	bool requests = !state->owes_update && must_request_update(state);
	uint8_t message[] = {SSL3_MT_KEY_UPDATE, 0, 0, 1, requests};
	size_t size = seal_message(session, SSL3_RT_HANDSHAKE, message, sizeof(message), output);

	state->owes_update = false;
	state->awaits_update |= requests;
	if (!update_key(session, true))
		fail_to_seal(session);
	return size;
}

size_t tls_seal_begin(struct tls_session *session, size_t length, uint8_t *start)
{
	const struct tls_state *state = &session->state;
	size_t size = 0;

	if (unlikely(state->owes_update || state->send.blocks >= key_limit(state) ||
		     must_request_update(state)))
		size = seal_key_update(session, start);
	seal_header(session, length, start + size);
	return size + TLS_HEADER_SIZE;
}

size_t tls_seal(struct tls_session *session, const struct iovec *pieces, size_t count,
		uint8_t *output)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += pieces[i].iov_len;

	uint8_t *next = output + tls_seal_begin(session, length, output);

	for (size_t i = 0; i < count; next += pieces[i++].iov_len)
		if (pieces[i].iov_len)
			tls_seal_part(session, next, pieces[i].iov_base, pieces[i].iov_len);
	tls_seal_end(session, next);
	return unlikely(session->is_silent) ? 0 : next + TLS_TRAILER_SIZE - output;
}

size_t tls_seal_alert(struct tls_session *session, uint8_t *output)
{
	uint8_t alert[] = {session->failure ? SSL3_AL_FATAL : SSL3_AL_WARNING, session->alert};

	if (session->is_silent)
		return 0;

	size_t size = seal_message(session, SSL3_RT_ALERT, alert, sizeof(alert), output);

	session->is_silent = true;
	return size;
}

/* Receiving. */

static void take_alert(struct tls_session *session, const uint8_t *alert, size_t size)
{
	if (size != 2) {
		fail(session, size ? SSL_AD_DECODE_ERROR : SSL_AD_UNEXPECTED_MESSAGE,
		     "a TLS alert is malformed");
	} else if (alert[1] == SSL_AD_CLOSE_NOTIFY) {
		session->peer_has_closed = true;
	} else if (alert[1] != SSL_AD_USER_CANCELLED) { /* close_notify follows that one */
		session->is_silent = true;
		fail(session, alert[1],
		     alert[1] == SSL_AD_BAD_RECORD_MAC
			     ? "the peer reports that a TLS record was damaged on its way there"
			     : "the peer has sent a fatal TLS alert");
	}
}

static void take_key_update(struct tls_session *session, const uint8_t *body, size_t size)
{
	struct tls_state *state = &session->state;

	if (size > 1) {
		fail(session, SSL_AD_UNEXPECTED_MESSAGE, "a TLS KeyUpdate does not end its record");
	} else if (*body > SSL_KEY_UPDATE_REQUESTED) {
		fail(session, SSL_AD_ILLEGAL_PARAMETER, "a TLS KeyUpdate is malformed");
	} else {
		state->owes_update |= *body == SSL_KEY_UPDATE_REQUESTED;
		state->awaits_update = false;
		state->peer_takes_updates = true;
		state->message_left = state->message_header_length = 0;
		session->updates_received++;
		if (!update_key(session, false))
			fail(session, SSL_AD_INTERNAL_ERROR, CIPHER_FAILED);
	}
}

static void begin_message(struct tls_session *session)
{
	struct tls_state *state = &session->state;
	const uint8_t *header = state->message_header;
	bool is_update = header[0] == SSL3_MT_KEY_UPDATE;

	state->message_left = header[1] << 16 | header[2] << 8 | header[3];
	if (!is_update && !(header[0] == SSL3_MT_NEWSESSION_TICKET && state->is_client))
		fail(session, SSL_AD_UNEXPECTED_MESSAGE,
		     "a TLS handshake message has come after the handshake");
	else if (is_update ? state->message_left != 1 : state->message_left == 0)
		fail(session, SSL_AD_DECODE_ERROR, "a TLS handshake message has a wrong length");
}

/* Messages may span records. A client skips tickets, since it never resumes a session. */
static void take_messages(struct tls_session *session, const uint8_t *bytes, size_t size)
{
	struct tls_state *state = &session->state;

	if (!size)
		fail(session, SSL_AD_UNEXPECTED_MESSAGE, "a TLS handshake record is empty");
	while (size && !session->failure) {
		size_t taken = 1;

		if (state->message_header_length < sizeof(state->message_header)) {
			state->message_header[state->message_header_length++] = *bytes;
			if (state->message_header_length == sizeof(state->message_header))
				begin_message(session);
		} else if (state->message_header[0] == SSL3_MT_KEY_UPDATE) {
			take_key_update(session, bytes, size);
		} else {
			taken = MIN(size, state->message_left);
			state->message_left -= taken;
			if (!state->message_left)
				state->message_header_length = 0;
		}
		bytes += taken;
		size -= taken;
	}
}

/* `inner` may be where the record's ciphertext is. Returns the length of its application data. */
static size_t open_record(struct tls_session *session, const uint8_t *record, size_t record_size,
			  uint8_t *inner)
{
	EVP_CIPHER_CTX *context = session->opener.context;
	const uint8_t *ciphertext = record + TLS_HEADER_SIZE;
	size_t size = record_size - TLS_HEADER_SIZE - TLS_TAG_SIZE;
	const OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG,
							  (void *)(ciphertext + size),
							  TLS_TAG_SIZE),
				  OSSL_PARAM_END};
	int written;

	if (unlikely(!begin_record(&session->opener, &session->state.receive, record, size) ||
		     !EVP_DecryptUpdate(context, inner, &written, ciphertext, (int)size) ||
		     !EVP_CIPHER_CTX_set_params(context, tag) ||
		     EVP_DecryptFinal_ex(context, inner + size, &written) <= 0)) {
		fail(session, SSL_AD_BAD_RECORD_MAC,
		     "a TLS record is not authentic: it was damaged or forged on its way");
		return 0;
	}
	while (size && !inner[size - 1])
		size--;

	uint8_t type = size ? inner[--size] : 0;

	if (type == SSL3_RT_HANDSHAKE)
		take_messages(session, inner, size);
	else if (unlikely(session->state.message_header_length))
		fail(session, SSL_AD_UNEXPECTED_MESSAGE,
		     "a TLS record interrupts a handshake message");
	else if (likely(type == SSL3_RT_APPLICATION_DATA))
		return size;
	else if (type == SSL3_RT_ALERT)
		take_alert(session, inner, size);
	else
		fail(session, SSL_AD_UNEXPECTED_MESSAGE,
		     "a TLS record has an unknown content type");
	return 0;
}

/* The size of the record with this header, or 0 if it is refused. RFC 8446 ignores the version. */
static size_t check_header(struct tls_session *session, const uint8_t *header)
{
	size_t size = TLS_HEADER_SIZE + (header[3] << 8 | header[4]);

	if (unlikely(header[0] != SSL3_RT_APPLICATION_DATA))
		fail(session, SSL_AD_UNEXPECTED_MESSAGE,
		     "bytes have come that are no encrypted TLS record");
	else if (unlikely(size > TLS_MAX_RECORD))
		fail(session, SSL_AD_RECORD_OVERFLOW, "a TLS record is too long");
	else if (unlikely(size < TLS_HEADER_SIZE + TLS_TAG_SIZE))
		fail(session, SSL_AD_BAD_RECORD_MAC, "a TLS record is too short");
	else
		return size;
	return 0;
}

/* Adds input to the partial record until that has `goal` bytes. Returns how much. */
static size_t gather(struct tls_partial *partial, size_t goal, const uint8_t *input, size_t length)
{
	size_t size = partial->length < goal ? MIN(goal - partial->length, length) : 0;

	memcpy(partial->bytes + partial->length, input, size);
	partial->length += size;
	return size;
}

size_t tls_receive(struct tls_session *session, struct tls_partial *partial, const uint8_t *input,
		   size_t length, struct iovec *content)
{
	uint8_t *inner = partial->bytes + TLS_HEADER_SIZE;
	const uint8_t *record = input;
	size_t taken = 0;

	*content = (struct iovec){inner, 0};
	if (unlikely(tls_session_has_ended(session) || !length))
		return length;
	if (partial->length || length < TLS_HEADER_SIZE) {
		record = partial->bytes;
		taken = gather(partial, TLS_HEADER_SIZE, input, length);
		if (partial->length < TLS_HEADER_SIZE)
			return taken;
	}

	size_t size = check_header(session, record);

	if (unlikely(!size))
		return length;
	if (record == input && size <= length) {
		taken = size;
	} else {
		record = partial->bytes;
		taken += gather(partial, size, input + taken, length - taken);
		if (partial->length < size)
			return taken;
		partial->length = 0;
	}
	content->iov_len = open_record(session, record, size, inner);
	return taken;
}
