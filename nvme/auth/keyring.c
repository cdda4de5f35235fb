/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/auth/keyring.h"

#include "nvme/support/undumped.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void keyring_init(struct keyring *keyring)
{
	list_init(&keyring->keys);
}

void keyring_destroy(struct keyring *keyring)
{
	list_for_each_safe(struct keyring_key, key, &keyring->keys, in_keyring)
		keyring_remove(key);
}

struct keyring_key *keyring_find(const struct keyring *keyring, const char *name,
				 struct error *error)
{
	list_for_each(struct keyring_key, key, &keyring->keys, in_keyring)
		if (!key->is_removed && strcmp(key->name, name) == 0)
			return key;
	error_set(error, -ENOKEY,
		  "there is no key of that name; keyring_get_keys lists them, and "
		  "keyring_file_add_key adds one");
	return NULL;
}

int keyring_add(struct keyring *keyring, const char *name, const char *path,
		const struct secret *secret, struct error *error)
{
	if (strlen(name) > KEYRING_MAX_NAME_LENGTH)
		return error_set(error, -EINVAL, "a key's name has at most %d bytes; shorten it",
				 KEYRING_MAX_NAME_LENGTH);
	if (keyring_find(keyring, name, error))
		return error_set(error, -EEXIST, "key %s exists already; choose another name",
				 name);

	struct keyring_key *key = undumped_zalloc(sizeof(*key));

	if (!key)
		return error_set(error, -ENOMEM, "key %s: out of memory", name);
	key->name = strdup(name);
	key->path = path ? strdup(path) : NULL;
	key->references = 1;
	key->secret = *secret;
	undumped_scrub_thread();
	list_append(&keyring->keys, &key->in_keyring);
	if (key->name && (key->path || !path))
		return 0;
	keyring_remove(key);
	return error_set(error, -ENOMEM, "key %s: out of memory", name);
}

int keyring_add_all(struct keyring *keyring, const struct keyring *others, struct error *error)
{
	list_for_each(struct keyring_key, key, &others->keys, in_keyring)
		if (keyring_add(keyring, key->name, key->path, &key->secret, error) < 0)
			return error->code;
	return 0;
}

void keyring_remove(struct keyring_key *key)
{
	key->is_removed = true;
	explicit_bzero(&key->secret, sizeof(key->secret));
	keyring_key_release(key);
}

struct keyring_key *keyring_key_hold(struct keyring_key *key)
{
	if (key)
		key->references++;
	return key;
}

void keyring_key_release(struct keyring_key *key)
{
	if (!key || --key->references)
		return;
	list_remove(&key->in_keyring);
	free(key->name);
	free(key->path);
	undumped_free(key);
}

const struct dhchap_key *keyring_key_secret(const struct keyring_key *key)
{
	return key && key->secret.dhchap.size ? &key->secret.dhchap : NULL;
}

const struct tls_key *keyring_key_tls(const struct keyring_key *key)
{
	return key && key->secret.tls.size ? &key->secret.tls : NULL;
}
