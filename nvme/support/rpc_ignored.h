/* SPDX-License-Identifier: BSD-3-Clause */
/* Says which settings were accepted and have no effect. */
#pragma once

#include "nvme/support/rpc_params.h"

/* Makes a key in `names` of each parameter in `object`, at any depth, that has no effect. */
void rpc_params_find_ignored(const struct rpc_param *table, json_object *object,
			     json_object *names);

/* Logs those parameters, unless it has for that method before. For the control thread. */
void rpc_params_log_ignored(const char *method, const struct rpc_param *table, json_object *object);

/* Logs that a whole method has no effect, on the same terms. */
void rpc_log_ignored_method(const char *method);

/* The keys of `names`, with commas between them. */
void rpc_join_names(json_object *names, char *text, size_t size);
