/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps a buffer from being used again while a NIC or the kernel may still read it, whatever
 * becomes of its connection meanwhile. Only the worker whose pool has the buffer may call these.
 *
 * A reference is charged to nobody and cannot be taken back, so all of a worker's together have a
 * limit. Beyond it, data is copied.
 */
#pragma once

#include "daemon/worker/buffer_waiters.h"

#define MAX_REFERENCED (8 * MIB)

static inline bool buffer_may_ref(const struct worker *worker)
{
	return worker->buffers.referenced < MAX_REFERENCED;
}

static inline void buffer_ref(struct worker *worker, void *buffer)
{
	worker->buffers.referenced += buffer_pool_size_of(&worker->pool, buffer);
	buffer_pool_ref(&worker->pool, buffer);
}

static inline void buffer_unref(struct worker *worker, void *buffer)
{
	worker->buffers.referenced -= buffer_pool_size_of(&worker->pool, buffer);
	buffer_pool_put(&worker->pool, buffer);
	wake_waiters(worker);
}
