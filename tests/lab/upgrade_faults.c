/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded, it lets tests/lab/upgrade.py signal a process at a step of an upgrade. A step is a
 * sendmsg() or recvmsg() on a Unix socket that has moved something.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

struct setting {
	_Atomic int64_t steps_left;
	_Atomic int64_t
		victim; /* a pid, or 0 for any that has started since `generation` was set */
	_Atomic int64_t generation;
	_Atomic int64_t signal;
};

static struct setting *setting;
static int64_t own_generation;

__attribute__((constructor)) static void map_setting(void)
{
	const char *path = getenv("LAB_UPGRADE_FAULT");
	int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
	void *mapping = mmap(NULL, sizeof(*setting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		abort();
	setting = mapping;
	own_generation = setting->generation;
	close(fd);
}

static ssize_t count_step(int fd, ssize_t moved)
{
	int domain = 0;
	socklen_t size = sizeof(domain);

	if (moved <= 0 || setting->steps_left <= 0 ||
	    (setting->victim ? setting->victim != getpid() : setting->generation != own_generation))
		return moved;
	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
	if (domain == AF_UNIX && --setting->steps_left == 0)
		kill(getpid(), (int)setting->signal);
	return moved;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	static __typeof__(sendmsg) *_Atomic real;

	if (!real)
		real = (__typeof__(sendmsg) *)dlsym(RTLD_NEXT, "sendmsg");
	return count_step(fd, real(fd, message, flags));
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	static __typeof__(recvmsg) *_Atomic real;

	if (!real)
		real = (__typeof__(recvmsg) *)dlsym(RTLD_NEXT, "recvmsg");
	return count_step(fd, real(fd, message, flags));
}
