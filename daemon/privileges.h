/* SPDX-License-Identifier: BSD-3-Clause */
/* Giving up the capabilities that only the start needs. docs/guides/security.md explains each. */
#pragma once

#include "nvme/support/error.h"

struct privilege_needs {
	bool fast_path;
	bool socket_priority; /* a transport may set SO_PRIORITY */
};

/* Capabilities belong to threads, so call this while there is only one. */
int privileges_drop(const struct privilege_needs *needs, struct error *error);
