/* SPDX-License-Identifier: BSD-3-Clause */
/* In-band authentication of queues, as the rest of the target sees it. */
#pragma once

#include "nvme/support/mailbox_thread.h"
#include "nvme/target/host_keys.h"

/* One for the target, on the control thread. */
struct authenticator {
	struct keyring keyring;
	struct dhchap_algorithms allowed;
	struct list timed_sessions;
	struct mailbox_thread crypto_thread; /* started when first needed */
};

void authenticator_init(struct authenticator *authenticator);
void authenticator_destroy(struct authenticator *authenticator);
void authenticator_tick(struct authenticator *authenticator, uint64_t now);

/* Even a key that has been removed from the keyring makes it so: then nobody gets in. */
bool host_must_authenticate(const struct target_subsystem *subsystem, const char *host_nqn);

/*
 * From this Connect on, the queue owes an authentication. If it has no controller when it has paid,
 * the Connect runs again. Returns false if there is no memory.
 */
bool authentication_demand(const struct target_request *connect, uint32_t keep_alive_ms);

/* On the control thread: the queue is ending, and then, it has drained. */
void authentication_cancel(struct target_queue *queue);
void authentication_release(struct target_queue *queue);

static inline bool is_authentication_command(const struct nvme_sqe *sqe)
{
	return sqe->opcode == nvme_admin_fabrics && (sqe->fctype == nvme_fabrics_type_auth_send ||
						     sqe->fctype == nvme_fabrics_type_auth_receive);
}

/* On the queue's thread. They serve any command of a queue that owes an authentication, too. */
nvme_status_t authentication_prepare(const struct target_request *request);
void authentication_execute(struct target_request *request);
