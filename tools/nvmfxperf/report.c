/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/report.h"

#include "nvme/support/clock.h"
#include "nvme/support/json.h"
#include "nvme/support/log.h"

#include <inttypes.h>
#include <stdio.h>

static const struct percentile {
	const char *name;
	double percent;
} percentiles[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"p99.9", 99.9}, {"max", 100}};

static double seconds(const struct result *result)
{
	return (double)result->elapsed / SECOND;
}

static double iops(const struct result *result)
{
	return result->elapsed ? (double)result->tally.latency.count / seconds(result) : 0;
}

static double mib_per_second(const struct options *options, const struct result *result)
{
	return iops(result) * options->io_size / MIB;
}

static double mean_microseconds(const struct histogram *latency)
{
	return latency->count ? (double)latency->sum / (double)latency->count / MICROSECOND : 0;
}

static double microseconds_at(const struct histogram *latency, const struct percentile *percentile)
{
	return (double)histogram_percentile(latency, percentile->percent) / MICROSECOND;
}

static void print_text(const struct options *options, const struct result *result)
{
	const struct tally *tally = &result->tally;

	printf("workload    %s, %u%% reads, %u bytes, depth %u, connections %zu, seed %" PRIu64
	       "\n",
	       options->pattern, options->read_percent, options->io_size, result->depth,
	       result->job_count * options->queues_per_job, options->seed);
	printf("I/Os        %" PRIu64 " in %.2f s\n", tally->latency.count, seconds(result));
	printf("IOPS        %.0f\n", iops(result));
	printf("MiB/s       %.1f\n", mib_per_second(options, result));
	printf("latency us  mean %.1f", mean_microseconds(&tally->latency));
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		printf("  %s %.1f", percentiles[i].name,
		       microseconds_at(&tally->latency, &percentiles[i]));
	putchar('\n');
	if (options->verify)
		printf("verified    %" PRIu64 " blocks\n", tally->verified_blocks);
	printf("errors      %" PRIu64 "\n", tally->errors);
}

static void add_real(json_object *object, const char *name, double value)
{
	char text[64];

	snprintf(text, sizeof(text), "%.3f", value);
	json_set(object, name, json_object_new_double_s(value, text));
}

static void print_json(const struct options *options, const struct result *result)
{
	const struct tally *tally = &result->tally;
	json_object *report = json_object_new_object(), *latency = json_object_new_object();

	json_set_text(report, "pattern", options->pattern);
	json_set_number(report, "io_size", options->io_size);
	json_set_number(report, "depth", result->depth);
	json_set_number(report, "connections", result->job_count * options->queues_per_job);
	json_set_number(report, "seed", options->seed);
	add_real(report, "seconds", seconds(result));
	json_set_number(report, "ios", tally->latency.count);
	json_set_number(report, "reads", tally->reads);
	json_set_number(report, "writes", tally->writes);
	add_real(report, "iops", iops(result));
	add_real(report, "mib_per_second", mib_per_second(options, result));
	add_real(latency, "mean", mean_microseconds(&tally->latency));
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		add_real(latency, percentiles[i].name,
			 microseconds_at(&tally->latency, &percentiles[i]));
	json_set(report, "latency_us", latency);
	json_set_number(report, "verified_blocks", tally->verified_blocks);
	json_set_number(report, "errors", tally->errors);
	if (tally->errors) {
		char text[2 * sizeof(result->error.text)];

		log_escape(text, sizeof(text), result->error.text);
		json_set_text(report, "first_error", text);
	}
	puts(json_object_to_json_string_ext(report, JSON_C_TO_STRING_PRETTY |
							    JSON_C_TO_STRING_SPACED |
							    JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(report);
}

void report_print(const struct options *options, const struct result *result)
{
	(options->json ? print_json : print_text)(options, result);
}
