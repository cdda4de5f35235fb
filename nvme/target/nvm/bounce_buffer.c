/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/nvm/bounce_buffer.h"

#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/wait.h"

static const struct wait_reason free_bounce_buffer = {
	.description = "a Compare or Copy is waiting for a bounce buffer",
};

static uint8_t *buffers_of_namespace(const struct target_request *request)
{
	unsigned worker = request->queue->thread->index;

	return &namespace_state(request->namespace)->uses[worker].bounce_buffers;
}

static struct target_request *next_to_serve(const struct bounce_buffers *pool)
{
	list_for_each(struct target_request, request, &pool->waiters, wait.in_list) {
		if (*buffers_of_namespace(request) < BOUNCE_BUFFERS_PER_NAMESPACE)
			return request;
	}
	return NULL;
}

/* One loop and no recursion, since a backend may finish within the call. */
static void serve(struct bounce_buffers *pool)
{
	struct target_request *request;

	if (pool->is_serving)
		return;
	pool->is_serving = true;
	while (pool->free_count && (request = next_to_serve(pool))) {
		++*buffers_of_namespace(request);
		request->io.buffer = pool->free[--pool->free_count];
		request_resume(request, NVME_SC_SUCCESS);
	}
	pool->is_serving = false;
}

static void join_waiters(struct message *message)
{
	struct target_request *request = request_of_message(message);
	struct bounce_buffers *pool = &request->queue->thread->bounce_buffers;

	list_append(&pool->waiters, &request->wait.in_list);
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

	--*buffers_of_namespace(request);
	pool->free[pool->free_count++] = request->io.buffer;
	serve(pool);
}
