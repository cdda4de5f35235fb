/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods for a namespace's hosts and ANA group. */
#include "daemon/methods/access.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf.h"
#include "daemon/rpc/describe.h"
#include "nvme/support/log.h"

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

int rpc_decode_ana_state(const struct rpc_param *param, json_object *value, void *field,
			 struct error *error)
{
	const char *name;

	if (rpc_decode_text(param, value, &name, error) < 0)
		return error->code;
	return ana_state_parse(name, field, error);
}

void rpc_describe_namespace_viewers(const struct target_namespace *namespace, json_object *object)
{
	if (!namespace->is_masked)
		return;

	json_object *hosts = json_set(object, "nvmfx_hosts", json_object_new_array());

	list_for_each(struct namespace_viewer, viewer, &namespace->viewers, in_namespace)
		json_set_text(json_append(hosts, json_object_new_object()), "nqn", viewer->nqn);
}

json_object *rpc_describe_listener(const struct target_subsystem *subsystem,
				   const struct target_listener *listener)
{
	json_object *object = json_object_new_object();

	json_set(object, "address", rpc_describe_address(&listener->address));
	if (!subsystem->reports_ana)
		return object;

	json_object *states = json_set(object, "ana_states", json_object_new_array());

	for (uint32_t i = 0; i < subsystem->ana_group_count; i++) {
		json_object *group = json_append(states, json_object_new_object());

		json_set_number(group, "ana_group", i + 1);
		json_set_text(group, "ana_state", ana_state_name(listener->ana_states[i]));
	}
	return object;
}

void rpc_warn_of_shared_controller_ids(const struct rpc_service *service,
				       const struct target_subsystem *subsystem, uint32_t nsid)
{
	if (!service->options->is_dry_run &&
	    target_subsystem_next_namespace(subsystem, nsid - 1)->is_shared &&
	    subsystem->min_cntlid == 1 && subsystem->max_cntlid == TARGET_MAX_CNTLID)
		log_warning(
			"%s: namespace %u is shared, but this daemon may use any controller id, "
			"and a host refuses a second path with the same one; give each daemon "
			"its own min_cntlid and max_cntlid",
			subsystem->nqn, nsid);
}

struct wanted {
	const char *nqn, *host;
	uint32_t nsid, ana_group;
	struct rpc_access_change waiting;
};

static const struct rpc_param host_params[] = {
	{"nqn", RPC_TEXT(struct wanted, nqn), .required = true},
	{"nsid", RPC_NUMBER(struct wanted, nsid), .required = true},
	{"host", RPC_TEXT(struct wanted, host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void set_visibility(struct rpc_call *call, struct wanted *wanted, bool visible)
{
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (subsystem && target_namespace_show_to_host(
				 subsystem, wanted->nsid, wanted->host, visible,
				 rpc_await_access_change(call, &wanted->waiting), &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
}

static void add_host(struct rpc_call *call, void *state)
{
	set_visibility(call, state, true);
}

static void remove_host(struct rpc_call *call, void *state)
{
	set_visibility(call, state, false);
}

static const struct rpc_param group_params[] = {
	{"nqn", RPC_TEXT(struct wanted, nqn), .required = true},
	{"nsid", RPC_NUMBER(struct wanted, nsid), .required = true},
	{"anagrpid", RPC_NUMBER(struct wanted, ana_group), .minimum = 1, .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void set_group(struct rpc_call *call, void *state)
{
	struct wanted *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (subsystem && target_namespace_set_ana_group(
				 subsystem, wanted->nsid, wanted->ana_group,
				 rpc_await_access_change(call, &wanted->waiting), &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
}

#define STATE RPC_NVMF_STATE(struct wanted)

const struct rpc_method rpc_access_methods[] = {
	{"nvmf_ns_add_host", add_host, host_params, STATE},
	{"nvmf_ns_remove_host", remove_host, host_params, STATE},
	{"nvmf_subsystem_set_ns_ana_group", set_group, group_params, STATE},
	{0},
};
