/* SPDX-License-Identifier: BSD-3-Clause */
/* libblkid reads only descriptors, so it gets a sparse file with a copy of the disk's two ends. */
#include "nvme/support/signature.h"

#include <blkid/blkid.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The innermost signatures are VMFS's, at 2 MiB, and those of RAID firmware, near the end. */
#define END_SIZE (2 * MIB + SIGNATURE_READ_SIZE)
#define QCOW_MAGIC "QFI\xfb"

static int copy_range(struct signature_disk *disk, int copy, uint64_t offset, uint64_t end,
		      struct error *error)
{
	while (offset < end) {
		uint32_t length = MIN(end - offset, MAX(SIGNATURE_READ_SIZE, disk->block_size));

		if (disk->read(disk, offset, length, error))
			return error->code;
		if (pwrite(copy, disk->buffer, length, offset) != length)
			return error_set(error, -ENOMEM, "out of memory");
		offset += length;
	}
	return 0;
}

static int copy_ends(struct signature_disk *disk, int copy, struct error *error)
{
	uint64_t length = MIN(disk->size, MAX(END_SIZE, disk->block_size));

	length -= length % disk->block_size;
	if (ftruncate(copy, disk->size) < 0)
		return error_set(error, -errno, "cannot size a file in memory: %m");
	return copy_range(disk, copy, 0, length, error)
		       ?: copy_range(disk, copy, MAX(length, disk->size - length), disk->size,
				     error);
}

static int report(blkid_probe probe, struct error *error)
{
	const char *type = "unknown";

	if (blkid_probe_lookup_value(probe, "PTTYPE", &type, NULL) == 0)
		return error_set(error, -EEXIST, "it holds a partition table (%s)", type);
	blkid_probe_lookup_value(probe, "TYPE", &type, NULL);
	return error_set(error, -EEXIST, "it holds a file system or volume (%s)", type);
}

static int search(int copy, uint32_t block_size, struct error *error)
{
	char magic[sizeof(QCOW_MAGIC)] = "";

	/* An image file is a likely thing to be named by mistake, and libblkid knows none. */
	if (pread(copy, magic, strlen(QCOW_MAGIC), 0) > 0 && strcmp(magic, QCOW_MAGIC) == 0)
		return error_set(error, -EEXIST, "it holds a disk image (qcow)");

	blkid_probe probe = blkid_new_probe();
	int result = -1;

	if (probe && blkid_probe_set_device(probe, copy, 0, 0) == 0) {
		blkid_probe_set_sectorsize(probe, block_size);
		blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_BADCSUM);
		blkid_probe_enable_partitions(probe, true);
		blkid_probe_set_partitions_flags(probe, BLKID_PARTS_FORCE_GPT);
		result = blkid_do_probe(probe);
	}
	if (result == 0)
		result = report(probe, error);
	else
		result = result < 0 ? error_set(error, -EIO, "libblkid failed") : 0;
	blkid_free_probe(probe);
	return result;
}

int signature_check_absent(struct signature_disk *disk, struct error *error)
{
	int copy = memfd_create("signature", MFD_CLOEXEC);

	if (copy < 0)
		return error_set(error, -errno, "cannot create a file in memory: %m");

	int result = copy_ends(disk, copy, error) ?: search(copy, disk->block_size, error);

	close(copy);
	if (result && result != -EEXIST)
		return error_prefix(error, "cannot see whether it holds data");
	return result;
}
