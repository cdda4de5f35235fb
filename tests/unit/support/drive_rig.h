/* SPDX-License-Identifier: BSD-3-Clause */
/* The vfio driver on one fake drive, in a bdev_rig. */
#pragma once

#include "nvme/support/clock.h"
#include "tests/unit/support/bdev_rig.h"
#include "tests/unit/support/fake_drive.h"

#define DRIVE_TEST(name) cmocka_unit_test_setup_teardown(name, bdev_rig_setup, drive_rig_teardown)

/* Polls, with the rig's clock standing still, until the supervisor has brought it about. */
#define poll_until(rig, condition)                                                                 \
	for (uint64_t deadline = clock_now() + 120 * SECOND; !(condition); poll_and_pause(rig))    \
	assert_true(clock_now() < deadline)

extern const struct bdev_io one_write;
extern struct fake_drive fake_drive;
extern struct bdev *bdevs[FAKE_NAMESPACES];

void poll_and_pause(struct bdev_rig *rig);

/* Replaces any earlier drive, which must have been closed. */
void plug_in(struct bdev_rig *rig, struct fake_shape shape);

/* Returns what drive_open() does, and fills `bdevs`. */
int open_drive(struct bdev_rig *rig);

/* Plugs in a drive with one namespace, and adds that to the rig's set. */
struct bdev *attach(struct bdev_rig *rig, struct fake_shape shape);

/* Fails if the drive is still open, or the driver broke one of its rules. */
int drive_rig_teardown(void **state);
