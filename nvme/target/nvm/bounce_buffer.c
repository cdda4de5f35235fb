/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/nvm/bounce_buffer.h"

#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/wait.h"

#define SMALL_OFFSET (BOUNCE_BUFFER_COUNT * BOUNCE_BUFFER_SIZE)

static_assert(SMALL_OFFSET + BOUNCE_SMALL_COUNT * BOUNCE_SMALL_SIZE == TARGET_BOUNCE_MEMORY_SIZE,
	      "the buffers fill their memory");

static const struct wait_reason free_bounce_buffer = {
	.description = "a Compare or Copy is waiting for a bounce buffer",
	.cause = WAIT_BUFFER,
};

static uint64_t low_bits(unsigned count)
{
	return UINT64_MAX >> (64 - count);
}

void bounce_buffers_set_memory(struct bounce_buffers *pool, void *memory)
{
	pool->memory = memory;
	pool->free_large = low_bits(BOUNCE_BUFFER_COUNT);
	pool->free_small = low_bits(BOUNCE_SMALL_COUNT);
}

static struct namespace_use *use_of(const struct target_request *request)
{
	return &namespace_state(request->namespace)->uses[request->queue->thread->index];
}

static size_t offset_of_buffer(const struct target_request *request)
{
	return (uint8_t *)request->io.buffer - request->queue->thread->bounce_buffers.memory;
}

static unsigned small_ones_needed(const struct target_request *request)
{
	return howmany(request->namespace->bdev->block_size, BOUNCE_SMALL_SIZE);
}

uint32_t bounce_buffer_chunk_blocks(const struct target_request *request, uint32_t left)
{
	size_t size = offset_of_buffer(request) < SMALL_OFFSET
			      ? BOUNCE_BUFFER_SIZE
			      : small_ones_needed(request) * BOUNCE_SMALL_SIZE;

	return MIN(left, size / request->namespace->bdev->block_size);
}

static void *take_small(struct bounce_buffers *pool, unsigned count)
{
	for (unsigned first = 0; first < BOUNCE_SMALL_COUNT; first += count) {
		uint64_t run = low_bits(count) << first;

		if ((pool->free_small & run) == run) {
			pool->free_small &= ~run;
			return pool->memory + SMALL_OFFSET + first * BOUNCE_SMALL_SIZE;
		}
	}
	return NULL;
}

/* NULL if the request must go on waiting. */
static void *take(struct bounce_buffers *pool, const struct target_request *request)
{
	unsigned held = use_of(request)->bounce_buffers;

	if (!pool->free_large || held == BOUNCE_BUFFERS_PER_NAMESPACE)
		return held ? NULL : take_small(pool, small_ones_needed(request));

	unsigned index = __builtin_ctzll(pool->free_large);

	pool->free_large &= ~(1ULL << index);
	return pool->memory + index * BOUNCE_BUFFER_SIZE;
}

static bool serve_one(struct bounce_buffers *pool)
{
	list_for_each(struct namespace_use, use, &pool->waiting_uses, in_waiting_uses) {
		struct target_request *request = list_first_waiting(&use->bounce_waiters);

		request->io.buffer = take(pool, request);
		if (!request->io.buffer)
			continue;
		use->bounce_buffers++;
		list_remove(&request->wait.in_list);
		list_remove(&use->in_waiting_uses);
		if (!list_is_empty(&use->bounce_waiters))
			list_append(&pool->waiting_uses, &use->in_waiting_uses);
		request_resume(request, NVME_SC_SUCCESS);
		return true;
	}
	return false;
}

/* One loop and no recursion, since a backend may finish within the call. */
static void serve(struct bounce_buffers *pool)
{
	if (pool->is_serving)
		return;
	for (pool->is_serving = true; pool->is_serving;)
		pool->is_serving = serve_one(pool);
}

static void join_waiters(struct message *message)
{
	struct target_request *request = request_of_message(message);
	struct bounce_buffers *pool = &request->queue->thread->bounce_buffers;
	struct namespace_use *use = use_of(request);

	list_append(&use->bounce_waiters, &request->wait.in_list);
	if (!list_is_linked(&use->in_waiting_uses))
		list_append(&pool->waiting_uses, &use->in_waiting_uses);
	serve(pool);
}

void bounce_buffer_get(struct target_request *request, request_resume_t *next)
{
	request_wait(request, &free_bounce_buffer, NULL, next);
	join_waiters(&request->wait.message);
}

void bounce_buffer_get_later(struct target_request *request, request_resume_t *next)
{
	request_wait(request, &free_bounce_buffer, NULL, next);
	mailbox_post(request->queue->thread->mailbox, &request->wait.message, join_waiters);
}

void bounce_buffer_put(struct target_request *request)
{
	struct bounce_buffers *pool = &request->queue->thread->bounce_buffers;
	size_t offset = offset_of_buffer(request);

	use_of(request)->bounce_buffers--;
	if (offset < SMALL_OFFSET)
		pool->free_large |= 1ULL << offset / BOUNCE_BUFFER_SIZE;
	else
		pool->free_small |= low_bits(small_ones_needed(request))
				    << (offset - SMALL_OFFSET) / BOUNCE_SMALL_SIZE;
	serve(pool);
}
