/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/options.h"

#include "daemon/transport/limits.h"

#include <errno.h>

#define MAX_SOCKET_PRIORITY 16

const struct nvme_tcp_options nvme_tcp_default_options = {
	.limits = {DEFAULT_LIMITS, .in_capsule_data_size = 8 * KIB},
	.c2h_success = true,
	.dscp = DSCP_OF_HOST,
};

int nvme_tcp_options_check(const struct nvme_tcp_options *options, struct error *error)
{
	if (limits_check(&options->limits, error) < 0)
		return error->code;
	if (options->socket_priority > MAX_SOCKET_PRIORITY)
		return error_set(error, -EINVAL, "sock_priority is %u; it must be from 0 to %d",
				 options->socket_priority, MAX_SOCKET_PRIORITY);
	if (options->dscp > DSCP_MAX && options->dscp != DSCP_OF_HOST)
		return error_set(error, -EINVAL,
				 "nvmfx_dscp is %u; it must be from 0 to %d, which is a type of "
				 "service divided by 4",
				 options->dscp, DSCP_MAX);
	return 0;
}

void nvme_tcp_options_adjust(struct nvme_tcp_options *options)
{
	limits_adjust(&options->limits, "TCP");
}
