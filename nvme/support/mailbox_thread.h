/* SPDX-License-Identifier: BSD-3-Clause */
/* A thread that only handles what is posted to it: work that would hold up a loop. */
#pragma once

#include "nvme/support/mailbox.h"

#include <pthread.h>

/* Starts zeroed. One thread owns it, and makes both calls. */
struct mailbox_thread {
	bool is_started, must_stop;
	pthread_t thread;
	struct mailbox mailbox;
	struct message stop;
};

/* Does nothing if it runs already. Returns a negative errno, or 0: then post to `mailbox`. */
int mailbox_thread_start(struct mailbox_thread *thread, const char *name);

/* Waits for all that has been posted. Does nothing if it was never started. */
void mailbox_thread_stop(struct mailbox_thread *thread);
