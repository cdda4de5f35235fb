/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/hosts.h"

#include "daemon/server.h"
#include "daemon/steer/pause.h"
#include "daemon/steer/upgrade.h"
#include "daemon/transport/rdma/device.h"
#include "daemon/transport/rdma/transport.h"
#include "daemon/worker/upgrade.h"
#include "nvme/target/upgrade/target.h"

#include <errno.h>
#include <semaphore.h>

/* For what has begun while the later parts were pausing. It is rare, and no backend has it. */
#define TIME_TO_SETTLE_AGAIN (500 * MILLISECOND)

#define RDMA_MEMBER(name) PARCEL_NUMBER(#name, struct rdma_counters, name),
static const struct parcel_member rdma_members[] = {RDMA_COUNTERS(RDMA_MEMBER){0}};

/* Only a worker may write to its counters. */
struct worker_loading {
	struct message message;
	struct worker *worker;
	struct parcel_node saved;
};

/* A successor loads once. */
static struct {
	struct worker_loading workers[MAX_WORKERS];
	unsigned worker_count;
	sem_t workers_done;
	struct parcel_node flows;
} loading;

static struct flows *flows_of(struct server *server)
{
	return &server_steering(server)->flows;
}

static int pause_hosts(struct server *server, uint64_t deadline, struct error *error)
{
	return flows_pause(flows_of(server), deadline, error);
}

static void save_rdma_counters(const struct rdma_transport *transport, struct parcel *parcel)
{
	struct rdma_counters sums = transport->of_closed_devices;

	list_for_each(struct rdma_device, device, &transport->devices, in_transport)
		rdma_device_add_counters(device, &sums);
	parcel_put_members(parcel, rdma_members, &sums);
}

static int save(struct server *server, struct parcel *parcel, struct error *error)
{
	struct flows *flows = flows_of(server);

	if (flows_pause(flows, clock_now() + TIME_TO_SETTLE_AGAIN, error) < 0)
		return error->code;
	for (unsigned i = 0; i <= flows->worker_count; i++) {
		parcel_begin(parcel, i < flows->worker_count ? "worker" : "control_thread");
		worker_save(&flows->workers[i], parcel);
		parcel_end(parcel);
	}
	parcel_begin(parcel, "rdma_counters");
	if (server_rdma_transport(server))
		save_rdma_counters(server_rdma_transport(server), parcel);
	parcel_end(parcel);
	parcel_begin(parcel, "target");
	target_save(flows->target, parcel);
	parcel_end(parcel);
	parcel_begin(parcel, "flows");
	steering_save_flows(server_steering(server), parcel);
	parcel_end(parcel);
	return 0;
}

static void resume(struct server *server)
{
	flows_resume(flows_of(server));
}

static void load_on_worker(struct message *message)
{
	struct worker_loading *each = container_of(message, struct worker_loading, message);

	worker_load(each->worker, &each->saved);
	sem_post(&loading.workers_done);
}

static void start_loading_workers(struct flows *flows, struct parcel_node *saved)
{
	struct parcel_node control = parcel_get_group(saved, "control_thread");

	sem_init(&loading.workers_done, 0, 0);
	parcel_for_each(group, saved, "worker") {
		if (loading.worker_count == flows->worker_count)
			break;

		struct worker_loading *each = &loading.workers[loading.worker_count];

		each->worker = &flows->workers[loading.worker_count++];
		each->saved = group;
		worker_post(each->worker, &each->message, load_on_worker);
	}
	worker_load(flows->control, &control);
}

static int load(struct server *server, struct parcel_node *saved, struct error *error)
{
	struct steering *steering = server_steering(server);
	struct parcel_node rdma = parcel_get_group(saved, "rdma_counters");
	struct parcel_node target = parcel_get_group(saved, "target");

	loading.flows = parcel_get_group(saved, "flows");
	start_loading_workers(&steering->flows, saved);
	if (server_rdma_transport(server))
		parcel_get_members(&rdma, rdma_members,
				   (void *)&server_rdma_transport(server)->of_closed_devices);

	int result = target_load(server_target(server), &target, error)
			     ?: steering_load_flows(steering, server_tcp_options(server),
						    &loading.flows, error);

	for (unsigned i = 0; i < loading.worker_count; i++)
		while (sem_wait(&loading.workers_done) < 0 && errno == EINTR)
			continue;
	loads_start_anew(&steering->loads, &steering->flows);
	return result;
}

static void serve(struct server *server)
{
	target_review_inherited(server_target(server));
	flows_resume(flows_of(server));
	steering_watch_loaded_flows(server_steering(server), &loading.flows);
}

/* Only once the other daemon has gone: a lift must be the end of its flow's socket. */
static void lift_again(struct server *server)
{
	flows_lift_again(flows_of(server));
}

const struct upgrade_part hosts_part = {
	.name = "hosts",
	.pause = pause_hosts,
	.save = save,
	.resume = resume,
	.abandon = lift_again,
	.load = load,
	.serve = serve,
	.finish = lift_again,
};
