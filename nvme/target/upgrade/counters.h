/* SPDX-License-Identifier: BSD-3-Clause */
/* The I/O counters of namespaces and hosts, across an upgrade. Loading fails for lack of memory. */
#pragma once

#include "nvme/parcel/parcel.h"

#include <stdbool.h>

struct namespace_state;
struct target;

void namespace_counters_save(const struct namespace_state *state, struct parcel *parcel);
bool namespace_counters_load(struct namespace_state *state, struct parcel_node *saved);

void counted_hosts_save(const struct target *target, struct parcel *parcel);
bool counted_hosts_load(struct target *target, struct parcel_node *saved);
