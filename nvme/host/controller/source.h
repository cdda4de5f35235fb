/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The functions of host.h that connect, with the local address to connect from. `source` is as in
 * struct host_path, and must outlast the controller.
 */
#pragma once

#include "nvme/host/address.h"

struct nvmfx_controller *host_controller_open_from(const char *source,
						   const struct nvmfx_address *address,
						   const struct nvmfx_options *options,
						   struct error *error);
int host_discover_from(const char *source, const struct nvmfx_address *address,
		       const struct nvmfx_options *options, struct nvmfx_address **subsystems,
		       size_t *count, struct error *error);
int host_discover_all_from(const char *source, const struct nvmfx_address *address,
			   const struct nvmfx_options *options,
			   struct nvmfx_discovery_entry **entries, size_t *count,
			   struct error *error);
