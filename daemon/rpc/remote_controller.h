/* SPDX-License-Identifier: BSD-3-Clause */
/* A remote controller in SPDK's words: the parameters that attach it, and what describes it. */
#pragma once

#include "nvme/bdev/remote/remote.h"
#include "nvme/support/rpc_params.h"

/* Whether the parameters of bdev_nvme_attach_controller name a fabric. */
bool rpc_names_remote(const json_object *params);

/* Reads and checks those parameters, whose types the method has checked. It connects to nothing. */
int rpc_read_remote(const json_object *params, struct remote_options *options, struct error *error);

/* Whether what bdev_nvme_detach_controller was given of an address fits the device's controller. */
bool rpc_remote_matches(const struct bdev *bdev, const json_object *params);

/* Each adds members to `object`: a transport ID's, a `ctrlrs` entry's, or those that attach it. */
void rpc_describe_remote_address(const struct bdev *bdev, json_object *object);
void rpc_describe_remote_path(const struct bdev *bdev, json_object *object);
void rpc_describe_remote_params(const struct bdev *bdev, json_object *object);

/* For an int32_t from -1 on. */
rpc_decode_t rpc_decode_timeout;
