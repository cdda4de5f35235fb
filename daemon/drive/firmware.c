/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that reset a drive and update its firmware, both under I/O. */
#include "daemon/drive/describe.h"
#include "daemon/drive/methods.h"
#include "daemon/rpc/bdev.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_IMAGE_SIZE (256 * MIB)

struct drive_reset {
	struct drive_job job;
	uint16_t cntlid;
};

static int reset_drive(struct drive_job *job)
{
	uint16_t cntlid = container_of(job, struct drive_reset, job)->cntlid;
	struct drive_summary summary;

	drive_get_summary(job->drive, &summary);
	if (cntlid && cntlid != summary.cntlid)
		return error_set(&job->error, -ENODEV,
				 "cntlid: the drive's controller is %u; leave this parameter out",
				 summary.cntlid);
	return drive_reset(job->drive, &job->error);
}

static void reset_controller(struct rpc_call *call, void *state)
{
	struct drive_job *job = state;

	job->activity = "being reset";
	if (drive_job_find(job, call, -ENODEV))
		drive_job_start(job, reset_drive, drive_job_end_with_true);
}

struct firmware_job {
	struct drive_job job;
	const char *filename, *bdev_name, *activation;
	uint32_t slot;
	struct drive_firmware_update update;
};

static void *read_open_image(int fd, size_t *size, struct error *error)
{
	struct stat status;

	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0 ||
	    (uint64_t)status.st_size > MAX_IMAGE_SIZE) {
		error_set(error, -EINVAL, "firmware is a regular file of 4 bytes to %zu MiB",
			  (size_t)(MAX_IMAGE_SIZE / MIB));
		return NULL;
	}
	*size = status.st_size;

	uint8_t *image = malloc(*size);

	for (size_t done = 0; image && done < *size;) {
		ssize_t length = TEMP_FAILURE_RETRY(read(fd, image + done, *size - done));

		if (length <= 0) {
			errno = length ? errno : ENODATA;
			error_set(error, -errno, "cannot read it: %m");
			free(image);
			return NULL;
		}
		done += length;
	}
	if (!image)
		error_set(error, -ENOMEM, "out of memory");
	return image;
}

/* All of it is read first, so that a slow file system does not hold up the admin queue. */
static void *read_image(const char *path, size_t *size, struct error *error)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0) {
		error_set(error, -errno,
			  "%.300s: the daemon cannot open it: %m; put it where the daemon can read "
			  "it, which for the service is not /tmp or a home directory",
			  path);
		return NULL;
	}

	void *image = read_open_image(fd, size, error);

	close(fd);
	if (!image)
		error_prefix(error, "%.300s", path);
	return image;
}

static int update_firmware(struct drive_job *job)
{
	struct firmware_job *firmware = container_of(job, struct firmware_job, job);
	void *image = NULL;

	if (firmware->filename) {
		image = read_image(firmware->filename, &firmware->update.size, &job->error);
		if (!image)
			return job->error.code;
	}
	firmware->update.image = image;

	int result = drive_update_firmware(job->drive, &firmware->update, &job->error);

	free(image);
	return result;
}

static int update_and_survey(struct drive_job *job)
{
	return update_firmware(job) ?: drive_job_survey(job);
}

static void end_with_slots(struct drive_job *job)
{
	const struct firmware_job *firmware = container_of(job, struct firmware_job, job);
	json_object *result = job->error.code ? NULL : drive_describe_firmware(job->survey);

	if (result) {
		struct drive_summary summary;

		drive_get_summary(job->drive, &summary);
		json_set_text(result, "firmware_revision", summary.firmware);
		json_set_flag(result, "was_reset", firmware->update.was_reset);
		json_set_text(result, "awaits", firmware->update.awaits);
	}
	drive_job_end(job, result);
}

static void update_drive_firmware(struct rpc_call *call, void *state)
{
	/* In the order of `enum drive_activation`. */
	static const char *const activations[] = {"reset", "immediate", "later", "no", NULL};
	struct firmware_job *firmware = state;
	struct error error;
	int activation = parse_choice(firmware->activation ?: "reset", activations, &error);

	if (activation < 0) {
		rpc_fail(call, RPC_INVALID_PARAMS, "activate: %s", error.text);
		return;
	}
	firmware->update.activation = activation;
	firmware->update.slot = firmware->slot;
	firmware->job.activity = "being updated";
	if (drive_job_find(&firmware->job, call, -ENODEV))
		drive_job_start(&firmware->job, update_and_survey, end_with_slots);
}

static void end_as_spdk_does(struct drive_job *job)
{
	const char *awaits = container_of(job, struct firmware_job, job)->update.awaits;

	if (!job->error.code && awaits)
		error_set(&job->error, -EAGAIN,
			  "the firmware is stored, but the drive activates it only at a %s; "
			  "power-cycle it",
			  awaits);
	drive_job_end(job, json_object_new_string(
				   "firmware commit succeeded. Controller reset in progress."));
}

static void apply_firmware(struct rpc_call *call, void *state)
{
	struct firmware_job *firmware = state;
	struct drive_job *job = &firmware->job;
	const struct bdev *bdev = rpc_find_bdev(call->service, firmware->bdev_name, &job->error);

	if (bdev && !bdev_belongs_to(bdev, &bdev_pci_kind))
		error_set(&job->error, -ENOTSUP,
			  "bdev %s is not on a local drive; `nvmfxd drive list` shows those",
			  bdev->name);
	if (!bdev || job->error.code) {
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", job->error.text);
		return;
	}
	job->name = bdev->source;
	job->activity = "being updated";
	job->failure_code = RPC_INTERNAL_ERROR;
	if (drive_job_find(job, call, RPC_INTERNAL_ERROR))
		drive_job_start(job, update_firmware, end_as_spdk_does);
}

static const struct rpc_param reset_params[] = {
	{"name", RPC_TEXT(struct drive_reset, job.name), .required = true},
	{"cntlid", RPC_NUMBER(struct drive_reset, cntlid)},
	{0},
};

static const struct rpc_param apply_params[] = {
	{"filename", RPC_TEXT(struct firmware_job, filename), .required = true},
	{"bdev_name", RPC_TEXT(struct firmware_job, bdev_name), .required = true},
	{0},
};

static const struct rpc_param update_params[] = {
	{"name", RPC_TEXT(struct firmware_job, job.name), .required = true},
	{"filename", RPC_TEXT(struct firmware_job, filename)},
	{"slot", RPC_NUMBER(struct firmware_job, slot)},
	{"activate", RPC_TEXT(struct firmware_job, activation)},
	{0},
};

const struct rpc_method rpc_drive_firmware_methods[] = {
	{"bdev_nvme_reset_controller", reset_controller, reset_params, sizeof(struct drive_reset),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{"bdev_nvme_apply_firmware", apply_firmware, apply_params, sizeof(struct firmware_job),
	 .bad_params_code = RPC_INTERNAL_ERROR},
	{"nvmfx_update_drive_firmware", update_drive_firmware, update_params,
	 sizeof(struct firmware_job), .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
