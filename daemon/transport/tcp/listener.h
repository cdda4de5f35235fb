/* SPDX-License-Identifier: BSD-3-Clause */
/* Listening sockets, on the control thread. The kernel accepts every connection. */
#pragma once

#include "daemon/net/address.h"
#include "daemon/worker/loop.h"
#include "nvme/parcel/parcel.h"

struct nvme_tcp_listeners {
	struct loop *loop;
	struct list all;
	int filter_fd;		      /* a BPF program for each socket, or -1 */
	bool is_held;		      /* connections wait in the backlog */
	struct parcel_node inherited; /* until a successor serves, its sockets come from here */

	/* A connection is waiting. Returns how many may be accepted now. */
	unsigned (*make_room)(struct nvme_tcp_listeners *listeners);

	/* Takes the socket, or returns a negative errno. */
	int (*accepted)(struct nvme_tcp_listeners *listeners, int fd,
			const struct target_address *address, const struct endpoints *endpoints);
};

/* Each address has one socket, which closes when it has been removed as often as added. */
int nvme_tcp_listeners_add(struct nvme_tcp_listeners *listeners,
			   const struct target_address *address, struct error *error);
void nvme_tcp_listeners_remove(struct nvme_tcp_listeners *listeners,
			       const struct target_address *address);
void nvme_tcp_listeners_remove_all(struct nvme_tcp_listeners *listeners);

/* A socket is bound to a device's index. This renews those whose device has been made anew. */
void nvme_tcp_listeners_follow_devices(struct nvme_tcp_listeners *listeners);

/* For upgrades. A successor starts held, with `inherited` as the first of these wrote it. */
void nvme_tcp_listeners_describe(const struct nvme_tcp_listeners *listeners, struct parcel *parcel);
void nvme_tcp_listeners_hold(struct nvme_tcp_listeners *listeners, bool is_held);
void nvme_tcp_listeners_take_over(struct nvme_tcp_listeners *listeners);
