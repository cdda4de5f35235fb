/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The running target: the memory region, the workers, the fast path, the devices and the
 * transports. The thread that creates it is the control thread, and makes every call here.
 */
#pragma once

#include "daemon/net/xdp/modes.h"
#include "daemon/privileges.h"
#include "daemon/transport/rdma/options.h"
#include "daemon/transport/tcp/options.h"
#include "daemon/worker/worker.h"
#include "nvmfx/xdp_maps.h"

#define SERVER_MAX_WORKERS MAX_WORKERS
#define SERVER_MAX_INTERFACES XDP_MAX_INTERFACES

struct server_options {
	unsigned cores[SERVER_MAX_WORKERS]; /* one worker on each */
	unsigned core_count;
	const char *interfaces[SERVER_MAX_INTERFACES]; /* those that get the fast path */
	unsigned interface_count;
	struct fast_path_options xdp;
	bool never_sleep;
	bool has_discovery_port; /* beside each TCP listener */
	bool has_mdns;		 /* which announces those ports */
	bool is_dry_run;	 /* for checking a configuration: listeners open no socket */
	struct target_address metrics_address;	  /* port 0: none */
	const struct privilege_needs *privileges; /* NULL: keep them all */
	struct store *store;			  /* may be NULL; drained when the server ends */
	struct parcel_node *inherited; /* in a successor, for a while: see upgrade/part.h */
	struct rpc_service *service;   /* may be NULL */
};

struct mdns;
struct metrics;
struct nvme_tcp_listeners;
struct pins;
struct rdma_transport;
struct server;
struct steering;
struct volume_stores;

/* Starts the workers and attaches XDP. On failure nothing is left running or attached. */
struct server *server_create(const struct server_options *options, struct error *error);

/*
 * Stops listening, ends every connection, waits for I/O that is in a backend, detaches XDP and
 * closes the devices. It runs the control loop meanwhile, so call it from outside that loop.
 */
void server_destroy(struct server *server);

/* As server_destroy(), but fails if writes that were acknowledged may not be durable. */
int server_destroy_checked(struct server *server, struct error *error);

struct loop *server_loop(struct server *server);
struct target *server_target(struct server *server);
struct bdev_set *server_bdevs(struct server *server);
struct volume_stores *server_volume_stores(struct server *server);
struct steering *server_steering(struct server *server);
struct mdns *server_mdns(struct server *server);       /* may be NULL */
struct metrics *server_metrics(struct server *server); /* may be NULL */
struct nvme_tcp_listeners *server_tcp_listeners(struct server *server);
struct rpc_service *server_service(struct server *server); /* as in its options */
size_t server_flow_count(const struct server *server);

/*
 * Pins to cores that have no worker. They are kept for a later start with other --cores. In these
 * pins `worker` holds the core's number.
 */
struct pins *server_idle_pins(struct server *server);

/* Whether the last write to the state directory has failed. */
bool server_has_unstored_state(const struct server *server);

/* In nanoseconds. A successor counts its predecessors' time too. */
uint64_t server_uptime(const struct server *server);
void server_set_start_time(struct server *server, uint64_t started_at);

/* Checks the options. Fails with -EEXIST the second time. */
int server_create_tcp_transport(struct server *server, const struct nvme_tcp_options *options,
				struct error *error);

/* NULL until the transport exists. */
const struct nvme_tcp_options *server_tcp_options(const struct server *server);

/* As for TCP. The RDMA transport needs no device until it gets a listener. */
int server_create_rdma_transport(struct server *server, const struct rdma_options *options,
				 struct error *error);
const struct rdma_transport *server_rdma_transport(const struct server *server);

/* Undoes the creation of a transport, unless it has a listener. */
void server_remove_transport(struct server *server, enum nvmf_trtype type);

/*
 * Listens at `address` unless it does already, and offers the subsystem there. All or nothing. With
 * `may_wait`, an address that cannot be bound now is pending, and server_retry_addresses() tries it
 * again.
 */
int server_add_listener(struct server *server, struct target_subsystem *subsystem,
			const struct target_address *address, bool may_wait, struct error *error);

/* A listener's address that cannot be bound yet. */
struct pending_address {
	struct list in_server;
	struct target_address address;
	unsigned users; /* the subsystems that listen there */
	struct error cause;
};

struct list *server_pending_addresses(struct server *server);
struct pending_address *server_find_pending_address(struct server *server,
						    const struct target_address *address);
void server_retry_addresses(struct server *server);

/* These wrap the target's calls, and close each listening socket that no subsystem uses now. */
int server_remove_listener(struct server *server, struct target_subsystem *subsystem,
			   const struct target_address *address, struct target_removal *removal,
			   struct error *error);
void server_delete_subsystem(struct server *server, struct target_subsystem *subsystem,
			     struct target_removal *removal);

/* Visits each counter by its stable name, summed over the workers. */
void server_report_counters(struct server *server,
			    void (*visit)(void *context, const char *name, uint64_t value),
			    void *context);
