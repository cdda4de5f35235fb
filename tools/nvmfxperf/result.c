/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/result.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

int result_allocate(struct result *result, const struct session *session, struct error *error)
{
	result->namespace_count = session->disk_count;
	result->core_count = session->thread_count;
	result->namespaces = calloc(result->namespace_count, sizeof(*result->namespaces));
	result->cores = calloc(result->core_count, sizeof(*result->cores));
	if (!result->namespaces || !result->cores)
		return error_set(error, -ENOMEM, "no memory for the figures");
	return 0;
}

void result_free(struct result *result)
{
	free(result->namespaces);
	free(result->cores);
}

static void add_stats(struct io_stats *total, const struct io_stats *part)
{
	total->reads += part->reads;
	total->writes += part->writes;
	total->errors += part->errors;
	total->verified_blocks += part->verified_blocks;
	histogram_merge(&total->latency, &part->latency);
}

void result_add_job(struct result *result, const struct job *job)
{
	struct namespace_result *ns = &result->namespaces[job->disk];

	if (job->stats.errors && !result->stats.errors)
		result->error = job->error;
	snprintf(ns->target, sizeof(ns->target), "%s", job->target_name);
	ns->nsid = job->ns.id;
	add_stats(&result->stats, &job->stats);
	add_stats(&ns->stats, &job->stats);
	add_stats(&result->cores[job->index % result->core_count].stats, &job->stats);
	result->depth += job->depth;
	result->connections += job->queue_count;
}

void result_add_error(struct result *result, const struct error *error)
{
	if (!result->stats.errors++)
		result->error = *error;
}
