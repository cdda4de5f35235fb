/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keys on their way to another daemon, where they get files in the state directory. No copy of one
 * may stay on the heap, so a record has only their names.
 */
#pragma once

#include "daemon/rpc/background.h"
#include "daemon/subsystem_move/step.h"
#include "nvme/tls/interchange.h"

struct keyring_key;

/* The verbs remove a key with this prefix along with its last host. */
#define MOVED_KEY_PREFIX "host-key-"

/* It follows from the secret, so equal names on two daemons mean equal keys. */
struct moved_key_name {
	char text[sizeof(MOVED_KEY_PREFIX) + UUID_STR_LEN];
};

/* Empty for a key that has been removed, or is pending. */
struct moved_key_name moved_key_name_of(const struct keyring_key *key);

/* The state of a call that gives a key its file. */
struct key_step {
	struct move_step step;
	const char *given;

	char text[INTERCHANGE_TEXT_SIZE]; /* wiped before the call ends */
	struct moved_key_name name;
	char path[PATH_MAX];
	struct rpc_background background;
};

/* Makes the TLS key of a source's link, and names it in the new record. */
int moved_keys_make_link_key(struct key_step *key);

/* The background work for a `struct key_step`. It wipes `text`. */
void moved_keys_write_file(void *state);

/* Deletes the files of those that the move has brought, and the keyring no longer has. */
void moved_keys_delete_files(const struct state *state, json_object *record);
