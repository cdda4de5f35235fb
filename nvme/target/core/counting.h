/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How workers count I/O.
 *
 * Each worker has its own counters for each namespace and each host, so counting shares no line,
 * and a queue that moves or ends takes nothing with it. They are allocated at the worker's first
 * command there: most workers never see most namespaces.
 *
 * Every command is timed, but by a coarse clock, which is read for the first completion of a pass
 * and then once in COMPLETIONS_PER_CLOCK_READING.
 */
#pragma once

#include "nvme/target/core/limits.h"
#include "nvme/target/core/statistics.h"

struct target;
struct target_namespace;
struct target_request;

#define COMPLETIONS_PER_CLOCK_READING 32

struct io_kind_counters {
	_Alignas(CACHE_LINE) counter_t bytes;
	counter_t total_time, longest_time;
	counter_t inverted_shortest_time; /* so that it too starts at zero and grows */
	counter_t latency_buckets[IO_LATENCY_BUCKETS];
};

struct io_counters {
	struct io_kind_counters kinds[IO_KIND_COUNT];
	counter_t errors[IO_KIND_COUNT];
	counter_t media_errors;
	counter_t throttled_commands, throttled_time;
};

/* One for each worker, NULL until that worker needs it. */
typedef _Atomic(struct io_counters *) io_counters_slot;

struct counted_host {
	struct list in_target; /* those without a queue are in the order in which they left */
	unsigned io_queues;
	char nqn[TARGET_NQN_SIZE];
	_Alignas(CACHE_LINE) io_counters_slot counters[];
};

/* On the queue's worker, before the request is completed. `namespace` may be NULL. */
void count_success(const struct target_request *request, struct target_namespace *namespace,
		   enum io_kind kind, uint64_t bytes);
void count_error(const struct target_request *request, nvme_status_t status);
void count_throttled(const struct target_request *request, uint64_t time);
enum io_kind io_kind_of(uint8_t opcode);

void io_counters_free(io_counters_slot *slots, unsigned worker_count);

/* For an I/O queue, from its Connect to its release. Returns NULL without memory. */
struct counted_host *counted_host_hold(struct target *target, const char *nqn);
void counted_host_release(struct target *target, struct counted_host *host);
void counted_hosts_destroy(struct target *target);
