/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that format and sanitize a drive. erase.h says how. */
#include "daemon/drive/describe.h"
#include "daemon/drive/erase.h"
#include "daemon/drive/methods.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <nvme/ioctl.h>

struct erase_request {
	struct erasure erasure;
	uint32_t nsid, block_size;
	const char *method_name; /* of the secure erase, or of the sanitize action */
	unsigned method;
};

static void end_with_survey(struct drive_job *job)
{
	drive_job_end(job, job->error.code ? NULL : drive_describe(job));
}

static void survey_again(struct drive_job *job)
{
	if (job->error.code)
		drive_job_end(job, NULL);
	else
		drive_job_continue(job, drive_job_survey, end_with_survey);
}

static int check_spares_others(struct erasure *erasure, uint32_t nsid)
{
	const struct drive_survey *survey = erasure->job.survey;

	for (unsigned i = 0; i < survey->count; i++)
		if (survey->namespaces[i].nsid != nsid &&
		    drive_erasure_reaches(survey, erasure->commands, survey->namespaces[i].nsid))
			return error_set(
				&erasure->job.error, -EINVAL,
				"the drive would erase namespace %u too; to erase all, name "
				"no namespace",
				survey->namespaces[i].nsid);
	return 0;
}

static int plan_format(struct erasure *erasure)
{
	const struct erase_request *request = container_of(erasure, struct erase_request, erasure);
	const struct drive_survey *survey = erasure->job.survey;

	for (unsigned i = 0; i < survey->count; i++) {
		struct nvme_sqe *command = &erasure->commands[erasure->command_count];

		if (request->nsid && survey->namespaces[i].nsid != request->nsid)
			continue;
		if (drive_make_format(survey, &survey->namespaces[i], request->block_size,
				      request->method, command, &erasure->job.error) < 0)
			return erasure->job.error.code;
		erasure->command_count++;
		if (command->nsid == NVME_NSID_ALL)
			break;
	}
	if (!erasure->command_count)
		return error_set(&erasure->job.error, -ENODEV,
				 "the drive has no %snamespace; `nvmfxd drive show` lists them",
				 request->nsid ? "such " : "");
	return request->nsid ? check_spares_others(erasure, request->nsid) : 0;
}

static void format_drive(struct rpc_call *call, void *state)
{
	/* In the order of Secure Erase Settings. */
	static const char *const secure_erases[] = {"none", "user-data", "crypto", NULL};
	struct erase_request *request = state;
	struct error error;
	int choice = parse_choice(request->method_name ?: "none", secure_erases, &error);

	if (choice < 0) {
		rpc_fail(call, RPC_INVALID_PARAMS, "secure_erase: %s", error.text);
		return;
	}
	request->method = choice;
	request->erasure.plan = plan_format;
	request->erasure.end = survey_again;
	if (drive_job_find(&request->erasure.job, call, -ENODEV))
		erasure_start(&request->erasure, nvme_admin_format_nvm);
}

static int plan_sanitize(struct erasure *erasure)
{
	erasure->command_count = 1;
	return drive_make_sanitize(erasure->job.survey,
				   container_of(erasure, struct erase_request, erasure)->method,
				   erasure->commands, &erasure->job.error);
}

static void sanitize_drive(struct rpc_call *call, void *state)
{
	struct erase_request *request = state;

	if (request->method_name) {
		struct error error;
		int choice = parse_choice(request->method_name, drive_sanitize_actions, &error);

		if (choice < 0) {
			rpc_fail(call, RPC_INVALID_PARAMS, "action: %s", error.text);
			return;
		}
		request->method = NVME_SANITIZE_SANACT_START_BLOCK_ERASE + choice;
	}
	request->erasure.plan = plan_sanitize;
	request->erasure.end = survey_again;
	if (drive_job_find(&request->erasure.job, call, -ENODEV))
		erasure_start(&request->erasure, nvme_admin_sanitize_nvm);
}

int rpc_check_is_not_sanitizing(const struct bdev *bdev, struct error *error)
{
	struct drive_summary summary = {0};

	if (drive_of_bdev(bdev))
		drive_get_summary(drive_of_bdev(bdev), &summary);
	if (!summary.is_sanitizing)
		return 0;
	return error_set(error, -EBUSY,
			 "the drive of bdev %s is being sanitized, and refuses I/O; `nvmfxd drive "
			 "list` shows how far that is",
			 bdev->name);
}

static const struct rpc_param format_params[] = {
	{"name", RPC_TEXT(struct erase_request, erasure.job.name), .required = true},
	{"nsid", RPC_NUMBER(struct erase_request, nsid), .minimum = 1},
	{"block_size", RPC_NUMBER(struct erase_request, block_size), .minimum = 1},
	{"secure_erase", RPC_TEXT(struct erase_request, method_name)},
	{0},
};

static const struct rpc_param sanitize_params[] = {
	{"name", RPC_TEXT(struct erase_request, erasure.job.name), .required = true},
	{"action", RPC_TEXT(struct erase_request, method_name)},
	{0},
};

const struct rpc_method rpc_drive_erase_methods[] = {
	{"nvmfx_format_drive", format_drive, format_params, sizeof(struct erase_request),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{"nvmfx_sanitize_drive", sanitize_drive, sanitize_params, sizeof(struct erase_request),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
