/* SPDX-License-Identifier: BSD-3-Clause */
/* The fields of a command, and what kind it is. */
#pragma once

#include "nvmfx/nvme_wire.h"
#include "nvmfx/util.h"

#define IO_CONTROL_SHIFT 16 /* libnvme's NVME_IO_ flags count from this bit of dword 12 */

static inline uint64_t first_block_of(const struct nvme_sqe *sqe)
{
	return (uint64_t)sqe->cdw11 << 32 | sqe->cdw10;
}

static inline uint32_t block_count_of(const struct nvme_sqe *sqe)
{
	return (sqe->cdw12 & UINT16_MAX) + 1;
}

static inline uint32_t range_count_of(const struct nvme_sqe *sqe)
{
	return (sqe->cdw10 & UINT8_MAX) + 1;
}

static inline bool has_control_flag(const struct nvme_sqe *sqe, enum nvme_io_control_flags flag)
{
	return sqe->cdw12 >> IO_CONTROL_SHIFT & flag;
}

static inline uint32_t copy_range_count(const struct nvme_sqe *sqe)
{
	return (sqe->cdw12 & UINT8_MAX) + 1;
}

static inline uint32_t copy_range_blocks(const struct nvme_copy_range *range)
{
	return range->nlb + 1U;
}

/* Of all the source ranges. */
uint32_t copy_block_count(const struct nvme_sqe *sqe, const struct nvme_copy_range *ranges);

static inline bool ranges_overlap(uint64_t first, uint64_t count, uint64_t other_first,
				  uint64_t other_count)
{
	return MAX(first, other_first) < MIN(first + count, other_first + other_count);
}

static inline bool modifies_data(const struct nvme_sqe *sqe)
{
	return sqe->opcode != nvme_cmd_read && sqe->opcode != nvme_cmd_flush &&
	       sqe->opcode != nvme_cmd_compare;
}

static inline bool is_read_or_write(const struct nvme_sqe *sqe)
{
	return sqe->opcode == nvme_cmd_read || sqe->opcode == nvme_cmd_write;
}

/* Half of a fused pair. */
static inline bool is_half(const struct nvme_sqe *sqe)
{
	return is_first_half(sqe) || is_second_half(sqe);
}

static inline bool is_reservation_command(uint8_t opcode)
{
	return opcode == nvme_cmd_resv_register || opcode == nvme_cmd_resv_report ||
	       opcode == nvme_cmd_resv_acquire || opcode == nvme_cmd_resv_release;
}

static inline bool is_authentication_command(const struct nvme_sqe *sqe)
{
	return sqe->opcode == nvme_admin_fabrics && (sqe->fctype == nvme_fabrics_type_auth_send ||
						     sqe->fctype == nvme_fabrics_type_auth_receive);
}

/* The fuse and PSDT bits of an admin or I/O command: not fused, and one of the two SGL forms. */
static inline bool sqe_flags_are_valid(const struct nvme_sqe *sqe)
{
	unsigned flags = sqe->flags & (NVME_SQE_FUSE_MASK | NVME_SQE_PSDT_MASK);

	return flags == NVME_SQE_PSDT_SGL || flags == NVME_SQE_PSDT_SGL << 1;
}

/* An I/O command's entry in the Commands Supported and Effects log: 0 if it is not supported. */
uint32_t io_command_effects(uint8_t opcode);
