/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs a session's jobs, one thread to a core. */
#pragma once

#include "tools/nvmfxperf/session.h"

struct result {
	struct tally tally;
	uint64_t elapsed; /* from the first measured I/O's start to the last one's end */
	uint32_t depth;	  /* of all jobs together */
	size_t job_count;
	struct error error; /* the first, if tally.errors is not 0 */
};

void result_add_error(struct result *result, const struct error *error);

/* SIGINT and SIGTERM end the measurement early. A second one ends the process. */
void run_session(struct session *session, struct result *result);
