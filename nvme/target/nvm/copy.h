/* SPDX-License-Identifier: BSD-3-Clause */
/* The Copy command. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct bdev;
struct target_request;

nvme_status_t copy_check_command(const struct target_request *request);

/* These two need the command's data. */
nvme_status_t copy_check_ranges(const struct target_request *request);
void copy_start(struct target_request *request);

void copy_describe_namespace(const struct bdev *bdev, struct nvme_id_ns *id);
