/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The TLS 1.3 handshake with a PSK and (EC)DHE, by OpenSSL: bytes in and bytes out, with no socket.
 * It has no certificates, tickets or early data. One thread at a time may use a handshake.
 *
 * Call tls_handshake_step() with what has arrived (a client starts with nothing), and after each
 * call send all of tls_handshake_output(), which after a failure is an alert.
 */
#pragma once

#include "nvme/tls/psk.h"
#include "nvme/tls/record.h"

#define TLS_MAX_IDENTITIES 4 /* of one ClientHello; further ones are ignored */

enum tls_handshake_status {
	TLS_HANDSHAKE_WANTS_INPUT,
	TLS_HANDSHAKE_WANTS_KEY, /* a server only: see tls_handshake_offers() */
	TLS_HANDSHAKE_DONE,
	TLS_HANDSHAKE_FAILED,
};

struct tls_handshake;

/* NULL if memory is short. `psk` is copied. */
struct tls_handshake *tls_handshake_new_client(const struct tls_psk *psk);
struct tls_handshake *tls_handshake_new_server(void);
void tls_handshake_free(struct tls_handshake *handshake);

/*
 * May take milliseconds. Sets `taken`, which is all of `length` while it wants input. What is left
 * when it is done belongs to the record layer.
 */
enum tls_handshake_status tls_handshake_step(struct tls_handshake *handshake, const void *input,
					     size_t length, size_t *taken);

/* What the last step has made. It is valid until the next. */
struct iovec tls_handshake_output(const struct tls_handshake *handshake);

/* After TLS_HANDSHAKE_WANTS_KEY: the identities that the client offers, and their number. */
size_t tls_handshake_offers(const struct tls_handshake *handshake,
			    const struct tls_identity **identities);

/* Copies the configured key for one of those offers. A step without one fails. */
void tls_handshake_set_key(struct tls_handshake *handshake, size_t offer,
			   const struct tls_key *key);

/* After TLS_HANDSHAKE_FAILED: the cause, for the log. */
const char *tls_handshake_failure(const struct tls_handshake *handshake);

/* The identity in use, or NULL before there is one. It is proved only once the handshake is done.
 */
const struct tls_identity *tls_handshake_identity(const struct tls_handshake *handshake);

/* After TLS_HANDSHAKE_DONE: what tls_session_init() needs. Use it once. */
const struct tls_state *tls_handshake_result(const struct tls_handshake *handshake);

/*
 * Makes OpenSSL, whose contexts hold keys, allocate from undumped memory. A program calls this
 * before any other use of OpenSSL, or it returns false. A library must not call it.
 */
bool tls_use_undumped_memory(void);
