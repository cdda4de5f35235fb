/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/metrics/sample.h"

#include "daemon/mirror_set.h"
#include "daemon/progress/list.h"
#include "daemon/steer/steering.h"
#include "daemon/steer/tcp_flow.h"
#include "daemon/subsystem_move/report.h"
#include "daemon/volume_stores.h"
#include "nvme/target/access.h"

#include <assert.h>
#include <stdlib.h>

#define ESCAPED_SIZE (2 * BDEV_NAME_SIZE)

static_assert(TARGET_NQN_SIZE <= BDEV_NAME_SIZE, "an NQN must fit too");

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

static void *allocate(struct metrics_sample *sample, size_t count, size_t size)
{
	void *memory = calloc(MAX(count, 1), size);

	sample->lacks_memory |= !memory;
	return memory;
}

static void take_namespace(struct metrics_sample *sample, const struct target_subsystem *subsystem,
			   const struct target_namespace *namespace)
{
	struct io_sample *item = &sample->namespaces.items[sample->namespaces.count];
	char nqn[ESCAPED_SIZE], name[ESCAPED_SIZE];

	if (asprintf(&item->labels, "subsystem=\"%s\",nsid=\"%u\",bdev=\"%s\"",
		     escape(subsystem->nqn, nqn), namespace->nsid,
		     escape(namespace->bdev->name, name)) < 0) {
		sample->lacks_memory = true;
		return;
	}
	item->size = namespace->block_count * namespace->block_size;
	target_namespace_totals(namespace, &item->totals);
	sample->namespaces.count++;
}

static void take_namespaces(struct metrics_sample *sample, struct target *target)
{
	sample->namespaces.items =
		allocate(sample, target_count_namespaces(target), sizeof(struct io_sample));
	if (!sample->namespaces.items)
		return;
	list_for_each(struct target_subsystem, subsystem, target_subsystems(target), in_target) {
		for (const struct target_namespace *each =
			     target_subsystem_next_namespace(subsystem, 0);
		     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
			take_namespace(sample, subsystem, each);
	}
}

static void take_host(void *context, const char *nqn, unsigned io_queues,
		      const struct io_totals *totals)
{
	struct metrics_sample *sample = context;
	struct io_sample *item = &sample->hosts.items[sample->hosts.count];
	char escaped[ESCAPED_SIZE];

	if (asprintf(&item->labels, "host=\"%s\"", escape(nqn, escaped)) < 0) {
		sample->lacks_memory = true;
		return;
	}
	item->io_queues = io_queues;
	item->totals = *totals;
	sample->hosts.count++;
}

static void take_hosts(struct metrics_sample *sample, const struct target *target)
{
	sample->hosts.items =
		allocate(sample, target_count_hosts(target), sizeof(struct io_sample));
	if (sample->hosts.items)
		target_visit_host_totals(target, take_host, sample);
}

static bool has_drive(const struct metrics_sample *sample, const char *address)
{
	for (size_t i = 0; i < sample->drive_count; i++) {
		if (strcmp(sample->drives[i].address, address) == 0)
			return true;
	}
	return false;
}

static void take_drives(struct metrics_sample *sample, struct list *bdevs)
{
	size_t most = 0;

	list_for_each(struct bdev, bdev, bdevs, in_set)
		most += bdev->drive_nsid != 0;
	sample->drives = allocate(sample, most, sizeof(*sample->drives));
	if (!sample->drives)
		return;
	list_for_each(struct bdev, bdev, bdevs, in_set) {
		struct drive_sample *item = &sample->drives[sample->drive_count];

		if (!bdev->drive_nsid || has_drive(sample, bdev->source) ||
		    !bdev_get_health(bdev, &item->health))
			continue;
		snprintf(item->address, sizeof(item->address), "%s", bdev->source);
		sample->drive_count++;
	}
}

static void take_volume(struct metrics_sample *sample, const char *store, const struct bdev *bdev)
{
	struct volume_sample *item = &sample->volumes[sample->volume_count];
	char name[ESCAPED_SIZE];
	struct volume_info info;

	volume_get_info(volume_of(bdev), &info);
	*item = (struct volume_sample){.size = info.size, .used = info.allocated};
	if (asprintf(&item->labels, "store=\"%s\",volume=\"%s\",bdev=\"%s\"", store,
		     escape(info.name, name), bdev->name) < 0)
		sample->lacks_memory = true;
	else
		sample->volume_count++;
}

static void take_store(struct metrics_sample *sample, struct volume_store *store)
{
	struct store_sample *item = &sample->stores[sample->store_count];
	struct volume_store_info info;
	char name[ESCAPED_SIZE];

	volume_store_get_info(store, &info);
	*item = (struct store_sample){.size = info.capacity,
				      .used = info.used,
				      .free = info.available,
				      .demand = volume_store_demand(store),
				      .refused_writes = info.refused_writes,
				      .has_failed = info.has_failed};
	if (asprintf(&item->labels, "store=\"%s\"", escape(info.name, name)) < 0) {
		sample->lacks_memory = true;
		return;
	}
	sample->store_count++;
	list_for_each(struct bdev, bdev, &volume_store_stack(store)->devices, in_stack)
		take_volume(sample, name, bdev);
}

static void take_stores(struct metrics_sample *sample, const struct volume_stores *stores)
{
	size_t count = 0;

	volume_stores_for_each(store, stores)
		count++;
	sample->stores = allocate(sample, count, sizeof(*sample->stores));
	sample->volumes =
		allocate(sample, count ? stores->set->device_count : 0, sizeof(*sample->volumes));
	if (sample->stores && sample->volumes)
		volume_stores_for_each(store, stores)
			take_store(sample, store);
}

static void take_workers(struct metrics_sample *sample, struct steering *steering)
{
	sample->worker_count = steering->flows.worker_count;
	for (unsigned i = 0; i < sample->worker_count; i++) {
		const struct worker *worker = &steering->flows.workers[i];

		sample->workers[i] = (struct worker_sample){
			.core = worker->core,
			.busy_time = counter_read(&worker->loop.busy_time),
			.commands = worker_commands(worker),
			.load = steering->loads.workers[i].load,
		};
	}
	list_for_each(struct flow, flow, &steering->flows.all, in_flows) {
		sample->secured_queues += flow_is_live(flow) && flow->queue->is_secured;
		if (flow_is_live_io(flow)) {
			sample->workers[flow->destination->index].io_queues++;
			sample->xdp_queues += flow_is_lifted(flow);
			sample->socket_queues += flow_is_tcp(flow) && !flow_is_lifted(flow);
			sample->rdma_queues += !flow_is_tcp(flow);
		} else if (flow_is_live(flow) && !flow->queue->qid) {
			sample->admin_queues++;
		}
	}
}

static void take_mirror(struct metrics_sample *sample, struct mirror *mirror)
{
	struct mirror_sample *item = &sample->mirrors[sample->mirror_count];
	char name[ESCAPED_SIZE];
	struct mirror_info info;

	mirror_get_info(mirror, &info);
	*item = (struct mirror_sample){
		.members = info.member_count,
		.current_members = info.current_count,
		.is_degraded = mirror_is_degraded(&info),
		.repaired_reads = info.repaired_reads,
		.unreadable_bytes = info.unreadable_bytes,
		.differing_blocks =
			info.differing_blocks - MIN(info.differing_blocks, info.repaired_blocks),
		.scrubbed_at = info.scrubbed_at,
	};
	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
		item->drops += info.members[slot].drops;
	if (asprintf(&item->labels, "mirror=\"%s\"", escape(mirror_bdev(mirror)->name, name)) < 0)
		sample->lacks_memory = true;
	else
		sample->mirror_count++;
}

static void take_mirrors(struct metrics_sample *sample, const struct mirror_set *mirrors)
{
	size_t count = 0;

	mirror_set_for_each(mirror, mirrors)
		count++;
	sample->mirrors = allocate(sample, count, sizeof(*sample->mirrors));
	if (sample->mirrors)
		mirror_set_for_each(mirror, mirrors)
			take_mirror(sample, mirror);
}

static void take_progress(struct metrics_sample *sample, struct rpc_service *service)
{
	json_object *list = service ? progress_list(service) : NULL;
	char name[ESCAPED_SIZE], plain[BDEV_NAME_SIZE];

	sample->progress = allocate(sample, json_count(list), sizeof(*sample->progress));
	for (size_t i = 0; !sample->lacks_memory && i < json_count(list); i++) {
		struct progress_sample *item = &sample->progress[i];
		json_object *each = json_at(list, i);

		item->done = json_get_number(each, "done");
		item->total = json_get_number(each, "total");
		snprintf(plain, sizeof(plain), "%s", json_get_text(each, "name"));
		if (asprintf(&item->labels, "kind=\"%s\",name=\"%s\"", json_get_text(each, "kind"),
			     escape(plain, name)) < 0)
			sample->lacks_memory = true;
		else
			sample->progress_count++;
	}
	sample->lacks_memory |= json_has_failed();
	json_object_put(list);
}

static void take_troubles(struct metrics_sample *sample, struct server *server)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set) {
		sample->pending_bdevs += bdev->placeholder_for != NULL;
		sample->failed_bdevs += bdev_has_failed(bdev);
	}
	list_for_each(struct pending_address, each, server_pending_addresses(server), in_server)
		sample->pending_addresses++;
	sample->has_unstored_state = server_has_unstored_state(server);
	sample->unfinished_switches = subsystem_moves_count_given_up(server_service(server));
	sample->is_drained = target_is_drained(server_target(server));
}

static void take_counter(void *context, const char *name, uint64_t value)
{
	struct metrics_sample *sample = context;

	assert(sample->counter_count < METRICS_MAX_COUNTERS);
	sample->counters[sample->counter_count].name = name;
	sample->counters[sample->counter_count++].value = value;
}

struct metrics_sample *metrics_sample_take(struct server *server)
{
	struct metrics_sample *sample = calloc(1, sizeof(*sample));

	if (!sample)
		return NULL;
	take_namespaces(sample, server_target(server));
	take_hosts(sample, server_target(server));
	take_drives(sample, bdev_set_devices(server_bdevs(server)));
	take_stores(sample, server_volume_stores(server));
	take_mirrors(sample, server_mirrors(server));
	take_progress(sample, server_service(server));
	take_workers(sample, server_steering(server));
	take_troubles(sample, server);
	server_report_counters(server, take_counter, sample);
	sample->taken_at = clock_now();
	if (sample->lacks_memory) {
		metrics_sample_free(sample);
		return NULL;
	}
	return sample;
}

static void free_samples(struct io_samples *samples)
{
	for (size_t i = 0; i < samples->count; i++)
		free(samples->items[i].labels);
	free(samples->items);
}

void metrics_sample_free(struct metrics_sample *sample)
{
	free_samples(&sample->namespaces);
	free_samples(&sample->hosts);
	free(sample->drives);
	for (size_t i = 0; i < sample->store_count; i++)
		free(sample->stores[i].labels);
	for (size_t i = 0; i < sample->volume_count; i++)
		free(sample->volumes[i].labels);
	for (size_t i = 0; i < sample->progress_count; i++)
		free(sample->progress[i].labels);
	for (size_t i = 0; i < sample->mirror_count; i++)
		free(sample->mirrors[i].labels);
	free(sample->mirrors);
	free(sample->progress);
	free(sample->stores);
	free(sample->volumes);
	free(sample);
}
