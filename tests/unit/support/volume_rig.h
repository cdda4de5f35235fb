/* SPDX-License-Identifier: BSD-3-Clause */
/* A volume store on a device with a write cache, in a bdev_rig whose threads the test plays. */
#pragma once

#include "nvme/bdev/volume/volume.h"
#include "tests/unit/support/bdev_rig.h"

#define CLUSTER VOLUME_CLUSTER_SIZE
#define VOLUME_RIG_DISK_SIZE (16 * MIB)

/* It starts full of bytes that no volume may show. Any thread may use it. */
struct cached_disk {
	struct bdev bdev;
	pthread_mutex_t lock;
	uint8_t *bytes, *durable;
	uint64_t capacity; /* the size that it may grow to */
	bool *is_dirty;	   /* for each 4 KiB */
	uint64_t bytes_written, flushes, resets;

	/* Optional: returns the status with which an I/O fails, or whether it waits in `held`. */
	nvme_status_t (*fails)(const struct bdev_io *io);
	bool (*holds)(const struct bdev_io *io);
	struct list held;
};

struct cached_disk *cached_disk_create(uint64_t size, uint64_t capacity, uint32_t block_size);

/* Carries out the I/O that is held, and holds no more. */
void cached_disk_release(struct cached_disk *disk);

/* Loses what is not flushed, but for the 4 KiB pages that `keeps` chooses. It may be NULL. */
void cached_disk_lose_cache(struct cached_disk *disk, bool (*keeps)(uint64_t offset));

struct volume_rig {
	struct bdev_rig *bdevs;
	struct cached_disk *disk;
	struct volume_store *store;
	struct error error;
	unsigned next_thread;
};

/* cmocka fixtures: a store "pool" on a disk with blocks of 512 bytes, that can grow fourfold. */
int volume_rig_setup(void **state);
int volume_rig_teardown(void **state);

/* Closes any store, and starts again with a blank disk. */
void volume_rig_replace_disk(struct volume_rig *rig, uint64_t size, uint32_t block_size);
void volume_rig_create_store(struct volume_rig *rig);

/* Polls until no thread has work. */
void volume_rig_idle(struct volume_rig *rig);

/* Drops the store without a word to the disk, as a kill does. */
void volume_rig_kill(struct volume_rig *rig);
void volume_rig_open(struct volume_rig *rig);

/* Kills and opens, and asserts that the store and its volumes are listed as before. */
void volume_rig_restart(struct volume_rig *rig);

/* These assert success. */
struct volume *volume_rig_find(struct volume_rig *rig, const char *name);
struct volume *volume_rig_thin(struct volume_rig *rig, const char *name, uint64_t size);
struct volume *volume_rig_thick(struct volume_rig *rig, const char *name, uint64_t size);
struct volume *volume_rig_snapshot(struct volume_rig *rig, struct volume *volume, const char *name);
struct volume *volume_rig_clone(struct volume_rig *rig, struct volume *snapshot, const char *name);

struct volume_info volume_rig_info(struct volume *volume);
struct volume_store_info volume_rig_store_info(struct volume_rig *rig);

/* Ranges are in bytes. The threads take turns. Without a buffer it uses the region's start. */
void volume_rig_submit(struct volume_rig *rig, struct volume *volume, struct rig_io *tracked,
		       struct bdev_io io, uint64_t offset, uint64_t size);
nvme_status_t volume_rig_run(struct volume_rig *rig, struct volume *volume,
			     enum bdev_operation operation, uint64_t offset, uint64_t size);

/* Each byte gets this value. The last two assert success, for any size. */
nvme_status_t volume_rig_try_write(struct volume_rig *rig, struct volume *volume, uint64_t offset,
				   uint64_t size, uint8_t value);
void volume_rig_write(struct volume_rig *rig, struct volume *volume, uint64_t offset, uint64_t size,
		      uint8_t value);
void volume_rig_expect(struct volume_rig *rig, struct volume *volume, uint64_t offset,
		       uint64_t size, uint8_t value);

#define assert_ok(rig, result)                                                                     \
	do {                                                                                       \
		if ((result) != 0)                                                                 \
			fail_msg("%s", (rig)->error.text);                                         \
	} while (0)

/* Asserts that the rig's error has this code, and this text in it. */
void volume_rig_expect_error(const struct volume_rig *rig, int code, const char *text);
