/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs the part of a call that may block on a thread of its own. */
#pragma once

#include "daemon/rpc/call.h"

#include <pthread.h>

struct rpc_background {
	struct rpc_call *call;
	void (*work)(void *state);			    /* on the thread */
	void (*finish)(struct rpc_call *call, void *state); /* then on the control thread */
	struct mailbox *mailbox;
	pthread_t thread;
	struct message work_done;
};

/*
 * `background` is part of the call's state. If the service may block, or no thread can be started,
 * both functions run before this returns.
 */
void rpc_run_in_background(struct rpc_call *call, struct rpc_background *background,
			   void (*work)(void *state),
			   void (*finish)(struct rpc_call *call, void *state));
