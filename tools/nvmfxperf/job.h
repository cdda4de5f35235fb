/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A job is one thread's work on one namespace. It divides its part of the namespace into slots of
 * one I/O each. With --verify no other job shares that part, and a slot has at most one I/O in
 * flight, so that what a read must return is always known.
 */
#pragma once

#include "tools/nvmfxperf/histogram.h"
#include "tools/nvmfxperf/options.h"
#include "tools/nvmfxperf/ring.h"
#include "tools/nvmfxperf/zipf.h"

#include <stdatomic.h>

enum phase {
	PHASE_MEASURE,
	PHASE_FILL,	 /* write every slot that is left, so that a later run can verify reads */
	PHASE_READ_BACK, /* read every slot that was written */
};

struct io_stats {
	uint64_t reads, writes; /* that succeeded in PHASE_MEASURE */
	uint64_t errors;
	uint64_t verified_blocks;
	struct histogram latency;
};

struct job {
	/* Set before job_open(). */
	const struct options *options;
	const char *target_name;
	struct nvmfx_controller *controller; /* NULL for a device */
	const struct device *device;
	struct nvmfx_namespace ns;
	uint32_t index;
	uint32_t disk;		     /* the index of its namespace or device */
	uint32_t share, share_count; /* its index among the jobs on that disk */

	uint32_t blocks_per_io;
	uint64_t first_lba, slot_count;
	struct slot *slots; /* with --verify */
	uint32_t depth;
	struct task *tasks;
	uint8_t *buffers;
	struct nvmfx_queue **queues; /* the unused ones come last */
	uint32_t queue_count, unused_queue_count;
	struct ring *ring; /* for a device, in place of queues */

	enum phase phase;
	uint64_t counted_from; /* I/O that ends sooner is left out of the figures */
	uint64_t deadline;     /* from then on, no more I/O is started */
	uint64_t ios_left;     /* to start in PHASE_MEASURE */
	struct zipf zipf;
	uint64_t next_slot;
	uint64_t random_state;
	uint32_t in_flight;
	bool has_written, has_failed;
	_Atomic uint64_t finished; /* I/Os of every phase, for the progress line */
	struct io_stats stats;
	struct error error; /* the first that occurred */
};

/* Checks the workload against the namespace, and allocates. Then add each queue, if any. */
int job_open(struct job *job, struct error *error);
int job_add_queue(struct job *job, struct error *error);

/* Fails if the disk holds a file system or the like. Call it before job_begin(). */
int job_check_signatures(const struct job *job, struct error *error);

/* Harmless on a job that is zeroed or partly open. */
void job_close(struct job *job);

/* Starts a phase, which is over when nothing is in flight. */
void job_begin(struct job *job, enum phase phase, uint64_t counted_from, uint64_t deadline);

/* Reaps and replaces finished I/O. Returns whether there was any. */
bool job_poll(struct job *job);
