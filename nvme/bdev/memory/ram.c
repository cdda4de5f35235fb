/* SPDX-License-Identifier: BSD-3-Clause */
/* A RAM disk: an anonymous mapping whose pages exist only once they have been written. */
#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/support/race_hints.h"
#include "nvme/support/sysfs.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* Below this, clearing is cheaper than a system call, a TLB flush and later page faults. */
#define MIN_RELEASE_SIZE (256 * KIB)
#define ZEROING_STEP (64 * MIB)

struct ram_disk {
	struct bdev bdev;
	uint8_t *bytes;
	size_t size;
	size_t page_size;
};

/* The total size of this process's RAM disks, all of which hosts may fill at any time. */
static _Atomic uint64_t promised_bytes;

static void zero_range(const struct ram_disk *disk, uint64_t start, uint64_t end)
{
	uint64_t pages_start = align_up(start, disk->page_size);
	uint64_t pages_end = end & ~(disk->page_size - 1);

	if (end - start >= MIN_RELEASE_SIZE &&
	    madvise(disk->bytes + pages_start, pages_end - pages_start, MADV_DONTNEED) == 0) {
		memset(disk->bytes + start, 0, pages_start - start);
		start = pages_end;
	}
	memset(disk->bytes + start, 0, end - start);
}

static void ram_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	const struct ram_disk *disk = container_of(io->bdev, struct ram_disk, bdev);
	uint64_t offset = bdev_io_offset(io), size = bdev_io_size(io);

	if (io->operation == BDEV_READ) {
		memcpy(io->buffer, disk->bytes + offset, size);
	} else if (io->operation == BDEV_WRITE) {
		memcpy(disk->bytes + offset, io->buffer, size);
	} else if (io->operation != BDEV_FLUSH) {
		uint64_t start = offset + io->progress;

		io->progress = MIN(size, io->progress + ZEROING_STEP);
		zero_range(disk, start, offset + io->progress);
		if (io->progress < size) {
			bdev_io_defer(thread, io);
			return;
		}
	}
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

static int ram_close(struct bdev *bdev, struct error *error)
{
	struct ram_disk *disk = container_of(bdev, struct ram_disk, bdev);

	(void)error;
	munmap(disk->bytes, disk->size);
	promised_bytes -= disk->size;
	free(disk);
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

static int map_disk(struct ram_disk *disk, struct error *error)
{
	uint64_t limit = memory_limit();
	uint64_t others = atomic_fetch_add(&promised_bytes, disk->size);
	uint64_t room = limit - MIN(limit, others);

	if (disk->size > room) {
		promised_bytes -= disk->size;
		return error_set(error, -ENOMEM,
				 "%s: a RAM disk of %zu MiB does not fit in the %" PRIu64
				 " MiB of memory there is for it; choose a smaller size or a file",
				 disk->bdev.name, disk->size / MIB, room / MIB);
	}
	disk->bytes = undumped_map(disk->size, 0);
	if (!disk->bytes) {
		promised_bytes -= disk->size;
		return error_set(error, -errno,
				 "%s: cannot map %zu MiB: %m; choose a smaller size or a file",
				 disk->bdev.name, disk->size / MIB);
	}
	madvise(disk->bytes, disk->size, MADV_HUGEPAGE);
	/* Two workers may touch one block at once: ordering such commands is the hosts' job. */
	race_hint_exempt(disk->bytes, disk->size);
	return 0;
}

struct bdev *bdev_open_ram(struct bdev_set *set, const struct bdev_options *options,
			   struct error *error)
{
	struct ram_disk *disk = bdev_alloc(sizeof(*disk), &bdev_ram_kind, options, error);

	(void)set;
	if (!disk)
		return NULL;
	disk->bdev.can_deallocate = disk->bdev.deallocated_reads_zeros = true;
	disk->size = options->block_count * options->block_size;
	disk->page_size = sysconf(_SC_PAGESIZE);
	if (map_disk(disk, error) < 0) {
		free(disk);
		return NULL;
	}
	return &disk->bdev;
}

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
	.close = ram_close,
	.report = ram_report,
	.ns_prefix = "ram:",
	.ns_syntax = "SIZE",
	.parse_ns = bdev_parse_size,
	.name_stem = "Malloc",
	.why_not_shareable = "no other daemon can reach this one's RAM; use a file or block device",
};
