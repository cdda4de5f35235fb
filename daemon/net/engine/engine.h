/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The TCP engine runs an established connection until it closes. Segments and time go in and
 * segments come out; it does no I/O and no allocation. It never sees the bytes that it sends: the
 * caller keeps them until they are acknowledged, and the engine refers to them by offset.
 */
#pragma once

#include "daemon/net/engine/ecn.h"
#include "daemon/net/engine/frame.h"
#include "daemon/net/engine/receiver.h"
#include "daemon/net/engine/sender.h"
#include "daemon/net/engine/stream_reader.h"
#include "daemon/worker/counters.h"

/* What a route may set for TCP. Each is 0 if it is not set. */
struct tcp_metrics {
	uint32_t rto_min_us;
	uint32_t cwnd_clamp;   /* in segments */
	uint32_t window_clamp; /* of the receive window, in bytes */
	bool quickack;
};

/* A connection in transit between the kernel and the engine, as TCP_REPAIR reads and writes it. */
struct tcp_saved_state {
	uint32_t send_unacknowledged, send_next;
	uint32_t send_window, max_send_window; /* in bytes */
	uint32_t send_window_seq;	       /* SND.WL1 */
	uint32_t receive_next;
	uint32_t receive_window; /* bytes past `receive_next` that the peer has been promised */
	uint32_t mss;		 /* the most TCP payload and options that one frame may carry */
	bool is_mss_probed;	 /* probing has left it below what the path MTU allows */
	uint8_t send_scale, receive_scale;
	bool has_sack, has_timestamps, has_ecn;
	uint32_t timestamp; /* our millisecond clock, now */
	uint32_t smoothed_rtt_us, rtt_variance_us;
	enum congestion_control congestion_control;
	uint32_t congestion_window, slow_start_threshold; /* in segments; 0 if unknown */
	struct tcp_metrics metrics;
};

enum tcp_state {
	TCP_STATE_OPEN,	       /* data may still arrive, even if we have closed our side */
	TCP_STATE_PEER_CLOSED, /* the peer's FIN came, and the reader has had all before it */
	TCP_STATE_CLOSED,      /* both FINs are acknowledged, and nothing is left to output */
	TCP_STATE_RESET,
	TCP_STATE_TIMED_OUT,
};

/*
 * Plain data but for two pointers: the counters and the receiver's buffer. Only the engine's own
 * files use the fields.
 */
struct tcp_engine {
	struct tcp_counters *counters;
	enum tcp_state ending; /* OPEN, unless it was reset or timed out */
	bool owes_reset;
	bool has_timestamps;
	uint32_t mss;
	uint32_t timestamp_offset;
	uint32_t peer_timestamp;     /* TS.Recent */
	uint64_t peer_timestamp_end; /* when it stops being valid; 0 until the first segment */
	uint64_t challenged_at;
	uint64_t retransmits;
	struct tcp_receiver receiver;
	struct tcp_sender sender;
	struct tcp_ecn ecn;
	struct tcp_metrics metrics; /* only for export */
};

/*
 * Takes over a connection. The bytes from `send_unacknowledged` to `send_next` count as queued
 * and sent. `buffer` holds what arrives out of order or while the reader is paused, and sets the
 * receive window. Its size is a power of two, no less than the window promised. It is touched
 * only when needed, and from its start, so untouched pages cost nothing.
 */
void tcp_engine_import(struct tcp_engine *engine, const struct tcp_saved_state *saved,
		       uint8_t *buffer, uint32_t buffer_size, struct tcp_counters *counters,
		       uint64_t now);

/*
 * Saves an open connection on which no FIN has been sent or received. Acknowledged bytes that the
 * reader has not taken must first be drained with tcp_engine_resume(). Out-of-order bytes are left
 * for the peer to retransmit, and queued bytes past `send_next` for the next owner to queue.
 */
void tcp_engine_export(const struct tcp_engine *engine, struct tcp_saved_state *saved,
		       uint64_t now);

/* The timers that run for the oldest unacknowledged byte. All zeros stand for none. */
struct tcp_timers {
	uint32_t unacknowledged;
	uint8_t backoff, tail_probes;
	uint64_t timeout_at, tail_probe_at;
};

/*
 * A socket and an imported engine both start their timers anew, so a connection that kept changing
 * between them would never retransmit. Save the timers at an export. After the next import they go
 * on, unless something has been acknowledged in between.
 */
struct tcp_timers tcp_engine_save_timers(const struct tcp_engine *engine);
void tcp_engine_continue_timers(struct tcp_engine *engine, const struct tcp_timers *timers);

/*
 * Verifies and takes one segment. The reader's callbacks do not call back into the engine. Returns
 * false if it was damaged, or had only data that the engine has already.
 */
bool tcp_engine_input(struct tcp_engine *engine, const struct segment *segment,
		      struct stream_reader *reader, uint64_t now);

/* Holds arriving bytes back, as when the reader refuses some. */
void tcp_engine_pause(struct tcp_engine *engine);

/* Offers the reader what is held back. Delivery goes on unless it refuses some again. */
void tcp_engine_resume(struct tcp_engine *engine, struct stream_reader *reader);

/* Whether the buffer holds nothing, so that its pages may be given back. */
bool tcp_engine_buffer_is_empty(const struct tcp_engine *engine);

/* Tells the engine that the send queue has grown by `length` bytes. */
void tcp_engine_queue(struct tcp_engine *engine, uint32_t length);

/*
 * How many bytes were acknowledged since the last call. The caller drops them from its queue
 * before it uses the offset of another output.
 */
uint32_t tcp_engine_take_acknowledged(struct tcp_engine *engine);

/* How many queued bytes have been sent and are not yet acknowledged. */
uint32_t tcp_engine_in_flight(const struct tcp_engine *engine);

struct tcp_output {
	struct segment_header header;
	uint32_t offset; /* of the payload, from the first unacknowledged byte */
	uint32_t length;
	uint32_t segment_size; /* a longer payload is a super-frame, to be cut into such pieces */
};

/*
 * Runs the timers that are due and gives the next segment, which then counts as sent. Call it
 * until it returns false: after a batch of input, after queueing, and at the deadline. With a
 * `max_length` of 0, a payload fits one frame; otherwise it may be as long as that.
 */
bool tcp_engine_output(struct tcp_engine *engine, uint32_t max_length, uint64_t now,
		       struct tcp_output *output);

/* When tcp_engine_output() is next needed without new input, or NEVER. */
uint64_t tcp_engine_deadline(const struct tcp_engine *engine);

/* Sends a FIN after the queued bytes. */
void tcp_engine_close(struct tcp_engine *engine);

/* Ends the connection at once. The next output is a reset, unless it had already ended. */
void tcp_engine_abort(struct tcp_engine *engine);

enum tcp_state tcp_engine_state(const struct tcp_engine *engine);

/* Whether tcp_engine_export() may be called. */
bool tcp_engine_can_export(const struct tcp_engine *engine);

#define TCP_WINDOW_UNKNOWN UINT32_MAX

struct tcp_health {
	uint32_t congestion_window, send_window, receive_window; /* in bytes */
	bool has_unacknowledged;				 /* bytes, sent or not */
	uint32_t smoothed_rtt_us;
	uint32_t consecutive_timeouts; /* retransmission timeouts since the last progress */
	uint64_t retransmits;
};
struct tcp_health tcp_engine_health(const struct tcp_engine *engine);
