/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/command.h"

uint32_t io_command_effects(uint8_t opcode)
{
	switch (opcode) {
	case nvme_cmd_read:
	case nvme_cmd_flush:
	case nvme_cmd_compare:
		return NVME_CMD_EFFECTS_CSUPP;
	case nvme_cmd_write:
	case nvme_cmd_write_zeroes:
	case nvme_cmd_dsm:
	case nvme_cmd_copy:
		return NVME_CMD_EFFECTS_CSUPP | NVME_CMD_EFFECTS_LBCC;
	default:
		return is_reservation_command(opcode) ? NVME_CMD_EFFECTS_CSUPP : 0;
	}
}

uint32_t copy_block_count(const struct nvme_sqe *sqe, const struct nvme_copy_range *ranges)
{
	uint32_t blocks = 0;

	for (uint32_t i = 0; i < copy_range_count(sqe); i++)
		blocks += copy_range_blocks(&ranges[i]);
	return blocks;
}
