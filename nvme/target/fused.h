/* SPDX-License-Identifier: BSD-3-Clause */
/* Fused Compare and Write. */
#pragma once

#include "nvme/target/internal.h"

static inline bool is_half(const struct nvme_sqe *sqe)
{
	return is_first_half(sqe) || is_second_half(sqe);
}

/* For each command that is a half or follows a first half, in the order of their arrival. */
void fused_note_arrival(struct target_request *request);

nvme_status_t fused_prepare(struct target_request *half);
void fused_execute(struct target_request *half);

/* Completes the half, though never before its first, and sees to its partner. */
void fused_fail(struct target_request *half, nvme_status_t status);

void fused_describe_controller(const struct target_controller *controller, struct nvme_id_ctrl *id);
void fused_describe_namespace(const struct target_namespace *namespace, struct nvme_id_ns *id);
