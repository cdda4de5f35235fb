/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whoever uses these gets them in place of the real monotonic clock and the real mailbox thread, so
 * that the input alone decides what happens when.
 */
#pragma once

#include <stdint.h>

extern uint64_t played_now;

/* Does the work that has been posted to the mailbox thread, and returns how much. */
unsigned played_thread_run(void);
