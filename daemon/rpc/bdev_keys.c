/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/bdev_keys.h"

#include "nvme/support/redact.h"
#include "nvme/target/host_keys.h"

#include <errno.h>
#include <string.h>

int rpc_check_key_reference(const char *text, bool is_optional, struct error *error)
{
	/* A script's unset variable gives "". To take that for no key would protect nothing. */
	if (is_optional && !*text)
		return error_set(error, -EINVAL, "is empty; name a key, or for none leave it out");
	if (looks_like_key(text))
		return error_set(error, -EINVAL,
				 "this is a key itself, which others may now have seen; put a new "
				 "one in a file, and name that with keyring_file_add_key");
	return 0;
}

static int find_key_file(struct rpc_service *service, const char *name, const char **path,
			 const struct secret **secret, struct error *error)
{
	if (rpc_check_key_reference(name, true, error))
		return error->code;

	const struct keyring_key *key =
		keyring_find(target_keyring(server_target(service->server)), name, error);

	if (!key)
		return error->code;
	*path = key->path;
	*secret = &key->secret;
	return key->path ? 0
			 : error_set(error, -ENOKEY,
				     "that key has no file; add one with keyring_file_add_key");
}

int rpc_find_key_files(struct rpc_service *service, const struct bdev_kind *kind,
		       struct bdev_options *options, struct error *error)
{
	for (size_t i = 0; i < BDEV_MAX_KEYS && kind->key_params[i]; i++) {
		const char *parameter = kind->key_params[i];

		if (json_get(options->params, parameter) &&
		    find_key_file(service, json_get_text(options->params, parameter),
				  &options->key_files[i], &options->keys[i], error))
			return error_prefix(error, "%s", parameter);
	}
	return 0;
}

static bool names_key(const struct bdev *bdev, const char *key_name)
{
	json_object *params = json_object_new_object();
	bool is_named = false;

	bdev->kind->describe(bdev, params);
	for (size_t i = 0; i < BDEV_MAX_KEYS && bdev->kind->key_params[i]; i++)
		is_named |= strcmp(json_get_text(params, bdev->kind->key_params[i]), key_name) == 0;
	json_object_put(params);
	return is_named;
}

struct bdev *rpc_find_bdev_with_key(struct rpc_service *service, const char *key_name)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set)
		if (bdev->kind->key_params[0] && names_key(bdev, key_name))
			return bdev;
	return NULL;
}
