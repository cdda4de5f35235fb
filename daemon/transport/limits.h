/* SPDX-License-Identifier: BSD-3-Clause */
/* The options that every transport has. Messages name them as nvmf_create_transport does. */
#pragma once

#include "nvme/target/queue.h"

#define DEFAULT_QUEUE_DEPTH 128
/* Linux cannot split a passthrough command, and refuses one that is longer than MDTS. */
#define DEFAULT_MAX_IO_SIZE MIB
#define DEFAULT_LIMITS                                                                             \
	.max_queue_depth = DEFAULT_QUEUE_DEPTH, .max_admin_queue_depth = DEFAULT_QUEUE_DEPTH,      \
	.max_io_queues = 127, .max_io_size = DEFAULT_MAX_IO_SIZE, .abort_timeout_sec = 1

int limits_check(const struct target_limits *limits, struct error *error);

/* Brings checked limits within what can be served, as SPDK does, and logs each change. */
void limits_adjust(struct target_limits *limits, const char *transport);

/* Sets the option to `usable`, with a warning if that changes it. */
void limits_replace(const char *transport, const char *name, uint32_t *value, uint32_t usable);
