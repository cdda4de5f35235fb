/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens and closes a remote controller, and makes a bdev of each namespace that we can serve. */
#include "nvme/bdev/remote/controller.h"
#include "nvme/bdev/remote/remote.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/support/undumped.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define LOCK_TIMEOUT SECOND

static void destroy(struct remote *remote)
{
	if (remote->controller)
		remote_disconnect(remote);
	if (remote->wakeup >= 0)
		close(remote->wakeup);
	if (remote->bounce_buffers)
		munmap(remote->bounce_buffers, remote->bounce_size);
	nvmfx_keys_free(remote->keys);
	free(remote->namespaces);
	free(remote->payloads);
	free(remote->queues);
	free(remote->label);
	free(remote);
}

void remote_bdev_mark_as_copy(struct bdev *bdev)
{
	if (bdev->kind == &bdev_remote_kind)
		remote_namespace_of(bdev)->is_copy = true;
}

static int check_flushed(const struct remote *remote, struct error *error)
{
	for (unsigned i = 0; i < remote->namespace_count; i++) {
		const struct remote_namespace *namespace = &remote->namespaces[i];

		if (!namespace->is_copy && unflushed_writes_exist(&namespace->unflushed))
			return error_set(error, -EIO,
					 "%s: cannot sync %s: %s; " BDEV_WRITES_MAY_BE_LOST,
					 remote->label, namespace->bdev.name,
					 remote->last_flush.code ? remote->last_flush.text
								 : "it is out of reach");
	}
	return 0;
}

int remote_namespace_close(struct bdev *bdev, struct error *error)
{
	struct remote *remote = remote_namespace_of(bdev)->remote;

	remote_namespace_of(bdev)->is_closed = true;
	if (--remote->references)
		return 0;
	remote_supervisor_stop(remote);

	int result = check_flushed(remote, error);

	destroy(remote);
	return result;
}

static void choose_uuid(uint8_t uuid[16], const struct remote *remote,
			const struct host_known_namespace *found)
{
	const uint8_t *own = uuid_is_null(found->identifiers.uuid) ? found->identifiers.nguid
								   : found->identifiers.uuid;
	char text[NVMF_NQN_SIZE + 64];
	uint64_t eui64;

	memcpy(&eui64, found->identifiers.eui64, sizeof(eui64));
	snprintf(text, sizeof(text), "nvmf\n%s\n%u\n%016" PRIx64, remote->options.address.subnqn,
		 found->ns.id, eui64);
	if (uuid_is_null(own))
		bdev_derive_uuid(uuid, text);
	else
		uuid_copy(uuid, own);
}

static int init_namespace(struct remote *remote, struct remote_namespace *namespace,
			  const char *controller_name, struct error *error)
{
	const struct host_known_namespace *found = &namespace->original;
	struct bdev *bdev = &namespace->bdev;
	char name[BDEV_NAME_SIZE + 16];
	struct bdev_options options = {
		.name = name,
		.block_count = found->ns.block_count,
		.block_size = found->ns.block_size,
	};

	namespace->remote = remote;
	namespace->is_present = true;
	*bdev = (struct bdev){
		.source = remote->label,
		.drive_nsid = found->ns.id,
		.has_write_cache = true, /* a later association may have one */
		.can_deallocate = remote->identity.oncs & NVME_CTRL_ONCS_DSM,
		.deallocated_reads_zeros = (found->deallocation_features & NVME_NS_DLFEAT_RB) ==
					   NVME_NS_DLFEAT_RB_ALL_0S,
		.hints = found->hints,
		.max_write_zeroes = remote->max_write_zeroes,
		.max_deallocate = (uint64_t)remote->max_deallocate * found->ns.block_size,
	};
	options.physical_block_size = bdev_physical_block_size(
		options.block_size, found->physical_blocks,
		MIN(remote_max_command_length(remote), REMOTE_BOUNCE_SIZE));
	snprintf(name, sizeof(name), "%sn%u", controller_name, found->ns.id);
	choose_uuid(options.uuid, remote, found);
	if (bdev_init(bdev, &bdev_remote_kind, &options, error) < 0)
		return error->code;
	if (!uuid_is_null(found->identifiers.nguid))
		memcpy(bdev->nguid, found->identifiers.nguid, sizeof(bdev->nguid));
	memcpy(bdev->eui64, found->identifiers.eui64, sizeof(bdev->eui64));
	bdev_identify_drive(bdev, &remote->identity);
	return 0;
}

static int describe_usable(struct remote *remote, uint32_t nsid, struct host_known_namespace *found,
			   struct error *error)
{
	if (host_namespace_describe(remote->controller, nsid, found, error))
		return error->code;
	if (found->command_set != NVME_CSI_NVM)
		return error_set(error, -ENOTSUP,
				 "namespace %u is zoned, or otherwise no plain block namespace",
				 nsid);
	return 0;
}

static int add_namespace(struct remote *remote, const char *name, uint32_t nsid,
			 struct error *error)
{
	struct remote_namespace *namespace = &remote->namespaces[remote->namespace_count];

	if (!describe_usable(remote, nsid, &namespace->original, error)) {
		if (init_namespace(remote, namespace, name, error))
			return error->code;
		remote->namespace_count++;
	} else if (!remote->controller->admin->failure.code) {
		log_warning("%s: %s; skipping it", remote->label, error->text);
	}
	return nvmfx_controller_poll(remote->controller, error);
}

static int find_namespaces(struct remote *remote, const char *name, unsigned capacity,
			   struct error *error)
{
	for (uint32_t nsid = 0;;) {
		if (nvmfx_namespace_next(remote->controller, &nsid, error))
			return error->code;
		if (nsid && remote->namespace_count == capacity)
			log_warning("%s: skipping the namespaces from %u on: there are too many",
				    remote->label, nsid);
		if (!nsid || remote->namespace_count == capacity)
			break;
		if (add_namespace(remote, name, nsid, error))
			return error->code;
	}
	if (!remote->namespace_count)
		return error_set(
			error, -ENODEV,
			"the subsystem shows this host no usable namespace; add one without "
			"metadata");
	return 0;
}

static struct bdev *add_late_namespace(struct remote *remote, const char *name, uint32_t nsid,
				       struct error *error)
{
	struct remote_namespace found = {0};
	uint32_t listed = nsid - 1;
	unsigned place = 0;

	while (place < remote->namespace_count &&
	       !remote_namespace_is_vacant(&remote->namespaces[place]))
		place++;
	if (place == remote->namespace_capacity) {
		error_set(error, -ENOSPC,
			  "there are too many namespaces; show this host fewer, and restart");
		return NULL;
	}
	/* A target may hide an NSID whose data has changed until its host has read the list. */
	if (nvmfx_namespace_next(remote->controller, &listed, error))
		return NULL;
	if (listed != nsid || describe_usable(remote, nsid, &found.original, error)) {
		if (!remote->controller->admin->failure.code)
			error_set(error, -ENODEV,
				  "namespace %u is gone or unusable; " BDEV_LOST_NAMESPACE_ADVICE,
				  nsid);
		return NULL;
	}
	found.original.ns.max_command_length = remote_max_command_length(remote);

	struct remote_namespace *namespace = &remote->namespaces[place];

	*namespace = found;
	if (init_namespace(remote, namespace, name, error)) {
		namespace->is_closed = true;
		return NULL;
	}
	remote->namespace_count = MAX(remote->namespace_count, place + 1);
	remote->references++;
	return &namespace->bdev;
}

/* The wait for the lock is bounded: the supervisor holds it throughout a reconnection. */
struct bdev *remote_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
				 struct error *error)
{
	struct remote *remote = remote_namespace_of(bdev)->remote;
	uint64_t limit = clock_now() + LOCK_TIMEOUT;
	const struct timespec deadline = {(time_t)(limit / SECOND), (long)(limit % SECOND)};
	struct bdev *sibling = NULL;

	error_set(error, -ENOTCONN, "the controller is out of reach; see the log");
	if (pthread_mutex_clocklock(&remote->admin_lock, CLOCK_MONOTONIC, &deadline) != 0)
		return NULL;
	if (remote->state == REMOTE_CONNECTED)
		sibling = add_late_namespace(remote, name, nsid, error);
	pthread_mutex_unlock(&remote->admin_lock);
	/* A notice or a failure may have been read along with the answers. */
	eventfd_write(remote->wakeup, 1);
	return sibling;
}

static bool map_bounce_buffers(struct remote *remote)
{
	remote->bounce_size = REMOTE_BOUNCE_SIZE * REMOTE_DEPTH * remote->set->thread_count;
	remote->bounce_buffers = undumped_map(remote->bounce_size, 0);
	return remote->bounce_buffers;
}

static int allocate(struct remote *remote, unsigned capacity, struct error *error)
{
	unsigned workers = remote->set->thread_count;

	remote->wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (remote->wakeup < 0)
		return error_set(error, -errno, "cannot create an eventfd: %m");
	remote->payloads_size =
		sizeof(*remote->payloads) + workers * sizeof(remote->payloads->ranges[0]);
	remote->payloads = calloc(1, remote->payloads_size);
	remote->namespace_capacity = capacity;
	remote->namespaces = calloc(capacity, sizeof(*remote->namespaces));
	remote->queues = aligned_alloc(CACHE_LINE, workers * sizeof(*remote->queues));
	if (!remote->label || !remote->payloads || !remote->namespaces || !remote->queues ||
	    (remote->options.is_isolated && !map_bounce_buffers(remote)))
		return error_set(error, -ENOMEM, "out of memory");
	for (unsigned i = 0; i < workers; i++)
		remote_queue_init(remote, i);
	remote_supervisor_init(remote);
	return 0;
}

struct remote *remote_create(struct bdev_set *set, const char *label,
			     const struct remote_options *options, unsigned capacity,
			     struct error *error)
{
	struct remote *remote = calloc(1, sizeof(*remote));

	if (!remote) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	remote->label = strdup(label);
	remote->options = *options;
	remote->set = set;
	if (allocate(remote, capacity, error) == 0)
		return remote;
	destroy(remote);
	return NULL;
}

static int start(struct remote *remote, const char *name, unsigned capacity, struct error *error)
{
	if (remote_connect(remote, error) || host_namespaces_forget(remote->controller, error) ||
	    find_namespaces(remote, name, capacity, error) || remote_open_pairs(remote, error))
		return error->code;
	/* Every association comes from the same host, even if its name was made up. */
	remote->options.address = remote->controller->address;
	return remote_supervisor_start(remote, error);
}

int remote_open(struct bdev_set *set, const char *name, const struct remote_options *options,
		struct bdev **bdevs, unsigned capacity, struct error *error)
{
	const struct nvmfx_address *address = &options->address;
	char label[BDEV_NAME_SIZE + sizeof(*address)];

	snprintf(label, sizeof(label), "%s (%s port %s)", name, address->traddr, address->trsvcid);

	struct remote *remote = remote_create(set, label, options, capacity, error);

	if (!remote)
		return error_prefix(error, "%s", label);
	if (start(remote, name, capacity, error)) {
		error_prefix(error, "%s", remote->label);
		destroy(remote);
		return error->code;
	}
	remote->references = remote->namespace_count;
	for (unsigned i = 0; i < remote->namespace_count; i++)
		bdevs[i] = &remote->namespaces[i].bdev;
	return (int)remote->namespace_count;
}
