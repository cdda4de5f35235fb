/* SPDX-License-Identifier: BSD-3-Clause */
/* Fused Compare and Write. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_controller;
struct target_namespace;
struct target_request;

/* Pairs halves. For each command that is not plain, in the order of arrival. */
void fused_note_arrival(struct target_request *request);

nvme_status_t fused_prepare(struct target_request *half);
void fused_execute(struct target_request *half);

/* Completes the half, though never before its first, and fails its partner too. */
void fused_fail(struct target_request *half, nvme_status_t status);

void fused_describe_controller(const struct target_controller *controller, struct nvme_id_ctrl *id);
void fused_describe_namespace(const struct target_namespace *namespace, struct nvme_id_ns *id);
