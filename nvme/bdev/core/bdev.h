/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Block devices (bdevs), as their users see them. kind.h says what differs between kinds of device,
 * and backend.h what a kind is built with.
 *
 * A bdev_set holds a process's devices, and one bdev_thread for each worker. The I/O calls belong
 * to that worker; they take no lock and allocate nothing. The registry belongs to the control
 * thread.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/ns_hints.h"
#include "nvmfx/list.h"
#include "nvmfx/nvme_wire.h"

#define BDEV_NAME_SIZE 512 /* tools make names from the paths of datasets and files */
#define BDEV_ALIAS_SIZE 128
#define BDEV_STORAGE_ID_SIZE 320
#define BDEV_MAX_DEVICES 65536
#define BDEV_MIN_BLOCK_SIZE 512
#define BDEV_MAX_BLOCK_SIZE (64 * KIB)
#define BDEV_BUFFER_ALIGNMENT 4096
#define BDEV_MAX_IO_SIZE (2 * MIB) /* of one read or write */

struct bdev_histogram;
struct bdev_set;
struct bdev_stack;
struct bdev_thread;
struct bdev_io;
struct bdev_kind;

enum bdev_uuid_origin {
	BDEV_UUID_GIVEN,   /* by the caller */
	BDEV_UUID_RANDOM,  /* for this one opening */
	BDEV_UUID_DERIVED, /* from the machine id and the path */
	BDEV_UUID_DRIVE,   /* from what a drive or remote controller says of itself */
};

/* How long what hosts write lasts. `--ns` opens only the last of these to any host unasked. */
enum bdev_retention {
	BDEV_KEEPS_DATA,    /* across restarts */
	BDEV_LOSES_DATA,    /* until it is closed, so each opening gets a new UUID */
	BDEV_STORES_NOTHING /* it reads the same at every start, so it keeps its UUID */
};

/* Rate limits, each per second, in SPDK's order. */
enum bdev_limit {
	BDEV_LIMIT_IOS,
	BDEV_LIMIT_MIB,
	BDEV_LIMIT_READ_MIB,
	BDEV_LIMIT_WRITE_MIB,
	BDEV_LIMIT_COUNT
};

/*
 * The exclusive use of a device. The user, such as a namespace, embeds this in its own struct, and
 * finds itself again through bdev_claim_of().
 */
struct bdev_claim {
	const void *owner; /* tells one sort of user from another: the target, for a namespace */
};

/* A kind embeds this in its own struct. Unless noted, a field is fixed once the device is open. */
struct bdev {
	/* The kind's, unless `open` chose another for this device. */
	void (*submit)(struct bdev_thread *thread, struct bdev_io *io);
	_Atomic uint64_t block_count; /* the control thread may change it */
	/* Usually NULL. The control thread may change it, and the device's user counts in it. */
	_Atomic(struct bdev_histogram *) histogram;
	uint32_t block_size;
	uint32_t physical_block_size; /* a power failure cannot tear an aligned write of this */
	const struct bdev_kind *kind;
	struct bdev_stack *stack;      /* NULL unless it lies on other devices */
	enum bdev_retention retention; /* the kind's, or its bases' */
	uint32_t buffer_alignment;     /* what the storage needs, if more than a block; or 0 */
	bool is_remote;		       /* the kind's, or a base's */
	bool has_write_cache;	       /* only Flush or FUA makes a write durable */
	bool can_deallocate;
	bool deallocated_reads_zeros;
	bool deallocated_reads_zeros_or_stays; /* a weaker promise, which hosts are not told */
	bool is_read_only;
	bool is_shared;	   /* other daemons may have it open too */
	uint8_t uuid[16];  /* never zero */
	uint8_t nguid[16]; /* the drive's own, or else the UUID */
	uint8_t eui64[8];  /* the drive's own, or else zero */
	/* A local drive's: from its serial number, for when its own identifiers are not unique. */
	uint8_t fallback_uuid[16];
	bool has_bogus_identifiers; /* other drives are likely to report the same ones */
	enum bdev_uuid_origin uuid_origin;
	/* Tells data apart whatever its UUID: random for each RAM disk or erasure, else 0. */
	uint64_t instance;
	/*
	 * Printable ASCII that names the storage itself. It stays the same across renames, resizing
	 * and reboots, and differs for a copy. Empty without a `source`, and for a placeholder.
	 */
	char storage_id[BDEV_STORAGE_ID_SIZE];
	/* If `is_shared`: equal for two bdevs that have the same storage open. Zero if unknown. */
	uint64_t open_id[2];
	struct ns_hints hints;
	/* The bytes that the storage takes in one command, or 0. A kind splits what is longer. */
	uint64_t max_write_zeroes, max_deallocate;
	char name[BDEV_NAME_SIZE];
	const char *source;  /* where the storage is, such as a path or a PCI address; or NULL */
	uint32_t drive_nsid; /* not 0 for a namespace of a drive or remote controller */
	const struct bdev_kind *placeholder_for; /* not NULL if it stands in for a missing device */

	/* See bdev_report_reach(). Both change under the set's `reach_lock`. */
	_Atomic(struct bdev_set *) set; /* NULL while it is in none */
	struct list in_reach_changes;

	/* The control thread's. */
	struct bdev_claim *claim; /* NULL while nobody has the use of it */
	bool is_leaving;	  /* it is being deleted */
	bool is_being_measured;
	char alias[BDEV_ALIAS_SIZE]; /* a second name, as a volume's STORE/NAME; or empty */
	const char *maintenance;     /* its drive's, as "being reset"; or NULL */
	uint64_t rate_limits[BDEV_LIMIT_COUNT]; /* 0: none; the target enforces them */
	struct list in_set, in_stack;
};

/* The device must be unclaimed. */
static inline void bdev_claim(struct bdev *bdev, struct bdev_claim *claim, const void *owner)
{
	assert(!bdev->claim);
	claim->owner = owner;
	bdev->claim = claim;
}

static inline void bdev_release(struct bdev *bdev)
{
	bdev->claim = NULL;
}

/* NULL if the device is unclaimed, or another owner has it. */
static inline struct bdev_claim *bdev_claim_of(const struct bdev *bdev, const void *owner)
{
	return bdev->claim && bdev->claim->owner == owner ? bdev->claim : NULL;
}

enum bdev_operation {
	BDEV_READ,
	BDEV_WRITE,
	BDEV_FLUSH,
	BDEV_WRITE_ZEROES,
	BDEV_DEALLOCATE,
	/* Only for a kind that `seeks_data`. It lowers `block_count` as `count_holes` would. */
	BDEV_SEEK_DATA
};

/* The caller has checked that the range is not empty, and lay within the device at that time. */
struct bdev_io {
	enum bdev_operation operation;
	bool force_unit_access; /* not BDEV_DEALLOCATE */
	bool may_deallocate;	/* BDEV_WRITE_ZEROES */
	bool may_omit_zeros;	/* BDEV_READ: see bdev_submit() */
	bool has_omitted_zeros; /* set before `done` */
	nvme_status_t status;	/* set before `done` */
	uint32_t flush_epoch;	/* the backend's */
	uint64_t first_block;
	uint64_t block_count;
	/* Read and write: in the set's DMA region, a whole number of blocks past a 4 KiB boundary.
	 */
	void *buffer;
	void (*done)(struct bdev_io *io);
	/*
	 * Optional. A kind asks before it sends I/O that has waited, or sends it again. A status
	 * other than 0 says that the I/O is no longer wanted, and must fail with that.
	 */
	nvme_status_t (*recheck)(const struct bdev_io *io);

	/* The kind's, from bdev_submit() until `done`. The numbers start at 0. */
	struct bdev *bdev;
	struct list waiting;
	uint64_t progress;
	uint32_t parts_in_flight;
	uint32_t step;
};

/*
 * Starts `io`. `done` runs exactly once on this thread, perhaps before this returns, and only when
 * the backend has the data and is finished with the buffer. It may submit again. A full backend
 * queues the I/O. Nothing need reach the hardware before the next bdev_thread_poll().
 *
 * With `may_omit_zeros`, a device that knows all the blocks to be zeros may leave the buffer as it
 * is, with its stale bytes, and set `has_omitted_zeros`.
 */
void bdev_submit(struct bdev_thread *thread, struct bdev *bdev, struct bdev_io *io);

/* Rings doorbells, submits and reaps, within a budget. Returns how much work it did. */
unsigned bdev_thread_poll(struct bdev_thread *thread, uint64_t now);

/* Whether the thread must keep polling: bdev_thread_wake_fd() will not announce some I/O. */
bool bdev_thread_needs_polling(const struct bdev_thread *thread);

/* An eventfd that says when to call bdev_thread_poll(). Watch it edge-triggered; never read it. */
int bdev_thread_wake_fd(const struct bdev_thread *thread);

/* Lets backends wake the thread by adding descriptors, with no data, to the epoll it sleeps on. */
void bdev_thread_set_epoll(struct bdev_thread *thread, int epoll_fd);

/* Drives that are opened later keep this thread's queues on that node. */
void bdev_thread_set_numa_node(struct bdev_thread *thread, int node);

/* Every buffer given to bdev_submit() lies in the page-aligned region at `dma_base`. */
struct bdev_set *bdev_set_create(unsigned thread_count, void *dma_base, size_t dma_size,
				 struct error *error);

/*
 * Flushes and closes every device, bases last, and shuts drives down. No thread may be using the
 * set. Logs each device that may have lost writes, and fails with the first of them.
 */
int bdev_set_close_devices(struct bdev_set *set, struct error *error);

/* Also closes any devices that are left. */
void bdev_set_destroy(struct bdev_set *set);

struct bdev_thread *bdev_set_thread(struct bdev_set *set, unsigned index);

/*
 * Takes an open device. On failure (-EEXIST: name or UUID taken) it stays the caller's. If its
 * stack has not claimed its bases, this does so, until the stack's last device is removed.
 */
int bdev_set_add(struct bdev_set *set, struct bdev *bdev, struct error *error);

/* By its name, or else by its alias. */
struct bdev *bdev_set_find(struct bdev_set *set, const char *name);
struct bdev *bdev_set_find_by_uuid(struct bdev_set *set, const uint8_t uuid[16]);

/* For a device in the set. An alias that another has already is shown, but finds that other. */
void bdev_set_change_alias(struct bdev_set *set, struct bdev *bdev, const char *alias);

/* Gives the device back to the caller, still open. */
void bdev_set_remove(struct bdev_set *set, struct bdev *bdev);

/* The devices in the order added, linked by `in_set`. */
struct list *bdev_set_devices(struct bdev_set *set);

/*
 * For a device that is in no set yet, once its `storage_id` has shown which UUID it must have. The
 * UUID becomes its NGUID too, and its EUI-64 is cleared, unless it has that UUID already.
 */
void bdev_assign_uuid(struct bdev *bdev, const uint8_t uuid[16]);

/* For a device that is in no set yet: replaces all of the drive's own identifiers. */
void bdev_use_fallback_uuid(struct bdev *bdev);

/*
 * Opens one more namespace, as NAMEnNSID, of the drive or remote controller that `bdev` is on. I/O
 * goes on meanwhile. It may block, so it may run on any thread; `bdev` must stay open until it
 * ends.
 */
struct bdev *bdev_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
			       struct error *error);

/* Says that the device will be closed soon, so that its I/O stops waiting for a lost controller. */
void bdev_prepare_close(struct bdev *bdev);

/*
 * Closes a device that is in no set and has no I/O: each thread that used it has polled since its
 * last `done`. A drive shuts down with its last device. It may block, so it may run on any
 * thread, before bdev_set_destroy(). Fails, with the device closed, if writes that it acknowledged
 * may not be durable.
 */
int bdev_close_checked(struct bdev *bdev, struct error *error);

/* The same, but it logs a failure. Takes NULL. */
void bdev_close(struct bdev *bdev);
