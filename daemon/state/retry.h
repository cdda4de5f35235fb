/* SPDX-License-Identifier: BSD-3-Clause */
/* Tries what is pending again, on a timer or on request. */
#pragma once

#include "daemon/state/pending.h"

void retry_init(struct state *state);

/* Retrying goes on between these two. */
void retry_start(struct state *state);
void retry_stop(struct state *state);

/* Tries to open it now. Only one caller at a time may wait for the same entry. */
void retry_now(struct pending *pending, pending_done_t *done, void *context);

/*
 * Returns how many attempts are using the open controller `name`, and calls `wake` as each ends.
 * Its devices must stay open until then. `state` may be NULL.
 */
unsigned retry_await_controller(struct state *state, const char *name, retry_wake_t *wake,
				void *context);
