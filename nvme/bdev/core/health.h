/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether a device's storage can be reached, and what a drive says of its own health. */
#pragma once

#include "nvme/bdev/core/bdev.h"

#include <string.h>

enum bdev_reach {
	BDEV_REACHABLE,
	BDEV_AWAITED, /* out of reach, and I/O waits for its return */
	BDEV_LOST,    /* out of reach, and I/O fails */
};

/* On any thread, and cheap. A kind says BDEV_LOST before it fails an I/O for that reason. */
enum bdev_reach bdev_get_reach(const struct bdev *bdev);

/* On any thread, after what bdev_get_reach() says may have changed. A kind must call this. */
void bdev_report_reach(struct bdev *bdev);

/* The same for all namespaces of a controller, which have the same pointer as their `source`. */
void bdev_set_report_reach(struct bdev_set *set, const char *source);

/*
 * The next of the set's devices that has been reported since it was last taken, or NULL. Those that
 * lie on it follow. On the control thread.
 */
struct bdev *bdev_set_take_reach_change(struct bdev_set *set);

/*
 * Changes whenever the storage may have lost its write cache though no Flush has failed, as in a
 * reset, and does so before any later I/O completes. On any thread, and cheap.
 */
uint64_t bdev_count_resets(const struct bdev *bdev);

/* Whether an operator should look at the device: it is out of reach, or has lost data. */
bool bdev_has_failed(struct bdev *bdev);

struct bdev_health {
	struct nvme_smart_log log;
	uint64_t read_at; /* 0: the drive has never given its log */
	bool has_failed;  /* a reset did not bring a drive back, or a file has lost data */
};

/*
 * False if the device's kind reports no health. It does not wait: it gives the latest copy, and
 * asks for a fresh one for the next caller.
 */
bool bdev_get_health(struct bdev *bdev, struct bdev_health *health);

static inline uint16_t smart_temperature(const struct nvme_smart_log *log)
{
	return log->temperature[1] << 8 | log->temperature[0];
}

/* The lower half of a 128-bit field. */
static inline uint64_t smart_count(const uint8_t field[16])
{
	uint64_t count;

	memcpy(&count, field, sizeof(count));
	return count;
}
