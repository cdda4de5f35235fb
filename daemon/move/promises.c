/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/move/promises.h"

#include "nvme/bdev/core/kind.h"
#include "nvme/bdev/core/stack.h"

#include <errno.h>

/* With `wholly`, on each device that it lies on; otherwise on any. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static bool is_encrypted(const struct bdev *bdev, bool wholly)
{
	if (bdev->kind->get_key_check || !bdev->stack)
		return bdev->kind->get_key_check;
	for (unsigned i = 0; i < bdev->stack->base_count; i++)
		if (bdev->stack->bases[i] && is_encrypted(bdev->stack->bases[i], wholly) != wholly)
			return !wholly;
	return wholly;
}

struct device_promises promises_of(const struct bdev *bdev)
{
	return (struct device_promises){is_encrypted(bdev, false), bdev->physical_block_size};
}

int promises_check(const struct device_promises *promises, const struct bdev *destination,
		   struct error *error)
{
	if (promises->is_encrypted && !is_encrypted(destination, true))
		return error_set(
			error, -EPERM,
			"the namespace is encrypted, and bdev %s is not; encrypt that with "
			"bdev_crypto_create, or give allow_plain_text",
			destination->name);
	if (destination->physical_block_size < promises->physical_block_size)
		return error_set(
			error, -EPERM,
			"hosts were told that a power failure cannot tear a write of %u "
			"bytes, and bdev %.300s promises that only for %u; choose another, "
			"or give allow_torn_writes",
			promises->physical_block_size, destination->name,
			destination->physical_block_size);
	return 0;
}
