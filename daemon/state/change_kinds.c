/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/change_kinds.h"

#include "daemon/config/model.h"

#include <string.h>

static const struct change_kind kinds[] = {
	{"nvmfx_get_config", SCOPE_NOTHING, SAVES, NULL},
	{"framework_get_config", SCOPE_NOTHING, SAVES, NULL},
	{"nvmfx_set_policy", SCOPE_SETTINGS, SETS, NULL},
	{"framework_set_scheduler", SCOPE_SETTINGS, SETS, NULL},
	{"nvmfx_pin", SCOPE_SETTINGS, SETS, NULL},
	{"nvmfx_unpin", SCOPE_SETTINGS, SETS, NULL},
	{"nvmf_set_config", SCOPE_SETTINGS, SETS, NULL},
	{"nvmf_create_transport", SCOPE_SETTINGS, SETS, NULL},
	{"nvmf_discovery_add_referral", SCOPE_SETTINGS, SETS, NULL},
	{"nvmf_discovery_remove_referral", SCOPE_SETTINGS, SETS, NULL},
	{"keyring_file_add_key", SCOPE_SETTINGS, CREATES, "keyring_file_remove_key"},
	{"keyring_file_remove_key", SCOPE_EVERYTHING, REVOKES, NULL},
	{"bdev_malloc_create", SCOPE_BDEV, CREATES, "bdev_malloc_delete"},
	{"bdev_null_create", SCOPE_BDEV, CREATES, "bdev_null_delete"},
	{"bdev_aio_create", SCOPE_BDEV, CREATES, "bdev_aio_delete"},
	{"bdev_uring_create", SCOPE_BDEV, CREATES, "bdev_uring_delete"},
	{"bdev_nvme_attach_controller", SCOPE_CONTROLLER, CREATES, "bdev_nvme_detach_controller"},
	{"bdev_malloc_delete", SCOPE_BDEV, DELETES, NULL},
	{"bdev_null_delete", SCOPE_BDEV, DELETES, NULL},
	{"bdev_aio_delete", SCOPE_BDEV, DELETES, NULL},
	{"bdev_uring_delete", SCOPE_BDEV, DELETES, NULL},
	{"bdev_nvme_detach_controller", SCOPE_CONTROLLER, DELETES, NULL},
	{"bdev_null_resize", SCOPE_BDEV, SETS, NULL},
	{"bdev_aio_rescan", SCOPE_BDEV, STAYS, NULL},
	{"bdev_uring_rescan", SCOPE_BDEV, STAYS, NULL},
	{"bdev_set_qos_limit", SCOPE_BDEV, SETS, NULL},
	{"nvmfx_adopt", SCOPE_EVERYTHING, STAYS, NULL},
	{"nvmf_create_subsystem", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_delete_subsystem", SCOPE_SUBSYSTEM, DELETES, NULL},
	{"nvmf_subsystem_add_ns", SCOPE_SUBSYSTEM, CREATES, "nvmf_subsystem_remove_ns"},
	{"nvmf_subsystem_remove_ns", SCOPE_SUBSYSTEM, DELETES, NULL},
	{"nvmf_subsystem_add_host", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_remove_host", SCOPE_SUBSYSTEM, REVOKES, NULL},
	{"nvmf_subsystem_set_keys", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_allow_any_host", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_add_listener", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_remove_listener", SCOPE_SUBSYSTEM, REVOKES, NULL},
	{"nvmf_subsystem_listener_set_ana_state", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_subsystem_set_ns_ana_group", SCOPE_SUBSYSTEM, REVOKES, NULL},
	{"nvmf_ns_add_host", SCOPE_SUBSYSTEM, SETS, NULL},
	{"nvmf_ns_remove_host", SCOPE_SUBSYSTEM, REVOKES, NULL},
};

const struct change_kind *change_kind_find(const char *method)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (strcmp(kinds[i].method, method) == 0)
			return &kinds[i];
	return NULL;
}

static bool takes_access(struct target *target, const char *method, json_object *params)
{
	const struct target_subsystem *subsystem =
		target_find_subsystem(target, json_get_text(params, "nqn"));

	if (strcmp(method, "nvmf_subsystem_allow_any_host") == 0)
		return !json_get_flag(params, "allow_any_host");
	if (strcmp(method, "nvmf_subsystem_listener_set_ana_state") == 0)
		return !model_ana_is_open(json_get_text(params, "ana_state"));
	return subsystem && json_get(params, "dhchap_key") &&
	       (strcmp(method, "nvmf_subsystem_set_keys") == 0 || subsystem->allow_any_host);
}

enum change_effect change_kind_effect(const struct change_kind *kind, struct target *target,
				      json_object *params)
{
	return kind->effect == SETS && takes_access(target, kind->method, params) ? REVOKES
										  : kind->effect;
}
