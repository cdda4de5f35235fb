/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens and closes a drive, and makes a bdev of each namespace that we can serve. */
#include "nvme/bdev/pci/identify.h"
#include "nvme/support/log.h"
#include "nvme/support/numa.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The shutdown is what empties the drive's cache. */
static int shut_down(struct drive *drive, struct error *error)
{
	const char *address = drive->pci.device->address;

	if (!drive->pci.admin.entries)
		return 0;
	if (drive->epoch == DRIVE_EPOCH_DEAD || !pci_controller_is_running(&drive->pci)) {
		if (!drive->has_unflushed_writes)
			return 0;
		error_set(error, -EIO, "the drive has failed or gone");
	} else if (pci_controller_shut_down(&drive->pci, drive->created_queues, error) == 0) {
		return 0;
	} else if (!drive->has_unflushed_writes) {
		log_error("%s: %s", address, error->text);
		return 0;
	}

	const struct error cause = *error;

	return error_set(error, -EIO, "%s: cannot sync: %s; " BDEV_WRITES_MAY_BE_LOST, address,
			 cause.text);
}

struct drive *drive_hold(struct drive *drive)
{
	drive->references++;
	return drive;
}

int drive_release(struct drive *drive, struct error *error)
{
	struct pci_device *device = drive->pci.device;

	if (--drive->references)
		return 0;
	drive_supervisor_stop(drive);

	int result = shut_down(drive, error);

	device->ops->stop_dma(device);
	if (drive->pci.memory_iova)
		device->ops->unmap(device, drive->pci.memory_iova, drive->memory_size);
	device->ops->close(device);
	if (drive->memory)
		munmap(drive->memory, drive->memory_size);
	if (drive->memory_fd >= 0)
		close(drive->memory_fd);
	sem_destroy(&drive->wakeup);
	free(drive->queues);
	free(drive);
	return result;
}

int drive_namespace_close(struct bdev *bdev, struct error *error)
{
	struct drive_namespace *namespace = container_of(bdev, struct drive_namespace, bdev);
	struct drive *drive = namespace->drive;

	if (bdev->has_write_cache && unflushed_writes_exist(&namespace->unflushed))
		drive->has_unflushed_writes = true;
	free(namespace);
	return drive_release(drive, error);
}

size_t drive_memory_size(const struct drive *drive)
{
	size_t size =
		sizeof(*drive->memory) + drive->queue_count * sizeof(drive->memory->queues[0]);

	return align_up(size, sysconf(_SC_PAGESIZE));
}

int drive_lay_out_queues(struct drive *drive, struct error *error)
{
	drive->queues = aligned_alloc(CACHE_LINE, drive->queue_count * sizeof(*drive->queues));
	if (!drive->memory || !drive->queues)
		return error_set(error, -ENOMEM, "out of memory for its queues");
	drive->pci.memory = &drive->memory->admin;
	for (unsigned i = 0; i < drive->queue_count; i++)
		drive_queue_init(drive, i);
	return 0;
}

static int allocate_queues(struct drive *drive, struct error *error)
{
	drive->memory_size = drive_memory_size(drive);
	drive->memory = undumped_map_shared("drive queues", drive->memory_size, &drive->memory_fd);
	if (drive_lay_out_queues(drive, error) < 0)
		return error->code;
	/* What forbids this has forbidden it for the buffers too, and the log has that. */
	for (unsigned i = 0; i < drive->queue_count; i++)
		numa_prefer_node(&drive->memory->queues[i], sizeof(drive->memory->queues[i]),
				 drive->set->threads[i].numa_node);
	return drive->pci.device->ops->map(drive->pci.device, drive->memory, drive->memory_size,
					   &drive->pci.memory_iova, error);
}

/* Commands are split at the drive's I/O boundary, unless that would tear a physical block. */
static void set_boundary(struct drive_namespace *namespace, const struct nvme_id_ctrl *controller)
{
	struct bdev *bdev = &namespace->bdev;

	if ((namespace->drive->pci.quirks & PCI_QUIRK_STRIPES) && controller->mdts)
		bdev->hints.io_boundary = namespace->drive->max_transfer / bdev->block_size;
	if (is_power_of_two(bdev->hints.io_boundary) &&
	    bdev->hints.io_boundary >= bdev->physical_block_size / bdev->block_size)
	namespace->boundary = bdev->hints.io_boundary;
}

static struct bdev *namespace_create(struct drive *drive, const struct nvme_id_ctrl *controller,
				     const struct namespace_info *info, const char *drive_name,
				     struct error *error)
{
	struct drive_namespace *namespace = malloc(sizeof(*namespace));
	char name[BDEV_NAME_SIZE + 16];
	struct bdev_options options = {
		.name = name,
		.block_count = info->data.nsze,
		.block_size = 1U << info->format.ds,
	};

	if (!namespace) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	*namespace = (struct drive_namespace){
		.bdev.source = drive->pci.device->address,
		.bdev.drive_nsid = info->nsid,
		.bdev.has_write_cache = controller->vwc & NVME_CTRL_VWC_PRESENT,
		.bdev.can_deallocate = drive->max_deallocate,
		.bdev.deallocated_reads_zeros =
			(info->data.dlfeat & NVME_NS_DLFEAT_RB) == NVME_NS_DLFEAT_RB_ALL_0S,
		.bdev.hints = ns_hints_read(&info->data),
		.bdev.max_write_zeroes = drive->max_write_zeroes,
		.bdev.max_deallocate = (uint64_t)drive->max_deallocate * options.block_size,
		.drive = drive,
		.zeroes_can_deallocate = info->data.dlfeat & NVME_NS_DLFEAT_WRITE_ZEROES,
	};
	options.physical_block_size = bdev_physical_block_size(
		options.block_size, ns_physical_blocks(&info->data), drive->max_transfer);
	snprintf(name, sizeof(name), "%sn%u", drive_name, info->nsid);
	if (bdev_init(&namespace->bdev, &bdev_pci_kind, &options, error) < 0) {
		free(namespace);
		return NULL;
	}
	set_boundary(namespace, controller);
	drive_identify_namespace(namespace, controller, &info->data, info->uuid);
	drive->largest_block = MAX(drive->largest_block, namespace->bdev.physical_block_size);
	drive_hold(drive);
	return &namespace->bdev;
}

/* `count` is right on failure too. */
static int create_namespaces(struct drive *drive, const char *name, struct bdev **bdevs,
			     unsigned capacity, unsigned *count, struct error *error)
{
	struct nvme_id_ctrl controller;
	struct nvme_ns_list list;

	if (drive_identify_controller(drive, &controller, error) != 0 ||
	    drive_list_namespaces(drive, &controller, &list, error) != 0)
		return error->code;
	for (size_t i = 0; i < ARRAY_SIZE(list.ns) && list.ns[i]; i++) {
		struct namespace_info info = {.nsid = list.ns[i]};

		if (drive_read_namespace(drive, &info, error) < 0)
			return error->code;
		if (!info.data.nsze)
			continue;

		const char *obstacle = *count == capacity ? "the drive has too many"
							  : drive_why_unusable(drive, &info);

		if (obstacle) {
			log_warning("%s: skipping namespace %u: %s", drive->pci.device->address,
				    info.nsid, obstacle);
			continue;
		}
		bdevs[*count] = namespace_create(drive, &controller, &info, name, error);
		if (!bdevs[*count])
			return error->code;
		drive_tell_from_siblings(bdevs[*count], bdevs, *count);
		++*count;
	}
	if (*count == 0)
		return error_set(error, -ENODEV,
				 "the drive has no usable namespace; create or format one without "
				 "metadata, using nvme-cli");
	return 0;
}

static int open_namespaces(struct drive *drive, const char *name, struct bdev **bdevs,
			   unsigned capacity, struct error *error)
{
	unsigned count = 0;

	if (create_namespaces(drive, name, bdevs, capacity, &count, error) == 0)
		return (int)count;
	while (count)
		bdev_close(bdevs[--count]);
	return error->code;
}

int drive_reopen_namespaces(struct drive *drive, const char *name, struct bdev **bdevs,
			    unsigned capacity, struct error *error)
{
	if (drive_lock(drive, error) < 0)
		return error->code;
	return drive_unlock(drive, open_namespaces(drive, name, bdevs, capacity, error));
}

static int describe_late_namespace(struct drive *drive, struct nvme_id_ctrl *controller,
				   struct namespace_info *info, struct error *error)
{
	if (drive->epoch == DRIVE_EPOCH_DEAD || drive->broken_epoch == drive->epoch ||
	    !pci_controller_is_running(&drive->pci))
		return error_set(error, -EIO, "the drive has failed or gone; see the log");

	if (drive_identify_controller(drive, controller, error) != 0 ||
	    drive_read_namespace(drive, info, error) < 0)
		return error->code;

	const char *obstacle = info->data.nsze ? drive_why_unusable(drive, info) : "it is gone";

	return obstacle ? error_set(error, -ENODEV, "namespace %u: %s; " BDEV_LOST_NAMESPACE_ADVICE,
				    info->nsid, obstacle)
			: 0;
}

struct bdev *drive_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
				struct error *error)
{
	struct drive *drive = container_of(bdev, struct drive_namespace, bdev)->drive;
	struct namespace_info info = {.nsid = nsid};
	struct nvme_id_ctrl controller = {0};

	pthread_mutex_lock(&drive->admin_lock);

	struct bdev *sibling = describe_late_namespace(drive, &controller, &info, error) == 0
				       ? namespace_create(drive, &controller, &info, name, error)
				       : NULL;

	drive_unlock(drive, 0);
	return sibling;
}

static int bring_up(struct drive *drive, struct error *error)
{
	struct nvme_id_ctrl controller;

	if (pci_controller_read_capabilities(&drive->pci, error) < 0 ||
	    allocate_queues(drive, error) < 0 || drive_start(drive, error) < 0)
		return error->code;
	/* The drive has served with this list read, and its UUID may have come from there. */
	if (drive->keeps_identifiers)
		drive->pci.quirks &= ~PCI_QUIRK_NO_DESCRIPTOR_LIST;
	if (drive_identify_controller(drive, &controller, error) != 0 ||
	    drive_read_limits(drive, &controller, error) < 0)
		return error->code;
	return drive_health_refresh(drive, error);
}

/* Releases a drive to which nothing has been written. */
static int abandon(struct drive *drive, struct error *error)
{
	error_prefix(error, "%s", drive->pci.device->address);
	drive_release(drive, &(struct error){0});
	return error->code;
}

struct drive *drive_alloc(struct bdev_set *set, struct pci_device *device, struct error *error)
{
	struct drive *drive = malloc(sizeof(*drive));

	if (!drive) {
		error_set(error, -ENOMEM, "%s: out of memory", device->address);
		return NULL;
	}
	*drive = (struct drive){
		.pci.device = device,
		.set = set,
		.memory_fd = -1,
		.queue_count = set->thread_count,
		.references = 1,
		.health.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	drive_supervisor_init(drive);
	return drive;
}

/* The drive has no supervisor yet. */
static struct drive *create_drive(struct bdev_set *set, struct pci_device *device,
				  bool keeps_identifiers, struct error *error)
{
	struct drive *drive = drive_alloc(set, device, error);

	if (!drive) {
		device->ops->close(device);
		return NULL;
	}
	drive->keeps_identifiers = keeps_identifiers;
	if (bring_up(drive, error) == 0)
		return drive;
	abandon(drive, error);
	return NULL;
}

struct drive *drive_open_bare(struct bdev_set *set, struct pci_device *device, struct error *error)
{
	struct drive *drive = create_drive(set, device, false, error);

	if (!drive || drive_supervisor_start(drive, error) == 0)
		return drive;
	abandon(drive, error);
	return NULL;
}

int drive_open(struct bdev_set *set, struct pci_device *device, const struct bdev_options *options,
	       struct bdev **bdevs, unsigned capacity, struct error *error)
{
	struct drive *drive = create_drive(
		set, device, json_get_flag(options->params, "nvmfx_keep_identifiers"), error);

	if (!drive)
		return error->code;

	int count = open_namespaces(drive, options->name, bdevs, capacity, error);

	if (count > 0 && drive_supervisor_start(drive, error) == 0) {
		drive_release(drive, error); /* its namespaces hold it */
		return count;
	}
	while (count > 0)
		bdev_close(bdevs[--count]);
	return abandon(drive, error);
}
