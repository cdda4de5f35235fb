/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Block devices: one interface over the vfio NVMe driver, io_uring, RAM and null.
 *
 * A bdev_set holds a process's devices and one bdev_thread for each worker. The I/O calls belong
 * to that worker and take no lock and allocate nothing. The registry belongs to one control thread.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvmfx/list.h"
#include "nvmfx/nvme_wire.h"

#define BDEV_NAME_SIZE 128
#define BDEV_STORAGE_ID_SIZE 320
#define BDEV_MAX_DEVICES 65536
#define BDEV_MAX_IO_SIZE (2 * MIB) /* of one read or write */

struct bdev_set;
struct bdev_thread;
struct bdev_ops;

enum bdev_kind {
	BDEV_NULL,
	BDEV_RAM,
	BDEV_FILE,
	BDEV_NVME,
	BDEV_PLACEHOLDER
};

enum bdev_uuid_origin {
	BDEV_UUID_GIVEN,   /* by the caller */
	BDEV_UUID_RANDOM,  /* for this one opening: RAM and null */
	BDEV_UUID_DERIVED, /* from the machine id and the path */
	BDEV_UUID_DRIVE,   /* from what a drive or remote controller says of itself */
};

/* Per second, in SPDK's order. */
enum bdev_limit {
	BDEV_LIMIT_IOS,
	BDEV_LIMIT_MIB,
	BDEV_LIMIT_READ_MIB,
	BDEV_LIMIT_WRITE_MIB,
	BDEV_LIMIT_COUNT
};

/* The fields do not change once the device is open, but for its size. */
struct bdev {
	const struct bdev_ops *ops;
	_Atomic uint64_t block_count; /* the control thread may change it for null and files */
	uint32_t block_size;
	uint32_t physical_block_size;
	enum bdev_kind kind;
	bool has_write_cache; /* only Flush or FUA makes a write durable */
	bool can_deallocate;
	bool deallocated_reads_zeros;
	bool is_read_only;
	bool keeps_allocation;
	bool is_shared;	   /* other daemons may have it open too */
	uint64_t store[2]; /* BDEV_FILE: equal for the same file or device, by whatever path */
	uint8_t uuid[16];  /* never zero */
	uint8_t nguid[16]; /* the drive's own, or else the UUID */
	uint8_t eui64[8];  /* the drive's own, or else zero */
	enum bdev_uuid_origin uuid_origin;
	uint64_t instance; /* RAM: random, since each one is new data whatever its UUID; otherwise 0
			    */
	/*
	 * Printable ASCII that names the storage itself. It stays the same across renames, resizing
	 * and reboots, and differs for a copy. Empty for RAM, null and a placeholder.
	 */
	char storage_id[BDEV_STORAGE_ID_SIZE];
	char name[BDEV_NAME_SIZE];
	const char *product_name; /* SPDK's word for it */
	const char *source;	  /* the path or PCI address; NULL for RAM and null */
	uint32_t drive_nsid;	  /* BDEV_NVME */

	/* The control thread's. */
	bool claimed;	 /* exported as a namespace */
	bool is_leaving; /* it is being deleted */
	bool is_being_measured;
	uint64_t rate_limits[BDEV_LIMIT_COUNT]; /* 0: none; the target enforces them */
	struct list in_set;
};

enum bdev_operation {
	BDEV_READ,
	BDEV_WRITE,
	BDEV_FLUSH,
	BDEV_WRITE_ZEROES,
	BDEV_DEALLOCATE
};

/* The caller has checked that the range is not empty, and lay within the device at that time. */
struct bdev_io {
	enum bdev_operation operation;
	bool force_unit_access; /* not BDEV_DEALLOCATE */
	bool may_deallocate;	/* BDEV_WRITE_ZEROES */
	bool may_lend;		/* BDEV_READ: see bdev_submit() */
	nvme_status_t status;	/* set before `done` */
	uint32_t flush_epoch;	/* the backend's */
	uint64_t first_block;
	uint64_t block_count;
	void *buffer; /* read and write: 4 KiB aligned, within the set's DMA region */
	void (*done)(struct bdev_io *io);

	/* The backend's, from bdev_submit() until `done`. */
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
 * With `may_lend`, a device in memory points `buffer` at its own blocks in place of copying them,
 * and completes within the call. They last until this thread next polls, and writes change them.
 */
void bdev_submit(struct bdev_thread *thread, struct bdev *bdev, struct bdev_io *io);

/* Rings doorbells, submits and reaps, within a budget. Returns how much work it did. */
unsigned bdev_thread_poll(struct bdev_thread *thread, uint64_t now);

/* Whether I/O is pending that bdev_thread_wake_fd() will not announce. */
bool bdev_thread_needs_polling(const struct bdev_thread *thread);

/* An eventfd, to watch edge-triggered without reading: completions wait for bdev_thread_poll(). */
int bdev_thread_wake_fd(const struct bdev_thread *thread);

/* Lets backends wake the thread by adding descriptors, with no data, to the epoll it sleeps on. */
void bdev_thread_set_epoll(struct bdev_thread *thread, int epoll_fd);

/* Every buffer given to bdev_submit() lies in the page-aligned region at `dma_base`. */
struct bdev_set *bdev_set_create(unsigned thread_count, void *dma_base, size_t dma_size,
				 struct error *error);

/*
 * Flushes and closes every device, and shuts drives down. No thread may be using the set. Logs each
 * device that may have lost writes, and fails with the first of them.
 */
int bdev_set_close_devices(struct bdev_set *set, struct error *error);

/* Closes any devices that are left, too. */
void bdev_set_destroy(struct bdev_set *set);

struct bdev_thread *bdev_set_thread(struct bdev_set *set, unsigned index);

/* Takes an open device. On failure (-EEXIST: name or UUID taken) it stays the caller's. */
int bdev_set_add(struct bdev_set *set, struct bdev *bdev, struct error *error);
struct bdev *bdev_set_find(struct bdev_set *set, const char *name);
struct bdev *bdev_set_find_by_uuid(struct bdev_set *set, const uint8_t uuid[16]);

/* Gives the device back to the caller, still open. */
void bdev_set_remove(struct bdev_set *set, struct bdev *bdev);

/* The devices in the order added, linked by `in_set`. */
struct list *bdev_set_devices(struct bdev_set *set);

struct bdev_options {
	const char *name;
	const char *source;	      /* the path, or the PCI address */
	const char *product_name;     /* static; NULL for the backend's default */
	uint64_t block_count;	      /* RAM and null */
	uint32_t block_size;	      /* 0 for a file: what suits it */
	uint32_t physical_block_size; /* 0: the same */
	uint8_t uuid[16]; /* zero: from the machine id and path, or random without a path */
	bool is_read_only, is_shared; /* files */
	bool keeps_allocation;	      /* files: never call fallocate(), so make no holes */
};

/* These may block for seconds, so they may run on any thread. They leave the registry alone. */
struct bdev *bdev_open_null(struct bdev_set *set, const struct bdev_options *options,
			    struct error *error);
struct bdev *bdev_open_ram(struct bdev_set *set, const struct bdev_options *options,
			   struct error *error);
struct bdev *bdev_open_file(struct bdev_set *set, const struct bdev_options *options,
			    struct error *error);

/*
 * Stands in for a device that is missing, with the name, geometry, UUID and `is_read_only` in
 * `options`. It holds no data and fails all I/O as ANA inaccessible. `nguid` (16 bytes) and `eui64`
 * (8) may be NULL.
 */
struct bdev *bdev_open_placeholder(const struct bdev_options *options, const uint8_t *nguid,
				   const uint8_t *eui64, struct error *error);

/*
 * For a device that is in no set yet, once its `storage_id` has shown which UUID is due. The UUID
 * becomes its NGUID too, and its EUI-64 is cleared, unless it has that UUID already.
 */
void bdev_assign_uuid(struct bdev *bdev, const uint8_t uuid[16]);

/*
 * Says how many blocks a BDEV_FILE's file or device has now, and expects that size from then on. A
 * device that failed because its file shrank works again. It may block, so any one thread may ask.
 */
int bdev_file_measure(struct bdev *bdev, uint64_t *block_count, struct error *error);

/* Opens a drive's usable namespaces as NAMEn1, NAMEn2... Returns how many, or a negative errno. */
int bdev_open_nvme(struct bdev_set *set, const struct bdev_options *options, struct bdev **bdevs,
		   unsigned capacity, struct error *error);

/*
 * Opens one more namespace, as NAMEnNSID, of the drive or remote controller that `bdev` is on. I/O
 * goes on meanwhile. It may block, so it may run on any thread; `bdev` must stay open until it
 * ends.
 */
struct bdev *bdev_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
			       struct error *error);

/*
 * Closes a device that is in no set and has no I/O: each thread that used it has polled since its
 * last `done`. A drive shuts down with its last device. It may block, so it may run on any
 * thread, before bdev_set_destroy(). Fails, with the device closed, if writes that it acknowledged
 * may not be durable.
 */
int bdev_close_checked(struct bdev *bdev, struct error *error);

/* The same, but it logs a failure. Takes NULL. */
void bdev_close(struct bdev *bdev);
