/* SPDX-License-Identifier: BSD-3-Clause */
/* The functions of host.h that connect, with options that the installed interface has no room for.
 */
#pragma once

#include "nvme/host/address.h"

/* Each may be NULL. What they point at must outlast the controller. */
struct host_extras {
	const char *source_address; /* as in struct host_path */
	struct host_wait_hook *wait_hook;
	const struct nvmfx_keys *keys;
};

struct nvmfx_controller *host_controller_open_from(const struct host_extras *extras,
						   const struct nvmfx_address *address,
						   const struct nvmfx_options *options,
						   struct error *error);
int host_discover_from(const struct host_extras *extras, const struct nvmfx_address *address,
		       const struct nvmfx_options *options, struct nvmfx_address **subsystems,
		       size_t *count, struct error *error);
int host_discover_all_from(const struct host_extras *extras, const struct nvmfx_address *address,
			   const struct nvmfx_options *options,
			   struct nvmfx_discovery_entry **entries, size_t *count,
			   struct error *error);
