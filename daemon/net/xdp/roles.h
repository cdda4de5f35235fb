/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Follows what bonds and bridges make of the interfaces, and tells the XDP program. Until a
 * failover has been noticed, flows send on the wrong member. So this has a netlink socket of its
 * own, and does not wait for the path monitor's review, which is delayed and rationed.
 */
#pragma once

#include "daemon/worker/loop.h"

struct fast_path;
struct nl_sock;

struct role_monitor {
	struct nl_sock *queries, *changes;
	struct loop_watch watch;
};

/* roles_stop() also cleans up after a failure. */
bool roles_start(struct fast_path *fast_path);
void roles_stop(struct fast_path *fast_path);

/* Reads every interface's role again. Returns whether one has changed. */
bool roles_update(struct fast_path *fast_path);
