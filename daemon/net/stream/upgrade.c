/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/upgrade.h"

#include "nvme/parcel/members.h"

/* The addresses are as Linux defines them. */
static const struct parcel_member endpoint_members[] = {
	PARCEL_BYTES("local", struct endpoints, local),
	PARCEL_BYTES("peer", struct endpoints, peer),
	{0},
};
PARCEL_OTHER_MEMBERS(struct endpoints, options);

static const struct parcel_member option_members[] = {
	PARCEL_NUMBER("ifindex", struct route_options, ifindex),
	PARCEL_NUMBER("mark", struct route_options, mark),
	PARCEL_NUMBER("priority", struct route_options, priority),
	PARCEL_NUMBER("tos", struct route_options, tos),
	{0},
};
PARCEL_OTHER_MEMBERS(struct route_options);

/* The socket is the same one, so its byte counts still hold. */
static const struct parcel_member stream_members[] = {
	PARCEL_NUMBER("saved_retransmits", struct stream, saved_retransmits),
	PARCEL_NUMBER("has_probed_mss", struct stream, has_probed_mss),
	PARCEL_NUMBER("received_to_pass_rules", struct stream, received_to_pass_rules),
	PARCEL_NUMBER("acknowledged_to_pass_rules", struct stream, acknowledged_to_pass_rules),
	PARCEL_NUMBER("rules_changed", struct stream, rules_changed),
	PARCEL_NUMBER("rtt_us", struct stream, rtt_us),
	PARCEL_NUMBER("congestion_window", struct stream, congestion_window),
	PARCEL_NUMBER("send_window", struct stream, send_window),
	PARCEL_NUMBER("receive_window", struct stream, receive_window),
	PARCEL_NUMBER("retransmits", struct stream, retransmits),
	{0},
};
PARCEL_OTHER_MEMBERS(struct stream, reader, events, sends, expects_bulk, before_sending, worker,
		     lifted, in_flight, phase, is_paused, resume_wanted, peer_has_closed, is_broken,
		     unread, counted_unread, service, linger, health_timer, health_due, timers,
		     socket, socket_events, peeks_until, socket_is_full, has_sent_fin, aborts,
		     zero_copy, sample, must_leave_engine, tap, endpoints, key, useful_segments,
		     hand_backs_for_timeouts, socket_reason);

static const struct parcel_member sample_members[] = {
	PARCEL_NUMBER("is_wanted", struct sent_sample, is_wanted),
	PARCEL_NUMBER("awaits_device", struct sent_sample, awaits_device),
	PARCEL_NUMBER("has_macs", struct sent_sample, has_macs),
	PARCEL_NUMBER("has_tos", struct sent_sample, has_tos),
	PARCEL_NUMBER("device", struct sent_sample, device),
	PARCEL_BYTES("next_hop_mac", struct sent_sample, next_hop_mac),
	PARCEL_BYTES("local_mac", struct sent_sample, local_mac),
	PARCEL_NUMBER("tos", struct sent_sample, tos),
	{0},
};
PARCEL_OTHER_MEMBERS(struct sent_sample);

/*
 * The kernel keeps the old daemon's pages for the sends that it has not reported, and nothing
 * writes to them any more. So the successor needs no records of those, only the next number.
 */
static const struct parcel_member zero_copy_members[] = {
	PARCEL_AT_MOST("zero_copy_state", struct zero_copy, state, ZERO_COPY_OFF),
	PARCEL_NUMBER("zero_copy_id", struct zero_copy, next_id),
	{0},
};
PARCEL_OTHER_MEMBERS(struct zero_copy, is_allowed, referenced, records);
PARCEL_FIXED_VALUE(ZERO_COPY_OFF, 3);

void send_queue_save(struct send_queue *sends, const char *name, struct parcel *parcel)
{
	uint8_t *room = parcel_put_room(parcel, name, sends->length);

	for (size_t done = 0; room && done < sends->length;) {
		const struct iovec piece = send_queue_peek(sends, done, sends->length - done);

		memcpy(room + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
}

void stream_save(struct stream *stream, struct parcel *parcel)
{
	const struct byte_queue *unread = &stream->unread;

	parcel_put_fd(parcel, "socket", stream->socket.fd);
	parcel_put_members(parcel, endpoint_members, &stream->endpoints);
	parcel_put_members(parcel, option_members, &stream->endpoints.options);
	parcel_put_members(parcel, stream_members, stream);
	parcel_put_struct(parcel, "sample", sample_members, &stream->sample);
	parcel_put_members(parcel, zero_copy_members, &stream->zero_copy);
	parcel_put_number(parcel, "may_zero_copy", zero_copy_is_still_allowed(&stream->zero_copy));
	parcel_put_bytes(parcel, "unread", unread->bytes ? unread->bytes + unread->start : NULL,
			 byte_queue_length(unread));
	send_queue_save(&stream->sends, "unsent", parcel);
	parcel_put_number(parcel, "output_end", send_queue_end(&stream->sends));
}

int stream_load_socket(struct parcel_node *saved, struct endpoints *endpoints)
{
	int fd = parcel_take_fd(saved, "socket");

	*endpoints = (struct endpoints){0};
	parcel_get_members(saved, endpoint_members, endpoints);
	parcel_get_members(saved, option_members, &endpoints->options);
	return fd;
}

bool stream_load(struct stream *stream, struct parcel_node *saved)
{
	size_t unread_size, unsent_size;

	parcel_get_members(saved, stream_members, stream);
	parcel_get_struct(saved, "sample", sample_members, &stream->sample);
	parcel_get_members(saved, zero_copy_members, &stream->zero_copy);
	stream->zero_copy.is_allowed = parcel_get_number(saved, "may_zero_copy");

	const void *unread = parcel_get_bytes(saved, "unread", &unread_size);
	const void *unsent = parcel_get_bytes(saved, "unsent", &unsent_size);

	stream->sends.released = parcel_get_number(saved, "output_end");
	stream->is_paused = unread_size;
	return (!unread_size || byte_queue_append(&stream->unread, unread, unread_size) == 0) &&
	       send_queue_prepend(&stream->sends, unsent, unsent_size) == 0;
}
