/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys by name. Only one thread may use a keyring. */
#pragma once

#include "nvme/auth/key.h"
#include "nvmfx/list.h"

#define KEYRING_MAX_NAME_LENGTH 255

struct keyring_key {
	struct list in_keyring;
	char *name;
	char *path;	     /* NULL if it has no file of its own */
	unsigned references; /* one for each user, and one until it is removed */
	bool is_removed;     /* the secret is wiped, but users keep the key listed */
	struct secret secret;
};

struct keyring {
	struct list keys;
};

void keyring_init(struct keyring *keyring);

/* No key may have a user left. */
void keyring_destroy(struct keyring *keyring);

/* Copies its arguments. */
int keyring_add(struct keyring *keyring, const char *name, const char *path,
		const struct secret *secret, struct error *error);
int keyring_add_all(struct keyring *keyring, const struct keyring *others, struct error *error);

/* NULL, with -ENOKEY, if there is none or it is removed. */
struct keyring_key *keyring_find(const struct keyring *keyring, const char *name,
				 struct error *error);
void keyring_remove(struct keyring_key *key);

/* All that follow accept a NULL key. */
struct keyring_key *keyring_key_hold(struct keyring_key *key);
void keyring_key_release(struct keyring_key *key);

/* NULL if the key is removed, or of the other kind. */
const struct dhchap_key *keyring_key_secret(const struct keyring_key *key);
const struct tls_key *keyring_key_tls(const struct keyring_key *key);
