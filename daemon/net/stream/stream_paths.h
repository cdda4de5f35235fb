/* SPDX-License-Identifier: BSD-3-Clause */
/* Internal to this folder: what stream.c, its two paths and handover.c share. */
#pragma once

#include "daemon/net/stream/stream.h"
#include "daemon/net/xdp/xdp_worker.h"

/* stream.c */

#define MAX_UNREAD_INPUT (16 * MIB) /* on one worker */
#define INPUT_WAITS "its input has to wait, and the worker has no room to keep it"

static inline bool stream_may_keep_input(const struct stream *stream)
{
	return stream->worker->unread_input < MAX_UNREAD_INPUT;
}

/* Call when `unread` or the engine's `touched` may have changed. */
void stream_count_unread(struct stream *stream);

void stream_note_peer_closed(struct stream *stream);
void stream_note_broken(struct stream *stream, const char *cause);

/* Call before the path changes: the next one counts its retransmissions from zero. */
void stream_save_retransmits(struct stream *stream);

/* socket_stream.c */

void socket_stream_configure(int fd);
struct tcp_health socket_stream_health(const struct stream *stream);

/* Whether data has passed in both directions since the firewall's rules last changed. */
bool socket_stream_has_passed_rules(struct stream *stream);

int socket_stream_attach(struct stream *stream);
void socket_stream_detach(struct stream *stream);

/* After a pause: offers the reader what has piled up, while it still has its turn for buffers. */
void socket_stream_read_on(struct stream *stream);

/* Sends, and follows the stream's state. Returns true when a closing stream has finished. */
bool socket_stream_serve(struct stream *stream);

/* engine_stream.c */

struct lifted {
	struct flow_slot slot;
	struct stream *stream;
	struct tcp_engine engine;
	size_t queued; /* how much of the send queue the engine knows of */
	struct outbound_flow outbound;
	struct list in_senders;
	bool is_all_sent; /* or else the transmitter would take no more in this pass */
	unsigned interface_index;
	uint32_t route_mss;
	uint32_t peer_mss; /* from its SYN; a later socket may have a larger path MTU */
	uint32_t timeouts_seen;
	bool is_cut_off; /* it neither sends nor receives: see `must_leave_engine` */
	struct loop_timer engine_timer, cleanup_timer;
	uint8_t *buffer;
	uint32_t buffer_size;
	uint32_t touched; /* how much of it a paused reader's input has made resident */
	bool has_dropped_input;
	uint64_t tap_serial; /* of the last tap that was shown a segment */

	/*
	 * The frozen socket stays open briefly, so that a packet already past XDP causes no reset.
	 */
	int frozen_fd;
	uint32_t frozen_receive_next;
	int parked_fd; /* what it then becomes, if the flow has ECN; see socket_congestion.h */
};

/* Puts a lifted stream on its worker, and takes it off again. The BPF map is left alone. */
void engine_stream_attach(struct stream *stream);
void engine_stream_detach(struct stream *stream);
bool engine_stream_serve(struct stream *stream);

/* Gives the pages of an empty buffer back. */
void engine_stream_trim(struct stream *stream);

/* Gives the engine any bytes that the frozen socket received late, and closes or parks it. */
void engine_stream_close_frozen(struct stream *stream);

/* Detaches and frees the lifted state. The flow's packets are still diverted. */
void engine_stream_destroy(struct stream *stream);

/* Resets the connection, unless it has ended. */
void engine_stream_abort(struct stream *stream);
