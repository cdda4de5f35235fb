/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds outgoing segments from the sender's data and the receiver's acknowledgements. */
#include "daemon/net/engine/engine.h"

#include "daemon/net/engine/timestamp.h"

#include <netinet/tcp.h>

static void start_header(struct tcp_engine *engine, uint32_t seq, uint8_t flags, uint64_t now,
			 struct segment_header *header)
{
	header->seq = seq;
	header->flags = TH_ACK | flags;
	header->timestamp = timestamp_at(engine->timestamp_offset, now);
	header->timestamp_echo = engine->peer_timestamp;
	counter_add(&engine->counters->segments_out, 1);
}

/* Completes a segment whose payload and SACK blocks are settled. */
static ALWAYS_INLINE bool emit(struct tcp_engine *engine, uint32_t seq, uint8_t flags,
			       bool has_new_data, uint64_t now, struct segment_header *header)
{
	start_header(engine, seq, flags, now, header);
	receiver_acknowledge(&engine->receiver, header);
	if (unlikely(engine->sender.has_ecn))
		ecn_mark(engine, header, has_new_data);
	return true;
}

static void add_sacks(struct tcp_engine *engine, struct tcp_output *output)
{
	receiver_report_sacks(&engine->receiver, &output->header);
	output->segment_size = engine->mss - segment_options_size(&output->header);
}

static bool emit_ack(struct tcp_engine *engine, uint64_t now, struct tcp_output *output)
{
	uint32_t seq = sender_pure_ack_seq(&engine->sender);

	if (unlikely(engine->receiver.echo_change_count)) {
		start_header(engine, seq, 0, now, &output->header);
		ecn_acknowledge_before_change(engine, &output->header);
		return true;
	}
	if (!output->header.sack_count)
		add_sacks(engine, output);
	return emit(engine, seq, 0, false, now, &output->header);
}

static void count_transmission(struct tcp_engine *engine, enum transmission_kind kind)
{
	if (kind == TRANSMISSION_RESENT) {
		engine->retransmits++;
		counter_add(&engine->counters->retransmits, 1);
	} else if (kind == TRANSMISSION_TAIL_PROBE) {
		counter_add(&engine->counters->tail_probes, 1);
	}
}

static bool emit_data(struct tcp_engine *engine, uint32_t max_length, uint64_t now,
		      struct tcp_output *output)
{
	struct tcp_sender *sender = &engine->sender;
	struct transmission transmission;

	/* New data repeats the SACK blocks. Resent data does not: it must fit its old frames. */
	if (unlikely(engine->receiver.ooo_count) && !sender->board.bytes[RANGE_LOST] &&
	    !sender->owes_tail_probe)
		add_sacks(engine, output);
	if (!sender_transmit(sender, output->segment_size,
			     max_length ? max_length : output->segment_size, now, &transmission))
		return false;

	bool is_last = transmission.end == sender->queue_end, has_fin = is_last && sender->has_fin;

	count_transmission(engine, transmission.kind);
	output->offset = transmission.start - sender->unacknowledged;
	output->length = transmission.end - transmission.start - has_fin;
	/* A receiver that coalesces segments passes them on at once when it sees PSH. */
	return emit(engine, transmission.start, (has_fin ? TH_FIN : 0) | (is_last ? TH_PUSH : 0),
		    transmission.kind == TRANSMISSION_NEW && output->length, now, &output->header);
}

static void run_timers(struct tcp_engine *engine, uint64_t now)
{
	enum timer_outcome outcome = recovery_run_timers(&engine->sender, now);

	if (outcome == TIMER_TIMEOUT)
		counter_add(&engine->counters->timeouts, 1);
	else if (outcome == TIMER_GAVE_UP)
		engine->ending = TCP_STATE_TIMED_OUT;
}

static bool emit_reset(struct tcp_engine *engine, uint64_t now, struct tcp_output *output)
{
	if (!engine->owes_reset)
		return false;
	engine->owes_reset = false;
	return emit(engine, sender_pure_ack_seq(&engine->sender), TH_RST, false, now,
		    &output->header);
}

bool tcp_engine_output(struct tcp_engine *engine, uint32_t max_length, uint64_t now,
		       struct tcp_output *output)
{
	struct tcp_sender *sender = &engine->sender;

	output->header.has_timestamp = engine->has_timestamps;
	output->header.sack_count = output->header.ecn = 0;
	output->offset = output->length = 0;
	output->segment_size = sender->congestion.segment_size;

	if (unlikely(now >= sender_deadline(sender)) && engine->ending == TCP_STATE_OPEN)
		run_timers(engine, now);
	if (unlikely(engine->ending != TCP_STATE_OPEN))
		return emit_reset(engine, now, output);
	if (unlikely(receiver_owes_pure_ack(&engine->receiver)))
		return emit_ack(engine, now, output);
	if (emit_data(engine, max_length, now, output))
		return true;
	if (now >= engine->receiver.ack_at)
		return emit_ack(engine, now, output);
	if (likely(!sender->owes_window_probe))
		return false;

	/*
	 * A window probe. Its old sequence number forces an ACK and risks no data. The peer
	 * discards it, so the acknowledgement in it is still owed.
	 */
	sender->owes_window_probe = false;

	uint64_t ack_at = engine->receiver.ack_at;

	emit(engine, sender->unacknowledged - 1, 0, false, now, &output->header);
	engine->receiver.ack_at = ack_at;
	return true;
}

uint64_t tcp_engine_deadline(const struct tcp_engine *engine)
{
	if (engine->ending != TCP_STATE_OPEN)
		return engine->owes_reset ? 0 : NEVER;
	if (receiver_owes_pure_ack(&engine->receiver))
		return 0;
	return MIN(MIN(engine->receiver.ack_at, engine->sender.pacer.wake_at),
		   sender_deadline(&engine->sender));
}
