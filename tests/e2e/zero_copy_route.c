/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into nvmfxd, this makes a veth pass for a route on which MSG_ZEROCOPY saves the copy.
 * The kernel does keep the daemon's pages until it delivers them; only its report is changed.
 *
 *   COPIES         the report is left as it is.
 *   HOLDS_WHILE    while this file exists, an aborted connection's pages seem to be in a NIC.
 *   REFUSES_WHILE  while this file exists, no more memory may be locked.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h> /* needs <time.h> */

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */

static bool file_exists(const char *variable)
{
	return access(getenv(variable) ?: "", F_OK) == 0;
}

static bool is_connected(int fd)
{
	struct sockaddr_storage peer;

	return syscall(SYS_getpeername, fd, &peer, &(socklen_t){sizeof(peer)}) == 0;
}

/* libnl's. Hardware has no type. */
char *rtnl_link_get_type(void *link);
char *rtnl_link_get_type(void *link)
{
	char *type =
		((__typeof__(&rtnl_link_get_type))dlsym(RTLD_NEXT, "rtnl_link_get_type"))(link);

	return type && !strcmp(type, "veth") ? NULL : type;
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	if (flags & MSG_ERRQUEUE && file_exists("HOLDS_WHILE") && !is_connected(fd)) {
		errno = EAGAIN;
		return -1;
	}

	ssize_t result = syscall(SYS_recvmsg, fd, message, flags);
	struct cmsghdr *report =
		result >= 0 && flags & MSG_ERRQUEUE ? CMSG_FIRSTHDR(message) : NULL;

	if (report && !getenv("COPIES"))
		((struct sock_extended_err *)CMSG_DATA(report))->ee_code = 0;
	return result;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (flags & MSG_ZEROCOPY && file_exists("REFUSES_WHILE")) {
		errno = ENOBUFS;
		return -1;
	}
	return syscall(SYS_sendmsg, fd, message, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
