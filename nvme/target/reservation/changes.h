/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes a namespace's reservations. For the control thread. */
#pragma once

#include "nvme/target/core/wait.h"
#include "nvme/target/reservation/table.h"

struct namespace_state;
struct target_request;

extern const struct wait_reason reservation_change_wait;

/*
 * For a request in that wait. An action without an opcode only sets the persistence. `done` runs
 * once, perhaps within the call.
 */
void reservation_change_start(struct target_request *request, struct namespace_state *state,
			      struct reservation_action action, request_resume_t *done);

/* The table that a change is storing, and has yet to publish, or NULL. */
struct reservation_table *reservations_table_being_stored(const struct namespace_state *state);

/* For a namespace that is being removed: runs `next` once no change is under way, perhaps now. */
void reservations_when_idle(struct namespace_state *state,
			    void (*next)(struct namespace_state *state));
