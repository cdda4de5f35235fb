/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending a parcel to another process, on a Unix stream socket. */
#pragma once

#include "nvme/parcel/parcel.h"

/* Its outermost fields. Nothing may be written while this, or any node within it, is in use. */
struct parcel_node parcel_root(struct parcel *parcel);

/* Touches the memory for `size` bytes now, so that filling it later takes no page faults. */
void parcel_reserve(struct parcel *parcel, size_t size);

/*
 * These block until `deadline` at most. They fail with -ETIMEDOUT then, and with -EPIPE if the peer
 * has gone. The second fills an empty parcel.
 */
int parcel_send(const struct parcel *parcel, int socket, uint64_t deadline, struct error *error);
int parcel_receive(struct parcel *parcel, int socket, uint64_t deadline, struct error *error);
