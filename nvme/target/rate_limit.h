/* SPDX-License-Identifier: BSD-3-Clause */
/* Holds commands back to their device's limits. */
#pragma once

#include "nvme/target/gates.h"

/* On the control thread: takes over the limits of the namespace's device. */
void rate_limit_apply(struct namespace_state *state);

/*
 * For a checked request with `is_rate_limited`, which is cleared when it has had its turn. If that
 * is not now, the request is parked with `resume`.
 */
bool rate_limit_holds(struct target_request *request, request_resume_t *resume);

/* Gives up a parked request's place. */
void rate_limit_withdraw(struct target_request *request);
