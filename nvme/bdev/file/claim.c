/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A file is claimed with flock(). A block device is claimed with O_EXCL, which has no shared form,
 * and flock() would keep udev away from it. So those who share a device hold a lock on one byte,
 * and then see that nobody has O_EXCL; whoever takes O_EXCL then looks for that lock.
 *
 * QEMU ignores both. It holds a read lock on byte 100 + N while it uses permission N, and on byte
 * 200 + N while it forbids that to others, and then looks for the opposite locks. We do the same.
 */
#include "nvme/bdev/file/claim.h"

#include "nvme/support/holders.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PROBE_ATTEMPTS 5
#define PROBE_PAUSE_US 20000
#define READ_ONLY_HINT "export it read-only (--read-only, or readonly in bdev_aio_create)"

#define QEMU_USES 100
#define QEMU_FORBIDS 200

enum qemu_permission {
	QEMU_READ = 0,
	QEMU_WRITE = 1,
	QEMU_RESIZE = 3
};

static int refuse_unlockable(const char *path, struct error *error)
{
	return error_set(error, -errno,
			 "%s: cannot lock it: %m, so another program could write it too; mend "
			 "locking on its file system, or move it",
			 path);
}

static bool is_byte_locked(int fd, off_t byte, bool is_shared)
{
	struct flock probe = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};

	if (fcntl(fd, F_OFD_GETLK, &probe) < 0 || probe.l_type == F_UNLCK)
		return false;
	/* On NFS, that is how the flock() of another daemon that shares the file looks. */
	return !(is_shared && probe.l_type == F_RDLCK && probe.l_start == 0 && probe.l_len == 0);
}

static int claim_from_qemu(int fd, const struct bdev_options *options, struct error *error)
{
	const struct {
		bool applies;
		off_t ours, theirs;
	} rules[] = {
		{true, QEMU_USES + QEMU_READ, QEMU_FORBIDS + QEMU_READ},
		{!options->is_read_only, QEMU_USES + QEMU_WRITE, QEMU_FORBIDS + QEMU_WRITE},
		{!options->is_shared, QEMU_FORBIDS + QEMU_WRITE, QEMU_USES + QEMU_WRITE},
		{true, QEMU_FORBIDS + QEMU_RESIZE, QEMU_USES + QEMU_RESIZE},
	};

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++) {
		struct flock lock = {.l_type = F_RDLCK, .l_start = rules[i].ours, .l_len = 1};

		if (!rules[i].applies)
			continue;

		bool is_ours = fcntl(fd, F_OFD_SETLK, &lock) == 0;

		if (!is_ours && errno != EAGAIN && errno != EACCES)
			return refuse_unlockable(options->source, error);
		if (!is_ours || is_byte_locked(fd, rules[i].theirs, options->is_shared))
			return error_set(error, -EBUSY,
					 "%s: in use: QEMU or another program has locked it; stop "
					 "that first (see `fuser -v`)",
					 options->source);
	}
	return 0;
}

static int refuse_busy_device(const char *path, struct error *error)
{
	return error_set(error, -EBUSY,
			 "%s: in use: it or a partition is mounted, swap, part of a volume "
			 "or exported already; release it first (see `lsblk`)",
			 path);
}

/* It retries, because another daemon that shares the device may be making the same probe. */
static bool is_held_exclusively(const char *path)
{
	for (unsigned attempt = 0; attempt < PROBE_ATTEMPTS; attempt++) {
		int fd = open(path, O_RDONLY | O_CLOEXEC | O_EXCL);

		if (fd >= 0) {
			close(fd);
			return false;
		}
		usleep(PROBE_PAUSE_US);
	}
	return true;
}

static int claim_device(int fd, const struct bdev_options *options, struct error *error)
{
	struct flock mark = {.l_type = options->is_shared ? F_RDLCK : F_WRLCK, .l_len = 1};
	const char *path = options->source;
	int read_only = 0;

	if (!options->is_read_only && ioctl(fd, BLKROGET, &read_only) == 0 && read_only)
		return error_set(error, -EROFS,
				 "%s: is read-only; see `blockdev --setrw`, or " READ_ONLY_HINT,
				 path);
	if (options->is_shared)
		return fcntl(fd, F_OFD_SETLK, &mark) < 0 || is_held_exclusively(path)
			       ? refuse_busy_device(path, error)
			       : 0;
	if (fcntl(fd, F_OFD_GETLK, &mark) == 0 && mark.l_type != F_UNLCK)
		return error_set(error, -EBUSY,
				 "%s: in use: an nvmfxd shares it, or another program has locked "
				 "it; stop that first, or give nvmfx_shared here too",
				 path);
	return 0;
}

static int claim_file(int fd, const struct bdev_options *options, struct error *error)
{
	int result = flock(fd, (options->is_shared ? LOCK_SH : LOCK_EX) | LOCK_NB);

	/* NFS gives an exclusive lock only to a writer. A shared one still keeps writers out. */
	if (result < 0 && errno == EBADF)
		result = flock(fd, LOCK_SH | LOCK_NB);
	if (result == 0)
		return 0;
	if (errno != EWOULDBLOCK)
		return refuse_unlockable(options->source, error);
	return error_set(error, -EBUSY,
			 "%s: in use: an nvmfxd exports it already, or another program has "
			 "locked it; stop that first%s",
			 options->source,
			 options->is_shared ? ", or give nvmfx_shared there too" : "");
}

static int open_as_asked(const struct bdev_options *options, bool is_device, struct error *error)
{
	const char *path = options->source;
	int fd = open(path, (options->is_read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC |
				    (is_device && !options->is_shared ? O_EXCL : 0));

	if (fd >= 0)
		return fd;
	if (errno == EBUSY)
		return refuse_busy_device(path, error);
	return error_set(error, -errno, "%s: cannot open: %m; nvmfxd must be able to read%s", path,
			 options->is_read_only ? " it" : " and write it, or " READ_ONLY_HINT);
}

int file_claim(const struct bdev_options *options, struct stat *status, struct error *error)
{
	const char *path = options->source;
	char holder[HOLDER_NAME_SIZE];

	if (stat(path, status) < 0)
		return error_set(error, -errno, "%s: cannot open: %m%s", path,
				 errno == ENOENT ? "; create it first, as with `truncate -s 1G`"
						 : "");
	if (!S_ISREG(status->st_mode) && !S_ISBLK(status->st_mode))
		return error_set(error, -EINVAL, "%s: is a %s; name a regular file or block device",
				 path, S_ISDIR(status->st_mode) ? "directory" : "special file");

	int fd = open_as_asked(options, S_ISBLK(status->st_mode), error);

	if (fd < 0)
		return fd;

	int result = S_ISBLK(status->st_mode) ? claim_device(fd, options, error)
					      : claim_file(fd, options, error);

	if (result == 0)
		result = claim_from_qemu(fd, options, error);
	if (result == 0 && find_kernel_holder(status, holder))
		result = error_set(error, -EBUSY, "%s: in use by %s; release it first", path,
				   holder);
	if (result == 0)
		return fd;
	close(fd);
	return result;
}
