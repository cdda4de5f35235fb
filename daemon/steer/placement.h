/* SPDX-License-Identifier: BSD-3-Clause */
/* Which worker gets a new I/O queue that no pin decides. */
#pragma once

#include "daemon/worker/worker.h"

enum placement_policy {
	POLICY_LOCALITY,
	POLICY_LEAST_LOADED,
	POLICY_ROUND_ROBIN,
	POLICY_DYNAMIC
};

extern const char *const placement_policy_names[]; /* ends with NULL */

#define NO_HOME_WORKER MAX_WORKERS

struct placement_facts {
	unsigned worker_count;
	double loads[MAX_WORKERS];
	unsigned queues[MAX_WORKERS];
	bool is_near[MAX_WORKERS];  /* to the NIC on which the flow arrives */
	unsigned home;		    /* the worker of its arrival queue, or NO_HOME_WORKER */
	unsigned round_robin_count; /* how many queues round-robin has placed */
};

unsigned placement_choose(enum placement_policy policy, const struct placement_facts *facts);
