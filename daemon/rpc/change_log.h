/* SPDX-License-Identifier: BSD-3-Clause */
/* The log line that says which client of the control socket has changed what. */
#pragma once

#include "daemon/rpc/call.h"

/* Whether a call to it may change something. `method` may be NULL. */
bool change_log_covers(const struct rpc_method *method);

/* For a call that has ended with `result` or `failure`. Keys and data are left out. */
void change_log_write(const struct rpc_caller *caller, const struct rpc_method *method,
		      json_object *params, json_object *result, const struct error *failure);
