/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Takes the place of nvme/pci/vfio.c in a daemon for the tests, which then has one fake drive with
 * two namespaces at whichever address it first opens. $FAKE_DRIVE is a folder. The files in it set
 * what their names say here or in fake_service.h, and each holds a number. The file `controls` gets
 * a line for each value that is written to CC.
 *
 * The drive is in a memfd, which a successor gets in an upgrade.
 */
#include "nvme/pci/vfio.h"
#include "nvme/support/sysfs.h"
#include "nvme/support/undumped.h"
#include "tests/unit/support/fake_drive.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SERIAL "FAKE1"
#define NAMESPACE(number)                                                                          \
	{                                                                                          \
		.block_shift = 9, .nguid = { 0xfa, 0x4e, number }                                  \
	}

struct slot {
	struct fake_drive drive;
	unsigned generation; /* of the daemon that last touched it, and to which its pointers belong
			      */
	uint8_t media[FAKE_NAMESPACES][FAKE_NAMESPACE_SIZE];
};

static struct slot *slot;
static int slot_fd;
static unsigned generation;
static struct pci_device plug; /* what this daemon's driver has */
static const struct pci_device_ops *fake_ops;
static const struct vfio_domain *own_domain;
static bool is_open;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned long setting(const char *name)
{
	char text[32];

	sysfs_read(text, sizeof(text), "%s/%s", getenv("FAKE_DRIVE"), name);
	return strtoul(text, NULL, 0);
}

/* A real drive has the pages pinned. This one must find where this daemon has them. */
static uint8_t *find_queue_memory(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	void *start = NULL;

	while (maps && !start && fgets(line, sizeof(line), maps))
		if (strstr(line, "memfd:drive queues"))
			sscanf(line, "%p", &start);
	if (maps)
		fclose(maps);
	return start;
}

static void *moved(void *pointer, const uint8_t *from, uint8_t *to)
{
	return pointer ? to + ((uintptr_t)pointer - (uintptr_t)from) : NULL;
}

static void follow_to_successor(struct fake_drive *fake)
{
	uint8_t *from = fake->mappings[1].memory, *to = find_queue_memory();

	for (size_t i = 0; i < ARRAY_SIZE(fake->queues); i++) {
		fake->queues[i].submissions = moved(fake->queues[i].submissions, from, to);
		fake->queues[i].completions = moved(fake->queues[i].completions, from, to);
	}
	for (size_t i = 0; i < FAKE_NAMESPACES; i++)
		fake->media[i] = slot->media[i];
	fake->mappings[0].memory = own_domain->region;
	fake->mappings[1].memory = to;
	fake->shape.serial = SERIAL;
}

static struct pci_device *touch(void)
{
	struct fake_drive *fake = &slot->drive;

	pthread_mutex_lock(&lock);
	fake_drive_check(fake, slot->generation <= generation, "one daemon drives it at a time");
	if (slot->generation != generation)
		follow_to_successor(fake);
	slot->generation = generation;
	pthread_mutex_unlock(&lock);
	return &fake->device;
}

static uint32_t read_register(struct pci_device *device, size_t offset)
{
	(void)device;
	slot->drive.removed = setting("is_removed");
	if (offset == NVME_REG_CSTS) {
		slot->drive.service.holds_erasure = setting("holds_erasure");
		slot->drive.service.fails_sanitize = setting("fails_sanitize");
	}
	return fake_ops->read(touch(), offset);
}

static void note_control(uint32_t value)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/controls", getenv("FAKE_DRIVE"));

	FILE *file = fopen(path, "ae");

	if (!file)
		return;
	fprintf(file, "%#x\n", value);
	fclose(file);
}

static void write_register(struct pci_device *device, size_t offset, uint32_t value)
{
	const size_t admin_doorbell = 0x1000;

	(void)device;
	if (offset == admin_doorbell) {
		slot->drive.service.next_commit_status = setting("next_commit_status");
		slot->drive.service.next_erase_status = setting("next_erase_status");
	}
	if (offset == NVME_REG_CC)
		note_control(value);
	fake_ops->write(touch(), offset, value);
}

static int map(struct pci_device *device, void *memory, size_t size, uint64_t *iova,
	       struct error *error)
{
	(void)device;
	return fake_ops->map(touch(), memory, size, iova, error);
}

static void unmap(struct pci_device *device, uint64_t iova, size_t size)
{
	(void)device;
	fake_ops->unmap(touch(), iova, size);
}

static int reset(struct pci_device *device, struct error *error)
{
	(void)device;
	return fake_ops->reset(touch(), error);
}

static void stop_dma(struct pci_device *device)
{
	(void)device;
	fake_ops->stop_dma(touch());
}

static void close_device(struct pci_device *device)
{
	(void)device;
	fake_ops->close(touch());
	pthread_mutex_lock(&lock);
	is_open = false;
	pthread_mutex_unlock(&lock);
}

/* Makes a drive whose media the caller must replace. */
static void make_drive(struct fake_drive *fake, struct vfio_domain *domain, const char *address)
{
	static const struct pci_device_ops ops = {read_register, write_register, map,	      unmap,
						  reset,	 stop_dma,	 close_device};
	const struct fake_shape shape = {
		.serial = SERIAL,
		.namespaces = {NAMESPACE(1), NAMESPACE(2)},
		.abilities = {.oacs = NVME_CTRL_OACS_FORMAT | NVME_CTRL_OACS_FW,
			      .frmw = 3 << 1 | NVME_CTRL_FRMW_1ST_RO |
				      NVME_CTRL_FRMW_FW_ACT_NO_RESET,
			      .fna = setting("fna"),
			      .sanicap = NVME_CTRL_SANICAP_CES | NVME_CTRL_SANICAP_OWS},
	};

	fake_drive_init(fake, shape, domain->region, domain->region_size);
	for (size_t i = 0; i < FAKE_NAMESPACES; i++)
		free(fake->media[i]);
	own_domain = domain;
	fake_ops = fake->device.ops;
	plug = fake->device;
	plug.ops = &ops;
	snprintf(plug.address, sizeof(plug.address), "%s", address);
}

static void plug_in(struct vfio_domain *domain, const char *address)
{
	slot = undumped_map_shared("fake drive", sizeof(*slot), &slot_fd);
	if (!slot)
		abort();
	make_drive(&slot->drive, domain, address);
	for (size_t i = 0; i < FAKE_NAMESPACES; i++)
		slot->drive.media[i] = slot->media[i];
}

struct pci_device *vfio_device_open(struct vfio_domain *domain, const char *address,
				    struct error *error)
{
	int result = 0;

	pthread_mutex_lock(&lock);
	if (!fake_ops)
		plug_in(domain, address);
	if (strcmp(address, plug.address) != 0 || setting("is_missing")) {
		result = error_set(error, -ENODEV, "%s: no such PCI device", address);
	} else if (is_open) {
		result = error_set(error, -EEXIST, "%s: the drive is attached already", address);
	} else {
		is_open = true;
		slot->drive.closed = slot->drive.dma_stopped = false;
	}
	pthread_mutex_unlock(&lock);
	return result < 0 ? NULL : &plug;
}

void vfio_device_describe(struct pci_device *device, struct parcel *parcel)
{
	(void)device;
	parcel_put_fd(parcel, "fake_drive", slot_fd);
	parcel_put_number(parcel, "generation", generation);
}

struct pci_device *vfio_device_adopt(struct vfio_domain *domain, const char *address,
				     struct parcel_node *described, struct error *error)
{
	static struct fake_drive unused;

	slot_fd = parcel_take_fd(described, "fake_drive");
	generation = parcel_get_number(described, "generation") + 1;
	slot = undumped_map_file(slot_fd, sizeof(*slot));
	if (!slot) {
		error_set(error, -errno, "cannot map the fake drive: %m");
		return NULL;
	}
	make_drive(&unused, domain, address);
	is_open = true;
	return &plug;
}

void vfio_device_unmap_leftovers(struct pci_device *device)
{
	(void)device;
}

/* Only the initiator maps buffers one by one, and the daemon opens no drive through that. */
int vfio_region_map(struct vfio_domain *domain, void *memory, size_t offset, size_t size,
		    struct error *error)
{
	(void)domain, (void)memory, (void)offset, (void)size;
	return error_set(error, -ENOTSUP, "the fake drive maps no buffers");
}

void vfio_region_unmap(struct vfio_domain *domain, size_t offset, size_t size)
{
	(void)domain, (void)offset, (void)size;
}
