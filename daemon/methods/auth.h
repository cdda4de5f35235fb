/* SPDX-License-Identifier: BSD-3-Clause */
/* What other methods need of keys. */
#pragma once

#include "daemon/rpc/call.h"

/* Like RPC_TEXT, for the name or path of a key. It refuses a key itself, and does not quote it. */
rpc_decode_t rpc_decode_key_reference;
#define RPC_KEY_REFERENCE(type, field) RPC_FIELD(rpc_decode_key_reference, type, field)

/* The admin_cmd_passthru of nvmf_set_config. */
extern const struct rpc_param rpc_passthrough_members[];

/* Sets `auth`, if the queue has any to show, and corrects `state`. */
void rpc_describe_queue_authentication(json_object *qpair, const struct target_queue *queue);
