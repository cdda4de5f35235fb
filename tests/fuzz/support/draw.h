/* SPDX-License-Identifier: BSD-3-Clause */
/* Commands from the input: mostly sound, and on so few blocks and keys that they meet. */
#pragma once

#include "tests/fuzz/support/input.h"
#include "tests/unit/support/fake_commands.h"

#define DRAWN_NAMESPACES 3

struct drawn {
	struct nvme_sqe sqe;
	uint32_t length, filled;
	uint8_t data[FAKE_MAX_IO_SIZE]; /* for the controller; `length` may be more than it holds */
};

void draw_io_command(struct drawn *command);

/* Fabrics commands too, but for Connect. `cid` is that of some recent I/O command. */
void draw_admin_command(struct drawn *command, uint16_t cid);

/* The first half of a fused pair, and then, in the same place, the second. */
void draw_first_half(struct drawn *command);
void draw_second_half(struct drawn *command);

/* Now and then changes a few bytes of the command, its data or its length. */
void perhaps_spoil(struct drawn *command);

void draw_rate_limits(struct target *target, struct bdev *bdev);

/* Ends any one of the device's I/Os. `observe`, unless it is NULL, sees one that will succeed. */
void finish_any_io(struct slow_bdev *slow, void (*observe)(struct slow_bdev *, struct bdev_io *));
