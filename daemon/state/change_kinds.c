/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/change_kinds.h"

#include "daemon/config/model.h"
#include "nvme/bdev/kinds.h"
#include "nvme/target/host_keys.h"

#include <string.h>

static const struct change_kind kinds[] = {
	{"nvmfx_get_config", SCOPE_NOTHING, SAVES, NULL},
	{"framework_get_config", SCOPE_NOTHING, SAVES, NULL},
	{"nvmfx_transaction", SCOPE_NOTHING, STAYS, NULL}, /* its calls have their own scopes */
	{"nvmfx_drain", SCOPE_NOTHING, STAYS, NULL},
	{"nvmfx_undo_drain", SCOPE_NOTHING, STAYS, NULL},
	{"nvmfx_set_policy", SCOPE_SETTINGS, SETS, NULL},
	{"framework_set_scheduler", SCOPE_SETTINGS, SETS, NULL},
	{"nvmfx_pin", SCOPE_PIN, SETS, NULL},
	{"nvmfx_unpin", SCOPE_PIN, SETS, NULL},
	{"nvmf_set_config", SCOPE_SETTINGS, SETS, NULL},
	{"nvmf_create_transport", SCOPE_SETTINGS, SETS, NULL},
	{"nvmf_discovery_add_referral", SCOPE_REFERRAL, SETS, NULL},
	{"nvmf_discovery_remove_referral", SCOPE_REFERRAL, SETS, NULL},
	{"keyring_file_add_key", SCOPE_KEY, CREATES, "keyring_file_remove_key"},
	{"keyring_file_remove_key", SCOPE_KEY, REVOKES, NULL},
	{"bdev_set_qos_limit", SCOPE_BDEV, SETS, NULL},
	{"bdev_set_options", SCOPE_SETTINGS, STAYS, NULL},
	{"bdev_examine", SCOPE_SETTINGS, STAYS, NULL},
	{"bdev_lvol_create_lvstore", SCOPE_SETTINGS, STAYS, NULL},
	{"bdev_lvol_rename_lvstore", SCOPE_SETTINGS, STAYS, NULL},
	{"bdev_lvol_grow_lvstore", SCOPE_SETTINGS, STAYS, NULL},
	{"bdev_lvol_delete_lvstore", SCOPE_EVERYTHING, DELETES, NULL},
	{"bdev_lvol_create", SCOPE_BDEV, CREATES, "bdev_lvol_delete"},
	{"bdev_lvol_snapshot", SCOPE_BDEV, CREATES, "bdev_lvol_delete"},
	{"bdev_lvol_clone", SCOPE_BDEV, CREATES, "bdev_lvol_delete"},
	{"bdev_lvol_resize", SCOPE_BDEV, STAYS, NULL},
	{"bdev_lvol_rename", SCOPE_BDEV, STAYS, NULL},
	{"bdev_lvol_set_read_only", SCOPE_BDEV, STAYS, NULL},
	{"bdev_lvol_inflate", SCOPE_BDEV, STAYS, NULL},
	{"bdev_lvol_decouple_parent", SCOPE_BDEV, STAYS, NULL},
	{"bdev_lvol_delete", SCOPE_BDEV, DELETES, NULL},
	{"nvmfx_export_start", SCOPE_NOTHING, STAYS, NULL},
	{"nvmfx_import_start", SCOPE_NOTHING, STAYS, NULL},
	{"nvmfx_import_finish", SCOPE_NOTHING, STAYS, NULL},
	{"nvmfx_import_discard", SCOPE_NOTHING, STAYS, NULL},
	{"nvmfx_transfer_end", SCOPE_NOTHING, STAYS, NULL},
	{"bdev_raid_set_options", SCOPE_SETTINGS, STAYS, NULL},
	{"bdev_raid_add_base_bdev", SCOPE_EVERYTHING, STAYS, NULL},
	{"bdev_raid_remove_base_bdev", SCOPE_EVERYTHING, STAYS, NULL},
	{"nvmfx_mirror_start", SCOPE_EVERYTHING, STAYS, NULL},
	{"nvmfx_mirror_forget", SCOPE_NOTHING, STAYS, NULL},
	{"nvmfx_adopt", SCOPE_EVERYTHING, STAYS, NULL},
	{"nvmf_create_subsystem", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_delete_subsystem", SCOPE_SUBSYSTEM, DELETES, NULL},
	{"nvmf_subsystem_add_ns", SCOPE_NAMESPACE, CREATES, "nvmf_subsystem_remove_ns"},
	{"nvmf_subsystem_remove_ns", SCOPE_NAMESPACE, DELETES, NULL},
	{"nvmf_subsystem_add_host", SCOPE_HOST, SETS, NULL},
	{"nvmf_subsystem_remove_host", SCOPE_HOST, REVOKES, NULL},
	{"nvmf_subsystem_set_keys", SCOPE_HOST, SETS, NULL},
	{"nvmfx_set_tls_key", SCOPE_HOST, SETS, NULL},
	{"nvmfx_set_listener_tls", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_allow_any_host", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_add_listener", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_remove_listener", SCOPE_SUBSYSTEM, REVOKES, NULL},
	{"nvmf_subsystem_listener_set_ana_state", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_set_ns_ana_group", SCOPE_NAMESPACE, REVOKES, NULL},
	{"nvmf_ns_add_host", SCOPE_VIEWER, SETS, NULL},
	{"nvmf_ns_remove_host", SCOPE_VIEWER, REVOKES, NULL},
};

static struct change_kind of_bdev_method(const struct bdev_kind *kind, const char *method)
{
	enum change_scope scope = kind->controller ? SCOPE_CONTROLLER : SCOPE_BDEV;

	if (strcmp(method, kind->create_method) == 0)
		return (struct change_kind){kind->create_method, scope, CREATES,
					    kind->delete_method};
	if (strcmp(method, kind->delete_method) == 0)
		return (struct change_kind){kind->delete_method, scope, DELETES, NULL};
	if (kind->resize_method && strcmp(method, kind->resize_method) == 0)
		return (struct change_kind){kind->resize_method, scope, SETS, NULL};
	return (struct change_kind){kind->rescan_method, scope, STAYS, NULL};
}

bool change_kind_find(const char *method, struct change_kind *found)
{
	const struct bdev_kind *bdev_kind = bdev_kind_of_method(method, NULL);

	if (bdev_kind) {
		*found = of_bdev_method(bdev_kind, method);
		return true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (strcmp(kinds[i].method, method) == 0) {
			*found = kinds[i];
			return true;
		}
	}
	return false;
}

bool change_kind_resizes(const struct change_kind *kind)
{
	const char *verb = strrchr(kind->method, '_');

	return verb && (strcmp(verb, "_resize") == 0 || strcmp(verb, "_rescan") == 0);
}

enum change_scope change_kind_scope(const struct change_kind *kind, struct target *target,
				    json_object *params)
{
	struct error ignored;
	const struct keyring_key *key =
		kind->scope == SCOPE_KEY && kind->effect == REVOKES
			? keyring_find(target_keyring(target), json_get_text(params, "name"),
				       &ignored)
			: NULL;

	return key && key->references > 1 ? SCOPE_EVERYTHING : kind->scope;
}

static bool takes_access(struct target *target, const char *method, json_object *params)
{
	const struct target_subsystem *subsystem =
		target_find_subsystem(target, json_get_text(params, "nqn"));

	if (strcmp(method, "nvmf_subsystem_allow_any_host") == 0)
		return !json_get_flag(params, "allow_any_host");
	if (strcmp(method, "nvmf_subsystem_listener_set_ana_state") == 0)
		return !model_ana_is_open(json_get_text(params, "ana_state"));
	if (strcmp(method, "nvmfx_set_listener_tls") == 0)
		return strcmp(json_get_text(params, "tls"),
			      listener_tls_names[LISTENER_TLS_REQUIRED]) == 0;
	if (strcmp(method, "nvmfx_set_tls_key") == 0)
		return json_get(params, "psk");
	if (!subsystem)
		return false;
	/* Where discovery answers anybody, a TLS key for it takes nothing away. */
	if (json_get(params, "psk") && subsystem->allow_any_host && !subsystem->is_discovery)
		return true;
	return json_get(params, "dhchap_key") &&
	       (strcmp(method, "nvmf_subsystem_set_keys") == 0 || subsystem->allow_any_host);
}

enum change_effect change_kind_effect(const struct change_kind *kind, struct target *target,
				      json_object *params)
{
	return kind->effect == SETS && takes_access(target, kind->method, params) ? REVOKES
										  : kind->effect;
}
