/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A successor starts with all of the parent's privileges, so neither the daemon nor a client of its
 * control socket may choose one. The caller writes the program's path into a memfd of the parent's,
 * which it opens through /proc. Linux allows that only to a process that has the parent's user and
 * all of its capabilities, or CAP_SYS_PTRACE: to one that has nothing to gain.
 *
 * A permit is good for one successor, and only while its writer holds a lock on it.
 */
#pragma once

#include "nvme/support/error.h"

#include <limits.h>
#include <sys/types.h>

/* In the parent, where no daemon inherits it. Returns a descriptor, or -1. */
int permit_create(void);

/* In the parent. An empty `program` stands for the one that was started. */
int permit_take(int permit, char program[PATH_MAX], struct error *error);

/* In the caller. `program` may be NULL. Returns a descriptor to keep open, or a negative errno. */
int permit_grant(pid_t parent, const char *program, struct error *error);
