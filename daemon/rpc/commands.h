/* SPDX-License-Identifier: BSD-3-Clause */
/* The records of commands as JSON, for the slow-command log and for traces. */
#pragma once

#include "daemon/worker/observer.h"
#include "nvme/support/json.h"

/* What to add to a reading of clock_now() for the time of day. */
uint64_t rpc_wall_clock_offset(void);

json_object *rpc_describe_command(const struct command_record *record, int core,
				  uint64_t wall_clock_offset);

/* An object with one of `counts` for each cause. */
json_object *rpc_describe_cause_counts(const uint64_t counts[WAIT_CAUSE_COUNT]);
