/* SPDX-License-Identifier: BSD-3-Clause */
/* Tells whether a disk holds something that a load would destroy, as wipefs would see it. */
#pragma once

#include "nvme/host/host.h"

struct signature_disk {
	const struct nvmfx_namespace *ns;
	struct nvmfx_queue *queue; /* an idle one to read through; NULL to read `fd` instead */
	int fd;
	/* If set, this reads in place of both, and `ns` need have only its geometry. */
	int (*read)(void *context, void *blocks, uint64_t offset, uint32_t length,
		    struct error *error);
	void *context;
	/* Picks out blocks that are known to hold no signature. May be NULL. */
	bool (*is_test_data)(const void *block, uint32_t block_size);
};

/* Fails with -EEXIST and "it holds ...", for a file system, volume or partition table. */
int signature_check_absent(const struct signature_disk *disk, struct error *error);
