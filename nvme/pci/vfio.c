/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A domain's drives share one vfio container, which lives while it has a device. The domain's lock
 * guards it. Drives in one IOMMU group share the group's descriptor, which the kernel hands out
 * only once. An I/O virtual address (IOVA) is never used twice, except that upgrades alternate
 * between two places for the region: a new one each time would use up a small IOMMU's addresses.
 */
#include "nvme/pci/vfio.h"

#include "nvme/pci/iova.h"
#include "nvme/pci/topology.h"
#include "nvme/support/log.h"
#include "nvmfx/list.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define FIRST_DOORBELL 0x1000

struct vfio_container {
	int fd;
	struct list devices;
	uint64_t next_iova;
	uint64_t region_iova;		 /* 0 until the first group is in */
	uint64_t spare_iova, spare_size; /* where an earlier daemon had its region, or 0 */
};

struct vfio_device {
	struct pci_device pci;
	struct vfio_domain *domain;
	struct list in_container;
	int group, group_fd, fd;
	uint8_t *registers;
	off_t registers_offset, config_offset;
};

static struct vfio_device *vfio_of(struct pci_device *pci)
{
	return container_of(pci, struct vfio_device, pci);
}

static uint64_t choose_iova(const struct vfio_container *container,
			    const struct iova_windows *windows, size_t size)
{
	static const struct vfio_iova_range everything = {.end = UINT64_MAX};
	union {
		struct vfio_iommu_type1_info info;
		uint8_t bytes[4096];
	} reply = {.bytes = {0}};

	reply.info.argsz = sizeof(reply);
	if (ioctl(container->fd, VFIO_IOMMU_GET_INFO, &reply) < 0)
		return 0;
	for (uint32_t offset = reply.info.cap_offset; offset;) {
		struct vfio_iommu_type1_info_cap_iova_range capability;
		struct vfio_iova_range ranges[sizeof(reply) / sizeof(everything)];

		/* Copied out, because older kernels do not align capabilities. */
		memcpy(&capability, reply.bytes + offset, sizeof(capability));
		if (capability.header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
			memcpy(ranges, reply.bytes + offset + sizeof(capability),
			       capability.nr_iovas * sizeof(everything));
			return iova_choose(ranges, capability.nr_iovas, windows,
					   container->next_iova, size);
		}
		offset = capability.header.next;
	}
	return iova_choose(&everything, 1, windows, container->next_iova, size);
}

static int reserve_iova(struct vfio_container *container, size_t size, uint64_t *iova,
			struct error *error)
{
	struct iova_windows windows = {0};
	int result = iova_read_windows(&windows, PCI_DEVICES "/*/resource");
	size_t assigned = windows.count;

	/*
	 * A device that comes later may be put anywhere in a host bridge's windows. Only root sees
	 * those, and they may leave no room, so we avoid them if we can.
	 */
	result = result ?: iova_read_windows(&windows, "/proc/iomem");
	*iova = choose_iova(container, &windows, size);
	windows.count = assigned;
	*iova = *iova ?: choose_iova(container, &windows, size);
	free(windows.ranges);
	if (result < 0)
		return error_set(error, result, "out of memory");
	if (!*iova)
		return error_set(error, -ENOSPC,
				 "the IOMMU has no room for %zu KiB between 4 and 512 GiB; export "
				 "the drive's block device instead",
				 size / KIB);
	container->next_iova = *iova + size;
	return 0;
}

static int map_at(const struct vfio_container *container, void *memory, size_t size, uint64_t iova,
		  struct error *error)
{
	struct vfio_iommu_type1_dma_map map = {
		.argsz = sizeof(map),
		.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
		.vaddr = (uintptr_t)memory,
		.iova = iova,
		.size = size,
	};
	struct rlimit limit;

	if (ioctl(container->fd, VFIO_IOMMU_MAP_DMA, &map) == 0)
		return 0;
	if (errno == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
	    limit.rlim_cur != RLIM_INFINITY)
		return error_set(error, -ENOMEM,
				 "cannot pin %zu KiB for DMA: the locked-memory limit is %zu KiB; "
				 "raise it (`ulimit -l`, LimitMEMLOCK=) or grant CAP_IPC_LOCK",
				 size / KIB, (size_t)limit.rlim_cur / KIB);
	return error_set(error, -errno, "cannot map %zu KiB for DMA: %m; see `dmesg`", size / KIB);
}

static void unmap_at(const struct vfio_container *container, uint64_t iova, size_t size)
{
	struct vfio_iommu_type1_dma_unmap unmap = {
		.argsz = sizeof(unmap), .iova = iova, .size = size};

	ioctl(container->fd, VFIO_IOMMU_UNMAP_DMA, &unmap);
}

static int container_map(struct vfio_container *container, void *memory, size_t size,
			 uint64_t *iova, struct error *error)
{
	uint64_t chosen;

	if (reserve_iova(container, size, &chosen, error) < 0 ||
	    map_at(container, memory, size, chosen, error) < 0)
		return error->code;
	*iova = chosen;
	return 0;
}

int vfio_region_map(struct vfio_domain *domain, void *memory, size_t offset, size_t size,
		    struct error *error)
{
	return map_at(domain->container, memory, size, domain->container->region_iova + offset,
		      error);
}

void vfio_region_unmap(struct vfio_domain *domain, size_t offset, size_t size)
{
	unmap_at(domain->container, domain->container->region_iova + offset, size);
}

static int open_node(const char *path, struct error *error)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno == EBUSY)
		return error_set(error, -EBUSY,
				 "in use: another process holds its IOMMU group; stop that first "
				 "(`fuser %s` names it)",
				 path);
	return error_set(error, -errno, "cannot open %s: %m; %s", path,
			 errno == ENOENT ? "run where /dev/vfio is present"
					 : "run as root, or give this user the file");
}

static struct vfio_container *container_create(struct error *error)
{
	struct vfio_container *container = calloc(1, sizeof(*container));

	if (!container) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	list_init(&container->devices);
	container->fd = open_node("/dev/vfio/vfio", error);
	if (container->fd < 0) {
		free(container);
		return NULL;
	}
	return container;
}

/* A container can have an IOMMU, and so mappings, only once it has a group. */
static int container_start(struct vfio_domain *domain, struct error *error)
{
	struct vfio_container *container = domain->container;

	if (ioctl(container->fd, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) < 0)
		return error_set(error, -errno, "cannot use the IOMMU: %m; %s",
				 errno == EPERM ? "turn on interrupt remapping (intremap=on)"
						: "try `modprobe vfio_iommu_type1`");
	if (!domain->region)
		return reserve_iova(container, domain->region_size, &container->region_iova, error);
	return container_map(container, domain->region, domain->region_size,
			     &container->region_iova, error);
}

static int open_group(struct vfio_device *device, struct error *error)
{
	struct vfio_container *container = device->domain->container;
	struct vfio_group_status status = {.argsz = sizeof(status)};
	char path[32], blockers[400];

	snprintf(path, sizeof(path), "/dev/vfio/%d", device->group);
	device->group_fd = open_node(path, error);
	if (device->group_fd < 0)
		return error->code;
	if (ioctl(device->group_fd, VFIO_GROUP_GET_STATUS, &status) < 0)
		return error_set(error, -errno, "cannot query %s: %m", path);
	if (!(status.flags & VFIO_GROUP_FLAGS_VIABLE)) {
		pci_describe_group_blockers(device->group, blockers, sizeof(blockers));
		return error_set(error, -EBUSY,
				 "it shares IOMMU group %d with %s; bind those to vfio-pci too, or "
				 "move the drive to another slot",
				 device->group, blockers);
	}
	if (ioctl(device->group_fd, VFIO_GROUP_SET_CONTAINER, &container->fd) < 0)
		return error_set(error, -errno, "cannot attach IOMMU group %d: %m; see `dmesg`",
				 device->group);
	return container->region_iova ? 0 : container_start(device->domain, error);
}

static int join_group(struct vfio_device *device, struct error *error)
{
	const struct vfio_device *sibling = NULL;

	list_for_each(struct vfio_device, other, &device->domain->container->devices,
		      in_container) {
		if (strcmp(other->pci.address, device->pci.address) == 0)
			return error_set(error, -EEXIST, "the drive is attached already");
		if (other->group == device->group)
			sibling = other;
	}
	if (!sibling)
		return open_group(device, error);
	device->group_fd = fcntl(sibling->group_fd, F_DUPFD_CLOEXEC, 0);
	if (device->group_fd < 0)
		return error_set(error, -errno, "cannot share its IOMMU group: %m");
	return 0;
}

static bool set_bus_master(const struct vfio_device *device, bool enabled)
{
	off_t offset = device->config_offset + PCI_COMMAND;
	uint16_t command;

	if (pread(device->fd, &command, sizeof(command), offset) != sizeof(command))
		return false;
	command |= PCI_COMMAND_MEMORY | PCI_COMMAND_INTX_DISABLE;
	command = enabled ? command | PCI_COMMAND_MASTER : command & ~PCI_COMMAND_MASTER;
	/* Reading back waits for the writes that the device has already sent. */
	return pwrite(device->fd, &command, sizeof(command), offset) == sizeof(command) &&
	       pread(device->fd, &command, sizeof(command), offset) == sizeof(command);
}

static int map_registers(struct vfio_device *device, struct error *error)
{
	struct vfio_region_info bar = {.argsz = sizeof(bar), .index = VFIO_PCI_BAR0_REGION_INDEX};
	struct vfio_region_info config = {.argsz = sizeof(config),
					  .index = VFIO_PCI_CONFIG_REGION_INDEX};

	if (device->fd < 0 || ioctl(device->fd, VFIO_DEVICE_GET_REGION_INFO, &bar) < 0 ||
	    ioctl(device->fd, VFIO_DEVICE_GET_REGION_INFO, &config) < 0)
		return error_set(error, -errno, "vfio cannot open the drive: %m; see `dmesg`");

	void *registers =
		mmap(NULL, bar.size, PROT_READ | PROT_WRITE, MAP_SHARED, device->fd, bar.offset);

	if (registers == MAP_FAILED)
		return error_set(error, -errno, "cannot map its registers: %m; see `dmesg`");
	device->registers = registers;
	device->pci.register_size = bar.size;
	device->registers_offset = (off_t)bar.offset;
	device->config_offset = config.offset;
	return 0;
}

static int open_function(struct vfio_device *device, struct error *error)
{
	uint16_t ids[2];

	device->fd = ioctl(device->group_fd, VFIO_GROUP_GET_DEVICE_FD, device->pci.address);
	if (map_registers(device, error) < 0)
		return error->code;
	if (pread(device->fd, ids, sizeof(ids), device->config_offset + PCI_VENDOR_ID) !=
	    sizeof(ids))
		return error_set(error, -EIO, "cannot read its PCI ids; see `dmesg`");
	device->pci.vendor_id = ids[0];
	device->pci.device_id = ids[1];
	if (!set_bus_master(device, true))
		return error_set(error, -EIO, "cannot enable bus mastering; see `dmesg`");
	return 0;
}

/* The kernel resets the function, and waits a minute for one that has gone unannounced. */
static void close_function(struct vfio_device *device)
{
	if (device->registers)
		munmap(device->registers, device->pci.register_size);
	if (device->fd >= 0)
		close(device->fd);
	device->registers = NULL;
	device->fd = -1;
}

/* With the domain's lock held. */
static void device_free(struct vfio_device *device)
{
	struct vfio_container *container = device->domain->container;

	close_function(device);
	if (device->group_fd >= 0)
		close(device->group_fd);
	list_remove(&device->in_container);
	if (container && list_is_empty(&container->devices)) {
		close(container->fd);
		free(container);
		device->domain->container = NULL;
	}
	free(device);
}

/*
 * Once the kernel has found a drive without power, touching its mapping raises SIGBUS, while the
 * descriptor only fails. So the mapping is just for the doorbells of a drive that has come up.
 */
static uint32_t vfio_read(struct pci_device *pci, size_t offset)
{
	const struct vfio_device *device = vfio_of(pci);
	uint32_t value;

	if (pread(device->fd, &value, sizeof(value), device->registers_offset + (off_t)offset) !=
	    sizeof(value))
		return UINT32_MAX;
	return value;
}

static void vfio_write(struct pci_device *pci, size_t offset, uint32_t value)
{
	const struct vfio_device *device = vfio_of(pci);

	if (likely(offset >= FIRST_DOORBELL))
		*(volatile uint32_t *)(device->registers + offset) = value;
	else
		(void)!pwrite(device->fd, &value, sizeof(value),
			      device->registers_offset + (off_t)offset);
}

static int vfio_map(struct pci_device *pci, void *memory, size_t size, uint64_t *iova,
		    struct error *error)
{
	struct vfio_domain *domain = vfio_of(pci)->domain;

	pthread_mutex_lock(&domain->lock);

	int result = container_map(domain->container, memory, size, iova, error);

	pthread_mutex_unlock(&domain->lock);
	return result;
}

static void vfio_unmap(struct pci_device *pci, uint64_t iova, size_t size)
{
	unmap_at(vfio_of(pci)->domain->container, iova, size);
}

/* The kernel chooses the method, and uses none that would reset another function too. */
static int vfio_reset(struct pci_device *pci, struct error *error)
{
	const struct vfio_device *device = vfio_of(pci);

	if (ioctl(device->fd, VFIO_DEVICE_RESET) < 0)
		return error_set(error, -errno, "cannot reset its PCI function: %m");
	if (!set_bus_master(device, true))
		return error_set(error, -EIO, "cannot enable bus mastering; see `dmesg`");
	return 0;
}

static void vfio_stop_dma(struct pci_device *pci)
{
	const struct vfio_device *device = vfio_of(pci);

	/* A function that has been reset has no queues, and so nothing to transfer. */
	if (!set_bus_master(device, false) && ioctl(device->fd, VFIO_DEVICE_RESET) < 0)
		log_error("%s: cannot turn off bus mastering or reset the drive: %m; unless it has "
			  "been removed, it may still write to I/O buffers, so stop nvmfxd",
			  pci->address);
}

static void vfio_close(struct pci_device *pci)
{
	struct vfio_domain *domain = vfio_of(pci)->domain;

	close_function(vfio_of(pci));
	pthread_mutex_lock(&domain->lock);
	device_free(vfio_of(pci));
	pthread_mutex_unlock(&domain->lock);
}

static const struct pci_device_ops vfio_ops = {
	.read = vfio_read,
	.write = vfio_write,
	.map = vfio_map,
	.unmap = vfio_unmap,
	.reset = vfio_reset,
	.stop_dma = vfio_stop_dma,
	.close = vfio_close,
};

/* With the domain's lock held. */
static int attach(struct vfio_device *device, struct error *error)
{
	struct vfio_domain *domain = device->domain;

	if (!domain->container)
		domain->container = container_create(error);
	if (!domain->container || join_group(device, error) < 0)
		return error_prefix(error, "%s", device->pci.address);
	device->pci.region_iova = domain->container->region_iova;
	list_append(&domain->container->devices, &device->in_container);
	return 0;
}

static int locate(struct vfio_device *device, const char *text, struct error *error)
{
	char driver[PCI_DRIVER_NAME_SIZE], *address = device->pci.address;

	if (pci_find_drive(text, address, error) < 0)
		return error->code;
	device->group = pci_iommu_group(address, error);
	if (device->group < 0)
		return error->code;
	pci_driver_name(address, driver);
	if (strcmp(driver, VFIO_DRIVER) != 0)
		return error_set(error, -ENODEV,
				 "%s: bound to %s, not vfio-pci; run `nvmfxd bind %s` first",
				 address, driver[0] ? driver : "no driver", address);
	return 0;
}

static struct vfio_device *device_alloc(struct vfio_domain *domain, const char *address,
					struct error *error)
{
	struct vfio_device *device = malloc(sizeof(*device));

	if (!device) {
		error_set(error, -ENOMEM, "%s: out of memory", address);
		return NULL;
	}
	*device = (struct vfio_device){
		.pci.ops = &vfio_ops, .domain = domain, .group_fd = -1, .fd = -1};
	list_init(&device->in_container);
	return device;
}

struct pci_device *vfio_device_open(struct vfio_domain *domain, const char *address,
				    struct error *error)
{
	struct vfio_device *device = device_alloc(domain, address, error);

	if (!device)
		return NULL;
	pthread_mutex_lock(&domain->lock);

	bool failed = locate(device, address, error) < 0 || attach(device, error) < 0;

	if (failed)
		device_free(device);
	pthread_mutex_unlock(&domain->lock);
	if (failed)
		return NULL;
	/* Without the lock: this resets the function too, and other drives must not wait for that.
	 */
	if (open_function(device, error) == 0)
		return &device->pci;
	error_prefix(error, "%s", device->pci.address);
	vfio_close(&device->pci);
	return NULL;
}

/* Upgrades. Pages stay pinned, and mapped for DMA, after the process that mapped them has gone. */

static const struct parcel_member container_members[] = {
	PARCEL_NUMBER("next_iova", struct vfio_container, next_iova),
	PARCEL_NUMBER("region_iova", struct vfio_container, region_iova),
	PARCEL_NUMBER("spare_iova", struct vfio_container, spare_iova),
	PARCEL_NUMBER("spare_size", struct vfio_container, spare_size),
	{0},
};

static const struct parcel_member device_members[] = {
	PARCEL_NUMBER("iommu_group", struct vfio_device, group),
	PARCEL_NUMBER("vendor_id", struct vfio_device, pci.vendor_id),
	PARCEL_NUMBER("device_id", struct vfio_device, pci.device_id),
	{0},
};

void vfio_device_describe(struct pci_device *device, struct parcel *parcel)
{
	const struct vfio_domain *domain = vfio_of(device)->domain;

	parcel_put_fd(parcel, "vfio_container", domain->container->fd);
	parcel_put_members(parcel, container_members, domain->container);
	parcel_put_number(parcel, "region_size", domain->region_size);
	parcel_put_fd(parcel, "vfio_group", vfio_of(device)->group_fd);
	parcel_put_fd(parcel, "vfio_device", vfio_of(device)->fd);
	parcel_put_members(parcel, device_members, vfio_of(device));
}

/* A successor maps its region at the spare place, or else beyond all that is in use. */
static void unmap_leftovers(const struct vfio_container *container)
{
	if (container->spare_size)
		unmap_at(container, container->spare_iova, container->spare_size);
	unmap_at(container, container->next_iova, IOVA_LIMIT - container->next_iova);
}

void vfio_device_unmap_leftovers(struct pci_device *device)
{
	struct vfio_domain *domain = vfio_of(device)->domain;

	pthread_mutex_lock(&domain->lock);
	unmap_leftovers(domain->container);
	pthread_mutex_unlock(&domain->lock);
}

static int adopt_container(struct vfio_domain *domain, struct parcel_node *described,
			   struct error *error)
{
	struct vfio_container *container = domain->container = calloc(1, sizeof(*container));

	if (!container)
		return error_set(error, -ENOMEM, "out of memory");
	list_init(&container->devices);
	container->fd = parcel_take_fd(described, "vfio_container");
	parcel_get_members(described, container_members, container);

	uint64_t old_size = parcel_get_number(described, "region_size"),
		 iova = container->spare_iova;

	if (container->next_iova < container->region_iova + old_size || !old_size ||
	    container->next_iova > IOVA_LIMIT)
		return error_set(error, -EPROTO, "the old daemon's DMA addresses make no sense");
	unmap_leftovers(container);
	if ((container->spare_size < domain->region_size &&
	     reserve_iova(container, domain->region_size, &iova, error) < 0) ||
	    map_at(container, domain->region, domain->region_size, iova, error) < 0)
		return error->code;
	container->spare_iova = container->region_iova;
	container->spare_size = old_size;
	container->region_iova = iova;
	return 0;
}

struct pci_device *vfio_device_adopt(struct vfio_domain *domain, const char *address,
				     struct parcel_node *described, struct error *error)
{
	if (!domain->container && adopt_container(domain, described, error) < 0)
		return NULL;

	struct vfio_device *device = device_alloc(domain, address, error);

	if (!device)
		return NULL;
	list_append(&domain->container->devices, &device->in_container);
	snprintf(device->pci.address, sizeof(device->pci.address), "%s", address);
	device->pci.region_iova = domain->container->region_iova;
	device->group_fd = parcel_take_fd(described, "vfio_group");
	device->fd = parcel_take_fd(described, "vfio_device");
	parcel_get_members(described, device_members, device);
	return map_registers(device, error) < 0 ? NULL : &device->pci;
}
