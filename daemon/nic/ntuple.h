/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Steers flows to receive queues with the NIC's ntuple filters, as aRFS does. It is only ever an
 * optimisation: a flow is served correctly on whatever queue it arrives.
 */
#pragma once

#include "nvmfx/flow_key.h"

struct ntuple_table;

/*
 * Returns NULL if the interface has no filters to offer. Removes the rules that a dead daemon
 * left, and touches no other. All calls are for the control thread, and accept a NULL table.
 */
struct ntuple_table *ntuple_open(const char *interface);

/* The same, with the record of our rules under `root`/run/ instead of /run/. */
struct ntuple_table *ntuple_open_under(const char *root, const char *interface);

/* Removes our rules. */
void ntuple_close(struct ntuple_table *table);

/* Adds or changes the flow's rule. Returns 0, or a negative errno if the flow is not steered. */
int ntuple_steer(struct ntuple_table *table, const struct flow_key *key, unsigned queue);

/* Removes the flow's rule, if it has one. */
void ntuple_forget(struct ntuple_table *table, const struct flow_key *key);

/* Repeats what a busy driver refused. Call it a few times a second; it is free when idle. */
void ntuple_retry(struct ntuple_table *table);
