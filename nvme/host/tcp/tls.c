/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/host/tcp/tls.h"

#include "nvme/host/keys.h"
#include "nvme/support/undumped.h"
#include "nvme/tls/handshake.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define SEALED_RECORD_SIZE (TLS_MAX_CONTENT + TLS_SEAL_OVERHEAD)
#define RECORDS_PER_SEND 8
#define HANDSHAKE_READ_SIZE 4096

struct host_tls {
	struct tls_session session;
	size_t sealed, sent; /* of `output` */
	size_t initial_length, initial_taken;
	uint8_t initial[sizeof(struct pdu_initialize)];
	struct tls_partial partial;
	uint8_t output[RECORDS_PER_SEND * SEALED_RECORD_SIZE];
};

/* A target does not say which it takes. Linux's takes what its nvme-cli made, and SPDK's the third.
 */
static const struct {
	unsigned identity_version;
	enum tls_derivation derivation;
} variants[HOST_TLS_VARIANTS] = {
	{1, TLS_DERIVE_STANDARD},
	{1, TLS_DERIVE_COMPAT},
	{0, TLS_DERIVE_STANDARD},
	{0, TLS_DERIVE_COMPAT},
};

bool host_tls_has_output(const struct host_tcp_connection *connection)
{
	return connection->tls && connection->tls->sent < connection->tls->sealed;
}

bool host_tls_flush(struct host_tcp_connection *connection)
{
	struct host_tls *tls = connection->tls;

	if (!host_tls_has_output(connection))
		return true;

	ssize_t sent = send(connection->socket, tls->output + tls->sent, tls->sealed - tls->sent,
			    MSG_NOSIGNAL);

	if (sent < 0)
		return false;
	tls->sent += sent;
	errno = EAGAIN;
	return tls->sent == tls->sealed;
}

static void send_alert(struct host_tcp_connection *connection)
{
	struct host_tls *tls = connection->tls;

	if (connection->socket < 0 || host_tls_has_output(connection))
		return;
	tls->sent = 0;
	tls->sealed = tls_seal_alert(&tls->session, tls->output);
	host_tls_flush(connection);
}

static void fail_session(struct host_tcp_connection *connection)
{
	if (!connection->tls->session.failure) {
		host_tcp_fail(connection, 0);
		return;
	}
	error_set(&connection->queue.failure, -ECONNABORTED, "connection lost: TLS: %s",
		  connection->tls->session.failure);
	send_alert(connection);
}

/* Moves up to `limit` bytes from the front of `rest` to `pieces`, and returns how many pieces. */
static size_t take_pieces(struct iovec **rest, const struct iovec *end, size_t limit,
			  struct iovec *pieces)
{
	size_t count = 0;

	while (limit && *rest < end) {
		struct iovec *vector = *rest;
		size_t length = MIN(vector->iov_len, limit);

		pieces[count++] = (struct iovec){vector->iov_base, length};
		*vector = (struct iovec){(uint8_t *)vector->iov_base + length,
					 vector->iov_len - length};
		*rest += !vector->iov_len;
		limit -= length;
	}
	return count;
}

ssize_t host_tls_send(struct host_tcp_connection *connection, const struct iovec *vectors,
		      size_t count)
{
	struct iovec unsealed[HOST_TCP_BATCH_VECTORS], pieces[HOST_TCP_BATCH_VECTORS];
	struct iovec *rest = unsealed;
	struct host_tls *tls = connection->tls;
	size_t taken = 0;

	if (!host_tls_flush(connection))
		return -1;
	memcpy(unsealed, vectors, count * sizeof(*vectors));
	tls->sealed = tls->sent = 0;
	while (rest < unsealed + count && tls->sealed + SEALED_RECORD_SIZE <= sizeof(tls->output)) {
		size_t piece_count = take_pieces(&rest, unsealed + count,
						 tls->session.state.max_content, pieces);
		size_t size =
			tls_seal(&tls->session, pieces, piece_count, tls->output + tls->sealed);

		if (!size) {
			errno = EPROTO;
			return -1;
		}
		tls->sealed += size;
		for (size_t i = 0; i < piece_count; i++)
			taken += pieces[i].iov_len;
	}
	/* An error shows again at the next flush. */
	host_tls_flush(connection);
	return (ssize_t)taken;
}

bool host_tls_next_content(struct host_tcp_connection *connection, struct iovec *input,
			   struct iovec *content)
{
	struct host_tls *tls = connection->tls;

	*content = (struct iovec){0};
	while (input->iov_len && !content->iov_len) {
		size_t taken = tls_receive(&tls->session, &tls->partial, input->iov_base,
					   input->iov_len, content);

		if (tls_session_has_ended(&tls->session)) {
			fail_session(connection);
			return false;
		}
		*input = (struct iovec){(uint8_t *)input->iov_base + taken, input->iov_len - taken};
	}
	return content->iov_len;
}

/* Until the first command, a target has only its ICResp to send. */
static bool take_initial(struct host_tcp_connection *connection, struct iovec input)
{
	struct host_tls *tls = connection->tls;
	struct iovec content;

	while (host_tls_next_content(connection, &input, &content)) {
		if (content.iov_len > sizeof(tls->initial) - tls->initial_length) {
			error_set(&connection->queue.failure, -EPROTO,
				  "the target sent more than an ICResp; see its log");
			break;
		}
		memcpy(tls->initial + tls->initial_length, content.iov_base, content.iov_len);
		tls->initial_length += content.iov_len;
	}
	return !connection->queue.failure.code;
}

bool host_tls_receive_initial(struct host_tcp_connection *connection, uint8_t *bytes, size_t length,
			      const struct host_connector *connector)
{
	struct host_tls *tls = connection->tls;
	uint8_t input[HANDSHAKE_READ_SIZE];

	while (tls->initial_length - tls->initial_taken < length) {
		size_t received =
			host_tcp_receive_some(connection, input, sizeof(input), connector);

		if (!received || !take_initial(connection, (struct iovec){input, received}))
			return false;
	}
	memcpy(bytes, tls->initial + tls->initial_taken, length);
	tls->initial_taken += length;
	return true;
}

static bool start_session(struct host_tcp_connection *connection, const struct tls_state *state,
			  struct iovec early_input)
{
	connection->tls = undumped_zalloc(sizeof(*connection->tls));
	if (connection->tls && !tls_session_init(&connection->tls->session, state))
		return take_initial(connection, early_input);
	undumped_free(connection->tls);
	connection->tls = NULL;
	host_tcp_fail(connection, ENOMEM);
	return false;
}

static bool fail_as_rejected(struct host_tcp_connection *connection, const char *cause)
{
	error_set(&connection->queue.failure, -EKEYREJECTED,
		  "%s; check that the target takes TLS there, and has this key for this hostnqn "
		  "and subnqn",
		  cause);
	return false;
}

static bool shake_hands(struct host_tcp_connection *connection, struct tls_handshake *handshake,
			const struct host_connector *connector)
{
	uint8_t input[HANDSHAKE_READ_SIZE];

	for (size_t length = 0, taken;;) {
		enum tls_handshake_status status =
			tls_handshake_step(handshake, input, length, &taken);
		struct iovec output = tls_handshake_output(handshake);

		/* A flight fits the empty send buffer, and the next read shows a failure to send.
		 */
		if (output.iov_len)
			send(connection->socket, output.iov_base, output.iov_len, MSG_NOSIGNAL);
		if (status == TLS_HANDSHAKE_DONE)
			return start_session(connection, tls_handshake_result(handshake),
					     (struct iovec){input + taken, length - taken});
		if (status != TLS_HANDSHAKE_WANTS_INPUT)
			return fail_as_rejected(connection, tls_handshake_failure(handshake));
		length = host_tcp_receive_some(connection, input, sizeof(input), connector);
		if (!length)
			return connection->queue.failure.code == -ECONNRESET &&
			       fail_as_rejected(connection, "the target closed the connection");
	}
}

bool host_tls_connect(struct host_tcp_connection *connection,
		      const struct host_connector *connector, unsigned variant)
{
	struct error *failure = &connection->queue.failure;
	struct tls_handshake *handshake = NULL;
	struct tls_psk psk;

	if (!tls_psk_derive(&psk, &connector->keys->tls, connector->address->hostnqn,
			    connector->address->subnqn, variants[variant].identity_version,
			    variants[variant].derivation, failure) &&
	    !(handshake = tls_handshake_new_client(&psk)))
		host_tcp_fail(connection, ENOMEM);
	explicit_bzero(&psk, sizeof(psk));

	bool is_secured = handshake && shake_hands(connection, handshake, connector);

	if (handshake)
		tls_handshake_free(handshake);
	undumped_scrub_thread();
	if (!is_secured)
		error_prefix(failure, "TLS handshake");
	return is_secured;
}

void host_tls_close(struct host_tcp_connection *connection)
{
	if (!connection->tls)
		return;
	send_alert(connection);
	tls_session_destroy(&connection->tls->session);
	undumped_free(connection->tls);
	connection->tls = NULL;
}
