/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/rdma_listeners.h"

#include "daemon/config/reader.h"

#include <string.h>

static bool names_rdma(json_object *object)
{
	return strcasecmp(json_get_text(object, "trtype"), "RDMA") == 0;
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
