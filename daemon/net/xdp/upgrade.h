/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The fast path in a live upgrade. No flow is lifted meanwhile, so the program passes every packet,
 * and the queues need no service.
 *
 * The successor loads its own program. It gets each interface's link, and puts that program in the
 * old one's place, for which no driver resets anything. It also gets the AF_XDP sockets with their
 * frames, so no queue is restarted. Where it cannot use those, it binds new ones under the program.
 *
 * All of that waits until the old daemon has gone, while hosts are served on sockets. By then the
 * records of --tune, the ntuple rules and the pinned maps are those of a dead daemon, and are taken
 * over as such. The descriptors go only in the pause: while a successor has them, the old daemon
 * could not set an interface up again.
 */
#pragma once

#include "daemon/net/xdp/fast_path.h"

#define XDP_UPGRADE_GROUP "nics" /* in both parcels */

/* The old daemon. What it describes is `inherited` in the successor's fast_path_open(). */
void fast_path_describe(const struct fast_path *fast_path, struct parcel *parcel);
int fast_path_freeze(struct fast_path *fast_path, struct error *error);
void fast_path_save(const struct fast_path *fast_path, struct parcel *parcel);
void fast_path_thaw(struct fast_path *fast_path);

/* The successor. `saved` must last until fast_path_take_over() has returned. */
void fast_path_load(struct fast_path *fast_path, struct parcel_node *saved);

/* Runs the control loop until the interfaces are in service. */
void fast_path_take_over(struct fast_path *fast_path);
