/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What `nvmfxd volume export` and `import` share. The command opens the files, as its user and
 * outside the service's sandbox, and moves their data through a buffer that the daemon is sent.
 */
#pragma once

#include "daemon/cli/progress_meter.h"
#include "daemon/cli/volume/volume.h"
#include "nvme/bdev/core/pace.h"
#include "nvme/bdev/volume/transfer/transfer.h"

#include <limits.h>

struct transfer {
	struct volume_settings *settings;
	char activity[BDEV_NAME_SIZE]; /* "exporting pool/monday" */
	char id[64];		       /* empty until the daemon has it on record */
	uint64_t done, total;

	int buffer_fd;
	uint8_t *buffer; /* of BATCH_MAX_DATA */
	struct volume_batch batch;

	struct pace pace;
	uint64_t step_began_at, host_commands;
	struct progress_meter meter;
};

/* clang-format off */
#define TRANSFER_RATE_OPTION \
	{"max-rate", VOLUME_OPTION_MAX_RATE, "SIZE", \
	 .doc = "copy at most this much a second (default: no limit, but it yields to hosts)"}
/* clang-format on */

/* Close it after a failure too. */
int transfer_open(struct transfer *transfer, struct volume_settings *settings, struct error *error);
void transfer_close(struct transfer *transfer);

/* Adds `file`, as an absolute path. */
void transfer_name_file(json_object *params, const char *path);

/* After the call that has put it on record. */
void transfer_note_start(struct transfer *transfer, const json_object *result);

/* How much data the next step should have, so that a low rate is even. */
uint64_t transfer_step_size(const struct transfer *transfer);

/* Adds the `id` to `params`, which it takes, and repeats the call until a daemon can answer it. */
int transfer_call(struct transfer *transfer, const char *method, json_object *params,
		  json_object **result, struct error *error);

/* After a call that has moved `batch`: shows the progress, and rests if more is to come. */
void transfer_end_step(struct transfer *transfer, const json_object *result, bool is_last);

/* Has the daemon forget it. */
int transfer_end(struct transfer *transfer, struct error *error);

/* Deletes the unfinished volume STORE/NAME. */
int transfer_discard_import(struct verb *verb, const char *volume, struct error *error);

/* Sets `lvs_name` and `name` from STORE/NAME. */
int transfer_name_volume(json_object *params, const char *volume, struct error *error);
