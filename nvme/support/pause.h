/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps a timer from blaming a peer for our own pause: SIGSTOP, a frozen cgroup or virtual machine,
 * or a thread that got no CPU. What the peer sent meanwhile is unread, or was lost and will be sent
 * again.
 *
 * A periodic check that comes late shows a pause. Deadlines are compared with `heard_until`, which
 * then stands still for as long again, since TCP's backoff is about as long as the outage. That
 * grace is counted in checks, so a second pause cannot use it up, and pauses without end only delay
 * a timeout.
 */
#pragma once

#include "nvme/support/clock.h"
#include "nvmfx/util.h"

#define PAUSE_MAX_GRACE (3 * SECOND)

struct pause_watch {
	uint64_t heard_until; /* what peers sent before this time has had its chance to be read */
	uint64_t checked_at, resumed_at;
	uint64_t next_grace; /* for the pauses since `resumed_at` */
	unsigned checks_left;
};

/* Call it when the periodic checks start, or start again. */
static inline void pause_watch_start(struct pause_watch *watch, uint64_t now)
{
	*watch = (struct pause_watch){.heard_until = now, .checked_at = now};
}

/* Call it every `period`. */
static inline void pause_watch_check(struct pause_watch *watch, uint64_t now, uint64_t period)
{
	uint64_t gap = now - watch->checked_at;

	watch->checked_at = now;
	if (gap > 2 * period)
		watch->next_grace = MIN(watch->next_grace + gap, PAUSE_MAX_GRACE);
	if (watch->checks_left) {
		if (--watch->checks_left)
			return;
		watch->heard_until = watch->resumed_at;
	}
	if (!watch->next_grace) {
		watch->heard_until = now;
		return;
	}
	watch->checks_left = howmany(watch->next_grace, period);
	watch->next_grace = 0;
	watch->resumed_at = now;
}
