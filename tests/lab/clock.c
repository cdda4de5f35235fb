/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded, it lets tests/lab/clock.py advance and stop the monotonic clock. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000

struct setting {
	_Atomic int64_t lead;
	_Atomic int64_t stops_at; /* by the real clock; 0 for never */
};

static struct setting *setting;
static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map_setting(void)
{
	const char *path = getenv("LAB_CLOCK");
	int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	void *mapping = mmap(NULL, sizeof(*setting), PROT_READ, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		abort();
	setting = mapping;
	close(fd);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (!real_clock_gettime)
		real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");

	int result = real_clock_gettime(clock, time);

	if (result < 0 || clock != CLOCK_MONOTONIC || !setting)
		return result;

	int64_t now = time->tv_sec * SECOND + time->tv_nsec, stops_at = setting->stops_at;

	if (stops_at && now > stops_at)
		now = stops_at;
	now += setting->lead;
	*time = (struct timespec){now / SECOND, now % SECOND};
	return 0;
}
