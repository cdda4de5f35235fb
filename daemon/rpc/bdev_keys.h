/* SPDX-License-Identifier: BSD-3-Clause */
/* The keys of the keyring that bdevs name in their `key_params`. */
#pragma once

#include "daemon/rpc/call.h"
#include "nvme/bdev/core/kind.h"

/* Fills `options->key_files` and `keys`, which are good until the keyring changes. */
int rpc_find_key_files(struct rpc_service *service, const struct bdev_kind *kind,
		       struct bdev_options *options, struct error *error);

/* An open device that names the key, or NULL. */
struct bdev *rpc_find_bdev_with_key(struct rpc_service *service, const char *key_name);
