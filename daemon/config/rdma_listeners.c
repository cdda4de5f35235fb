/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/rdma_listeners.h"

#include "daemon/config/reader.h"
#include "daemon/transport/rdma/transport.h"
#include "nvme/support/log.h"

#include <string.h>

static bool names_rdma(json_object *object)
{
	return strcasecmp(json_get_text(object, "trtype"), "RDMA") == 0;
}

static bool step_is_on_rdma(const struct config_step *step)
{
	return names_rdma(json_get(step->params, "listen_address"));
}

bool plan_listens_on_rdma(const struct plan *plan)
{
	for (unsigned i = 0; i < plan->listener_count; i++)
		if (plan->listeners[i].transport == NVMF_TRTYPE_RDMA)
			return true;
	return false;
}

int config_add_rdma_transport(struct config *config, struct error *error)
{
	list_for_each(struct config_step, step, &config->stages[STAGE_SETTINGS], in_stage)
		if (strcmp(step->method, "nvmf_create_transport") == 0 && names_rdma(step->params))
			return 0;

	json_object *params = json_object_new_object();

	json_set_text(params, "trtype", "RDMA");
	return config_add_step(config, NULL, "nvmf_create_transport", params, error);
}

static bool has_both_transports(const struct plan *plan)
{
	bool found[2] = {false, false};

	for (unsigned i = 0; i < plan->listener_count; i++)
		found[plan->listeners[i].transport == NVMF_TRTYPE_RDMA] = true;
	if (plan->config) {
		list_for_each(struct config_step, step, &plan->config->stages[STAGE_LISTENERS],
			      in_stage)
			found[step_is_on_rdma(step)] = true;
	}
	return found[false] && found[true];
}

static void drop_steps(struct list *steps)
{
	list_for_each_safe(struct config_step, step, steps, in_stage)
		if (step_is_on_rdma(step))
			config_remove_step(step);
}

void plan_drop_rdma_if_absent(struct plan *plan)
{
	struct error error;
	unsigned kept = 0;

	if (!has_both_transports(plan) || rdma_check_machine(&error) == 0)
		return;
	log_error("the RDMA listeners are refused, and only TCP is served: %s", error.text);
	for (unsigned i = 0; i < plan->listener_count; i++)
		if (plan->listeners[i].transport != NVMF_TRTYPE_RDMA)
			plan->listeners[kept++] = plan->listeners[i];
	plan->listener_count = kept;
	for (int stage = STAGE_LISTENERS; plan->config && stage < STAGE_COUNT; stage++)
		drop_steps(&plan->config->stages[stage]);
}
