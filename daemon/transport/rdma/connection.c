/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A connection's start and end. Their steps alternate between its own thread, which has the
 * buffers, and the control thread, which has the verbs objects. The steps of the end are:
 *
 *   own      stop the queue, and give the last responses time to leave
 *   control  disconnect, and wait until the device takes no more shared receives for it
 *   own      collect its last completions, which hold such receives
 *   control  destroy the queue pair; until then the device may still use the buffers
 *   own      free the buffers
 *   control  free the rest, and the connection itself once its queue has drained
 */
#include "daemon/transport/rdma/connection.h"

#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STALL_BEFORE_EVICTION (3 * SECOND)
#define STALL_CHECK_SLACK (500 * MILLISECOND)
#define LAST_RECEIVE_TIMEOUT (500 * MILLISECOND) /* not every device reports it */

#define FROM(pointer, member) container_of(pointer, struct rdma_connection, member)

/* The end, from its last step to its first. */

static void report_finished(struct message *message)
{
	FROM(message, finished)->events->finished(FROM(message, finished));
}

static void free_the_rest(struct message *message)
{
	struct rdma_connection *connection = FROM(message, step);

	rdma_queue_pair_release_rest(connection);
	rdma_destroy_id(connection->id);
	list_remove(&connection->in_device);
	rdma_device_close_if_gone(connection->device);
}

static void free_buffers(struct message *message)
{
	struct rdma_connection *connection = FROM(message, step);

	rdma_requests_free_all(connection, &connection->posted);
	rdma_receives_empty(&connection->own_receives, &connection->buffers.user);
	if (connection->is_last_of_poller)
		rdma_poller_stop(connection->poller, &connection->buffers.user);
	connection->phase = RDMA_CLOSED;
	worker_post(connection->control, message, free_the_rest);
	rdma_connection_schedule_work(connection);
}

static void destroy_queue_pair(struct message *message)
{
	struct rdma_connection *connection = FROM(message, step);

	rdma_queue_pair_destroy(connection);
	worker_post(connection->worker, message, free_buffers);
}

static void collect_completions(struct message *message)
{
	struct rdma_connection *connection = FROM(message, step);

	rdma_poller_remove(connection->poller, connection);
	worker_post(connection->control, message, destroy_queue_pair);
}

static void stop_waiting_for_last_receive(struct loop_timer *timer)
{
	struct rdma_connection *connection = FROM(timer, last_receive_wait);

	loop_timer_cancel(timer);
	worker_post(connection->worker, &connection->step, collect_completions);
}

void rdma_connection_note_last_receive(struct rdma_connection *connection)
{
	connection->has_had_last_receive = true;
	if (connection->last_receive_wait.deadline != NEVER)
		stop_waiting_for_last_receive(&connection->last_receive_wait);
}

static void disconnect(struct message *message)
{
	struct rdma_connection *connection = FROM(message, step);
	struct loop *loop = &connection->control->loop;

	connection->is_broken = true;
	rdma_queue_pair_halt(connection);
	if (connection->shares_receives && !connection->has_had_last_receive &&
	    !connection->device->is_gone)
		loop_timer_set(loop, &connection->last_receive_wait,
			       loop->now + LAST_RECEIVE_TIMEOUT);
	else
		stop_waiting_for_last_receive(&connection->last_receive_wait);
}

static void stop_lingering(struct loop_timer *timer)
{
	struct rdma_connection *connection = FROM(timer, linger);

	connection->phase = RDMA_CLOSING;
	loop_timer_cancel(timer);
	loop_task_cancel(&connection->send);
	rdma_requests_free_all(connection, &connection->to_respond);
	worker_post(connection->control, &connection->step, disconnect);
}

static void report_ended(struct message *message)
{
	struct rdma_connection *connection = FROM(message, ended);

	if (!connection->owns_queue)
		target_queue_stop(&connection->queue);
	connection->events->ended(connection);
}

static void end(struct rdma_connection *connection, uint64_t linger)
{
	struct loop *loop = &connection->worker->loop;

	if (connection->phase < RDMA_LINGERING) {
		connection->phase = RDMA_LINGERING;
		loop_timer_cancel(&connection->stall);
		rdma_requests_abandon(connection);
		if (connection->owns_queue)
			target_queue_stop(&connection->queue);
		/* Before the disconnect, so that the queue id is free when the host sees it. */
		worker_post(connection->control, &connection->ended, report_ended);
		rdma_connection_schedule_work(connection);
	}
	if (connection->phase != RDMA_LINGERING)
		return;
	if (linger)
		loop_timer_set(loop, &connection->linger,
			       MIN(connection->linger.deadline, loop->now + linger));
	else
		stop_lingering(&connection->linger);
}

/* The causes of an end. */

void rdma_connection_abort(struct rdma_connection *connection, const char *cause)
{
	if (connection->phase < RDMA_LINGERING)
		log_warning_by_cause(cause, "%s: closing the RDMA connection: %s", connection->peer,
				     cause);
	end(connection, 0);
}

static const char *explain(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return "the host refused a key, address or length that it had given";
	case IBV_WC_LOC_LEN_ERR:
		return "a capsule is longer than in_capsule_data_size allows";
	case IBV_WC_RETRY_EXC_ERR:
		return "the host does not answer";
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return "the host has no room for a response";
	default:
		return ibv_wc_status_str(status);
	}
}

void rdma_connection_fail(struct rdma_connection *connection, enum ibv_wc_status status)
{
	if (status == IBV_WC_WR_FLUSH_ERR)
		end(connection, 0);
	else
		rdma_connection_abort(connection, explain(status));
}

void rdma_connection_break(struct rdma_connection *connection, const char *cause)
{
	if (connection->is_broken)
		return;
	if (cause)
		log_warning_by_cause(cause, "%s: closing the RDMA connection: %s", connection->peer,
				     cause);
	connection->is_broken = true;
	connection->events->disconnect(connection);
}

static void handle_event(struct cm_handler *handler, const struct rdma_cm_event *event)
{
	struct rdma_connection *connection = FROM(handler, cm_handler);

	if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		return;
	log_debug("%s: %s", connection->peer, rdma_event_str(event->event));
	rdma_connection_break(connection, event->event == RDMA_CM_EVENT_ADDR_CHANGE
						  ? "its local address has moved to another device"
						  : NULL);
}

static void report_control_op_done(struct message *message)
{
	FROM(message, control_op)->events->control_op_done(FROM(message, control_op));
}

static void handle_close(struct message *message)
{
	struct rdma_connection *connection = FROM(message, control_op);

	end(connection, connection->close_linger);
	worker_post(connection->control, message, report_control_op_done);
}

void rdma_connection_post_close(struct rdma_connection *connection, uint64_t linger)
{
	connection->close_linger = connection->is_broken ? 0 : linger;
	worker_post(connection->worker, &connection->control_op, handle_close);
}

static bool host_has_stalled(const struct rdma_connection *connection, uint64_t heard_until)
{
	return !list_is_empty(&connection->posted) &&
	       heard_until >= connection->progressed_at + STALL_BEFORE_EVICTION;
}

/* The device may still use a posted buffer, so only closing the connection frees it. */
static void reclaim_buffers(struct buffer_user *user, bool may_use_heap, bool others_starve)
{
	(void)may_use_heap;
	if (others_starve &&
	    host_has_stalled(FROM(user, buffers.user), user->worker->buffers.pauses.heard_until))
		rdma_connection_abort(FROM(user, buffers.user),
				      "the host has stalled, and holds buffers that others need");
}

static void check_for_stall(struct loop_timer *timer)
{
	struct rdma_connection *connection = FROM(timer, stall);
	uint64_t now = connection->worker->loop.now;

	if (!connection->backlog_length)
		return;

	/* After a pause of our own, the host's completions may be unread. */
	bool is_on_time = now < connection->stall_check_due + STALL_CHECK_SLACK;

	if (is_on_time && host_has_stalled(connection, now))
		rdma_connection_abort(connection,
				      "the host has stalled, and holds receives that others need");
	else if (is_on_time && buffer_waiter_is_waiting(&connection->buffers.input) &&
		 now - connection->backlog_moved_at >= STALL_BEFORE_EVICTION)
		rdma_connection_abort(
			connection,
			"its writes get no buffers, and hold receives that others need");
	else
		rdma_connection_watch_for_stall(connection);
}

void rdma_connection_watch_for_stall(struct rdma_connection *connection)
{
	struct loop *loop = &connection->worker->loop;

	if (!connection->shares_receives || connection->stall.deadline != NEVER)
		return;
	connection->stall_check_due = loop->now + STALL_BEFORE_EVICTION;
	loop_timer_set(loop, &connection->stall, connection->stall_check_due);
}

/* Events of the target. */

static void note_drained(struct message *message)
{
	FROM(message, drained)->is_drained = true;
	rdma_connection_schedule_work(FROM(message, drained));
}

/* Posts a message, since a queue that was never ready drains on the control thread. */
static void queue_drained(struct target_queue *queue)
{
	worker_post(FROM(queue, queue)->worker, &FROM(queue, queue)->drained, note_drained);
}

static void queue_disconnect(struct target_queue *queue)
{
	FROM(queue, queue)->events->disconnect(FROM(queue, queue));
}

/* The start. */

static void accept_host(struct message *message)
{
	struct rdma_connection *connection = FROM(message, startable);
	int result = connection->is_broken ? 0 : rdma_queue_pair_accept(connection);

	if (result < 0) {
		log_warning("%s: cannot accept an RDMA connection: %s", connection->peer,
			    strerror(-result));
		rdma_connection_break(connection, NULL);
	}
}

void rdma_connection_retry(struct rdma_connection *connection)
{
	if (connection->phase == RDMA_SERVING)
		rdma_requests_retry(connection);
	if (connection->phase != RDMA_STARTING ||
	    !rdma_receives_fill(connection->receives, &connection->buffers.input))
		return;
	connection->phase = RDMA_SERVING;
	worker_post(connection->control, &connection->startable, accept_host);
}

static void do_work(struct loop_task *task)
{
	struct rdma_connection *connection = FROM(task, work);

	if (connection->phase == RDMA_LINGERING && list_is_empty(&connection->posted) &&
	    list_is_empty(&connection->to_respond)) {
		stop_lingering(&connection->linger);
	} else if (connection->phase == RDMA_CLOSED && connection->is_drained &&
		   !connection->executing) {
		connection->phase = RDMA_FINISHED;
		buffer_user_leave(&connection->buffers.user);
		worker_post(connection->control, &connection->finished, report_finished);
	} else {
		rdma_connection_retry(connection);
	}
}

static void arrive(struct message *message)
{
	struct rdma_connection *connection = FROM(message, step);

	buffer_user_join(&connection->buffers.user, connection->worker);
	if (rdma_poller_add(connection->poller, connection) < 0)
		rdma_connection_abort(connection, "epoll has no room for its completion channel");
	rdma_connection_retry(connection);
}

void rdma_connection_init(struct rdma_connection *connection, struct target *target,
			  const struct rdma_incoming *incoming)
{
	static const struct target_transport_ops transport_ops = {
		rdma_request_complete, queue_drained, queue_disconnect, NULL, rdma_request_repeat};
	struct rdma_transport *transport = incoming->device->transport;
	struct endpoints *endpoints = &connection->endpoints;
	struct target_address peer;

	connection->control = transport->control;
	connection->device = incoming->device;
	connection->id = incoming->id;
	connection->qid = incoming->qid;
	connection->depth = incoming->depth;
	connection->read_depth = incoming->read_depth;
	snprintf(connection->device_name, sizeof(connection->device_name), "%s",
		 rdma_device_name(incoming->device));
	memcpy(&endpoints->local, rdma_get_local_addr(incoming->id), sizeof(endpoints->local));
	memcpy(&endpoints->peer, rdma_get_peer_addr(incoming->id), sizeof(endpoints->peer));
	address_from_socket(&peer, &endpoints->peer);
	address_format(&peer, connection->peer);

	connection->cm_handler.handle = handle_event;
	connection->buffers.user.reclaim = reclaim_buffers;
	loop_task_init(&connection->work, do_work);
	loop_timer_init(&connection->stall, check_for_stall);
	loop_timer_init(&connection->linger, stop_lingering);
	loop_timer_init(&connection->last_receive_wait, stop_waiting_for_last_receive);
	rdma_sends_init(connection);

	connection->queue.ops = &transport_ops;
	connection->queue.limits = &transport->options.limits;
	connection->queue.listen_address = *incoming->listen_address;
	address_from_socket(&connection->queue.local_address, &endpoints->local);
	connection->queue.local_address.transport = NVMF_TRTYPE_RDMA;
	address_from_socket(&connection->queue.peer_address, &endpoints->peer);
	target_queue_init(&connection->queue, target);
}

int rdma_connection_start(struct rdma_connection *connection, struct worker *worker,
			  struct error *error)
{
	connection->worker = worker;
	connection->counters = &connection->device->counters[worker->index];
	if (rdma_requests_init(connection) < 0)
		return error_set(error, -ENOMEM, "out of memory");
	if (rdma_queue_pair_create(connection, error) < 0) {
		rdma_queue_pair_destroy(connection);
		rdma_queue_pair_release_rest(connection);
		return error->code;
	}
	connection->id->context = &connection->cm_handler;
	list_append(&connection->device->connections, &connection->in_device);
	worker_post(worker, &connection->step, arrive);
	return 0;
}

void rdma_connection_destroy(struct rdma_connection *connection)
{
	target_queue_release(&connection->queue);
	free(connection->requests);
}
