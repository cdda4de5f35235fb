/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/pci/binding.h"

#include "nvme/pci/topology.h"
#include "nvme/support/holders.h"
#include "nvme/support/sysfs.h"

#include <blkid/blkid.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#define KERNEL_DRIVER "nvme"

/* Exclusive opens of a drive's namespaces, kept while it moves so that nobody mounts one. */
struct claims {
	int *fds;
	size_t count;
};

static void claims_release(struct claims *claims)
{
	for (size_t i = 0; i < claims->count; i++)
		close(claims->fds[i]);
	free(claims->fds);
}

/* Reads the device number from a `dev` attribute. */
static bool read_device(const char *attribute, mode_t type, struct stat *device)
{
	char text[32], *end;

	if (sysfs_read(text, sizeof(text), "%s", attribute) < 0)
		return false;

	unsigned long major_number = strtoul(text, &end, 10);

	if (*end != ':')
		return false;
	*device = (struct stat){.st_mode = type,
				.st_rdev = makedev(major_number, strtoul(end + 1, NULL, 10))};
	return true;
}

/* Refuses if anyone has open a device whose `dev` attribute matches `directory`/`pattern`. */
static int refuse_holders(const char *directory, const char *pattern, mode_t type,
			  struct error *error)
{
	char full_pattern[PATH_MAX], holder[HOLDER_NAME_SIZE];
	int result = 0;
	glob_t found;

	snprintf(full_pattern, sizeof(full_pattern), "%s/%s", directory, pattern);
	if (glob(full_pattern, GLOB_BRACE, NULL, &found) != 0)
		return 0;
	for (size_t i = 0; i < found.gl_pathc && result == 0; i++) {
		char *attribute = found.gl_pathv[i];
		struct stat device;

		if (read_device(attribute, type, &device) &&
		    (find_kernel_holder(&device, holder) || find_process_holder(&device, holder))) {
			*strrchr(attribute, '/') = '\0';
			result = error_set(error, -EBUSY,
					   "/dev/%s is in use by %s; release it first",
					   basename(attribute), holder);
		}
	}
	globfree(&found);
	return result;
}

/* O_EXCL fails on a disk if it, or any of its partitions, is mounted, swap or part of a volume. */
static int claim_disk(struct claims *claims, const char *name, struct error *error)
{
	char path[64];

	snprintf(path, sizeof(path), "/dev/%s", name);

	int fd = open(path, O_RDONLY | O_EXCL | O_CLOEXEC);

	if (fd < 0 && errno == EBUSY)
		return error_set(
			error, -EBUSY,
			"%s is in use: it or a partition is mounted, swap, part of a volume "
			"or exported; release it first (see `lsblk %s`)",
			path, path);
	if (fd < 0)
		return error_set(error, -errno,
				 "cannot tell whether %s is in use: %m; run this where /dev has it",
				 path);
	claims->fds[claims->count++] = fd;
	return 0;
}

/* Whether the device at `path` is the disk, or one of its partitions. */
static bool is_on_disk(const char *path, const char *disk)
{
	struct stat device;
	char name[32];
	dev_t whole;

	return stat(path, &device) == 0 && S_ISBLK(device.st_mode) &&
	       blkid_devno_to_wholedisk(device.st_rdev, name, sizeof(name), &whole) == 0 &&
	       strcmp(name, disk) == 0;
}

/* Turns a tag such as UUID=1 into udev's link. libblkid's own search would read every disk. */
static void locate_fstab_source(const char *source, char path[PATH_MAX])
{
	char *tag = NULL, *value = NULL, encoded[NAME_MAX];

	snprintf(path, PATH_MAX, "%s", source);
	if (blkid_parse_tag_string(source, &tag, &value) == 0 &&
	    blkid_encode_string(value, encoded, sizeof(encoded)) == 0) {
		for (char *letter = tag; *letter; letter++)
			*letter = (char)tolower(*letter);
		snprintf(path, PATH_MAX, "/dev/disk/by-%.16s/%s", tag, encoded);
	}
	free(tag);
	free(value);
}

static bool is_mounted(const char *directory)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	char strings[2 * PATH_MAX];
	struct mntent entry;
	bool found = false;

	while (mounts && !found && getmntent_r(mounts, &entry, strings, sizeof(strings)))
		found = strcmp(entry.mnt_dir, directory) == 0 &&
			strcmp(entry.mnt_type, "autofs") != 0;
	if (mounts)
		endmntent(mounts);
	return found;
}

/*
 * A file system that is mounted late, or on demand, is the machine's beforehand too. An entry that
 * another device has met does not count: a host may give its disk any label.
 */
static int refuse_fstab_entry(const char *disk, struct error *error)
{
	FILE *table = setmntent(_PATH_MNTTAB, "re");
	char path[PATH_MAX];
	int result = 0;

	for (const struct mntent *entry; table && result == 0 && (entry = getmntent(table));) {
		locate_fstab_source(entry->mnt_fsname, path);
		if (is_on_disk(path, disk) && !is_mounted(entry->mnt_dir))
			result =
				error_set(error, -EBUSY,
					  "/dev/%s is in use: " _PATH_MNTTAB " has it, or a "
					  "partition, as %.100s for %.100s; remove that line first",
					  disk, entry->mnt_fsname, entry->mnt_dir);
	}
	if (table)
		endmntent(table);
	return result;
}

/* Under native multipath `entry` is a hidden path, nvme0c1n2, and users open nvme0n2. */
static int claim_namespace(struct claims *claims, const char *entry, struct error *error)
{
	int subsystem_length = (int)(strlen("nvme") + strspn(entry + strlen("nvme"), "0123456789"));
	char name[32], generic[48], directory[64];

	snprintf(name, sizeof(name), "%.*s%s", subsystem_length, entry, strrchr(entry, 'n'));
	snprintf(generic, sizeof(generic), "ng%s/dev", name + strlen("nvme"));
	snprintf(directory, sizeof(directory), "/sys/block/%s", name);
	if (claim_disk(claims, name, error) < 0 ||
	    refuse_holders(directory, "{dev,nvme*/dev}", S_IFBLK, error) < 0 ||
	    refuse_fstab_entry(name, error) < 0)
		return error->code;
	return refuse_holders("/sys/class/nvme-generic", generic, S_IFCHR, error);
}

static int claim_drive(struct claims *claims, const char *address, struct error *error)
{
	char path[128];
	int result = 0;
	glob_t found;

	snprintf(path, sizeof(path), PCI_DEVICES "/%s", address);
	if (refuse_holders(path, "nvme/nvme*/dev", S_IFCHR, error) < 0)
		return error->code;
	snprintf(path, sizeof(path), PCI_DEVICES "/%s/nvme/nvme*/nvme[0-9]*n[0-9]*", address);
	result = glob(path, 0, NULL, &found);
	if (result == GLOB_NOMATCH)
		return 0;
	if (result == 0)
		claims->fds = calloc(found.gl_pathc, sizeof(*claims->fds));
	if (!claims->fds)
		result = error_set(error, -ENOMEM, "cannot list its namespaces: out of memory");
	for (size_t i = 0; claims->fds && i < found.gl_pathc && result == 0; i++)
		result = claim_namespace(claims, basename(found.gl_pathv[i]), error);
	globfree(&found);
	return result;
}

static int load_driver(const char *driver, struct error *error)
{
	char *arguments[] = {"modprobe", "--quiet", (char *)driver, NULL};
	char *environment[] = {"PATH=/usr/sbin:/usr/bin:/sbin:/bin", NULL};
	char path[128];
	pid_t child;

	snprintf(path, sizeof(path), "/sys/bus/pci/drivers/%s", driver);
	if (access(path, F_OK) < 0 &&
	    posix_spawn(&child, "/sbin/modprobe", NULL, NULL, arguments, environment) == 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	if (access(path, F_OK) < 0)
		return error_set(
			error, -ENOENT,
			"the %s driver is not loaded; `modprobe %s` shows why it cannot be", driver,
			driver);
	return 0;
}

/* An empty `driver` leaves the device with none. */
static int set_driver(const char *address, const char *driver, const char *override)
{
	char current[PCI_DRIVER_NAME_SIZE];
	int result = sysfs_write(override, PCI_DEVICES "/%s/driver_override", address);

	pci_driver_name(address, current);
	if (result < 0 || strcmp(current, driver) == 0)
		return result;
	if (current[0])
		result = sysfs_write(address, PCI_DEVICES "/%s/driver/unbind", address);
	if (result == 0 && driver[0])
		result = sysfs_write(address, "/sys/bus/pci/drivers/%s/bind", driver);
	return result;
}

static int move_drive(const char *address, const char *from, const char *to, struct error *error)
{
	static const char no_override[] = "\n";
	char override[PCI_DRIVER_NAME_SIZE];

	sysfs_read(override, sizeof(override), PCI_DEVICES "/%s/driver_override", address);

	bool had_override = override[0] && strcmp(override, "(null)") != 0;
	int result = set_driver(address, to, strcmp(to, VFIO_DRIVER) == 0 ? to : no_override);

	if (result == 0)
		return 1;

	bool restored = set_driver(address, from, had_override ? override : no_override) == 0;

	return error_set(error, result, "the %s driver did not take it: %s; %s; see `dmesg`", to,
			 strerror(-result),
			 restored ? "it is as it was" : "nor could it be put back");
}

static int check_movable(const char *address, const char *driver, struct error *error)
{
	char path[128];

	if (driver[0] && strcmp(driver, KERNEL_DRIVER) != 0 && strcmp(driver, VFIO_DRIVER) != 0)
		return error_set(
			error, -EBUSY,
			"the %s driver has it, and may be using it; unbind it from that first",
			driver);
	snprintf(path, sizeof(path), PCI_DEVICES "/%s/driver_override", address);
	if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0)
		return error_set(error, -errno, "cannot change its driver: %m; run as root");
	return 0;
}

int pci_bind_to_vfio(const char *address, struct error *error)
{
	char drive[PCI_ADDRESS_SIZE], driver[PCI_DRIVER_NAME_SIZE];
	struct claims claims = {0};

	if (pci_find_drive(address, drive, error) < 0 || pci_iommu_group(drive, error) < 0)
		return error->code;
	pci_driver_name(drive, driver);
	if (strcmp(driver, VFIO_DRIVER) == 0)
		return 0;

	bool failed = check_movable(drive, driver, error) < 0 ||
		      load_driver(VFIO_DRIVER, error) < 0 ||
		      claim_drive(&claims, drive, error) < 0 ||
		      move_drive(drive, driver, VFIO_DRIVER, error) < 0;

	claims_release(&claims);
	return failed ? error_prefix(error, "%s", drive) : 1;
}

/* Unbinding a drive that a process has open would not fail, but block until it is closed. */
static int refuse_open_group(const char *address, struct error *error)
{
	char path[32], holder[HOLDER_NAME_SIZE] = "another process";
	int group = pci_iommu_group(address, error);
	struct stat node;

	if (group < 0)
		return error_set(error, group, "vfio has it without an IOMMU; unbind it by hand");
	snprintf(path, sizeof(path), "/dev/vfio/%d", group);

	int fd = open(path, O_RDWR | O_CLOEXEC);

	if (fd >= 0) {
		close(fd);
		return 0;
	}
	if (errno != EBUSY)
		return error_set(error, -errno, "cannot tell whether it is in use: %s: %m", path);
	if (stat(path, &node) == 0)
		find_process_holder(&node, holder);
	return error_set(error, -EBUSY, "in use: %s holds its IOMMU group %d; stop that first",
			 holder, group);
}

int pci_unbind_from_vfio(const char *address, struct error *error)
{
	char drive[PCI_ADDRESS_SIZE], driver[PCI_DRIVER_NAME_SIZE];

	if (pci_find_drive(address, drive, error) < 0)
		return error->code;
	pci_driver_name(drive, driver);
	if (strcmp(driver, KERNEL_DRIVER) == 0)
		return 0;
	if (check_movable(drive, driver, error) < 0 ||
	    (driver[0] && refuse_open_group(drive, error) < 0) ||
	    load_driver(KERNEL_DRIVER, error) < 0 ||
	    move_drive(drive, driver, KERNEL_DRIVER, error) < 0)
		return error_prefix(error, "%s", drive);
	return 1;
}

int pci_read_serial(const char *address, char serial[PCI_SERIAL_SIZE], struct error *error)
{
	char driver[PCI_DRIVER_NAME_SIZE], pattern[128], state[32] = "new";
	glob_t found = {0};

	pci_driver_name(address, driver);
	if (strcmp(driver, KERNEL_DRIVER) != 0)
		return 0;
	snprintf(pattern, sizeof(pattern), PCI_DEVICES "/%s/nvme/nvme*", address);
	if (glob(pattern, 0, NULL, &found) == 0)
		sysfs_read(state, sizeof(state), "%s/state", found.gl_pathv[0]);

	/* The kernel has the serial number only once it has identified the controller. */
	bool is_known = strcmp(state, "live") == 0 &&
			sysfs_read(serial, PCI_SERIAL_SIZE, "%s/serial", found.gl_pathv[0]) == 0;

	globfree(&found);
	if (!is_known)
		return error_set(error, -EBUSY,
				 "%s: the kernel is not done with it (its state is \"%s\"); try "
				 "again, or run `nvmfxd bind %s`",
				 address, state, address);
	for (size_t length = strlen(serial); length && serial[length - 1] == ' ';)
		serial[--length] = '\0';
	return 1;
}
