/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The calls that give a host its keys. Discovery gets a host's first TLS key too, and keeps up with
 * it: there the key is replaced or removed when the last subsystem gives it up.
 */
#pragma once

#include "daemon/cli/verbs/verb.h"
#include "daemon/config/keys.h"

/* What the flags of `nvmfxd host` say. */
struct host_keys {
	char files[KEY_ROLE_COUNT][PATH_MAX]; /* empty if not given */
	bool no_key, no_tls_key;
};

static inline bool host_keys_change_dhchap(const struct host_keys *keys)
{
	return keys->no_key || *keys->files[HOST_KEY];
}

static inline bool host_keys_change_tls(const struct host_keys *keys)
{
	return keys->no_tls_key || *keys->files[TLS_KEY];
}

/* For the host that is the verb's argument. `listed` is its entry in the chosen subsystem. */
int plan_adding_host(struct verb *verb, const struct host_keys *keys, json_object *calls,
		     struct error *error);
int plan_changing_keys(struct verb *verb, json_object *listed, const struct host_keys *keys,
		       json_object *calls, struct error *error);
