/* SPDX-License-Identifier: BSD-3-Clause */
/* What can be told of another process. A pid of 0 is one that cannot be seen from here. */
#pragma once

#include "nvmfx/util.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* For a Unix socket: the process that last called listen() before it was connected. */
static inline pid_t process_of_peer(int socket)
{
	struct ucred peer = {0};
	socklen_t size = sizeof(peer);

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.pid;
}

/* The number after a `label` in /proc/PID/status, or 0. */
static inline uint64_t process_status_number(pid_t pid, const char *label, int base)
{
	char line[256];
	uint64_t number = 0;

	snprintf(line, sizeof(line), "/proc/%d/status", pid);

	FILE *status = fopen(line, "re");

	if (!status)
		return 0;
	while (fgets(line, sizeof(line), status))
		if (strncmp(line, label, strlen(label)) == 0)
			number = strtoull(line + strlen(label), NULL, base);
	fclose(status);
	return number;
}

static inline pid_t process_parent(pid_t pid)
{
	return (pid_t)process_status_number(pid, "PPid:", 10);
}

static inline bool process_is_being_killed(pid_t pid)
{
	return process_status_number(pid, "ShdPnd:", 16) >> (SIGKILL - 1) & 1;
}
