/* SPDX-License-Identifier: BSD-3-Clause */
/* Queue entries as they travel. libnvme has the constants and data structures, but not these. */
#pragma once

#include <assert.h>
#include <nvme/types.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structures are used in place");

/* Status code type in bits 10:8, status code in bits 7:0, and NVME_SC_DNR. Never an errno. */
typedef uint16_t nvme_status_t;

#define NVME_STATUS(type, code) ((nvme_status_t)((type) << NVME_SCT_SHIFT | (code)))

/* The last byte of an SGL descriptor: its type and subtype. */
enum nvme_sgl_kind {
	NVME_SGL_IN_CAPSULE = 0x01, /* data block; the address is an offset into the capsule */
	NVME_SGL_TRANSPORT = 0x5a,  /* transport data block: R2T and H2CData, or C2HData */
};

struct nvme_sgl {
	uint64_t address;
	uint32_t length;
	uint8_t reserved[3];
	uint8_t kind;
};

enum nvme_sqe_flags {
	NVME_SQE_FUSE_FIRST = 0x01,
	NVME_SQE_FUSE_SECOND = 0x02,
	NVME_SQE_FUSE_MASK = 0x03,
	NVME_SQE_PSDT_MASK = 0xc0,
	NVME_SQE_PSDT_SGL = 0x40,
};

struct nvme_sqe {
	uint8_t opcode;
	uint8_t flags;
	uint16_t cid;
	union {
		uint32_t nsid;
		uint8_t fctype; /* Fabrics commands */
	};
	uint32_t cdw2, cdw3;
	uint64_t metadata;
	union {
		struct nvme_sgl sgl;
		uint64_t prp[2];
	};
	uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
};

struct nvme_cqe {
	uint64_t result; /* dwords 0 and 1 */
	uint16_t sq_head;
	uint16_t sq_id;
	uint16_t cid;
	uint16_t status_and_phase; /* an nvme_status_t, shifted left past the phase bit */
};

static_assert(sizeof(struct nvme_sqe) == 64, "submission queue entry");
static_assert(sizeof(struct nvme_cqe) == 16, "completion queue entry");

/* The low two bits of an opcode, or of a Fabrics command type. */
enum nvme_direction {
	NVME_DIRECTION_NONE,
	NVME_DIRECTION_TO_CONTROLLER,
	NVME_DIRECTION_TO_HOST,
	NVME_DIRECTION_BOTH,
};

static inline enum nvme_direction nvme_sqe_direction(const struct nvme_sqe *sqe)
{
	uint8_t code = sqe->opcode == nvme_admin_fabrics ? sqe->fctype : sqe->opcode;

	return (enum nvme_direction)(code & 3);
}

static inline bool is_first_half(const struct nvme_sqe *sqe)
{
	return (sqe->flags & NVME_SQE_FUSE_MASK) == NVME_SQE_FUSE_FIRST;
}

static inline bool is_second_half(const struct nvme_sqe *sqe)
{
	return (sqe->flags & NVME_SQE_FUSE_MASK) == NVME_SQE_FUSE_SECOND;
}

static inline nvme_status_t nvme_cqe_status(const struct nvme_cqe *cqe)
{
	return cqe->status_and_phase >> 1;
}
