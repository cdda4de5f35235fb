/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/mailbox_thread.h"

#include <poll.h>
#include <sys/eventfd.h>

static void *run(void *argument)
{
	struct mailbox_thread *thread = argument;
	struct pollfd wake = {.fd = thread->mailbox.wake_fd, .events = POLLIN};
	eventfd_t count;

	while (!thread->must_stop) {
		poll(&wake, 1, -1);
		eventfd_read(wake.fd, &count);
		mailbox_deliver(&thread->mailbox);
	}
	return NULL;
}

int mailbox_thread_start(struct mailbox_thread *thread, const char *name)
{
	if (thread->is_started)
		return 0;

	int result = mailbox_init(&thread->mailbox);

	if (result < 0)
		return result;
	result = -pthread_create(&thread->thread, NULL, run, thread);
	if (result < 0) {
		mailbox_destroy(&thread->mailbox);
		return result;
	}
	pthread_setname_np(thread->thread, name);
	thread->is_started = true;
	return 0;
}

static void obey_stop(struct message *message)
{
	container_of(message, struct mailbox_thread, stop)->must_stop = true;
}

void mailbox_thread_stop(struct mailbox_thread *thread)
{
	if (!thread->is_started)
		return;
	mailbox_post(&thread->mailbox, &thread->stop, obey_stop);
	pthread_join(thread->thread, NULL);
	mailbox_destroy(&thread->mailbox);
	thread->is_started = thread->must_stop = false;
}
