/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory that Compare and Copy read into. Each worker has a few buffers in the DMA region, and a
 * command holds one for one chunk. A namespace gets only a share of the large ones. When devices
 * that have stalled hold them all, each other namespace still gets one of the many small ones.
 */
#pragma once

#include "nvme/target/core/limits.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/thread.h"
#include "nvme/target/core/wait.h"

#define BOUNCE_BUFFER_SIZE (128 * KIB)
#define BOUNCE_BUFFER_COUNT 12
#define BOUNCE_BUFFERS_PER_NAMESPACE 4
#define BOUNCE_SMALL_SIZE (8 * KIB) /* a larger block takes several */
#define BOUNCE_SMALL_COUNT 64

/* TARGET_BOUNCE_MEMORY_SIZE bytes. */
void bounce_buffers_set_memory(struct bounce_buffers *pool, void *memory);

/* Runs `next`, perhaps at once, with a buffer in `io.buffer`. The caller holds the namespace. */
void bounce_buffer_get(struct target_request *request, request_resume_t *next);
void bounce_buffer_put(struct target_request *request);

/* Gets another in the worker's next pass, so that a long command does not monopolize the worker. */
void bounce_buffer_get_later(struct target_request *request, request_resume_t *next);

/* How many of `left` blocks fit in the buffer that the request has. */
uint32_t bounce_buffer_chunk_blocks(const struct target_request *request, uint32_t left);
