/* SPDX-License-Identifier: BSD-3-Clause */
/* Only sums over the workers are ever shown, so the successor's first worker gets them all. */
#include "nvme/target/upgrade/counters.h"

#include "nvme/parcel/members.h"
#include "nvme/support/cache_lines.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/target.h"

static const char *const kind_names[IO_KIND_COUNT] = {
	[IO_READ] = "read",
	[IO_WRITE] = "write",
	[IO_FLUSH] = "flush",
	[IO_WRITE_ZEROES] = "write_zeroes",
	[IO_DEALLOCATE] = "deallocate",
	[IO_COMPARE] = "compare",
	[IO_COPY] = "copy",
	[IO_UNKNOWN] = "unknown",
};
static_assert(IO_KIND_COUNT == 8, "name the new kind above");

static const struct parcel_member total_members[] = {
	PARCEL_NUMBER("media_errors", struct io_totals, media_errors),
	PARCEL_NUMBER("throttled_commands", struct io_totals, throttled_commands),
	PARCEL_NUMBER("throttled_time", struct io_totals, throttled_time),
	{0},
};
PARCEL_OTHER_MEMBERS(struct io_totals, kinds);

static const struct parcel_member kind_members[] = {
	PARCEL_NUMBER("bytes", struct io_kind_totals, bytes),
	PARCEL_NUMBER("errors", struct io_kind_totals, errors),
	PARCEL_NUMBER("total_time", struct io_kind_totals, total_time),
	PARCEL_NUMBER("shortest_time", struct io_kind_totals, shortest_time),
	PARCEL_NUMBER("longest_time", struct io_kind_totals, longest_time),
	{0},
};
PARCEL_OTHER_MEMBERS(struct io_kind_totals, commands, latency_buckets);

static void save_totals(const struct io_totals *totals, struct parcel *parcel)
{
	parcel_begin(parcel, "totals");
	parcel_put_members(parcel, total_members, totals);
	for (unsigned i = 0; i < IO_KIND_COUNT; i++) {
		const struct io_kind_totals *kind = &totals->kinds[i];

		if (!kind->commands && !kind->errors)
			continue;
		parcel_begin(parcel, kind_names[i]);
		parcel_put_members(parcel, kind_members, kind);
		parcel_put_array(parcel, "latency_buckets", kind->latency_buckets,
				 sizeof(kind->latency_buckets));
		parcel_end(parcel);
	}
	parcel_end(parcel);
}

static void load_kind(struct io_counters *counters, enum io_kind index, struct parcel_node *saved)
{
	struct io_kind_counters *kind = &counters->kinds[index];
	struct io_kind_totals totals = {0};

	parcel_get_members(saved, kind_members, &totals);
	parcel_get_array(saved, "latency_buckets", totals.latency_buckets,
			 sizeof(totals.latency_buckets));
	counter_add(&counters->errors[index], totals.errors);
	counter_add(&kind->bytes, totals.bytes);
	counter_add(&kind->total_time, totals.total_time);
	counter_add(&kind->longest_time, totals.longest_time);
	counter_add(&kind->inverted_shortest_time, totals.longest_time ? ~totals.shortest_time : 0);
	for (unsigned i = 0; i < IO_LATENCY_BUCKETS; i++)
		counter_add(&kind->latency_buckets[i], totals.latency_buckets[i]);
}

/* What has had no command gets no counters, as before the upgrade. */
static bool load_totals(io_counters_slot *slot, struct parcel_node *saved)
{
	struct parcel_node group = parcel_get_group(saved, "totals");
	struct io_totals totals = {0};

	parcel_get_members(&group, total_members, &totals);
	for (unsigned i = 0; i < IO_KIND_COUNT; i++) {
		struct parcel_node kind = parcel_get_group(&group, kind_names[i]);

		if (!parcel_exists(&kind) && !totals.throttled_commands)
			continue;
		if (*slot == NULL)
			*slot = cache_lines_alloc_zeroed(sizeof(struct io_counters));
		if (*slot == NULL)
			return false;
		load_kind(*slot, i, &kind);
	}

	struct io_counters *counters = *slot;

	if (counters) {
		counter_add(&counters->media_errors, totals.media_errors);
		counter_add(&counters->throttled_commands, totals.throttled_commands);
		counter_add(&counters->throttled_time, totals.throttled_time);
	}
	return true;
}

void namespace_counters_save(const struct namespace_state *state, struct parcel *parcel)
{
	struct io_totals totals;

	target_namespace_totals(&state->namespace, &totals);
	save_totals(&totals, parcel);
}

bool namespace_counters_load(struct namespace_state *state, struct parcel_node *saved)
{
	return load_totals(&state->counters[0], saved);
}

static void save_host(void *parcel, const char *nqn, unsigned io_queues,
		      const struct io_totals *totals)
{
	(void)io_queues;
	parcel_begin(parcel, "counted_host");
	parcel_put_text(parcel, "nqn", nqn);
	save_totals(totals, parcel);
	parcel_end(parcel);
}

void counted_hosts_save(const struct target *target, struct parcel *parcel)
{
	target_visit_host_totals(target, save_host, parcel);
}

bool counted_hosts_load(struct target *target, struct parcel_node *saved)
{
	/* Each is held until all are there, so that none is forgotten to make room. */
	parcel_for_each(each, saved, "counted_host") {
		struct counted_host *host =
			counted_host_hold(target, parcel_get_text(&each, "nqn") ?: "");

		if (!host || !load_totals(&host->counters[0], &each))
			return false;
	}
	/* A release moves the host to the end, so the order is the same again after the last. */
	for (unsigned left = target->counted_host_count; left; left--) {
		struct counted_host *host =
			list_first(&target->counted_hosts, struct counted_host, in_target);

		while (host->io_queues)
			counted_host_release(target, host);
	}
	return true;
}
