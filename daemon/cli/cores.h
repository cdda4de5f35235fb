/* SPDX-License-Identifier: BSD-3-Clause */
/* The --cores option and its default. */
#pragma once

#include "daemon/server.h"

int cores_parse(struct server_options *server, const char *text, struct error *error);

/* Leaves out the first allowed core, where housekeeping tends to run, unless it is the only one. */
int cores_choose_default(struct server_options *server, struct error *error);
