/* SPDX-License-Identifier: BSD-3-Clause */
/* The flags as the steps that a file would have. */
#include "daemon/config/keys.h"
#include "daemon/config/listeners.h"
#include "daemon/config/model.h"
#include "daemon/config/plan.h"
#include "daemon/config/reader.h"
#include "nvme/bdev/core/kind.h"
#include "nvme/bdev/kinds.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A block device's UUID comes from its path as given if that is absolute, and else the real one. */
int plan_locate_file(const char *spec, char path[PATH_MAX], struct error *error)
{
	struct stat status;

	if (spec[0] != '/' && stat(spec, &status) == 0 && S_ISBLK(status.st_mode) &&
	    realpath(spec, path))
		return 0;
	return backing_absolute_path(spec, path, error);
}

static json_object *subsystem_params(const struct plan *plan)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", plan->nqn);
	return params;
}

/* The subsystem reports ANA, so that a disk can be pending while the others serve. */
static int add_subsystem(const struct plan *plan, struct error *error)
{
	struct config *config = plan->config;
	json_object *params = subsystem_params(plan);

	json_set_flag(params, "allow_any_host",
		      !plan->allowed_hosts->count && !plan->admits_first_address);
	json_set_flag(params, "nvmfx_first_address", plan->admits_first_address);
	json_set_flag(params, "nvmfx_optimized_ana", true);
	return config_add_step(config, config_flag(config, "--nqn"), "nvmf_create_subsystem",
			       params, error);
}

static int add_hosts(const struct plan *plan, const struct plan_history *history,
		     struct error *error)
{
	json_object *keys = json_object_new_object();
	int result = 0;

	for (unsigned i = 0; i < plan->allowed_hosts->count && result == 0; i++) {
		json_object *params = subsystem_params(plan);

		json_set_text(params, "host", plan->allowed_hosts->values[i]);
		result = plan_name_key(plan, history, HOST_KEY, i, keys, params, error)
				 ?: plan_name_key(plan, history, CONTROLLER_KEY, i, keys, params, error)
				 ?: config_add_step(plan->config,
						    config_flag(plan->config, "--allow-host"),
						    "nvmf_subsystem_add_host",
						    json_object_get(params), error);
		json_object_put(params);
	}
	json_object_put(keys);
	return result;
}

static const char *find_name_of(json_object *devices, const char *source, json_object *taken)
{
	model_for_each(name, device, devices)
		if (!json_get(taken, name) &&
		    strcmp(model_source_of(json_get(device, "params")).text, source) == 0)
			return name;
	return NULL;
}

/*
 * Changes made by RPC refer to a device by name, so a file or drive keeps its name even if the
 * flags are reordered. RAM and null disks are named by their order.
 */
static void name_device(const struct bdev_kind *kind, const struct plan_history *history,
			json_object *params, json_object *taken)
{
	enum model_section section = model_section_of_kind(kind);
	json_object *applied = model_section(history->applied, section);
	json_object *stored = model_section(history->stored, section);
	const struct model_source source = model_source_of(params);
	const char *name = NULL;
	char numbered[BDEV_NAME_SIZE];

	if (*source.text)
		name = find_name_of(applied, source.text, taken)
			       ?: find_name_of(stored, source.text, taken);
	for (unsigned number = 0; !name; number++) {
		snprintf(numbered, sizeof(numbered), "%s%u", kind->name_stem, number);
		if (!json_get(taken, numbered) &&
		    (json_get(applied, numbered) ? !*source.text : !json_get(stored, numbered)))
			name = numbered;
	}
	json_set_flag(taken, name, true);
	json_set_text(params, "name", name);
}

/* Adds the step that opens a SPEC's storage, unless that is a volume, and gives the bdev's `name`.
 */
static int add_device(const struct plan *plan, const char *spec, json_object *flag,
		      const struct plan_history *history, json_object *taken,
		      char name[BDEV_NAME_SIZE], struct error *error)
{
	const struct bdev_kind *kind = bdev_kind_of_ns(spec);
	const char *argument = spec + strlen(kind->ns_prefix);
	char path[PATH_MAX];

	if (!kind->create_method) {
		snprintf(name, BDEV_NAME_SIZE, "%s", argument);
		return 0;
	}
	if (kind->source_is_path && plan_locate_file(argument, path, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	if (kind->parse_ns(kind->source_is_path ? path : argument, plan->read_only, params, error) <
	    0) {
		json_object_put(params);
		return error->code;
	}
	name_device(kind, history, params, taken);
	snprintf(name, BDEV_NAME_SIZE, "%s%s", json_get_text(params, "name"),
		 kind->controller ? PLAN_EVERY_NAMESPACE : "");
	return config_add_step(plan->config, flag, kind->create_method, params, error);
}

static int add_stores(const struct plan *plan, const struct plan_history *history,
		      json_object *taken, struct error *error)
{
	const struct option_list *specs = &plan->flags->stores;
	char name[BDEV_NAME_SIZE];

	for (unsigned i = 0; i < specs->count; i++)
		if (add_device(plan, specs->values[i],
			       config_flag(plan->config, "--store %.200s", specs->values[i]),
			       history, taken, name, error) < 0)
			return error->code;
	return 0;
}

static int add_namespace(const struct plan *plan, const struct planned_namespace *namespace,
			 const struct plan_history *history, json_object *taken,
			 struct error *error)
{
	json_object *flag = config_flag(plan->config, "--ns %.200s", namespace->spec);
	char name[BDEV_NAME_SIZE];

	if (add_device(plan, namespace->spec, flag, history, taken, name, error) < 0)
		return error->code;

	json_object *params = subsystem_params(plan);
	json_object *members = json_set(params, "namespace", json_object_new_object());

	json_set_text(members, "bdev_name", name);
	json_set_flag(members, "nvmfx_read_only", plan->read_only);
	return config_add_step(plan->config, flag, "nvmf_subsystem_add_ns", params, error);
}

/* With --tls-key, a host that is added later without a key is not served in the clear either. */
static int add_listener(const struct plan *plan, const struct target_address *address,
			struct error *error)
{
	bool has_tls = plan->flags->tls_keys.count;

	if (has_tls && address->transport == NVMF_TRTYPE_RDMA && !plan->flags->host_keys.count)
		return error_set(error, -EINVAL,
				 "--tls-key: RDMA has no TLS; to serve these hosts there too, "
				 "unencrypted, add --dhchap-key");

	json_object *params = listener_params(plan->nqn, address);

	if (has_tls && address->transport == NVMF_TRTYPE_TCP)
		listener_params_set_tls(params, LISTENER_TLS_REQUIRED);
	return config_add_step(plan->config, NULL, "nvmf_subsystem_add_listener", params, error);
}

int plan_add_steps(const struct plan *plan, const struct plan_history *history, struct error *error)
{
	json_object *params = json_object_new_object(), *taken = json_object_new_object();

	json_set_text(params, "trtype", "TCP");

	int result = config_add_step(plan->config, NULL, "nvmf_create_transport", params, error)
			     ?: add_subsystem(plan, error) ?: add_hosts(plan, history, error);

	result = result ?: add_stores(plan, history, taken, error);
	for (unsigned i = 0; i < plan->namespace_count && result == 0; i++)
		result = add_namespace(plan, &plan->namespaces[i], history, taken, error);
	for (unsigned i = 0; i < plan->listener_count && result == 0; i++)
		result = add_listener(plan, &plan->listeners[i], error);
	json_object_put(taken);
	return result;
}
