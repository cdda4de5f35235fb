/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/methods/nvmf/nvmf.h"

#include <string.h>

#define TARGET_NAME "nvmf_tgt"

int rpc_decode_target_name(const struct rpc_param *param, json_object *value, void *field,
			   struct error *error)
{
	const char *name = rpc_plain_string(value);

	(void)param, (void)field;
	if (!name || strcmp(name, TARGET_NAME) != 0)
		return error_set(error, RPC_INTERNAL_ERROR,
				 "the only target is \"" TARGET_NAME
				 "\"; leave this parameter out");
	return 0;
}

int rpc_parse_transport_type(const char *trtype, struct error *error)
{
	if (strcasecmp(trtype, "TCP") == 0)
		return NVMF_TRTYPE_TCP;
	if (strcasecmp(trtype, "RDMA") == 0)
		return NVMF_TRTYPE_RDMA;
	return error_set(error, RPC_INVALID_PARAMS,
			 "trtype: \"%.40s\" is not supported; use TCP or RDMA", trtype);
}

struct target_subsystem *rpc_find_subsystem(struct rpc_call *call, const char *nqn,
					    int failure_code)
{
	struct target_subsystem *subsystem =
		target_find_subsystem(server_target(call->service->server), nqn);

	if (!subsystem)
		rpc_fail(call, failure_code,
			 "nqn: there is no subsystem \"%.300s\"; nvmf_get_subsystems lists them",
			 nqn);
	return subsystem;
}

struct target_subsystem *rpc_find_subsystem_to_change(struct rpc_call *call, const char *nqn)
{
	struct target_subsystem *subsystem = rpc_find_subsystem(call, nqn, RPC_INVALID_PARAMS);

	if (!subsystem || !subsystem->is_leaving)
		return subsystem;
	rpc_fail(call, RPC_INTERNAL_ERROR,
		 "subsystem %s is being deleted, and waits for its devices to finish I/O", nqn);
	return NULL;
}

static void removal_done(struct target_removal *removal)
{
	struct rpc_call *call = container_of(removal, struct rpc_removal, removal)->call;

	if (removal->timed_out)
		rpc_fail(call, RPC_INTERNAL_ERROR,
			 "Timeout reached during host removal: the host is removed and cut off, "
			 "but a device has yet to finish its I/O");
	else
		rpc_succeed_with_true(call);
}

struct target_removal *rpc_await_removal(struct rpc_call *call, struct rpc_removal *waiting)
{
	waiting->call = call;
	waiting->removal.done = removal_done;
	return &waiting->removal;
}

static void change_done(struct access_change *change)
{
	rpc_succeed_with_true(container_of(change, struct rpc_access_change, change)->call);
}

struct access_change *rpc_await_access_change(struct rpc_call *call,
					      struct rpc_access_change *waiting)
{
	waiting->call = call;
	waiting->change.done = change_done;
	return &waiting->change;
}
