/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Carries a connection to a successor. All of this is for the control thread, while the connection
 * is parked, or is on that thread and at rest.
 *
 * Each command that it has then has had no effect yet: it waits for its data, a buffer, a rate
 * limit, a hold, its other half or an event. The successor gets it under the same transfer tag,
 * with its data on the heap, and starts it as if that had just arrived. So loading needs nothing
 * of a worker's, and nothing can fail or be refused once the upgrade is committed.
 */
#pragma once

#include "daemon/transport/tcp/connection.h"
#include "nvme/parcel/parcel.h"

/* False for one that is half way through something that no successor can finish. */
bool nvme_tcp_connection_can_be_saved(const struct nvme_tcp_connection *connection);

/* For one on the control thread: whether it takes no further PDU. It may be repeated. */
void nvme_tcp_connection_hold_input(struct nvme_tcp_connection *connection, bool is_held);

void nvme_tcp_connection_save(struct nvme_tcp_connection *connection, struct parcel *parcel);

/*
 * In place of nvme_tcp_connection_open(). It touches no socket, and leaves the connection parked.
 * An I/O queue comes after its admin queue. After a failure the process must end without cleaning
 * up.
 */
int nvme_tcp_connection_load(struct nvme_tcp_connection *connection, struct target *target,
			     struct parcel_node *saved, struct error *error);
