/* SPDX-License-Identifier: BSD-3-Clause */
/* Where the state directory is, and the lock that keeps a second daemon out of it. */
#pragma once

#include "nvme/support/error.h"

#include <limits.h>

#define STATE_ROOT_DIRECTORY "/var/lib/nvmfxd"

struct state_directory {
	char path[PATH_MAX];	     /* empty if none can be written */
	char service_path[PATH_MAX]; /* $STATE_DIRECTORY, if `path` is that or lies in it */
	int fd;			     /* holds the lock */
	struct error why_none;
};

/*
 * Makes and locks it. `given` is --state-dir and `rpc_socket` is --rpc-socket, whose folder must
 * exist; either may be NULL. A default place that cannot be written is no failure.
 */
int state_directory_open(struct state_directory *directory, const char *given,
			 const char *rpc_socket, struct error *error);
void state_directory_close(struct state_directory *directory);
