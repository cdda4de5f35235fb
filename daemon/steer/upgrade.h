/* SPDX-License-Identifier: BSD-3-Clause */
/* Carries the TCP flows to a successor. The old daemon has paused them: see pause.h. */
#pragma once

#include "daemon/steer/steering.h"
#include "nvme/parcel/parcel.h"

void steering_save_flows(struct steering *steering, struct parcel *parcel);

/* They stay parked until flows_resume(). `options` is NULL without a TCP transport. */
int steering_load_flows(struct steering *steering, const struct nvme_tcp_options *options,
			struct parcel_node *saved, struct error *error);

/* Tells the XDP program what its predecessor had seen of them, which lifting needs. */
void steering_watch_loaded_flows(struct steering *steering, struct parcel_node *saved);
