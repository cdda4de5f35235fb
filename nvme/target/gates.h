/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "nvme/target/internal.h"

/*
 * What takes a namespace's reads and writes off the plain path. A feature sets its flag only while
 * it is in use there, so a plain namespace pays one load for all of them.
 */
enum namespace_flag {
	/* These may refuse a command. */
	NS_WRITE_PROTECTED = 1 << 0,
	NS_RESERVED = 1 << 1,
	NS_HAD_PREEMPT_ABORT = 1 << 2,

	/* These may make it wait. */
	NS_RANGE_LOCKED = 1 << 3,
	NS_RATE_LIMITED = 1 << 4,
};

static inline unsigned namespace_flags(const struct target_namespace *namespace)
{
	/* Acquire: the state behind a flag was published before the flag was set. */
	return atomic_load_explicit(&namespace_state(namespace)->flags, memory_order_acquire);
}

/* On any thread. A command that has started already is unaffected: see ordering/write_drain.h. */
static inline void namespace_set_flag(struct namespace_state *state, enum namespace_flag flag,
				      bool is_set)
{
	if (is_set)
		atomic_fetch_or(&state->flags, flag);
	else
		atomic_fetch_and(&state->flags, ~(unsigned)flag);
}
