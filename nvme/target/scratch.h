/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory that Compare and Copy read into. Each worker has a few slots in the DMA region. A command
 * holds one for one chunk, and waits for it as it would in a full backend. A namespace gets only a
 * share of them, so that a device that has stalled holds up no other.
 */
#pragma once

#include "nvme/target/internal.h"

#define SCRATCH_SLOT_SIZE (TARGET_SCRATCH_SIZE / SCRATCH_SLOTS)
#define SCRATCH_SLOTS_PER_NAMESPACE 4

/* Runs `next`, perhaps at once, with a slot in `io.buffer`. The caller holds the namespace. */
void scratch_get(struct target_request *request, request_step_t *next);
void scratch_put(struct target_request *request);

/* Gets another slot in the worker's next pass, so that a long command does not monopolize it. */
void scratch_get_later(struct target_request *request, request_step_t *next);

static inline uint32_t scratch_chunk_blocks(const struct target_request *request, uint32_t left)
{
	return MIN(left, SCRATCH_SLOT_SIZE / request->namespace->bdev->block_size);
}
