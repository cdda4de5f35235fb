/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The record layer of TLS 1.3 (RFC 8446, section 5) after the handshake, for either side. It does
 * no I/O, and allocates only when a key changes. OpenSSL does the cryptography.
 *
 * All that a connection must remember is plain data: a tls_state and a tls_partial. Sealing uses
 * up a nonce, so a sealed record must be sent as it is, and only one copy of a state may go on.
 */
#pragma once

#include "nvme/tls/key.h"

#include <openssl/types.h>
#include <sys/uio.h>

#define TLS_HEADER_SIZE 5
#define TLS_TAG_SIZE 16
#define TLS_TRAILER_SIZE (1 + TLS_TAG_SIZE) /* the content's type, and the tag */
#define TLS_NONCE_SIZE 12
#define TLS_MAX_CONTENT 16384
#define TLS_MAX_RECORD (TLS_HEADER_SIZE + TLS_MAX_CONTENT + 1 + TLS_TAG_SIZE)

/* The most that sealing adds to the content: a record's overhead, and a KeyUpdate before it. */
#define TLS_RECORD_OVERHEAD (TLS_HEADER_SIZE + TLS_TRAILER_SIZE)
#define TLS_SEAL_OVERHEAD (2 * TLS_RECORD_OVERHEAD + 5)
#define TLS_ALERT_SIZE (TLS_RECORD_OVERHEAD + 2)

/* AES blocks under one key. The first is just below RFC 8446's 2^24.5 full records. */
#define TLS_KEY_LIMIT (UINT64_C(1) << 34)
/* For a peer that may drop the connection at a KeyUpdate, as Linux does. See tls.md. */
#define TLS_LATE_KEY_LIMIT (UINT64_C(1) << 47)

struct tls_traffic {
	uint8_t secret[TLS_MAX_HASH_SIZE];
	uint64_t sequence;
	uint64_t blocks; /* that this secret's key has protected */
};

struct tls_state {
	struct tls_traffic send, receive;
	uint32_t message_left; /* bytes of the body of a handshake message that spans records */
	uint16_t
		max_content; /* of a record that we send: TLS_MAX_CONTENT, or what the peer asked */
	uint8_t hash;	     /* an enum tls_hash */
	uint8_t message_header[4], message_header_length;
	bool is_client;
	bool peer_takes_updates; /* as far as is known */
	bool owes_update, awaits_update;
};

struct tls_cipher {
	EVP_CIPHER_CTX *context;
	uint8_t iv[TLS_NONCE_SIZE];
};

/* Keep it in undumped memory. One thread at a time may use it. */
struct tls_session {
	struct tls_state state;
	struct tls_cipher sealer, opener;

	/* Once either is set, nothing more is received. */
	const char *failure; /* the cause, for the log: a static string */
	bool peer_has_closed;

	uint8_t alert;	/* the one that tls_seal_alert() sends */
	bool is_silent; /* an alert has been sent or received, so no record may follow */
	uint32_t updates_received;
};

/* The start of a record whose end has not come, and the room for an opened record's content. */
struct tls_partial {
	uint32_t length; /* starts as 0 */
	uint8_t bytes[TLS_MAX_RECORD];
};

/* From a handshake's result, or an earlier session's `state`. Returns 0, -EINVAL or -ENOMEM. */
int tls_session_init(struct tls_session *session, const struct tls_state *state);

/* Wipes it. A zeroed session may be destroyed too. */
void tls_session_destroy(struct tls_session *session);

/*
 * Makes one record of the pieces, which total at most `state.max_content` bytes, after a KeyUpdate
 * if one is due. `output` has room for them and TLS_SEAL_OVERHEAD. Returns the bytes written, or 0
 * with `failure` set.
 */
size_t tls_seal(struct tls_session *session, const struct iovec *pieces, size_t count,
		uint8_t *output);

/*
 * The same in steps, for a record that does not lie in one place. The start, of at most
 * TLS_SEAL_OVERHEAD bytes, is followed by parts that total `length`, and by the trailer. A part may
 * be encrypted in place. After a failure, `is_silent` is set and they write zeros.
 */
size_t tls_seal_begin(struct tls_session *session, size_t length, uint8_t *start);
void tls_seal_part(struct tls_session *session, uint8_t *to, const uint8_t *from, size_t length);
void tls_seal_end(struct tls_session *session, uint8_t trailer[TLS_TRAILER_SIZE]);

/*
 * Writes the last record, of TLS_ALERT_SIZE bytes: the alert for `failure`, or else close_notify.
 * Returns 0 if none is to be sent.
 */
size_t tls_seal_alert(struct tls_session *session, uint8_t *output);

/*
 * Takes input up to the end of one record, and returns how much. `content` is the record's
 * application data, if it is complete, authentic and has any. That lies in `partial` until the next
 * call. Check tls_session_has_ended() after each call.
 */
size_t tls_receive(struct tls_session *session, struct tls_partial *partial, const uint8_t *input,
		   size_t length, struct iovec *content);

/* Fails the session for a reason of the caller's: a static string. */
void tls_session_refuse(struct tls_session *session, const char *cause);

static inline bool tls_session_has_ended(const struct tls_session *session)
{
	return session->failure || session->peer_has_closed;
}
