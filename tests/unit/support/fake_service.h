/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The fake drive's firmware, Format NVM, Sanitize and their logs. An image's first 8 bytes are its
 * revision. Its formats are 512 bytes, the one in use, 4096 bytes, and 512 with metadata.
 */
#pragma once

#include "nvmfx/nvme_wire.h"
#include "nvmfx/util.h"

#include <stdatomic.h>

#define FAKE_MAX_IMAGE (256 * KIB)
#define FAKE_ERROR_LBA 77
#define FAKE_SANITIZE_PROGRESS 0x4000

struct fake_drive;

/* As in Identify Controller. */
struct fake_abilities {
	uint16_t oacs, mtfa;
	uint8_t frmw, fwug, fna;
	uint32_t sanicap;
};

struct fake_service {
	/* The test sets these. */
	_Atomic nvme_status_t next_commit_status, next_erase_status;
	atomic_bool holds_erasure, stays_paused, fails_sanitize;
	uint8_t new_mdts; /* of any firmware that is activated */

	/* The test reads these. */
	atomic_uint commits, erasures, admin_commands;
	atomic_bool is_paused;
	struct nvme_sqe last_admin;
	uint8_t image[FAKE_MAX_IMAGE];
	size_t image_size;
	struct nvme_firmware_slot slots;
	struct nvme_sanitize_log_page sanitize;

	bool has_image, has_format;
	char revision[8];
	struct nvme_sqe format;
};

/* For fake_drive.c, with the drive's lock held. */

void fake_service_init(struct fake_drive *fake);
void fake_service_identify(struct fake_drive *fake, struct nvme_id_ctrl *controller);

/* Returns false for a command that is not its own. */
bool fake_service_run(struct fake_drive *fake, const struct nvme_sqe *sqe);

/* Ends what the test no longer holds. */
void fake_service_poll(struct fake_drive *fake);
void fake_service_reset(struct fake_drive *fake);

/* The status with which an I/O command fails now, or 0. */
nvme_status_t fake_service_check_io(struct fake_drive *fake);
