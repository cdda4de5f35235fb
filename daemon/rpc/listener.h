/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves JSON-RPC 2.0 to the clients of a listening socket, on the control loop. */
#pragma once

#include "daemon/rpc/call.h"

struct parcel;
struct parcel_node;

/* What waits during an upgrade. */
enum rpc_hold {
	RPC_HOLD_NOTHING,
	RPC_HOLD_CHANGES,
	RPC_HOLD_ALL, /* nothing is accepted, read or sent */
};

struct rpc_listener {
	struct rpc_service *service;
	rpc_start_t *start_call;
	struct loop *loop;
	struct loop_watch watch;
	struct loop_timer accept_retry, trim;
	struct list connections; /* the one that has been quiet longest comes first */
	unsigned connection_count;
	enum rpc_hold hold;
};

/*
 * Starts to accept on `fd`, which is non-blocking and stays the caller's. Each request goes to
 * `start_call`.
 */
int rpc_listener_start(struct rpc_listener *listener, struct rpc_service *service,
		       rpc_start_t *start_call, int fd, struct error *error);

/*
 * Once a stop has been requested: runs the loop until the calls in progress have ended, sends the
 * replies that fit, and leaves the loop. Clients stay connected.
 */
void rpc_listener_stop(struct rpc_listener *listener);

/* Tells each client that the stop has failed, by an error without an id. Needs no loop. */
void rpc_listener_report(struct rpc_listener *listener, const struct error *failure);

/* Disconnects the clients, which tells them that the daemon has finished. Needs no loop. */
void rpc_listener_close(struct rpc_listener *listener);

void rpc_listener_hold(struct rpc_listener *listener, enum rpc_hold hold);

/* carry.c. Under RPC_HOLD_ALL, and with no call in progress but the upgrade's own. */
int rpc_listener_save(const struct rpc_listener *listener, struct parcel *parcel,
		      struct error *error);
int rpc_listener_load(struct rpc_listener *listener, struct parcel_node *saved,
		      struct error *error);

/* Ends that call in the successor. It takes `result`. */
void rpc_listener_answer_inherited(struct rpc_listener *listener, json_object *result);
