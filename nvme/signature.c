/* SPDX-License-Identifier: BSD-3-Clause */
/* libblkid reads only descriptors, so it gets a sparse file with a copy of the disk's two ends. */
#include "nvme/signature.h"

#include "nvme/host/queue.h"

#include <blkid/blkid.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define READ_SIZE (256 * KIB)
/* No signature is further from an end than VMFS's, at 2 MiB. */
#define END_SIZE (2 * MIB + READ_SIZE)

/* What libblkid does not detect, by its first bytes. An image file is easily named by mistake. */
static const struct {
	const char *magic, *content;
} other_signatures[] = {
	{"QFI\xfb", "a disk image (qcow)"},
	{"NVMFXVOL", "a volume store"},
	{"SPDKBLOB", "SPDK's volumes or blobstore"},
};

static int read_blocks(const struct signature_disk *disk, uint8_t *blocks, uint64_t offset,
		       uint32_t length, struct error *error)
{
	if (disk->read)
		return disk->read(disk->context, blocks, offset, length, error);
	if (disk->queue)
		return host_queue_read(disk->queue, disk->ns, offset, blocks, length, error);

	ssize_t count = pread(disk->fd, blocks, length, offset);

	if (count != length)
		return error_set(error, -EIO, "a read failed: %s",
				 count < 0 ? strerror(errno) : "it was cut short");
	return 0;
}

static int copy_range(const struct signature_disk *disk, uint8_t *buffer, int copy, uint64_t offset,
		      uint64_t end, struct error *error)
{
	uint32_t block_size = disk->ns->block_size;

	while (offset < end) {
		uint32_t length = MIN(end - offset, MAX(READ_SIZE, block_size));

		if (read_blocks(disk, buffer, offset, length, error))
			return error->code;
		/* Some signatures are so short that an earlier run's data could pass for one. */
		for (uint32_t at = 0; disk->is_test_data && at < length; at += block_size)
			if (disk->is_test_data(buffer + at, block_size))
				memset(buffer + at, 0, block_size);
		if (pwrite(copy, buffer, length, offset) != length)
			return error_set(error, -ENOMEM, "out of memory");
		offset += length;
	}
	return 0;
}

static int copy_ends(const struct signature_disk *disk, int copy, struct error *error)
{
	uint32_t block_size = disk->ns->block_size;
	uint64_t size = disk->ns->block_count * block_size;
	uint64_t length = MIN(size, MAX(END_SIZE, block_size));

	length -= length % block_size;
	if (ftruncate(copy, size) < 0)
		return error_set(error, -errno, "cannot size a file in memory: %m");

	size_t capacity = MAX(READ_SIZE, block_size);
	uint8_t *buffer = disk->read ? malloc(capacity) : nvmfx_buffer_allocate(capacity, error);

	if (!buffer)
		return disk->read ? error_set(error, -ENOMEM, "out of memory") : error->code;

	int result =
		copy_range(disk, buffer, copy, 0, length, error)
			?: copy_range(disk, buffer, copy, MAX(length, size - length), size, error);

	if (disk->read)
		free(buffer);
	else
		nvmfx_buffer_free(buffer);
	return result;
}

static int describe_signature(blkid_probe probe, struct error *error)
{
	const char *type = "unknown";

	if (blkid_probe_lookup_value(probe, "PTTYPE", &type, NULL) == 0)
		return error_set(error, -EEXIST, "it holds a partition table (%s)", type);
	blkid_probe_lookup_value(probe, "TYPE", &type, NULL);
	return error_set(error, -EEXIST, "it holds a file system or volume (%s)", type);
}

static int search(int copy, uint32_t block_size, struct error *error)
{
	char start[8] = "";

	if (pread(copy, start, sizeof(start), 0) < 0)
		return error_set(error, -errno, "cannot read a file in memory: %m");
	for (size_t i = 0; i < ARRAY_SIZE(other_signatures); i++) {
		if (memcmp(start, other_signatures[i].magic, strlen(other_signatures[i].magic)) ==
		    0)
			return error_set(error, -EEXIST, "it holds %s",
					 other_signatures[i].content);
	}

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
		result = describe_signature(probe, error);
	else
		result = result < 0 ? error_set(error, -EIO, "libblkid failed") : 0;
	blkid_free_probe(probe);
	return result;
}

int signature_check_absent(const struct signature_disk *disk, struct error *error)
{
	int copy = memfd_create("signature", MFD_CLOEXEC);

	if (copy < 0)
		return error_set(error, -errno, "cannot create a file in memory: %m");

	int result = copy_ends(disk, copy, error) ?: search(copy, disk->ns->block_size, error);

	close(copy);
	if (result && result != -EEXIST)
		return error_prefix(error, "cannot see whether it holds data");
	return result;
}
