/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/byte_queue.h"

#include "nvme/support/undumped.h"

#include <errno.h>
#include <string.h>

uint8_t *byte_queue_reserve(struct byte_queue *queue, size_t length)
{
	if (queue->start) {
		memmove(queue->bytes, queue->bytes + queue->start, byte_queue_length(queue));
		queue->end -= queue->start;
		queue->start = 0;
	}
	if (!queue->bytes || queue->capacity - queue->end < length) {
		size_t capacity = round_up_to_power_of_two(queue->end + length);
		uint8_t *bytes = undumped_realloc(queue->bytes, capacity);

		if (!bytes)
			return NULL;
		queue->bytes = bytes;
		queue->capacity = capacity;
	}
	return queue->bytes + queue->end;
}

int byte_queue_append(struct byte_queue *queue, const void *bytes, size_t length)
{
	uint8_t *room = byte_queue_reserve(queue, length);

	if (!room)
		return -ENOMEM;
	memcpy(room, bytes, length);
	queue->end += length;
	return 0;
}

void byte_queue_free(struct byte_queue *queue)
{
	undumped_free(queue->bytes);
	*queue = (struct byte_queue){0};
}
