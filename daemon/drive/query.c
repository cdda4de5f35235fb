/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that list drives, and say what one is and how it does. */
#include "daemon/drive/describe.h"
#include "daemon/drive/methods.h"

#include <errno.h>

struct drive_query {
	struct drive_job job;
	struct nvme_smart_log log;
};

static void get_drives(struct rpc_call *call, void *state)
{
	(void)state;
	rpc_succeed(call, drive_describe_all(call->service->server));
}

static void end_with_survey(struct drive_job *job)
{
	drive_job_end(job, job->error.code ? NULL : drive_describe(job));
}

static void get_drive(struct rpc_call *call, void *state)
{
	if (drive_job_find(state, call, -ENODEV))
		drive_job_start(state, drive_job_survey, end_with_survey);
}

static int read_health(struct drive_job *job)
{
	return drive_read_smart_log(job->drive, &container_of(job, struct drive_query, job)->log,
				    &job->error);
}

static void end_with_health(struct drive_job *job)
{
	const struct drive_query *query = container_of(job, struct drive_query, job);

	drive_job_end(job, job->error.code ? NULL : drive_describe_health(job, &query->log));
}

static void get_health(struct rpc_call *call, void *state)
{
	struct drive_job *job = state;

	job->failure_code = RPC_INTERNAL_ERROR;
	if (drive_job_find(job, call, RPC_INTERNAL_ERROR))
		drive_job_start(job, read_health, end_with_health);
}

static const struct rpc_param name_params[] = {
	{"name", RPC_TEXT(struct drive_query, job.name), .required = true},
	{0},
};

const struct rpc_method rpc_drive_query_methods[] = {
	{"nvmfx_get_drives", get_drives, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{"nvmfx_get_drive", get_drive, name_params, sizeof(struct drive_query),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{"bdev_nvme_get_controller_health_info", get_health, name_params,
	 sizeof(struct drive_query), .bad_params_code = RPC_INTERNAL_ERROR},
	{0},
};
