/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Mirrors: one device whose blocks lie on each of several members. Rebuilds and moves are both a
 * mirror that fills a member. docs/internals/mirrors.md has the design and the record's format.
 *
 * A mirror works by itself on one of the workers, and takes its time from bdev_thread_poll().
 * Functions are for the control thread and do not block, unless they say otherwise.
 */
#pragma once

#include "nvme/bdev/core/stack.h"
#include "nvme/support/clock.h"

#define MIRROR_FORMAT_VERSION 1
#define MIRROR_MAX_MEMBERS 4
#define MIRROR_DATA_OFFSET MIB /* on each member, with a superblock */
#define MIRROR_DEFAULT_TIMEOUT (10 * SECOND)
#define MIRROR_ANY_SLOT MIRROR_MAX_MEMBERS

struct mirror;

struct mirror_options {
	const char *name;
	const struct bdev_kind *kind; /* with MIRROR_OPERATIONS; NULL if it will be in no set */
	/* Those that are there, in any order. NULL entries are skipped. */
	struct bdev *members[MIRROR_MAX_MEMBERS];
	/*
	 * The record lies on the members if `has_superblock`, and in this file if it is not NULL.
	 * Beside a superblock, the file lets the mirror open while members are missing. With
	 * neither, the record is only in memory.
	 */
	bool has_superblock;
	const char *record_path;
	struct bdev *record_device; /* in place of the file; of at least 256 KiB */
	/*
	 * For a move. The first member is never dropped, serves every read, gets only the hosts'
	 * own writes, and may be read-only. The device takes its identity and properties, and must
	 * be in no set.
	 */
	bool is_move;
	uint64_t timeout;  /* after which a member that hangs is dropped; 0 for the default */
	uint64_t max_rate; /* as for mirror_set_max_rate() */
	uint8_t uuid[16];  /* zero: random, or the record's */

	/* For mirror_create(). */
	uint64_t block_count; /* 0: what the smallest member holds; in a move, the first */
	/*
	 * The first member's data is wanted, so the others are stale until they are filled. A move
	 * implies it. Otherwise all are current at once, and are made equal to the first.
	 */
	bool keeps_first;
	bool is_dry_run;		 /* it does no I/O, and the result can only be closed */
	uint32_t region_size, zone_size; /* the least, as powers of two; 0 for the defaults */

	/*
	 * For mirror_open(): the operator's word that this one of `members` is to be served, stale
	 * or not. All others become missing, and return only by being overwritten.
	 */
	struct bdev *forced_member;
};

/*
 * These two block, and may run on any thread but a worker. With a superblock or a `record_device`
 * the workers must be polling, as for volume_store_open(). Otherwise they touch only the file.
 * They claim nothing: bdev_set_add() claims the members that the mirror has taken.
 *
 * Creating overwrites any record, and does not look at what the members hold. They get the slots
 * from 0 up. Opening finds each member's slot by its label or, without a superblock, by its UUID.
 * It leaves out a device that it does not know, but a RAM disk takes the slot that has its name.
 *
 *   -ENOENT           there is no record, or the mirror was all of RAM disks, which are gone
 *   -ESTALE           no member that is there is known to be current, or there was a split brain
 *   -EBADMSG          the record is damaged
 *   -EPROTONOSUPPORT  it is a newer release's
 *
 * `forced_member` overcomes -ESTALE. Without a superblock it overcomes the others too.
 */
struct mirror *mirror_create(struct bdev_set *set, const struct mirror_options *options,
			     struct error *error);
struct mirror *mirror_open(struct bdev_set *set, const struct mirror_options *options,
			   struct error *error);

/*
 * Lets the mirror work. I/O may be submitted after this, and the calls below made. It copies only
 * after mirror_start_copying(), which must wait until every write that went around it has ended.
 */
void mirror_start(struct mirror *mirror);
void mirror_start_copying(struct mirror *mirror);

/* Its members are no longer needed, so one that is dropped from now on is not logged. */
void mirror_expect_stop(struct mirror *mirror);

/* Before writes go around it again. No further chunk starts, and no member is chosen to be current.
 */
void mirror_stop_copying(struct mirror *mirror);

/* bdev_close() frees it, if it was never started, has been stopped, or no worker polls any more. */
struct bdev *mirror_bdev(struct mirror *mirror);
struct mirror *mirror_of(const struct bdev *bdev); /* NULL for another kind, or NULL */

/* Changes. They take turns, in the order of the calls. */

struct mirror_call {
	/* Set by the caller, who keeps this until `done`. That never runs within the call. */
	struct mailbox *reply_to; /* the control thread's */
	void (*done)(struct mirror_call *call);
	int result; /* 0 if the change is durable, or the code of `error` */
	struct error error;
	unsigned slot; /* the one that mirror_add() used */

	/* The mirror's. */
	struct mirror *mirror;
	struct mirror_device *device;
	unsigned type, flags;
	struct message message;
	struct list in_mirror;
};

enum mirror_add_flags {
	MIRROR_MAY_OVERWRITE = 1 << 0, /* otherwise a device that was no member is -EEXIST */
	MIRROR_COPIES_ALL = 1 << 1,    /* even to a former member, which may have been changed */
};

/*
 * A missing member returns to its slot and gets what it missed. Another device is filled, and takes
 * `slot`, which must be missing or empty. For MIRROR_ANY_SLOT that is the first missing one, or
 * else the first empty one. It is claimed at once, if the others are. The call ends before the copy
 * does.
 */
void mirror_add(struct mirror *mirror, struct bdev *bdev, unsigned slot, unsigned flags,
		struct mirror_call *call);

/*
 * Releases the slot's device, if it has one. The member becomes missing or, with `forgets`, the
 * slot empty. The last current member is -EBUSY.
 */
void mirror_remove(struct mirror *mirror, unsigned slot, bool forgets, struct mirror_call *call);

/* Flushes all that has been acknowledged. A member that is current afterwards has it durably. */
void mirror_sync(struct mirror *mirror, struct mirror_call *call);

enum mirror_scrub {
	MIRROR_SCRUB_NONE, /* cancels */
	MIRROR_SCRUB_CHECK,
	MIRROR_SCRUB_REPAIR, /* the majority wins, or else the first current member */
};

/* The call ends before the scrub does. That waits while there is something to copy. */
void mirror_scrub(struct mirror *mirror, enum mirror_scrub mode, struct mirror_call *call);

/*
 * For a mirror that has no I/O and gets no more: flushes, records that nothing is in doubt, and
 * ends its work, even if it fails. Without this the next opening is as after a kill. Call it before
 * bdev_set_remove(), which releases the members.
 */
void mirror_stop(struct mirror *mirror, struct mirror_call *call);

/* On any thread. In bytes a second, for copying and scrubbing. With 0 they only yield to hosts. */
void mirror_set_max_rate(struct mirror *mirror, uint64_t max_rate);

/* State. */

/*
 * Whether the member has every write that was acknowledged, and durably every one that was flushed.
 * It is false before an I/O that the member missed completes. On any thread, without a lock.
 */
bool mirror_is_current(const struct mirror *mirror, unsigned slot);

enum mirror_member_state {
	MIRROR_EMPTY,
	MIRROR_CURRENT,
	MIRROR_FILLING,
	MIRROR_FAILED,	/* it is tried again by itself, at growing intervals */
	MIRROR_MISSING, /* it has no device */
};

struct mirror_member_info {
	enum mirror_member_state state;
	struct bdev *bdev;	     /* NULL if it is missing */
	char name[BDEV_NAME_SIZE];   /* that its device last had */
	uint8_t uuid[16];	     /* likewise */
	uint64_t bytes_behind;	     /* to be copied. A current member has some after a crash. */
	uint64_t drops, read_errors; /* since the mirror was opened */
	const char *why_dropped; /* the last time, as "a write failed"; or NULL. It is static. */
};

/* Sizes are in bytes. */
struct mirror_info {
	struct mirror_member_info members[MIRROR_MAX_MEMBERS]; /* by slot */
	unsigned member_count, current_count;		       /* of slots that are not empty */
	uint8_t uuid[16]; /* the record's, even if the device was given another */
	bool has_superblock;
	bool is_in_step; /* every member is current, with nothing to be copied */
	bool has_record_failed;
	uint64_t generation, region_size, timeout, max_rate;
	uint64_t copy_done, copy_total; /* both 0 unless there is something to copy */
	uint64_t bytes_copied;		/* since it was opened, without what was skipped */
	uint64_t unreadable_bytes;	/* that the copy found on no member, and keeps trying */
	uint64_t repaired_reads;
	enum mirror_scrub scrub; /* that is under way */
	/* Of that scrub, or else of the last. */
	uint64_t scrub_done, differing_blocks, repaired_blocks;
	uint64_t scrubbed_at; /* when one last reached the end, in seconds since 1970; or 0 */
};

void mirror_get_info(struct mirror *mirror, struct mirror_info *info);

/* The device's slot, or -1. */
int mirror_find_member(const struct mirror *mirror, const struct bdev *bdev);

/* Devices that may have a superblock. These block as mirror_open() does. */

struct mirror_label {
	bool is_present;
	uint8_t uuid[16]; /* the mirror's; zero if the label is damaged or newer */
};

int mirror_read_label(struct bdev_set *set, struct bdev *bdev, struct mirror_label *label,
		      struct error *error);
int mirror_erase_label(struct bdev_set *set, struct bdev *bdev, struct error *error);

/* For the initializer of a kind whose devices are mirrors. */
#define MIRROR_OPERATIONS                                                                          \
	.submit = mirror_submit, .close = mirror_close, .get_reach = mirror_get_reach,             \
	.count_resets = mirror_count_resets, .upgrade = &mirror_upgrade_ops

void mirror_submit(struct bdev_thread *thread, struct bdev_io *io);
int mirror_close(struct bdev *bdev, struct error *error);
enum bdev_reach mirror_get_reach(const struct bdev *bdev);
uint64_t mirror_count_resets(const struct bdev *bdev);
extern const struct bdev_upgrade_ops mirror_upgrade_ops;
