/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/send_queue.h"

#include "nvme/support/cache_lines.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* As long as any buffer. It cannot be written, so all of it maps the kernel's one page of zeros. */
static const uint8_t *zeros;

static bool map_zeros(void)
{
	void *mapping = mmap(NULL, BUFFER_MAX_SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (mapping == MAP_FAILED)
		return false;
	madvise(mapping, BUFFER_MAX_SIZE, MADV_NOHUGEPAGE); /* a huge one would not stay in cache */
	zeros = mapping;
	return true;
}

static void rewind_cursor(struct send_queue *queue)
{
	queue->cursor_piece = queue->first_piece;
	queue->cursor_offset = 0;
}

int send_queue_init(struct send_queue *queue, uint32_t pieces, uint32_t header_bytes,
		    struct buffer_user *buffers)
{
	*queue = (struct send_queue){
		.piece_mask = round_up_to_power_of_two(pieces + 2) - 1,
		.ring_size = round_up_to_power_of_two(header_bytes + SEND_QUEUE_MAX_HEADERS),
		.buffers = buffers,
	};
	if (!zeros && !map_zeros())
		return -ENOMEM;
	queue->pieces = cache_lines_alloc((queue->piece_mask + 1) * sizeof(*queue->pieces) +
					  queue->ring_size);
	if (!queue->pieces)
		return -ENOMEM;
	queue->ring = (uint8_t *)&queue->pieces[queue->piece_mask + 1];
	return 0;
}

void send_queue_destroy(struct send_queue *queue)
{
	free(queue->pieces);
}

const void *send_queue_add_buffer(struct send_queue *queue, void *buffer, uint32_t length,
				  bool is_zeros)
{
	struct send_piece *piece = send_queue_piece_at(queue, queue->end_piece++);

	*piece = (struct send_piece){
		.bytes = is_zeros ? zeros : buffer,
		.length = length,
		.kind = is_zeros ? SEND_PIECE_ZEROS : SEND_PIECE_BUFFER,
		.allocation = buffer,
	};
	queue->length += length;
	return piece->bytes;
}

void send_queue_copy_headers(struct send_queue *queue, const void *bytes, size_t length)
{
	for (size_t done = 0, part; done < length; done += part) {
		part = MIN(length - done, send_queue_room_before_wrap(queue));
		memcpy(send_queue_add_headers(queue, part), (const uint8_t *)bytes + done, part);
	}
}

uint8_t *send_queue_pass_buffer(struct send_queue *to, struct send_queue *from, uint32_t length)
{
	struct send_piece *piece = send_queue_piece_at(from, from->first_piece);
	uint8_t *buffer = piece->allocation;
	uint8_t *bytes =
		buffer + (piece->bytes - (piece->kind == SEND_PIECE_ZEROS ? zeros : buffer));
	bool is_last = length == piece->length;

	*send_queue_piece_at(to, to->end_piece++) = (struct send_piece){
		.bytes = bytes,
		.length = length,
		.kind = is_last ? SEND_PIECE_BUFFER : SEND_PIECE_SLICE,
		.allocation = buffer,
	};
	to->length += length;
	if (is_last)
		piece->kind = SEND_PIECE_SLICE;
	send_queue_release(from, length);
	return bytes;
}

/* Replaces the first `replaced` bytes with one piece on the heap: `length` new ones, then those. */
static int gather_on_heap(struct send_queue *queue, const void *bytes, size_t length,
			  size_t replaced)
{
	uint8_t *copy = undumped_alloc(length + replaced);

	if (!copy)
		return -ENOMEM;
	if (length)
		memcpy(copy, bytes, length);
	for (size_t end = length + replaced; length < end;) {
		const struct send_piece *first = send_queue_piece_at(queue, queue->first_piece);

		memcpy(copy + length, first->bytes, first->length);
		length += first->length;
		send_queue_release(queue, first->length);
	}
	*send_queue_piece_at(queue, --queue->first_piece) = (struct send_piece){
		.bytes = copy, .length = length, .kind = SEND_PIECE_HEAP, .allocation = copy};
	queue->length += length;
	queue->released -= length;
	queue->buffers->on_heap = length;
	rewind_cursor(queue);
	return 0;
}

static size_t bytes_on_heap(const struct send_queue *queue)
{
	const struct send_piece *first = send_queue_piece_at(queue, queue->first_piece);

	return send_queue_piece_count(queue) && first->kind == SEND_PIECE_HEAP ? first->length : 0;
}

int send_queue_prepend(struct send_queue *queue, const void *bytes, size_t length)
{
	/* Merge with any earlier heap piece, so that one reserved piece is always enough. */
	return length ? gather_on_heap(queue, bytes, length, bytes_on_heap(queue)) : 0;
}

void send_queue_move_to_heap(struct send_queue *queue)
{
	if (queue->length > bytes_on_heap(queue))
		gather_on_heap(queue, NULL, 0, queue->length);
}

const struct send_piece *send_queue_find(struct send_queue *queue, size_t offset, size_t *skip)
{
	if (offset < queue->cursor_offset)
		rewind_cursor(queue);

	const struct send_piece *piece = send_queue_piece_at(queue, queue->cursor_piece);
	size_t rest = offset - queue->cursor_offset;

	while (rest >= piece->length) {
		rest -= piece->length;
		queue->cursor_offset += piece->length;
		piece = send_queue_piece_at(queue, ++queue->cursor_piece);
	}
	*skip = rest;
	return piece;
}

struct iovec send_queue_peek(struct send_queue *queue, size_t offset, size_t max_length)
{
	size_t skip;
	const struct send_piece *piece = send_queue_find(queue, offset, &skip);

	return (struct iovec){(void *)(piece->bytes + skip), MIN(piece->length - skip, max_length)};
}

unsigned send_queue_gather(struct send_queue *queue, size_t offset, size_t *length,
			   struct iovec *vectors, unsigned capacity)
{
	size_t position = offset, end = MIN(offset + *length, queue->length);
	unsigned count = 0;

	for (; position < end && count < capacity; count++) {
		vectors[count] = send_queue_peek(queue, position, end - position);
		position += vectors[count].iov_len;
	}
	*length = position - offset;
	return count;
}

void send_queue_release(struct send_queue *queue, size_t length)
{
	bool cursor_survives = queue->cursor_offset >= length;

	queue->length -= length;
	queue->released += length;
	queue->cursor_offset -= length;
	while (length) {
		struct send_piece *piece = send_queue_piece_at(queue, queue->first_piece);
		uint32_t part = MIN(length, piece->length);

		length -= part;
		piece->bytes += part;
		piece->length -= part;
		if (piece->kind == SEND_PIECE_HEADERS)
			queue->ring_start = piece->ring_end - piece->length;
		if (piece->length)
			break;
		if (piece->kind == SEND_PIECE_BUFFER || piece->kind == SEND_PIECE_ZEROS) {
			buffer_put(queue->buffers, piece->allocation);
		} else if (unlikely(piece->kind == SEND_PIECE_HEAP)) {
			undumped_free(piece->allocation);
			queue->buffers->on_heap = 0;
		}
		queue->first_piece++;
	}
	/* Starting over keeps a lightly used queue within a few cache lines and pages. */
	if (!queue->length)
		queue->first_piece = queue->end_piece = queue->ring_start = queue->ring_end = 0;
	if (!cursor_survives || !queue->length)
		rewind_cursor(queue);
}
