/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Brings all connections to rest for an upgrade, in steps that keep hosts waiting for as short a
 * time as they can:
 *
 *   1. Lifted flows are handed back. Those that no successor can take, such as RDMA's, are closed.
 *      Hosts are still served.
 *   2. Each I/O queue stops taking commands, and is parked once its backends have finished.
 *      Admin queues still answer, so a slow backend costs no host its Keep Alive.
 *   3. The control thread's connections stop taking commands, and finish those that they have.
 *
 * Nothing then changes for as long as the control loop does not run.
 */
#pragma once

#include "daemon/steer/flows.h"

/* Runs the control loop until all is at rest. Call it again if the loop has run since. */
int flows_pause(struct flows *flows, uint64_t deadline, struct error *error);

/* Whether that has succeeded. No worker may then get a queue: the devices count on having no I/O.
 */
bool flows_are_paused(const struct flows *flows);

/* Undoes flows_pause(), also after a failure. In a successor, it starts the flows that were loaded.
 */
void flows_resume(struct flows *flows);

/* Lifts the flows that the pause handed back, where they still belong on the fast path. */
void flows_lift_again(struct flows *flows);

/* For tcp_flow.c. It may free the flow. */
void flow_note_park_op_done(struct flow *flow);
