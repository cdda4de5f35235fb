/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The process that a shell, a container or systemd waits for. It keeps the privileges that the
 * daemon gives up, so that it can start a successor. It passes signals down, and the exit status
 * and sd_notify()'s messages up. It alone decides which daemon is the current one, so two never
 * are. It trusts no daemon: they can ask only for what link.h lists.
 */
#pragma once

#include "nvme/support/error.h"

/* Before the arguments are parsed, which reorders them. */
void parent_note_arguments(int argc, char **argv);

/*
 * Forks. The child is the daemon: it gets its end of the link, or a negative errno if there is no
 * child. The parent never returns. Call it while there is one thread.
 */
int parent_start(struct error *error);

/* In a successor, for the link that it was started with. */
int parent_join(int link, struct error *error);
