/* SPDX-License-Identifier: BSD-3-Clause */
/* The host's side of DH-HMAC-CHAP. */
#pragma once

#include "nvme/host/keys.h"

/*
 * Authenticates a queue that has just connected, and blocks meanwhile. With a controller's key the
 * target must prove itself too. A refusal by either side is -EKEYREJECTED.
 */
int host_authenticate(struct nvmfx_queue *queue, const struct nvmfx_address *address,
		      const struct nvmfx_keys *keys, struct error *error);
