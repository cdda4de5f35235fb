/* SPDX-License-Identifier: BSD-3-Clause */
/* A mirror whose workers, devices and clock the test plays itself. There is one at a time. */
#pragma once

#include "nvme/bdev/mirror/mirror.h"
#include "tests/unit/support/bdev_rig.h"
#include "tests/unit/support/lossy_bdev.h"

#define RIG_BLOCK_SIZE (4 * KIB)
#define RIG_BLOCKS 1024 /* of the mirror */
#define RIG_SIZE (RIG_BLOCKS * RIG_BLOCK_SIZE)
#define RIG_DISKS 3

struct rig_disk {
	struct lossy_bdev *lossy;
	bool is_dead, is_frozen;
	uint64_t bad_block; /* reading it fails until it is written */
	unsigned reads, record_writes;
};

struct mirror_rig {
	struct bdev_rig *bdevs;
	struct rig_disk disks[RIG_DISKS];
	struct mailbox control;
	struct mirror_options
		options; /* for the next opening; at first with two disks and the file */
	struct mirror *mirror;
	struct mirror_call call;
	bool has_call_ended;
	char folder[64], record_path[96];
	struct error error;
};

extern struct mirror_rig rig;

/* cmocka fixtures. */
int mirror_rig_setup(void **state);
int mirror_rig_teardown(void **state);

static inline struct bdev *rig_disk(unsigned index)
{
	return &rig.disks[index].lossy->bdev;
}

/* The clock moves by a millisecond whenever nothing else can. */
void rig_step(void);
void rig_rest(uint64_t time);

/* These start the mirror and its copy. Opening returns the refusal. */
void rig_create(void);
int rig_open(void);
void rig_close(void);

/* Frees the mirror without a last flush, once it has no I/O of its own. */
void rig_kill(void);

/* Prepares `rig.call`, and waits for its result. */
struct mirror_call *rig_call(void);
int rig_await(void);

struct mirror_info rig_info(void);
void rig_await_step(void); /* until the mirror is in step, and has no scrub */

/* On the mirror. Seed 0 stands for zeros, and each block has a pattern of its own. */
nvme_status_t rig_run(struct bdev_io io);
void rig_write(uint64_t first, uint64_t count, uint64_t seed);
void rig_expect(uint64_t first, uint64_t count, uint64_t seed);

/* The same on any device. */
nvme_status_t rig_run_on(struct bdev *bdev, struct bdev_io io);
void rig_write_on(struct bdev *bdev, uint64_t first, uint64_t count, uint64_t seed);
void rig_expect_on(struct bdev *bdev, uint64_t first, uint64_t count, uint64_t seed);
