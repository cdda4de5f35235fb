/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfxperf's command line. */
#pragma once

#include "nvme/host/controller/extras.h"
#include "nvme/pci/binding.h"

#include <sched.h>

#define MAX_ADDRESSES 64

enum perf_command {
	COMMAND_MEASURE,
	COMMAND_IDENTIFY,
	COMMAND_DISCOVER,
};

struct options {
	enum perf_command command;
	struct host_path paths[MAX_ADDRESSES];
	unsigned path_count;
	const char *devices[MAX_ADDRESSES];
	unsigned device_count;
	char allowed_drives[MAX_ADDRESSES][PCI_ADDRESS_SIZE];
	unsigned allowed_drive_count;
	struct nvmfx_options host;
	struct nvmfx_key_files key_files;
	struct nvmfx_keys *keys; /* last as long as the process */
	bool wants_tls;
	uint32_t depth; /* of each job */
	uint32_t queues_per_job, unused_queues_per_job;
	uint32_t queue_entries;
	uint32_t io_size, buffer_alignment;
	const char *pattern;
	bool is_random;
	double zipf_theta; /* 0: uniform */
	uint32_t read_percent;
	uint64_t io_limit; /* of each job; 0: none */
	bool io_limit_is_percent;
	uint64_t warmup, duration;
	uint64_t working_set; /* of each job, in bytes; 0: its whole share */
	uint64_t seed;
	unsigned cores[CPU_SETSIZE];
	unsigned core_count; /* 0: one thread, not pinned */
	bool use_every_core, verify, force, json, progress;
	bool continues_on_error;
	unsigned latency_detail; /* how often -L is given */
	bool has_seed, has_io_size, has_hugemem_size;
	uint64_t spdk_options_given;
};

static inline bool load_writes(const struct options *options)
{
	return options->read_percent < 100;
}

static inline struct host_extras path_extras(const struct options *options,
					     const struct host_path *path)
{
	return (struct host_extras){.source_address = path->source, .keys = options->keys};
}

/* Exits after --help or --version. */
int options_read(struct options *options, int argc, char **argv, struct error *error);
