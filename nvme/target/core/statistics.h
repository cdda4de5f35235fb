/* SPDX-License-Identifier: BSD-3-Clause */
/* What the target has done for each namespace and each host. Read it on the control thread. */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/support/clock.h"

struct target;
struct target_namespace;

/* The first ones equal `enum bdev_operation`. */
enum io_kind {
	IO_READ = BDEV_READ,
	IO_WRITE = BDEV_WRITE,
	IO_FLUSH = BDEV_FLUSH,
	IO_WRITE_ZEROES = BDEV_WRITE_ZEROES,
	IO_DEALLOCATE = BDEV_DEALLOCATE,
	IO_COMPARE,
	IO_COPY,
	IO_UNKNOWN, /* an opcode that we lack, so only ever an error */
	IO_KIND_COUNT
};

/* Each bucket is twice as wide as the one before, and the last has no end. */
#define IO_LATENCY_BUCKETS 20
#define IO_FIRST_BUCKET_END (8 * MICROSECOND)

/* All but `errors` is about commands that succeeded. Times are in nanoseconds. */
struct io_kind_totals {
	uint64_t commands, bytes, errors;
	uint64_t total_time;
	uint64_t shortest_time, longest_time; /* kept for namespaces only */
	uint64_t latency_buckets[IO_LATENCY_BUCKETS];
};

struct io_totals {
	struct io_kind_totals kinds[IO_KIND_COUNT];
	uint64_t media_errors;
	uint64_t throttled_commands,
		throttled_time; /* of the waits for a rate limit that have ended */
};

size_t target_count_namespaces(const struct target *target);
void target_namespace_totals(const struct target_namespace *namespace, struct io_totals *totals);

/* Those of the device's namespace, or zeros if it has none. */
void target_bdev_totals(struct target *target, const struct bdev *bdev, struct io_totals *totals);

/*
 * A host's totals span its subsystems and outlive its connections. To make room for a new host,
 * the one that left first is forgotten. If all are connected, the new one counts under the NQN "".
 */
#define TARGET_MAX_COUNTED_HOSTS 1024

typedef void host_totals_visitor(void *context, const char *nqn, unsigned io_queues,
				 const struct io_totals *totals);

size_t target_count_hosts(const struct target *target);
void target_visit_host_totals(const struct target *target, host_totals_visitor *visit,
			      void *context);
