/* SPDX-License-Identifier: BSD-3-Clause */
/* The --cores option and its default. */
#pragma once

#include "daemon/server.h"

int cores_parse(struct server_options *server, const char *text, struct error *error);

/*
 * Takes cores from the NUMA node of each of `server`'s interfaces in turn, and others only once a
 * node has none left. Of those that are equally near, the first allowed core comes last, since
 * housekeeping tends to run there.
 */
int cores_choose_default(struct server_options *server, struct error *error);
