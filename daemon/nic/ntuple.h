/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Steers flows to receive queues with the NIC's ntuple filters, as aRFS does. It is only ever an
 * optimisation: a flow is served correctly on whatever queue it arrives.
 */
#pragma once

#include "nvmfx/flow_key.h"

#include <stdbool.h>

struct ntuple_table;

/*
 * Returns NULL if the device's ntuple filters are off, unless `even_if_off`. Removes the rules that
 * a dead daemon left, and touches no other. Calls are for one thread at a time, and accept NULL.
 */
struct ntuple_table *ntuple_open(const char *interface, bool even_if_off);

/* The same, with the record of our rules under `root`/run/ instead of /run/. */
struct ntuple_table *ntuple_open_under(const char *root, const char *interface, bool even_if_off);

/* Removes our rules. */
void ntuple_close(struct ntuple_table *table);

/* Tests the driver with a dummy rule of each family. Returns 0, or the driver's error. */
int ntuple_probe(struct ntuple_table *table, unsigned queue);

/* Adds or changes the flow's rule. Returns 0, or a negative errno if the flow is not steered. */
int ntuple_steer(struct ntuple_table *table, const struct flow_key *key, unsigned queue);

/* Removes the flow's rule, if it has one. */
void ntuple_forget(struct ntuple_table *table, const struct flow_key *key);

/* Repeats what a busy driver refused. Call it a few times a second; it is free when idle. */
void ntuple_retry(struct ntuple_table *table);
