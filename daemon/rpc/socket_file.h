/* SPDX-License-Identifier: BSD-3-Clause */
/* The listening Unix socket and its place in the file system. */
#pragma once

#include "nvme/support/error.h"

#include <sys/types.h>
#include <sys/un.h>

struct socket_file {
	int fd; /* non-blocking */
	struct sockaddr_un address;
	char directory[sizeof(struct sockaddr_un)];
	bool made_directory;
	dev_t device;
	ino_t inode;
};

/*
 * Listens at `path`, or at this user's default if that is NULL, with mode 0600. It replaces a
 * socket on which nobody listens, and nothing else. It makes the last directory if it is missing.
 */
int socket_file_open(struct socket_file *file, const char *path, struct error *error);

/* Removes what socket_file_open() made, unless something else has taken its place. */
void socket_file_close(struct socket_file *file);
