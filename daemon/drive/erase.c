/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/drive/erase.h"

#include "daemon/state/erasures.h"
#include "daemon/state/identity.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <string.h>

#define STOP_CHECK_INTERVAL (200 * MILLISECOND)

static struct erasure *erasure_of(struct drive_job *job)
{
	return container_of(job, struct erasure, job);
}

static struct state *state_of(const struct erasure *erasure)
{
	return erasure->job.call->service->state;
}

/* Whether one of the first `count` commands erases the namespace. */
static bool reaches(const struct erasure *erasure, unsigned count, uint32_t nsid)
{
	for (unsigned i = 0; i < count; i++)
		if (drive_erasure_reaches(erasure->job.survey, &erasure->commands[i], nsid))
			return true;
	return false;
}

static void end(struct erasure *erasure)
{
	json_object_put(erasure->undo);
	erasure->end(&erasure->job);
}

static void discard(struct erasure *erasure, struct bdev *old)
{
	bdev_set_remove(drive_job_bdevs(&erasure->job), old);
	bdev_close(old); /* it does not block, since the job holds the drive */
}

/* Takes `bdev`. A namespace that was spared keeps the device that it has. */
static void replace(struct erasure *erasure, struct bdev *bdev, json_object *params)
{
	struct drive_job *job = &erasure->job;
	struct bdev *old = bdev_set_find(drive_job_bdevs(job), bdev->name);
	struct error error;

	if (old && !drive_has_bdev(job->address, old))
		old = NULL;
	if (old && !reaches(erasure, erasure->reaching_count, old->drive_nsid) &&
	    old->block_size == bdev->block_size && old->block_count == bdev->block_count) {
		old->maintenance = NULL;
		bdev_close(bdev);
		return;
	}
	if (old) {
		memcpy(bdev->rate_limits, old->rate_limits, sizeof(bdev->rate_limits));
		discard(erasure, old);
	}
	if (identity_assign(state_of(erasure), params, bdev, false, &error) == 0 &&
	    bdev_set_add(drive_job_bdevs(job), bdev, &error) == 0) {
		identity_remember(state_of(erasure), params, bdev);
		return;
	}
	if (!job->error.code)
		error_set(&job->error, error.code, "the drive is erased, but it lacks a bdev: %s",
			  error.text);
	bdev_close(bdev);
}

/* No device may outlast its format, so one that has not been opened anew goes. */
static void replace_bdevs(struct erasure *erasure)
{
	struct drive_job *job = &erasure->job;
	json_object *params = json_object_new_object();

	json_set_text(params, "name", job->controller);
	json_set_text(params, "trtype", "PCIe");
	json_set_text(params, "traddr", job->address);
	for (int i = 0; i < erasure->bdev_count; i++)
		replace(erasure, erasure->bdevs[i], params);
	json_object_put(params);
	list_for_each_safe(struct bdev, bdev, bdev_set_devices(drive_job_bdevs(job)), in_set) {
		if (!drive_has_bdev(job->address, bdev) || !bdev->maintenance)
			continue;
		log_warning("bdev %s is deleted, as its namespace cannot be opened again",
			    bdev->name);
		discard(erasure, bdev);
	}
}

static void note_namespaces(struct erasure *erasure)
{
	const struct drive_survey *survey = erasure->job.survey;

	for (unsigned i = 0; i < survey->count; i++)
		if (reaches(erasure, erasure->command_count, survey->namespaces[i].nsid))
			erasures_note(state_of(erasure)->store, survey->namespaces[i].storage_id,
				      survey->namespaces[i].nsid, erasure->undo);
}

static void restore_spared_identities(struct erasure *erasure)
{
	const struct drive_survey *survey = erasure->job.survey;

	for (unsigned i = 0; i < survey->count; i++) {
		const struct drive_survey_namespace *namespace = &survey->namespaces[i];

		if (!reaches(erasure, erasure->reaching_count, namespace->nsid))
			erasures_undo(state_of(erasure)->store, namespace->storage_id,
				      namespace->nsid, erasure->undo);
	}
}

/* The store tries again by itself, and until then a restart errs toward a new identity. */
static void outcome_stored(struct target_store_sync *sync, const struct error *error)
{
	(void)error;
	end(container_of(sync, struct erasure, sync));
}

static void commands_ended(struct drive_job *job)
{
	struct erasure *erasure = erasure_of(job);

	loop_timer_cancel(&erasure->stop_check);
	if (erasure->reaching_count && job->error.code)
		log_error("%s: %s", job->address, job->error.text);
	restore_spared_identities(erasure);
	if (erasure->reaching_count && *job->controller)
		replace_bdevs(erasure);
	if (json_recover())
		store_note_incomplete(state_of(erasure)->store);
	erasure->sync.done = outcome_stored;
	store_sync(state_of(erasure)->store, &erasure->sync, STORE_ESSENTIAL);
}

static int send_commands(struct erasure *erasure)
{
	struct drive_job *job = &erasure->job;

	for (unsigned i = 0; i < erasure->command_count; i++) {
		const struct nvme_sqe *command = &erasure->commands[i];
		int status = drive_erase(job->drive, command, &erasure->completion, &job->error);

		if (status <= 0 || !drive_erasure_was_refused(command, status))
			erasure->reaching_count++;
		if (status != 0)
			return status > 0 && erasure->is_raw ? 0 : job->error.code;
		/* Closing a drive that is not attached would power it down. */
		if (command->opcode == nvme_admin_sanitize_nvm &&
		    drive_erasure_reaches(job->survey, command, NVME_NSID_ALL) &&
		    (!erasure->is_raw || !*job->controller))
			return drive_await_sanitize(job->drive, &job->error);
	}
	return 0;
}

static int erase_and_reopen(struct drive_job *job)
{
	struct erasure *erasure = erasure_of(job);
	int result = send_commands(erasure);
	struct error error;

	if (!erasure->reaching_count || !*job->controller)
		return result;
	erasure->bdev_count = drive_reopen_namespaces(job->drive, job->controller, erasure->bdevs,
						      ARRAY_SIZE(erasure->bdevs), &error);
	if (erasure->bdev_count < 0 && result == 0)
		return error_set(&job->error, error.code,
				 "the drive is erased, but is now detached: %s", error.text);
	return result;
}

static void check_for_stop(struct loop_timer *timer)
{
	struct erasure *erasure = container_of(timer, struct erasure, stop_check);
	struct rpc_service *service = erasure->job.call->service;
	struct loop *loop = server_loop(service->server);

	if (service->stop_requested)
		drive_stop_waiting(erasure->job.drive);
	else
		loop_timer_set(loop, timer, loop->now + STOP_CHECK_INTERVAL);
}

static void give_up(struct erasure *erasure, const struct error *cause)
{
	error_set(&erasure->job.error, cause->code,
		  "nothing is erased, since the new identities cannot be stored: %s", cause->text);
	restore_spared_identities(erasure);
	end(erasure);
}

static void identities_stored(struct target_store_sync *sync, const struct error *error)
{
	struct erasure *erasure = container_of(sync, struct erasure, sync);
	struct drive_job *job = &erasure->job;

	if (error) {
		give_up(erasure, error);
		return;
	}
	log_info("%s: the drive is %s", job->address, job->activity);
	check_for_stop(&erasure->stop_check);
	drive_job_continue(job, erase_and_reopen, commands_ended);
}

/* What is sent to one controller of an NVM subsystem may erase the namespaces of all. */
static int check_other_controllers(struct drive_job *job)
{
	struct drive_summary ours, theirs;

	drive_get_summary(job->drive, &ours);
	list_for_each(struct bdev, bdev, bdev_set_devices(drive_job_bdevs(job)), in_set) {
		if (!drive_of_bdev(bdev) || drive_of_bdev(bdev) == job->drive)
			continue;
		drive_get_summary(drive_of_bdev(bdev), &theirs);
		if (strcmp(ours.serial, theirs.serial) == 0 &&
		    strcmp(ours.model, theirs.model) == 0)
			return error_set(&job->error, -EBUSY,
					 "%s has the same serial number, so it may be another port "
					 "of this drive; detach that first",
					 bdev->source);
	}
	return 0;
}

static int check_plan(struct erasure *erasure)
{
	struct drive_job *job = &erasure->job;

	for (unsigned i = 0; i < erasure->command_count; i++)
		if (drive_check_erasure(job->survey, &erasure->commands[i], &job->error) < 0)
			return job->error.code;
	return check_other_controllers(job);
}

static void surveyed(struct drive_job *job)
{
	struct erasure *erasure = erasure_of(job);
	struct store *store = state_of(erasure)->store;

	if (job->error.code || erasure->plan(erasure) < 0 || check_plan(erasure) < 0) {
		end(erasure);
		return;
	}
	erasure->undo = json_object_new_object();
	note_namespaces(erasure);
	if (json_recover() || store_is_incomplete(store)) {
		give_up(erasure, &(struct error){-ENOMEM, "out of memory"});
		return;
	}
	erasure->sync.done = identities_stored;
	store_sync(store, &erasure->sync, STORE_ORDINARY);
}

/* A format may reach more namespaces than it names, and holds up the recovery of all. */
static int check_is_unused(struct drive_job *job)
{
	const struct state *state = job->call->service->state;
	struct target *target = server_target(job->call->service->server);

	if (!state || !*state->directory.path)
		return error_set(&job->error, -EROFS,
				 "erasing needs a state directory, which keeps hosts from taking "
				 "the drive for its old data; start with --state-dir");
	list_for_each(struct bdev, bdev, bdev_set_devices(drive_job_bdevs(job)), in_set) {
		if (!drive_has_bdev(job->address, bdev))
			continue;

		const struct target_subsystem *subsystem = target_subsystem_of_bdev(target, bdev);

		if (bdev_stack_above(bdev))
			return bdev_check_unclaimed(bdev, &job->error);
		if (bdev_check_not_hung(bdev, &job->error) < 0)
			return job->error.code;
		if (bdev->claim)
			return error_set(&job->error, -EBUSY,
					 "bdev %.200s is exported by %s; first remove each of the "
					 "drive's namespaces, with `nvmfxd ns remove`",
					 bdev->name, subsystem ? subsystem->nqn : "a subsystem");
		if (bdev->placeholder_for)
			return error_set(&job->error, -EBUSY,
					 "bdev %.200s is pending; first detach the drive, with "
					 "bdev_nvme_detach_controller",
					 bdev->name);
	}
	return 0;
}

void erasure_start(struct erasure *erasure, uint8_t opcode)
{
	struct drive_job *job = &erasure->job;

	job->blocks_admin = opcode == nvme_admin_format_nvm;
	job->activity = job->blocks_admin ? "being formatted" : "being sanitized";
	loop_timer_init(&erasure->stop_check, check_for_stop);
	if (check_is_unused(job) < 0)
		end(erasure);
	else
		drive_job_start(job, drive_job_survey, surveyed);
}
