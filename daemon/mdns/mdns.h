/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Announces discovery listeners by mDNS, each on the interface that has its address. A thread
 * compares what should be announced with what Avahi has, every second, and so follows changes
 * of addresses and restarts of Avahi. The functions are for the control thread, and none of them
 * waits for Avahi. `mdns` may be NULL.
 */
#pragma once

#include "daemon/net/address.h"
#include "nvme/support/json.h"

struct mdns;

/* One that `is_held` announces nothing until it is released. */
struct mdns *mdns_start(bool is_held, struct error *error);
void mdns_release(struct mdns *mdns);

/* Withdraws everything. */
void mdns_stop(struct mdns *mdns);

/* An address, which may be a wildcard, is announced until it is removed as often as it was added.
 */
void mdns_add(struct mdns *mdns, const struct target_address *address);
void mdns_remove(struct mdns *mdns, const struct target_address *address);

/* An array of {"address", "interface", "announced", "reason"}, as of the thread's last round. */
json_object *mdns_describe(struct mdns *mdns);
