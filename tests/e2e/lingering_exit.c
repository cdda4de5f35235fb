/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded, this makes _exit() wait while the file $LINGERS_WHILE exists, as the exit of an old
 * daemon with large RAM disks would.
 */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

void _exit(int status)
{
	while (access(getenv("LINGERS_WHILE") ?: "", F_OK) == 0)
		usleep(10000);
	for (;;)
		syscall(SYS_exit_group, status);
}
