/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * NVMe over RDMA, on librdmacm and libibverbs.
 *
 *   transport.c   the connection manager's events; this and the next two run on the control thread
 *   listener.c    addresses, and the checks of a request to connect
 *   device.c      a device's registered memory, its events and its removal
 *   poller.c      one thread's completion queue on one device
 *   receives.c    receive buffers for commands, shared or a queue's own
 *   connection.c  a connection's start and end, with queue_pair.c for its verbs objects
 *   request.c     takes a command from its receive to the target and back
 *   forward.c     runs Connect and authentication on the control thread
 *   send.c        RDMA Reads, Writes and responses, in batches
 *
 * Whatever creates, changes or destroys a verbs object may wait for firmware, and so runs on the
 * control thread. Workers only post and poll. Nothing is opened before the first listener.
 */
#pragma once

#include "daemon/net/address.h"
#include "daemon/transport/rdma/counters.h"
#include "daemon/transport/rdma/options.h"
#include "daemon/worker/worker.h"

#include <rdma/rdma_cma.h>

#define RDMA_LISTEN_BACKLOG 1024

struct nl_sock;
struct rdma_device;

/* The `context` of every rdma_cm_id. An event is acknowledged before it is handled. */
struct cm_handler {
	void (*handle)(struct cm_handler *handler, const struct rdma_cm_event *event);
};

/* A request to connect that has passed its checks. */
struct rdma_incoming {
	struct rdma_cm_id *id;
	struct rdma_device *device;
	const struct target_address *listen_address;
	uint16_t qid;
	uint16_t cntlid; /* 0 if the host does not say */
	uint32_t depth;
	uint8_t read_depth;
};

struct rdma_transport {
	struct rdma_options options;
	struct worker *workers, *control; /* `control` is the last of `workers` */

	/* Takes the id, unless it fails. */
	int (*accepted)(struct rdma_transport *transport, const struct rdma_incoming *incoming,
			struct error *error);

	struct rdma_event_channel *channel;
	struct loop_watch channel_watch;
	struct nl_sock *address_changes;
	struct loop_watch address_watch;
	struct loop_timer relisten;
	struct list listeners, devices;
	size_t pooled_receive_bytes[MAX_WORKERS + 1]; /* by thread */
	struct rdma_counters of_closed_devices;
};

/* `transport` is zeroed but for `options`, `workers`, `control` and `accepted`. */
void rdma_transport_init(struct rdma_transport *transport);

/* Every listener must have been removed, and every connection have finished. */
void rdma_transport_destroy(struct rdma_transport *transport);

/* Each address has one id, which closes when it has been removed as often as added. */
int rdma_listeners_add(struct rdma_transport *transport, const struct target_address *address,
		       struct error *error);
void rdma_listeners_remove(struct rdma_transport *transport, const struct target_address *address);
void rdma_listeners_remove_all(struct rdma_transport *transport);

/* Visits the sums over all threads and devices. */
void rdma_transport_report(const struct rdma_transport *transport, counter_visitor *visit,
			   void *context);

/* Fails with -ENODEV and the cause if this machine has no RDMA device that can be used. */
int rdma_check_machine(struct error *error);

bool rdma_device_has_address(const struct target_address *address);

/* The rest is for the transport's own files. */

int rdma_transport_open(struct rdma_transport *transport, struct error *error);

/* Stops listening where the address has gone, and tries again where it had stopped. */
void rdma_listeners_review(struct rdma_transport *transport);

/* False only if the machine is known not to have it. */
bool socket_address_is_local(const union socket_address *address);

/* For a descriptor that a library made. */
int descriptor_set_nonblocking(int fd);
