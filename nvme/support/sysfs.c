/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_PATH(path, format)                                                                  \
	do {                                                                                       \
		va_list arguments;                                                                 \
		va_start(arguments, format);                                                       \
		vsnprintf(path, sizeof(path), format, arguments);                                  \
		va_end(arguments);                                                                 \
	} while (0)

int sysfs_read(char *text, size_t size, const char *path_format, ...)
{
	char path[PATH_MAX];

	FORMAT_PATH(path, path_format);
	text[0] = '\0';

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -errno;

	ssize_t length = read(fd, text, size - 1);
	int result = length < 0 ? -errno : 0;

	close(fd);
	text[MAX(length, 0)] = '\0';
	text[strcspn(text, "\n")] = '\0';
	return result;
}

int sysfs_write(const char *text, const char *path_format, ...)
{
	char path[PATH_MAX];

	FORMAT_PATH(path, path_format);

	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return -errno;

	int result = write(fd, text, strlen(text)) < 0 ? -errno : 0;

	close(fd);
	return result;
}

int sysfs_link_name(char *name, size_t size, const char *path_format, ...)
{
	char path[PATH_MAX], target[PATH_MAX];

	FORMAT_PATH(path, path_format);
	name[0] = '\0';

	ssize_t length = readlink(path, target, sizeof(target) - 1);

	if (length < 0)
		return -errno;
	target[length] = '\0';
	snprintf(name, size, "%s", basename(target));
	return 0;
}
