/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes buffers back from hosts that have stalled. Internal; buffers.h has the design. */
#pragma once

#include "daemon/worker/worker.h"

void buffer_stalls_init(struct worker *worker);

/* Somebody waits. Checks for stalls from now on, until nobody does. */
void buffer_stalls_watch(struct worker *worker);
