/* SPDX-License-Identifier: BSD-3-Clause */
/* The devices that librdmacm holds open for the whole process. */
#pragma once

#include <rdma/rdma_cma.h>

/*
 * Has librdmacm close the removed devices that no id uses: the kernel may be waiting for that. It
 * never lets go of a machine's last device.
 */
static inline void rdma_forget_removed_devices(void)
{
	struct ibv_context **devices = rdma_get_devices(NULL);

	if (devices)
		rdma_free_devices(devices);
}
