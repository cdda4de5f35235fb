/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Gives freed memory back to the system. free() gives back only the top of the heap, which any
 * later allocation pins. For the control thread, since a trim can take milliseconds.
 */
#pragma once

#include "daemon/worker/loop.h"

/* Cancel the timer before its owner goes. */
void heap_trim_init(struct loop_timer *timer);

/* Call after freeing much. One trim serves all the calls of a second. */
void heap_trim_soon(struct loop *loop, struct loop_timer *timer);
