/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Inside the NVMe driver.
 *
 * Each worker owns one I/O queue pair and polls it; there are no interrupts. Each drive has a
 * supervisor thread, which owns the admin queue and sleeps until a worker asks for an Abort or a
 * reset, or the SMART log is due. So a worker never waits for a drive, and its other devices carry
 * on during a recovery.
 *
 * The drive's `epoch` says whether the queues may be used. To reset, the supervisor makes it odd
 * and waits until no queue is `engaged`. A worker engages its queue before it looks at the epoch,
 * and lets go when it finds it odd or runs out of work. So idle workers need not answer. A worker
 * that finds a new even epoch knows that the drive has forgotten its commands, and only then, or
 * once the drive is dead and cut off from memory, gives up a buffer without a completion.
 *
 * Left out: metadata, command sets other than NVM, SGLs, asynchronous events, namespace changes.
 */
#pragma once

#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/core/unflushed.h"
#include "nvme/pci/drive.h"

#include <limits.h>
#include <semaphore.h>
#include <stdatomic.h>

#define DRIVE_PAGE_SIZE (4 * KIB)
#define DRIVE_MAX_TRANSFER (512 * KIB)
#define DRIVE_SLOT_BITS 9
#define DRIVE_MAX_ENTRIES (1U << DRIVE_SLOT_BITS)
#define DRIVE_ADMIN_ENTRIES 16
#define DRIVE_DOORBELLS 0x1000 /* the first one's offset */
#define DRIVE_EPOCH_DEAD UINT_MAX
#define DRIVE_ABORT_WANTED (1U << 16) /* above a command identifier */

/* A submission queue and its completion queue. */
struct drive_rings {
	struct nvme_sqe *submissions;
	struct nvme_cqe *completions;
	uint32_t submission_doorbell, completion_doorbell; /* register offsets */
	uint16_t id, entries;
	uint16_t tail, head;
	bool phase;
};

/* What one command points to: its PRP list or its range. The size keeps it within one page. */
union drive_command_data {
	uint64_t prp_list[DRIVE_MAX_TRANSFER / DRIVE_PAGE_SIZE];
	struct nvme_dsm_range range;
};

/* The memory that the drive reaches, apart from the hosts' data. */
struct drive_queue_memory {
	_Alignas(DRIVE_PAGE_SIZE) struct nvme_sqe submissions[DRIVE_MAX_ENTRIES];
	_Alignas(DRIVE_PAGE_SIZE) struct nvme_cqe completions[DRIVE_MAX_ENTRIES];
	_Alignas(DRIVE_PAGE_SIZE) union drive_command_data data[DRIVE_MAX_ENTRIES];
};

struct drive_memory {
	_Alignas(DRIVE_PAGE_SIZE) struct nvme_sqe admin_submissions[DRIVE_ADMIN_ENTRIES];
	_Alignas(DRIVE_PAGE_SIZE) struct nvme_cqe admin_completions[DRIVE_ADMIN_ENTRIES];
	_Alignas(DRIVE_PAGE_SIZE) uint8_t identify[NVME_IDENTIFY_DATA_SIZE];
	_Alignas(DRIVE_PAGE_SIZE) struct nvme_smart_log smart_log;
	_Alignas(DRIVE_PAGE_SIZE) uint8_t zeros[DRIVE_PAGE_SIZE];
	struct drive_queue_memory queues[];
};

/* One command: a part of a bdev_io. */
struct drive_slot {
	struct bdev_io *io;    /* NULL: free */
	uint64_t block_offset; /* within the I/O */
	uint32_t block_count;
	uint16_t cid; /* the slot's index, below a count of its uses */
	uint8_t age;  /* in watchdog ticks */
	uint8_t resets_survived;
};

struct drive_queue {
	_Alignas(CACHE_LINE) struct bdev_poller poller;
	struct drive *drive;
	struct drive_queue_memory *memory;
	struct drive_rings rings;
	struct list waiting; /* I/Os with parts that have no slot yet */
	uint64_t next_tick;
	unsigned epoch;
	unsigned free_count;
	atomic_bool engaged;
	uint16_t free_slots[DRIVE_MAX_ENTRIES];
	struct drive_slot slots[DRIVE_MAX_ENTRIES];
	_Atomic uint32_t abort_requests[DRIVE_MAX_ENTRIES]; /* by slot, for the supervisor */
};

struct drive_health {
	pthread_mutex_t lock; /* held only to copy */
	struct bdev_health copy;
	_Atomic uint64_t tried_at, due_at;
};

struct drive {
	/* Fixed once the drive is open. */
	struct pci_device *device;
	const struct bdev_set *set;
	struct drive_memory *memory;
	size_t memory_size;
	uint64_t memory_iova;
	uint64_t capabilities;
	uint32_t version;
	uint32_t max_transfer;
	uint32_t max_write_zeroes; /* bytes; 0: the drive lacks the command */
	uint32_t max_deallocate;   /* blocks; 0: the drive lacks the command */
	struct drive_queue *queues;
	unsigned queue_count;

	_Atomic unsigned epoch;
	_Atomic unsigned broken_epoch; /* a reset is wanted while this equals `epoch` */
	atomic_bool closing;
	_Atomic unsigned references;
	atomic_bool has_unflushed_writes; /* in a namespace that has been closed */
	sem_t attention;
	pthread_t supervisor;
	bool has_supervisor;

	/* The opener's, and then under this lock, which the supervisor holds while it is awake. */
	pthread_mutex_t admin_lock;
	struct drive_rings admin;
	uint16_t admin_cid;
	unsigned created_queues;
	struct drive_health health;
};

struct drive_namespace {
	struct bdev bdev;
	struct drive *drive;
	bool zeroes_can_deallocate;
	struct unflushed_writes unflushed;
};

static inline uint64_t drive_iova(const struct drive *drive, const void *in_drive_memory)
{
	return drive->memory_iova + ((uintptr_t)in_drive_memory - (uintptr_t)drive->memory);
}

static inline uint32_t drive_read(const struct drive *drive, size_t offset)
{
	return drive->device->ops->read(drive->device, offset);
}

static inline void drive_write(const struct drive *drive, size_t offset, uint32_t value)
{
	drive->device->ops->write(drive->device, offset, value);
}

/* A removed drive reads as all ones, or behind some bridges as zeros. */
static inline bool drive_is_gone(const struct drive *drive)
{
	return drive_read(drive, NVME_REG_CAP) != (uint32_t)drive->capabilities;
}

/* False too if it is gone, or has reset itself. */
static inline bool drive_is_running(const struct drive *drive)
{
	uint32_t status = drive_read(drive, NVME_REG_CSTS);

	return NVME_CSTS_RDY(status) && !NVME_CSTS_CFS(status);
}

/* The next free entry. The drive sees it after drive_rings_submit(). */
static inline struct nvme_sqe *drive_rings_push(struct drive_rings *rings)
{
	struct nvme_sqe *sqe = &rings->submissions[rings->tail];

	if (++rings->tail == rings->entries)
		rings->tail = 0;
	return sqe;
}

static inline void drive_rings_submit(const struct drive *drive, const struct drive_rings *rings)
{
	dma_barrier(); /* the entries and their data, before the doorbell */
	drive_write(drive, rings->submission_doorbell, rings->tail);
}

/* Takes a completion, if there is one. The drive reuses its entry after drive_rings_release(). */
static inline bool drive_rings_pop(struct drive_rings *rings, struct nvme_cqe *cqe)
{
	const struct nvme_cqe *entry = &rings->completions[rings->head];

	if ((__atomic_load_n(&entry->status_and_phase, __ATOMIC_ACQUIRE) & 1) != rings->phase)
		return false;
	dma_barrier(); /* the phase bit, before the rest of the entry and the data */
	*cqe = *entry;
	if (++rings->head == rings->entries) {
		rings->head = 0;
		rings->phase = !rings->phase;
	}
	return true;
}

static inline void drive_rings_release(const struct drive *drive, const struct drive_rings *rings)
{
	dma_barrier(); /* our reads of the entries, before the doorbell */
	drive_write(drive, rings->completion_doorbell, rings->head);
}

/* controller.c: registers and admin commands. These block. Errors do not name the drive. */
int drive_read_capabilities(struct drive *drive, struct error *error);
/* The admin queue, whose `id` is 0, needs no `io_memory`. */
void drive_rings_init(const struct drive *drive, struct drive_rings *rings, uint16_t id,
		      struct drive_queue_memory *io_memory);
void drive_rings_rewind(struct drive_rings *rings);
unsigned drive_queues_with_doorbells(const struct drive *drive);
int drive_create_queue_pair(struct drive *drive, const struct drive_rings *rings,
			    struct error *error);
int drive_delete_queue_pair(struct drive *drive, uint16_t id, struct error *error);
/* Both reset the controller and enable it. Starting also creates the workers' I/O queues. */
int drive_enable(struct drive *drive, struct error *error);
int drive_start(struct drive *drive, struct error *error);
/* Returns 0, the status if it is an error (positive), or a negative errno if none came. */
int drive_admin(struct drive *drive, struct nvme_sqe command, uint32_t *result,
		struct error *error);
int drive_shut_down(struct drive *drive, struct error *error);
void drive_pause(void);

/* queue.c: a worker's I/O. */
void drive_queue_init(struct drive *drive, unsigned index);
void drive_queue_submit(struct bdev_thread *thread, struct bdev_io *io);

/* command.c: how many blocks of `io` the next command takes, and that command. */
uint32_t drive_command_blocks(const struct drive *drive, const struct bdev_io *io);
void drive_command_build(const struct drive *drive, const struct drive_slot *slot,
			 union drive_command_data *data, struct nvme_sqe *sqe);
/* Points `sqe` at `size` bytes from the bus address `first`, in pages that lie `stride` apart. */
void drive_set_pages(const struct drive *drive, struct nvme_sqe *sqe,
		     union drive_command_data *data, uint64_t first, uint64_t stride, size_t size);

/* health.c. A refresh blocks, and fails only if the drive does not answer. */
int drive_health_refresh(struct drive *drive, struct error *error);
void drive_health_get(struct bdev *bdev, struct bdev_health *copy);

/* supervisor.c */
int drive_supervisor_start(struct drive *drive, struct error *error);
void drive_supervisor_stop(struct drive *drive);
