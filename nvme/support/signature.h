/* SPDX-License-Identifier: BSD-3-Clause */
/* Tells whether a disk holds something that a load would destroy, as wipefs would see it. */
#pragma once

#include "nvme/support/error.h"

#define SIGNATURE_READ_SIZE (256 * KIB)

struct signature_disk {
	uint64_t size;
	uint32_t block_size;
	void *buffer; /* for SIGNATURE_READ_SIZE bytes, or one block if that is more */
	/* Reads whole blocks into `buffer`. */
	int (*read)(struct signature_disk *disk, uint64_t offset, uint32_t length,
		    struct error *error);
};

/* Fails with -EEXIST and "it holds ...", for a file system, volume or partition table. */
int signature_check_absent(struct signature_disk *disk, struct error *error);
