/* SPDX-License-Identifier: BSD-3-Clause */
/* The features Reservation Notification Mask and Reservation Persistence. See admin/features.c. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct controller_features;
struct target_request;

nvme_status_t reservation_mask_get(struct target_request *request,
				   const struct controller_features *values);
nvme_status_t reservation_mask_set(struct target_request *request,
				   struct controller_features *values);
nvme_status_t reservation_persistence_get(struct target_request *request,
					  const struct controller_features *values);
nvme_status_t reservation_persistence_set(struct target_request *request,
					  struct controller_features *values);
