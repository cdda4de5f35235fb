/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/plan.h"

#include "daemon/config/keys.h"
#include "daemon/config/listeners.h"
#include "daemon/config/model.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static int check_file(const char *path, struct error *error)
{
	char prefixes[BDEV_KINDS_TEXT_SIZE];
	struct stat status;

	if (stat(path, &status) == 0)
		return 0;
	if (errno == EACCES)
		return error_set(error, -EACCES, "%m; run as a user who may read and write it");

	int cause = errno;

	return error_set(error, -cause,
			 "%s; give %s or the path of a file or block device that exists",
			 strerror(cause), bdev_kinds_list_prefixes(prefixes));
}

static int plan_namespace(struct planned_namespace *namespace, const char *spec,
			  struct error *error)
{
	const struct bdev_kind *kind = bdev_kind_of_ns(spec);
	json_object *params = json_object_new_object();

	*namespace = (struct planned_namespace){spec, kind, spec + strlen(kind->ns_prefix)};

	int result = kind->parse_ns(namespace->argument, false, params, error);

	json_object_put(params);
	return result;
}

static int plan_namespaces(struct plan *plan, const struct option_list *specs, struct error *error)
{
	plan->namespace_by_default = !specs->count;
	plan->namespace_count = specs->count ?: 1;
	for (unsigned i = 0; i < plan->namespace_count; i++) {
		const char *spec = specs->count ? specs->values[i] : PLAN_DEFAULT_NAMESPACE;
		struct planned_namespace *namespace = &plan->namespaces[i];

		if (plan_namespace(namespace, spec, error) < 0 ||
		    (plan->open_by_default && namespace->kind->source_is_path &&
		     check_file(namespace->argument, error) < 0))
			return error_prefix(error, "--ns %.300s", spec);
		if (plan->open_by_default && namespace->kind->retention == BDEV_KEEPS_DATA)
			return error_set(error, -EPERM,
					 "--ns %.300s: a file or drive is exported only to hosts "
					 "that you allow; add --allow-host NQN or --allow-any-host",
					 spec);
	}
	return 0;
}

static int check_stores(const struct plan_flags *flags, struct error *error)
{
	struct planned_namespace store;

	if (flags->stores.count && !flags->namespaces.count)
		return error_set(
			error, -EINVAL,
			"--store opens a store for --ns volume:STORE/NAME; add that, or use "
			"`nvmfxd volume store open` once the daemon runs");
	for (unsigned i = 0; i < flags->stores.count; i++) {
		const char *spec = flags->stores.values[i];

		if (plan_namespace(&store, spec, error) < 0)
			return error_prefix(error, "--store %.300s", spec);
		if (!store.kind->source_param)
			return error_set(error, -EINVAL,
					 "--store %.300s: give a file, a block device or a drive",
					 spec);
	}
	return 0;
}

static int check_interfaces_differ(const struct option_list *names, struct error *error)
{
	for (unsigned i = 0; i < names->count; i++) {
		unsigned index = if_nametoindex(names->values[i]);

		for (unsigned earlier = 0; earlier < i; earlier++)
			if (strcmp(names->values[earlier], names->values[i]) == 0 ||
			    (index && if_nametoindex(names->values[earlier]) == index))
				return error_set(error, -EINVAL,
						 "--iface %.100s is given twice; give it once",
						 names->values[i]);
	}
	return 0;
}

/* An interface that has served before may be missing: the fast path waits for it. */
static int check_interfaces_exist(const struct option_list *names, json_object *served,
				  struct error *error)
{
	for (unsigned i = 0; i < names->count; i++) {
		if (!if_nametoindex(names->values[i]) && !json_get(served, names->values[i]))
			return error_set(error, -ENODEV,
					 "--iface %.100s: no such interface; `ip link` lists them",
					 names->values[i]);
		json_set_flag(served, names->values[i], true);
	}
	return 0;
}

static int check_exports_nothing(const struct plan_flags *flags, struct error *error)
{
	const struct {
		const char *name;
		bool given;
	} others[] = {
		{"--config", flags->config_path},
		{"--ns", flags->namespaces.count},
		{"--listen", flags->listeners.count},
		{"--read-only", flags->read_only},
		{"--nqn", flags->nqn},
		{"--allow-host", flags->allowed_hosts.count},
		{"--allow-any-host", flags->allow_any_host},
		{"--tls-key", flags->tls_keys.count},
		{"--reset", flags->empty && flags->reset},
	};

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (others[i].given)
			return error_set(error, -EINVAL,
					 "%s leaves the whole configuration to RPC, so %s would "
					 "have no effect; leave one of them out",
					 flags->empty ? "--empty"
						      : "--no-default-export without --ns",
					 others[i].name);
	return 0;
}

static int check_names(const struct plan_flags *flags, struct error *error)
{
	if (flags->nqn && nqn_check("--nqn", flags->nqn, error) < 0)
		return error->code;
	if (flags->nqn && strcmp(flags->nqn, NVME_DISC_SUBSYS_NAME) == 0)
		return error_set(error, -EINVAL,
				 "--nqn: that is the discovery service's name; choose another");
	for (unsigned i = 0; i < flags->allowed_hosts.count; i++)
		if (nqn_check("--allow-host", flags->allowed_hosts.values[i], error) < 0)
			return error->code;
	if (flags->tls_keys.count && !flags->allowed_hosts.count)
		return error_set(error, -EINVAL,
				 "--tls-key: a key is for a host; name it with --allow-host");
	if (flags->allow_any_host && flags->allowed_hosts.count)
		return error_set(error, -EINVAL,
				 "--allow-any-host would let in hosts that --allow-host does not "
				 "name; leave one of them out");
	return 0;
}

/*
 * A default file that cannot be read is still chosen, and fails the start. Falling back would
 * export an open RAM disk in its place.
 */
static const char *choose_config(const struct plan_flags *flags)
{
	static char path[PATH_MAX];
	const char *folder = getenv("CONFIGURATION_DIRECTORY");
	struct stat status;

	if (flags->config_path || flags->namespaces.count)
		return flags->config_path;
	if (!folder || *folder != '/')
		folder = CONFIG_DIRECTORY;
	/* systemd puts a colon between a unit's directories. */
	snprintf(path, sizeof(path), "%.*s/%s", (int)strcspn(folder, ":"), folder,
		 basename(CONFIG_DEFAULT_PATH));
	if (lstat(path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR))
		return NULL;
	return path;
}

static int plan_with_config(struct plan *plan, const struct plan_flags *flags, struct error *error)
{
	const struct {
		const char *name;
		bool given;
	} others[] = {
		{"--ns", flags->namespaces.count},
		{"--read-only", flags->read_only},
		{"--nqn", flags->nqn},
		{"--allow-host", flags->allowed_hosts.count && !flags->tls_keys.count},
		{"--allow-any-host", flags->allow_any_host},
		{"--dhchap-key", flags->host_keys.count},
	};

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (others[i].given)
			return error_set(error, -EINVAL,
					 "%.300s says what is exported and to whom, so %s does not "
					 "go with it; leave that out, or %s",
					 plan->config_path, others[i].name,
					 flags->config_path ? "--config"
							    : "give --ns to do without the file");
	return flags->listeners.count ? plan_listeners(plan, flags, error) : 0;
}

int plan_make(struct plan *plan, const struct plan_flags *flags, struct error *error)
{
	*plan = (struct plan){
		.flags = flags,
		.read_only = flags->read_only,
		.nqn = flags->nqn,
		.allowed_hosts = &flags->allowed_hosts,
		.open_by_default = !flags->allow_any_host && !flags->allowed_hosts.count,
	};
	if (check_interfaces_differ(&flags->interfaces, error) < 0 ||
	    plan_check_keys(flags, error) < 0)
		return error->code;
	if (check_stores(flags, error) < 0)
		return error->code;
	if (flags->empty)
		return check_exports_nothing(flags, error);
	plan->config_path = choose_config(flags);
	if (plan->config_path)
		return plan_with_config(plan, flags, error);
	if (flags->no_default_export && !flags->namespaces.count)
		return check_exports_nothing(flags, error);
	plan->exports_by_flags = true;
	if (check_names(flags, error) < 0 || plan_namespaces(plan, &flags->namespaces, error) < 0)
		return error->code;
	return plan_listeners(plan, flags, error);
}

/* The files of earlier starts: their block sizes by path. */
static json_object *list_served_files(const struct plan_history *history)
{
	json_object *files = json_object_new_object();
	json_object *const models[] = {history->applied, history->stored};

	/* A file whose bdev RPC has deleted may be missing too, though the flags still name it. */
	for (size_t i = 0; i < ARRAY_SIZE(models); i++) {
		model_for_each(name, bdev, model_section(models[i], MODEL_BDEVS)) {
			json_object *params = json_get(bdev, "params");
			const struct bdev_kind *kind = bdev_kind_of_source(params);

			if (kind && kind->source_is_path)
				json_set_number(files, json_get_text(params, kind->source_param),
						json_get_number(params, "block_size")
							?: BDEV_MIN_BLOCK_SIZE);
		}
	}
	return files;
}

static int check_files(const struct plan *plan, const struct plan_history *history,
		       struct error *error)
{
	json_object *served = list_served_files(history);
	char path[PATH_MAX];
	int result = 0;

	for (unsigned i = 0; i < plan->namespace_count && result == 0; i++) {
		const struct planned_namespace *namespace = &plan->namespaces[i];

		if (namespace->kind->source_is_path &&
		    (plan_locate_file(namespace->argument, path, error) < 0 ||
		     (!json_get(served, path) && check_file(namespace->argument, error) < 0)))
			result = error_prefix(error, "--ns %.300s", namespace->spec);
	}
	json_object_put(served);
	return result;
}

static bool has_data_on_the_network(const struct plan *plan)
{
	bool has_data = false, is_on_network = false;

	for (unsigned i = 0; i < plan->namespace_count; i++)
		has_data |= plan->namespaces[i].kind->retention != BDEV_STORES_NOTHING;
	for (unsigned i = 0; i < plan->listener_count; i++)
		is_on_network |= !address_is_loopback(&plan->listeners[i]);
	return has_data && is_on_network;
}

int plan_complete(struct plan *plan, const struct plan_history *history, struct error *error)
{
	if (check_interfaces_exist(&plan->flags->interfaces, history->interfaces, error) < 0)
		return error->code;
	if (!plan->exports_by_flags)
		return 0;
	if (check_files(plan, history, error) < 0 ||
	    plan_interface_listeners(plan, history->addresses, error) < 0)
		return error->code;
	plan->admits_first_address = plan->open_by_default && has_data_on_the_network(plan);
	return 0;
}

static int read_file(const struct plan *plan, struct error *error)
{
	if (config_load(plan->config, error) < 0 ||
	    (plan->listener_count && config_replace_listeners(plan->config, plan->listeners,
							      plan->listener_count, error) < 0))
		return error->code;
	return 0;
}

int plan_make_config(struct plan *plan, const struct plan_history *history,
		     const struct server_options *options, struct error *error)
{
	struct config *config = plan->config = config_create(plan->config_path, error);

	if (!config)
		return error->code;
	config->served = list_served_files(history);
	config->key_folder = history->key_folder;
	if ((plan->config_path && read_file(plan, error) < 0) ||
	    (plan->exports_by_flags && plan_add_steps(plan, history, error) < 0) ||
	    plan_give_tls_keys(plan, history, error) < 0 || plan_add_transports(plan, error) < 0 ||
	    config_dry_run(config, options, NULL, error) < 0)
		return error->code;
	for (size_t i = 0; i < json_count(config->notes); i++)
		log_warning("%s", json_object_get_string(json_at(config->notes, i)));
	return 0;
}
