/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks and builds NVMe/TCP PDU headers, for the target and the initiator. */
#pragma once

#include "nvmfx/tcp_wire.h"
#include "nvmfx/util.h"

/* What ICReq and ICResp settled, as one side sees it. All zero before that. */
struct pdu_format {
	uint8_t digests;	   /* enum pdu_digests */
	uint8_t send_alignment;	   /* the peer's HPDA or CPDA */
	uint8_t receive_alignment; /* our own */
};

enum pdu_sender {
	PDU_FROM_HOST,
	PDU_FROM_CONTROLLER
};

/* Why a connection must end: the fields of a termination request, and a cause for the log. */
struct pdu_fault {
	enum pdu_fatal_status status;
	uint32_t information;
	const char *cause;
};

/* The parts of a received PDU, in their order. */
struct pdu_layout {
	uint32_t header; /* with its digest */
	uint32_t padding;
	uint32_t data;
	uint32_t data_digest;
};

/* Fills `fault` and returns false. */
static inline bool pdu_fail(struct pdu_fault *fault, enum pdu_fatal_status status,
			    uint32_t information, const char *cause)
{
	*fault = (struct pdu_fault){status, information, cause};
	return false;
}

#define pdu_fail_field(fault, field, cause)                                                        \
	pdu_fail(fault, PDU_FATAL_INVALID_FIELD, offsetof(union pdu_header, field), cause)

/*
 * From the first eight bytes: how many make the header and its digest, at most
 * PDU_MAX_HEADER_SIZE. Returns 0 and a fault if `sender` may not send such a PDU.
 */
uint32_t pdu_header_size(const struct pdu_common *common, const struct pdu_format *format,
			 enum pdu_sender sender, struct pdu_fault *fault);

/*
 * Checks a whole header that pdu_header_size() accepted: its digest, flags and that its lengths
 * agree. What depends on a command (tags, ranges, size limits) is left to the caller.
 */
bool pdu_check_header(const union pdu_header *header, const struct pdu_format *format,
		      struct pdu_layout *layout, struct pdu_fault *fault);

/* How many bytes come before the data in a PDU that we send: header, digest and padding. */
uint32_t pdu_prefix_size(enum pdu_type type, const struct pdu_format *format, uint32_t data_length);

/*
 * Completes the header at `pdu`, whose type-specific fields are filled in: writes the common
 * header, the digest and the padding, pdu_prefix_size() bytes in all, and returns that size.
 * `flags` holds PDU_FLAG_LAST and PDU_FLAG_SUCCESS. `pdu` need not be aligned.
 */
uint32_t pdu_seal(void *pdu, enum pdu_type type, uint8_t flags, const struct pdu_format *format,
		  uint32_t data_length);

/* Builds a termination request that quotes `quoted_length` bytes of the bad header. */
#define PDU_MAX_TERMINATE_SIZE (sizeof(struct pdu_terminate) + PDU_MAX_TERMINATE_DATA)
uint32_t pdu_build_terminate(void *pdu, enum pdu_sender sender, const struct pdu_fault *fault,
			     const void *quoted, uint32_t quoted_length);
