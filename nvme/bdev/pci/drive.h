/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Inside the backend for a local drive, which builds on nvme/pci/controller.h.
 *
 * Each worker owns one I/O queue pair and polls it; there are no interrupts. Each drive has a
 * supervisor thread, which owns the admin queue and sleeps until a worker asks for an Abort or a
 * reset, or the SMART log is due. So a worker never waits for a drive, and its other devices carry
 * on during a recovery.
 *
 * The drive's `epoch` says whether the queues may be used. To reset, the supervisor makes it odd
 * and waits until no queue `is_in_use`. A worker sets that flag before it reads the epoch, and
 * clears it when the epoch is odd or it has no work, so a reset never waits for an idle worker. A
 * new even epoch tells a worker that the drive has forgotten its commands. Only then, or once the
 * drive is dead and its DMA is stopped, does a worker give up a buffer without a completion.
 *
 * A thread that services the drive (service.h) takes the admin queue, and pauses and resets as the
 * supervisor would. It first lets the workers reap for a while, so that little is sent twice. A
 * pause without a reset ends with the epoch that it began with.
 *
 * Left out: metadata, command sets other than NVM, SGLs, asynchronous events, namespace changes.
 */
#pragma once

#include "nvme/bdev/controller/controller.h"
#include "nvme/bdev/controller/unflushed.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/pci/service.h"
#include "nvme/pci/vfio.h"

#include <limits.h>
#include <semaphore.h>
#include <stdatomic.h>

#define DRIVE_EPOCH_DEAD UINT_MAX
#define DRIVE_ABORT_WANTED (1U << 16) /* above a command identifier */
#define DRIVE_SANITIZE_ACTIONS                                                                     \
	(NVME_CTRL_SANICAP_CES | NVME_CTRL_SANICAP_BES | NVME_CTRL_SANICAP_OWS)

/* All that the drive reaches by DMA, apart from the hosts' data. */
struct drive_memory {
	struct pci_admin_memory admin;
	_Alignas(PCI_PAGE_SIZE) uint8_t data[DRIVE_MAX_DATA]; /* of an admin command */
	_Alignas(PCI_PAGE_SIZE) union pci_command_data data_pages;
	_Alignas(PCI_PAGE_SIZE) uint8_t zeros[PCI_PAGE_SIZE];
	struct pci_queue_memory queues[];
};

/* One command: a part of a bdev_io. */
struct drive_slot {
	struct bdev_io *io;    /* NULL: free */
	uint64_t block_offset; /* within the I/O */
	uint32_t block_count;
	uint16_t cid; /* the slot's index in the low bits, and a count of its uses above */
	uint8_t age;  /* in watchdog ticks */
	uint8_t resets_survived;
};

struct drive_queue {
	_Alignas(CACHE_LINE) struct bdev_channel channel;
	struct drive *drive;
	struct pci_queue_memory *memory;
	struct pci_rings rings;
	uint64_t next_tick;
	unsigned epoch;
	unsigned free_count;
	atomic_bool is_in_use;
	uint16_t free_slots[PCI_QUEUE_ENTRIES];
	struct drive_slot slots[PCI_QUEUE_ENTRIES];
	_Atomic uint32_t abort_requests[PCI_QUEUE_ENTRIES]; /* by slot, for the supervisor */
};

struct drive_health {
	pthread_mutex_t lock; /* held only to copy */
	struct bdev_health copy;
	struct drive_summary summary;
	_Atomic uint64_t tried_at, due_at;
};

struct drive {
	struct pci_controller pci;

	/* Fixed once the drive is open, except that new firmware may lower a limit in a pause. */
	struct bdev_set *set;
	struct drive_memory *memory;
	size_t memory_size;
	int memory_fd; /* as from undumped_map_shared() */
	uint32_t max_transfer;
	uint32_t max_write_zeroes; /* bytes; 0: the drive lacks the command */
	uint32_t max_deallocate;   /* blocks; 0: the drive lacks the command */
	bool keeps_identifiers;	   /* hosts know it by its own, even if they look bogus */
	struct drive_queue *queues;
	unsigned queue_count;

	_Atomic unsigned epoch;
	_Atomic unsigned broken_epoch;	   /* a reset is wanted while this equals `epoch` */
	_Atomic unsigned draining_epoch;   /* workers go on reaping while this odd one lasts */
	_Atomic uint64_t stops_waiting_at; /* 0: never */
	atomic_bool closing;
	_Atomic unsigned references;
	atomic_bool has_unflushed_writes; /* in a namespace that has been closed */
	sem_t wakeup;
	pthread_t supervisor;
	bool has_supervisor;
	const struct bdev *held_for_upgrade_by; /* the control thread's; see upgrade.c */

	/* Guards the admin queue and what follows. The supervisor holds it while it is awake. */
	pthread_mutex_t admin_lock;
	unsigned created_queues;
	uint32_t largest_block; /* physical, of any namespace that has been opened */
	bool is_drained;	/* in a pause: no queue has a command */
	bool can_sanitize;
	struct drive_health health;
};

struct drive_namespace {
	struct bdev bdev;
	struct drive *drive;
	uint32_t boundary; /* blocks that no read or write crosses: a power of two, or 0 */
	bool zeroes_can_deallocate;
	struct unflushed_writes unflushed;
};

static inline bool drive_queue_is_empty(const struct drive_queue *queue)
{
	return queue->free_count == queue->rings.entries - 1U;
}

static inline bool drive_has_stopped_waiting(const struct drive *drive)
{
	uint64_t at = drive->stops_waiting_at;

	return at && clock_now() > at;
}

static inline bool drive_can_serve_blocks(uint8_t shift, uint32_t max_transfer)
{
	return shift < 32 && 1U << shift >= BDEV_MIN_BLOCK_SIZE &&
	       1U << shift <= MIN(BDEV_MAX_BLOCK_SIZE, max_transfer);
}

/* open.c: the kind's operations on a drive that is open. */
struct bdev *drive_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
				struct error *error);
int drive_namespace_close(struct bdev *bdev, struct error *error);

/* For upgrade.c. A new drive has one reference. Laying the queues out writes nothing to `memory`.
 */
extern const struct bdev_upgrade_ops drive_upgrade;
struct vfio_domain *drive_domain(struct bdev_set *set, struct error *error);
struct drive *drive_alloc(struct bdev_set *set, struct pci_device *device, struct error *error);
size_t drive_memory_size(const struct drive *drive);
int drive_lay_out_queues(struct drive *drive, struct error *error);

/* identifiers.c. `uuid` is the descriptor's, or zero. The siblings are those opened before. */
void drive_identify_namespace(struct drive_namespace *namespace,
			      const struct nvme_id_ctrl *controller, const struct nvme_id_ns *data,
			      const uint8_t uuid[16]);
void drive_tell_from_siblings(struct bdev *bdev, struct bdev *const *siblings, unsigned count);

/* queue.c: a worker's I/O. */
void drive_queue_init(struct drive *drive, unsigned index);
void drive_queue_submit(struct bdev_thread *thread, struct bdev_io *io);

/* command.c: how many blocks of `io` the next command takes, and that command. */
uint32_t drive_command_blocks(const struct drive *drive, const struct bdev_io *io);
void drive_command_build(const struct drive *drive, const struct drive_slot *slot,
			 union pci_command_data *data, struct nvme_sqe *sqe);

/*
 * admin.c. These return as pci_controller_admin() does, and ask for a reset if no answer came. A
 * `timeout` counts only if it is longer than the usual one.
 */
int drive_admin(struct drive *drive, struct nvme_sqe command, uint64_t timeout,
		struct nvme_cqe *completion, struct error *error);
int drive_get_log(struct drive *drive, enum nvme_cmd_get_log_lid id, void *log, size_t size,
		  struct error *error);

/* Points a command at the first `size` bytes of the memory's `data`. */
void drive_point_at_data(struct drive *drive, struct nvme_sqe *command, size_t size);

/* health.c. A refresh blocks, and fails only if the drive does not answer. */
int drive_read_sanitize_log(struct drive *drive, struct nvme_sanitize_log_page *log,
			    struct error *error);
int drive_health_refresh(struct drive *drive, struct error *error);
void drive_health_get(struct bdev *bdev, struct bdev_health *copy);
enum bdev_reach drive_get_reach(const struct bdev *bdev);
uint64_t drive_count_resets(const struct bdev *bdev);

/* supervisor.c. Starting a drive resets it, and creates a queue pair for each worker. */
void drive_supervisor_init(struct drive *drive);
int drive_start(struct drive *drive, struct error *error);
int drive_supervisor_start(struct drive *drive, struct error *error);
void drive_supervisor_stop(struct drive *drive);

/* Takes the admin queue of a drive that works, after any reset that is due; or else fails. */
int drive_lock(struct drive *drive, struct error *error);

/* Returns `result`. */
int drive_unlock(struct drive *drive, int result);

/*
 * With the admin queue. A pause ends with one of the other two, which give the drive up if they
 * fail. The first of those resets it only if that has become necessary.
 */
void drive_pause(struct drive *drive);
int drive_resume(struct drive *drive, bool *was_reset, struct error *error);
int drive_restart(struct drive *drive, struct error *error);
