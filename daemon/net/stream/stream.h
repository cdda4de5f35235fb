/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A TCP connection as a stream of bytes, on a kernel socket or, once lifted, on the TCP engine. Its
 * user sees no difference, and it may change between the two, or between workers, at any byte.
 *
 * Input is pushed to `reader`. Output is added to `sends` and goes in one batch: after the input
 * that caused it, or at the end of the loop's pass. The user's callbacks may call anything here
 * except the functions that change the path or the worker.
 *
 * What a reader refuses is kept for it, up to a bound for the whole worker. Past that, it is left
 * to the kernel's flow control: a socket gives up only the bytes that its reader takes, and a
 * lifted stream acknowledges no others, and is handed back.
 */
#pragma once

#include "daemon/net/address.h"
#include "daemon/net/engine/engine.h"
#include "daemon/net/route.h"
#include "daemon/net/send_queue.h"
#include "daemon/net/stream/byte_queue.h"
#include "daemon/net/stream/sent_sample.h"
#include "daemon/net/stream/zero_copy.h"
#include "daemon/net/xdp/modes.h"

struct stream;
struct lifted;
struct stream_tap;
struct xdp_attachment;

struct stream_events {
	void (*sent)(struct stream *stream); /* the send queue has made progress */

	/* The peer has closed (`cause` is NULL) or the connection broke. Call stream_close(). */
	void (*ended)(struct stream *stream, const char *cause);

	/* The last call: the stream holds nothing and may be freed. */
	void (*closed)(struct stream *stream);
};

enum stream_phase {
	STREAM_OPEN,
	STREAM_CLOSING,
	STREAM_CLOSED
};

struct stream {
	/* Set up by the user. */
	struct stream_reader reader;
	const struct stream_events *events;
	struct send_queue sends;
	bool expects_bulk; /* large payloads are due, which are better read straight into place */
	void (*before_sending)(struct stream *stream); /* may be NULL; it may add to `sends` */

	struct worker *worker;
	struct lifted *lifted; /* NULL on a socket */
	size_t in_flight;      /* how much of `sends` has gone out */
	enum stream_phase phase;
	bool is_paused, resume_wanted, peer_has_closed, is_broken;
	struct byte_queue unread; /* comes before anything that the socket or the engine holds */
	size_t counted_unread;	  /* its part of the worker's `unread_input` */
	struct loop_task service;
	struct loop_timer linger, health_timer;
	uint64_t health_due, saved_retransmits;
	struct tcp_timers timers; /* the engine's, at the last hand-back */
	bool has_probed_mss;	  /* which its later sockets keep to */

	struct loop_watch socket;
	uint32_t socket_events;
	uint64_t peeks_until;
	bool socket_is_full, has_sent_fin;
	bool aborts;		    /* it was closed with no time to linger */
	struct zero_copy zero_copy; /* after a lift, the frozen socket's */

	/* The socket's byte counts that will show traffic passing the firewall's new rules. */
	uint64_t received_to_pass_rules, acknowledged_to_pass_rules;
	struct sent_sample sample; /* what those rules make of its packets */

	/* The control thread sets these. */
	_Atomic bool rules_changed;	  /* the firewall's or IPsec's, or the interfaces in use */
	_Atomic bool must_leave_engine;	  /* it is cut off until a socket can be made */
	_Atomic(struct stream_tap *) tap; /* NULL, unless it is being captured */

	/* Any thread may read these. */
	struct endpoints endpoints;
	struct flow_key key;
	_Atomic uint32_t rtt_us, congestion_window, send_window, receive_window;
	_Atomic uint64_t retransmits;
	counter_t useful_segments; /* that the engine has taken */
	_Atomic unsigned hand_backs_for_timeouts;
	_Atomic(const char *) socket_reason; /* why it is on a socket; NULL while it is lifted */
};

/*
 * For a connected, non-blocking socket, which it does not touch. `reason` is a static string. The
 * stream is then as after stream_leave().
 */
void stream_init(struct stream *stream, struct worker *worker, int fd,
		 const struct endpoints *endpoints, const char *reason);

/* Sets up a socket that has just been accepted, and takes it unless that fails. */
int stream_open(struct stream *stream);

/* Call after adding to `sends`. */
static inline void stream_send_soon(struct stream *stream)
{
	loop_task_schedule(&stream->worker->loop, &stream->service);
}

/* Does not wait for the end of the pass, if a send is due. Not from the stream's callbacks. */
void stream_send_now(struct stream *stream);

static inline size_t stream_unsent(const struct stream *stream)
{
	return stream->sends.length - stream->in_flight;
}

/* Offers the reader, soon, what it has refused. */
void stream_resume(struct stream *stream);

/*
 * Sends what is queued and closes, giving the peer `linger` nanoseconds to take it. The reader
 * must discard input from now on. `closed` follows from a later callback.
 */
void stream_close(struct stream *stream, uint64_t linger);

/*
 * Moves an open stream. Between the two calls it belongs to no thread. `successor` may be NULL for
 * one on a socket.
 */
void stream_leave(struct stream *stream, struct worker *successor);
void stream_join(struct stream *stream, struct worker *worker);

/* Whether the peer acknowledges the socket's data, so that a lift would not time out again. */
bool stream_socket_is_healthy(const struct stream *stream);

#define STREAM_IS_CLOSING "the connection is closing"

/* These two return NULL, or why the open stream stays as it is: a static string. */
const char *stream_lift(struct stream *stream, const struct xdp_attachment *attachment,
			const struct route *route);
const char *stream_hand_back(struct stream *stream, const char *reason);
