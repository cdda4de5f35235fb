/* SPDX-License-Identifier: BSD-3-Clause */
/* I/O on a device through io_uring, in the manner of the initiator's queues. */
#pragma once

#include "tools/nvmfxperf/device.h"

#define RING_MAX_DEPTH 32768

struct ring;

/* The caller keeps at most `depth` I/Os in flight. */
struct ring *ring_open(const struct device *device, uint32_t depth, struct error *error);
void ring_close(struct ring *ring);

void ring_submit(struct ring *ring, struct nvmfx_io *io);

/* Hands what has been submitted to the kernel. */
int ring_flush(struct ring *ring, struct error *error);

/* The next finished I/O, or NULL. One that failed has an errno as its result, or 0 if short. */
struct nvmfx_io *ring_reap(struct ring *ring);

struct pollfd ring_pollfd(const struct ring *ring);
