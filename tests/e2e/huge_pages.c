/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded: huge pages can always be mapped, but touching one beyond the first $HUGE_PAGE_LIMIT
 * bytes of a mapping raises SIGBUS, as under a cgroup's limit. A short file has that effect.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	if (!(flags & MAP_HUGETLB))
		return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);

	int file = memfd_create("huge-pages", MFD_CLOEXEC);

	if (ftruncate(file, strtol(getenv("HUGE_PAGE_LIMIT") ?: "0", NULL, 10)) < 0)
		abort();

	void *memory = (void *)syscall(SYS_mmap, NULL, size, protection, MAP_SHARED, file, 0L);

	close(file);
	return memory;
}
