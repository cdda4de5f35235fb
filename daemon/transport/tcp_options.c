/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp_options.h"

#include <errno.h>

#define MAX_QUEUE_DEPTH 4096
#define MIN_ADMIN_QUEUE_DEPTH 32 /* every Fabrics host may ask for this many */
#define MAX_SOCKET_PRIORITY 16

const struct tcp_options tcp_default_options = {
	.limits.max_queue_depth = 128,
	.limits.max_admin_queue_depth = 128,
	.limits.max_io_queues = 127,
	.limits.in_capsule_data_size = 8 * KIB,
	.limits.max_io_size = 128 * KIB,
	.c2h_success = true,
};

int tcp_options_check(const struct tcp_options *options, struct error *error)
{
	const struct target_limits *limits = &options->limits;
	const struct {
		const char *name;
		uint32_t value, least, most;
	} ranges[] = {
		{"max_queue_depth", limits->max_queue_depth, 2, MAX_QUEUE_DEPTH},
		{"max_aq_depth", limits->max_admin_queue_depth, MIN_ADMIN_QUEUE_DEPTH,
		 MAX_QUEUE_DEPTH},
		{"max_io_qpairs_per_ctrlr", limits->max_io_queues, 1, UINT16_MAX - 1},
		{"max_io_size", limits->max_io_size, 8 * KIB, BDEV_MAX_IO_SIZE},
		{"in_capsule_data_size", limits->in_capsule_data_size, 0, limits->max_io_size},
		{"sock_priority", options->socket_priority, 0, MAX_SOCKET_PRIORITY},
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		if (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most)
			return error_set(error, -EINVAL, "%s is %u; it must be from %u to %u",
					 ranges[i].name, ranges[i].value, ranges[i].least,
					 ranges[i].most);
	if (!is_power_of_two(limits->max_io_size))
		return error_set(error, -EINVAL, "max_io_size is %u; it must be a power of two",
				 limits->max_io_size);
	if (limits->in_capsule_data_size % 16)
		return error_set(error, -EINVAL,
				 "in_capsule_data_size is %u; it must be a multiple of 16",
				 limits->in_capsule_data_size);
	return 0;
}
