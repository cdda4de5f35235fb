/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into nvmfxd, this tells the kernel of only a few of the frames that zero-copy uses. */
#include <linux/if_xdp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ZERO_COPY_FRAME 4096
#define FRAMES_LEFT 8

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	struct xdp_umem_reg memory;

	if (level != SOL_XDP || name != XDP_UMEM_REG || size != sizeof(memory))
		return syscall(SYS_setsockopt, fd, level, name, value, size);
	memcpy(&memory, value, size);
	if (memory.chunk_size == ZERO_COPY_FRAME)
		memory.len = (size_t)FRAMES_LEFT * ZERO_COPY_FRAME;
	return syscall(SYS_setsockopt, fd, level, name, &memory, size);
}
