/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens and closes a drive, and makes a bdev of each namespace that we can serve. */
#include "nvme/bdev/pci/drive.h"
#include "nvme/support/log.h"
#include "nvme/support/numa.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <nvme/util.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIN_BLOCK_SHIFT 9
#define MAX_BLOCK_SHIFT 16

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

static int drive_release(struct drive *drive, struct error *error)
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

static int allocate_queues(struct drive *drive, struct error *error)
{
	size_t size =
		sizeof(*drive->memory) + drive->queue_count * sizeof(drive->memory->queues[0]);

	drive->memory_size = align_up(size, sysconf(_SC_PAGESIZE));

	void *memory = mmap(NULL, drive->memory_size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	drive->memory = memory == MAP_FAILED ? NULL : memory;
	drive->queues = aligned_alloc(CACHE_LINE, drive->queue_count * sizeof(*drive->queues));
	if (!drive->memory || !drive->queues)
		return error_set(error, -ENOMEM, "out of memory for its queues");
	drive->pci.memory = &drive->memory->admin;
	for (unsigned i = 0; i < drive->queue_count; i++) {
		/* What forbids this has forbidden it for the buffers too, and the log has that. */
		numa_prefer_node(&drive->memory->queues[i], sizeof(drive->memory->queues[i]),
				 drive->set->threads[i].numa_node);
		drive_queue_init(drive, i);
	}
	return drive->pci.device->ops->map(drive->pci.device, drive->memory, drive->memory_size,
					   &drive->pci.memory_iova, error);
}

/* Fills NVME_IDENTIFY_DATA_SIZE bytes, with zeros on failure. Returns as an admin command does. */
static int identify(struct drive *drive, enum nvme_identify_cns structure, uint32_t nsid,
		    void *data, struct error *error)
{
	struct nvme_sqe command = {
		.opcode = nvme_admin_identify,
		.nsid = nsid,
		.prp = {pci_controller_iova(&drive->pci, drive->memory->admin.identify)},
		.cdw10 = structure,
	};
	int result = pci_controller_admin(&drive->pci, command, NULL, error);

	if (result == 0)
		memcpy(data, drive->memory->admin.identify, NVME_IDENTIFY_DATA_SIZE);
	else
		memset(data, 0, NVME_IDENTIFY_DATA_SIZE);
	return result;
}

/* Identify gives sizes as powers of two of the page size, and 0 for no limit. */
static uint32_t limit_in_bytes(uint8_t shift, uint32_t most)
{
	return shift && shift < 32 ? MIN(PCI_PAGE_SIZE << shift, most) : most;
}

static int read_limits(struct drive *drive, const struct nvme_id_ctrl *controller,
		       struct error *error)
{
	struct nvme_id_ctrl_nvm nvm = {0};

	if (pci_controller_can_identify(&drive->pci, NVME_IDENTIFY_CNS_CSI_CTRL) &&
	    identify(drive, NVME_IDENTIFY_CNS_CSI_CTRL, 0, &nvm, error) < 0)
		return error->code;
	drive->pci.quirks |= pci_quirks_of_model(controller);
	drive->max_transfer =
		limit_in_bytes(controller->mdts, pci_controller_max_transfer(&drive->pci));
	/* MDTS is not meant to bound Write Zeroes, but some drives apply it. */
	if ((controller->oncs & NVME_CTRL_ONCS_WRITE_ZEROES) &&
	    !(drive->pci.quirks & PCI_QUIRK_NO_WRITE_ZEROES))
		drive->max_write_zeroes = limit_in_bytes(nvm.wzsl ?: controller->mdts, 32 * MIB);
	if (controller->oncs & NVME_CTRL_ONCS_DSM)
		drive->max_deallocate = MIN(nvm.dmrsl ?: UINT32_MAX, nvm.dmsl ?: UINT32_MAX);
	return 0;
}

/* What a namespace says about itself. */
struct namespace_info {
	uint32_t nsid;
	struct nvme_id_ns data;
	struct nvme_lbaf format;
	uint8_t uuid[NVME_NIDT_UUID_LEN];
	uint8_t command_set;
};

static void parse_descriptors(struct namespace_info *info, const uint8_t *list)
{
	for (size_t at = 0; at + sizeof(struct nvme_ns_id_desc) < NVME_IDENTIFY_DATA_SIZE;) {
		struct nvme_ns_id_desc header;

		memcpy(&header, list + at, sizeof(header));
		at += sizeof(header);
		if (!header.nidl || at + header.nidl > NVME_IDENTIFY_DATA_SIZE)
			return;
		if (header.nidt == NVME_NIDT_UUID && header.nidl == NVME_NIDT_UUID_LEN)
			memcpy(info->uuid, list + at, header.nidl);
		else if (header.nidt == NVME_NIDT_NGUID && header.nidl == NVME_NIDT_NGUID_LEN)
			memcpy(info->data.nguid, list + at, header.nidl);
		else if (header.nidt == NVME_NIDT_EUI64 && header.nidl == NVME_NIDT_EUI64_LEN)
			memcpy(info->data.eui64, list + at, header.nidl);
		else if (header.nidt == NVME_NIDT_CSI)
			info->command_set = list[at];
		at += header.nidl;
	}
}

/* A namespace that the drive will not describe is left with a size of zero. */
static int read_info(struct drive *drive, struct namespace_info *info, struct error *error)
{
	uint8_t descriptors[NVME_IDENTIFY_DATA_SIZE], format;

	if (identify(drive, NVME_IDENTIFY_CNS_NS, info->nsid, &info->data, error) < 0)
		return error->code;
	nvme_id_ns_flbas_to_lbaf_inuse(info->data.flbas, &format);
	info->format = info->data.lbaf[format % ARRAY_SIZE(info->data.lbaf)];
	if (!info->data.nsze ||
	    !pci_controller_can_identify(&drive->pci, NVME_IDENTIFY_CNS_NS_DESC_LIST))
		return 0;
	if (identify(drive, NVME_IDENTIFY_CNS_NS_DESC_LIST, info->nsid, descriptors, error) < 0)
		return error->code;
	parse_descriptors(info, descriptors);
	return 0;
}

static const char *why_unusable(const struct drive *drive, const struct namespace_info *info)
{
	uint8_t shift = info->format.ds;

	if (info->command_set != NVME_CSI_NVM)
		return "it is not a plain block namespace";
	if (info->format.ms)
		return "its format has metadata (`nvme format` can change that, and erases it)";
	if (shift < MIN_BLOCK_SHIFT || shift > MAX_BLOCK_SHIFT ||
	    1U << shift > drive->max_transfer ||
	    (drive->max_write_zeroes && 1U << shift > drive->max_write_zeroes))
		return "its block size is not supported";
	return NULL;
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
	drive->references++;
	return &namespace->bdev;
}

/* Returns as pci_controller_admin() does. */
static int list_namespaces(struct drive *drive, const struct nvme_id_ctrl *controller,
			   struct nvme_ns_list *list, struct error *error)
{
	if (pci_controller_can_identify(&drive->pci, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST))
		return identify(drive, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0, list, error);
	for (uint32_t i = 0; i < ARRAY_SIZE(list->ns); i++)
		list->ns[i] = i < controller->nn ? i + 1 : 0;
	return 0;
}

/* `count` is right on failure too. */
static int open_namespaces(struct drive *drive, const struct bdev_options *options,
			   struct bdev **bdevs, unsigned capacity, unsigned *count,
			   struct error *error)
{
	struct nvme_id_ctrl controller;
	struct nvme_ns_list list;

	/* The drive has served with this list read, and its UUID may have come from there. */
	if (drive->keeps_identifiers)
		drive->pci.quirks &= ~PCI_QUIRK_NO_DESCRIPTOR_LIST;
	if (identify(drive, NVME_IDENTIFY_CNS_CTRL, 0, &controller, error) != 0 ||
	    read_limits(drive, &controller, error) < 0 ||
	    list_namespaces(drive, &controller, &list, error) != 0)
		return error->code;
	for (size_t i = 0; i < ARRAY_SIZE(list.ns) && list.ns[i]; i++) {
		struct namespace_info info = {.nsid = list.ns[i]};

		if (read_info(drive, &info, error) < 0)
			return error->code;
		if (!info.data.nsze)
			continue;

		const char *obstacle =
			*count == capacity ? "the drive has too many" : why_unusable(drive, &info);

		if (obstacle) {
			log_warning("%s: skipping namespace %u: %s", drive->pci.device->address,
				    info.nsid, obstacle);
			continue;
		}
		bdevs[*count] = namespace_create(drive, &controller, &info, options->name, error);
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

static int describe_late_namespace(struct drive *drive, struct nvme_id_ctrl *controller,
				   struct namespace_info *info, struct error *error)
{
	if (drive->epoch == DRIVE_EPOCH_DEAD || drive->broken_epoch == drive->epoch ||
	    !pci_controller_is_running(&drive->pci))
		return error_set(error, -EIO, "the drive has failed or gone; see the log");

	int result = identify(drive, NVME_IDENTIFY_CNS_CTRL, 0, controller, error)
			     ?: read_info(drive, info, error);

	/* Only a reset keeps an unanswered Identify from writing over the answer to the next. */
	if (result < 0) {
		drive->broken_epoch = drive->epoch;
		sem_post(&drive->wakeup);
	}
	if (result != 0)
		return error->code;

	const char *obstacle = info->data.nsze ? why_unusable(drive, info) : "it is gone";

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

	int result = describe_late_namespace(drive, &controller, &info, error);

	pthread_mutex_unlock(&drive->admin_lock);
	if (result < 0)
		return NULL;
	return namespace_create(drive, &controller, &info, name, error);
}

int drive_open(struct bdev_set *set, struct pci_device *device, const struct bdev_options *options,
	       struct bdev **bdevs, unsigned capacity, struct error *error)
{
	struct drive *drive = malloc(sizeof(*drive));
	unsigned count = 0;

	if (!drive) {
		error_set(error, -ENOMEM, "%s: out of memory", device->address);
		device->ops->close(device);
		return -ENOMEM;
	}
	*drive = (struct drive){
		.pci.device = device,
		.set = set,
		.queue_count = set->thread_count,
		.keeps_identifiers = json_get_flag(options->params, "nvmfx_keep_identifiers"),
		.references = 1,
		.health.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	drive_supervisor_init(drive);

	bool failed = pci_controller_read_capabilities(&drive->pci, error) < 0 ||
		      allocate_queues(drive, error) < 0 || drive_start(drive, error) < 0 ||
		      open_namespaces(drive, options, bdevs, capacity, &count, error) < 0 ||
		      drive_health_refresh(drive, error) < 0 ||
		      drive_supervisor_start(drive, error) < 0;

	if (failed) {
		error_prefix(error, "%s", device->address);
		while (count)
			bdev_close(bdevs[--count]);
	}
	drive_release(drive, &(struct error){0}); /* nothing has been written */
	return failed ? error->code : (int)count;
}
