/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps the claims that were refused, and gives them turns. Internal; buffers.h has the design. */
#pragma once

#include "daemon/worker/buffer_rules.h"

/* Where others wait that came before this claim, or NULL. */
struct buffer_waiters *buffer_waiters_ahead(const struct buffer_user *user,
					    struct buffer_claim claim, struct parties parties);

/* Waits at whatever refused the claim. With GRANTED, that is behind those ahead of it. */
void buffer_waiter_wait(struct buffer_waiter *waiter, struct buffer_claim claim,
			struct parties parties, enum claim_verdict verdict);

/* Waits for a buffer that no share limits. */
void buffer_waiter_wait_for_pool(struct buffer_waiter *waiter, uint32_t size);

/* The user holds less, so those that waited for that go on to wait for their host. */
void buffer_user_wake(struct buffer_user *user);

/* The worker's `serve` task. */
void buffer_waiters_serve(struct loop_task *task);

static inline void wake_waiters(struct worker *worker)
{
	if (unlikely(!list_is_empty(&worker->buffers.waiting)))
		loop_task_schedule(&worker->loop, &worker->buffers.serve);
}
