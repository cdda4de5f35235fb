/* SPDX-License-Identifier: BSD-3-Clause */
/* Every rate is over the whole run's time, so that the parts add up to the total. */
#include "tools/nvmfxperf/report.h"

#include "nvme/support/clock.h"
#include "nvme/support/output.h"
#include "nvme/support/table.h"

#include <inttypes.h>

static const struct percentile {
	const char *name;
	double percent;
} percentiles[] = {{"p50", 50},	      {"p90", 90},	   {"p99", 99}, {"p99.9", 99.9},
		   {"p99.99", 99.99}, {"p99.999", 99.999}, {"max", 100}};

static double ratio(uint64_t amount, uint64_t whole)
{
	return whole ? (double)amount / (double)whole : 0;
}

static double iops(const struct result *result, const struct io_stats *stats)
{
	return ratio(stats->latency.count, result->elapsed) * SECOND;
}

static double mib_per_second(const struct options *options, const struct result *result,
			     const struct io_stats *stats)
{
	return iops(result, stats) * options->io_size / MIB;
}

static double mean_microseconds(const struct histogram *latency)
{
	return ratio(latency->sum, latency->count) / MICROSECOND;
}

static double microseconds_at(const struct histogram *latency, double percent)
{
	return ratio(histogram_percentile(latency, percent), MICROSECOND);
}

static struct cpu_time total_cpu(const struct result *result)
{
	struct cpu_time total = {0};

	for (size_t i = 0; i < result->core_count; i++) {
		total.user += result->cores[i].cpu.user;
		total.system += result->cores[i].cpu.system;
	}
	return total;
}

static double cores_used(const struct result *result, struct cpu_time cpu)
{
	return ratio(cpu.user + cpu.system, result->elapsed);
}

static double cpu_microseconds_per_io(const struct io_stats *stats, struct cpu_time cpu)
{
	return ratio(cpu.user + cpu.system, stats->latency.count) / MICROSECOND;
}

static const struct column namespace_columns[] = {
	{"TARGET", COLUMN_TEXT, .key = "target"},
	{"NSID", COLUMN_NUMBER, .key = "nsid"},
	{"IOPS", COLUMN_NUMBER, .key = "iops"},
	{"MiB/s", COLUMN_TENTHS, .key = "mib_per_second"},
	{"MEAN us", COLUMN_TENTHS, "latency_us", "mean"},
	{"P99 us", COLUMN_TENTHS, "latency_us", "p99"},
	{0},
};

static const struct column core_columns[] = {
	{"CORE", COLUMN_NUMBER, .key = "core"},
	{"IOPS", COLUMN_NUMBER, .key = "iops"},
	{"MiB/s", COLUMN_TENTHS, .key = "mib_per_second"},
	{"MEAN us", COLUMN_TENTHS, "latency_us", "mean"},
	{"P99 us", COLUMN_TENTHS, "latency_us", "p99"},
	{"BUSY", COLUMN_PERCENT, "cpu", "cores"},
	{0},
};

static const struct column histogram_columns[] = {
	{"UP TO us", COLUMN_TEXT, .key = "up_to_us"},
	{"I/Os", COLUMN_NUMBER, .key = "ios"},
	{"CUMULATIVE %", COLUMN_TEXT, .key = "cumulative_percent"},
	{0},
};

/* A single row would only repeat the totals. */
static void print_breakdown(const struct column *columns, const json_object *rows)
{
	if (json_count(rows) < 2)
		return;
	putchar('\n');
	table_write(stdout, "", columns, rows);
}

static void print_totals(const struct options *options, const struct result *result)
{
	const struct io_stats *stats = &result->stats;

	printf("workload    %s, %u%% reads, %u bytes, depth %" PRIu64 ", connections %" PRIu64
	       ", seed %" PRIu64 "\n",
	       options->pattern, options->read_percent, options->io_size, result->depth,
	       result->connections, options->seed);
	printf("I/Os        %" PRIu64 " in %.2f s\n", stats->latency.count,
	       ratio(result->elapsed, SECOND));
	printf("IOPS        %.0f\n", iops(result, stats));
	printf("MiB/s       %.1f\n", mib_per_second(options, result, stats));
	printf("latency us  mean %.1f", mean_microseconds(&stats->latency));
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		printf("  %s %.1f", percentiles[i].name,
		       microseconds_at(&stats->latency, percentiles[i].percent));
	printf("\nCPU         %.2f cores, %.2f us for each I/O\n",
	       cores_used(result, total_cpu(result)),
	       cpu_microseconds_per_io(stats, total_cpu(result)));
	if (options->verify)
		printf("verified    %" PRIu64 " blocks\n", stats->verified_blocks);
	printf("errors      %" PRIu64 "\n", stats->errors);
}

static void set_real(json_object *object, const char *name, double value)
{
	char text[64];

	snprintf(text, sizeof(text), "%.3f", value);
	json_set(object, name, json_object_new_double_s(value, text));
}

static void set_figures(json_object *object, const struct options *options,
			const struct result *result, const struct io_stats *stats)
{
	json_set_number(object, "ios", stats->latency.count);
	json_set_number(object, "reads", stats->reads);
	json_set_number(object, "writes", stats->writes);
	set_real(object, "iops", iops(result, stats));
	set_real(object, "mib_per_second", mib_per_second(options, result, stats));

	json_object *latency = json_set(object, "latency_us", json_object_new_object());

	set_real(latency, "mean", mean_microseconds(&stats->latency));
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		set_real(latency, percentiles[i].name,
			 microseconds_at(&stats->latency, percentiles[i].percent));
	json_set_number(object, "verified_blocks", stats->verified_blocks);
	json_set_number(object, "errors", stats->errors);
}

static void set_cpu(json_object *object, const struct result *result, const struct io_stats *stats,
		    struct cpu_time used)
{
	json_object *cpu = json_set(object, "cpu", json_object_new_object());

	set_real(cpu, "user_seconds", ratio(used.user, SECOND));
	set_real(cpu, "system_seconds", ratio(used.system, SECOND));
	set_real(cpu, "cores", cores_used(result, used));
	set_real(cpu, "us_per_io", cpu_microseconds_per_io(stats, used));
}

static void set_parts(json_object *report, const struct options *options,
		      const struct result *result)
{
	json_object *namespaces = json_set(report, "namespaces", json_object_new_array());
	json_object *cores = json_set(report, "cores", json_object_new_array());

	for (size_t i = 0; i < result->namespace_count; i++) {
		const struct namespace_result *ns = &result->namespaces[i];
		json_object *object = json_append(namespaces, json_object_new_object());

		output_set_escaped(object, "target", ns->target);
		json_set(object, "nsid", ns->nsid ? json_object_new_uint64(ns->nsid) : NULL);
		set_figures(object, options, result, &ns->stats);
	}
	for (size_t i = 0; i < result->core_count; i++) {
		const struct core_result *core = &result->cores[i];
		json_object *object = json_append(cores, json_object_new_object());

		json_set(object, "core",
			 options->core_count ? json_object_new_uint64(options->cores[i]) : NULL);
		set_figures(object, options, result, &core->stats);
		set_cpu(object, result, &core->stats, core->cpu);
	}
}

static void set_histogram(json_object *report, const struct histogram *latency)
{
	json_object *rows = json_set(report, "histogram", json_object_new_array());
	uint64_t seen = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		if (!latency->buckets[i])
			continue;

		json_object *row = json_append(rows, json_object_new_object());

		seen += latency->buckets[i];
		set_real(row, "up_to_us",
			 ratio(log_bucket_end(i, HISTOGRAM_PRECISION), MICROSECOND));
		json_set_number(row, "ios", latency->buckets[i]);
		set_real(row, "cumulative_percent", 100 * ratio(seen, latency->count));
	}
}

void report_print(const struct options *options, const struct result *result)
{
	json_object *report = json_object_new_object();

	json_set_text(report, "pattern", options->pattern);
	json_set_number(report, "io_size", options->io_size);
	json_set_number(report, "depth", result->depth);
	json_set_number(report, "connections", result->connections);
	json_set_number(report, "seed", options->seed);
	set_real(report, "warmup_seconds", ratio(options->warmup, SECOND));
	set_real(report, "seconds", ratio(result->elapsed, SECOND));
	set_figures(report, options, result, &result->stats);
	if (result->stats.errors)
		output_set_escaped(report, "first_error", result->error.text);
	set_cpu(report, result, &result->stats, total_cpu(result));
	set_parts(report, options, result);
	if (options->latency_detail > 1)
		set_histogram(report, &result->stats.latency);
	if (options->json) {
		output_print_json(report);
	} else {
		print_totals(options, result);
		print_breakdown(namespace_columns, json_get(report, "namespaces"));
		print_breakdown(core_columns, json_get(report, "cores"));
		if (options->latency_detail > 1) {
			putchar('\n');
			table_write(stdout, "", histogram_columns, json_get(report, "histogram"));
		}
	}
	json_object_put(report);
}
