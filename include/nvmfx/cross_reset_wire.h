/* SPDX-License-Identifier: BSD-3-Clause */
/* Cross-Controller Reset (TP 8028) and the Command Quiesce Time (TP 4129). libnvme 1 lacks them. */
#pragma once

#include "nvmfx/nvme_wire.h"

#define CROSS_RESET_OPCODE 0x38
#define CROSS_RESET_IMMEDIATE_SUCCESS 1 /* in the result: no log entry and no event follow */

#define CROSS_RESET_LOG_ID 0x1e
#define CROSS_RESET_LOG_ENTRIES 511
#define CROSS_RESET_LOG_REMOVE_COMPLETED (1 << 8) /* in dword 10 of Get Log Page */
#define CROSS_RESET_NO_ALTERNATE 0xffff

#define CROSS_RESET_NOTICE 0xf4
#define CROSS_RESET_NOTICE_BIT (1 << 20) /* in OAES and the event configuration */

enum id_ctrl_offset {
	ID_CTRL_CIU_OFFSET = 135,
	ID_CTRL_CIRN_OFFSET = 136,
	ID_CTRL_CQT_OFFSET = 386,
	ID_CTRL_CCRL_OFFSET = 1807,
};

/* Command specific. */
enum cross_reset_status_code {
	CROSS_RESET_SC_IN_PROGRESS = 0x3f,
	CROSS_RESET_SC_LOG_FULL = 0x40,
	CROSS_RESET_SC_LIMIT_EXCEEDED = 0x41,
};

enum cross_reset_state {
	CROSS_RESET_IN_PROGRESS,
	CROSS_RESET_SUCCESS,
};

enum cross_reset_flag {
	CROSS_RESET_VALIDATED = 1 << 0,
	CROSS_RESET_INITIATED = 1 << 1,
};

struct cross_reset_log {
	uint16_t count;
	uint8_t reserved[6];
	struct cross_reset_log_entry {
		uint16_t cntlid;
		uint8_t uniquifier;
		uint8_t reserved;
		uint16_t alternate_cntlid;
		uint8_t status; /* enum cross_reset_state */
		uint8_t flags;
	} entries[CROSS_RESET_LOG_ENTRIES];
};

static_assert(sizeof(struct cross_reset_log) == 4096, "the log page is 4 KiB");

/* The command's ICID, CIU and CIRN, which name the impacted controller. */
static inline uint16_t cross_reset_cntlid(const struct nvme_sqe *sqe)
{
	return sqe->cdw10;
}

static inline uint8_t cross_reset_uniquifier(const struct nvme_sqe *sqe)
{
	return sqe->cdw10 >> 16;
}

static inline uint64_t cross_reset_random(const struct nvme_sqe *sqe)
{
	return (uint64_t)sqe->cdw13 << 32 | sqe->cdw12;
}
