/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A call that services a local drive. It holds the drive from its start to its reply, and takes
 * turns between the control thread and a thread that may block. A drive that is bound to vfio but
 * not attached is opened for the call.
 */
#pragma once

#include "daemon/rpc/background.h"
#include "nvme/bdev/pci/service.h"

struct drive_job;

/* Runs on a thread of its own. Returns 0, or a negative errno with the job's `error` set. */
typedef int drive_work_t(struct drive_job *job);

/* Runs on the control thread, after a failure too, and ends with one of the calls below. */
typedef void drive_step_t(struct drive_job *job);

/* The first member of a method's state. The method sets the first four fields. */
struct drive_job {
	const char *name;     /* of the controller, or its PCI address */
	const char *activity; /* as "being reset"; NULL if the job may run beside others */
	bool blocks_admin;    /* perhaps for hours, so other jobs are refused and do not wait */
	int failure_code;     /* where SPDK has one for all failures */

	struct rpc_call *call;
	char address[PCI_ADDRESS_SIZE];
	char controller[BDEV_NAME_SIZE]; /* empty if the drive is not attached */
	struct drive *drive;
	struct drive_survey *survey; /* freed with the job */
	struct error error;

	struct list in_jobs;
	bool can_lend_drive;
	struct rpc_background background;
	drive_work_t *work;
	drive_step_t *next;
	json_object *result;
};

/* Finds the drive, or else fails the call with `unknown_code` and returns false. */
bool drive_job_find(struct drive_job *job, struct rpc_call *call, int unknown_code);

/* Starts a job that has found its drive. If another is in the way, it fails, and `next` runs. */
void drive_job_start(struct drive_job *job, drive_work_t *work, drive_step_t *next);
void drive_job_continue(struct drive_job *job, drive_work_t *work, drive_step_t *next);

/* Takes `result`, and replies with it unless the job has an `error`. */
void drive_job_end(struct drive_job *job, json_object *result);
drive_step_t drive_job_end_with_true;

/* Fills the job's `survey`. */
drive_work_t drive_job_survey;

/* Whether the device is a namespace of the drive at that address, or a placeholder for one. */
bool drive_has_bdev(const char *address, const struct bdev *bdev);

/* The job that has the drive to itself, or NULL. */
const struct drive_job *drive_job_at(const char *address);

/* Fails with -EBUSY while any drive has such a job, which may take hours. */
int drive_jobs_check_idle(struct error *error);

static inline struct bdev_set *drive_job_bdevs(const struct drive_job *job)
{
	return server_bdevs(job->call->service->server);
}
