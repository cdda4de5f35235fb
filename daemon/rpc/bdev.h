/* SPDX-License-Identifier: BSD-3-Clause */
/* Block devices in SPDK's words: how calls name them, and what describes them. */
#pragma once

#include "daemon/rpc/call.h"

#define MAX_DRIVE_NAMESPACES 1024

/* Both kinds run on io_uring. The name tells which of SPDK's methods made the device. */
#define AIO_PRODUCT_NAME "AIO disk"
#define URING_PRODUCT_NAME "URING bdev"

/* Finds a device by its name or, as SPDK does, by its UUID. Fails with -ENODEV. */
struct bdev *rpc_find_bdev(struct rpc_service *service, const char *name, struct error *error);

/* Adds the device's four limits to `object`, by SPDK's names. */
void rpc_describe_rate_limits(const struct bdev *bdev, json_object *object);

/* Sets `readonly` and `nvmfx_shared`, where they hold. */
void rpc_describe_file_access(const struct bdev *bdev, json_object *object);

/* Fails with -EINVAL unless `trtype` is PCIe, in any case. */
int rpc_check_drive_transport(const char *trtype, struct error *error);

/* A drive's devices are named NAMEn1, NAMEn2... This is the length of NAME. */
size_t rpc_controller_name_length(const struct bdev *bdev);

/* Whether it is a namespace of the drive that was attached by that name. */
bool rpc_bdev_is_of_controller(const struct bdev *bdev, const char *name);
