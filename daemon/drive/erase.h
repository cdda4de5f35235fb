/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Formats or sanitizes a drive none of whose namespaces is exported:
 *
 *   1. A survey says which namespaces the commands reach.
 *   2. Those get new identities, durably, so that a crash cannot leave the old one on new data.
 *   3. The commands run. If the drive refuses the first, the identities are as before.
 *   4. The bdevs are replaced by new ones, with the new identities and block sizes.
 */
#pragma once

#include "daemon/drive/job.h"
#include "daemon/rpc/bdev.h"
#include "nvme/target/core/store.h"

struct erasure {
	struct drive_job job;

	/* The method's. `plan` fills the commands from the job's survey; `end` ends the job. */
	int (*plan)(struct erasure *erasure);
	drive_step_t *end;
	bool is_raw; /* a command's status is the caller's to judge, and so is a sanitize's end */
	struct nvme_sqe commands[MAX_DRIVE_NAMESPACES];
	unsigned command_count;

	struct nvme_cqe completion; /* of the last that was sent */
	unsigned reaching_count;    /* of the commands, those that may have erased something */
	json_object *undo;
	struct target_store_sync sync;
	struct loop_timer stop_check;
	struct bdev *bdevs[MAX_DRIVE_NAMESPACES];
	int bdev_count; /* or a negative errno */
};

/* For a job that has found its drive. `opcode` is that of the commands. */
void erasure_start(struct erasure *erasure, uint8_t opcode);
