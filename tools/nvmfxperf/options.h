/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfxperf's command line. */
#pragma once

#include "nvme/host/host.h"

#include <sched.h>

#define MAX_ADDRESSES 64

enum perf_command {
	COMMAND_MEASURE,
	COMMAND_IDENTIFY,
	COMMAND_DISCOVER,
};

struct options {
	enum perf_command command;
	struct nvmfx_address addresses[MAX_ADDRESSES];
	unsigned address_count;
	const char *devices[MAX_ADDRESSES];
	unsigned device_count;
	struct nvmfx_options host;
	uint32_t depth; /* of each job */
	uint32_t queues_per_job;
	uint32_t io_size;
	const char *pattern;
	bool is_random;
	uint32_t read_percent;
	uint64_t warmup, duration;
	uint64_t working_set; /* of each job, in bytes; 0: its whole share */
	uint64_t seed;
	unsigned cores[CPU_SETSIZE];
	unsigned core_count; /* 0: one thread, not pinned */
	bool use_every_core, verify, force, json, progress;
	bool has_seed;
};

static inline bool load_writes(const struct options *options)
{
	return options->read_percent < 100;
}

/* Exits after --help or --version. */
int options_read(struct options *options, int argc, char **argv, struct error *error);
