/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/notify.h"

#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SEND_TIMEOUT_SECONDS 5

void notify_service_manager(const char *state)
{
	const struct timeval timeout = {.tv_sec = SEND_TIMEOUT_SECONDS};
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *path = getenv("NOTIFY_SOCKET");

	if (!path || !path[0])
		return;

	size_t length = strnlen(path, sizeof(address.sun_path));
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	memcpy(address.sun_path, path, length);
	if (path[0] == '@') /* an abstract name */
		address.sun_path[0] = '\0';
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
	    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
		   offsetof(struct sockaddr_un, sun_path) + length) < 0)
		log_warning("NOTIFY_SOCKET %s: cannot send %s: %s", path, state, strerror(errno));
	if (fd >= 0)
		close(fd);
}
