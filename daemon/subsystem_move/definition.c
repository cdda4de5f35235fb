/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/subsystem_move/definition.h"

#include "daemon/config/listeners.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/subsystem_move/keys.h"
#include "nvme/target/queue.h"
#include "nvme/target/records/known_hosts.h"

#include <stdio.h>
#include <string.h>

struct nsid_key nsid_key(uint32_t nsid)
{
	struct nsid_key key;

	snprintf(key.text, sizeof(key.text), "%u", nsid);
	return key;
}

static void name_key(json_object *object, const char *parameter, const struct keyring_key *key)
{
	if (key)
		json_set_text(object, parameter, moved_key_name_of(key).text);
}

static void define_host(const struct target_allowed_host *host, json_object *object)
{
	rpc_describe_host_keys(object, host);
	name_key(object, "dhchap_key", host->host_key);
	name_key(object, "dhchap_ctrlr_key", host->controller_key);
	name_key(object, "psk", host->tls_key);
}

static void define_namespace(const struct target_namespace *namespace, json_object *object)
{
	json_object *params = model_child(object, "params");
	json_object *viewers = model_child(object, "viewers");

	json_set_number(params, "nsid", namespace->nsid);
	json_set(params, "uuid", rpc_new_uuid(namespace->uuid));
	json_set(params, "nguid", rpc_new_hex(namespace->nguid, sizeof(namespace->nguid)));
	json_set(params, "eui64", rpc_new_hex(namespace->eui64, sizeof(namespace->eui64)));
	json_set_flag(params, "no_auto_visible", namespace->is_masked);
	json_set_flag(params, "nvmfx_read_only", namespace->is_read_only);
	json_set_number(object, "block_size", namespace->block_size);
	json_set_number(object, "num_blocks", namespace->block_count);
	json_set_number(object, "anagrpid", namespace->ana_group);
	rpc_describe_rate_limits(namespace->bdev, model_child(object, "limits"));
	list_for_each(struct namespace_viewer, viewer, &namespace->viewers, in_namespace)
		json_set_flag(viewers, viewer->nqn, true);
}

json_object *subsystem_define(const struct target_subsystem *subsystem)
{
	json_object *definition = json_object_new_object();
	json_object *params = model_child(definition, "params");
	json_object *hosts = model_child(definition, "hosts");
	json_object *namespaces = model_child(definition, "namespaces");

	json_set_text(params, "serial_number", subsystem->serial_number);
	json_set_text(params, "model_number", subsystem->model_number);
	json_set_number(params, "max_namespaces", subsystem->max_namespaces);
	if (subsystem->reports_ana)
		json_set_flag(params,
			      subsystem->has_default_ana_group ? "nvmfx_optimized_ana"
							       : "ana_reporting",
			      true);
	json_set_flag(definition, "allow_any_host", subsystem->allow_any_host);
	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem)
		define_host(host, model_child(hosts, host->nqn));
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		define_namespace(each, model_child(namespaces, nsid_key(each->nsid).text));
	return definition;
}

void subsystem_digest(const json_object *definition, char digest[UUID_STR_LEN])
{
	static const uuid_t no_namespace;
	const char *text = json_serialize((json_object *)definition, JSON_C_TO_STRING_PLAIN) ?: "";
	uuid_t hash;

	uuid_generate_sha1(hash, no_namespace, text, strlen(text));
	uuid_unparse_lower(hash, digest);
}

const char *subsystem_strictest_tls(const struct target_subsystem *subsystem)
{
	enum listener_tls strictest = LISTENER_TLS_PER_HOST;
	bool is_first = true;

	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		if (listener->address.transport != NVMF_TRTYPE_TCP)
			continue;
		if (is_first || listener_tls_is_stricter(listener->tls, strictest))
			strictest = listener->tls;
		is_first = false;
	}
	return listener_tls_names[strictest];
}

struct census {
	const struct target_subsystem *subsystem;
	json_object *users;
	json_object *connected; /* as keys, their NQNs */
};

/* Whether the listener's own states would let the controller reach a namespace. */
static bool has_open_listener(const struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;
	const struct target_listener *listener =
		controller->admin_queue ? subsystem_listener_for(subsystem, controller->admin_queue)
					: NULL;

	for (const struct target_namespace *each = controller_next_namespace(controller, 0); each;
	     each = controller_next_namespace(controller, each->nsid))
		if (!listener || (each->ana_group &&
				  !ns_state_is_usable(listener->ana_states[each->ana_group - 1])))
			return false;
	return true;
}

static void add_connected(void *context, const struct target_controller_summary *summary)
{
	const struct census *census = context;
	const struct target_controller *controller =
		controller_find(census->subsystem, summary->cntlid);
	bool follows_ana = controller->visibility.has_read_log;
	char id[UUID_STR_LEN], key[TARGET_NQN_SIZE + UUID_STR_LEN];

	if (!summary->io_queue_count)
		return;
	uuid_unparse_lower(summary->host_id, id);
	snprintf(key, sizeof(key), "%s %s", summary->host_nqn, id);

	json_object *user = model_child(census->users, key);

	json_set_text(user, "nqn", summary->host_nqn);
	json_set_text(user, "id", id);
	json_set_flag(user, "ignores_ana", json_get_flag(user, "ignores_ana") || !follows_ana);
	json_set_flag(user, "has_path",
		      json_get_flag(user, "has_path") ||
			      (follows_ana && has_open_listener(controller)));
	json_set_flag(census->connected, summary->host_nqn, true);
}

static void add_absent(void *context, const char *nqn, const struct seen_set *seen)
{
	const struct census *census = context;

	(void)seen;
	if (json_get(census->connected, nqn) ||
	    !(census->subsystem->allow_any_host ||
	      target_subsystem_find_host(census->subsystem, nqn)))
		return;

	json_object *user = model_child(census->users, nqn);

	json_set_text(user, "nqn", nqn);
	json_set_flag(user, "is_absent", true);
}

json_object *subsystem_describe_users(const struct target_subsystem *subsystem)
{
	struct census census = {subsystem, json_object_new_object(), json_object_new_object()};

	target_subsystem_visit_controllers(subsystem, add_connected, &census);
	target_subsystem_visit_absent_hosts(subsystem, add_absent, &census);
	json_object_put(census.connected);
	return census.users;
}
