/* SPDX-License-Identifier: BSD-3-Clause */
/* Carries a worker's counters and its slow-command log to a successor. */
#pragma once

#include "daemon/worker/worker.h"
#include "nvme/parcel/parcel.h"

/* On the control thread, while the worker has no connection that runs a command. */
void worker_save(const struct worker *worker, struct parcel *parcel);

/* On the worker. Without memory for it, the slow-command log is lost. */
void worker_load(struct worker *worker, struct parcel_node *saved);
