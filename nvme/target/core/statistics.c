/* SPDX-License-Identifier: BSD-3-Clause */
/* The control thread's side of the statistics: sums over workers, and the table of hosts. */
#include "nvme/target/core/statistics.h"

#include "nvme/support/cache_lines.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OTHER_HOSTS ""

static void add_kind(struct io_kind_totals *totals, const struct io_kind_counters *counters)
{
	uint64_t inverted = counter_read(&counters->inverted_shortest_time);

	if (inverted && (!totals->commands || ~inverted < totals->shortest_time))
		totals->shortest_time = ~inverted;
	totals->longest_time = MAX(totals->longest_time, counter_read(&counters->longest_time));
	totals->total_time += counter_read(&counters->total_time);
	totals->bytes += counter_read(&counters->bytes);
	for (unsigned i = 0; i < IO_LATENCY_BUCKETS; i++) {
		uint64_t commands = counter_read(&counters->latency_buckets[i]);

		totals->latency_buckets[i] += commands;
		totals->commands += commands;
	}
}

static void sum_workers(const struct target *target, io_counters_slot *slots,
			struct io_totals *totals)
{
	*totals = (struct io_totals){0};
	for (unsigned i = 0; i < target->worker_count; i++) {
		const struct io_counters *counters =
			atomic_load_explicit(&slots[i], memory_order_acquire);

		if (!counters)
			continue;
		for (unsigned kind = 0; kind < IO_KIND_COUNT; kind++) {
			add_kind(&totals->kinds[kind], &counters->kinds[kind]);
			totals->kinds[kind].errors += counter_read(&counters->errors[kind]);
		}
		totals->media_errors += counter_read(&counters->media_errors);
		totals->throttled_commands += counter_read(&counters->throttled_commands);
		totals->throttled_time += counter_read(&counters->throttled_time);
	}
}

size_t target_count_namespaces(const struct target *target)
{
	size_t count = 0;

	list_for_each(struct target_subsystem, subsystem, &target->subsystems, in_target) {
		for (const struct target_namespace *each =
			     target_subsystem_next_namespace(subsystem, 0);
		     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
			count++;
	}
	return count;
}

size_t target_count_hosts(const struct target *target)
{
	return target->counted_host_count;
}

void target_namespace_totals(const struct target_namespace *namespace, struct io_totals *totals)
{
	struct namespace_state *state = namespace_state(namespace);

	sum_workers(state->subsystem->target, state->counters, totals);
}

void target_bdev_totals(struct target *target, const struct bdev *bdev, struct io_totals *totals)
{
	struct namespace_state *state = namespace_of_bdev(target, bdev);

	if (state)
		sum_workers(target, state->counters, totals);
	else
		*totals = (struct io_totals){0};
}

void target_visit_host_totals(const struct target *target, host_totals_visitor *visit,
			      void *context)
{
	struct io_totals totals;

	list_for_each(struct counted_host, host, &target->counted_hosts, in_target) {
		sum_workers(target, host->counters, &totals);
		visit(context, host->nqn, host->io_queues, &totals);
	}
}

void io_counters_free(io_counters_slot *slots, unsigned worker_count)
{
	for (unsigned i = 0; i < worker_count; i++)
		free(slots[i]);
}

/* Whether it may be forgotten. */
static bool is_absent(const struct counted_host *host)
{
	return !host->io_queues && strcmp(host->nqn, OTHER_HOSTS) != 0;
}

static void forget_host(struct target *target, struct counted_host *host)
{
	nqn_tree_remove(&target->counted_hosts_by_nqn, host->nqn);
	list_remove(&host->in_target);
	target->counted_host_count--;
	target->absent_counted_host_count -= is_absent(host);
	io_counters_free(host->counters, target->worker_count);
	free(host);
}

static struct counted_host *find_host(struct target *target, const char *nqn)
{
	return nqn_tree_find(&target->counted_hosts_by_nqn, nqn, struct counted_host);
}

static struct counted_host *add_host(struct target *target, const char *nqn)
{
	size_t size = align_up(sizeof(struct counted_host) +
				       target->worker_count * sizeof(io_counters_slot),
			       CACHE_LINE);
	struct counted_host *host = cache_lines_alloc_zeroed(size);

	if (!host)
		return NULL;
	snprintf(host->nqn, sizeof(host->nqn), "%s", nqn);
	if (!nqn_tree_add(&target->counted_hosts_by_nqn, host->nqn)) {
		free(host);
		return NULL;
	}
	target->absent_counted_host_count += is_absent(host);
	list_append(&target->counted_hosts, &host->in_target);
	target->counted_host_count++;
	return host;
}

static bool make_room_for_host(struct target *target)
{
	if (target->counted_host_count < TARGET_MAX_COUNTED_HOSTS)
		return true;
	if (!target->absent_counted_host_count)
		return false;
	list_for_each(struct counted_host, host, &target->counted_hosts, in_target) {
		if (is_absent(host)) {
			forget_host(target, host);
			return true;
		}
	}
	return false;
}

struct counted_host *counted_host_hold(struct target *target, const char *nqn)
{
	struct counted_host *host = find_host(target, nqn);

	if (!host && make_room_for_host(target))
		host = add_host(target, nqn);
	else if (!host)
		host = find_host(target, OTHER_HOSTS) ?: add_host(target, OTHER_HOSTS);
	if (!host)
		return NULL;
	target->absent_counted_host_count -= is_absent(host);
	host->io_queues++;
	return host;
}

void counted_host_release(struct target *target, struct counted_host *host)
{
	host->io_queues--;
	target->absent_counted_host_count += is_absent(host);
	list_remove(&host->in_target);
	list_append(&target->counted_hosts, &host->in_target);
}

void counted_hosts_destroy(struct target *target)
{
	list_for_each_safe(struct counted_host, host, &target->counted_hosts, in_target)
		forget_host(target, host);
}
