/* SPDX-License-Identifier: BSD-3-Clause */
/* What the nvmf_* methods share. */
#pragma once

#include "daemon/rpc/call.h"
#include "nvme/target/access.h"

/* SPDK can run several targets. Here there is only the one that it makes by default. */
rpc_decode_t rpc_decode_target_name;
#define RPC_TARGET_NAME .decode = rpc_decode_target_name

/* Returns the NVMF_TRTYPE_ of TCP or RDMA, in any case. Otherwise fails with RPC_INVALID_PARAMS. */
int rpc_parse_transport_type(const char *trtype, struct error *error);

/*
 * These fail the call and return NULL if there is no such subsystem. The second does so too if it
 * is being deleted.
 */
struct target_subsystem *rpc_find_subsystem(struct rpc_call *call, const char *nqn,
					    int failure_code);
struct target_subsystem *rpc_find_subsystem_to_change(struct rpc_call *call, const char *nqn);

/* Part of the state of a call that succeeds when a removal is done. */
struct rpc_removal {
	struct target_removal removal;
	struct rpc_call *call;
};

struct target_removal *rpc_await_removal(struct rpc_call *call, struct rpc_removal *waiting);

/* Part of the state of a call that succeeds when a change is done. */
struct rpc_access_change {
	struct access_change change;
	struct rpc_call *call;
};

struct access_change *rpc_await_access_change(struct rpc_call *call,
					      struct rpc_access_change *waiting);

#define RPC_NVMF_STATE(type) .state_size = sizeof(type), .bad_params_code = RPC_INVALID_PARAMS
