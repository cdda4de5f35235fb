/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Servicing a local drive: what nvme-cli would do if the kernel had it. Unless noted, a function
 * blocks, may run on any thread but a worker, and does not name the drive in its errors. The caller
 * holds the drive, and lets only one reset, firmware update or erasure run at a time.
 */
#pragma once

#include "nvme/bdev/pci/pci.h"
#include "nvme/pci/controller.h"

#define DRIVE_MAX_DATA PCI_MAX_TRANSFER /* of one admin command */
#define DRIVE_SANITIZE_IN_PROGRESS 2	/* in SSTAT; libnvme misspells its name for this */

struct drive;

/* NULL for a device of another kind. It does not block, and gives no hold. */
struct drive *drive_of_bdev(const struct bdev *bdev);

/* These open a drive without its namespaces, and give a hold. The first takes over `device`. */
struct drive *drive_open_bare(struct bdev_set *set, struct pci_device *device, struct error *error);
struct drive *drive_open_bare_at(struct bdev_set *set, const char *address, struct error *error);

/* Each of its bdevs has a hold too. The last release closes it, and fails as bdev_close_checked().
 */
struct drive *drive_hold(struct drive *drive);
int drive_release(struct drive *drive, struct error *error);

/* Opens the usable namespaces anew, as they now are. No I/O may be under way. Returns how many. */
int drive_reopen_namespaces(struct drive *drive, const char *name, struct bdev **bdevs,
			    unsigned capacity, struct error *error);

/* For a daemon that is stopping: what may take hours now gets the time of any other command. */
void drive_stop_waiting(struct drive *drive);

/* What is known without asking the drive. The texts are printable ASCII. */
struct drive_summary {
	char model[41], serial[21], firmware[9];
	uint16_t cntlid;
	bool has_failed, is_sanitizing;
	uint16_t sanitize_progress; /* of 65536 */
};

/* It does not block. */
void drive_get_summary(struct drive *drive, struct drive_summary *summary);

/* Copies a field of ASCII without its padding. `text` has room for one byte more than `size`. */
void drive_copy_text(char *text, const char *field, size_t size);

struct drive_survey_namespace {
	uint32_t nsid;
	uint8_t format; /* the index of the one in use */
	struct nvme_id_ns data;
	const char *obstacle; /* why it cannot be a bdev, or NULL */
	char storage_id[BDEV_STORAGE_ID_SIZE];
};

/* What the drive says of itself. A log that it lacks is all zeros. */
struct drive_survey {
	struct nvme_id_ctrl controller;
	struct nvme_firmware_slot firmware;
	struct nvme_sanitize_log_page sanitize;
	uint32_t max_transfer;
	uint32_t unidentified_nsid; /* one that the drive lists but does not describe, or 0 */
	unsigned count;
	struct drive_survey_namespace namespaces[]; /* the active ones */
};

/* The caller frees it. */
struct drive_survey *drive_survey(struct drive *drive, struct error *error);

int drive_read_smart_log(struct drive *drive, struct nvme_smart_log *log, struct error *error);

/* I/O ends first if it does so within seconds, and new I/O waits. None fails for the reset. */
int drive_reset(struct drive *drive, struct error *error);

/* raw_command.c */

struct drive_raw_command {
	struct nvme_sqe command; /* its flags, identifier and pointers are not used */
	void *data;
	size_t size;
	uint64_t timeout; /* counts only if it is longer than the usual one */
	struct nvme_cqe completion;
};

/* Refuses a command that could change data, or disturb the driver. It does not block. */
int drive_check_raw_command(const struct drive_raw_command *raw, struct error *error);

/* Checks and sends it. Succeeds if a completion came, whatever its status. */
int drive_send_raw_command(struct drive *drive, struct drive_raw_command *raw, struct error *error);

/* firmware.c */

enum drive_activation {
	DRIVE_ACTIVATE_BY_RESET,
	DRIVE_ACTIVATE_IMMEDIATELY,
	DRIVE_ACTIVATE_AT_NEXT_RESET,
	DRIVE_ACTIVATE_NEVER,
};

struct drive_firmware_update {
	const void *image; /* NULL: activate what the slot has */
	size_t size;
	unsigned slot; /* 0: the drive chooses */
	enum drive_activation activation;

	/* The outcome. */
	bool was_reset;
	const char *awaits; /* the reset that would activate it, as "conventional reset"; or NULL */
};

static inline unsigned drive_firmware_slot_count(const struct nvme_id_ctrl *controller)
{
	return controller->frmw >> 1 & 7;
}

int drive_update_firmware(struct drive *drive, struct drive_firmware_update *update,
			  struct error *error);

/* erase.c. Only drive_erase() and drive_await_sanitize() block. */

/* Format NVM for one namespace, or for all that the drive only formats together. */
int drive_make_format(const struct drive_survey *survey,
		      const struct drive_survey_namespace *namespace, uint32_t block_size,
		      enum nvme_cmd_format_ses secure_erase, struct nvme_sqe *command,
		      struct error *error);

/* An `action` of 0 takes the best that the drive has. */
int drive_make_sanitize(const struct drive_survey *survey, unsigned action,
			struct nvme_sqe *command, struct error *error);

/* For Format NVM and Sanitize: refuses one that would leave a namespace that we cannot serve. */
int drive_check_erasure(const struct drive_survey *survey, const struct nvme_sqe *command,
			struct error *error);
bool drive_erasure_reaches(const struct drive_survey *survey, const struct nvme_sqe *command,
			   uint32_t nsid);

/* Whether a command that completed with this status has certainly erased nothing. */
bool drive_erasure_was_refused(const struct nvme_sqe *command, nvme_status_t status);

/*
 * Sends one of the two. No namespace may have I/O, and those that it reaches must then be opened
 * anew. Returns 0, the status if it is an error (positive), or a negative errno if none came.
 */
int drive_erase(struct drive *drive, const struct nvme_sqe *command, struct nvme_cqe *completion,
		struct error *error);

/* A sanitize goes on after its command. This waits for its end, and fails if it failed. */
int drive_await_sanitize(struct drive *drive, struct error *error);
