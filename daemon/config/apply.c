/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/keys.h"
#include "daemon/config/listeners.h"
#include "daemon/config/plan.h"
#include "daemon/config/rdma_listeners.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static int create_transport(const char *trtype, struct rpc_service *service, struct error *error)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "trtype", trtype);
	return rpc_call_and_wait(service, "nvmf_create_transport", params, NULL, error);
}

static json_object *subsystem_params(const struct plan *plan)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", plan->nqn);
	return params;
}

static int create_subsystem(const struct plan *plan, struct rpc_service *service,
			    struct error *error)
{
	json_object *params = subsystem_params(plan);

	json_set_flag(params, "allow_any_host", !plan->allowed_hosts->count);
	if (rpc_call_and_wait(service, "nvmf_create_subsystem", params, NULL, error) < 0)
		return error_prefix(error, "--nqn");
	for (unsigned i = 0; i < plan->allowed_hosts->count; i++) {
		params = subsystem_params(plan);
		json_set_text(params, "host", plan->allowed_hosts->values[i]);
		if (plan_add_host_keys(plan, i, params, service, error) < 0) {
			json_object_put(params);
			return error->code;
		}
		if (rpc_call_and_wait(service, "nvmf_subsystem_add_host", params, NULL, error) < 0)
			return error_prefix(error, "--allow-host");
	}
	return 0;
}

/* The result is the device's name, or for a drive an array of names. */
static int create_bdevs(const struct planned_namespace *namespace, unsigned number, bool read_only,
			struct rpc_service *service, json_object **result, struct error *error)
{
	static const struct {
		const char *method, *name_prefix;
	} kinds[] = {
		[BDEV_NULL] = {"bdev_null_create", "Null"},
		[BDEV_RAM] = {"bdev_malloc_create", "Malloc"},
		[BDEV_FILE] = {"bdev_aio_create", "File"},
		[BDEV_NVME] = {"bdev_nvme_attach_controller", "Nvme"},
	};
	json_object *params = json_object_new_object();
	char name[BDEV_NAME_SIZE];

	snprintf(name, sizeof(name), "%s%u", kinds[namespace->kind].name_prefix, number);
	json_set_text(params, "name", name);
	if (namespace->kind == BDEV_FILE) {
		json_set_text(params, "filename", namespace->spec);
		json_set_flag(params, "readonly", read_only);
	} else if (namespace->kind == BDEV_NVME) {
		json_set_text(params, "trtype", "PCIe");
		json_set_text(params, "traddr", namespace->pci_address);
	} else {
		json_set_number(params, "block_size", PLAN_BLOCK_SIZE);
		json_set_number(params, "num_blocks", namespace->size / PLAN_BLOCK_SIZE);
	}
	return rpc_call_and_wait(service, kinds[namespace->kind].method, params, result, error);
}

static int export_bdev(const struct plan *plan, json_object *name, struct rpc_service *service,
		       struct error *error)
{
	json_object *params = subsystem_params(plan);
	json_object *members = json_set(params, "namespace", json_object_new_object());

	json_set(members, "bdev_name", json_object_get(name));
	json_set_flag(members, "nvmfx_read_only", plan->read_only);
	return rpc_call_and_wait(service, "nvmf_subsystem_add_ns", params, NULL, error);
}

static int blame_namespace(const struct planned_namespace *namespace, struct error *error)
{
	const char *source =
		namespace->kind == BDEV_NVME ? namespace->pci_address : namespace->spec;
	bool is_named = strncmp(error->text, source, strlen(source)) == 0 &&
			error->text[strlen(source)] == ':';

	return is_named ? error->code : error_prefix(error, "--ns %.200s", namespace->spec);
}

static int add_namespaces(const struct plan *plan, struct rpc_service *service, struct error *error)
{
	unsigned count_by_kind[BDEV_NVME + 1] = {0};

	for (unsigned i = 0; i < plan->namespace_count; i++) {
		const struct planned_namespace *namespace = &plan->namespaces[i];
		json_object *names = NULL;
		int result = create_bdevs(namespace, count_by_kind[namespace->kind]++,
					  plan->read_only, service, &names, error);

		if (result == 0 && namespace->kind != BDEV_NVME)
			result = export_bdev(plan, names, service, error);
		for (size_t n = 0; result == 0 && n < json_count(names); n++)
			result = export_bdev(plan, json_at(names, n), service, error);
		json_object_put(names);
		if (result < 0)
			return blame_namespace(namespace, error);
		if (service->stop_requested)
			return error_set(error, -EINTR, "stopped before it was ready");
	}
	return 0;
}

int plan_apply(const struct plan *plan, struct rpc_service *service, struct error *error)
{
	if (plan->config)
		return config_apply(plan->config, service, error);
	if (plan->empty)
		return 0;
	if (create_transport("TCP", service, error) < 0 ||
	    (plan_listens_on_rdma(plan) && create_transport("RDMA", service, error) < 0) ||
	    create_subsystem(plan, service, error) < 0 || add_namespaces(plan, service, error) < 0)
		return error->code;
	/* Last: a host that reconnects and misses a namespace takes it for deleted. */
	for (unsigned i = 0; i < plan->listener_count; i++)
		if (rpc_call_and_wait(service, "nvmf_subsystem_add_listener",
				      listener_params(plan->nqn, &plan->listeners[i]), NULL,
				      error) < 0)
			return error->code;
	return 0;
}
