/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into tlshd 1.4, which gives up unless it can set an option that the guest lacks. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TLS_TX_MAX_PAYLOAD_LEN 5

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	if (level == SOL_TLS && name == TLS_TX_MAX_PAYLOAD_LEN)
		return 0;
	return syscall(SYS_setsockopt, fd, level, name, value, size);
}
