/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Volume stores: thin volumes, snapshots and clones on any bdev. docs/internals/volumes.md has the
 * design, and docs/reference/volume-format.md the format.
 *
 * A function that takes a `struct error` blocks. It may run on any thread but a worker, and the
 * workers must be polling, since they do its I/O. Calls for one store take turns. A change is
 * durable when its call returns 0. After a failure it is not in force, though a crash may yet bring
 * it back. The other functions are quick, and may run on any thread.
 *
 * A volume is a bdev that is named by its UUID, and belongs to its store. Its user adds it to the
 * set, and takes it out before deleting it or closing the store. bdev_close() leaves it as it is.
 * Once a volume has been handed out, the store changes no member of its bdev: the user carries a
 * new size or write protection there. The store enforces both by itself.
 */
#pragma once

#include "nvme/bdev/core/stack.h"

#define VOLUME_FORMAT_VERSION 1
#define VOLUME_NAME_SIZE 64		      /* of a volume or a store, with its NUL */
#define VOLUME_CLUSTER_SIZE (64 * KIB)	      /* what is allocated, shared and copied */
#define VOLUME_GRANULE_SIZE (4 * KIB)	      /* what has data or reads as zeros */
#define VOLUME_MAX_SIZE ((uint64_t)255 << 40) /* of a volume, and of what a store uses */

struct volume_store;
struct volume;

extern const struct bdev_kind bdev_volume_kind;

/*
 * For a thread that plays the workers itself, as a test or an offline tool does: its blocking calls
 * repeat `step` while they wait. It must poll every thread of the set. NULL makes them sleep again.
 */
void volume_wait_by(void (*step)(void *context), void *context);

/* Devices. They need not be claimed, and these write nothing. */

enum volume_content {
	VOLUME_CONTENT_NONE,  /* that is known */
	VOLUME_CONTENT_STORE, /* ours, though perhaps damaged or newer */
	VOLUME_CONTENT_SPDK,
	VOLUME_CONTENT_OTHER, /* a partition table, a file system or the like */
};

struct volume_probe {
	enum volume_content content;
	char description[160];	     /* unless NONE: "it holds a partition table (gpt)" */
	char name[VOLUME_NAME_SIZE]; /* a store's; empty and zero if it cannot be read */
	uint8_t uuid[16];
	uint64_t device_size; /* when it was made or last grown, up to VOLUME_MAX_SIZE */
};

/* Without `is_thorough` it reads only the first blocks, and never says VOLUME_CONTENT_OTHER. */
int volume_probe(struct bdev_set *set, struct bdev *base, bool is_thorough,
		 struct volume_probe *probe, struct error *error);

/* Stores. */

struct volume_store_options {
	const char *name;
	uint8_t uuid[16]; /* zero: random */
	/*
	 * SPDK's cluster_sz: a multiple of 4 KiB up to 1 GiB, or 0 for VOLUME_CLUSTER_SIZE. Sizes
	 * of volumes are rounded up to it. It has no bearing on allocation.
	 */
	uint32_t size_unit;
	bool overwrites;  /* whatever the device holds */
	bool deallocates; /* all of the device first. No volume sees its old bytes either way. */
};

/* Sizes are in bytes. */
struct volume_store_info {
	char name[VOLUME_NAME_SIZE];
	uint8_t uuid[16];
	struct bdev *base;
	uint32_t block_size, size_unit;
	uint64_t capacity;	 /* for data */
	uint64_t used;		 /* by data */
	uint64_t available;	 /* neither used nor reserved for thick volumes */
	uint64_t refused_writes; /* for lack of space, since it was opened */
	unsigned max_volumes;
	bool is_read_only; /* its device is */
	bool has_failed;   /* its metadata cannot be written; the next change tries again */
};

/*
 * Both return an open store, which has not claimed its base. On the control thread, its user then
 * calls bdev_stack_claim() for volume_store_stack(), and bdev_stack_release() before closing it. If
 * it is still claimed when the set closes, the set frees it, which to the store is like a kill.
 *
 * Creating fails with -EEXIST if the device holds something; the caller adds the way to force it.
 * Opening fails with -ENOENT if there is no store, -EBADMSG if it is damaged, and -EPROTONOSUPPORT
 * if it is newer, and has then written nothing. On a read-only device the store is read-only.
 */
struct volume_store *volume_store_create(struct bdev_set *set, struct bdev *base,
					 const struct volume_store_options *options,
					 struct error *error);
struct volume_store *volume_store_open(struct bdev_set *set, struct bdev *base,
				       struct error *error);

/* Makes all that is acknowledged durable, and records that, so the next opening verifies no data.
 */
int volume_store_sync(struct volume_store *store, struct error *error);

/*
 * Both free the store and its volumes, even if they fail. No volume may be in the set or have I/O.
 * Closing syncs first. Deleting leaves a device on which volume_probe() finds nothing.
 */
int volume_store_close(struct volume_store *store, struct error *error);
int volume_store_delete(struct volume_store *store, struct error *error);

int volume_store_rename(struct volume_store *store, const char *name, struct error *error);

/* Takes in what the base has grown by, if anything. */
int volume_store_grow(struct volume_store *store, struct error *error);

void volume_store_get_info(struct volume_store *store, struct volume_store_info *info);

struct volume_totals {
	unsigned count, unfinished;
	uint64_t provisioned; /* the sizes of the volumes that can be written, in bytes */
};

/* Visits every volume, so do not call it for each. */
struct volume_totals volume_store_get_totals(struct volume_store *store);
struct bdev_stack *volume_store_stack(struct volume_store *store);
struct volume_store *
volume_store_of(struct bdev_stack *stack); /* NULL for another stack, or NULL */

/* Volumes. */

struct volume_options {
	const char *name;
	uint8_t uuid[16]; /* zero: random */
	uint64_t size;	  /* these two only for volume_create() */
	bool is_thick;
};

struct volume_info {
	struct volume *volume; /* valid until it is deleted */
	char name[VOLUME_NAME_SIZE];
	uint8_t uuid[16];
	char parent_name[VOLUME_NAME_SIZE]; /* empty and zero without a parent */
	uint8_t parent_uuid[16];
	unsigned child_count;
	uint64_t created_at; /* seconds since 1970 */
	uint64_t size;
	uint64_t mapped;    /* in clusters that have data, shared ones too */
	uint64_t allocated; /* in clusters that its parent does not have; if thick, its size */
	bool is_thick, is_read_only;
	bool is_snapshot;   /* it was made as one, or has clones */
	bool is_unfinished; /* an import has not filled it yet, so it must stay out of the set */
	uint64_t imported;  /* if so, it is right up to this byte */
	/* Of a read-only volume, and the same for its imports in any store. Below 2^63. */
	uint64_t content_id;
};

/*
 * The errors: -EINVAL for a bad name or size, -EEXIST for a name or UUID that the store has,
 * -ENOSPC, -EPERM for changing what is read-only, -EBUSY while the volume takes part in an
 * inflation or decoupling, -EROFS for a read-only store, -ENOMEM and -EIO.
 */
struct volume *volume_create(struct volume_store *store, const struct volume_options *options,
			     struct error *error);

/* The snapshot becomes the volume's parent, and a thick volume becomes thin, as in SPDK. */
struct volume *volume_snapshot(struct volume *volume, const struct volume_options *options,
			       struct error *error);

/* Of a snapshot or another read-only volume; otherwise -EINVAL. */
struct volume *volume_clone(struct volume *snapshot, const struct volume_options *options,
			    struct error *error);

/* Shrinking discards what lies beyond the new size. */
int volume_resize(struct volume *volume, uint64_t size, struct error *error);
int volume_rename(struct volume *volume, const char *name, struct error *error);
int volume_set_read_only(struct volume *volume, struct error *error);

/*
 * Inflating makes it thick and without a parent. Decoupling copies only what its parent has of its
 * own, and makes it a child of its grandparent; without a parent that is -EINVAL. Both may take
 * long, and let other calls in meanwhile.
 */
int volume_inflate(struct volume *volume, struct error *error);
int volume_decouple(struct volume *volume, struct error *error);

/*
 * It may not be in the set or have I/O, and is freed on success. A snapshot with one child is
 * merged into that, and one with more is -EBUSY.
 */
int volume_delete(struct volume *volume, struct error *error);

struct volume_import {
	const char *name;
	uint64_t size;	     /* whole granules; it is not rounded */
	uint64_t created_at; /* 0: now */
	uint64_t file_id;    /* its `content_id` while it is unfinished */
	struct volume *base; /* a read-only volume whose data it starts with, or NULL */
};

/*
 * Makes an unfinished volume for transfer/transfer.h to fill, unless `*volume` is that of an
 * earlier attempt. It may set `*volume` even if it fails.
 */
int volume_begin_import(struct volume_store *store, const struct volume_import *import,
			struct volume **volume, struct error *error);

/* All before `offset` must be durable. */
int volume_advance_import(struct volume *volume, uint64_t offset, struct error *error);

/* Makes it a snapshot, if it is not one yet. With a `content_id` of 0 it gets one of its own. */
int volume_finish_import(struct volume *volume, uint64_t content_id, struct error *error);

struct bdev *volume_bdev(struct volume *volume);
struct volume *volume_of(const struct bdev *bdev); /* NULL for another kind, or NULL */
struct volume_store *volume_get_store(const struct volume *volume);
void volume_get_info(struct volume *volume, struct volume_info *info);

/* `mapped` alone, without a lock. */
uint64_t volume_mapped_bytes(const struct volume *volume);

/* These pass over a volume whose bdev `is_leaving`. The last finds only read-only ones. */
struct volume *volume_find(struct volume_store *store, const char *name);
struct volume *volume_find_by_uuid(struct volume_store *store, const uint8_t uuid[16]);
struct volume *volume_find_by_content(struct volume_store *store, uint64_t content_id);

/* Parents come before their children. free() it. NULL if memory is short. */
struct volume_info *volume_list(struct volume_store *store, unsigned *count);

/* The offline checker. */

struct volume_check {
	struct volume_store_info store;
	struct volume_info *volumes; /* each with a NULL `volume`; free() it */
	unsigned volume_count;
	uint64_t journal_blocks; /* since the checkpoint */
	uint64_t lost_writes;	 /* unflushed ones, whose data a power cut kept from the device */
	bool was_synced;	 /* nothing has changed since volume_store_sync() or a checkpoint */
	bool has_bad_superblock; /* one of the two, which the next opening writes again */
};

/* Reads and verifies all metadata of a store that is not open. Fails as volume_store_open() does.
 */
int volume_check(struct bdev_set *set, struct bdev *base, struct volume_check *check,
		 struct error *error);
