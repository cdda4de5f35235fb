/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/save.h"

#include "daemon/config/listeners.h"
#include "daemon/config/model.h"
#include "daemon/mirror_set.h"
#include "daemon/net/address.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/rpc/names.h"
#include "daemon/steer/steering.h"
#include "daemon/volume_stores.h"
#include "nvme/bdev/core/kind.h"
#include "nvme/support/parse.h"
#include "nvme/target/access.h"
#include "nvme/target/core/discovery_filter.h"
#include "nvme/target/host_keys.h"
#include "nvme/target/reservation/reservations.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int save_check_version(uint64_t version, struct error *error)
{
	if (version <= SAVE_FORMAT_VERSION)
		return 0;
	return error_set(error, -ENOTSUP,
			 "a newer nvmfxd saved this, in format %" PRIu64 ", and " NVMFX_VERSION
			 " reads up to format %d; upgrade nvmfxd",
			 version, SAVE_FORMAT_VERSION);
}

json_object *save_add_call(json_object *calls, const char *method, json_object *params)
{
	json_object *call = json_append(calls, json_object_new_object());

	json_set_text(call, "method", method);
	return json_set(call, "params", params);
}

json_object *save_new_call(json_object *calls, const char *method)
{
	return save_add_call(calls, method, json_object_new_object());
}

/* Optional, so that the file also loads on a daemon with other cores. */
static void describe_pin(const struct pin *pin, unsigned core, json_object *calls)
{
	json_object *params = save_new_call(calls, "nvmfx_pin");

	json_set_text(params, "match", pin->match);
	if (core != PIN_ANY_WORKER)
		json_set_number(params, "core", core);
	if (pin->path != PATH_WISH_AUTO)
		json_set_text(params, "path", path_wish_names[pin->path]);
	json_set_flag(params, "optional", true);
}

static unsigned core_of(const struct steering *steering, const struct pin *pin)
{
	return pin->worker == PIN_ANY_WORKER ? PIN_ANY_WORKER
					     : (unsigned)steering->flows.workers[pin->worker].core;
}

void save_describe_steering(struct rpc_service *service, json_object *calls)
{
	const struct steering *steering = server_steering(service->server);

	json_set_text(save_new_call(calls, "nvmfx_set_policy"), "name",
		      placement_policy_names[steering->policy]);
	list_for_each(struct pin, pin, &steering->pins.all, in_pins)
		describe_pin(pin, core_of(steering, pin), calls);
	list_for_each(struct pin, pin, &server_idle_pins(service->server)->all, in_pins)
		describe_pin(pin, pin->worker, calls);
}

void save_describe_pin(struct rpc_service *service, const char *match, json_object *calls)
{
	const struct steering *steering = server_steering(service->server);
	const struct pin *pin = pins_get(&steering->pins, match);
	const struct pin *idle = pins_get(server_idle_pins(service->server), match);

	if (pin)
		describe_pin(pin, core_of(steering, pin), calls);
	if (idle)
		describe_pin(idle, idle->worker, calls);
}

/* A null device has no data, so its UUID promises the same at every start. */
bool save_spells_out_uuid(const struct bdev *bdev, enum save_form form)
{
	if ((bdev->placeholder_for ?: bdev->kind) == &bdev_mirror_kind && form == SAVE_FOR_FILE)
		return bdev->uuid_origin == BDEV_UUID_GIVEN || bdev->retention == BDEV_KEEPS_DATA;
	/* Its UUID follows from its bases', and must not outlast a change of those. */
	if ((bdev->placeholder_for ?: bdev->kind)->lies_on_bdevs)
		return bdev->uuid_origin == BDEV_UUID_GIVEN;
	return bdev->uuid_origin == BDEV_UUID_GIVEN ||
	       bdev->kind->retention == BDEV_STORES_NOTHING ||
	       (form == SAVE_FOR_FILE && bdev->kind->retention == BDEV_KEEPS_DATA &&
		!bdev->drive_nsid);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
bool save_can_name(const struct bdev *bdev)
{
	if (volume_of(bdev) && bdev->retention != BDEV_KEEPS_DATA)
		return false;
	for (unsigned i = 0; bdev->stack && i < bdev->stack->base_count; i++)
		if (!save_can_name(bdev->stack->bases[i]))
			return false;
	return true;
}

void save_describe_rate_limits(const struct bdev *bdev, json_object *calls)
{
	static const uint64_t none[BDEV_LIMIT_COUNT];

	if (memcmp(bdev->rate_limits, none, sizeof(none)) == 0)
		return;

	json_object *params = save_new_call(calls, "bdev_set_qos_limit");

	json_set_text(params, "name", bdev->name);
	rpc_describe_rate_limits(bdev, params);
}

static json_object *add_subsystem_call(json_object *calls, const char *method,
				       const struct target_subsystem *subsystem)
{
	json_object *params = save_new_call(calls, method);

	json_set_text(params, "nqn", subsystem->nqn);
	return params;
}

/* A drive's own identifiers are left out: another drive in its slot must not inherit them. */
static void describe_namespace(const struct target_namespace *namespace, enum save_form form,
			       json_object *params)
{
	json_object *members = json_set(params, "namespace", json_object_new_object());
	const struct bdev *bdev = namespace->bdev;
	bool spells_out = form == SAVE_FOR_FILE && save_spells_out_uuid(bdev, form);
	bool has_own_uuid = memcmp(namespace->uuid, bdev->uuid, sizeof(bdev->uuid)) != 0;
	bool has_own_nguid = memcmp(namespace->nguid, bdev->nguid, sizeof(bdev->nguid)) != 0;

	json_set_number(members, "nsid", namespace->nsid);
	json_set_text(members, "bdev_name", bdev->name);
	rpc_describe_namespace_access(namespace, members);
	if (target_namespace_reservation_file(namespace))
		json_set_text(members, "ptpl_file", target_namespace_reservation_file(namespace));
	if (spells_out || has_own_uuid)
		json_set(members, "uuid", rpc_new_uuid(namespace->uuid));
	if (spells_out || has_own_nguid)
		json_set(members, "nguid", rpc_new_hex(namespace->nguid, sizeof(namespace->nguid)));
	if (spells_out || memcmp(namespace->eui64, bdev->eui64, sizeof(bdev->eui64)) != 0)
		json_set(members, "eui64", rpc_new_hex(namespace->eui64, sizeof(namespace->eui64)));
}

/* With `only_host`, no other viewer. */
static void describe_viewers(const struct target_subsystem *subsystem,
			     const struct target_namespace *namespace, const char *only_host,
			     json_object *calls)
{
	if (!only_host)
		list_for_each(struct namespace_viewer, viewer, &namespace->viewers, in_namespace)
			save_add_call(
				calls, "nvmf_ns_add_host",
				model_viewer_params(subsystem->nqn, namespace->nsid, viewer->nqn));
	else if (namespace_find_viewer(namespace, only_host))
		save_add_call(calls, "nvmf_ns_add_host",
			      model_viewer_params(subsystem->nqn, namespace->nsid, only_host));
}

static enum nvme_ana_state commonest_state(const struct target_subsystem *subsystem,
					   const struct target_listener *listener)
{
	enum nvme_ana_state commonest = NVME_ANA_STATE_OPTIMIZED;
	uint32_t counts[NVME_ANA_STATE_CHANGE + 1] = {0};

	for (uint32_t i = 0; i < subsystem->ana_group_count; i++)
		if (++counts[listener->ana_states[i]] > counts[commonest])
			commonest = listener->ana_states[i];
	return commonest;
}

void save_describe_listener(const struct target_subsystem *subsystem,
			    const struct target_listener *listener, json_object *calls)
{
	enum nvme_ana_state commonest = commonest_state(subsystem, listener);
	json_object *params = save_add_call(calls, "nvmf_subsystem_add_listener",
					    listener_params(subsystem->nqn, &listener->address));

	listener_params_set_tls(params, listener->tls);
	if (commonest != NVME_ANA_STATE_OPTIMIZED)
		json_set_text(params, "ana_state", ana_state_name(commonest));
	for (uint32_t i = 0; i < subsystem->ana_group_count; i++) {
		if (listener->ana_states[i] == commonest)
			continue;
		params = save_add_call(calls, "nvmf_subsystem_listener_set_ana_state",
				       listener_params(subsystem->nqn, &listener->address));
		json_set_text(params, "ana_state", ana_state_name(listener->ana_states[i]));
		json_set_number(params, "anagrpid", i + 1);
	}
}

static void rename_if_removed(json_object *params, const char *name, const struct keyring_key *key)
{
	if (key && key->is_removed)
		json_set_text(params, name, SAVE_REMOVED_KEY);
}

static void describe_bare_subsystem(const struct target_subsystem *subsystem, enum save_form form,
				    json_object *calls)
{
	if (!subsystem->is_discovery) {
		json_object *params = add_subsystem_call(calls, "nvmf_create_subsystem", subsystem);

		json_set_flag(params, "allow_any_host", subsystem->allow_any_host);
		json_set_text(params, "serial_number", subsystem->serial_number);
		json_set_text(params, "model_number", subsystem->model_number);
		json_set_number(params, "max_namespaces", subsystem->max_namespaces);
		json_set_number(params, "min_cntlid", subsystem->min_cntlid);
		json_set_number(params, "max_cntlid", subsystem->max_cntlid);
		if (subsystem->admits_first_address)
			json_set_flag(params, "nvmfx_first_address", true);
		if (subsystem->reports_ana)
			json_set_flag(params,
				      subsystem->has_default_ana_group ? "nvmfx_optimized_ana"
								       : "ana_reporting",
				      true);
	} else if (!subsystem->allow_any_host || form == SAVE_FOR_STORE) {
		json_set_flag(add_subsystem_call(calls, "nvmf_subsystem_allow_any_host", subsystem),
			      "allow_any_host", subsystem->allow_any_host);
	}
}

static void describe_host(const struct target_subsystem *subsystem,
			  const struct target_allowed_host *host, json_object *calls)
{
	json_object *params = add_subsystem_call(calls, "nvmf_subsystem_add_host", subsystem);

	json_set_text(params, "host", host->nqn);
	rpc_describe_host_keys(params, host);
	rename_if_removed(params, "dhchap_key", host->host_key);
	rename_if_removed(params, "dhchap_ctrlr_key", host->controller_key);
	rename_if_removed(params, "psk", host->tls_key);
}

void save_describe_member(const struct target_subsystem *subsystem,
			  const struct target_namespace *namespace, const char *host_nqn,
			  json_object *calls)
{
	describe_bare_subsystem(subsystem, SAVE_FOR_STORE, calls);
	if (namespace) {
		describe_namespace(namespace, SAVE_FOR_STORE,
				   add_subsystem_call(calls, "nvmf_subsystem_add_ns", subsystem));
		describe_viewers(subsystem, namespace, host_nqn, calls);
	} else if (host_nqn && target_subsystem_find_host(subsystem, host_nqn)) {
		describe_host(subsystem, target_subsystem_find_host(subsystem, host_nqn), calls);
	}
}

void save_describe_subsystem(const struct target_subsystem *subsystem, enum save_form form,
			     json_object *calls)
{
	describe_bare_subsystem(subsystem, form, calls);
	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem)
		describe_host(subsystem, host, calls);
	for (const struct target_namespace *namespace =
		     target_subsystem_next_namespace(subsystem, 0);
	     namespace; namespace = target_subsystem_next_namespace(subsystem, namespace->nsid)) {
		if (form == SAVE_FOR_FILE && !save_can_name(namespace->bdev))
			continue;
		describe_namespace(namespace, form,
				   add_subsystem_call(calls, "nvmf_subsystem_add_ns", subsystem));
		describe_viewers(subsystem, namespace, NULL, calls);
	}
}

static void keep_result(void *kept, json_object *result, const struct error *failure)
{
	if (failure) /* only for lack of memory */
		json_fail(NULL);
	*(json_object **)kept = result;
}

/* Adds a call to `method` for each object that `query` returns. The query must answer at once. */
static void repeat_query(struct rpc_service *service, const char *query, const char *method,
			 json_object *calls)
{
	json_object *objects = NULL;

	rpc_call_start(service, query, NULL, keep_result, &objects);
	for (size_t i = 0; i < json_count(objects); i++)
		save_add_call(calls, method, json_object_get(json_at(objects, i)));
	json_object_put(objects);
}

static void describe_target_settings(struct rpc_service *service, json_object *calls)
{
	json_object *algorithms = rpc_describe_dhchap_algorithms(server_target(service->server));
	unsigned filter = target_discovery_filter(server_target(service->server));
	char text[DISCOVERY_FILTER_TEXT_SIZE];

	if (algorithms)
		save_add_call(calls, "nvmf_set_config", algorithms);
	if (filter)
		json_set_text(save_new_call(calls, "nvmf_set_config"), "discovery_filter",
			      discovery_filter_format(filter, text));
	repeat_query(service, "nvmf_get_transports", "nvmf_create_transport", calls);
	repeat_query(service, "nvmf_discovery_get_referrals", "nvmf_discovery_add_referral", calls);
}

json_object *save_referral_params(const struct target_referral *referral)
{
	json_object *params = json_object_new_object();

	json_set(params, "address", rpc_describe_address(&referral->address));
	json_set_flag(params, "secure_channel", referral->secure_channel);
	json_set_text(params, "subnqn", referral->nqn);
	if (!referral->listen_address_count)
		return params;

	json_object *addresses =
		json_set(params, REFERRAL_LISTEN_ADDRESSES, json_object_new_array());

	for (size_t i = 0; i < referral->listen_address_count; i++)
		json_append(addresses, rpc_describe_address(&referral->listen_addresses[i]));
	return params;
}

void save_describe_referral(struct rpc_service *service, const json_object *params,
			    json_object *calls)
{
	const json_object *given = json_get(params, "address");
	const char *nqn = json_get_text(params, "subnqn");
	struct target_address address;
	struct error ignored;
	uint64_t port;

	if (parse_number(json_get_text(given, "trsvcid"), 1, UINT16_MAX, &port, &ignored) < 0 ||
	    address_parse(&address, json_get_text(given, "traddr"), port, &ignored) < 0)
		return;
	if (strcasecmp(json_get_text(given, "trtype"), "RDMA") == 0)
		address.transport = NVMF_TRTYPE_RDMA;

	const struct target_referral *referral =
		target_find_referral(server_target(service->server), &address, *nqn ? nqn : NULL);

	if (referral)
		save_add_call(calls, "nvmf_discovery_add_referral", save_referral_params(referral));
}

static void describe_key_file(const struct keyring_key *key, json_object *calls)
{
	if (!key || !key->path || key->is_removed)
		return;

	json_object *params = save_new_call(calls, "keyring_file_add_key");

	json_set_text(params, "name", key->name);
	json_set_text(params, "path", key->path);
}

static void describe_key_files(struct rpc_service *service, json_object *calls)
{
	const struct keyring *keyring = target_keyring(server_target(service->server));

	list_for_each(struct keyring_key, key, &keyring->keys, in_keyring)
		describe_key_file(key, calls);
}

void save_describe_key(struct rpc_service *service, const char *name, json_object *calls)
{
	struct error ignored;

	describe_key_file(
		keyring_find(target_keyring(server_target(service->server)), name, &ignored),
		calls);
}

int save_describe_keys(struct rpc_service *service, json_object *calls, struct error *error)
{
	const struct keyring *keyring = target_keyring(server_target(service->server));

	list_for_each(struct keyring_key, key, &keyring->keys, in_keyring) {
		bool has_users = key->is_removed || key->references > 1;

		/* Saving without the key would let its hosts in without authentication. */
		if (has_users && (key->is_removed || !key->path))
			return error_set(error, -ENOKEY,
					 "key \"%s\" %s, and a saved file only names the files of "
					 "keys; put it in one, and give that to its hosts with "
					 "keyring_file_add_key and nvmf_subsystem_set_keys or "
					 "nvmfx_set_tls_key",
					 key->name,
					 key->is_removed ? "has been removed"
							 : "came from inside nvmetcli's file");
	}
	describe_key_files(service, calls);
	return 0;
}

void save_describe_examination(struct rpc_service *service, json_object *calls)
{
	const struct volume_stores *stores = server_volume_stores(service->server);

	if (stores->examines_only_named)
		json_set_flag(save_new_call(calls, "bdev_set_options"), "bdev_auto_examine", false);
	model_for_each(name, unused, stores->named)
		json_set_text(save_new_call(calls, "bdev_examine"), "name", name);
}

void save_describe_mirror_options(struct rpc_service *service, json_object *calls)
{
	uint32_t max_rate_mib = server_mirrors(service->server)->max_rate_mib;

	if (max_rate_mib)
		json_set_number(save_new_call(calls, "bdev_raid_set_options"),
				"process_max_bandwidth_mb_sec", max_rate_mib);
}

void save_describe_settings(struct rpc_service *service, json_object *calls)
{
	save_describe_examination(service, calls);
	save_describe_mirror_options(service, calls);
	save_describe_steering(service, calls);
	describe_key_files(service, calls);
	describe_target_settings(service, calls);
}

int save_describe_target(struct rpc_service *service, json_object *calls, struct error *error)
{
	struct list *subsystems = target_subsystems(server_target(service->server));

	(void)error;
	describe_target_settings(service, calls);
	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		if (!subsystem->is_leaving)
			save_describe_subsystem(subsystem, SAVE_FOR_FILE, calls);
	/* Last, for clients that make the calls one by one while hosts try to reconnect. */
	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
			if (!subsystem->is_leaving)
				save_describe_listener(subsystem, listener, calls);
	return 0;
}
