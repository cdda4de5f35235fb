/* SPDX-License-Identifier: BSD-3-Clause */
/* A RAM disk, whose pages exist only once they have been written. */
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/memory/ram_pages.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#define ZEROING_STEP (64 * MIB)

struct ram_disk {
	struct bdev bdev;
	struct ram_pages *pages;
};

/* The total size of this process's RAM disks, all of which hosts may fill at any time. */
static _Atomic uint64_t promised_bytes;

static struct ram_pages *pages_of(const struct bdev *bdev)
{
	return container_of(bdev, struct ram_disk, bdev)->pages;
}

static void ram_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct ram_pages *pages = pages_of(io->bdev);
	uint64_t offset = bdev_io_offset(io), size = bdev_io_size(io);

	if (io->operation == BDEV_READ) {
		ram_pages_read(pages, io->buffer, offset, size);
	} else if (io->operation == BDEV_WRITE) {
		ram_pages_write(pages, io->buffer, offset, size);
	} else if (io->operation != BDEV_FLUSH) {
		uint64_t start = offset + io->progress;

		/* A step that ended within an extent would leave that one marked as written. */
		io->progress = MIN(size, align_up(start + 1, ZEROING_STEP) - offset);
		ram_pages_zero(pages, start, offset + io->progress);
		if (io->progress < size) {
			bdev_io_defer(thread, io);
			return;
		}
	}
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

static uint64_t ram_count_holes(struct bdev *bdev, uint64_t first_block, uint64_t block_count)
{
	uint64_t start = first_block * bdev->block_size, at = start;
	uint64_t end = start + block_count * bdev->block_size;

	while (at < end && !ram_pages_exist_at(pages_of(bdev), at))
		at = align_up(at + 1, RAM_EXTENT_SIZE);
	return (MIN(at, end) - start) / bdev->block_size;
}

static int ram_close(struct bdev *bdev, struct error *error)
{
	(void)error;
	promised_bytes -= pages_of(bdev)->size;
	ram_pages_close(pages_of(bdev));
	free(bdev);
	return 0;
}

/* The machine's RAM, or the lowest limit on our control group and its ancestors. */
static uint64_t memory_limit(void)
{
	struct sysinfo machine;
	uint64_t limit = sysinfo(&machine) ? UINT64_MAX : machine.totalram * machine.mem_unit;
	char line[PATH_MAX], text[32];

	if (sysfs_read(line, sizeof(line), "/proc/self/cgroup") < 0 || strncmp(line, "0::", 3) != 0)
		return limit;
	for (char *group = line + 3, *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
		*end = '\0';
		if (sysfs_read(text, sizeof(text), "/sys/fs/cgroup%s/memory.max", group) == 0 &&
		    strcmp(text, "max") != 0)
			limit = MIN(limit, strtoull(text, NULL, 10));
	}
	return limit;
}

static size_t size_of(const struct bdev *bdev)
{
	return bdev->block_count * bdev->block_size;
}

static int map_disk(struct ram_disk *disk, struct bdev_set *set, struct error *error)
{
	size_t size = size_of(&disk->bdev);
	uint64_t limit = memory_limit();
	uint64_t others = atomic_fetch_add(&promised_bytes, size);
	uint64_t room = limit - MIN(limit, others);

	if (size > room) {
		promised_bytes -= size;
		return error_set(error, -ENOMEM,
				 "%s: a RAM disk of %zu MiB does not fit in the %" PRIu64
				 " MiB of memory there is for it; choose a smaller size or a file",
				 disk->bdev.name, size / MIB, room / MIB);
	}
	disk->pages = ram_pages_map(set, size, -1);
	if (!disk->pages) {
		promised_bytes -= size;
		return error_set(error, -errno,
				 "%s: cannot map %zu MiB: %m; choose a smaller size or a file",
				 disk->bdev.name, size / MIB);
	}
	return 0;
}

struct bdev *bdev_open_ram(struct bdev_set *set, const struct bdev_options *options,
			   struct error *error)
{
	struct ram_disk *disk = bdev_alloc(sizeof(*disk), &bdev_ram_kind, options, error);

	if (!disk)
		return NULL;
	disk->bdev.can_deallocate = disk->bdev.deallocated_reads_zeros = true;
	if (map_disk(disk, set, error) < 0) {
		free(disk);
		return NULL;
	}
	return &disk->bdev;
}

static int ram_describe_memory(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	const struct ram_pages *pages = pages_of(bdev);

	if (pages->fd < 0)
		return error_set(error, -ENOTSUP,
				 "its data cannot be handed over, because %s when it was made; "
				 "delete it, or restart instead",
				 pages->why_no_fd);
	parcel_put_fd(parcel, "memory", pages->fd);
	return 0;
}

static struct bdev *ram_adopt(struct bdev_set *set, const struct bdev *original,
			      struct parcel_node *described, struct error *error)
{
	struct ram_disk *disk = bdev_alloc_like(sizeof(*disk), original, error);

	if (!disk)
		return NULL;

	int fd = parcel_take_fd(described, "memory");

	errno = EBADF;
	disk->pages = fd < 0 ? NULL : ram_pages_map(set, size_of(original), fd);
	if (!disk->pages) {
		error_set(error, -errno, "cannot map its data: %m");
		free(disk);
		return NULL;
	}
	promised_bytes += size_of(original);
	return &disk->bdev;
}

static const struct bdev_upgrade_ops ram_upgrade = {
	.name = "ram",
	.describe = ram_describe_memory,
	.adopt = ram_adopt,
};

static void ram_report(const struct bdev *bdev, json_object *entry, json_object *driver_specific)
{
	(void)bdev;
	(void)driver_specific;
	json_set(entry, "numa_id", json_object_new_int(-1)); /* any node */
}

static const struct rpc_param ram_params[] = {
	{"name", RPC_IS_TEXT},
	BDEV_GEOMETRY_PARAMS,
	{"uuid", RPC_IS_UUID},
	{"md_size", BDEV_REFUSE_PROTECTION},
	{"md_interleave", BDEV_REFUSE_PROTECTION},
	{"dif_type", BDEV_REFUSE_PROTECTION},
	{"dif_is_head_of_md", BDEV_REFUSE_PROTECTION},
	{"dif_pi_format", BDEV_REFUSE_PROTECTION},
	{"nvmfx_shared", RPC_REFUSED("sharing a RAM disk, which no other daemon can reach")},
	{"numa_id", RPC_IGNORED},
	{"optimal_io_boundary", RPC_IGNORED},
	{0},
};

const struct bdev_kind bdev_ram_kind = {
	.name = "malloc",
	.product_name = "Malloc disk",
	.retention = BDEV_LOSES_DATA,
	.create_method = "bdev_malloc_create",
	.delete_method = "bdev_malloc_delete",
	.create_params = ram_params,
	.open = bdev_open_ram,
	.describe = bdev_describe_geometry,
	.submit = ram_submit,
	.count_holes = ram_count_holes,
	.close = ram_close,
	.upgrade = &ram_upgrade,
	.report = ram_report,
	.ns_prefix = "ram:",
	.ns_syntax = "SIZE",
	.parse_ns = bdev_parse_size,
	.name_stem = "Malloc",
	.why_not_shareable = "no other daemon can reach this one's RAM; use a file or block device",
};
