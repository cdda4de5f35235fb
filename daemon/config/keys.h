/* SPDX-License-Identifier: BSD-3-Clause */
/* A host's two DH-HMAC-CHAP keys, and the flags that name their files. */
#pragma once

#include "daemon/config/plan.h"

#define KEY_NAME_SIZE (KEYRING_MAX_NAME_LENGTH + 1)

enum key_role {
	HOST_KEY,
	CONTROLLER_KEY,
	KEY_ROLE_COUNT
};

struct key_role_names {
	const char *parameter; /* of nvmf_subsystem_add_host */
	const char *flag;
	const char *name_prefix; /* of the names that such keys get in the keyring */
};

extern const struct key_role_names key_roles[KEY_ROLE_COUNT];

/* Checks --dhchap-key and --dhchap-ctrl-key against --allow-host, and reads their files once. */
int plan_check_keys(const struct plan_flags *flags, struct error *error);

/*
 * Adds steps for the keys of the host at `index`, and names them in add_host's `params`. `named` is
 * an object, empty for the first host, in which it notes the keys that have a step.
 */
int plan_add_host_keys(const struct plan *plan, const struct plan_history *history, unsigned index,
		       json_object *named, json_object *params, struct error *error);
