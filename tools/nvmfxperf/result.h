/* SPDX-License-Identifier: BSD-3-Clause */
/* A run's figures: in all, for each namespace and for each core. It outlives the session. */
#pragma once

#include "tools/nvmfxperf/session.h"

struct cpu_time {
	uint64_t user, system;
};

struct namespace_result {
	char target[TARGET_NAME_SIZE];
	uint32_t nsid; /* 0 for a device */
	struct io_stats stats;
};

struct core_result {
	struct cpu_time cpu;
	struct io_stats stats;
};

struct result {
	struct io_stats stats;
	uint64_t elapsed; /* from the end of the warm-up to the last measured I/O's end */
	uint64_t depth, connections; /* of all jobs together */
	struct namespace_result *namespaces;
	size_t namespace_count;
	struct core_result *cores; /* one for each thread */
	size_t core_count;
	struct error error; /* the first, if stats.errors is not 0 */
};

/* `result` starts zeroed. Free it even if this fails. */
int result_allocate(struct result *result, const struct session *session, struct error *error);
void result_free(struct result *result);

void result_add_job(struct result *result, const struct job *job);
void result_add_error(struct result *result, const struct error *error);
