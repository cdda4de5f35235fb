/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds the PDU headers in the segments of one direction of a lifted connection.
 *
 * It never guesses, since a host's data can look like a header. It starts from a PDU that the
 * connection knows, and goes from each to the next by its length. So it finds no header in a
 * retransmission of what it has passed, nor in bytes that arrive beyond a missing header, nor
 * any on a connection with TLS.
 */
#pragma once

#include "daemon/net/stream/tap.h"
#include "daemon/transport/tcp/connection.h"

struct pdu_cursor {
	enum pdu_sender sender;
	struct pdu_format format;
	bool is_lost;
	uint32_t start;	      /* the sequence number of the PDU */
	uint32_t collected;   /* of its common header */
	uint32_t header_size; /* with its digest; 0 until the common header is whole */
	struct pdu_common common;
};

/* The part of a header that lies in a span. */
struct header_part {
	uint32_t offset, length;
	bool has_start, has_end;
	struct pdu_common common; /* as far as it is known */
	uint32_t pdu_end; /* a sequence number; that of the span's end if the header goes on */
};

/* At the next PDU that the connection will queue. */
void pdu_cursor_start_output(struct pdu_cursor *cursor, struct nvme_tcp_connection *connection);

/* At the first header that has not arrived in order yet. */
void pdu_cursor_start_input(struct pdu_cursor *cursor, struct nvme_tcp_connection *connection);

/* The sequence number of the next byte that it must see in order to go on. */
static inline uint32_t pdu_cursor_needs(const struct pdu_cursor *cursor)
{
	return cursor->start + (cursor->header_size ? cursor->common.length : cursor->collected);
}

/* Gives the span's next header, at `from` or after it. Returns false if it finds no more. */
bool pdu_cursor_next(struct pdu_cursor *cursor, const struct stream_span *span, uint32_t from,
		     struct header_part *part);
