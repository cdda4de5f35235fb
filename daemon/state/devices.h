/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The block devices as the calls that would make them again. This part of saving stands above
 * daemon/config/save.h because only the state knows the call behind a pending device.
 */
#pragma once

#include "daemon/rpc/call.h"

/* Appends the "bdev" section of a saved file to the array `calls`. */
int save_describe_devices(struct rpc_service *service, json_object *calls, struct error *error);

/* Adds the device and its rate limits, in the form that is stored. */
int model_add_device(json_object *model, struct rpc_service *service, const struct bdev *bdev,
		     struct error *error);

/* A model of all that is running, or NULL. With `as_saved`, devices are as in a saved file. */
json_object *model_describe(struct rpc_service *service, bool as_saved, struct error *error);
