/* SPDX-License-Identifier: BSD-3-Clause */
/* What the methods for ANA, masking, write protection and sharing add to other methods. */
#pragma once

#include "daemon/rpc/call.h"
#include "nvme/target/access.h"

/* Part of the state of a call that succeeds when a change is done. */
struct rpc_access_change {
	struct access_change change;
	struct rpc_call *call;
};

struct access_change *rpc_await_access_change(struct rpc_call *call,
					      struct rpc_access_change *waiting);

/* An enum nvme_ana_state. */
rpc_decode_t rpc_decode_ana_state;
#define RPC_ANA_STATE(type, field) RPC_FIELD(rpc_decode_ana_state, type, field)

/* Sets `nvmfx_hosts`, if the namespace is masked. */
void rpc_describe_namespace_viewers(const struct target_namespace *namespace, json_object *object);

/* An element of nvmf_subsystem_get_listeners. */
json_object *rpc_describe_listener(const struct target_subsystem *subsystem,
				   const struct target_listener *listener);

/* After a namespace has been added. */
void rpc_warn_of_shared_controller_ids(const struct rpc_service *service,
				       const struct target_subsystem *subsystem, uint32_t nsid);
