/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp_options.h"

#include "nvme/support/log.h"

#include <errno.h>

#define MIN_IO_SIZE (8 * KIB)
#define MIN_QUEUE_DEPTH 2
#define MAX_QUEUE_DEPTH 4096
#define MIN_ADMIN_QUEUE_DEPTH 32 /* every Fabrics host may ask for this many */
#define CAPSULE_SIZE_UNIT 16
#define MAX_SOCKET_PRIORITY 16

const struct tcp_options tcp_default_options = {
	.limits.max_queue_depth = 128,
	.limits.max_admin_queue_depth = 128,
	.limits.max_io_queues = 127,
	.limits.in_capsule_data_size = 8 * KIB,
	.limits.max_io_size = 128 * KIB,
	.limits.abort_timeout_sec = 1,
	.c2h_success = true,
};

int tcp_options_check(const struct tcp_options *options, struct error *error)
{
	const struct target_limits *limits = &options->limits;

	if (!is_power_of_two(limits->max_io_size) || limits->max_io_size < MIN_IO_SIZE)
		return error_set(error, -EINVAL,
				 "max_io_size is %u; it must be a power of two of at least %zu",
				 limits->max_io_size, MIN_IO_SIZE);
	if (limits->max_io_queues == 0)
		return error_set(error, -EINVAL,
				 "max_io_qpairs_per_ctrlr is 0; it must be at least 1");
	if (options->socket_priority > MAX_SOCKET_PRIORITY)
		return error_set(error, -EINVAL, "sock_priority is %u; it must be from 0 to %d",
				 options->socket_priority, MAX_SOCKET_PRIORITY);
	return 0;
}

static void replace(const char *name, uint32_t *value, uint32_t usable)
{
	if (*value != usable)
		log_warning("TCP transport: %s cannot be %u; using %u", name, *value, usable);
	*value = usable;
}

void tcp_options_adjust(struct tcp_options *options)
{
	const struct target_limits *defaults = &tcp_default_options.limits;
	struct target_limits *limits = &options->limits;

	replace("max_queue_depth", &limits->max_queue_depth,
		limits->max_queue_depth < MIN_QUEUE_DEPTH
			? defaults->max_queue_depth
			: MIN(limits->max_queue_depth, MAX_QUEUE_DEPTH));
	replace("max_aq_depth", &limits->max_admin_queue_depth,
		limits->max_admin_queue_depth > MAX_QUEUE_DEPTH
			? defaults->max_admin_queue_depth
			: MAX(limits->max_admin_queue_depth, MIN_ADMIN_QUEUE_DEPTH));
	replace("max_io_qpairs_per_ctrlr", &limits->max_io_queues,
		MIN(limits->max_io_queues, UINT16_MAX - 1));
	replace("max_io_size", &limits->max_io_size, MIN(limits->max_io_size, BDEV_MAX_IO_SIZE));
	replace("in_capsule_data_size", &limits->in_capsule_data_size,
		MIN(limits->in_capsule_data_size, limits->max_io_size) & ~(CAPSULE_SIZE_UNIT - 1));
}
