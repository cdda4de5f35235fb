/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Takes the place of nvme/pci/vfio.c in a daemon for the tests, which then has one fake drive with
 * two namespaces at whichever address it first opens. $FAKE_DRIVE is a folder. The files in it set
 * what their names say here or in fake_service.h, and each holds a number.
 */
#include "nvme/pci/vfio.h"
#include "nvme/support/sysfs.h"
#include "tests/unit/support/fake_drive.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMESPACE(number)                                                                          \
	{                                                                                          \
		.block_shift = 9, .nguid = { 0xfa, 0x4e, number }                                  \
	}

static struct fake_drive fake;
static const struct pci_device_ops *fake_ops;
static struct pci_device_ops ops;
static bool is_open;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned long setting(const char *name)
{
	char text[32];

	sysfs_read(text, sizeof(text), "%s/%s", getenv("FAKE_DRIVE"), name);
	return strtoul(text, NULL, 0);
}

static uint32_t read_register(struct pci_device *device, size_t offset)
{
	if (offset == NVME_REG_CSTS) {
		fake.service.holds_erasure = setting("holds_erasure");
		fake.service.fails_sanitize = setting("fails_sanitize");
	}
	return fake_ops->read(device, offset);
}

static void write_register(struct pci_device *device, size_t offset, uint32_t value)
{
	const size_t admin_doorbell = 0x1000;

	if (offset == admin_doorbell) {
		fake.service.next_commit_status = setting("next_commit_status");
		fake.service.next_erase_status = setting("next_erase_status");
	}
	fake_ops->write(device, offset, value);
}

static void close_device(struct pci_device *device)
{
	pthread_mutex_lock(&lock);
	fake_ops->close(device);
	is_open = false;
	pthread_mutex_unlock(&lock);
}

static void plug_in(struct vfio_domain *domain, const char *address)
{
	const struct fake_shape shape = {
		.serial = "FAKE1",
		.namespaces = {NAMESPACE(1), NAMESPACE(2)},
		.abilities = {.oacs = NVME_CTRL_OACS_FORMAT | NVME_CTRL_OACS_FW,
			      .frmw = 3 << 1 | NVME_CTRL_FRMW_1ST_RO |
				      NVME_CTRL_FRMW_FW_ACT_NO_RESET,
			      .fna = setting("fna"),
			      .sanicap = NVME_CTRL_SANICAP_CES | NVME_CTRL_SANICAP_OWS},
	};

	fake_drive_init(&fake, shape, domain->region, domain->region_size);
	snprintf(fake.device.address, sizeof(fake.device.address), "%s", address);
	fake_ops = fake.device.ops;
	ops = *fake_ops;
	ops.read = read_register;
	ops.write = write_register;
	ops.close = close_device;
	fake.device.ops = &ops;
}

struct pci_device *vfio_device_open(struct vfio_domain *domain, const char *address,
				    struct error *error)
{
	int result = 0;

	pthread_mutex_lock(&lock);
	if (!fake_ops)
		plug_in(domain, address);
	if (strcmp(address, fake.device.address) != 0 || setting("is_missing")) {
		result = error_set(error, -ENODEV, "%s: no such PCI device", address);
	} else if (is_open) {
		result = error_set(error, -EEXIST, "%s: the drive is attached already", address);
	} else {
		is_open = true;
		fake.closed = fake.dma_stopped = false;
	}
	pthread_mutex_unlock(&lock);
	return result < 0 ? NULL : &fake.device;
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
