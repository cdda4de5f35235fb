/* SPDX-License-Identifier: BSD-3-Clause */
/* Hides the RDMA devices that the machine under the tests may have. */
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_get_device_list

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	if (num_devices)
		*num_devices = 0;
	return calloc(1, sizeof(struct ibv_device *));
}
