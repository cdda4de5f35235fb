/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/server.h"

#include "daemon/mdns/mdns.h"
#include "daemon/metrics/metrics.h"
#include "daemon/mirror_set.h"
#include "daemon/move/move.h"
#include "daemon/net/xdp/upgrade.h"
#include "daemon/state/store.h"
#include "daemon/steer/rdma_flow.h"
#include "daemon/steer/steering.h"
#include "daemon/steer/tcp_flow.h"
#include "daemon/transport/limits.h"
#include "daemon/transport/tcp/listener.h"
#include "daemon/volume_stores.h"
#include "daemon/worker/region.h"
#include "nvme/bdev/core/dma.h"
#include "nvme/bdev/core/health.h"
#include "nvme/support/json.h"
#include "nvme/support/log.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/fabrics/shutdown.h"

#include <errno.h>
#include <stdlib.h>

struct server {
	struct worker workers[MAX_WORKERS + 1]; /* the control thread's follows the last core's */
	unsigned worker_count, initialized_workers;
	struct region region; /* the workers' pools, then the control thread's */
	struct fast_path fast_path;
	struct bdev_set *bdevs;
	struct volume_stores volume_stores;
	struct mirror_set mirrors;
	struct target *target;
	struct loop_timer target_timer;
	bool awaits_flushes; /* as it ends */
	struct nvme_tcp_options tcp_options;
	bool has_tcp_transport, has_rdma_transport;
	bool is_dry_run, has_discovery_port;
	uint64_t created_at;
	struct nvme_tcp_listeners listeners;
	struct rdma_transport rdma;
	struct steering steering;
	struct metrics *metrics;
	struct mdns *mdns;
	struct store *store;
	struct rpc_service *service;
	struct list pending_addresses;
	struct pins idle_pins;
};

struct loop *server_loop(struct server *server)
{
	return &server->workers[server->worker_count].loop;
}

struct target *server_target(struct server *server)
{
	return server->target;
}

struct bdev_set *server_bdevs(struct server *server)
{
	return server->bdevs;
}

struct volume_stores *server_volume_stores(struct server *server)
{
	return &server->volume_stores;
}

struct mirror_set *server_mirrors(struct server *server)
{
	return &server->mirrors;
}

struct steering *server_steering(struct server *server)
{
	return &server->steering;
}

struct mdns *server_mdns(struct server *server)
{
	return server->mdns;
}

struct metrics *server_metrics(struct server *server)
{
	return server->metrics;
}

struct nvme_tcp_listeners *server_tcp_listeners(struct server *server)
{
	return &server->listeners;
}

struct rpc_service *server_service(struct server *server)
{
	return server->service;
}

size_t server_flow_count(const struct server *server)
{
	size_t count = 0;

	list_for_each(struct flow, flow, &server->steering.flows.all, in_flows)
		count++;
	return count;
}

struct pins *server_idle_pins(struct server *server)
{
	return &server->idle_pins;
}

bool server_has_unstored_state(const struct server *server)
{
	return server->store && store_failure(server->store);
}

uint64_t server_uptime(const struct server *server)
{
	return clock_now() - server->created_at;
}

void server_set_start_time(struct server *server, uint64_t started_at)
{
	server->created_at = started_at;
}

static void tick_target(struct loop_timer *timer)
{
	struct server *server = container_of(timer, struct server, target_timer);
	struct loop *loop = server_loop(server);
	struct pause_watch *pauses = &server->steering.flows.pauses;

	pause_watch_check(pauses, loop->now, TARGET_TICK_MS * MILLISECOND);
	target_set_unheard_time(server->target, loop->now - pauses->heard_until);
	for (struct bdev *bdev; (bdev = bdev_set_take_reach_change(server->bdevs));)
		target_review_reach(server->target, bdev);
	target_tick(server->target, loop->now);
	if (server->awaits_flushes && !shutdown_is_flushing(server->target))
		loop_stop(loop);
	log_report_muted(false);
	if (json_recover())
		log_error("out of memory while building JSON");
	loop_timer_set(loop, timer, loop->now + TARGET_TICK_MS * MILLISECOND);
}

static unsigned make_room(struct nvme_tcp_listeners *listeners)
{
	struct server *server = container_of(listeners, struct server, listeners);

	return admission_make_room(&server->steering.flows.admission, listeners->loop->now);
}

static int accept_connection(struct nvme_tcp_listeners *listeners, int fd,
			     const struct target_address *address,
			     const struct endpoints *endpoints)
{
	struct server *server = container_of(listeners, struct server, listeners);

	return tcp_flow_accept(&server->steering.flows, &server->tcp_options, fd, address,
			       endpoints);
}

static int accept_rdma_connection(struct rdma_transport *transport,
				  const struct rdma_incoming *incoming, struct error *error)
{
	struct server *server = container_of(transport, struct server, rdma);

	return rdma_flow_accept(&server->steering.flows, incoming, error);
}

static size_t worker_pools_size(const struct server *server)
{
	return server->worker_count * WORKER_POOL_SIZE;
}

/* What devices may reach. The control thread's pool lies beyond it. */
static size_t dma_size(const struct server *server)
{
	return worker_pools_size(server) + BDEV_DMA_SIZE(server->worker_count);
}

/* A memfd may not get huge pages, so it is only for a NIC that can use it. */
static bool may_send_from_pools(const struct server_options *options)
{
	struct nic_set set = {0};
	struct xdp_device device;

	if (options->xdp.mode == XDP_MODE_GENERIC || options->xdp.zero_copy == XDP_ZERO_COPY_OFF ||
	    options->xdp.transmit == XDP_TRANSMIT_SUPER_FRAMES)
		return false;
	nic_set_update(&set, options->interfaces, options->interface_count);
	for (unsigned i = 0; i < set.count; i++)
		if (xdp_device_probe(&device, set.nics[i].name, &(struct error){0}) == 0 &&
		    queue_set_can_send_from_pools(&device))
			return true;
	return false;
}

static int init_workers(struct server *server, const struct server_options *options,
			struct error *error)
{
	struct region_part pools[MAX_WORKERS];

	for (unsigned i = 0; i < server->worker_count; i++)
		pools[i] = (struct region_part){WORKER_POOL_SIZE, options->cores[i]};
	if ((may_send_from_pools(options) ? region_map_shareable : region_map)(
		    &server->region, dma_size(server) + CONTROL_POOL_SIZE, pools,
		    server->worker_count, error) < 0)
		return error->code;
	for (unsigned i = 0; i <= server->worker_count; i++) {
		int core = i < server->worker_count ? (int)options->cores[i] : WORKER_NO_CORE;
		size_t offset = i < server->worker_count ? i * WORKER_POOL_SIZE : dma_size(server);

		if (worker_init(server->workers, i, core, server->region.base + offset, error) < 0)
			return error->code;
		server->initialized_workers++;
		if (options->never_sleep && core != WORKER_NO_CORE)
			server->workers[i].loop.spin_time = NEVER;
	}
	return 0;
}

static int open_fast_path(struct server *server, const struct server_options *options,
			  struct error *error)
{
	const struct xdp_shared shared = {
		.options = options->xdp,
		.workers = server->workers,
		.pools = &server->region,
		.cores = options->cores,
		.worker_count = server->worker_count,
		.inherited = parcel_get_group(options->inherited, XDP_UPGRADE_GROUP)};

	if (!options->interface_count)
		return 0;
	if (fast_path_open(&server->fast_path, options->interfaces, options->interface_count,
			   &shared, error) < 0)
		return error->code;
	server->listeners.filter_fd =
		xdp_program_listener_filter(&server->fast_path.shared.program);
	return 0;
}

static int start_target(struct server *server, struct error *error)
{
	struct loop *loop = server_loop(server);

	/*
	 * A huge page's first touch can stop a worker, and all its hosts, for milliseconds. By now
	 * libbpf has freed the kernel's BTF, so the two do not add up.
	 */
	if (!server->is_dry_run)
		region_populate(&server->region, worker_pools_size(server));
	server->bdevs =
		bdev_set_create(server->worker_count, server->region.base, dma_size(server), error);
	if (server->bdevs && bdev_set_reserve_dma(server->bdevs, error) == 0)
		server->target = target_create(&loop->mailbox, server->worker_count, error);
	if (!server->target)
		return error->code;
	volume_stores_init(&server->volume_stores, server->bdevs);
	mirror_set_init(&server->mirrors, server);

	pause_watch_start(&server->steering.flows.pauses, loop->now);
	loop_timer_init(&server->target_timer, tick_target);
	loop_timer_set(loop, &server->target_timer, loop->now);
	for (unsigned i = 0; i < server->worker_count; i++) {
		struct worker *worker = &server->workers[i];
		struct bdev_thread *bdevs = bdev_set_thread(server->bdevs, i);

		worker->target = target_add_worker(server->target, i, &worker->loop.mailbox, bdevs);
		target_thread_set_clock(worker->target, &worker->loop.now);
		if (worker_start(worker, bdevs, error) < 0)
			return error->code;
	}
	return steering_start(&server->steering, server->target,
			      server->fast_path.interface_count ? &server->fast_path : NULL, error);
}

static int start_metrics(struct server *server, const struct target_address *address,
			 struct error *error)
{
	if (!address->port)
		return 0;
	server->metrics = metrics_start(
		server, address, parcel_take_fd(&server->listeners.inherited, "metrics"), error);
	return server->metrics ? 0 : error->code;
}

static int start_discovery(struct server *server, const struct server_options *options,
			   struct error *error)
{
	server->has_discovery_port = options->has_discovery_port;
	if (options->has_discovery_port)
		target_serve_discovery_port(server->target);
	if (options->has_mdns && !(server->mdns = mdns_start(options->inherited, error)))
		return error->code;
	return 0;
}

struct server *server_create(const struct server_options *options, struct error *error)
{
	struct server *server = aligned_alloc(_Alignof(struct server), sizeof(*server));

	if (!server) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	memset(server, 0, sizeof(*server));
	server->worker_count = options->core_count;
	server->is_dry_run = options->is_dry_run;
	server->created_at = clock_now();
	server->store = options->store;
	server->service = options->service;
	list_init(&server->pending_addresses);
	pins_init(&server->idle_pins);
	server->listeners =
		(struct nvme_tcp_listeners){server_loop(server), .make_room = make_room,
					    .accepted = accept_connection, .filter_fd = -1};
	list_init(&server->listeners.all);
	server->listeners.inherited = parcel_get_group(options->inherited, "listeners");
	server->listeners.is_held = options->inherited;
	server->rdma.workers = server->workers;
	server->rdma.control = &server->workers[server->worker_count];
	server->rdma.accepted = accept_rdma_connection;
	rdma_transport_init(&server->rdma);
	steering_init(&server->steering, server->workers, server->worker_count);
	if (init_workers(server, options, error) < 0 ||
	    open_fast_path(server, options, error) < 0 ||
	    (options->privileges && privileges_drop(options->privileges, error) < 0) ||
	    start_target(server, error) < 0 || start_discovery(server, options, error) < 0 ||
	    start_metrics(server, &options->metrics_address, error) < 0) {
		server_destroy(server);
		return NULL;
	}
	return server;
}

int server_destroy_checked(struct server *server, struct error *error)
{
	int result = 0;

	metrics_stop(server->metrics);
	mdns_stop(server->mdns);
	server->mdns = NULL;
	nvme_tcp_listeners_remove_all(&server->listeners);
	rdma_listeners_remove_all(&server->rdma);
	steering_destroy(&server->steering);
	server->awaits_flushes = true;
	while (server->target && shutdown_is_flushing(server->target))
		loop_run(server_loop(server));
	rdma_transport_destroy(&server->rdma);
	if (server->service && server->service->state)
		moves_close(server->service->state);
	volume_stores_sync(&server->volume_stores);
	mirror_set_stop(&server->mirrors);
	for (unsigned i = 0; i < server->initialized_workers; i++)
		worker_stop(&server->workers[i]);
	/* Messages that the workers left for each other may own memory. */
	for (unsigned delivered = 1; delivered;) {
		delivered = server->store && store_drain(server->store);
		for (unsigned i = 0; i < server->initialized_workers; i++)
			delivered += mailbox_deliver(&server->workers[i].loop.mailbox);
	}
	fast_path_close(&server->fast_path);
	if (server->target)
		target_destroy(server->target);
	if (server->bdevs) {
		result = bdev_set_close_devices(server->bdevs, error);
		bdev_set_destroy(server->bdevs);
	}
	volume_stores_destroy(&server->volume_stores);
	mirror_set_destroy(&server->mirrors);
	for (unsigned i = 0; i < server->initialized_workers; i++)
		worker_destroy(&server->workers[i]);
	region_unmap(&server->region);
	list_for_each_safe(struct pending_address, pending, &server->pending_addresses, in_server)
		free(pending);
	pins_destroy(&server->idle_pins);
	free(server);
	return result;
}

void server_destroy(struct server *server)
{
	struct error error;

	if (server_destroy_checked(server, &error) < 0)
		log_error("%s", error.text);
}

int server_create_tcp_transport(struct server *server, const struct nvme_tcp_options *options,
				struct error *error)
{
	if (server->has_tcp_transport)
		return error_set(error, -EEXIST, "the TCP transport exists already");
	if (nvme_tcp_options_check(options, error) < 0)
		return error->code;
	server->tcp_options = *options;
	nvme_tcp_options_adjust(&server->tcp_options);
	server->has_tcp_transport = true;
	return 0;
}

const struct nvme_tcp_options *server_tcp_options(const struct server *server)
{
	return server->has_tcp_transport ? &server->tcp_options : NULL;
}

int server_create_rdma_transport(struct server *server, const struct rdma_options *options,
				 struct error *error)
{
	if (server->has_rdma_transport)
		return error_set(error, -EEXIST, "the RDMA transport exists already");
	if (limits_check(&options->limits, error) < 0)
		return error->code;
	server->rdma.options = *options;
	rdma_options_adjust(&server->rdma.options);
	server->has_rdma_transport = true;
	return 0;
}

const struct rdma_transport *server_rdma_transport(const struct server *server)
{
	return server->has_rdma_transport ? &server->rdma : NULL;
}

void server_remove_transport(struct server *server, enum nvmf_trtype type)
{
	if (type == NVMF_TRTYPE_RDMA && list_is_empty(&server->rdma.listeners))
		server->has_rdma_transport = false;
	if (type == NVMF_TRTYPE_TCP && list_is_empty(&server->listeners.all))
		server->has_tcp_transport = false;
}

static int open_listener(struct server *server, const struct target_address *address,
			 struct error *error)
{
	/* The old daemon has the port until it exits. */
	if (address->transport == NVMF_TRTYPE_RDMA && server->listeners.is_held)
		return error_set(error, -EAGAIN, "an upgrade is under way");
	if (address->transport == NVMF_TRTYPE_RDMA)
		return rdma_listeners_add(&server->rdma, address, error);
	if (nvme_tcp_listeners_add(&server->listeners, address, error) < 0)
		return error->code;
	if (address->port == NVME_DISC_IP_PORT)
		mdns_add(server->mdns, address);
	return 0;
}

static void close_listener(struct server *server, const struct target_address *address)
{
	if (address->transport == NVMF_TRTYPE_RDMA) {
		rdma_listeners_remove(&server->rdma, address);
		return;
	}
	nvme_tcp_listeners_remove(&server->listeners, address);
	mdns_remove(server->mdns, address);
}

struct list *server_pending_addresses(struct server *server)
{
	return &server->pending_addresses;
}

struct pending_address *server_find_pending_address(struct server *server,
						    const struct target_address *address)
{
	list_for_each(struct pending_address, pending, &server->pending_addresses, in_server)
		if (address_equals(&pending->address, address))
			return pending;
	return NULL;
}

static void release_pending(struct pending_address *pending)
{
	if (--pending->users)
		return;
	list_remove(&pending->in_server);
	free(pending);
}

static int wait_for_address(struct server *server, const struct target_address *address,
			    const struct error *cause)
{
	struct pending_address *pending = server_find_pending_address(server, address);

	if (!pending) {
		if (!(pending = malloc(sizeof(*pending))))
			return cause->code;
		*pending = (struct pending_address){.address = *address, .cause = *cause};
		list_append(&server->pending_addresses, &pending->in_server);
		if (!server->listeners.is_held)
			log_warning("a listener is pending: %s", cause->text);
	}
	pending->users++;
	return 0;
}

void server_retry_addresses(struct server *server)
{
	char text[ADDRESS_TEXT_SIZE];

	nvme_tcp_listeners_follow_devices(&server->listeners);
	list_for_each_safe(struct pending_address, pending, &server->pending_addresses, in_server) {
		if (open_listener(server, &pending->address, &pending->cause) < 0)
			continue;
		log_info("%s is back, and is listened on", address_format(&pending->address, text));
		/* The listener is open now, so these calls only raise its count of users. */
		for (; pending->users > 1; pending->users--)
			open_listener(server, &pending->address, &pending->cause);
		release_pending(pending);
	}
}

static int use_address(struct server *server, const struct target_address *address, bool may_wait,
		       struct error *error)
{
	bool is_rdma = address->transport == NVMF_TRTYPE_RDMA;

	if (!(is_rdma ? server->has_rdma_transport : server->has_tcp_transport))
		return error_set(error, -ENODEV,
				 "there is no %s transport; call nvmf_create_transport first",
				 is_rdma ? "RDMA" : "TCP");
	if (server->is_dry_run || open_listener(server, address, error) == 0)
		return 0;
	return may_wait ? wait_for_address(server, address, error) : error->code;
}

static void release_address(struct server *server, const struct target_address *address)
{
	struct pending_address *pending = server_find_pending_address(server, address);

	if (pending)
		release_pending(pending);
	else
		close_listener(server, address);
}

/* Whether a listener at `address` also uses the discovery port, which is then in `discovery`. */
static bool find_discovery_address(const struct server *server,
				   const struct target_address *address,
				   struct target_address *discovery)
{
	*discovery = *address;
	discovery->port = NVME_DISC_IP_PORT;
	return server->has_discovery_port && address->transport == NVMF_TRTYPE_TCP;
}

static int start_listening(struct server *server, const struct target_address *address,
			   bool may_wait, struct error *error)
{
	struct target_address discovery;

	if (use_address(server, address, may_wait, error) < 0)
		return error->code;
	if (!find_discovery_address(server, address, &discovery) ||
	    use_address(server, &discovery, may_wait, error) == 0)
		return 0;
	release_address(server, address);
	return error_prefix(error, "--discovery");
}

static void stop_listening(struct server *server, const struct target_address *address)
{
	struct target_address discovery;

	release_address(server, address);
	if (find_discovery_address(server, address, &discovery))
		release_address(server, &discovery);
}

int server_add_listener(struct server *server, struct target_subsystem *subsystem,
			const struct target_address *address, bool may_wait, struct error *error)
{
	if (start_listening(server, address, may_wait, error) < 0)
		return error->code;

	int result = target_subsystem_add_listener(subsystem, address, error);

	if (result < 0)
		stop_listening(server, address);
	return result;
}

int server_remove_listener(struct server *server, struct target_subsystem *subsystem,
			   const struct target_address *address, struct target_removal *removal,
			   struct error *error)
{
	if (target_subsystem_remove_listener(subsystem, address, removal, error) < 0)
		return error->code;
	stop_listening(server, address);
	return 0;
}

void server_delete_subsystem(struct server *server, struct target_subsystem *subsystem,
			     struct target_removal *removal)
{
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
		stop_listening(server, &listener->address);
	target_delete_subsystem(subsystem, removal);
}

void server_report_counters(struct server *server, counter_visitor *visit, void *context)
{
	worker_counters_report(server->workers, server->worker_count + 1, visit, context);
	if (server->fast_path.interface_count)
		fast_path_report_counters(&server->fast_path, visit, context);
	if (server->has_rdma_transport)
		rdma_transport_report(&server->rdma, visit, context);
}
