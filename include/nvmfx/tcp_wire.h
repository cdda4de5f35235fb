/* SPDX-License-Identifier: BSD-3-Clause */
/* NVMe/TCP protocol data units as they travel. */
#pragma once

#include "nvmfx/nvme_wire.h"

#define PDU_DIGEST_SIZE 4
#define PDU_MAX_HEADER_SIZE 128	       /* ICReq and ICResp; also the largest aligned data offset */
#define PDU_MAX_ALIGNMENT_CODE 31      /* HPDA and CPDA: dwords, zero-based */
#define PDU_MAX_TERMINATE_DATA 128     /* how much of the offending header a termination carries */
#define PDU_ADMIN_IN_CAPSULE_SIZE 8192 /* fixed for Fabrics and admin commands */

enum pdu_type {
	PDU_IC_REQUEST = 0x00,
	PDU_IC_RESPONSE = 0x01,
	PDU_H2C_TERMINATE = 0x02,
	PDU_C2H_TERMINATE = 0x03,
	PDU_COMMAND = 0x04,
	PDU_RESPONSE = 0x05,
	PDU_H2C_DATA = 0x06,
	PDU_C2H_DATA = 0x07,
	PDU_R2T = 0x09,
};

enum pdu_flags {
	PDU_FLAG_HEADER_DIGEST = 1 << 0,
	PDU_FLAG_DATA_DIGEST = 1 << 1,
	PDU_FLAG_LAST = 1 << 2,
	PDU_FLAG_SUCCESS = 1 << 3,
};

/* The DGST field of ICReq and ICResp. The bits match the first two PDU flags. */
enum pdu_digests {
	PDU_DIGEST_HEADER = 1 << 0,
	PDU_DIGEST_DATA = 1 << 1,
};

/* The fatal error status of a termination request. */
enum pdu_fatal_status {
	PDU_FATAL_INVALID_FIELD = 0x01,
	PDU_FATAL_SEQUENCE = 0x02,
	PDU_FATAL_HEADER_DIGEST = 0x03,
	PDU_FATAL_OUT_OF_RANGE = 0x04,
	PDU_FATAL_LIMIT_EXCEEDED = 0x05,
	PDU_FATAL_UNSUPPORTED = 0x06,
};

struct pdu_common {
	uint8_t type;
	uint8_t flags;
	uint8_t header_length; /* HLEN, without the digest */
	uint8_t data_offset;   /* PDO */
	uint32_t length;       /* PLEN */
};

/* ICReq and ICResp. */
struct pdu_initialize {
	struct pdu_common common;
	uint16_t version;
	uint8_t alignment; /* HPDA or CPDA */
	uint8_t digests;
	union {
		uint32_t max_r2t;      /* ICReq; zero-based */
		uint32_t max_h2c_data; /* ICResp */
	};
	uint8_t reserved[112];
};

struct pdu_terminate {
	struct pdu_common common;
	uint16_t status;
	uint32_t information;
	uint8_t reserved[10];
} __attribute__((packed));

struct pdu_command {
	struct pdu_common common;
	struct nvme_sqe sqe;
};

struct pdu_response {
	struct pdu_common common;
	struct nvme_cqe cqe;
};

/* H2CData, C2HData (which has no tag) and R2T. */
struct pdu_transfer {
	struct pdu_common common;
	uint16_t cid;
	uint16_t tag;
	uint32_t offset;
	uint32_t length;
	uint32_t reserved;
};

union pdu_header {
	struct pdu_common common;
	struct pdu_initialize initialize;
	struct pdu_terminate terminate;
	struct pdu_command command;
	struct pdu_response response;
	struct pdu_transfer transfer;
	uint8_t bytes[PDU_MAX_HEADER_SIZE];
};

static_assert(sizeof(struct pdu_initialize) == 128, "ICReq");
static_assert(sizeof(struct pdu_terminate) == 24, "termination request");
static_assert(sizeof(struct pdu_command) == 72, "command capsule");
static_assert(sizeof(struct pdu_response) == 24, "response capsule");
static_assert(sizeof(struct pdu_transfer) == 24, "data PDU");
