/* SPDX-License-Identifier: BSD-3-Clause */
/* Building an address from its parts. */
#pragma once

#include "nvme/host/host.h"

#define HOST_DEFAULT_PORT "4420"

/* `key` and `value` are as in a transport string. */
int host_address_set(struct nvmfx_address *address, const char *key, const char *value,
		     struct error *error);
