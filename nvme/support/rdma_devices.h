/* SPDX-License-Identifier: BSD-3-Clause */
/* What the target and the initiator both need of RDMA devices. */
#pragma once

#include <rdma/rdma_cma.h>

/*
 * Registers memory with relaxed ordering, which lets the device's writes to it land in any order. A
 * completion still makes all earlier data visible (ibv_reg_mr(3)), and we read such memory, or give
 * it to a drive or to another transfer, only after one. A device or kernel without it ignores it.
 */
static inline struct ibv_mr *rdma_register_relaxed(struct ibv_pd *domain, void *start, size_t size,
						   unsigned access)
{
	return ibv_reg_mr(domain, start, size, access | IBV_ACCESS_RELAXED_ORDERING);
}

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
