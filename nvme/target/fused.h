/* SPDX-License-Identifier: BSD-3-Clause */
/* Fused Compare and Write. */
#pragma once

#include "nvme/target/internal.h"

static inline bool is_half(const struct nvme_sqe *sqe)
{
	return is_first_half(sqe) || is_second_half(sqe);
}

/* Whether a failure of the request is for fused_fail() to report. */
static inline bool is_unsettled_half(const struct target_request *request)
{
	return is_half(&request->sqe) && request->queue->thread && !request->half.is_settled;
}

/* For each command that is a half or follows a first half, in the order of their arrival. */
void fused_note_arrival(struct target_request *request);

nvme_status_t fused_prepare(struct target_request *half);
void fused_execute(struct target_request *half);

/* Completes the half, though never before its first, and sees to its partner. */
void fused_fail(struct target_request *half, nvme_status_t status);

/* The first half takes the pair's turn at a rate limit. Defers the second if that is deferred. */
bool fused_follow(struct target_request *second, request_resume_t *resume);

/* For a half that is parked for its partner. The caller holds a reference on the queue. */
void fused_stop_waiting(struct target_request *half);

void fused_describe_controller(const struct target_controller *controller, struct nvme_id_ctrl *id);
void fused_describe_namespace(const struct target_namespace *namespace, struct nvme_id_ns *id);
