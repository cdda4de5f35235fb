/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/metrics/snapshot.h"

#include "daemon/steer/steering.h"
#include "daemon/steer/tcp_flow.h"

#include <assert.h>
#include <stdlib.h>

#define ESCAPED_SIZE (2 * TARGET_NQN_SIZE)

static_assert(BDEV_NAME_SIZE <= TARGET_NQN_SIZE, "a device's name must fit too");

/* Names are printable UTF-8, so only these two characters mean anything in a label. */
static const char *escape(const char *name, char escaped[ESCAPED_SIZE])
{
	char *next = escaped;

	for (; *name; name++) {
		if (*name == '\\' || *name == '"')
			*next++ = '\\';
		*next++ = *name;
	}
	*next = '\0';
	return escaped;
}

static void *allocate(struct snapshot *snapshot, size_t count, size_t size)
{
	void *memory = calloc(MAX(count, 1), size);

	snapshot->lacks_memory |= !memory;
	return memory;
}

static void take_namespace(struct snapshot *snapshot, const struct target_subsystem *subsystem,
			   const struct target_namespace *namespace)
{
	struct io_sample *sample = &snapshot->namespaces.items[snapshot->namespaces.count];
	char nqn[ESCAPED_SIZE], name[ESCAPED_SIZE];

	if (asprintf(&sample->labels, "subsystem=\"%s\",nsid=\"%u\",bdev=\"%s\"",
		     escape(subsystem->nqn, nqn), namespace->nsid,
		     escape(namespace->bdev->name, name)) < 0) {
		snapshot->lacks_memory = true;
		return;
	}
	sample->size = namespace->bdev->block_count * namespace->bdev->block_size;
	target_namespace_totals(namespace, &sample->totals);
	snapshot->namespaces.count++;
}

static void take_namespaces(struct snapshot *snapshot, struct target *target)
{
	snapshot->namespaces.items =
		allocate(snapshot, target_count_namespaces(target), sizeof(struct io_sample));
	if (!snapshot->namespaces.items)
		return;
	list_for_each(struct target_subsystem, subsystem, target_subsystems(target), in_target) {
		for (const struct target_namespace *each =
			     target_subsystem_next_namespace(subsystem, 0);
		     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
			take_namespace(snapshot, subsystem, each);
	}
}

static void take_host(void *context, const char *nqn, unsigned io_queues,
		      const struct io_totals *totals)
{
	struct snapshot *snapshot = context;
	struct io_sample *sample = &snapshot->hosts.items[snapshot->hosts.count];
	char escaped[ESCAPED_SIZE];

	if (asprintf(&sample->labels, "host=\"%s\"", escape(nqn, escaped)) < 0) {
		snapshot->lacks_memory = true;
		return;
	}
	sample->io_queues = io_queues;
	sample->totals = *totals;
	snapshot->hosts.count++;
}

static void take_hosts(struct snapshot *snapshot, const struct target *target)
{
	snapshot->hosts.items =
		allocate(snapshot, target_count_hosts(target), sizeof(struct io_sample));
	if (snapshot->hosts.items)
		target_visit_host_totals(target, take_host, snapshot);
}

static bool has_drive(const struct snapshot *snapshot, const char *address)
{
	for (size_t i = 0; i < snapshot->drive_count; i++) {
		if (strcmp(snapshot->drives[i].address, address) == 0)
			return true;
	}
	return false;
}

static void take_drives(struct snapshot *snapshot, struct list *bdevs)
{
	size_t most = 0;

	list_for_each(struct bdev, bdev, bdevs, in_set)
		most += bdev->kind == BDEV_NVME;
	snapshot->drives = allocate(snapshot, most, sizeof(*snapshot->drives));
	if (!snapshot->drives)
		return;
	list_for_each(struct bdev, bdev, bdevs, in_set) {
		struct drive_sample *sample = &snapshot->drives[snapshot->drive_count];

		if (bdev->kind != BDEV_NVME || has_drive(snapshot, bdev->source) ||
		    !bdev_get_health(bdev, &sample->health))
			continue;
		snprintf(sample->address, sizeof(sample->address), "%s", bdev->source);
		snapshot->drive_count++;
	}
}

static void take_workers(struct snapshot *snapshot, struct steering *steering)
{
	snapshot->worker_count = steering->flows.worker_count;
	for (unsigned i = 0; i < snapshot->worker_count; i++) {
		const struct worker *worker = &steering->flows.workers[i];

		snapshot->workers[i] = (struct worker_sample){
			.core = worker->core,
			.busy_time = counter_read(&worker->loop.busy_time),
			.commands = worker_commands(worker),
			.load = steering->loads.workers[i].load,
		};
	}
	list_for_each(struct flow, flow, &steering->flows.all, in_flows) {
		if (flow_is_live_io(flow)) {
			snapshot->workers[flow->destination->index].io_queues++;
			snapshot->xdp_queues += flow_is_lifted(flow);
			snapshot->socket_queues += flow_is_tcp(flow) && !flow_is_lifted(flow);
			snapshot->rdma_queues += !flow_is_tcp(flow);
		} else if (flow_is_live(flow) && !flow->queue->qid) {
			snapshot->admin_queues++;
		}
	}
}

static void take_troubles(struct snapshot *snapshot, struct server *server)
{
	struct bdev_health health;

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set) {
		snapshot->pending_bdevs += bdev->kind == BDEV_PLACEHOLDER;
		snapshot->failed_bdevs += bdev_get_health(bdev, &health) && health.has_failed;
	}
	list_for_each(struct pending_address, each, server_pending_addresses(server), in_server)
		snapshot->pending_addresses++;
	snapshot->has_unstored_state = server_has_unstored_state(server);
}

static void take_counter(void *context, const char *name, uint64_t value)
{
	struct snapshot *snapshot = context;

	assert(snapshot->counter_count < SNAPSHOT_MAX_COUNTERS);
	snapshot->counters[snapshot->counter_count].name = name;
	snapshot->counters[snapshot->counter_count++].value = value;
}

struct snapshot *snapshot_take(struct server *server)
{
	struct snapshot *snapshot = calloc(1, sizeof(*snapshot));

	if (!snapshot)
		return NULL;
	take_namespaces(snapshot, server_target(server));
	take_hosts(snapshot, server_target(server));
	take_drives(snapshot, bdev_set_devices(server_bdevs(server)));
	take_workers(snapshot, server_steering(server));
	take_troubles(snapshot, server);
	server_report_counters(server, take_counter, snapshot);
	snapshot->taken_at = clock_now();
	if (snapshot->lacks_memory) {
		snapshot_free(snapshot);
		return NULL;
	}
	return snapshot;
}

static void free_samples(struct io_samples *samples)
{
	for (size_t i = 0; i < samples->count; i++)
		free(samples->items[i].labels);
	free(samples->items);
}

void snapshot_free(struct snapshot *snapshot)
{
	free_samples(&snapshot->namespaces);
	free_samples(&snapshot->hosts);
	free(snapshot->drives);
	free(snapshot);
}
