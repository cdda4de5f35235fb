/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/bounce_buffer.h"

void target_thread_set_bounce_buffers(struct target_thread *thread, void *memory)
{
	struct bounce_buffers *bounce_buffers = &thread->bounce_buffers;

	for (bounce_buffers->free_count = 0; bounce_buffers->free_count < BOUNCE_BUFFER_COUNT;
	     bounce_buffers->free_count++)
		bounce_buffers->free[bounce_buffers->free_count] =
			(uint8_t *)memory + bounce_buffers->free_count * BOUNCE_BUFFER_SIZE;
}

static uint8_t *buffers_of_namespace(const struct target_request *request)
{
	return &namespace_state(request->namespace)->uses[request->queue->thread->index].slots;
}

static struct target_request *next_to_serve(const struct bounce_buffers *bounce_buffers)
{
	list_for_each(struct target_request, request, &bounce_buffers->waiters, waiting) {
		if (*buffers_of_namespace(request) < BOUNCE_BUFFERS_PER_NAMESPACE)
			return request;
	}
	return NULL;
}

/* One loop and no recursion, since a backend may finish within the call. */
static void serve(struct bounce_buffers *bounce_buffers)
{
	struct target_request *request;

	if (bounce_buffers->is_serving)
		return;
	bounce_buffers->is_serving = true;
	while (bounce_buffers->free_count && (request = next_to_serve(bounce_buffers))) {
		list_remove(&request->waiting);
		++*buffers_of_namespace(request);
		request->io.buffer = bounce_buffers->free[--bounce_buffers->free_count];
		request->errand.next(request);
	}
	bounce_buffers->is_serving = false;
}

void bounce_buffer_get(struct target_request *request, request_step_t *next)
{
	struct bounce_buffers *bounce_buffers = &request->queue->thread->bounce_buffers;

	request->errand.next = next;
	list_append(&bounce_buffers->waiters, &request->waiting);
	serve(bounce_buffers);
}

void bounce_buffer_put(struct target_request *request)
{
	struct bounce_buffers *bounce_buffers = &request->queue->thread->bounce_buffers;

	--*buffers_of_namespace(request);
	bounce_buffers->free[bounce_buffers->free_count++] = request->io.buffer;
	serve(bounce_buffers);
}

static void get_now(struct message *message)
{
	struct target_request *request =
		container_of(message, struct target_request, errand.message);

	bounce_buffer_get(request, request->errand.next);
}

void bounce_buffer_get_later(struct target_request *request, request_step_t *next)
{
	request->errand.next = next;
	mailbox_post(request->queue->thread->mailbox, &request->errand.message, get_now);
}
