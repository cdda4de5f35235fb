/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/limits.h"

#include "nvme/support/log.h"

#include <errno.h>

#define MIN_IO_SIZE (8 * KIB)
#define MIN_QUEUE_DEPTH 2
#define MAX_QUEUE_DEPTH 4096
#define MIN_ADMIN_QUEUE_DEPTH 32 /* every Fabrics host may ask for this many */
#define CAPSULE_SIZE_UNIT 16

int limits_check(const struct target_limits *limits, struct error *error)
{
	if (!is_power_of_two(limits->max_io_size) || limits->max_io_size < MIN_IO_SIZE)
		return error_set(error, -EINVAL,
				 "max_io_size is %u; it must be a power of two of at least %zu",
				 limits->max_io_size, MIN_IO_SIZE);
	if (limits->max_io_queues == 0)
		return error_set(error, -EINVAL,
				 "max_io_qpairs_per_ctrlr is 0; it must be at least 1");
	return 0;
}

void limits_replace(const char *transport, const char *name, uint32_t *value, uint32_t usable)
{
	if (*value != usable)
		log_warning("%s transport: %s cannot be %u; using %u", transport, name, *value,
			    usable);
	*value = usable;
}

void limits_adjust(struct target_limits *limits, const char *transport)
{
	limits_replace(transport, "max_queue_depth", &limits->max_queue_depth,
		       limits->max_queue_depth < MIN_QUEUE_DEPTH
			       ? DEFAULT_QUEUE_DEPTH
			       : MIN(limits->max_queue_depth, MAX_QUEUE_DEPTH));
	limits_replace(transport, "max_aq_depth", &limits->max_admin_queue_depth,
		       limits->max_admin_queue_depth > MAX_QUEUE_DEPTH
			       ? DEFAULT_QUEUE_DEPTH
			       : MAX(limits->max_admin_queue_depth, MIN_ADMIN_QUEUE_DEPTH));
	limits_replace(transport, "max_io_qpairs_per_ctrlr", &limits->max_io_queues,
		       MIN(limits->max_io_queues, UINT16_MAX - 1));
	limits_replace(transport, "max_io_size", &limits->max_io_size,
		       MIN(limits->max_io_size, BDEV_MAX_IO_SIZE));
	limits_replace(transport, "in_capsule_data_size", &limits->in_capsule_data_size,
		       MIN(limits->in_capsule_data_size, limits->max_io_size) &
			       ~(CAPSULE_SIZE_UNIT - 1));
}
