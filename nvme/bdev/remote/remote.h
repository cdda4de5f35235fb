/* SPDX-License-Identifier: BSD-3-Clause */
/* What the daemon may ask of a remote controller's bdev, beyond its kind's operations. */
#pragma once

struct bdev;

/*
 * For one whose user sends again what it has not flushed: closing it then does not fail for such
 * writes. It does nothing for a bdev of another kind.
 */
void remote_bdev_mark_as_copy(struct bdev *bdev);
