/* SPDX-License-Identifier: BSD-3-Clause */
/* Counters for each thread and device. nvmf_get_stats reports these names, which follow SPDK's. */
#pragma once

#include "nvmfx/util.h"

#define RDMA_COUNTERS(X)                                                                           \
	X(polls)                                                                                   \
	X(idle_polls)                                                                              \
	X(completions)                                                                             \
	X(requests)                                                                                \
	X(request_latency)                                                                         \
	X(pending_free_request)                                                                    \
	X(pending_data_buffer)                                                                     \
	X(pending_rdma_read)                                                                       \
	X(pending_rdma_write)                                                                      \
	X(pending_rdma_send)                                                                       \
	X(total_send_wrs)                                                                          \
	X(send_doorbell_updates)                                                                   \
	X(total_recv_wrs)                                                                          \
	X(recv_doorbell_updates)                                                                   \
	X(invalidations)                                                                           \
	X(capsule_copies)

struct rdma_counters {
	_Alignas(CACHE_LINE) struct {
#define DECLARE_COUNTER(name) counter_t name;
		RDMA_COUNTERS(DECLARE_COUNTER)
#undef DECLARE_COUNTER
	};
};
