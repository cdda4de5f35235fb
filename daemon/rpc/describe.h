/* SPDX-License-Identifier: BSD-3-Clause */
/* The target's objects as JSON, in the forms that both replies and saved files use. */
#pragma once

#include "daemon/rpc/call.h"

json_object *rpc_new_uuid(const uint8_t uuid[16]);

/* An NGUID or EUI-64: at most 16 bytes. */
json_object *rpc_new_hex(const uint8_t *bytes, size_t count);

/* "IPv4" or "IPv6". */
const char *rpc_family_name(const struct target_address *address);
json_object *rpc_describe_address(const struct target_address *address);

/* An array of the `names` whose bits are in `set`. */
json_object *rpc_describe_set(unsigned set, const char *const *names, unsigned count);

/* Sets those members of nvmf_subsystem_add_ns that are in use. */
void rpc_describe_namespace_access(const struct target_namespace *namespace, json_object *object);

/* Sets dhchap_key and dhchap_ctrlr_key to the names of those that the host has. */
void rpc_describe_host_keys(json_object *object, const struct target_allowed_host *host);

/* The parameters of nvmf_set_config, or NULL if nothing differs from the defaults. */
json_object *rpc_describe_dhchap_algorithms(struct target *target);
