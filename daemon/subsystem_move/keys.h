/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys on their way to another daemon, where they get files in the state directory. */
#pragma once

#include "daemon/state/state.h"

struct keyring_key;

/* The verbs remove a key with this prefix along with its last host. */
#define MOVED_KEY_PREFIX "host-key-"

/* It follows from the secret, so equal names on two daemons mean equal keys. */
struct moved_key_name {
	char text[sizeof(MOVED_KEY_PREFIX) + UUID_STR_LEN];
};

/* Empty for a key that has been removed, or is pending. */
struct moved_key_name moved_key_name_of(const struct keyring_key *key);

/* Gives a source's new record the TLS key of its link. */
int moved_keys_make_link_key(json_object *record, struct error *error);

/* Deletes the files of those that the move has brought, and the keyring no longer has. */
void moved_keys_delete_files(const struct state *state, json_object *record);
