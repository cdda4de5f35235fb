/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A stream's unsent and unacknowledged bytes, as a list of pieces. Headers are written into the
 * queue's own small ring, where adjacent ones form one piece. Payload stays in its I/O buffer,
 * which the queue frees when its bytes are released. Zeros are read from one page that all share.
 */
#pragma once

#include "daemon/worker/buffers.h"

#include <sys/uio.h>

enum send_piece_kind {
	SEND_PIECE_HEADERS,
	SEND_PIECE_BUFFER,
	SEND_PIECE_ZEROS, /* it has a buffer too, which only counts against its host */
	SEND_PIECE_HEAP,
	SEND_PIECE_SLICE /* of a buffer that a later piece frees */
};

struct send_piece {
	const uint8_t *bytes;
	uint32_t length;
	enum send_piece_kind kind;
	union {
		void *allocation;
		uint32_t ring_end; /* SEND_PIECE_HEADERS: the ring position after it */
	};
};

/* Positions run freely and are masked on use. */
struct send_queue {
	struct send_piece *pieces;
	uint32_t piece_mask, first_piece, end_piece;
	uint8_t *ring;
	uint32_t ring_size, ring_start, ring_end;
	size_t length;
	uint64_t released; /* the bytes of the stream that came before its first */
	struct buffer_user *buffers;

	/* The piece that was last read, since the next read usually starts there. */
	uint32_t cursor_piece;
	size_t cursor_offset; /* of that piece's first byte */
};

static inline bool send_piece_is_in_buffer(const struct send_piece *piece)
{
	return piece->kind == SEND_PIECE_BUFFER || piece->kind == SEND_PIECE_SLICE;
}

/* On the control thread. */
int send_queue_init(struct send_queue *queue, uint32_t pieces, uint32_t header_bytes,
		    struct buffer_user *buffers);

/* The queue must be empty. */
void send_queue_destroy(struct send_queue *queue);

static inline struct send_piece *send_queue_piece_at(const struct send_queue *queue,
						     uint32_t position)
{
	return &queue->pieces[position & queue->piece_mask];
}

static inline uint32_t send_queue_piece_count(const struct send_queue *queue)
{
	return queue->end_piece - queue->first_piece;
}

/* The position in the stream of the next byte to be added. */
static inline uint64_t send_queue_end(const struct send_queue *queue)
{
	return queue->released + queue->length;
}

/* Whether that much can be added, in parts of at most SEND_QUEUE_MAX_HEADERS bytes. */
#define SEND_QUEUE_MAX_HEADERS 256
static inline bool send_queue_has_room(const struct send_queue *queue, uint32_t pieces,
				       uint32_t header_bytes)
{
	/* Reserve a piece for send_queue_prepend(), and room to skip the end of the ring. */
	return send_queue_piece_count(queue) + pieces < queue->piece_mask &&
	       queue->ring_end - queue->ring_start + header_bytes + SEND_QUEUE_MAX_HEADERS <=
		       queue->ring_size;
}

/* So many headers can be added at once, however many that is, if the queue has room. */
static inline uint32_t send_queue_room_before_wrap(const struct send_queue *queue)
{
	return queue->ring_size - (queue->ring_end & (queue->ring_size - 1));
}

/* Adds `length` bytes for the caller to fill in. They have no alignment. */
static ALWAYS_INLINE uint8_t *send_queue_add_headers(struct send_queue *queue, uint32_t length)
{
	uint32_t before_wrap = send_queue_room_before_wrap(queue);

	if (unlikely(length > before_wrap))
		queue->ring_end += before_wrap;

	uint8_t *bytes = queue->ring + (queue->ring_end & (queue->ring_size - 1));
	struct send_piece *piece = send_queue_piece_at(queue, queue->end_piece - 1);

	if (!send_queue_piece_count(queue) || piece->kind != SEND_PIECE_HEADERS ||
	    piece->bytes + piece->length != bytes) {
		piece = send_queue_piece_at(queue, queue->end_piece++);
		*piece = (struct send_piece){.bytes = bytes, .kind = SEND_PIECE_HEADERS};
	}
	queue->ring_end += length;
	queue->length += length;
	piece->length += length;
	piece->ring_end = queue->ring_end;
	return bytes;
}

/* Adds any number of bytes for which the queue has room, in at most two pieces. */
void send_queue_copy_headers(struct send_queue *queue, const void *bytes, size_t length);

/*
 * Moves the first `length` bytes of the first piece of `from`, which has a buffer, to the end of
 * `to`. Returns their place in that buffer, for the caller to fill in. `to` frees the buffer once
 * it has the last of it, so until then `from` must not drop the rest before `to` has dropped these.
 */
uint8_t *send_queue_pass_buffer(struct send_queue *to, struct send_queue *from, uint32_t length);

/*
 * Adds a buffer of `length` bytes that the queue's user holds, or as many zeros in its place.
 * Returns the bytes that will be sent.
 */
const void *send_queue_add_buffer(struct send_queue *queue, void *buffer, uint32_t length,
				  bool is_zeros);

/* Puts a copy of `bytes` at the front, for what a socket still held when it was lifted. */
int send_queue_prepend(struct send_queue *queue, const void *bytes, size_t length);

/* The piece that has the byte at `offset`, which is within the queue, `*skip` bytes in. */
const struct send_piece *send_queue_find(struct send_queue *queue, size_t offset, size_t *skip);

/* The contiguous bytes at `offset`, which is within the queue, up to `max_length` of them. */
struct iovec send_queue_peek(struct send_queue *queue, size_t offset, size_t max_length);

/*
 * Describes up to `*length` bytes from `offset`, in at most `capacity` vectors. Returns how many
 * it used, and sets `*length` to what they cover, which is less if the vectors run out.
 */
unsigned send_queue_gather(struct send_queue *queue, size_t offset, size_t *length,
			   struct iovec *vectors, unsigned capacity);

/* Copies everything to the heap, which gives the I/O buffers back. Harmless if it fails. */
void send_queue_move_to_heap(struct send_queue *queue);

/* Drops the first `length` bytes. */
void send_queue_release(struct send_queue *queue, size_t length);
