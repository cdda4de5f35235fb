/* SPDX-License-Identifier: BSD-3-Clause */
/* A subsystem in the forms in which a move compares the source's with the destination's. */
#pragma once

#include "daemon/rpc/call.h"

#include <uuid/uuid.h>

struct nsid_key {
	char text[sizeof("4294967295")];
};

struct nsid_key nsid_key(uint32_t nsid);

/*
 * All that must be the same on both daemons. Each "params" is for the call that makes the thing.
 *
 *   {"params", "allow_any_host",
 *    "hosts": {NQN: its keys, by moved_key_name_of(), and its algorithms},
 *    "namespaces": {NSID: {"params", "block_size", "num_blocks", "anagrpid", "limits",
 *                          "viewers": {NQN: true}}}}
 */
json_object *subsystem_define(const struct target_subsystem *subsystem);

/* Changes whenever the definition does. */
void subsystem_digest(const json_object *definition, char digest[UUID_STR_LEN]);

/* The name of the strictest rule among its TCP listeners, or with none of the default. */
const char *subsystem_strictest_tls(const struct target_subsystem *subsystem);

/*
 * The hosts that use the subsystem, or may come back to it. A reservation goes by a host's
 * identifier too, so a connected one is known by both.
 *
 *   {"NQN ID": {"nqn", "id", "ignores_ana", "has_path"}, "NQN": {"nqn", "is_absent": true}}
 */
json_object *subsystem_describe_users(const struct target_subsystem *subsystem);
