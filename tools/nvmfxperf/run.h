/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs a session's jobs, one thread to a core. */
#pragma once

#include "tools/nvmfxperf/result.h"

/* SIGINT and SIGTERM end the measurement early. A second one ends the process. */
void run_session(struct session *session, struct result *result);
