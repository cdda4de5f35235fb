/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A drive passes to a successor running, and sees nothing of it. Its queues are in a memfd, whose
 * pages stay pinned at the addresses that the drive knows. The successor maps its own buffers at
 * other addresses, so both daemons' mappings are whole until one daemon has gone. In the pause no
 * queue has a command, and all that changes hands is where each ring stands.
 *
 * Whichever daemon must keep off the drive holds the admin lock: the old one from the pause on, and
 * the successor until it serves. Each step runs for every namespace, and the first acts for all.
 */
#include "nvme/bdev/pci/drive.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/utsname.h>

PARCEL_FIXED_VALUE(PCI_QUIRK_FOREIGN_QUEUES, 1 << 11); /* and so the bits before it */

/* New firmware may change these, but takes an RPC call. */
static const struct parcel_member fixed_members[] = {
	PARCEL_NUMBER("memory_iova", struct drive, pci.memory_iova),
	PARCEL_NUMBER("memory_size", struct drive, memory_size),
	PARCEL_NUMBER("capabilities", struct drive, pci.capabilities),
	PARCEL_NUMBER("version", struct drive, pci.version),
	PARCEL_NUMBER("quirks", struct drive, pci.quirks),
	PARCEL_NUMBER("keeps_identifiers", struct drive, keeps_identifiers),
	PARCEL_NUMBER("largest_block", struct drive, largest_block),
	{0},
};

/* A reset activates firmware too. */
static const struct parcel_member changing_members[] = {
	PARCEL_NUMBER("epoch", struct drive, epoch),
	PARCEL_NUMBER("created_queues", struct drive, created_queues),
	PARCEL_NUMBER("admin_cid", struct drive, pci.admin_cid),
	PARCEL_NUMBER("max_transfer", struct drive, max_transfer),
	PARCEL_NUMBER("max_write_zeroes", struct drive, max_write_zeroes),
	PARCEL_NUMBER("max_deallocate", struct drive, max_deallocate),
	PARCEL_NUMBER("can_sanitize", struct drive, can_sanitize),
	PARCEL_NUMBER("has_unflushed_writes", struct drive, has_unflushed_writes),
	{0},
};

static const struct parcel_member health_members[] = {
	PARCEL_BYTES("smart_log", struct drive_health, copy.log),
	PARCEL_NUMBER("read_at", struct drive_health, copy.read_at),
	PARCEL_NUMBER("tried_at", struct drive_health, tried_at),
	PARCEL_NUMBER("due_at", struct drive_health, due_at),
	PARCEL_TEXT("model", struct drive_health, summary.model),
	PARCEL_TEXT("serial", struct drive_health, summary.serial),
	PARCEL_TEXT("firmware", struct drive_health, summary.firmware),
	PARCEL_NUMBER("cntlid", struct drive_health, summary.cntlid),
	PARCEL_NUMBER("is_sanitizing", struct drive_health, summary.is_sanitizing),
	PARCEL_NUMBER("sanitize_progress", struct drive_health, summary.sanitize_progress),
	{0},
};

static const struct parcel_member namespace_members[] = {
	PARCEL_NUMBER("boundary", struct drive_namespace, boundary),
	PARCEL_NUMBER("zeroes_can_deallocate", struct drive_namespace, zeroes_can_deallocate),
	{0},
};

PARCEL_OTHER_MEMBERS(struct drive, set, memory, memory_fd, queues, queue_count, broken_epoch,
		     draining_epoch, stops_waiting_at, closing, references, wakeup, supervisor,
		     has_supervisor, held_for_upgrade_by, admin_lock, is_drained, health);
PARCEL_OTHER_MEMBERS(struct drive_namespace, bdev, drive, unflushed);

static struct drive_namespace *namespace_of(struct bdev *bdev)
{
	return container_of(bdev, struct drive_namespace, bdev);
}

static struct bdev *first_namespace_at(struct bdev_set *set, const char *address)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(set), in_set)
		if (bdev->kind == &bdev_pci_kind && strcmp(bdev->source, address) == 0)
			return bdev;
	return NULL;
}

/* The place of each ring, which the drive knows. A successor must have them there too. */

static uint64_t offset_in_memory(const struct drive *drive, const void *ring)
{
	return (const uint8_t *)ring - (const uint8_t *)drive->memory;
}

static void save_rings(const struct drive *drive, const struct pci_rings *rings,
		       struct parcel *parcel)
{
	parcel_put_number(parcel, "submissions", offset_in_memory(drive, rings->submissions));
	parcel_put_number(parcel, "completions", offset_in_memory(drive, rings->completions));
	parcel_put_number(parcel, "entries", rings->entries);
	parcel_put_number(parcel, "tail", rings->tail);
	parcel_put_number(parcel, "head", rings->head);
	parcel_put_number(parcel, "phase", rings->phase);
}

static int refuse_layout(struct error *error)
{
	return error_set(error, -ENOTSUP,
			 "this release lays the drive's queues out differently; restart instead");
}

static int load_rings(const struct drive *drive, struct pci_rings *rings, struct parcel_node *saved,
		      struct error *error)
{
	if (parcel_get_number(saved, "submissions") !=
		    offset_in_memory(drive, rings->submissions) ||
	    parcel_get_number(saved, "completions") !=
		    offset_in_memory(drive, rings->completions) ||
	    parcel_get_number(saved, "entries") != rings->entries)
		return refuse_layout(error);
	rings->tail = parcel_get_at_most(saved, "tail", rings->entries - 1);
	rings->head = parcel_get_at_most(saved, "head", rings->entries - 1);
	rings->phase = parcel_get_number(saved, "phase");
	return 0;
}

/* The old daemon. */

/* Before Linux 6.0, vfio reports success and keeps a mapping that another process has made. */
static bool can_unmap_for_other_daemon(void)
{
	struct utsname system;

	return uname(&system) == 0 && strverscmp(system.release, "6.0") >= 0;
}

static int describe(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	struct drive *drive = namespace_of(bdev)->drive;

	parcel_put_members(parcel, namespace_members, namespace_of(bdev));
	if (first_namespace_at(drive->set, bdev->source) != bdev)
		return 0;
	if (!can_unmap_for_other_daemon())
		return error_set(error, -ENOTSUP,
				 "handing a drive over needs Linux 6.0 or later; restart instead");
	if (drive->memory_fd < 0)
		return error_set(error, -ENOTSUP,
				 "the drive's queues could not be put in a memfd (%s); attach it "
				 "again, or restart instead",
				 strerror(-drive->memory_fd));
	parcel_put_fd(parcel, "memory", drive->memory_fd);
	parcel_put_members(parcel, fixed_members, drive);
	vfio_device_describe(drive->pci.device, parcel);
	return 0;
}

static bool is_idle(const struct drive *drive)
{
	for (unsigned i = 0; i < drive->queue_count; i++)
		if (drive->queues[i].is_in_use)
			return false;
	return drive->epoch == DRIVE_EPOCH_DEAD || drive->broken_epoch != drive->epoch;
}

static int pause_drive(struct bdev *bdev, struct error *error)
{
	struct drive *drive = namespace_of(bdev)->drive;

	if (drive->held_for_upgrade_by)
		return 0;
	if (pthread_mutex_trylock(&drive->admin_lock) != 0)
		return error_set(error, -EAGAIN,
				 "the drive is busy with an admin command or a reset");
	if (!is_idle(drive))
		return drive_unlock(drive, error_set(error, -EAGAIN, "the drive has not answered"));
	drive->held_for_upgrade_by = bdev;
	return 0;
}

static void save(struct bdev *bdev, struct parcel *parcel)
{
	struct drive *drive = namespace_of(bdev)->drive;

	parcel_put_number(parcel, "is_unflushed",
			  unflushed_writes_exist(&namespace_of(bdev)->unflushed));
	if (drive->held_for_upgrade_by != bdev)
		return;
	parcel_put_members(parcel, changing_members, drive);
	parcel_put_members(parcel, health_members, &drive->health);
	parcel_begin(parcel, "admin_queue");
	save_rings(drive, &drive->pci.admin, parcel);
	parcel_end(parcel);
	for (unsigned i = 0; i < drive->queue_count; i++) {
		parcel_begin(parcel, "queue");
		save_rings(drive, &drive->queues[i].rings, parcel);
		/* It lags if the worker has had no I/O since a reset. */
		parcel_put_number(parcel, "epoch", drive->queues[i].epoch);
		parcel_end(parcel);
	}
}

static void let_go(struct bdev *bdev)
{
	struct drive *drive = namespace_of(bdev)->drive;

	if (drive->held_for_upgrade_by != bdev)
		return;
	drive->held_for_upgrade_by = NULL;
	drive_unlock(drive, 0);
}

/* The successor. A failure frees nothing, since closing a drive would stop the old daemon's. */

static struct drive *adopt_drive(struct bdev_set *set, const char *address,
				 struct parcel_node *described, struct error *error)
{
	struct vfio_domain *domain = drive_domain(set, error);
	struct pci_device *device =
		domain ? vfio_device_adopt(domain, address, described, error) : NULL;
	struct drive *drive = device ? drive_alloc(set, device, error) : NULL;

	if (!drive)
		return NULL;
	drive->references = 0;
	drive->memory_fd = parcel_take_fd(described, "memory");
	parcel_get_members(described, fixed_members, drive);
	if (drive->memory_size < drive_memory_size(drive)) {
		refuse_layout(error);
		return NULL;
	}
	drive->memory = undumped_map_file(drive->memory_fd, drive->memory_size);
	if (!drive->memory) {
		error_set(error, -errno, "cannot map the drive's queues: %m");
		return NULL;
	}
	if (drive_lay_out_queues(drive, error) < 0)
		return NULL;
	pci_rings_locate(&drive->pci, &drive->pci.admin, 0, NULL);
	pthread_mutex_lock(&drive->admin_lock);
	return drive_supervisor_start(drive, error) == 0 ? drive : NULL;
}

static struct bdev *adopt(struct bdev_set *set, const struct bdev *original,
			  struct parcel_node *described, struct error *error)
{
	const char *address = original->source ?: "";
	struct bdev *first = first_namespace_at(set, address);
	struct drive *drive =
		first ? namespace_of(first)->drive : adopt_drive(set, address, described, error);
	struct drive_namespace *namespace =
		drive ? bdev_alloc_like(sizeof(*namespace), original, error) : NULL;

	if (!namespace)
		return NULL;
	namespace->bdev.source = drive->pci.device->address;
	namespace->drive = drive_hold(drive);
	parcel_get_members(described, namespace_members, namespace);
	if (!first)
		drive->held_for_upgrade_by = &namespace->bdev;
	return &namespace->bdev;
}

static int load(struct bdev *bdev, struct parcel_node *saved, struct error *error)
{
	struct drive *drive = namespace_of(bdev)->drive;
	unsigned count = 0;

	unflushed_inherit(&namespace_of(bdev)->unflushed, parcel_get_number(saved, "is_unflushed"));
	if (drive->held_for_upgrade_by != bdev)
		return 0;
	parcel_get_members(saved, changing_members, drive);
	parcel_get_members(saved, health_members, &drive->health);

	struct parcel_node admin = parcel_get_group(saved, "admin_queue");

	if (load_rings(drive, &drive->pci.admin, &admin, error) < 0)
		return error->code;
	parcel_for_each(queue, saved, "queue") {
		if (count == drive->queue_count ||
		    load_rings(drive, &drive->queues[count].rings, &queue, error) < 0)
			return refuse_layout(error);
		drive->queues[count++].epoch = parcel_get_number(&queue, "epoch");
	}
	if (count != drive->queue_count || drive->max_transfer < bdev->block_size ||
	    drive->max_transfer > pci_controller_max_transfer(&drive->pci))
		return refuse_layout(error);
	return 0;
}

static void clean_up(struct bdev *bdev)
{
	vfio_device_unmap_leftovers(namespace_of(bdev)->drive->pci.device);
}

const struct bdev_upgrade_ops drive_upgrade = {
	.name = "pci",
	.describe = describe,
	.pause = pause_drive,
	.save = save,
	.resume = let_go,
	.adopt = adopt,
	.load = load,
	.serve = let_go,
	.clean_up = clean_up,
};
