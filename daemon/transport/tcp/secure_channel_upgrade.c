/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A secure channel in a parcel. Both daemons then have the same nonces, so only the one that stays
 * may send: neither serves a connection between the save and the commit or the abort.
 */
#include "daemon/net/stream/upgrade.h"
#include "daemon/transport/tcp/secure_channel.h"
#include "nvme/parcel/members.h"
#include "nvme/support/undumped.h"

#include <errno.h>

PARCEL_OTHER_MEMBERS(struct secure_channel, session, answers, refused, updates_until, identity,
		     input);

static const struct parcel_member state_members[] = {
	PARCEL_NUMBER("message_left", struct tls_state, message_left),
	PARCEL_NUMBER("max_content", struct tls_state, max_content),
	PARCEL_BYTES("message_header", struct tls_state, message_header),
	PARCEL_NUMBER("message_header_length", struct tls_state, message_header_length),
	PARCEL_NUMBER("peer_takes_updates", struct tls_state, peer_takes_updates),
	PARCEL_NUMBER("owes_update", struct tls_state, owes_update),
	PARCEL_NUMBER("awaits_update", struct tls_state, awaits_update),
	{0},
};
PARCEL_OTHER_MEMBERS(struct tls_state, send, receive, hash, is_client);

static const struct parcel_member traffic_members[] = {
	PARCEL_BYTES("secret", struct tls_traffic, secret),
	PARCEL_NUMBER("sequence", struct tls_traffic, sequence),
	PARCEL_NUMBER("blocks", struct tls_traffic, blocks),
	{0},
};
PARCEL_OTHER_MEMBERS(struct tls_traffic);

void secure_channel_save(struct secure_channel *channel, struct parcel *parcel)
{
	const struct tls_state *state = &channel->session.state;
	char identity[TLS_IDENTITY_SIZE];

	parcel_put_text(parcel, "identity", tls_identity_format(&channel->identity, identity));
	parcel_put_members(parcel, state_members, state);
	parcel_put_struct(parcel, "send", traffic_members, &state->send);
	parcel_put_struct(parcel, "receive", traffic_members, &state->receive);
	parcel_put_bytes(parcel, "partial", channel->input.bytes, channel->input.length);
	parcel_put_bytes(parcel, "opened", channel->refused.iov_base, channel->refused.iov_len);
	send_queue_save(&channel->answers, "unsealed", parcel);
	undumped_scrub_thread();
}

static int open_as_saved(struct nvme_tcp_connection *connection, struct parcel_node *saved)
{
	const char *text = parcel_get_text(saved, "identity");
	struct tls_identity identity;

	/* With a secret or a sequence number missing, nonces would be used again. */
	if (!text || tls_identity_parse(&identity, text, strlen(text)) ||
	    !parcel_has(saved, "send") || !parcel_has(saved, "receive"))
		return -EBADMSG;

	struct tls_state state = {.hash = identity.hash};

	parcel_get_members(saved, state_members, &state);
	parcel_get_struct(saved, "send", traffic_members, &state.send);
	parcel_get_struct(saved, "receive", traffic_members, &state.receive);

	int result = secure_channel_open(connection, &state, &identity);

	explicit_bzero(&state, sizeof(state));
	return result;
}

int secure_channel_load(struct nvme_tcp_connection *connection, struct parcel_node *saved)
{
	int result = open_as_saved(connection, saved);

	if (result < 0)
		return result;

	struct secure_channel *channel = connection->tls;
	size_t partial_size = 0, opened_size = 0, unsealed_size = 0;
	const void *partial = parcel_get_bytes(saved, "partial", &partial_size);
	const void *opened = parcel_get_bytes(saved, "opened", &opened_size);
	const void *unsealed = parcel_get_bytes(saved, "unsealed", &unsealed_size);

	if ((partial_size && opened_size) || partial_size + opened_size >= TLS_MAX_RECORD)
		return -EBADMSG;
	if (partial_size + opened_size)
		memcpy(channel->input.bytes, partial_size ? partial : opened,
		       partial_size + opened_size);
	channel->input.length = partial_size;
	channel->refused = (struct iovec){channel->input.bytes, opened_size};
	return send_queue_prepend(&channel->answers, unsealed, unsealed_size);
}
