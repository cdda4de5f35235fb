/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reports each I/O command of a worker, with where its time went, to whoever asks: the slow-command
 * log, or a trace. While nobody does, a command pays for one test.
 */
#pragma once

#include "daemon/worker/worker.h"
#include "nvme/target/core/wait.h"

enum command_path {
	COMMAND_ON_SOCKET,
	COMMAND_ON_XDP,
	COMMAND_ON_RDMA
};

enum command_outcome {
	COMMAND_ANSWERED,
	COMMAND_UNANSWERED, /* its connection ended first */
	COMMAND_IN_PROGRESS
};

struct command_record {
	uint64_t arrived_at;
	uint64_t waited[WAIT_CAUSE_COUNT]; /* together, all the time since then */
	uint64_t first_block;
	uint32_t block_count; /* 0 for a command that does not name one range */
	uint32_t nsid, length;
	nvme_status_t status; /* if it was answered */
	uint16_t cid;
	uint8_t opcode;
	enum command_path path;
	enum command_outcome outcome;
};

static inline uint64_t command_record_time(const struct command_record *record)
{
	uint64_t time = 0;

	for (unsigned cause = 0; cause < WAIT_CAUSE_COUNT; cause++)
		time += record->waited[cause];
	return time;
}

/* What it waited for longest. */
enum wait_cause command_record_cause(const struct command_record *record);

#define OBSERVE_ALL_FLOWS 0

/* It belongs to the worker while it is in that worker's `observers`. */
struct command_observer {
	struct list in_worker;
	uint64_t flow_id;
	void (*observe)(struct command_observer *observer, const struct target_queue *queue,
			const struct command_record *record);
};

static inline bool worker_has_observers(const struct worker *worker)
{
	return unlikely(!list_is_empty(&worker->observers));
}

bool worker_observes(const struct worker *worker, const struct target_queue *queue);
void worker_report_command(struct worker *worker, const struct target_queue *queue,
			   const struct command_record *record);
