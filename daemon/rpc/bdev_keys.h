/* SPDX-License-Identifier: BSD-3-Clause */
/* The keys of the keyring that bdevs name in their `key_params`. */
#pragma once

#include "daemon/rpc/call.h"
#include "nvme/bdev/core/kind.h"

/* For the name or path of a key. It refuses a key itself, and does not quote it. */
int rpc_check_key_reference(const char *text, bool is_optional, struct error *error);

/* Fills `options->key_files` and `keys`, which are good until the keyring changes. */
int rpc_find_key_files(struct rpc_service *service, const struct bdev_kind *kind,
		       struct bdev_options *options, struct error *error);

/* An open device that names the key, or NULL. */
struct bdev *rpc_find_bdev_with_key(struct rpc_service *service, const char *key_name);
