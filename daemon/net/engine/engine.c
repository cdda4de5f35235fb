/* SPDX-License-Identifier: BSD-3-Clause */
/* Importing and exporting a connection, and its state. */
#include "daemon/net/engine/engine.h"

#include "daemon/net/engine/timestamp.h"

#include <netinet/tcp.h>
#include <string.h>

#define MIN_MSS 48 /* Linux's floor: 40 bytes of options still leave room for payload */

static void import_receiver(struct tcp_receiver *receiver, const struct tcp_saved_state *saved,
			    uint8_t *buffer, uint32_t buffer_size, uint64_t now)
{
	receiver->next = receiver->last_ack = saved->receive_next;
	receiver->window_end = receiver->next + MIN(saved->receive_window, buffer_size);
	receiver->window_limit = MAX(saved->receive_window, RECEIVER_FIRST_WINDOW);
	receiver->scale = MIN(saved->receive_scale, TCP_MAX_WINSHIFT);
	receiver->has_sack = saved->has_sack;
	receiver->buffer = buffer;
	receiver->buffer_size = buffer_size;
	receiver_set_limits(receiver, saved->metrics.window_clamp, saved->metrics.quickack);
	/* The previous owner may have owed an ACK, and our window may be larger. */
	receiver->ack_at = now;
}

static void import_sender(struct tcp_sender *sender, const struct tcp_saved_state *saved,
			  uint64_t now)
{
	sender->unacknowledged = saved->send_unacknowledged;
	sender->next = sender->queue_end = saved->send_next;
	sender->window = saved->send_window;
	sender->max_window = MAX(saved->max_send_window, saved->send_window);
	sender->window_seq = seq_min(saved->send_window_seq, saved->receive_next);
	sender->scale = MIN(saved->send_scale, TCP_MAX_WINSHIFT);
	sender->has_sack = saved->has_sack;
	sender->has_ecn = saved->has_ecn;
	recovery_set_rto_min(sender, saved->metrics.rto_min_us * MICROSECOND);
	sender->smoothed_rtt = sender->min_rtt = saved->smoothed_rtt_us * MICROSECOND;
	sender->rtt_variance = saved->rtt_variance_us * MICROSECOND;
	sender->timeout_at = sender->tail_probe_at = sender->reorder_at = NEVER;
	sender->pacer.wake_at = NEVER;
	scoreboard_init(&sender->board, sender->unacknowledged, sender->next, now);
	if (sender->unacknowledged != sender->next) {
		recovery_arm_timeout(sender, now);
		recovery_arm_tail_probe(sender, now);
	}
}

void tcp_engine_import(struct tcp_engine *engine, const struct tcp_saved_state *saved,
		       uint8_t *buffer, uint32_t buffer_size, struct tcp_counters *counters,
		       uint64_t now)
{
	memset(engine, 0, sizeof(*engine));
	engine->counters = counters;
	engine->ending = TCP_STATE_OPEN;
	engine->mss = MAX(saved->mss, MIN_MSS);
	engine->has_timestamps = saved->has_timestamps;
	engine->timestamp_offset = saved->timestamp - timestamp_at(0, now);

	uint32_t segment_size = engine->mss - (engine->has_timestamps ? TCPOLEN_TSTAMP_APPA : 0);

	engine->receiver.segment_size = segment_size;
	engine->metrics = saved->metrics;
	congestion_init(&engine->sender.congestion, saved->congestion_control,
			saved->congestion_window, saved->slow_start_threshold, segment_size);
	if (saved->metrics.cwnd_clamp)
		congestion_clamp(&engine->sender.congestion, saved->metrics.cwnd_clamp);
	import_receiver(&engine->receiver, saved, buffer, buffer_size, now);
	import_sender(&engine->sender, saved, now);
	ecn_init(engine);
	if (saved->congestion_control == CONGESTION_BBR)
		bbr_init(&engine->sender, now);
}

void tcp_engine_export(const struct tcp_engine *engine, struct tcp_saved_state *saved, uint64_t now)
{
	const struct tcp_receiver *receiver = &engine->receiver;
	const struct tcp_sender *sender = &engine->sender;
	const struct congestion *congestion = &sender->congestion;
	uint32_t threshold = congestion_was_met(congestion) ? congestion->threshold : 0;

	*saved = (struct tcp_saved_state){
		.send_unacknowledged = sender->unacknowledged,
		.send_next = sender->next,
		.send_window = sender->window,
		.max_send_window = sender->max_window,
		/*
		 * The kernel refuses an SND.WL1 that came from out-of-order data, which is not
		 * exported.
		 */
		.send_window_seq = seq_min(sender->window_seq, receiver->next),
		.receive_next = receiver->next,
		.receive_window = receiver->window_end - receiver->next,
		.mss = engine->mss,
		.send_scale = sender->scale,
		.receive_scale = receiver->scale,
		.has_sack = sender->has_sack,
		.has_timestamps = engine->has_timestamps,
		.has_ecn = sender->has_ecn,
		.timestamp = timestamp_at(engine->timestamp_offset, now),
		.smoothed_rtt_us = sender->smoothed_rtt / MICROSECOND,
		.rtt_variance_us = sender->rtt_variance / MICROSECOND,
		.congestion_control = congestion->control,
		.congestion_window = sender_settled_window(sender) / congestion->segment_size,
		.slow_start_threshold = threshold / congestion->segment_size,
		.metrics = engine->metrics,
	};
}

struct tcp_timers tcp_engine_save_timers(const struct tcp_engine *engine)
{
	const struct tcp_sender *sender = &engine->sender;

	if (sender->timeout_at == NEVER)
		return (struct tcp_timers){0};
	return (struct tcp_timers){
		.unacknowledged = sender->unacknowledged,
		.backoff = sender->backoff,
		.tail_probes = sender->tail_probes,
		.timeout_at = sender->timeout_at,
		.tail_probe_at = sender->tail_probe_at,
	};
}

void tcp_engine_continue_timers(struct tcp_engine *engine, const struct tcp_timers *timers)
{
	struct tcp_sender *sender = &engine->sender;
	bool is_waiting = sender->unacknowledged != sender->next || !sender->window;

	if (!timers->timeout_at || timers->unacknowledged != sender->unacknowledged || !is_waiting)
		return;
	sender->backoff = timers->backoff;
	sender->tail_probes = timers->tail_probes;
	sender->timeout_at = timers->timeout_at;
	sender->tail_probe_at = timers->tail_probe_at;
}

bool tcp_engine_can_export(const struct tcp_engine *engine)
{
	return engine->ending == TCP_STATE_OPEN && !engine->sender.has_fin &&
	       !engine->receiver.has_fin;
}

void tcp_engine_pause(struct tcp_engine *engine)
{
	engine->receiver.is_paused = true;
}

void tcp_engine_resume(struct tcp_engine *engine, struct stream_reader *reader)
{
	receiver_resume(&engine->receiver, reader);
}

bool tcp_engine_buffer_is_empty(const struct tcp_engine *engine)
{
	return !engine->receiver.held && !engine->receiver.ooo_count;
}

void tcp_engine_queue(struct tcp_engine *engine, uint32_t length)
{
	if (!engine->sender.has_fin)
		engine->sender.queue_end += length;
}

uint32_t tcp_engine_take_acknowledged(struct tcp_engine *engine)
{
	uint32_t length = engine->sender.newly_acknowledged;

	engine->sender.newly_acknowledged = 0;
	return length;
}

uint32_t tcp_engine_in_flight(const struct tcp_engine *engine)
{
	const struct tcp_sender *sender = &engine->sender;
	uint32_t length = sender->next - sender->unacknowledged;

	/* The FIN takes a sequence number, but is no byte. */
	return length - (sender->has_fin && length && sender->next == sender->queue_end);
}

void tcp_engine_close(struct tcp_engine *engine)
{
	tcp_engine_queue(engine, 1);
	engine->sender.has_fin = true;
}

void tcp_engine_abort(struct tcp_engine *engine)
{
	if (engine->ending != TCP_STATE_OPEN || tcp_engine_state(engine) == TCP_STATE_CLOSED)
		return;
	engine->ending = TCP_STATE_RESET;
	engine->owes_reset = true;
}

enum tcp_state tcp_engine_state(const struct tcp_engine *engine)
{
	const struct tcp_receiver *receiver = &engine->receiver;
	const struct tcp_sender *sender = &engine->sender;

	if (engine->ending != TCP_STATE_OPEN || !receiver->has_fin || receiver->held)
		return engine->ending;
	if (sender->has_fin && sender->unacknowledged == sender->queue_end &&
	    receiver->last_ack == receiver->next)
		return TCP_STATE_CLOSED;
	return TCP_STATE_PEER_CLOSED;
}

struct tcp_health tcp_engine_health(const struct tcp_engine *engine)
{
	return (struct tcp_health){
		.congestion_window = engine->sender.congestion.window,
		.send_window = engine->sender.window,
		.receive_window = seq_distance(engine->receiver.next, engine->receiver.window_end),
		.has_unacknowledged = engine->sender.unacknowledged != engine->sender.queue_end,
		.smoothed_rtt_us = engine->sender.smoothed_rtt / MICROSECOND,
		.consecutive_timeouts = engine->sender.timeouts,
		.retransmits = engine->retransmits,
	};
}
