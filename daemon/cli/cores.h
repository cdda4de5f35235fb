/* SPDX-License-Identifier: BSD-3-Clause */
/* The --cores option and its default. */
#pragma once

#include "daemon/server.h"
#include "nvme/support/options.h"

#define OPTION_CORES(type, field)                                                                  \
	.store = cores_store, OPTION_FIELD(type, field, struct server_options)

option_store_t cores_store;

/* Leaves out the first allowed core, where housekeeping tends to run, unless it is the only one. */
int cores_choose_default(struct server_options *server, struct error *error);
