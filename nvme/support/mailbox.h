/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How threads talk. Any thread posts; one thread delivers, in the order posted. Messages live in
 * their senders' objects, so posting takes no lock, allocates nothing and cannot fail.
 */
#pragma once

#include "nvmfx/util.h"

#include <stdatomic.h>

/* Must not be posted again until `handle` has been called. The handler may free or repost it. */
struct message {
	struct message *next;
	void (*handle)(struct message *message);
};

struct mailbox {
	_Atomic(struct message *) newest;
	int wake_fd; /* an eventfd, signalled when the mailbox stops being empty */
};

int mailbox_init(struct mailbox *mailbox);
void mailbox_destroy(struct mailbox *mailbox);
void mailbox_post(struct mailbox *mailbox, struct message *message,
		  void (*handle)(struct message *message));

/* Runs the handlers of all that has been posted and returns how many there were. */
unsigned mailbox_deliver(struct mailbox *mailbox);
