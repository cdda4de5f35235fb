/* SPDX-License-Identifier: BSD-3-Clause */
/* Creates and ends controllers. For the control thread. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct target_controller;
struct target_queue;
struct target_subsystem;

/* Returns NULL when there is no free id or no memory. */
struct target_controller *controller_create(struct target_subsystem *subsystem,
					    struct target_queue *admin_queue,
					    const struct nvmf_connect_data *data,
					    uint32_t keep_alive_ms);

/* The part of creating one that an upgrade shares: it has its id, and no other state yet. */
struct target_controller *controller_make(struct target_subsystem *subsystem,
					  struct target_queue *admin_queue, const char *host_nqn,
					  uint16_t cntlid);

/* These free the queue ids, and have the transport disconnect. */
void controller_end_io_queue(struct target_queue *queue);
void controller_end_io_queues(struct target_controller *controller);

/* For a controller whose admin queue has gone. */
void controller_end(struct target_controller *controller);

/* Ends a controller from the target's side, admin queue and all. */
void controller_disconnect(struct target_controller *controller);

/* Frees the controller with its last queue. */
void controller_release_queue(struct target_controller *controller, struct target_queue *queue);
