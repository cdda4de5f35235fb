/* SPDX-License-Identifier: BSD-3-Clause */
/* Inside a host's keys. */
#pragma once

#include "nvme/auth/key.h"
#include "nvme/host/host.h"
#include "nvme/tls/key.h"

/* A key that was not given has size 0. */
struct nvmfx_keys {
	struct tls_key tls;
	struct dhchap_key host, controller;
};

/* Refuses keys that cannot protect a connection to `address`. Takes NULL. */
int host_keys_check(const struct nvmfx_keys *keys, const struct nvmfx_address *address,
		    struct error *error);
