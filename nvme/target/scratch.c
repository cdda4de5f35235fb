/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/scratch.h"

void target_thread_set_scratch(struct target_thread *thread, void *memory)
{
	struct scratch *scratch = &thread->scratch;

	for (scratch->free_count = 0; scratch->free_count < SCRATCH_SLOTS; scratch->free_count++)
		scratch->free[scratch->free_count] =
			(uint8_t *)memory + scratch->free_count * SCRATCH_SLOT_SIZE;
}

static uint8_t *slots_of_namespace(const struct target_request *request)
{
	return &namespace_state(request->namespace)->uses[request->queue->thread->index].slots;
}

static struct target_request *next_to_serve(const struct scratch *scratch)
{
	list_for_each(struct target_request, request, &scratch->waiters, waiting) {
		if (*slots_of_namespace(request) < SCRATCH_SLOTS_PER_NAMESPACE)
			return request;
	}
	return NULL;
}

/* One loop and no recursion, since a backend may finish within the call. */
static void serve(struct scratch *scratch)
{
	struct target_request *request;

	if (scratch->is_serving)
		return;
	scratch->is_serving = true;
	while (scratch->free_count && (request = next_to_serve(scratch))) {
		list_remove(&request->waiting);
		++*slots_of_namespace(request);
		request->io.buffer = scratch->free[--scratch->free_count];
		request->errand.next(request);
	}
	scratch->is_serving = false;
}

void scratch_get(struct target_request *request, request_step_t *next)
{
	struct scratch *scratch = &request->queue->thread->scratch;

	request->errand.next = next;
	list_append(&scratch->waiters, &request->waiting);
	serve(scratch);
}

void scratch_put(struct target_request *request)
{
	struct scratch *scratch = &request->queue->thread->scratch;

	--*slots_of_namespace(request);
	scratch->free[scratch->free_count++] = request->io.buffer;
	serve(scratch);
}

static void get_now(struct message *message)
{
	struct target_request *request =
		container_of(message, struct target_request, errand.message);

	scratch_get(request, request->errand.next);
}

void scratch_get_later(struct target_request *request, request_step_t *next)
{
	request->errand.next = next;
	mailbox_post(request->queue->thread->mailbox, &request->errand.message, get_now);
}
