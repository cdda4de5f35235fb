/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into nvmfxd, this plays a driver with zero-copy: it logs each AF_XDP bind, and grants
 * XDP_ZEROCOPY by binding in copy mode. ZERO_COPY_ANSWERS lists an errno, or 0, for each request
 * for zero-copy in turn; later ones are granted.
 */
#include <errno.h>
#include <linux/if_xdp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int next_answer(void)
{
	static char *answers;

	if (!answers)
		answers = getenv("ZERO_COPY_ANSWERS");
	return answers ? (int)strtol(answers, &answers, 10) : 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int bind(int fd, __CONST_SOCKADDR_ARG any, socklen_t size)
{
	const struct sockaddr_xdp *asked = (const struct sockaddr_xdp *)any.__sockaddr__;

	/* Interface 0 is a probe, and a sharing socket inherits the mode of its queue's first. */
	if (any.__sockaddr__->sa_family != AF_XDP || !asked->sxdp_ifindex ||
	    asked->sxdp_flags & XDP_SHARED_UMEM)
		return syscall(SYS_bind, fd, asked, size);

	struct sockaddr_xdp granted = *asked;

	fprintf(stderr, "bind queue %u flags %u\n", asked->sxdp_queue_id, asked->sxdp_flags);
	if (asked->sxdp_flags & XDP_ZEROCOPY) {
		errno = next_answer();
		if (errno)
			return -1;
		granted.sxdp_flags ^= XDP_ZEROCOPY | XDP_COPY;
	}
	return syscall(SYS_bind, fd, &granted, size);
}
