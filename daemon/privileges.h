/* SPDX-License-Identifier: BSD-3-Clause */
/* Giving up the capabilities that only the start needs. docs/guides/security.md explains each. */
#pragma once

#include "nvme/support/error.h"

#include <sys/types.h>

struct privilege_needs {
	bool fast_path;
	bool socket_priority; /* a transport may set SO_PRIORITY */
};

/* Capabilities belong to threads, so call this while there is only one. */
int privileges_drop(const struct privilege_needs *needs, struct error *error);

/* Whether that process has kept what a socket priority needs. */
bool privileges_allow_socket_priority(pid_t process);
