/* SPDX-License-Identifier: BSD-3-Clause */
/* A Connect that waits for its queue id. For the control thread. */
#pragma once

struct target;
struct target_queue;
struct target_request;

/* Executes a Connect and completes it, now or later. */
void connect_start(struct target_request *request);

/* An I/O queue has given up its id. */
void connect_wait_note_free_id(const struct target_queue *queue);

void connect_wait_tick(struct target *target);
