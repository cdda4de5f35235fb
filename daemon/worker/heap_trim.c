/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/heap_trim.h"

#include <malloc.h>

#define TRIM_DELAY SECOND

static void trim(struct loop_timer *timer)
{
	(void)timer;
	malloc_trim(0);
}

void heap_trim_init(struct loop_timer *timer)
{
	loop_timer_init(timer, trim);
}

void heap_trim_soon(struct loop *loop, struct loop_timer *timer)
{
	if (timer->deadline == NEVER)
		loop_timer_set(loop, timer, loop->now + TRIM_DELAY);
}
