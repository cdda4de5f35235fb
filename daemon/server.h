/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The running target: the memory region, the workers, the fast path, the devices and the
 * transports. The thread that creates it is the control thread, and makes every call here.
 */
#pragma once

#include "daemon/net/xdp/modes.h"
#include "daemon/privileges.h"
#include "daemon/transport/rdma/options.h"
#include "daemon/transport/tcp_options.h"
#include "daemon/worker/worker.h"
#include "nvmfx/xdp_maps.h"

#define SERVER_MAX_WORKERS MAX_WORKERS
#define SERVER_MAX_INTERFACES XDP_MAX_INTERFACES

struct server_options {
	unsigned cores[SERVER_MAX_WORKERS]; /* one worker on each */
	unsigned core_count;
	const char *interfaces[SERVER_MAX_INTERFACES]; /* those that get the fast path */
	unsigned interface_count;
	enum xdp_mode xdp_mode;
	enum xdp_transmit xdp_transmit;
	bool never_sleep;
	bool is_rehearsal; /* for checking a configuration: listeners open no socket */
	bool busy_poll;	   /* workers drive their NIC queues, which have been tuned for it */
	struct target_address metrics_address;	  /* port 0: none */
	const struct privilege_needs *privileges; /* NULL: keep them all */
};

struct rdma_transport;
struct server;
struct steering;

/* Starts the workers and attaches XDP. On failure nothing is left running or attached. */
struct server *server_create(const struct server_options *options, struct error *error);

/*
 * Stops listening, ends every connection, waits for I/O that is in a backend, detaches XDP and
 * closes the devices. It runs the control loop meanwhile, so call it from outside that loop.
 */
void server_destroy(struct server *server);

struct loop *server_loop(struct server *server);
struct target *server_target(struct server *server);
struct bdev_set *server_bdevs(struct server *server);
struct steering *server_steering(struct server *server);

/* In nanoseconds. */
uint64_t server_uptime(const struct server *server);

/* Checks the options. Fails with -EEXIST the second time. */
int server_create_tcp_transport(struct server *server, const struct tcp_options *options,
				struct error *error);

/* NULL until the transport exists. */
const struct tcp_options *server_tcp_options(const struct server *server);

/* The same for RDMA. It needs no device until it gets a listener. */
int server_create_rdma_transport(struct server *server, const struct rdma_options *options,
				 struct error *error);
const struct rdma_transport *server_rdma_transport(const struct server *server);

/* Listens at `address` unless it does already, and offers the subsystem there. All or nothing. */
int server_add_listener(struct server *server, struct target_subsystem *subsystem,
			const struct target_address *address, struct error *error);

/* As the target's calls of these names, and they close each socket that is left without a user. */
int server_remove_listener(struct server *server, struct target_subsystem *subsystem,
			   const struct target_address *address, struct target_removal *removal,
			   struct error *error);
void server_delete_subsystem(struct server *server, struct target_subsystem *subsystem,
			     struct target_removal *removal);

/* What an interface really got. */
struct interface_report {
	const char *name;
	enum xdp_mode mode;
	enum xdp_transmit transmit;
	bool zero_copy, multi_buffer;
	unsigned rx_queues, mtu;
};

/* Returns false past the last interface. */
bool server_report_interface(const struct server *server, unsigned index,
			     struct interface_report *report);

/* Each counter by a stable name, summed over the workers. */
void server_report_counters(struct server *server,
			    void (*visit)(void *context, const char *name, uint64_t value),
			    void *context);
