/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reports a connection's commands to its worker's observers.
 *
 * A request is free once its answer is queued, but the network may hold that answer up. So its
 * record waits here for the host's acknowledgment. Time counts against the network while the answer
 * is unsent, and, if TCP retransmits, while it is unacknowledged. The plain wait for an ACK does
 * not count, since an idle host delays that by 40 ms.
 *
 * A socket does not announce these steps, so a timer looks for them, on both paths.
 */
#pragma once

#include "daemon/transport/tcp/request.h"

/* Call these if worker_has_observers(), before the request is freed. */
void nvme_tcp_observe_answer(struct nvme_tcp_connection *connection,
			     const struct nvme_tcp_request *request);
void nvme_tcp_observe_drop(struct nvme_tcp_connection *connection,
			   const struct nvme_tcp_request *request);

void nvme_tcp_observe_in_progress(struct buffer_queue *buffers, struct command_observer *observer);

/* Around a move to another worker. */
void nvme_tcp_observe_leave(struct nvme_tcp_connection *connection);
void nvme_tcp_observe_join(struct nvme_tcp_connection *connection);

/* Reports the records that still wait as answered, since a successor will send their answers. */
void nvme_tcp_observe_park(struct nvme_tcp_connection *connection);

/* Reports the records that still wait. Call it before the stream is closed. */
void nvme_tcp_observe_end(struct nvme_tcp_connection *connection);
