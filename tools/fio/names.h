/* SPDX-License-Identifier: BSD-3-Clause */
/* A job's filenames: transport strings, or the names of bdevs in SPDK's configuration. */
#pragma once

#include "tools/fio/session.h"

struct thread_data;

int name_resolve(const struct thread_data *td, const char *filename, struct disk_name *name,
		 struct error *error);

/* Checks every name before it connects, and replaces a lone * by all of the namespaces. */
int names_prepare(struct thread_data *td, struct engine_session *session, struct error *error);
