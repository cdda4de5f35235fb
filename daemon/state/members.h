/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A subsystem may have thousands of hosts, namespaces and viewers. A change to one of them is
 * stored as a row of its own, which amends the subsystem's row until that is next written.
 *
 * A member is named by an object with "nqn", and with "host" for an allowed host, "bdev" for a
 * namespace, or both for a viewer.
 */
#pragma once

#include "daemon/state/state.h"

/* `namespace` or `host` may be NULL. */
json_object *member_name(const char *nqn, const struct target_namespace *namespace,
			 const char *host);

/* Adds its subsystem to the model, with no member but this. Returns whether the member exists. */
bool member_describe(struct rpc_service *service, json_object *member, json_object *model);

/* Stores the member as it now is, or that it has gone. */
void member_put(struct state *state, json_object *member);

/* Amends `subsystem`, which is what the row of `nqn` holds. */
void members_load(struct store *store, const char *nqn, json_object *subsystem);

/* For when the subsystem's own row is written. */
void members_forget(struct store *store, const char *nqn);
