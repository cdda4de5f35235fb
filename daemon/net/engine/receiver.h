/* SPDX-License-Identifier: BSD-3-Clause */
/* The engine's receiving half: delivery, reassembly, the window and when to acknowledge. */
#pragma once

#include "daemon/net/engine/frame.h"
#include "daemon/net/engine/stream_reader.h"

#define RECEIVER_MAX_OOO_RANGES 64

/*
 * The buffer size that sets the window. More only covers a larger window that the kernel offered.
 */
#define RECEIVER_FULL_BUFFER (2 * MIB)
#define RECEIVER_FIRST_WINDOW (64 * KIB) /* unless the kernel offered more */

/* Bytes, and perhaps the FIN, that arrived out of order. */
struct ooo_range {
	uint32_t start, end;
	bool is_unreported; /* it has changed since a SACK block last reported it */
};

struct tcp_receiver {
	uint32_t next;	       /* RCV.NXT */
	uint32_t window_end;   /* the furthest ever advertised */
	uint32_t window_limit; /* it grows by what is acknowledged while the reader keeps up */
	uint32_t max_window;
	uint32_t last_ack; /* the last one sent */
	uint32_t held;	   /* bytes in order that wait for a paused reader */
	uint32_t segment_size;
	uint8_t scale;
	bool has_sack;
	bool is_paused;
	bool has_touched_buffer; /* until the engine's user clears this */
	bool owes_sack;
	uint8_t duplicate_acks_owed; /* to a peer without SACK, which counts them */
	uint8_t echo_change_count;   /* each needs an ACK of its own: see ecn.c */
	bool knows_fin, has_fin;     /* a FIN arrived; so did all bytes before it */
	uint8_t ooo_count;
	uint64_t ack_at, ack_delay;
	uint32_t fin_seq;
	struct sack_block duplicate; /* for D-SACK, unless empty */

	uint8_t *buffer; /* a ring */
	uint32_t buffer_size;
	uint32_t buffer_origin; /* a sequence number that lies at its start */
	struct ooo_range
		ooo_ranges[RECEIVER_MAX_OOO_RANGES]; /* disjoint, the latest to change first */
};

/* Call it once the buffer and the segment size are set. A `window_clamp` of 0 is none. */
void receiver_set_limits(struct tcp_receiver *receiver, uint32_t window_clamp, bool quickack);

/* Whether the whole payload is the next thing that belongs in the reader's sink. */
static inline bool receiver_fits_sink(const struct tcp_receiver *receiver,
				      const struct segment *segment,
				      const struct stream_reader *reader)
{
	uint32_t length = segment->payload_length;

	return length && length <= reader->sink_room && segment->header.seq == receiver->next &&
	       length <= receiver->window_end - receiver->next && !receiver->is_paused &&
	       !receiver->knows_fin;
}

/* Takes the payload and FIN of an accepted segment. `is_in_sink`: it was already copied there. */
void receiver_take(struct tcp_receiver *receiver, const struct segment *segment, bool is_in_sink,
		   struct stream_reader *reader, uint64_t now);

/* Answers a segment that occupied `start` to `end` and was not accepted. */
void receiver_refuse(struct tcp_receiver *receiver, uint32_t start, uint32_t end);

void receiver_resume(struct tcp_receiver *receiver, struct stream_reader *reader);

/* Whether an ACK is owed that needs a segment of its own. */
static inline bool receiver_owes_pure_ack(const struct tcp_receiver *receiver)
{
	return receiver->owes_sack || receiver->duplicate_acks_owed || receiver->echo_change_count;
}

/* Fills in the acknowledgement and the window of a segment that is being sent. */
void receiver_acknowledge(struct tcp_receiver *receiver, struct segment_header *header);

/* The same for only the bytes before `ack`. The window's edge stays, and an ACK is still owed. */
void receiver_acknowledge_part(struct tcp_receiver *receiver, uint32_t ack,
			       struct segment_header *header);

/* Adds as many SACK blocks as fit. */
void receiver_report_sacks(struct tcp_receiver *receiver, struct segment_header *header);
