/* SPDX-License-Identifier: BSD-3-Clause */
/* Building an address from its parts. */
#pragma once

#include "nvme/host/host.h"

#define HOST_DEFAULT_PORT "4420"

/* `key` and `value` are as in a transport string. */
int host_address_set(struct nvmfx_address *address, const char *key, const char *value,
		     struct error *error);

/* An address, and the local one to connect from, for which the installed interface has no room. */
struct host_path {
	struct nvmfx_address address;
	char source[NVMF_TRADDR_SIZE + 1]; /* empty: the kernel chooses */
};

/* These also take hostaddr, and a hostsvcid of 0. A PCIe string may lack its traddr. */
int host_path_set(struct host_path *path, const char *key, const char *value, struct error *error);
int host_path_parse(struct host_path *path, const char *text, struct error *error);
