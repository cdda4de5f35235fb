/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes the clients along in an upgrade, wherever they are in a request, a batch or a reply. */
#include "daemon/rpc/connection.h"
#include "nvme/parcel/parcel.h"

#include <errno.h>
#include <string.h>

static const struct parcel_member members[] = {
	PARCEL_NUMBER("input_ended", struct rpc_connection, input_ended),
	PARCEL_NUMBER("replies_broken", struct rpc_connection, replies.broken),
	PARCEL_NUMBER("in_batch", struct rpc_connection, in_batch),
	PARCEL_NUMBER("batch_has_reply", struct rpc_connection, batch_has_reply),
	PARCEL_NUMBER("calling", struct rpc_connection, calling),
	PARCEL_NUMBER("wants_reply", struct rpc_connection, wants_reply),
	{0},
};

static void put_json(struct parcel *parcel, const char *name, json_object *value)
{
	if (value)
		parcel_put_text(parcel, name, json_serialize(value, JSON_C_TO_STRING_PLAIN));
}

static json_object *get_json(struct parcel_node *client, const char *name)
{
	const char *text = parcel_get_text(client, name);

	return text ? json_tokener_parse(text) ?: json_fail(NULL) : NULL;
}

static char *copy_queue(char *to, const struct byte_queue *queue)
{
	return queue->bytes ? mempcpy(to, queue->bytes + queue->start, byte_queue_length(queue))
			    : to;
}

static void put_input(const struct rpc_connection *connection, struct parcel *parcel)
{
	size_t unparsed = connection->input_end - connection->input_start;
	char *room = parcel_put_room(parcel, "input",
				     byte_queue_length(&connection->unfinished) + unparsed +
					     byte_queue_length(&connection->inherited));

	if (!room)
		return;
	room = copy_queue(room, &connection->unfinished);
	room = mempcpy(room, connection->input + connection->input_start, unparsed);
	copy_queue(room, &connection->inherited);
}

int rpc_listener_save(const struct rpc_listener *listener, struct parcel *parcel,
		      struct error *error)
{
	list_for_each(struct rpc_connection, connection, &listener->connections, in_listener) {
		const struct reply_buffer *replies = &connection->replies;
		const struct rpc_reader *reader = &connection->reader;

		parcel_begin(parcel, "client");
		parcel_put_fd(parcel, "socket", connection->watch.fd);
		parcel_put_members(parcel, members, connection);
		parcel_put_number(parcel, "had_feed",
				  connection->caller.feed || connection->caller.has_lost_feed);
		put_json(parcel, "id", connection->id);
		parcel_put_text(parcel, "method",
				connection->change ? connection->change->name : NULL);
		put_json(parcel, "held_request", connection->held_request);
		if (connection->in_batch)
			parcel_put_bytes(parcel, "batch", reader->batch + reader->next,
					 reader->length - reader->next);
		put_input(connection, parcel);
		if (reply_backlog(replies))
			parcel_put_bytes(parcel, "replies", replies->bytes + replies->sent,
					 reply_backlog(replies));
		parcel_end(parcel);
	}
	return json_has_failed() ? error_set(error, -ENOMEM, "out of memory") : 0;
}

static bool load_client(struct rpc_connection *connection, struct parcel_node *client)
{
	size_t batch_size, input_size, replies_size;

	parcel_get_members(client, members, connection);
	connection->caller.has_lost_feed = parcel_get_number(client, "had_feed");
	connection->id = get_json(client, "id");
	connection->change = rpc_find_method(parcel_get_text(client, "method") ?: "");
	connection->held_request = get_json(client, "held_request");

	const char *batch = parcel_get_bytes(client, "batch", &batch_size);
	const char *input = parcel_get_bytes(client, "input", &input_size);
	const char *replies = parcel_get_bytes(client, "replies", &replies_size);

	reply_add_bytes(&connection->replies, replies, replies_size);
	return !json_has_failed() && reply_backlog(&connection->replies) == replies_size &&
	       (!connection->in_batch ||
		rpc_reader_resume_batch(&connection->reader, batch, batch_size)) &&
	       (!input_size || byte_queue_append(&connection->inherited, input, input_size) == 0);
}

int rpc_listener_load(struct rpc_listener *listener, struct parcel_node *saved, struct error *error)
{
	parcel_for_each(client, saved, "client") {
		struct rpc_connection *connection =
			rpc_connection_add(listener, parcel_take_fd(&client, "socket"));

		if (!connection)
			return error_set(error, -errno, "cannot take an RPC client over: %m");
		if (!load_client(connection, &client))
			return error_set(error, -ENOMEM, "out of memory");
	}
	return 0;
}

void rpc_listener_answer_inherited(struct rpc_listener *listener, json_object *result)
{
	list_for_each(struct rpc_connection, connection, &listener->connections, in_listener)
		if (connection->calling)
			rpc_connection_call_done(connection, json_object_get(result), NULL);
	json_object_put(result);
}
