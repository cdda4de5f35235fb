/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/fuzz/support/played.h"

#include "nvme/support/clock.h"
#include "nvme/support/mailbox_thread.h"

#include <sys/syscall.h>
#include <unistd.h>

uint64_t played_now = SECOND;

static struct mailbox_thread *played;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC)
		return (int)syscall(SYS_clock_gettime, clock, time);
	*time = (struct timespec){(time_t)(played_now / SECOND), (long)(played_now % SECOND)};
	return 0;
}

int mailbox_thread_start(struct mailbox_thread *thread, const char *name)
{
	(void)name;
	if (thread->is_started)
		return 0;
	thread->is_started = true;
	played = thread;
	return mailbox_init(&thread->mailbox);
}

unsigned played_thread_run(void)
{
	return played ? mailbox_deliver(&played->mailbox) : 0;
}

void mailbox_thread_stop(struct mailbox_thread *thread)
{
	if (!thread->is_started)
		return;
	played_thread_run();
	mailbox_destroy(&thread->mailbox);
	thread->is_started = false;
	played = NULL;
}
