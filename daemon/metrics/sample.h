/* SPDX-License-Identifier: BSD-3-Clause */
/* A copy of all that the metrics show: the control thread takes it, and any thread may print it. */
#pragma once

#include "daemon/server.h"
#include "nvme/bdev/core/health.h"
#include "nvme/pci/binding.h"
#include "nvme/target/core/statistics.h"

#include <stdio.h>

#define METRICS_MAX_COUNTERS 128

/* A namespace or a host. */
struct io_sample {
	char *labels;	    /* as between the braces of a series */
	uint64_t size;	    /* of a namespace */
	unsigned io_queues; /* of a host */
	struct io_totals totals;
};

struct io_samples {
	struct io_sample *items;
	size_t count;
};

struct drive_sample {
	char address[PCI_ADDRESS_SIZE];
	struct bdev_health health;
};

struct store_sample {
	char *labels;
	uint64_t size, used, free, demand, refused_writes, has_failed;
};

struct volume_sample {
	char *labels;
	uint64_t size, used;
};

struct mirror_sample {
	char *labels;
	unsigned members, current_members;
	bool is_degraded;
	uint64_t drops, repaired_reads, unreadable_bytes, differing_blocks, scrubbed_at;
};

struct progress_sample {
	char *labels;
	uint64_t done, total;
};

struct worker_sample {
	unsigned core, io_queues;
	uint64_t busy_time, commands;
	double load;
};

struct metrics_sample {
	uint64_t taken_at;
	struct io_samples namespaces, hosts;
	struct drive_sample *drives;
	size_t drive_count;
	struct store_sample *stores;
	struct volume_sample *volumes;
	size_t store_count, volume_count;
	struct mirror_sample *mirrors;
	size_t mirror_count;
	struct progress_sample *progress;
	size_t progress_count;
	struct worker_sample workers[MAX_WORKERS];
	unsigned worker_count;
	unsigned pending_bdevs, pending_addresses, unfinished_switches, failed_bdevs;
	bool has_unstored_state, is_drained;
	unsigned admin_queues, xdp_queues, socket_queues, rdma_queues, secured_queues;
	struct {
		const char *name;
		uint64_t value;
	} counters[METRICS_MAX_COUNTERS];
	unsigned counter_count;
	bool lacks_memory;
};

/* NULL without memory. */
struct metrics_sample *metrics_sample_take(struct server *server);
void metrics_sample_free(struct metrics_sample *sample);

/* In Prometheus's text format, version 0.0.4. On any thread. */
void metrics_sample_print(const struct metrics_sample *sample, FILE *out);
