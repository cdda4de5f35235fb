/* SPDX-License-Identifier: BSD-3-Clause */
/* The fields of Identify that tell a host which sizes suit the devices. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct bdev;
struct target_controller;

void io_sizes_describe_namespace(const struct bdev *bdev, struct nvme_id_ns *id);
void io_sizes_describe_controller(const struct target_controller *controller,
				  struct nvme_id_ctrl_nvm *id);
