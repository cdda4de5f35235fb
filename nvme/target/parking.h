/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Requests that wait for longer than a backend takes: for a rate limit, or for the other half of
 * a fused pair. They hold no namespace and nothing of their worker's, so they can be aborted, end
 * with their queue, and move with it.
 */
#pragma once

#include "nvme/target/internal.h"

/* With `resume`, the transport has yet to execute the request. It holds a queue reference. */
void request_park(struct target_request *request, request_resume_t *resume);

/* The caller holds a reference on the queue. */
void request_unpark(struct target_request *request);

/* Lets a request that waits for a rate limit go on, or fails it with a non-zero `status`. */
void request_release(struct target_request *request, nvme_status_t status);

void parking_join_thread(struct target_queue *queue);
void parking_abort_all(struct target_queue *queue);

/* On the control thread: whether an Abort could find something. */
bool parking_is_in_use(const struct target_controller *controller, uint16_t qid);

/* Returns whether this worker had such a request. */
bool parking_abort(const struct target_thread *thread, const struct target_controller *controller,
		   uint16_t qid, uint16_t cid);
