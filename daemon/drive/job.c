/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/drive/job.h"

#include "daemon/rpc/bdev.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct list jobs = {&jobs, &jobs};

bool drive_has_bdev(const char *address, const struct bdev *bdev)
{
	return bdev_belongs_to(bdev, &bdev_pci_kind) && strcmp(bdev->source, address) == 0;
}

static int find_address(struct drive_job *job)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(drive_job_bdevs(job)), in_set) {
		if (!rpc_bdev_is_of_controller(bdev, job->name))
			continue;
		if (pci_address_normalize(bdev->source, job->address, &job->error) == 0)
			return 0;
		return error_set(&job->error, -ENOTSUP,
				 "controller %s is not a local drive; service it where it is",
				 job->name);
	}
	if (pci_address_normalize(job->name, job->address, &job->error) == 0)
		return 0;
	return error_set(&job->error, -ENODEV,
			 "there is no drive \"%.200s\"; give a name or a PCI address from `nvmfxd "
			 "drive list`",
			 job->name);
}

bool drive_job_find(struct drive_job *job, struct rpc_call *call, int unknown_code)
{
	job->call = call;
	list_init(&job->in_jobs);
	if (find_address(job) == 0) {
		job->error.code = 0;
		return true;
	}
	rpc_fail(call, job->error.code == -ENODEV ? unknown_code : job->failure_code ?: job->error.code,
		 "%s", job->error.text);
	return false;
}

const struct drive_job *drive_job_at(const char *address)
{
	list_for_each(struct drive_job, job, &jobs, in_jobs)
		if (job->activity && strcmp(job->address, address) == 0)
			return job;
	return NULL;
}

int drive_jobs_check_idle(struct error *error)
{
	list_for_each(struct drive_job, job, &jobs, in_jobs)
		if (job->activity)
			return error_set(error, -EBUSY,
					 "drive %s is %s; try again when that is done",
					 job->address, job->activity);
	return 0;
}

static void mark_bdevs(const struct drive_job *job, const char *activity)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(drive_job_bdevs(job)), in_set)
		if (drive_has_bdev(job->address, bdev))
			bdev->maintenance = activity;
}

/* `*drive` stays NULL if the job must open it. */
static int find_open_drive(struct drive_job *job, struct drive **drive)
{
	const struct drive_job *other = drive_job_at(job->address);
	bool is_pending = false;

	if (other && (job->activity || other->blocks_admin))
		return error_set(&job->error, -EBUSY,
				 "the drive is %s; try again when that is done", other->activity);
	list_for_each(struct bdev, bdev, bdev_set_devices(drive_job_bdevs(job)), in_set) {
		if (!drive_has_bdev(job->address, bdev))
			continue;
		if (bdev->is_leaving)
			return error_set(
				&job->error, -EBUSY,
				"the drive is being detached; try again when that is done");
		is_pending |= bdev->placeholder_for != NULL;
		*drive = *drive ?: drive_of_bdev(bdev);
		snprintf(job->controller, sizeof(job->controller), "%.*s",
			 (int)rpc_controller_name_length(bdev), bdev->name);
	}
	if (!*drive && is_pending)
		return error_set(&job->error, -ENODEV,
				 "the drive is pending; `nvmfxd status` says why");
	if (!*drive && other && other->can_lend_drive)
		*drive = other->drive;
	return 0;
}

static void run_work(void *state)
{
	struct drive_job *job = state;

	if (job->work(job) == 0)
		job->error.code = 0;
}

static void run_next(struct rpc_call *call, void *state)
{
	struct drive_job *job = state;

	(void)call;
	job->next(job);
}

void drive_job_continue(struct drive_job *job, drive_work_t *work, drive_step_t *next)
{
	job->work = work;
	job->next = next;
	rpc_run_in_background(job->call, &job->background, run_work, run_next);
}

static void open_drive(void *state)
{
	struct drive_job *job = state;

	job->drive = drive_open_bare_at(drive_job_bdevs(job), job->address, &job->error);
	if (job->drive)
		job->error.code = 0;
	else if (job->error.code == -EEXIST)
		error_set(&job->error, -EBUSY,
			  "another call has the drive open; try again when that is done");
}

static void start_work(struct rpc_call *call, void *state)
{
	struct drive_job *job = state;

	(void)call;
	job->can_lend_drive = job->drive;
	if (job->drive)
		drive_job_continue(job, job->work, job->next);
	else
		job->next(job);
}

void drive_job_start(struct drive_job *job, drive_work_t *work, drive_step_t *next)
{
	struct drive *drive = NULL;

	if (find_open_drive(job, &drive) < 0) {
		next(job);
		return;
	}
	job->work = work;
	job->next = next;
	list_append(&jobs, &job->in_jobs);
	if (job->activity)
		mark_bdevs(job, job->activity);
	if (!drive) {
		rpc_run_in_background(job->call, &job->background, open_drive, start_work);
		return;
	}
	job->drive = drive_hold(drive);
	start_work(job->call, job);
}

int drive_job_survey(struct drive_job *job)
{
	free(job->survey);
	job->survey = drive_survey(job->drive, &job->error);
	return job->survey ? 0 : job->error.code;
}

static void release_drive(void *state)
{
	struct drive_job *job = state;
	struct error error;

	if (drive_release(job->drive, &error) < 0)
		log_error("%s", error.text);
}

static void reply(struct rpc_call *call, void *state)
{
	struct drive_job *job = state;

	if (job->activity && list_is_linked(&job->in_jobs))
		mark_bdevs(job, NULL);
	list_remove(&job->in_jobs);
	free(job->survey);
	if (!job->error.code) {
		rpc_succeed(call, job->result);
		return;
	}
	json_object_put(job->result);
	if (strncmp(job->error.text, job->address, strlen(job->address)) != 0)
		error_prefix(&job->error, "%s", job->address);
	rpc_fail(call, job->failure_code ?: job->error.code, "%s", job->error.text);
}

void drive_job_end(struct drive_job *job, json_object *result)
{
	job->result = result;
	job->can_lend_drive = false;
	if (json_recover() && !job->error.code)
		job->error = rpc_no_memory_for_reply;
	if (job->drive)
		rpc_run_in_background(job->call, &job->background, release_drive, reply);
	else
		reply(job->call, job);
}

void drive_job_end_with_true(struct drive_job *job)
{
	drive_job_end(job, json_object_new_boolean(true));
}
