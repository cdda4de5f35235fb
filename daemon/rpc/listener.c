/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A connection is a stream of JSON texts, each a request or a batch, with or without white space
 * between them. Its calls run one at a time and in order, so a request may depend on the one
 * before.
 *
 * The control loop also answers Keep Alive. So a connection takes one step in each pass (it parses
 * one buffer or starts one call), and one that does not read its replies is no longer read.
 * Requests that a client sent before it left are still carried out.
 */
#include "daemon/rpc/listener.h"

#include "daemon/rpc/change_log.h"
#include "daemon/rpc/connection.h"
#include "daemon/rpc/feed.h"
#include "daemon/worker/heap_trim.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CONNECTIONS 128
#define MAX_BACKLOG (4 * MIB) /* of replies, beyond which no further call starts */
#define LARGE_TEXT (64 * KIB)
#define LAST_REPLIES_TIMEOUT (5 * SECOND) /* for the client that has asked for a stop */
#define ACCEPT_RETRY_DELAY (100 * MILLISECOND)

static void close_callers_file(struct rpc_caller *caller)
{
	if (caller->has_file)
		close(caller->file);
	caller->has_file = false;
}

static void free_connection(struct rpc_connection *connection)
{
	close_callers_file(&connection->caller);
	list_remove(&connection->in_listener);
	connection->listener->connection_count--;
	close(connection->watch.fd);
	reply_buffer_release(&connection->replies);
	rpc_reader_release(&connection->reader);
	byte_queue_free(&connection->unfinished);
	byte_queue_free(&connection->inherited);
	json_object_put(connection->held_request);
	free(connection);
}

static void leave_loop(struct rpc_connection *connection)
{
	loop_unwatch(connection->listener->loop, &connection->watch);
	loop_task_cancel(&connection->step);
	rpc_feed_abandon(&connection->caller);
}

static void schedule_step(struct rpc_connection *connection)
{
	loop_task_schedule(connection->listener->loop, &connection->step);
}

static void answer(struct rpc_connection *connection, json_object *id, json_object *result,
		   const struct error *failure)
{
	if (connection->in_batch) {
		reply_add_punctuation(&connection->replies,
				      connection->batch_has_reply ? "," : "[");
		connection->batch_has_reply = true;
	}
	reply_add(&connection->replies, id, result, failure);
	if (!connection->in_batch)
		reply_add_punctuation(&connection->replies, "\n");
}

void rpc_connection_call_done(void *context, json_object *result, const struct error *failure)
{
	struct rpc_connection *connection = context;

	if (connection->change)
		change_log_write(&connection->caller, connection->change, connection->change_params,
				 result, failure);
	json_object_put(connection->change_params);
	connection->change_params = NULL;
	connection->change = NULL;
	if (connection->wants_reply) {
		answer(connection, connection->id, result, failure);
	} else {
		if (failure)
			log_warning("an RPC notification failed: %s", failure->text);
		json_object_put(result);
		json_recover();
	}
	json_object_put(connection->id);
	connection->id = NULL;
	connection->calling = false;
	schedule_step(connection);
}

/* Returns false if `id` cannot be one. A null id is NULL. */
static bool copy_id(json_object *id, json_object **copy)
{
	switch (json_object_get_type(id)) {
	case json_type_null:
	case json_type_int:
	case json_type_string:
		*copy = json_object_get(id);
		return true;
	case json_type_double:
		/* json-c parses NaN and "1.", and would echo them, though they are not JSON. */
		if (!isfinite(json_object_get_double(id)))
			return false;
		*copy = json_object_new_double(json_object_get_double(id));
		return true;
	default:
		return false;
	}
}

/* A stop does not wait: it ends the upgrade. A second upgrade is refused. */
static bool must_wait(const struct rpc_listener *listener, json_object *request)
{
	const char *name = rpc_plain_string(json_get(request, "method"));

	if (listener->hold == RPC_HOLD_NOTHING || !name || strcmp(name, "nvmfx_stop") == 0 ||
	    strcmp(name, "spdk_kill_instance") == 0 || strcmp(name, "nvmfx_upgrade") == 0)
		return false;
	return change_log_covers(rpc_find_method(name)) || strcmp(name, "nvmfx_transaction") == 0;
}

static void start_request(struct rpc_connection *connection, json_object *request)
{
	struct rpc_listener *listener = connection->listener;

	if (must_wait(listener, request)) {
		connection->held_request = json_object_get(request);
		return;
	}

	const char *version = rpc_plain_string(json_get(request, "jsonrpc"));
	const char *method = rpc_plain_string(json_get(request, "method"));
	bool has_valid_id = copy_id(json_get(request, "id"), &connection->id);
	const char *problem = NULL;
	struct error error;

	if (!json_object_is_type(request, json_type_object))
		problem = "a request must be an object, and a batch an array of one or more";
	else if (!has_valid_id)
		problem = "id: must be a string, a number or null";
	else if (!version || strcmp(version, "2.0") != 0)
		problem = "jsonrpc: must be \"2.0\"";
	else if (!method)
		problem = "method: must be a string without NUL";
	connection->calling = true;
	connection->wants_reply = problem || json_object_object_get_ex(request, "id", NULL);
	if (problem) {
		error_set(&error, RPC_INVALID_REQUEST, "%s", problem);
		rpc_connection_call_done(connection, NULL, &error);
		return;
	}

	const struct rpc_method *found = rpc_find_method(method);

	if (change_log_covers(found)) {
		connection->change = found;
		connection->change_params = json_object_get(json_get(request, "params"));
	}
	listener->service->caller = &connection->caller;
	listener->start_call(listener->service, method,
			     json_object_get(json_get(request, "params")), rpc_connection_call_done,
			     connection);
	listener->service->caller = NULL;
	connection->has_asked_to_stop = listener->service->stop_requested;
}

static void end_batch(struct rpc_connection *connection)
{
	if (connection->batch_has_reply)
		reply_add_punctuation(&connection->replies, "]\n");
	rpc_reader_release(&connection->reader);
	connection->in_batch = connection->batch_has_reply = false;
}

/* Bad input hides where the next request starts, so the error is the connection's last reply. */
static void reject_input(struct rpc_connection *connection, const struct error *error)
{
	answer(connection, NULL, NULL, error);
	rpc_reader_release(&connection->reader);
	connection->input_ended = true;
}

static int keep_unfinished(struct rpc_connection *connection, struct error *error)
{
	size_t length = MIN(connection->input_end - connection->input_start,
			    connection->reader.message_size);

	if (byte_queue_append(&connection->unfinished,
			      connection->input + connection->input_end - length, length) == 0)
		return RPC_MESSAGE_UNFINISHED;
	return rpc_reader_lacks_memory(error);
}

static void parse_input(struct rpc_connection *connection)
{
	const char *bytes = connection->input + connection->input_start;
	json_object *request;
	struct error error;
	int message = rpc_reader_feed(&connection->reader, &bytes,
				      connection->input + connection->input_end, &request, &error);

	if (message == RPC_MESSAGE_UNFINISHED && connection->reader.message_size)
		message = keep_unfinished(connection, &error);
	if (message != RPC_MESSAGE_UNFINISHED)
		byte_queue_free(&connection->unfinished);
	/* It may have held a key. */
	explicit_bzero(connection->input + connection->input_start,
		       bytes - connection->input - connection->input_start);
	connection->input_start = bytes - connection->input;
	if (message < 0) {
		reject_input(connection, &error);
	} else if (message == RPC_MESSAGE_BATCH) {
		connection->in_batch = true;
	} else if (message == RPC_MESSAGE_REQUEST) {
		rpc_reader_release(&connection->reader);
		start_request(connection, request);
		json_object_put(request);
	}
}

static void start_next_of_batch(struct rpc_connection *connection)
{
	json_object *request = NULL;
	struct error error;

	if (rpc_reader_next(&connection->reader, &request, &error) < 0)
		answer(connection, NULL, NULL, &error);
	else
		start_request(connection, request);
	json_object_put(request);
}

static void start_held_request(struct rpc_connection *connection)
{
	json_object *request = connection->held_request;

	connection->held_request = NULL;
	start_request(connection, request);
	json_object_put(request);
}

/* There is room for just one descriptor, so the kernel drops any others. */
static ssize_t receive_with_file(struct rpc_connection *connection)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message = {.msg_iov = &(struct iovec){connection->input, RPC_READ_BUDGET},
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = CMSG_LEN(sizeof(int))};
	ssize_t length = recvmsg(connection->watch.fd, &message, MSG_CMSG_CLOEXEC);
	const struct cmsghdr *header = length < 0 ? NULL : CMSG_FIRSTHDR(&message);

	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS &&
	    header->cmsg_len == CMSG_LEN(sizeof(int))) {
		close_callers_file(&connection->caller);
		memcpy(&connection->caller.file, CMSG_DATA(header), sizeof(int));
		connection->caller.has_file = true;
	}
	return length;
}

static ssize_t receive(struct rpc_connection *connection)
{
	struct byte_queue *inherited = &connection->inherited;
	size_t length = MIN(byte_queue_length(inherited), RPC_READ_BUDGET);

	if (!length)
		return receive_with_file(connection);
	memcpy(connection->input, inherited->bytes + inherited->start, length);
	inherited->start += length;
	if (!byte_queue_length(inherited))
		byte_queue_free(inherited);
	return (ssize_t)length;
}

/* Returns false if there is nothing to read yet. */
static bool read_input(struct rpc_connection *connection)
{
	ssize_t length = receive(connection);
	struct error error;

	if (length < 0 && errno == EAGAIN)
		return false;
	if (length > 0) {
		connection->input_start = 0;
		connection->input_end = length;
	} else if (connection->reader.message_size) {
		error_set(&error, RPC_PARSE_ERROR, "the connection ended within a request");
		reject_input(connection, &error);
	} else {
		connection->input_ended = true;
	}
	return true;
}

/* Returns false if the connection waits for its client, or for an upgrade. */
static bool advance(struct rpc_connection *connection)
{
	if (connection->held_request && connection->listener->hold)
		return false;
	if (connection->held_request)
		start_held_request(connection);
	else if (connection->in_batch && rpc_reader_has_next(&connection->reader))
		start_next_of_batch(connection);
	else if (connection->in_batch)
		end_batch(connection);
	else if (connection->input_start < connection->input_end)
		parse_input(connection);
	else
		return read_input(connection);
	return true;
}

static void trim_after_large_text(struct rpc_connection *connection)
{
	struct rpc_listener *listener = connection->listener;

	if (MAX(connection->reader.message_size, connection->replies.length) >= LARGE_TEXT)
		heap_trim_soon(listener->loop, &listener->trim);
}

static void take_step(struct loop_task *task)
{
	struct rpc_connection *connection = container_of(task, struct rpc_connection, step);
	struct rpc_listener *listener = connection->listener;
	struct reply_buffer *replies = &connection->replies;

	if (listener->hold == RPC_HOLD_ALL)
		return;
	trim_after_large_text(connection);
	reply_flush(replies, connection->watch.fd);
	/* No more replies will come, so the client must not go on waiting for one. */
	if (replies->broken)
		shutdown(connection->watch.fd, SHUT_WR);
	if (connection->calling || listener->service->stop_requested)
		return;
	if (connection->input_ended) {
		if (!reply_backlog(replies)) {
			leave_loop(connection);
			free_connection(connection);
		}
	} else if (reply_backlog(replies) < MAX_BACKLOG && advance(connection)) {
		list_remove(&connection->in_listener);
		list_append(&listener->connections, &connection->in_listener);
		schedule_step(connection);
	}
}

static void connection_ready(struct loop_watch *watch, uint32_t events)
{
	(void)events;
	schedule_step(container_of(watch, struct rpc_connection, watch));
}

static struct rpc_caller identify_caller(int fd)
{
	struct ucred peer = {.uid = (uid_t)-1};
	socklen_t size = sizeof(peer);

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return (struct rpc_caller){.uid = peer.uid, .pid = peer.pid};
}

struct rpc_connection *rpc_connection_add(struct rpc_listener *listener, int fd)
{
	struct rpc_connection *connection = calloc(1, sizeof(*connection));
	int result = -ENOMEM;

	if (connection) {
		connection->watch = (struct loop_watch){.fd = fd, .ready = connection_ready};
		result = loop_watch(listener->loop, &connection->watch,
				    EPOLLIN | EPOLLOUT | EPOLLET);
	}
	if (result < 0) {
		free(connection);
		close(fd);
		errno = -result;
		return NULL;
	}
	connection->listener = listener;
	connection->caller = identify_caller(fd);
	loop_task_init(&connection->step, take_step);
	list_append(&listener->connections, &connection->in_listener);
	listener->connection_count++;
	return connection;
}

/* Stalled clients must not lock others out, so the quietest one gives way. */
static bool evict_quietest(struct rpc_listener *listener)
{
	list_for_each(struct rpc_connection, connection, &listener->connections, in_listener) {
		if (connection->calling || connection->held_request)
			continue;
		log_warning("more than %d RPC clients: dropped the one that was quiet longest",
			    MAX_CONNECTIONS);
		leave_loop(connection);
		free_connection(connection);
		return true;
	}
	return false;
}

static void refuse_client(int fd)
{
	struct reply_buffer replies = {0};
	struct error error;

	error_set(&error, -EBUSY, "%d clients have calls in progress; try again later",
		  MAX_CONNECTIONS);
	reply_add(&replies, NULL, NULL, &error);
	reply_add_punctuation(&replies, "\n");
	reply_flush(&replies, fd);
	reply_buffer_release(&replies);
	close(fd);
}

static void accept_client(struct loop_watch *watch, uint32_t events)
{
	struct rpc_listener *listener = container_of(watch, struct rpc_listener, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	(void)events;
	if (fd < 0) {
		if (errno == EAGAIN || errno == ECONNABORTED)
			return;
		/*
		 * Out of descriptors or memory. The socket stays readable, so stop watching it for
		 * a while.
		 */
		log_warning("cannot accept an RPC client: %s", strerror(errno));
		loop_rewatch(listener->loop, watch, 0);
		loop_timer_set(listener->loop, &listener->accept_retry,
			       listener->loop->now + ACCEPT_RETRY_DELAY);
	} else if (listener->connection_count < MAX_CONNECTIONS || evict_quietest(listener)) {
		if (!rpc_connection_add(listener, fd))
			log_warning("dropped an RPC client: %s", strerror(errno));
	} else {
		refuse_client(fd);
	}
}

static void resume_accepting(struct loop_timer *timer)
{
	struct rpc_listener *listener = container_of(timer, struct rpc_listener, accept_retry);

	loop_rewatch(listener->loop, &listener->watch, EPOLLIN);
}

void rpc_listener_hold(struct rpc_listener *listener, enum rpc_hold hold)
{
	listener->hold = hold;
	loop_timer_cancel(&listener->accept_retry);
	loop_rewatch(listener->loop, &listener->watch, hold == RPC_HOLD_ALL ? 0 : EPOLLIN);
	list_for_each(struct rpc_connection, connection, &listener->connections, in_listener)
		schedule_step(connection);
}

int rpc_listener_start(struct rpc_listener *listener, struct rpc_service *service,
		       rpc_start_t *start_call, int fd, struct error *error)
{
	*listener = (struct rpc_listener){
		.service = service,
		.start_call = start_call,
		.loop = server_loop(service->server),
		.watch = {.fd = fd, .ready = accept_client},
	};
	list_init(&listener->connections);
	loop_timer_init(&listener->accept_retry, resume_accepting);
	heap_trim_init(&listener->trim);

	int result = loop_watch(listener->loop, &listener->watch, EPOLLIN);

	if (result < 0)
		return error_set(error, result, "cannot watch the control socket: %s",
				 strerror(-result));
	return 0;
}

/* The reply to a stop may follow one that is larger than the socket's buffer. */
static void await_last_replies(struct rpc_connection *connection)
{
	struct pollfd socket = {.fd = connection->watch.fd, .events = POLLOUT};
	uint64_t deadline = clock_now() + LAST_REPLIES_TIMEOUT;

	while (reply_backlog(&connection->replies) && clock_now() < deadline &&
	       poll(&socket, 1, (int)(time_since(clock_now(), deadline) / MILLISECOND)) > 0)
		reply_flush(&connection->replies, socket.fd);
}

void rpc_listener_stop(struct rpc_listener *listener)
{
	loop_unwatch(listener->loop, &listener->watch);
	loop_timer_cancel(&listener->accept_retry);
	list_for_each(struct rpc_connection, connection, &listener->connections, in_listener)
		rpc_feed_abandon(&connection->caller);
	rpc_service_wait_for_calls(listener->service);
	list_for_each(struct rpc_connection, connection, &listener->connections, in_listener) {
		end_batch(connection);
		reply_flush(&connection->replies, connection->watch.fd);
		if (connection->has_asked_to_stop)
			await_last_replies(connection);
		leave_loop(connection);
	}
	loop_timer_cancel(&listener->trim);
}

void rpc_listener_report(struct rpc_listener *listener, const struct error *failure)
{
	if (!listener->connection_count)
		return;
	list_for_each(struct rpc_connection, connection, &listener->connections, in_listener) {
		answer(connection, NULL, NULL, failure);
		reply_flush(&connection->replies, connection->watch.fd);
	}
}

void rpc_listener_close(struct rpc_listener *listener)
{
	if (!listener->connection_count)
		return;
	list_for_each_safe(struct rpc_connection, connection, &listener->connections, in_listener)
		free_connection(connection);
}
