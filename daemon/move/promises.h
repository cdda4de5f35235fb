/* SPDX-License-Identifier: BSD-3-Clause */
/* What a namespace's device does for it, and a move must not take away unasked. */
#pragma once

#include "nvme/bdev/core/bdev.h"

/* A member that is zero asks for nothing. */
struct device_promises {
	bool is_encrypted;
	uint32_t physical_block_size;
};

struct device_promises promises_of(const struct bdev *bdev);

/* The refusal names the parameter that waives the promise. */
int promises_check(const struct device_promises *promises, const struct bdev *destination,
		   struct error *error);
