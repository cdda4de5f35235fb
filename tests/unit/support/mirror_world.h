/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One life of a daemon that has a mirror on lossy devices, with hosts that do random I/O and hold
 * it to the model of volume_model.h. One thread plays the workers, the devices and the caller, in
 * an order that the seed decides. A world may be made within another's step, to see what a crash
 * would leave.
 *
 * A read that no write overlaps tells the model what the block holds. So every later read must
 * agree with it, whichever member serves that.
 */
#pragma once

#include "nvme/bdev/core/watchdog.h"
#include "nvme/bdev/mirror/mirror.h"
#include "tests/unit/support/lossy_bdev.h"
#include "tests/unit/support/volume_model.h"

#define MIRROR_WORLD_THREADS 3
#define MIRROR_WORLD_DEPTH 3 /* of worlds within worlds */
#define MIRROR_WORLD_IOS 12
#define MIRROR_WORLD_BLOCKS 96 /* that hosts use */
#define MIRROR_WORLD_DISKS MIRROR_MAX_MEMBERS
#define NO_BAD_BLOCK UINT64_MAX

struct mirror_profile {
	uint32_t block_size;
	unsigned member_count; /* at first. The other disks are spares. */
	bool has_superblock, has_state_directory, keeps_first, is_move;
	bool has_volume_store; /* on the mirror. The hosts then use a volume. */
	bool deallocated_reads_zeros;
};

struct mirror_disk {
	struct lossy_bdev *lossy;
	struct mirror_world *world;
	bool is_dead, is_frozen;
	bool fails_next_write;
	uint64_t bad_block;	  /* reading it fails until it is written */
	bool is_suspect;	  /* it has had a fault since the mirror was last seen in step */
	bool may_have_lost_cache; /* in one of those */
};

struct mirror_world_io {
	struct bdev_io io;
	struct mirror_world *world;
	bool is_busy, is_raced, was_kept;
	unsigned kept; /* references of watchdogs to its buffer */
	uint32_t value, began_at;
};

struct mirror_world {
	/* Set by the caller. */
	struct mirror_world *outer;
	const struct mirror_profile *profile;
	const char *origin; /* for messages */
	struct chance chance;
	/* The last is the state directory, which has no faults. */
	struct mirror_disk disks[MIRROR_WORLD_DISKS + 1];
	struct model_block blocks[MIRROR_WORLD_BLOCKS];
	uint32_t clock; /* the model's, which also gives out values */
	bool is_made;	/* before that, a crash may leave no mirror */
	bool never_copies;
	struct bdev *forced_member;
	/* Optional. Runs after any device has carried out a write, a deallocation or a Flush. */
	void (*changed)(struct mirror_world *world);

	unsigned depth;
	struct bdev_set *set;
	struct bdev_worker worker;
	struct mailbox control;
	struct mirror *mirror;
	struct volume_store *store;
	struct bdev *device; /* the hosts'; NULL while the mirror is not open */
	struct error error;

	unsigned io_budget; /* I/O starts by itself while the world is stepped and this lasts */
	struct mirror_world_io ios[MIRROR_WORLD_IOS];
	unsigned busy_count;
	bool must_poll[MIRROR_WORLD_THREADS];
	uint64_t now, progressed_at, steps, changes, lost_buffers;
};

#define mirror_require(world, condition, ...)                                                      \
	((condition) ? (void)0 : mirror_world_fail(world, __VA_ARGS__))

/* Fails the test, and says how it came to this world. */
void mirror_world_fail(const struct mirror_world *world, const char *format, ...) PRINTF_LIKE(2);

/* Prints what happens, if NVMFX_TRACE is set. */
void mirror_world_trace(const struct mirror_world *world, const char *format, ...) PRINTF_LIKE(2);

/* Gives a first world its disks, each with other data, and a model of that. */
void mirror_world_make_disks(struct mirror_world *world);

/* Gives a world the disks and the model that a crash of its outer one would leave. */
void mirror_world_crash_disks(struct mirror_world *world, bool loses_power);

/* Ending closes the disks. */
void mirror_world_begin(struct mirror_world *world);
void mirror_world_end(struct mirror_world *world);

/* Frees what worlds of one depth share. */
void mirror_worlds_clean_up(void);

/* These make `device`. `present` has a bit for each disk. Opening returns the mirror's refusal. */
void mirror_world_create(struct mirror_world *world);
int mirror_world_open(struct mirror_world *world, unsigned present);
void mirror_world_close(struct mirror_world *world);

/* One step of anything. The test fails once nothing has moved for minutes of the world's time. */
void mirror_world_step(struct mirror_world *world);

/* Steps until that many I/Os have been started; until all have ended; or for that long. */
void mirror_world_work(struct mirror_world *world, unsigned io_count);
void mirror_world_drain(struct mirror_world *world);
void mirror_world_rest(struct mirror_world *world, uint64_t time);

/* For one of the mirror's calls: prepares it, and steps until it has ended with that result. */
struct mirror_call *mirror_world_call(struct mirror_world *world);
int mirror_world_await(struct mirror_world *world, struct mirror_call *call);

/* Reads every block on some worker, and holds it to the model. */
void mirror_world_verify(struct mirror_world *world);

/* Holds a disk's own blocks to the model, as if the hosts used it directly from now on. */
void mirror_world_verify_disk(struct mirror_world *world, unsigned disk);

/* For a mirror that is in step and has no I/O. */
void mirror_world_compare_members(struct mirror_world *world);

/* Where the mirror's first block is on a member. */
uint64_t mirror_world_first_block(const struct mirror_world *world);
