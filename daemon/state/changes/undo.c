/* SPDX-License-Identifier: BSD-3-Clause */
/* Undoes a change that could not be stored, by comparing the models from before and after it. */
#include "daemon/config/listeners.h"
#include "daemon/config/save.h"
#include "daemon/state/state.h"

#include <string.h>

/*
 * What removes an object of each section. It gets the `kept` parameters of the call that made it.
 */
static const struct {
	const char *method;
	const char *kept[2];
} removers[MODEL_SECTION_COUNT] = {
	[MODEL_PINS] = {"nvmfx_unpin", {"match"}},
	[MODEL_REFERRALS] = {"nvmf_discovery_remove_referral", {"address", "subnqn"}},
	[MODEL_SUBSYSTEMS] = {"nvmf_delete_subsystem", {"nqn"}},
};

static json_object *add_call_with(json_object *calls, const char *method, json_object *params,
				  const char *const *kept, size_t count)
{
	json_object *chosen = save_add_call(calls, method, json_object_new_object());

	for (size_t i = 0; i < count && kept[i]; i++)
		json_set(chosen, kept[i], json_object_get(json_get(params, kept[i])));
	return chosen;
}

static void remove_member(json_object *calls, const char *method, const char *nqn,
			  json_object *member, const char *key)
{
	json_set_text(add_call_with(calls, method, member, &key, 1), "nqn", nqn);
}

static void undo_addition(struct rpc_service *service, enum model_section section, const char *name,
			  json_object *params, json_object *calls)
{
	if (section == MODEL_TRANSPORTS) {
		server_remove_transport(service->server,
					strcmp(name, "RDMA") ? NVMF_TRTYPE_TCP : NVMF_TRTYPE_RDMA);
	} else if (section == MODEL_LIMITS) {
		json_object *none = save_add_call(calls, "bdev_set_qos_limit", model_copy(params));

		model_for_each(limit, value, none)
			if (json_object_is_type(value, json_type_int))
				json_set_number(none, limit, 0);
	} else if (removers[section].method) {
		add_call_with(calls, removers[section].method, params, removers[section].kept,
			      ARRAY_SIZE(removers[section].kept));
	}
}

static void undo_listener_tls(const char *nqn, json_object *old, json_object *listener,
			      json_object *current, json_object *calls)
{
	static const char *const kept = "listen_address";
	enum listener_tls tls = listener_params_tls(listener);

	if (!current || listener_params_tls(old) == tls || listener_params_tls(current) != tls)
		return;

	json_object *params = add_call_with(calls, "nvmfx_set_listener_tls", old, &kept, 1);

	json_set_text(params, "nqn", nqn);
	json_set_text(params, "tls", listener_tls_names[listener_params_tls(old)]);
}

static void undo_listeners(const struct target_subsystem *subsystem, json_object *before,
			   json_object *after, json_object *now, json_object *calls)
{
	model_for_each(name, listener, after) {
		json_object *old = json_get(before, name);

		if (!old)
			remove_member(calls, "nvmf_subsystem_remove_listener", subsystem->nqn,
				      listener, "listen_address");
		if (!old || json_object_equal(old, listener))
			continue;
		undo_listener_tls(subsystem->nqn, old, listener, json_get(now, name), calls);
		for (uint32_t group = 1; group <= subsystem->ana_group_count; group++)
			if (strcmp(model_ana_state(old, group), model_ana_state(listener, group)) !=
				    0 &&
			    model_ana_is_open(model_ana_state(json_get(now, name), group)))
				save_add_call(calls, "nvmf_subsystem_listener_set_ana_state",
					      model_ana_params(subsystem->nqn, old, group));
	}
}

static bool has_same(json_object *left, json_object *right, const char *name)
{
	return json_object_equal(json_get(left, name), json_get(right, name));
}

static void undo_keys(const char *nqn, json_object *old, json_object *host, json_object *calls)
{
	static const char *const kept[] = {"host", "psk"};

	/* A removed key cannot be given back. Removing its host keeps that out, as before. */
	if (strcmp(json_get_text(old, "dhchap_key"), SAVE_REMOVED_KEY) == 0 ||
	    strcmp(json_get_text(old, "psk"), SAVE_REMOVED_KEY) == 0)
		remove_member(calls, "nvmf_subsystem_remove_host", nqn, host, "host");
	else if (!has_same(old, host, "psk"))
		json_set_text(add_call_with(calls, "nvmfx_set_tls_key", old, kept,
					    json_get(old, "psk") ? 2 : 1),
			      "nqn", nqn);
	else
		json_object_object_del(save_add_call(calls, "nvmf_subsystem_set_keys",
						     model_call_params(nqn, old)),
				       "psk");
}

static bool has_later_key(json_object *old, json_object *host, json_object *current)
{
	if (!has_same(old, host, "psk"))
		return json_get(current, "psk") && !has_same(current, host, "psk");
	return json_get(current, "dhchap_key") && !json_object_equal(current, host);
}

/* Leaves alone an ANA state that a later call has closed, and a key that a later call has set. */
static void undo_in_subsystem(const struct target_subsystem *subsystem, json_object *before,
			      json_object *after, json_object *calls)
{
	const char *nqn = subsystem->nqn;
	json_object *model = json_object_new_object();

	model_add_subsystem(model, subsystem);

	json_object *now = model_find(model, MODEL_SUBSYSTEMS, nqn);

	if (json_get_flag(json_get(after, "params"), "allow_any_host") >
	    json_get_flag(json_get(before, "params"), "allow_any_host"))
		remove_member(calls, "nvmf_subsystem_allow_any_host", nqn,
			      json_get(before, "params"), "allow_any_host");
	model_for_each(name, host, json_get(after, "hosts")) {
		json_object *old = json_get(json_get(before, "hosts"), name);
		json_object *current = json_get(json_get(now, "hosts"), name);

		if (!old)
			remove_member(calls, "nvmf_subsystem_remove_host", nqn, host, "host");
		else if (!json_object_equal(old, host) && !has_later_key(old, host, current))
			undo_keys(nqn, old, host, calls);
	}
	model_for_each(name, namespace, json_get(after, "namespaces")) {
		json_object *old = json_get(json_get(before, "namespaces"), name);

		model_for_each(host, unused, json_get(namespace, "viewers"))
			if (!json_get(json_get(old, "viewers"), host))
				save_add_call(
					calls, "nvmf_ns_remove_host",
					model_viewer_params(nqn, json_get_number(namespace, "nsid"),
							    host));
	}
	undo_listeners(subsystem, json_get(before, "listeners"), json_get(after, "listeners"),
		       json_get(now, "listeners"), calls);
	json_object_put(model);
}

/* Another client may have deleted or resized the device while the change waited for its sync. */
static void undo_resize(struct rpc_service *service, const char *name, json_object *before,
			json_object *after)
{
	struct bdev *bdev = bdev_set_find(server_bdevs(service->server), name);

	if (bdev && bdev->block_count == json_get_number(json_get(after, "params"), "num_blocks"))
		target_resize_bdev(server_target(service->server), bdev,
				   json_get_number(json_get(before, "params"), "num_blocks"));
}

void state_undo(struct rpc_service *service, json_object *before, json_object *after,
		json_object *calls)
{
	for (enum model_section section = 0; section < MODEL_SECTION_COUNT; section++) {
		model_for_each(name, object, model_section(after, section))
			if (!model_find(before, section, name))
				undo_addition(service, section, name, json_get(object, "params"),
					      calls);
		model_for_each(name, old, model_section(before, section)) {
			json_object *object = model_find(after, section, name);
			const struct target_subsystem *subsystem =
				target_find_subsystem(server_target(service->server), name);

			if (json_object_equal(old, object))
				continue;
			if (section == MODEL_SUBSYSTEMS && subsystem)
				undo_in_subsystem(subsystem, old, object, calls);
			else if (section == MODEL_BDEVS)
				undo_resize(service, name, old, object);
			else if (section != MODEL_SUBSYSTEMS)
				json_append(calls, json_object_get(old));
		}
	}
}
