/* SPDX-License-Identifier: BSD-3-Clause */
/* In-band authentication of queues, as the rest of the target sees it. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct authenticator;
struct parcel;
struct parcel_node;
struct target_queue;
struct target_request;

void authenticator_init(struct authenticator *authenticator);
void authenticator_destroy(struct authenticator *authenticator);
void authenticator_tick(struct authenticator *authenticator, uint64_t now);

/*
 * From this Connect on, the queue must authenticate. If it has no controller when it has done so,
 * the Connect runs again. Returns false if there is no memory.
 */
bool authentication_require(const struct target_request *connect, uint32_t keep_alive_ms);

/* On the control thread: the first when the queue is ending, the second when it has drained. */
void authentication_cancel(struct target_queue *queue);
void authentication_release(struct target_queue *queue);

/* On the queue's thread. Preparing refuses all else on a queue that must authenticate. */
nvme_status_t authentication_prepare(const struct target_request *request);
void authentication_execute(struct target_request *request);

/* In SPDK's words. */
struct authentication_summary {
	const char *state, *digest, *group;
};

/* Returns false if the queue has had nothing to do with authentication. */
bool target_queue_describe_authentication(const struct target_queue *queue,
					  struct authentication_summary *summary);

/* For an upgrade, of a queue that is ready and at rest. Loading fails for lack of memory. */
void authentication_save(const struct target_queue *queue, struct parcel *parcel);
bool authentication_load(struct target_queue *queue, struct parcel_node *saved);
