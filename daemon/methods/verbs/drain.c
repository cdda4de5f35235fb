/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfx_drain and nvmfx_undo_drain. */
#include "daemon/state/drain.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf/nvmf.h"
#include "nvme/target/queue.h"

#include <errno.h>

struct drain {
	bool force;
	struct rpc_access_change waiting;
};

static const struct rpc_param drain_params[] = {
	{"force", RPC_FLAG(struct drain, force)},
	{0},
};

static const struct target_subsystem *find_without_ana(struct target *target)
{
	list_for_each(struct target_subsystem, subsystem, target_subsystems(target), in_target)
		if (!subsystem->is_discovery && !subsystem->is_leaving && !subsystem->reports_ana)
			return subsystem;
	return NULL;
}

static void note_host(void *hosts, const struct target_controller_summary *controller)
{
	if (controller->io_queue_count)
		json_set_flag(hosts, controller->host_nqn, true);
}

/* A second drain adds to the first one's hosts, which may be away just now. */
static void record_hosts(struct state *state, struct target *target)
{
	json_object *record = drain_get_record(state) ?: json_object_new_object();

	list_for_each(struct target_subsystem, subsystem, target_subsystems(target), in_target)
		if (subsystem->reports_ana && subsystem->controller_count)
			target_subsystem_visit_controllers(subsystem, note_host,
							   model_child(record, subsystem->nqn));
	drain_put_record(state, record);
	json_object_put(record);
}

static void drain(struct rpc_call *call, void *state)
{
	struct target *target = server_target(call->service->server);
	const struct target_subsystem *without_ana = find_without_ana(target);
	struct drain *wanted = state;

	if (without_ana && !wanted->force) {
		rpc_fail(
			call, -ENOTSUP,
			"subsystem %s does not report ANA, so its hosts cannot be sent to another "
			"path; make it again with ANA, or force the drain, which leaves it serving",
			without_ana->nqn);
		return;
	}
	record_hosts(call->service->state, target);
	target_set_drained(target, true, rpc_await_access_change(call, &wanted->waiting));
}

static void undo_drain(struct rpc_call *call, void *state)
{
	struct target *target = server_target(call->service->server);
	json_object *result = json_object_new_object();

	(void)state;
	json_set_flag(result, "was_drained", target_is_drained(target));
	json_set(result, "hosts",
		 drain_get_record(call->service->state) ?: json_object_new_object());
	drain_put_record(call->service->state, NULL);
	target_set_drained(target, false, NULL);
	rpc_succeed(call, result);
}

const struct rpc_method rpc_drain_methods[] = {
	{"nvmfx_drain", drain, drain_params, RPC_NVMF_STATE(struct drain)},
	{"nvmfx_undo_drain", undo_drain, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
