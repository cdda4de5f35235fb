/* SPDX-License-Identifier: BSD-3-Clause */
/* Block devices in SPDK's words: how calls name them, and what describes them. */
#pragma once

#include "daemon/rpc/call.h"

#define MAX_DRIVE_NAMESPACES 1024

/* Finds a device by its name or, as SPDK does, by its alias or UUID. Fails with -ENODEV. */
struct bdev *rpc_find_bdev(struct rpc_service *service, const char *name, struct error *error);

/* Whether it is a UUID, or has the form STORE/NAME. */
bool rpc_may_name_volume(const char *name);

/* Adds the device's `backend`: as --ns names it, but without a size. */
void rpc_describe_backend(const struct bdev *bdev, json_object *object);

/*
 * Fills `parts`, of BDEV_MAX_PARTS, with the devices or placeholders of the split that a create or
 * delete call names. Returns how many there are.
 */
unsigned rpc_find_parts(struct rpc_service *service, const json_object *params,
			struct bdev **parts);

/* What SPDK answers to bad parameters of the kind's create and delete methods. */
int rpc_bdev_bad_params_code(const struct bdev_kind *kind);

/* For a create call without a name: the stem and a number, which no device has. Returns `name`. */
const char *rpc_make_up_bdev_name(struct rpc_service *service, const char *stem,
				  char name[BDEV_NAME_SIZE]);

/* SPDK's names, by enum bdev_limit. */
extern const char *const rpc_limit_names[BDEV_LIMIT_COUNT];

/* Adds the device's four limits to `object`, by SPDK's names. */
void rpc_describe_rate_limits(const struct bdev *bdev, json_object *object);

/* A drive's devices are named NAMEn1, NAMEn2... This is the length of NAME. */
size_t rpc_controller_name_length(const struct bdev *bdev);

/* Whether it is a namespace of the drive that was attached by that name. */
bool rpc_bdev_is_of_controller(const struct bdev *bdev, const char *name);
