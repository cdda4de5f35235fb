/* SPDX-License-Identifier: BSD-3-Clause */
/* bdev_nvme_send_cmd. A Format NVM or Sanitize goes the way of any other erasure. */
#include "daemon/drive/erase.h"
#include "daemon/drive/methods.h"
#include "daemon/rpc/base64url.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <stdlib.h>
#include <string.h>

struct raw_request {
	struct erasure erasure;
	const char *type, *direction, *command_text, *data_text;
	uint32_t data_length, timeout_ms;
	struct drive_raw_command raw;
};

static struct raw_request *request_of(struct drive_job *job)
{
	return container_of(job, struct raw_request, erasure.job);
}

static bool is_erasure(const struct nvme_sqe *command)
{
	return command->opcode == nvme_admin_format_nvm ||
	       command->opcode == nvme_admin_sanitize_nvm;
}

static bool is_to_host(const struct raw_request *request)
{
	return strcmp(request->direction, "c2h") == 0;
}

static int decode_command(struct raw_request *request, struct error *error)
{
	size_t size = 0;
	void *bytes = base64url_decode(request->command_text, &size);

	if (size == sizeof(request->raw.command))
		memcpy(&request->raw.command, bytes, size);
	free(bytes);
	if (size != sizeof(request->raw.command))
		return error_set(error, -EINVAL, "cmdbuf: must be 64 bytes in URL-safe base64");
	return 0;
}

static int decode_data(struct raw_request *request, struct error *error)
{
	struct drive_raw_command *raw = &request->raw;

	if (request->data_length > DRIVE_MAX_DATA)
		return error_set(error, -EINVAL, "data_len: must be at most %zu",
				 (size_t)DRIVE_MAX_DATA);
	if (!request->data_text) {
		raw->size = request->data_length;
		raw->data = calloc(1, raw->size + 1);
		return raw->data ? 0 : error_set(error, -ENOMEM, "out of memory");
	}
	raw->data = base64url_decode(request->data_text, &raw->size);
	if (!raw->data)
		return error_set(error, -EINVAL, "data: must be in URL-safe base64");
	if (request->data_length && request->data_length != raw->size)
		return error_set(error, -EINVAL, "data_len: the data has %zu bytes", raw->size);
	return 0;
}

static int decode(struct raw_request *request, struct error *error)
{
	if (strcmp(request->type, "admin") != 0)
		return error_set(
			error, -EINVAL,
			"cmd_type: only \"admin\" is supported; send I/O commands from a host");
	if (!is_to_host(request) && strcmp(request->direction, "h2c") != 0)
		return error_set(error, -EINVAL, "data_direction: must be \"c2h\" or \"h2c\"");
	if (decode_command(request, error) < 0 || decode_data(request, error) < 0)
		return error->code;
	request->raw.timeout = request->timeout_ms * MILLISECOND;
	return is_erasure(&request->raw.command) ? 0
						 : drive_check_raw_command(&request->raw, error);
}

static int send_command(struct drive_job *job)
{
	return drive_send_raw_command(job->drive, &request_of(job)->raw, &job->error);
}

static void end_with_completion(struct drive_job *job)
{
	struct raw_request *request = request_of(job);
	struct drive_raw_command *raw = &request->raw;
	json_object *result = json_object_new_object();

	if (is_erasure(&raw->command))
		raw->completion = request->erasure.completion;
	json_set(result, "cpl", base64url_encode(&raw->completion, sizeof(raw->completion)));
	if (is_to_host(request) && raw->size)
		json_set(result, "data", base64url_encode(raw->data, raw->size));
	free(raw->data);
	drive_job_end(job, result);
}

static int plan_erasure(struct erasure *erasure)
{
	erasure->commands[erasure->command_count++] = request_of(&erasure->job)->raw.command;
	return 0;
}

static void send_cmd(struct rpc_call *call, void *state)
{
	struct raw_request *request = state;
	struct drive_job *job = &request->erasure.job;
	struct error error;

	job->failure_code = RPC_INTERNAL_ERROR;
	if (!drive_job_find(job, call, RPC_INVALID_PARAMS))
		return;
	if (decode(request, &error) < 0) {
		free(request->raw.data);
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	} else if (is_erasure(&request->raw.command)) {
		request->erasure.is_raw = true;
		request->erasure.plan = plan_erasure;
		request->erasure.end = end_with_completion;
		erasure_start(&request->erasure, request->raw.command.opcode);
	} else {
		drive_job_start(job, send_command, end_with_completion);
	}
}

static const struct rpc_param send_params[] = {
	{"name", RPC_TEXT(struct raw_request, erasure.job.name), .required = true},
	{"cmd_type", RPC_TEXT(struct raw_request, type), .required = true},
	{"data_direction", RPC_TEXT(struct raw_request, direction), .required = true},
	{"cmdbuf", RPC_TEXT(struct raw_request, command_text), .required = true},
	{"data", RPC_TEXT(struct raw_request, data_text)},
	{"data_len", RPC_NUMBER(struct raw_request, data_length)},
	{"timeout_ms", RPC_NUMBER(struct raw_request, timeout_ms)},
	{"metadata", RPC_REFUSED("metadata")},
	{"metadata_len", RPC_REFUSED("metadata")},
	{0},
};

const struct rpc_method rpc_drive_raw_methods[] = {
	{"bdev_nvme_send_cmd", send_cmd, send_params, sizeof(struct raw_request),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
