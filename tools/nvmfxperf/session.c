/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/session.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A namespace, and the target by which it is reached; or a device. */
struct perf_disk {
	const struct perf_target *target;
	const struct device *device;
	struct nvmfx_namespace ns;
};

struct disk_list {
	struct perf_disk *items;
	size_t count;
};

void target_set(struct perf_target *target, const struct nvmfx_address *address)
{
	target->address = *address;
	if (address->trtype == NVMF_TRTYPE_PCI)
		snprintf(target->name, sizeof(target->name), "PCIe %s", address->traddr);
	else
		snprintf(target->name, sizeof(target->name),
			 strchr(address->traddr, ':') ? "%s at [%s]:%s" : "%s at %s:%s",
			 address->subnqn[0] ? address->subnqn : "discovery", address->traddr,
			 address->trsvcid);
}

static int add_target(struct session *session, const struct host_path *path,
		      const struct nvmfx_address *address, struct error *error)
{
	struct perf_target *targets =
		reallocarray(session->targets, session->target_count + 1, sizeof(*targets));

	if (!targets)
		return error_set(error, -ENOMEM, "no memory for the list of targets");
	session->targets = targets;
	targets[session->target_count] =
		(struct perf_target){.extras = path_extras(session->options, path)};
	target_set(&targets[session->target_count++], address);
	return 0;
}

/* Of a subsystem's several listeners, one is used: the one that -r named, or else the first. */
static int add_discovered(struct session *session, size_t first, const struct host_path *path,
			  const struct nvmfx_address *found, struct error *error)
{
	const struct nvmfx_address *origin = &path->address;

	for (size_t i = first; i < session->target_count; i++) {
		if (strcmp(session->targets[i].address.subnqn, found->subnqn) != 0)
			continue;
		if (strcmp(found->traddr, origin->traddr) == 0 &&
		    (strcmp(found->trsvcid, origin->trsvcid) == 0 ||
		     strcmp(session->targets[i].address.traddr, origin->traddr) != 0))
			target_set(&session->targets[i], found);
		return 0;
	}
	return add_target(session, path, found, error);
}

static int discover(struct session *session, const struct host_path *origin, struct error *error)
{
	struct nvmfx_address *found = NULL;
	size_t count = 0, first = session->target_count;
	struct perf_target service;
	const struct host_extras extras = path_extras(session->options, origin);
	int failed = host_discover_from(&extras, &origin->address, &session->options->host, &found,
					&count, error);

	if (!failed && !count)
		failed = error_set(error, -ENOENT,
				   "no subsystem is offered to this host; add one, or name an "
				   "allowed host with hostnqn:");
	for (size_t i = 0; i < count && !failed; i++)
		failed = add_discovered(session, first, origin, &found[i], error);
	free(found);
	target_set(&service, &origin->address);
	return failed ? error_prefix(error, "%s", service.name) : 0;
}

static bool is_discovery(const struct nvmfx_address *address)
{
	return address->trtype != NVMF_TRTYPE_PCI &&
	       (!address->subnqn[0] || strcmp(address->subnqn, NVME_DISC_SUBSYS_NAME) == 0);
}

int session_find_targets(struct session *session, const struct options *options,
			 struct error *error)
{
	*session = (struct session){
		.options = options,
		.thread_count = MAX(options->core_count, 1),
	};
	for (unsigned i = 0; i < options->path_count; i++) {
		const struct host_path *path = &options->paths[i];

		if (is_discovery(&path->address) ? discover(session, path, error)
						 : add_target(session, path, &path->address, error))
			return error->code;
	}
	return 0;
}

static int append_disk(struct disk_list *disks, struct perf_disk disk, struct error *error)
{
	struct perf_disk *items = reallocarray(disks->items, disks->count + 1, sizeof(*items));

	if (!items)
		return error_set(error, -ENOMEM, "no memory for the list of namespaces");
	disks->items = items;
	items[disks->count++] = disk;
	return 0;
}

static int add_disk(struct disk_list *disks, const struct perf_target *target, uint32_t nsid,
		    struct error *error)
{
	struct perf_disk disk = {.target = target};

	if (nvmfx_namespace_identify(target->controller, nsid, &disk.ns, error))
		return error->code;
	return append_disk(disks, disk, error);
}

static int open_devices(struct session *session, struct disk_list *disks, struct error *error)
{
	const struct options *options = session->options;

	for (unsigned i = 0; i < options->device_count; i++) {
		struct device *device = &session->devices[session->device_count++];

		if (device_open(device, options->devices[i], load_writes(options), error) ||
		    append_disk(disks, (struct perf_disk){.device = device, .ns = device->ns},
				error))
			return error_prefix(error, "%s", options->devices[i]);
	}
	return 0;
}

static int open_target(const struct session *session, struct perf_target *target,
		       struct disk_list *disks, struct error *error)
{
	struct nvmfx_options options = session->options->host;
	uint32_t nsid = 0;

	/* Ask for all queues: how many are needed depends on the namespaces, not yet known. */
	options.io_queues = UINT16_MAX;
	target->controller =
		host_controller_open_from(&target->extras, &target->address, &options, error);
	if (!target->controller)
		return error->code;
	if (target->address.nsid)
		return add_disk(disks, target, target->address.nsid, error);
	while (!nvmfx_namespace_next(target->controller, &nsid, error)) {
		if (!nsid)
			return 0;
		if (add_disk(disks, target, nsid, error))
			break;
	}
	return error->code;
}

static bool is_same_namespace(const struct perf_disk *one, const struct perf_disk *other)
{
	if (!one->target || !other->target)
		return one->device == other->device;

	const char *nqn = one->target->address.subnqn;

	return one->ns.id == other->ns.id &&
	       (one->target == other->target ||
		(nqn[0] && strcmp(nqn, other->target->address.subnqn) == 0));
}

/* As in spdk_nvme_perf, namespaces and cores are paired in turn until each has been used. */
static size_t disk_of_job(const struct session *session, size_t index)
{
	return session->options->use_every_core ? index / session->thread_count
						: index % session->disk_count;
}

static int plan_jobs(struct session *session, const struct disk_list *disks, struct error *error)
{
	size_t count = session->options->use_every_core ? disks->count * session->thread_count
							: MAX(disks->count, session->thread_count);

	if (!disks->count)
		return error_set(error, -ENOENT, "%s: there is no namespace; add one",
				 session->targets[0].name);
	session->jobs = calloc(count, sizeof(*session->jobs));
	if (!session->jobs)
		return error_set(error, -ENOMEM, "no memory for %zu jobs", count);
	session->job_count = count;
	session->disk_count = disks->count;
	for (size_t i = 0; i < count; i++) {
		const struct perf_disk *disk = &disks->items[disk_of_job(session, i)];
		struct job *job = &session->jobs[i];

		job->options = session->options;
		job->target_name = disk->target ? disk->target->name : disk->device->path;
		job->controller = disk->target ? disk->target->controller : NULL;
		job->device = disk->device;
		job->disk = disk - disks->items;
		job->ns = disk->ns;
		job->index = i;
		for (size_t other = 0; other < count; other++) {
			if (is_same_namespace(disk, &disks->items[disk_of_job(session, other)])) {
				job->share += other < i;
				job->share_count++;
			}
		}
	}
	return 0;
}

static int open_targets(struct session *session, struct error *error)
{
	struct disk_list disks = {0};
	int failed = 0;

	for (size_t i = 0; i < session->target_count && !failed; i++) {
		if (open_target(session, &session->targets[i], &disks, error))
			failed = error_prefix(error, "%s", session->targets[i].name);
		else
			failed = session_poll(session, error);
	}
	if (!failed)
		failed = open_devices(session, &disks, error);
	if (!failed)
		failed = plan_jobs(session, &disks, error);
	free(disks.items);
	return failed;
}

static int open_job(struct session *session, struct job *job, struct error *error)
{
	if (job_open(job, error))
		return error_prefix(error, "%s", job->target_name);

	uint32_t queues =
		session->options->queues_per_job + session->options->unused_queues_per_job;

	for (uint32_t i = 0; job->controller && i < queues; i++) {
		if (job_add_queue(job, error))
			return error_prefix(error, "%s", job->target_name);
		if (session_poll(session, error))
			return error->code;
	}
	if (job->share || !load_writes(session->options) || session->options->force)
		return 0;
	if (job_check_signatures(job, error))
		return error_prefix(error, "%s", job->target_name);
	return session_poll(session, error);
}

int session_open(struct session *session, const struct options *options, struct error *error)
{
	if (session_find_targets(session, options, error) || open_targets(session, error))
		return error->code;
	for (size_t i = 0; i < session->job_count; i++)
		if (open_job(session, &session->jobs[i], error))
			return error->code;
	return 0;
}

int session_poll(struct session *session, struct error *error)
{
	for (size_t i = 0; i < session->target_count; i++) {
		const struct perf_target *target = &session->targets[i];

		if (target->controller && nvmfx_controller_poll(target->controller, error))
			return error_prefix(error, "%s", target->name);
	}
	return 0;
}

int session_close(struct session *session, struct error *error)
{
	int failed = 0;

	for (size_t i = 0; i < session->job_count; i++)
		job_close(&session->jobs[i]);
	for (size_t i = 0; i < session->target_count; i++) {
		const struct perf_target *target = &session->targets[i];

		if (target->controller && nvmfx_controller_close(target->controller, error))
			failed = error_prefix(error, "%s", target->name);
	}
	for (size_t i = 0; i < session->device_count; i++)
		device_close(&session->devices[i]);
	free(session->jobs);
	free(session->targets);
	return failed;
}
