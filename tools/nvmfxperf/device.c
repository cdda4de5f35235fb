/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/device.h"

#include "nvme/support/holders.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MIN_BLOCK_SIZE 512U
#define USUAL_ALIGNMENT 4096

static int explain_open_failure(struct error *error)
{
	if (errno == EBUSY)
		return error_set(error, -EBUSY,
				 "in use: it or a partition is mounted, swap, part of a volume or "
				 "exported; release it first (see `lsblk`), or only read");
	if (errno == EINVAL)
		return error_set(error, -EINVAL,
				 "its file system has no direct I/O; put the file on another");
	return error_set(error, -errno, "cannot open: %m");
}

static int claim(int fd, const struct stat *status, struct error *error)
{
	struct flock everything = {.l_type = F_WRLCK};
	char holder[HOLDER_NAME_SIZE];

	if (find_kernel_holder(status, holder) || find_process_holder(status, holder))
		return error_set(error, -EBUSY, "in use by %s; release it first, or only read",
				 holder);
	/* Another user's QEMU is invisible in /proc, and takes only byte-range locks. */
	if ((S_ISREG(status->st_mode) && flock(fd, LOCK_EX | LOCK_NB) < 0 &&
	     errno == EWOULDBLOCK) ||
	    (fcntl(fd, F_OFD_SETLK, &everything) < 0 && (errno == EAGAIN || errno == EACCES)))
		return error_set(error, -EBUSY,
				 "in use: it is locked, or named twice; release it first, or only "
				 "read");
	return 0;
}

static uint32_t file_block_size(int fd)
{
	struct statx details;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &details) < 0 ||
	    !(details.stx_mask & STATX_DIOALIGN) || !details.stx_dio_offset_align)
		return USUAL_ALIGNMENT;
	return MAX(MAX(details.stx_dio_offset_align, details.stx_dio_mem_align), MIN_BLOCK_SIZE);
}

static int measure(struct device *device, const struct stat *status, struct error *error)
{
	off_t size = lseek(device->fd, 0, SEEK_END);

	device->ns.block_size = file_block_size(device->fd);
	if (size < 0 ||
	    (S_ISBLK(status->st_mode) && ioctl(device->fd, BLKSSZGET, &device->ns.block_size) < 0))
		return error_set(error, -errno, "cannot read its size: %m");
	device->ns.block_count = size / device->ns.block_size;
	return 0;
}

int device_open(struct device *device, const char *path, bool for_writing, struct error *error)
{
	int mode = for_writing ? O_RDWR : O_RDONLY;
	struct stat status;

	*device = (struct device){.path = path, .fd = -1};
	if (stat(path, &status) < 0)
		return explain_open_failure(error);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return error_set(error, -EINVAL, "is not a block device or a regular file");
	if (for_writing && S_ISBLK(status.st_mode))
		mode |= O_EXCL;
	device->fd = open(path, mode | O_DIRECT | O_CLOEXEC);
	if (device->fd < 0)
		return explain_open_failure(error);
	if (for_writing && claim(device->fd, &status, error))
		return error->code;
	return measure(device, &status, error);
}

void device_close(struct device *device)
{
	if (device->fd >= 0)
		close(device->fd);
}
