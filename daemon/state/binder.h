/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Has a drive moved to vfio-pci when the daemon is about to open it. The service's sandbox can
 * neither load a module nor see who uses a drive, so the daemon writes the drive's address to the
 * socket in $NVMFXD_BIND_SOCKET, for which systemd runs `nvmfxd bind`. Without that variable, and
 * for other storage, nothing here has an effect.
 */
#pragma once

#include "daemon/state/state.h"
#include "nvme/pci/binding.h"

struct bind_request {
	char address[PCI_ADDRESS_SIZE];	       /* empty if there is nothing to ask for */
	char storage_id[BDEV_STORAGE_ID_SIZE]; /* of the drive on record there; may be empty */
};

/*
 * For the control thread, with the parameters of a call that creates a device. `state` may be NULL.
 * Repeated attempts share a `last_bound` that starts as 0, so that an operator's unbind holds until
 * the drive is plugged in again. A single attempt passes NULL.
 */
void binder_prepare(struct bind_request *request, const struct state *state, json_object *params,
		    ino_t *last_bound);

/* Blocks, on any thread. It leaves a drive to the kernel if that is not the one on record. */
int binder_request(const struct bind_request *request, struct error *error);

/*
 * Binds a model's drives before the first is opened, as none in an IOMMU group can be opened while
 * the kernel has another. A failure shows when that drive is opened.
 */
void binder_request_all(const struct state *state, json_object *model);
