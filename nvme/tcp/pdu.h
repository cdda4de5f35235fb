/* SPDX-License-Identifier: BSD-3-Clause */
/* Checks and builds NVMe/TCP PDU headers, for the target and the initiator. */
#pragma once

#include "nvme/support/crc32c.h"
#include "nvmfx/tcp_wire.h"
#include "nvmfx/util.h"

#include <string.h>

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

/* In the header, so that building a PDU of a constant type compiles to a few stores. */
static const struct pdu_kind {
	uint8_t header_length;
	uint8_t sender;
	bool takes_digests;
	bool takes_data;
} pdu_kinds[] = {
	[PDU_IC_REQUEST] = {sizeof(struct pdu_initialize), PDU_FROM_HOST, false, false},
	[PDU_IC_RESPONSE] = {sizeof(struct pdu_initialize), PDU_FROM_CONTROLLER, false, false},
	[PDU_H2C_TERMINATE] = {sizeof(struct pdu_terminate), PDU_FROM_HOST, false, true},
	[PDU_C2H_TERMINATE] = {sizeof(struct pdu_terminate), PDU_FROM_CONTROLLER, false, true},
	[PDU_COMMAND] = {sizeof(struct pdu_command), PDU_FROM_HOST, true, true},
	[PDU_RESPONSE] = {sizeof(struct pdu_response), PDU_FROM_CONTROLLER, true, false},
	[PDU_H2C_DATA] = {sizeof(struct pdu_transfer), PDU_FROM_HOST, true, true},
	[PDU_C2H_DATA] = {sizeof(struct pdu_transfer), PDU_FROM_CONTROLLER, true, true},
	[PDU_R2T] = {sizeof(struct pdu_transfer), PDU_FROM_CONTROLLER, true, false},
};

static inline uint8_t pdu_digests_for(uint8_t type, const struct pdu_format *format)
{
	return pdu_kinds[type].takes_digests ? format->digests : 0;
}

static inline uint32_t pdu_digested_header_size(uint8_t type, const struct pdu_format *format)
{
	return pdu_kinds[type].header_length +
	       (pdu_digests_for(type, format) & PDU_DIGEST_HEADER ? PDU_DIGEST_SIZE : 0);
}

static inline uint32_t pdu_alignment_in_bytes(uint8_t code)
{
	return (code + 1U) * 4;
}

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
static inline uint32_t pdu_prefix_size(enum pdu_type type, const struct pdu_format *format,
				       uint32_t data_length)
{
	uint32_t size = pdu_digested_header_size(type, format);

	if (!data_length || likely(!format->send_alignment))
		return size;
	return roundup(size, pdu_alignment_in_bytes(format->send_alignment));
}

/*
 * Completes the header at `pdu`, whose type-specific fields are filled in: writes the common
 * header, the digest and the padding, pdu_prefix_size() bytes in all, and returns that size.
 * `flags` holds PDU_FLAG_LAST and PDU_FLAG_SUCCESS. `pdu` need not be aligned.
 */
static ALWAYS_INLINE uint32_t pdu_seal(void *pdu, enum pdu_type type, uint8_t flags,
				       const struct pdu_format *format, uint32_t data_length)
{
	uint8_t digests = pdu_digests_for(type, format) & ~(data_length ? 0 : PDU_DIGEST_DATA);
	uint32_t prefix = pdu_prefix_size(type, format, data_length);
	uint32_t written = pdu_kinds[type].header_length;
	const struct pdu_common common = {
		.type = type,
		.flags = flags | digests,
		.header_length = written,
		.data_offset = data_length ? prefix : 0,
		.length = prefix + data_length + (digests & PDU_DIGEST_DATA ? PDU_DIGEST_SIZE : 0),
	};

	memcpy(pdu, &common, sizeof(common));
	if (digests & PDU_DIGEST_HEADER) {
		uint32_t digest = crc32c(pdu, written);

		memcpy((uint8_t *)pdu + written, &digest, sizeof(digest));
		written += sizeof(digest);
	}
	if (unlikely(written < prefix))
		memset((uint8_t *)pdu + written, 0, prefix - written);
	return prefix;
}

#define PDU_MAX_TERMINATE_SIZE (sizeof(struct pdu_terminate) + PDU_MAX_TERMINATE_DATA)

/* Builds a termination request that quotes `quoted_length` bytes of the bad header. */
uint32_t pdu_build_terminate(void *pdu, enum pdu_sender sender, const struct pdu_fault *fault,
			     const void *quoted, uint32_t quoted_length);
