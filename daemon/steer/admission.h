/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps connections within what the descriptor limit allows, on the control thread. A lifted flow
 * counts too, since it needs a descriptor to be handed back.
 *
 * I/O queues are refused first and admin queues next, so that there is always room to accept a
 * connection and answer its Connect. Connections that have not finished Connect may use all the
 * free room, and the oldest is closed when there is none.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvme/target/queue.h"

struct flow;

struct admission {
	struct target_admission for_target;
	struct list connecting, connecting_rdma;    /* over TCP and over RDMA, oldest first */
	unsigned connecting_count, connected_count; /* over both */
	unsigned connecting_rdma_count;
	bool has_logged_full, has_logged_refusal[2]; /* of an admin queue, of an I/O queue */
};

void admission_init(struct admission *admission);

/* Returns how many waiting connections may be accepted now. It may close one to make room. */
unsigned admission_make_room(struct admission *admission, uint64_t now);

/* The same for one RDMA connection, which has no backlog to wait in. */
int admission_make_room_for_rdma(struct admission *admission, uint64_t now, struct error *error);

void admission_add(struct admission *admission, struct flow *flow, uint64_t now);
void admission_note_connected(struct admission *admission, struct flow *flow);
void admission_remove(struct admission *admission, struct flow *flow);
