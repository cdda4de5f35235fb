/* SPDX-License-Identifier: BSD-3-Clause */
/* A stream on the TCP engine, between AF_XDP and a transmitter. */
#include "daemon/net/stream/socket_congestion.h"
#include "daemon/net/stream/stream_paths.h"
#include "daemon/net/stream/tap.h"
#include "daemon/net/stream/tcp_repair.h"
#include "daemon/net/xdp/late_frames.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/mman.h>

#define FROZEN_SOCKET_LIFETIME (50 * MILLISECOND)
#define TRANSMIT_SPIN_TIME (5 * MILLISECOND)
#define BUFFER_TRIM_PERIOD (10 * SECOND)

/* After this many timeouts the kernel takes over: it may know a new path MTU or neighbour. */
#define TIMEOUTS_BEFORE_HAND_BACK 3

static void note_paused_input(struct lifted *lifted)
{
	const struct tcp_receiver *receiver = &lifted->engine.receiver;
	uint32_t reach = MIN(receiver->next - receiver->buffer_origin, lifted->buffer_size);

	if (receiver->held)
		lifted->touched = MAX(lifted->touched, reach);
	lifted->has_dropped_input |= lifted->stream->reader.drops_refused;
	stream_count_unread(lifted->stream);
}

static ALWAYS_INLINE void take_segment(struct lifted *lifted, const struct segment *segment,
				       bool may_drop)
{
	struct stream *stream = lifted->stream;

	if (unlikely(lifted->is_cut_off))
		return;
	stream->reader.drops_refused = may_drop;
	counter_add(&stream->useful_segments,
		    tcp_engine_input(&lifted->engine, segment, &stream->reader,
				     stream->worker->loop.now));
	if (unlikely(lifted->engine.receiver.is_paused) && segment->payload_length)
		note_paused_input(lifted);
	stream_send_soon(stream);

	uint32_t acknowledged = tcp_engine_take_acknowledged(&lifted->engine);

	if (!acknowledged)
		return;
	lifted->queued -= acknowledged;
	stream->in_flight -= MIN(acknowledged, stream->in_flight);
	send_queue_release(&stream->sends, acknowledged);
	stream->events->sent(stream);
}

static void receive_segment(struct flow_slot *slot, const struct segment *segment)
{
	struct lifted *lifted = container_of(slot, struct lifted, slot);

	if (unlikely(lifted->stream->tap))
		stream_tap_input(lifted->stream, segment);
	take_segment(lifted, segment, !stream_may_keep_input(lifted->stream));
}

/* The peer will not resend what the frozen socket acknowledged, so replay it to the engine. */
static void replay_late_bytes(struct lifted *lifted, const struct byte_queue *late)
{
	const struct iovec chunk = {late->bytes, late->end};
	struct tcp_saved_state now;

	tcp_engine_export(&lifted->engine, &now, lifted->stream->worker->loop.now);
	take_segment(
		lifted,
		&(struct segment){
			.header = {.seq = lifted->frozen_receive_next,
				   .ack = now.send_unacknowledged,
				   .window = MIN(now.send_window >> now.send_scale, UINT16_MAX),
				   .flags = TH_ACK},
			.payload_length = late->end,
			.chunks = &chunk,
			.checksum_unfinished = true,
		},
		false);
}

/* The kernel may let go of the pages of a parked socket's last sends only later. */
static void take_zero_copy_reports(struct lifted *lifted)
{
	struct stream *stream = lifted->stream;
	struct loop *loop = &stream->worker->loop;

	while (zero_copy_take_report(&stream->zero_copy, stream->worker, lifted->parked_fd, NULL))
		continue;
	if (zero_copy_is_pending(&stream->zero_copy))
		loop_timer_set(loop, &lifted->cleanup_timer, loop->now + FROZEN_SOCKET_LIFETIME);
}

void engine_stream_close_frozen(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;
	struct byte_queue late = {0};

	if (lifted->frozen_fd < 0)
		return;
	tcp_repair_read_late_bytes(lifted->frozen_fd, &late);
	if (lifted->engine.sender.has_ecn) {
		lifted->parked_fd = lifted->frozen_fd;
		socket_congestion_park(lifted->parked_fd);
		take_zero_copy_reports(lifted);
	} else {
		zero_copy_close(&stream->zero_copy, stream->worker, lifted->frozen_fd, true);
	}
	lifted->frozen_fd = -1;
	if (late.end && tcp_engine_can_export(&lifted->engine))
		replay_late_bytes(lifted, &late);
	byte_queue_free(&late);
}

/* Only a flow that has used its buffer has a timer for it, so an idle one never wakes a worker. */
static void schedule_trim(struct lifted *lifted)
{
	struct loop *loop = &lifted->stream->worker->loop;

	if (unlikely(lifted->engine.receiver.has_touched_buffer) &&
	    lifted->cleanup_timer.deadline == NEVER)
		loop_timer_set(loop, &lifted->cleanup_timer, loop->now + BUFFER_TRIM_PERIOD);
}

void engine_stream_trim(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;

	if (!tcp_engine_buffer_is_empty(&lifted->engine))
		return;
	madvise(lifted->buffer, lifted->buffer_size, MADV_DONTNEED);
	lifted->engine.receiver.has_touched_buffer = false;
	lifted->touched = 0;
	stream_count_unread(stream);
}

static void clean_up(struct loop_timer *timer)
{
	struct lifted *lifted = container_of(timer, struct lifted, cleanup_timer);

	if (lifted->frozen_fd >= 0)
		engine_stream_close_frozen(lifted->stream);
	else if (zero_copy_is_pending(&lifted->stream->zero_copy))
		take_zero_copy_reports(lifted);
	else
		engine_stream_trim(lifted->stream);
	schedule_trim(lifted);
}

static void run_engine_timers(struct loop_timer *timer)
{
	stream_send_soon(container_of(timer, struct lifted, engine_timer)->stream);
}

void engine_stream_attach(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;
	struct worker *worker = stream->worker;

	lifted->stream = stream;
	lifted->slot = (struct flow_slot){.key = stream->key, .deliver = receive_segment};
	lifted->outbound.engine = &lifted->engine;
	lifted->outbound.payload = &stream->sends;
	lifted->engine.counters = &worker->counters.tcp;
	list_init(&lifted->in_senders);
	late_frames_forget(worker->xdp, &stream->key);
	flow_table_add(&worker->xdp->flows, &lifted->slot);
	loop_timer_init(&lifted->engine_timer, run_engine_timers);
	loop_timer_init(&lifted->cleanup_timer, clean_up);
	loop_timer_set(&worker->loop, &lifted->cleanup_timer,
		       worker->loop.now + FROZEN_SOCKET_LIFETIME);
}

void engine_stream_detach(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;

	list_remove(&lifted->slot.in_bucket);
	list_remove(&lifted->in_senders);
	loop_timer_cancel(&lifted->engine_timer);
	loop_timer_cancel(&lifted->cleanup_timer);
}

void engine_stream_destroy(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;
	int fd = lifted->frozen_fd >= 0 ? lifted->frozen_fd : lifted->parked_fd;

	engine_stream_detach(stream);
	if (fd >= 0)
		zero_copy_close(&stream->zero_copy, stream->worker, fd, true);
	munmap(lifted->buffer, lifted->buffer_size);
	free(lifted);
	stream->lifted = NULL;
	stream->in_flight = 0;
	stream_count_unread(stream);
}

/* For a flow that cannot send. Its engine must still run, to notice its timeouts. */
static void drop_output(struct lifted *lifted, struct worker *worker)
{
	struct tcp_output output;

	while (tcp_engine_output(&lifted->engine, FRAME_MAX_SUPER_PAYLOAD, worker->loop.now,
				 &output))
		counter_add(&worker->counters.xdp_tx_dropped, 1);
}

static struct transmitter *transmitter_of(const struct stream *stream)
{
	return stream->worker->xdp->transmitters[stream->lifted->interface_index];
}

/* transmitter_flush() must follow before anything else runs. */
static void transmit(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;
	struct worker *worker = stream->worker;
	struct transmitter *transmitter = transmitter_of(stream);

	lifted->outbound.observe = unlikely(stream->tap) ? stream_tap_output : NULL;
	lifted->is_all_sent = true;
	if (likely(transmitter && !lifted->is_cut_off))
		lifted->is_all_sent =
			transmitter->send(transmitter, &lifted->outbound, worker->loop.now);
	else
		drop_output(lifted, worker);
}

void engine_stream_abort(struct stream *stream)
{
	tcp_engine_abort(&stream->lifted->engine);
	transmit(stream);
	transmitter_flush(transmitter_of(stream));
}

/* True only once per timeout, because a failed hand-back may reschedule the stream at once. */
static bool is_due_for_hand_back(struct lifted *lifted)
{
	uint32_t earlier = lifted->timeouts_seen;

	lifted->timeouts_seen = tcp_engine_health(&lifted->engine).consecutive_timeouts;
	return lifted->timeouts_seen >= TIMEOUTS_BEFORE_HAND_BACK &&
	       lifted->timeouts_seen != earlier;
}

/* Returns true when the connection has closed gracefully. */
static bool follow_state(struct stream *stream)
{
	switch (tcp_engine_state(&stream->lifted->engine)) {
	case TCP_STATE_OPEN:
		/* If this fails, the peer's retransmission brings the next attempt. */
		if (unlikely(stream->lifted->has_dropped_input)) {
			stream->lifted->has_dropped_input = false;
			stream_hand_back(stream, INPUT_WAITS);
		} else if (unlikely(is_due_for_hand_back(stream->lifted)) &&
			   stream->phase == STREAM_OPEN &&
			   !stream_hand_back(stream, "it met repeated timeouts"))
			stream->hand_backs_for_timeouts++;
		break;
	case TCP_STATE_PEER_CLOSED:
		stream_note_peer_closed(stream);
		break;
	case TCP_STATE_CLOSED:
		return true;
	case TCP_STATE_RESET:
		stream_note_broken(stream, "the connection was reset");
		break;
	case TCP_STATE_TIMED_OUT:
		stream_note_broken(stream, "the connection timed out");
		break;
	}
	return false;
}

static void queue_output(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;

	if (stream->sends.length > lifted->queued)
		tcp_engine_queue(&lifted->engine, stream->sends.length - lifted->queued);
	lifted->queued = stream->sends.length;
	if (unlikely(stream->phase == STREAM_CLOSING) && !stream->has_sent_fin) {
		tcp_engine_close(&lifted->engine);
		stream->has_sent_fin = true;
	}
}

/* Returns true when the connection has closed gracefully. */
static bool follow_transmission(struct stream *stream)
{
	struct lifted *lifted = stream->lifted;
	bool is_all_sent = lifted->is_all_sent;
	uint32_t in_flight = tcp_engine_in_flight(&lifted->engine);
	uint64_t now = stream->worker->loop.now, deadline = tcp_engine_deadline(&lifted->engine);

	/*
	 * Retry in the next pass, unless the transmitter has been full so long that its link is
	 * down.
	 */
	if (!is_all_sent && now - lifted->outbound.transmitted_at < TRANSMIT_SPIN_TIME)
		stream_send_soon(stream);
	else if (!is_all_sent)
		deadline = now + TRANSMIT_SPIN_TIME;
	if (in_flight != stream->in_flight) {
		stream->in_flight = in_flight;
		stream->events->sent(stream);
	}
	loop_timer_set(&stream->worker->loop, &lifted->engine_timer, deadline);
	schedule_trim(lifted);
	return follow_state(stream);
}

/* No callback runs until all frames have gone, since it might change a send queue. */
static void send_together(struct loop_task *task)
{
	struct xdp_worker *xdp = container_of(task, struct xdp_worker, send);

	list_for_each(struct lifted, lifted, &xdp->senders, in_senders) {
		queue_output(lifted->stream);
		transmit(lifted->stream);
	}
	for (unsigned i = 0; i < XDP_MAX_INTERFACES; i++)
		transmitter_flush(xdp->transmitters[i]);
	while (!list_is_empty(&xdp->senders))
		follow_transmission(
			container_of(list_take_first(&xdp->senders), struct lifted, in_senders)
				->stream);
}

bool engine_stream_serve(struct stream *stream)
{
	struct transmitter *transmitter = transmitter_of(stream);
	struct xdp_worker *xdp = stream->worker->xdp;

	if (transmitter_gathers(transmitter) && likely(stream->phase == STREAM_OPEN)) {
		if (!list_is_linked(&stream->lifted->in_senders))
			list_append(&xdp->senders, &stream->lifted->in_senders);
		xdp->send.run = send_together;
		loop_task_schedule_last(&stream->worker->loop, &xdp->send);
		return false;
	}
	queue_output(stream);
	transmit(stream);
	transmitter_flush(transmitter);
	return follow_transmission(stream);
}
