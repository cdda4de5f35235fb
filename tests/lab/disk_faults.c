/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into the daemon: counts the steps by which it changes files in its state directory,
 * and kills it at one of them or holds or fails its syncs. The test shares the file $DISK_FAULTS.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NEXT(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))

static volatile struct {
	uint32_t steps, syncs, unsynced_writes;
	uint32_t fatal_step; /* 0: none */
	uint32_t syncs_fail, syncs_wait;
	char only[16]; /* if not empty, other paths than those that hold this are left alone */
} * shared;

__attribute__((constructor)) static void share(void)
{
	int fd = open(getenv("DISK_FAULTS") ?: "", O_RDWR | O_CLOEXEC);

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (shared == MAP_FAILED)
		abort();
	close(fd);
}

static bool take_step(int fd)
{
	char link[64], path[4096] = "";

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (readlink(link, path, sizeof(path) - 1) < 0 ||
	    !strstr(path, *shared->only ? (const char *)shared->only : "/state"))
		return false;
	if (++shared->steps == shared->fatal_step)
		kill(getpid(), SIGKILL);
	return true;
}

static int sync_with(int (*next)(int), int fd)
{
	if (!take_step(fd))
		return next(fd);
	while (shared->syncs_wait)
		usleep(1000);
	if (shared->syncs_fail) {
		errno = EIO;
		return -1;
	}
	shared->syncs++;
	shared->unsynced_writes = 0;
	return next(fd);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int fsync(int fd)
{
	return sync_with(NEXT(fsync), fd);
}

int fdatasync(int fd)
{
	return sync_with(NEXT(fdatasync), fd);
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset)
{
	shared->unsynced_writes += take_step(fd);
	return NEXT(pwrite64)(fd, bytes, count, offset);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
