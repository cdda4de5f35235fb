/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/mailbox.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

int mailbox_init(struct mailbox *mailbox)
{
	atomic_init(&mailbox->newest, NULL);
	mailbox->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return mailbox->wake_fd < 0 ? -errno : 0;
}

void mailbox_destroy(struct mailbox *mailbox)
{
	close(mailbox->wake_fd);
}

void mailbox_post(struct mailbox *mailbox, struct message *message,
		  void (*handle)(struct message *message))
{
	struct message *older = atomic_load_explicit(&mailbox->newest, memory_order_relaxed);

	message->handle = handle;
	do {
		message->next = older;
		/* Release: the sender's writes come before the handler's reads. */
	} while (!atomic_compare_exchange_weak_explicit(
		&mailbox->newest, &older, message, memory_order_release, memory_order_relaxed));
	if (!older)
		eventfd_write(mailbox->wake_fd, 1);
}

unsigned mailbox_deliver(struct mailbox *mailbox)
{
	struct message *oldest = NULL;
	unsigned count = 0;

	if (!atomic_load_explicit(&mailbox->newest, memory_order_relaxed))
		return 0;

	struct message *message =
		atomic_exchange_explicit(&mailbox->newest, NULL, memory_order_acquire);

	while (message) {
		struct message *older = message->next;

		message->next = oldest;
		oldest = message;
		message = older;
	}
	for (; oldest; count++) {
		message = oldest;
		oldest = message->next;
		message->handle(message);
	}
	return count;
}
