/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes the target's objects at a start: it merges the flags or file with the stored model, and
 * makes the calls that the result lists. Devices come first, as only an open drive tells which
 * namespaces the flags mean.
 */
#include "daemon/config/keys.h"
#include "daemon/config/merge.h"
#include "daemon/config/save.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/binder.h"
#include "daemon/state/drain.h"
#include "daemon/state/pending.h"
#include "daemon/state/state.h"
#include "daemon/state/volume_records.h"
#include "daemon/transport/rdma/transport.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/stacked/stacked.h"
#include "nvme/support/holders.h"
#include "nvme/support/log.h"
#include "nvme/target/host_keys.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MANY_BDEVS 64

struct restore {
	struct state *state;
	struct rpc_service *service;
	const struct plan *plan; /* NULL in a successor */
	struct merge merge;
	json_object *served;  /* as keys, the listeners that were there before */
	json_object *dropped; /* a model of the devices that lay on volumes which have gone */
	bool rdma_may_wait;
};

/*
 * The caller keeps `params`. A device is opened on a thread, so that the loop notices a signal
 * meanwhile. With many bdevs the threads would cost more than the opening, so only controllers,
 * which take seconds, get one.
 */
static int try_call(const struct restore *restore, const char *method, json_object *params,
		    json_object **result, struct error *error)
{
	struct rpc_service *service = restore->service;
	const struct bdev_kind *kind = bdev_kind_created_by(method, params);

	service->may_block = !restore->plan ||
			     (json_object_object_length(model_section(restore->merge.result,
								      MODEL_BDEVS)) > MANY_BDEVS &&
			      !(kind && kind->controller));

	int status = rpc_call_and_wait(service, method, json_object_get(params), result, error);

	service->may_block = false;
	if (status == 0 && service->stop_requested)
		return error_set(error, -EINTR, "stopped before it was ready");
	return status;
}

static int blame(const struct restore *restore, const char *method, json_object *params,
		 struct error *error)
{
	if (!restore->plan)
		return error_prefix(error, "cannot repeat %s", method);
	if (config_blame_call(restore->plan->config, method, params, error) ||
	    !model_first_entry(model_section(restore->merge.stored, MODEL_SUBSYSTEMS)))
		return error->code;
	return error_prefix(error, "%s: cannot restore what RPC made (--reset drops it): %s",
			    restore->state->directory.path, method);
}

/* Takes `params`. */
static int call(const struct restore *restore, const char *method, json_object *params,
		struct error *error)
{
	int result = try_call(restore, method, params, NULL, error) < 0
			     ? blame(restore, method, params, error)
			     : 0;

	json_object_put(params);
	return result;
}

static int make_object(const struct restore *restore, enum model_section section, const char *name,
		       json_object *object, struct error *error)
{
	const char *method = json_get_text(object, "method");
	json_object *params = json_get(object, "params");

	if (try_call(restore, method, params, NULL, error) == 0)
		return 0;
	if (section == MODEL_KEYS && error->code != -EINTR &&
	    json_object_equal(object, model_find(restore->state->history.stored, section, name)))
		return pending_add_key(restore->state, params, error);
	return blame(restore, method, params, error);
}

/* NULL unless the object is a device that lies on others. */
static json_object *bases_of(json_object *object)
{
	json_object *params = json_get(object, "params");
	const struct bdev_kind *kind =
		bdev_kind_created_by(json_get_text(object, "method"), params);

	return kind && kind->lies_on_bdevs ? json_get(params, kind->source_param) : NULL;
}

/* Makes those of `stacks` whose bases are there, and takes them out. Returns how many that was. */
static int make_ready_stacks(const struct restore *restore, json_object *stacks,
			     struct error *error)
{
	int count = 0;

	model_for_each(name, object, stacks) {
		if (model_lacks_base(restore->service, json_get_text(object, "method"),
				     json_get(object, "params")))
			continue;
		if (make_object(restore, MODEL_BDEVS, name, object, error) < 0)
			return error->code;
		json_object_object_del(stacks, name);
		count++;
	}
	return count;
}

/* Those of a RAM disk go at each stop, and a deletion may have been cut short by a crash. */
static bool went_with_a_volume(const struct restore *restore, const char *name)
{
	return volume_records_is_gone(restore->state, name) ||
	       model_find_maker_of(restore->dropped, name);
}

/* Takes those out of `stacks` that lay on such a volume. Returns how many that was. */
static int drop_baseless_stacks(const struct restore *restore, json_object *stacks)
{
	int count = 0;

	model_for_each(name, object, stacks) {
		json_object *bases = bases_of(object);
		size_t all = bdev_base_name_count(bases), gone = 0;

		for (size_t i = 0; i < all; i++)
			gone += went_with_a_volume(restore, bdev_base_name_at(bases, i));

		bool is_baseless =
			bdev_raid_asks_for_mirror(json_get(object, "params")) ? gone == all : gone;

		if (!is_baseless || !json_object_equal(object, model_find(restore->merge.stored,
									  MODEL_BDEVS, name)))
			continue;
		log_warning("bdev %s lay on a volume that has gone, so it is removed", name);
		json_set(model_section(restore->dropped, MODEL_BDEVS), name,
			 json_object_get(object));
		json_object_object_del(stacks, name);
		count++;
	}
	return count;
}

/* For a device whose base nothing has made: it becomes pending, or the start fails. */
static int make_without_base(const struct restore *restore, json_object *stacks,
			     struct error *error)
{
	const char *name = lh_entry_k(model_first_entry(stacks));
	json_object *object = json_get(stacks, name), *bases = bases_of(object);

	for (size_t i = 0; i < bdev_base_name_count(bases); i++) {
		const char *base = bdev_base_name_at(bases, i);
		json_object *drive = model_find_controller_of(restore->merge.result, base);

		if (drive && !bdev_set_find(server_bdevs(restore->service->server), base))
			pending_add_namespace(restore->state, json_get(drive, "params"), base);
	}

	int result = make_object(restore, MODEL_BDEVS, name, object, error);

	json_object_object_del(stacks, name);
	return result;
}

/* This goes in passes, since a base may be a volume, which comes with the device of its store. */
static int make_stacks(const struct restore *restore, struct error *error)
{
	json_object *stacks = json_object_new_object();
	int result = 0;

	model_for_each(name, object, model_section(restore->merge.result, MODEL_BDEVS))
		if (bases_of(object))
			json_set(stacks, name, json_object_get(object));
	while (result >= 0 && model_first_entry(stacks))
		result = make_ready_stacks(restore, stacks, error)
				 ?: drop_baseless_stacks(restore, stacks) ?: make_without_base(restore, stacks, error);
	json_object_put(stacks);
	return MIN(result, 0);
}

static int make_settings_and_devices(const struct restore *restore, struct error *error)
{
	const struct config *config = restore->plan->config;

	list_for_each(struct config_step, step, &config->stages[STAGE_NO_EFFECT], in_stage)
		if (call(restore, step->method, json_object_get(step->params), error) < 0)
			return error->code;
	config_log_ignored(config);
	/* With a key folder, a file's own keys have files there, and so are in the model. */
	if (!config->key_folder &&
	    config_add_inline_keys(config, restore->service->server, error) < 0)
		return error->code;
	binder_request_all(restore->state, restore->merge.result);
	for (enum model_section section = 0; section <= MODEL_CONTROLLERS; section++)
		model_for_each(name, object, model_section(restore->merge.result, section))
			if (!bases_of(object) &&
			    make_object(restore, section, name, object, error) < 0)
				return error->code;
	return make_stacks(restore, error);
}

static void add_under_name(json_object *objects, json_object *object, const char *name)
{
	json_object *copy = json_set(objects, name, model_copy(object));

	if (json_get(copy, "params"))
		json_set_text(json_get(copy, "params"), "name", name);
	else
		json_set_text(copy, "bdev_name", name);
}

/*
 * Expands a drive in the flags to its namespaces. Those that it had before are listed too, or their
 * absence would look like an edit.
 */
static void add_every_namespace(const struct restore *restore, json_object *namespaces,
				json_object *namespace, json_object *base)
{
	json_object *edited = restore->merge.edited;
	json_object *drive =
		model_find_controller_of(edited, json_get_text(namespace, "bdev_name"));
	struct list *devices = bdev_set_devices(server_bdevs(restore->service->server));

	model_for_each(name, unused, base)
		if (model_find_controller_of(edited, name) == drive)
			add_under_name(namespaces, namespace, name);
	list_for_each(struct bdev, bdev, devices, in_set)
		if (bdev->drive_nsid && model_find_controller_of(edited, bdev->name) == drive)
			add_under_name(namespaces, namespace, bdev->name);
}

static bool uses_bdev(json_object *model, const char *name)
{
	model_for_each(nqn, subsystem, model_section(model, MODEL_SUBSYSTEMS))
		if (json_get(json_get(subsystem, "namespaces"), name))
			return true;
	return model_find(model, MODEL_LIMITS, name);
}

/*
 * An alias that was applied before is no edit. So it stays with its volume when another has taken
 * the name, which may be another tenant's, unless `given` now names the first in another way.
 */
static const char *resolve_name(const struct restore *restore, json_object *given, const char *name)
{
	struct bdev_set *set = server_bdevs(restore->service->server);
	const char *earlier = volume_records_find_alias(restore->state, name);
	const struct bdev *namesake = bdev_set_find(set, name);

	if (!earlier || !namesake || strcmp(namesake->name, earlier) == 0 ||
	    !uses_bdev(restore->merge.base, earlier) || uses_bdev(given, earlier))
		return volume_records_resolve(restore->state, name);

	const struct bdev *volume = bdev_set_find(set, earlier);

	if (volume ? uses_bdev(given, volume->alias)
		   : !uses_bdev(restore->merge.stored, namesake->name))
		return volume_records_resolve(restore->state, name);
	log_warning(
		"%s in the flags or file still means the volume that had that name, %s; to mean "
		"the new one, give its UUID",
		name, volume ? volume->alias : "which is deleted");
	return earlier;
}

/* A copy of namespaces or limits, in which drives and volumes go by their bdevs' names. */
static json_object *name_by_bdev(const struct restore *restore, json_object *given,
				 json_object *objects, json_object *base)
{
	json_object *named = json_object_new_object();

	model_for_each(name, object, objects) {
		if (restore->plan->exports_by_flags &&
		    model_find_controller_of(restore->merge.edited, name))
			add_every_namespace(restore, named, object, base);
		else
			add_under_name(named, object, resolve_name(restore, given, name));
	}
	return named;
}

static void resolve_names(const struct restore *restore)
{
	json_object *edited = restore->merge.edited, *given = model_copy(edited);

	json_set(edited, model_section_names[MODEL_LIMITS],
		 name_by_bdev(restore, given, model_section(edited, MODEL_LIMITS), NULL));
	model_for_each(nqn, subsystem, model_section(edited, MODEL_SUBSYSTEMS)) {
		json_object *base = model_find(restore->merge.base, MODEL_SUBSYSTEMS, nqn);

		json_set(subsystem, "namespaces",
			 name_by_bdev(restore, given, json_get(subsystem, "namespaces"),
				      json_get(base, "namespaces")));
	}
	json_object_put(given);
}

/*
 * Whether the edit or RPC has removed a device that the other still uses. A namespace that is
 * missing from its drive becomes pending instead.
 */
static bool has_lost_its_device(const struct restore *restore, const char *name)
{
	const struct merge *merge = &restore->merge;
	json_object *drive = model_find_controller_of(merge->result, name);
	uuid_t uuid;

	if (bdev_set_find(server_bdevs(restore->service->server), name))
		return false;
	if (drive) {
		pending_add_namespace(restore->state, json_get(drive, "params"), name);
		return false;
	}
	if (!model_find_maker_of(merge->base, name) &&
	    !model_find_controller_of(merge->base, name) &&
	    !model_find_maker_of(restore->dropped, name) &&
	    !(uuid_parse(name, uuid) == 0 && uses_bdev(merge->stored, name)))
		return false;
	log_warning("bdev %s has been removed, so its namespace and limits are too", name);
	return true;
}

/* A host whose key is gone must not get in without one. */
static int add_host(const struct restore *restore, const char *nqn, json_object *host,
		    struct error *error)
{
	struct keyring *keyring = target_keyring(server_target(restore->service->server));
	json_object *params = model_call_params(nqn, host);
	struct keyring_key *removed = NULL;

	for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++) {
		const char *parameter = key_roles[role].parameter;

		if (!json_get(params, parameter) ||
		    keyring_find(keyring, json_get_text(params, parameter), error))
			continue;
		removed =
			removed ?: pending_add_unknown_key(keyring, SAVE_REMOVED_KEY, NULL, error);
		json_set_text(params, parameter, SAVE_REMOVED_KEY);
	}

	int result = call(restore, "nvmf_subsystem_add_host", params, error);

	if (removed)
		keyring_remove(removed);
	return result;
}

/*
 * If so, the state has the namespace's reservations too. The start then need not fail because the
 * file is missing, or belongs to an identity that has been replaced.
 */
static bool had_this_ptpl_file(const struct restore *restore, const char *nqn,
			       json_object *namespace)
{
	json_object *subsystem = model_find(restore->state->history.stored, MODEL_SUBSYSTEMS, nqn);
	json_object *stored =
		json_get(json_get(subsystem, "namespaces"), json_get_text(namespace, "bdev_name"));

	return json_get(namespace, "ptpl_file") &&
	       json_object_equal(json_get(namespace, "ptpl_file"), json_get(stored, "ptpl_file"));
}

static int add_namespace(const struct restore *restore, const char *nqn, json_object *namespace,
			 struct error *error)
{
	const char *method = "nvmf_subsystem_add_ns", *name = json_get_text(namespace, "bdev_name");
	struct error ignored;
	json_object *params = model_namespace_params(nqn, namespace), *nsid = NULL;
	int result = try_call(restore, method, params, &nsid, error);

	if (result < 0 && !rpc_find_bdev(restore->service, name, &ignored) &&
	    rpc_may_name_volume(name)) {
		error_set(
			error, -ENODEV,
			"there is no volume %.200s; have its store's device opened, in the file or "
			"by --store SPEC, and see above whether that had a store of nvmfxd's",
			name);
	} else if (result < 0 && had_this_ptpl_file(restore, nqn, namespace)) {
		log_warning(
			"%s; from now on its reservations are kept in the state directory alone",
			error->text);
		json_object_object_del(json_get(params, "namespace"), "ptpl_file");
		result = try_call(restore, method, params, &nsid, error);
	}
	if (result < 0)
		blame(restore, method, params, error);
	json_object_put(params);
	model_for_each(host, unused, json_get(namespace, "viewers"))
		if (result == 0 && json_get_flag(namespace, "no_auto_visible"))
			result = call(restore, "nvmf_ns_add_host",
				      model_viewer_params(nqn, json_object_get_int(nsid), host),
				      error);
	json_object_put(nsid);
	return result;
}

static int make_subsystem(const struct restore *restore, const char *nqn, json_object *subsystem,
			  struct error *error)
{
	if (make_object(restore, MODEL_SUBSYSTEMS, nqn, subsystem, error) < 0)
		return error->code;
	model_for_each(name, host, json_get(subsystem, "hosts"))
		if (add_host(restore, nqn, host, error) < 0)
			return error->code;
	/* Those with an NSID first, so that no other is given it. */
	for (int is_automatic = 0; is_automatic <= 1; is_automatic++)
		model_for_each(name, namespace, json_get(subsystem, "namespaces"))
			if ((json_get(namespace, "nsid") == NULL) == is_automatic &&
			    !has_lost_its_device(restore, name) &&
			    add_namespace(restore, nqn, namespace, error) < 0)
				return error->code;
	return 0;
}

static bool is_private(const char *nqn)
{
	return strncmp(nqn, TARGET_PRIVATE_NQN_PREFIX, strlen(TARGET_PRIVATE_NQN_PREFIX)) == 0;
}

/* A private one comes last, as it borrows the others' devices. The start can do without those. */
static int make_subsystems(const struct restore *restore, json_object *all, struct error *error)
{
	model_for_each(nqn, subsystem, all)
		if (!is_private(nqn) && make_subsystem(restore, nqn, subsystem, error) < 0)
			return error->code;
	model_for_each(nqn, subsystem, all)
		if (is_private(nqn) && make_subsystem(restore, nqn, subsystem, error) < 0)
			log_warning("%s", error->text);
	return 0;
}

static bool is_on_rdma(json_object *listener)
{
	return strcmp(json_get_text(json_get(listener, "listen_address"), "trtype"), "RDMA") == 0;
}

/*
 * On a machine without RDMA, even a new listener waits for it if there are hosts on TCP to serve.
 */
static void survey_listeners(struct restore *restore)
{
	bool is_used[2] = {false, false};
	struct error ignored;

	model_for_each(nqn, subsystem,
		       model_section(restore->state->history.stored, MODEL_SUBSYSTEMS))
		model_for_each(name, listener, json_get(subsystem, "listeners"))
			json_set_flag(restore->served, name, true);
	model_for_each(nqn, subsystem, model_section(restore->merge.result, MODEL_SUBSYSTEMS))
		model_for_each(name, listener, json_get(subsystem, "listeners"))
			is_used[is_on_rdma(listener)] = true;
	restore->rdma_may_wait =
		is_used[false] && is_used[true] && rdma_check_machine(&ignored) < 0;
}

static int add_listener(const struct restore *restore, const char *nqn, const char *name,
			json_object *listener, struct error *error)
{
	const char *trtype = is_on_rdma(listener) ? "RDMA" : "TCP";
	json_object *transport = model_find(restore->merge.stored, MODEL_TRANSPORTS, trtype);
	struct rpc_service *service = restore->service;

	/* An edit has removed the transport, under a listener that RPC made. */
	if (transport && !model_find(restore->merge.result, MODEL_TRANSPORTS, trtype) &&
	    make_object(restore, MODEL_TRANSPORTS, trtype,
			json_set(model_section(restore->merge.result, MODEL_TRANSPORTS), trtype,
				 json_object_get(transport)),
			error) < 0)
		return error->code;
	service->may_wait =
		json_get(restore->served, name) || (is_on_rdma(listener) && restore->rdma_may_wait);

	int result = call(restore, "nvmf_subsystem_add_listener", model_call_params(nqn, listener),
			  error);

	service->may_wait = false;
	model_for_each(group, ana_state, json_get(listener, "groups"))
		if (result == 0)
			result = call(restore, "nvmf_subsystem_listener_set_ana_state",
				      model_ana_params(nqn, listener, strtoul(group, NULL, 10)),
				      error);
	return result;
}

/*
 * Listeners come last: a host that reconnects and misses a namespace takes it for deleted. Adding
 * one never waits, so the loop does not run, and accepts nobody, until the start is stored.
 */
static int make_exports(struct restore *restore, struct error *error)
{
	json_object *model = restore->merge.result;

	model_for_each(name, limits, model_section(model, MODEL_LIMITS))
		if (!has_lost_its_device(restore, name) &&
		    make_object(restore, MODEL_LIMITS, name, limits, error) < 0)
			return error->code;
	if (make_subsystems(restore, model_section(model, MODEL_SUBSYSTEMS), error) < 0)
		return error->code;
	survey_listeners(restore);
	model_for_each(nqn, subsystem, model_section(model, MODEL_SUBSYSTEMS))
		model_for_each(name, listener, json_get(subsystem, "listeners"))
			if (add_listener(restore, nqn, name, listener, error) < 0)
				return error->code;
	return 0;
}

static int merge_and_make(struct restore *restore, struct error *error)
{
	if (merge_settings_and_devices(&restore->merge, error) < 0 ||
	    make_settings_and_devices(restore, error) < 0)
		return error->code;
	resolve_names(restore);
	return merge_exports(&restore->merge, error) ?: make_exports(restore, error);
}

int state_restore(struct state *state, const struct plan *plan, struct error *error)
{
	state_follow_former_nqn(state, plan->config->model);

	bool resets = plan->flags->reset;
	json_object *base =
		resets ? json_object_new_object() : state_find_base(state, plan->config, error);

	if (!base)
		return error->code;

	struct restore restore = {
		.state = state,
		.service = state->service,
		.plan = plan,
		.merge = {.base = base,
			  .edited = plan->config->model,
			  .stored = resets ? json_object_new_object()
					   : json_object_get(state->history.stored),
			  .result = json_object_new_object()},
		.served = json_object_new_object(),
		.dropped = json_object_new_object(),
	};
	glob_t holders;

	drain_restore(state, resets);
	volume_records_begin(state);
	if (plan->exports_by_flags && plan->open_by_default)
		snprintf(state->open_by_default, sizeof(state->open_by_default), "%s", plan->nqn);
	kernel_holders_list_once(&holders);

	int result = merge_and_make(&restore, error) ?: state_begin(state, plan->config, error);

	kernel_holders_forget(&holders);
	json_object_put(restore.merge.base);
	json_object_put(restore.merge.stored);
	json_object_put(restore.merge.result);
	json_object_put(restore.served);
	json_object_put(restore.dropped);
	if (!plan->config_path || !realpath(plan->config_path, state->config_file))
		state->config_file[0] = '\0';
	return result;
}

int state_restore_inherited(struct state *state, json_object *model, struct error *error)
{
	struct restore restore = {
		.state = state,
		.service = state->service,
		.merge = {.stored = model, .result = model},
		.served = json_object_new_object(),
	};
	int result = 0;

	/* All of it has served before, so a listener that is missing waits. */
	state->history.stored = model;
	for (enum model_section section = 0; section <= MODEL_LAST_SETTING; section++)
		model_for_each(name, object, model_section(model, section))
			result = result ?: make_object(&restore, section, name, object, error);
	result = result ?: make_exports(&restore, error);
	state->history.stored = NULL;
	json_object_put(restore.served);
	return result;
}
