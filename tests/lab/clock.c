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
#define NEXT_READING (-1)

struct setting {
	_Atomic int64_t lead;
	_Atomic int64_t stops_at; /* by the real clock; or 0 for never, or NEXT_READING */
};

static struct setting *setting;
static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map_setting(void)
{
	const char *path = getenv("LAB_CLOCK");
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	void *mapping = mmap(NULL, sizeof(*setting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		abort();
	setting = mapping;
	close(fd);
}

static int64_t real_now(void)
{
	struct timespec time;

	real_clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (!real_clock_gettime)
		real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
	if (clock != CLOCK_MONOTONIC || !setting)
		return real_clock_gettime(clock, time);

	int64_t now = real_now(), stops_at;

	/* The stop is read after the request was seen, so no thread has been given a later time. */
	while ((stops_at = setting->stops_at) == NEXT_READING)
		atomic_compare_exchange_strong(&setting->stops_at, &stops_at, real_now());
	now = (stops_at ?: now) + setting->lead;
	*time = (struct timespec){now / SECOND, now % SECOND};
	return 0;
}
