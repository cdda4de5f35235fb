/* SPDX-License-Identifier: BSD-3-Clause */
/* Holds commands back to their device's limits. */
#pragma once

#include "nvme/target/core/wait.h"

struct namespace_state;
struct target_queue;
struct target_request;

/* On the control thread: takes over the limits of the namespace's device. */
void rate_limit_apply(struct namespace_state *state);

/*
 * For a checked request with `is_rate_limited`, which is cleared once it may start. Returns whether
 * it now waits for `resume`.
 */
bool rate_limit_blocks(struct target_request *request, request_resume_t *resume);

/* The same for one that has only been prepared. See target_request_defer(). */
bool rate_limit_defer(struct target_request *request, request_resume_t *resume);

/* Resumes the queue's requests whose time has come. The caller holds a reference to the queue. */
void rate_limit_review(struct target_queue *queue);

/* Whether the request waits, and so has a `rate_slot`. */
bool rate_limit_holds(const struct target_request *request);

/* Frees the time in its slot, if any is reserved. */
void rate_limit_give_back(const struct target_request *request);
