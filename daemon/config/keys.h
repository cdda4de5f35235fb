/* SPDX-License-Identifier: BSD-3-Clause */
/* A host's keys for DH-HMAC-CHAP and TLS, and the flags that name their files. */
#pragma once

#include "daemon/config/plan.h"

#define KEY_NAME_SIZE (KEYRING_MAX_NAME_LENGTH + 1)

enum key_role {
	HOST_KEY,
	CONTROLLER_KEY,
	TLS_KEY,
	KEY_ROLE_COUNT
};

struct key_role_names {
	const char *parameter; /* of nvmf_subsystem_add_host */
	const char *flag;
	const char *name_prefix; /* of the names that such keys get in the keyring */
};

extern const struct key_role_names key_roles[KEY_ROLE_COUNT];

/* Checks the flags for keys against --allow-host, and reads their files once. */
int plan_check_keys(const struct plan_flags *flags, struct error *error);

/*
 * If the role's flag is given, adds a step for the key of the host at `index`, and names the key in
 * add_host's `params`. `named` is an object in which it notes, by flag and path, the keys that have
 * a step.
 */
int plan_name_key(const struct plan *plan, const struct plan_history *history, enum key_role role,
		  unsigned index, json_object *named, json_object *params, struct error *error);

/* Gives the keys of --tls-key to the hosts in `plan->config`, once that has its other steps. */
int plan_give_tls_keys(const struct plan *plan, const struct plan_history *history,
		       struct error *error);
