/* SPDX-License-Identifier: BSD-3-Clause */
/* What the drive behind a device says of its own health. */
#pragma once

#include "nvme/bdev/core/bdev.h"

#include <string.h>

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
