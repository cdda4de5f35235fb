/* SPDX-License-Identifier: BSD-3-Clause */
/* The block devices and the NICs, across an upgrade. */
#pragma once

#include "daemon/rpc/call.h"
#include "daemon/upgrade/part.h"

extern const struct upgrade_part devices_part, nics_part;

/* Makes every bdev of the old daemon, pending ones too. `inherited` is the parcel's root. */
int upgrade_adopt_devices(struct rpc_service *service, struct parcel_node *inherited,
			  struct error *error);
