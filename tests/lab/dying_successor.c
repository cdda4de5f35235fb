/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into a successor, this kills it just before its Nth send on a Unix socket, where N is
 * $DIES_AT_SEND, provided that the file $DIES_WHILE exists. Each step of its side of an upgrade
 * ends with such sends.
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	static atomic_long count;
	const char *fatal = getenv("DIES_AT_SEND");
	int family = 0;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof(family)});
	if (fatal && family == AF_UNIX && ++count == strtol(fatal, NULL, 10) &&
	    access(getenv("DIES_WHILE") ?: "", F_OK) == 0)
		raise(SIGKILL);
	return syscall(SYS_sendmsg, fd, message, flags);
}
