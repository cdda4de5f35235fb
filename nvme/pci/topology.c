/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/pci/topology.h"

#include "nvme/support/sysfs.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVME_CLASS "0x010802"
#define MAX_SLOT 0x1f
#define MAX_FUNCTION 7

/* Takes up to `max_digits` hexadecimal digits and one of the `separators`, or else the end. */
static bool take_field(const char **text, size_t max_digits, const char *separators,
		       unsigned *value)
{
	size_t digits = strspn(*text, "0123456789abcdefABCDEF");
	char next = (*text)[digits];

	if (digits == 0 || digits > max_digits || (next ? !strchr(separators, next) : *separators))
		return false;
	*value = strtoul(*text, NULL, 16);
	*text += digits + 1;
	return true;
}

int pci_address_normalize(const char *text, char address[PCI_ADDRESS_SIZE], struct error *error)
{
	unsigned domain = 0, bus, slot, function, separators = 0;
	const char *rest = text;

	/* SPDK takes dots for the colons, at which fio would split a file's name. */
	for (const char *at = text; *at; at++)
		separators += *at == ':' || *at == '.';

	if ((separators > 2 && !take_field(&rest, 8, ":.", &domain)) ||
	    !take_field(&rest, 2, ":.", &bus) || !take_field(&rest, 2, ".", &slot) ||
	    !take_field(&rest, 1, "", &function) || slot > MAX_SLOT || function > MAX_FUNCTION)
		return error_set(error, -EINVAL,
				 "'%s' is not a PCI address; write it like 0000:17:00.0", text);
	snprintf(address, PCI_ADDRESS_SIZE, "%04x:%02x:%02x.%x", domain, (uint8_t)bus, slot,
		 function);
	return 0;
}

int pci_find_drive(const char *text, char address[PCI_ADDRESS_SIZE], struct error *error)
{
	char class[16];

	if (pci_address_normalize(text, address, error) < 0)
		return error->code;
	if (sysfs_read(class, sizeof(class), PCI_DEVICES "/%s/class", address) < 0)
		return error_set(error, -ENODEV,
				 "%s: no such PCI device; `lspci -D -d ::0108` lists NVMe drives",
				 address);
	if (strcmp(class, NVME_CLASS) != 0)
		return error_set(error, -EINVAL,
				 "%s: not an NVMe drive (its class is %s); `lspci -D -d ::0108` "
				 "lists those",
				 address, class);
	return 0;
}

void pci_driver_name(const char *address, char driver[PCI_DRIVER_NAME_SIZE])
{
	sysfs_link_name(driver, PCI_DRIVER_NAME_SIZE, PCI_DEVICES "/%s/driver", address);
}

int pci_iommu_group(const char *address, struct error *error)
{
	char group[16], name[32];

	sysfs_read(name, sizeof(name), PCI_DEVICES "/%s/iommu_group/name", address);
	if (sysfs_link_name(group, sizeof(group), PCI_DEVICES "/%s/iommu_group", address) < 0 ||
	    strcmp(name, "vfio-noiommu") == 0)
		return error_set(
			error, -ENODEV,
			"%s: no IOMMU covers it, and vfio needs one; enable VT-d or AMD-Vi in "
			"the firmware and boot with intel_iommu=on, or export the drive's "
			"block device instead",
			address);
	return (int)strtol(group, NULL, 10);
}

static bool driver_blocks_vfio(const char *driver)
{
	return driver[0] && !strstr(driver, "vfio") && strcmp(driver, "pci-stub") != 0 &&
	       strcmp(driver, "pcieport") != 0;
}

void pci_describe_group_blockers(int group, char *text, size_t size)
{
	char pattern[64], driver[PCI_DRIVER_NAME_SIZE];
	size_t length = 0;
	glob_t members;

	snprintf(text, size, "another device");
	snprintf(pattern, sizeof(pattern), "/sys/kernel/iommu_groups/%d/devices/*", group);
	if (glob(pattern, 0, NULL, &members) != 0)
		return;
	for (size_t i = 0; i < members.gl_pathc && length < size; i++) {
		const char *address = basename(members.gl_pathv[i]);

		pci_driver_name(address, driver);
		if (driver_blocks_vfio(driver))
			length += snprintf(text + length, size - length, "%s%s (%s)",
					   length ? ", " : "", address, driver);
	}
	globfree(&members);
}
