/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A worker's latest slow commands. Only the worker touches its log, so the control thread switches
 * and reads it by a visit.
 */
#pragma once

#include "daemon/worker/observer.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/listener.h"

#define SLOW_LOG_ENTRIES 256
#define SLOW_LOG_DEFAULT_THRESHOLD (10 * MILLISECOND)

/* It has copies of all names, since it outlasts its connection and its namespace. */
struct slow_command {
	struct command_record record;
	uint64_t flow_id;
	struct target_address peer;
	int core;
	uint16_t cntlid, qid;
	char host_nqn[TARGET_NQN_SIZE], subsystem_nqn[TARGET_NQN_SIZE];
	char bdev[BDEV_NAME_SIZE]; /* empty if the NSID names none */
};

struct slow_log {
	struct command_observer observer;
	uint64_t threshold;
	uint64_t cleared_at;
	int core;
	uint64_t added; /* the newest entry is the one before this, in the ring */
	uint64_t counts[WAIT_CAUSE_COUNT]; /* of those added, by their longest wait */
	struct slow_command entries[SLOW_LOG_ENTRIES];
};

/* On the control thread: gives the worker a log, which is off, unless it has one. */
int slow_log_create(struct worker *worker);

/* The rest is for the worker. */

void slow_log_switch(struct worker *worker, bool is_on);
void slow_log_clear(struct slow_log *log);

static inline bool slow_log_is_on(const struct slow_log *log)
{
	return list_is_linked(&log->observer.in_worker);
}

/* Whether the command is slow, and had not ended when the log was cleared. */
bool slow_log_takes(const struct slow_log *log, const struct command_record *record);

void slow_command_fill(struct slow_command *entry, int core, const struct target_queue *queue,
		       const struct command_record *record);
