/* SPDX-License-Identifier: BSD-3-Clause */
/* A sample as Prometheus text, in which the series of one metric must stand together. */
#include "daemon/metrics/sample.h"

#include <inttypes.h>

#define ZERO_CELSIUS 273 /* as nvme-cli has it */
#define SECONDS_PER_HOUR 3600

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

/* The metric being printed. */
struct metric {
	FILE *out;
	char name[128];
};

static struct metric begin(FILE *out, const char *group, const char *name, const char *type,
			   const char *help)
{
	struct metric metric = {.out = out};

	snprintf(metric.name, sizeof(metric.name), "nvmfx_%s_%s", group, name);
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", metric.name, help, metric.name, type);
	return metric;
}

static double in_seconds(uint64_t time)
{
	return (double)time / SECOND;
}

/* With thousands of namespaces, series that are still zero would be most of the text. */
static bool is_shown(enum io_kind kind, const struct io_kind_totals *totals)
{
	return kind == IO_READ || kind == IO_WRITE || totals->commands || totals->errors;
}

static void print_io_counter(struct metric metric, const struct io_samples *samples, size_t offset)
{
	for (size_t i = 0; i < samples->count; i++) {
		for (unsigned kind = 0; kind < IO_KIND_COUNT; kind++) {
			const struct io_kind_totals *totals = &samples->items[i].totals.kinds[kind];

			if (is_shown(kind, totals))
				fprintf(metric.out, "%s{%s,operation=\"%s\"} %" PRIu64 "\n",
					metric.name, samples->items[i].labels, kind_names[kind],
					*(const uint64_t *)((const char *)totals + offset));
		}
	}
}

static void print_histogram(const struct metric *metric, const char *labels, const char *kind,
			    const struct io_kind_totals *totals)
{
	uint64_t commands = 0;

	for (unsigned i = 0; i < IO_LATENCY_BUCKETS; i++) {
		uint64_t end_us = (IO_FIRST_BUCKET_END << i) / MICROSECOND;
		char end[32] = "+Inf";

		if (i < IO_LATENCY_BUCKETS - 1)
			snprintf(end, sizeof(end), "%" PRIu64 ".%06" PRIu64, end_us / 1000000,
				 end_us % 1000000);
		commands += totals->latency_buckets[i];
		fprintf(metric->out, "%s_bucket{%s,operation=\"%s\",le=\"%s\"} %" PRIu64 "\n",
			metric->name, labels, kind, end, commands);
	}
	fprintf(metric->out, "%s_sum{%s,operation=\"%s\"} %.9f\n", metric->name, labels, kind,
		in_seconds(totals->total_time));
	fprintf(metric->out, "%s_count{%s,operation=\"%s\"} %" PRIu64 "\n", metric->name, labels,
		kind, commands);
}

static void print_throttling(FILE *out, const char *group, const struct io_samples *samples)
{
	struct metric metric = begin(out, group, "throttled_operations_total", "counter",
				     "Commands that have waited for a rate limit.");

	for (size_t i = 0; i < samples->count; i++) {
		if (samples->items[i].totals.throttled_commands)
			fprintf(out, "%s{%s} %" PRIu64 "\n", metric.name, samples->items[i].labels,
				samples->items[i].totals.throttled_commands);
	}
	metric = begin(out, group, "throttled_seconds_total", "counter",
		       "The time that commands have waited for a rate limit, added up.");
	for (size_t i = 0; i < samples->count; i++) {
		if (samples->items[i].totals.throttled_commands)
			fprintf(out, "%s{%s} %.9f\n", metric.name, samples->items[i].labels,
				in_seconds(samples->items[i].totals.throttled_time));
	}
}

static void print_io(FILE *out, const char *group, const struct io_samples *samples)
{
	print_io_counter(
		begin(out, group, "operations_total", "counter", "Commands that succeeded."),
		samples, offsetof(struct io_kind_totals, commands));
	print_io_counter(begin(out, group, "bytes_total", "counter",
			       "Bytes that they moved, zeroed or deallocated."),
			 samples, offsetof(struct io_kind_totals, bytes));
	print_io_counter(begin(out, group, "errors_total", "counter", "Commands that failed."),
			 samples, offsetof(struct io_kind_totals, errors));
	print_throttling(out, group, samples);

	struct metric latency = begin(out, group, "latency_seconds", "histogram",
				      "From a command's arrival to its successful completion.");

	for (size_t i = 0; i < samples->count; i++) {
		const struct io_sample *item = &samples->items[i];

		for (unsigned kind = 0; kind < IO_KIND_COUNT; kind++) {
			if (item->totals.kinds[kind].commands)
				print_histogram(&latency, item->labels, kind_names[kind],
						&item->totals.kinds[kind]);
		}
	}
}

static void print_namespaces(FILE *out, const struct io_samples *namespaces)
{
	struct metric size = begin(out, "namespace", "size_bytes", "gauge", "The capacity.");

	for (size_t i = 0; i < namespaces->count; i++)
		fprintf(out, "%s{%s} %" PRIu64 "\n", size.name, namespaces->items[i].labels,
			namespaces->items[i].size);
	print_io(out, "namespace", namespaces);
}

static void print_hosts(FILE *out, const struct io_samples *hosts)
{
	struct metric queues = begin(out, "host", "io_queues", "gauge", "Connected I/O queues.");

	for (size_t i = 0; i < hosts->count; i++)
		fprintf(out, "%s{%s} %u\n", queues.name, hosts->items[i].labels,
			hosts->items[i].io_queues);
	print_io(out, "host", hosts);
}

/* One metric of one worker or drive. The metrics are the same for each. */
struct reading {
	const char *name, *type, *help;
	double value;
};

/* These return the reading at `index`, or past the last one a reading without a name. */

static struct reading read_worker(const struct worker_sample *worker, size_t index)
{
	const struct reading readings[] = {
		{"busy_seconds_total", "counter", "Time spent on work, idle polling left out.",
		 in_seconds(worker->busy_time)},
		{"load_ratio", "gauge", "The share of the last second spent on work.",
		 worker->load},
		{"commands_total", "counter", "I/O commands received.", (double)worker->commands},
		{"io_queues", "gauge", "I/O queues served.", worker->io_queues},
	};

	return index < ARRAY_SIZE(readings) ? readings[index] : (struct reading){0};
}

static struct reading read_drive(const struct bdev_health *health, uint64_t now, size_t index)
{
	const struct nvme_smart_log *log = &health->log;
	const struct reading readings[] = {
		{"health_age_seconds", "gauge", "Time since the drive last gave its SMART log.",
		 in_seconds(now - health->read_at)},
		{"critical_warning", "gauge", "The bits of the SMART critical warning.",
		 log->critical_warning},
		{"temperature_celsius", "gauge", "The composite temperature.",
		 smart_temperature(log) - ZERO_CELSIUS},
		{"available_spare_ratio", "gauge", "Spare capacity left.",
		 log->avail_spare / 100.0},
		{"endurance_used_ratio", "gauge", "Rated life used, which may exceed 1.",
		 log->percent_used / 100.0},
		{"media_errors_total", "counter", "Unrecovered data errors in the drive's life.",
		 (double)smart_count(log->media_errors)},
		{"unsafe_shutdowns_total", "counter", "Losses of power without a shutdown.",
		 (double)smart_count(log->unsafe_shutdowns)},
		{"power_on_seconds_total", "counter",
		 "The drive's time under power, in whole hours.",
		 (double)smart_count(log->power_on_hours) * SECONDS_PER_HOUR},
	};

	return index < ARRAY_SIZE(readings) ? readings[index] : (struct reading){0};
}

static void print_workers(FILE *out, const struct metrics_sample *sample)
{
	struct reading first;

	for (size_t index = 0; (first = read_worker(sample->workers, index)).name; index++) {
		struct metric metric = begin(out, "worker", first.name, first.type, first.help);

		for (unsigned i = 0; i < sample->worker_count; i++)
			fprintf(out, "%s{core=\"%u\"} %.15g\n", metric.name,
				sample->workers[i].core,
				read_worker(&sample->workers[i], index).value);
	}
}

static void print_drives(FILE *out, const struct metrics_sample *sample)
{
	const struct drive_sample *drives = sample->drives;
	uint64_t now = sample->taken_at;
	struct metric metric = begin(out, "drive", "failed", "gauge",
				     "1 once a reset has failed to bring the drive back.");
	struct reading first;

	for (size_t i = 0; i < sample->drive_count; i++)
		fprintf(out, "%s{drive=\"%s\"} %d\n", metric.name, drives[i].address,
			drives[i].health.has_failed);
	for (size_t index = 0; (first = read_drive(&drives->health, now, index)).name; index++) {
		metric = begin(out, "drive", first.name, first.type, first.help);
		for (size_t i = 0; i < sample->drive_count; i++) {
			if (drives[i].health.read_at)
				fprintf(out, "%s{drive=\"%s\"} %.15g\n", metric.name,
					drives[i].address,
					read_drive(&drives[i].health, now, index).value);
		}
	}
}

static struct reading read_store(const struct store_sample *store, size_t index)
{
	const struct reading readings[] = {
		{"size_bytes", "gauge", "The room for volumes' data.", (double)store->size},
		{"used_bytes", "gauge", "The part of that which holds data.", (double)store->used},
		{"free_bytes", "gauge", "What is neither used nor reserved for thick volumes.",
		 (double)store->free},
		{"demand_bytes", "gauge", "What thin volumes would still take if all were written.",
		 (double)store->demand},
		{"refused_writes_total", "counter", "Writes that failed for lack of space.",
		 (double)store->refused_writes},
		{"failed", "gauge", "1 while the store's metadata cannot be written.",
		 (double)store->has_failed},
	};

	return index < ARRAY_SIZE(readings) ? readings[index] : (struct reading){0};
}

static void print_stores(FILE *out, const struct metrics_sample *sample)
{
	struct metric metric;
	struct reading first;

	for (size_t index = 0; (first = read_store(sample->stores, index)).name; index++) {
		metric = begin(out, "store", first.name, first.type, first.help);
		for (size_t i = 0; i < sample->store_count; i++)
			fprintf(out, "%s{%s} %.15g\n", metric.name, sample->stores[i].labels,
				read_store(&sample->stores[i], index).value);
	}
	metric = begin(out, "volume", "size_bytes", "gauge", "The size that hosts see.");
	for (size_t i = 0; i < sample->volume_count; i++)
		fprintf(out, "%s{%s} %" PRIu64 "\n", metric.name, sample->volumes[i].labels,
			sample->volumes[i].size);
	metric = begin(out, "volume", "used_bytes", "gauge",
		       "The space that it takes beyond its parent snapshot's.");
	for (size_t i = 0; i < sample->volume_count; i++)
		fprintf(out, "%s{%s} %" PRIu64 "\n", metric.name, sample->volumes[i].labels,
			sample->volumes[i].used);
}

static struct reading read_mirror(const struct mirror_sample *mirror, size_t index)
{
	const struct reading readings[] = {
		{"members", "gauge", "Its members, in whatever state.", mirror->members},
		{"current_members", "gauge", "Those that have all of the data.",
		 mirror->current_members},
		{"degraded", "gauge", "1 while a member is not current, or there is only one.",
		 mirror->is_degraded},
		{"drops_total", "counter", "Times that a member failed or hung.",
		 (double)mirror->drops},
		{"repaired_reads_total", "counter", "Reads that another member had to serve.",
		 (double)mirror->repaired_reads},
		{"unreadable_bytes", "gauge", "What a rebuild can read from no member.",
		 (double)mirror->unreadable_bytes},
		{"differing_blocks", "gauge", "What the last scrub found to differ, and left so.",
		 (double)mirror->differing_blocks},
		{"scrub_timestamp_seconds", "gauge", "When a scrub last reached the end, or 0.",
		 (double)mirror->scrubbed_at},
	};

	return index < ARRAY_SIZE(readings) ? readings[index] : (struct reading){0};
}

static void print_mirrors(FILE *out, const struct metrics_sample *sample)
{
	struct reading first;

	for (size_t index = 0; (first = read_mirror(sample->mirrors, index)).name; index++) {
		struct metric metric = begin(out, "mirror", first.name, first.type, first.help);

		for (size_t i = 0; i < sample->mirror_count; i++)
			fprintf(out, "%s{%s} %.15g\n", metric.name, sample->mirrors[i].labels,
				read_mirror(&sample->mirrors[i], index).value);
	}
}

static void print_progress(FILE *out, const struct metrics_sample *sample)
{
	struct metric metric = begin(out, "progress", "done_bytes", "gauge",
				     "How far a rebuild, scrub or move is.");

	for (size_t i = 0; i < sample->progress_count; i++)
		fprintf(out, "%s{%s} %" PRIu64 "\n", metric.name, sample->progress[i].labels,
			sample->progress[i].done);
	metric = begin(out, "progress", "total_bytes", "gauge", "How far it has to go in all.");
	for (size_t i = 0; i < sample->progress_count; i++)
		fprintf(out, "%s{%s} %" PRIu64 "\n", metric.name, sample->progress[i].labels,
			sample->progress[i].total);
}

static void print_daemon(FILE *out, const struct metrics_sample *sample)
{
	struct metric metric = begin(out, "build", "info", "gauge", "The daemon's version.");

	fprintf(out, "%s{version=\"" NVMFX_VERSION "\"} 1\n", metric.name);
	metric = begin(out, "admin", "queues", "gauge", "Connected admin and discovery queues.");
	fprintf(out, "%s %u\n", metric.name, sample->admin_queues);
	metric = begin(out, "io", "queues", "gauge", "Connected I/O queues on each path.");
	fprintf(out, "%s{path=\"xdp\"} %u\n", metric.name, sample->xdp_queues);
	fprintf(out, "%s{path=\"socket\"} %u\n", metric.name, sample->socket_queues);
	fprintf(out, "%s{path=\"rdma\"} %u\n", metric.name, sample->rdma_queues);
	metric = begin(out, "tls", "queues", "gauge", "Connected queues of any kind that use TLS.");
	fprintf(out, "%s %u\n", metric.name, sample->secured_queues);
	for (unsigned i = 0; i < sample->counter_count; i++) {
		metric = begin(out, sample->counters[i].name, "total", "counter",
			       "The counter of this name in nvmfx_get_status.");
		fprintf(out, "%s %" PRIu64 "\n", metric.name, sample->counters[i].value);
	}
}

static void print_troubles(FILE *out, const struct metrics_sample *sample)
{
	const struct {
		const char *group, *name, *help;
		unsigned value;
	} gauges[] = {
		{"pending", "bdevs", "Devices that served before and are waited for.",
		 sample->pending_bdevs},
		{"pending", "addresses", "Addresses that cannot be listened on yet.",
		 sample->pending_addresses},
		{"failed", "bdevs", "Devices that have failed.", sample->failed_bdevs},
		{"state", "unstored", "1 while the state directory cannot be written.",
		 sample->has_unstored_state},
		{"subsystem_moves", "unfinished_switches",
		 "Subsystems that are given up, and that another daemon may not serve yet.",
		 sample->unfinished_switches},
		{"paths", "drained", "1 while hosts are told not to use this daemon.",
		 sample->is_drained},
	};

	for (size_t i = 0; i < ARRAY_SIZE(gauges); i++) {
		struct metric metric =
			begin(out, gauges[i].group, gauges[i].name, "gauge", gauges[i].help);

		fprintf(out, "%s %u\n", metric.name, gauges[i].value);
	}
}

void metrics_sample_print(const struct metrics_sample *sample, FILE *out)
{
	print_daemon(out, sample);
	print_troubles(out, sample);
	print_workers(out, sample);
	if (sample->drive_count)
		print_drives(out, sample);
	if (sample->store_count)
		print_stores(out, sample);
	if (sample->mirror_count)
		print_mirrors(out, sample);
	if (sample->progress_count)
		print_progress(out, sample);
	print_namespaces(out, &sample->namespaces);
	print_hosts(out, &sample->hosts);
}
