/* SPDX-License-Identifier: BSD-3-Clause */
/* Socket options whose value is an int. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

static inline bool set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

/* Returns 0 if it cannot be read. */
static inline int get_option(int fd, int level, int name)
{
	int value = 0;
	socklen_t size = sizeof(value);

	getsockopt(fd, level, name, &value, &size);
	return value;
}
