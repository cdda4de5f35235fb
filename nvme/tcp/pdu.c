/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/tcp/pdu.h"

#include "nvme/support/crc32c.h"

#include <string.h>

static const struct pdu_kind {
	uint8_t header_length;
	uint8_t sender;
	bool takes_digests;
	bool takes_data;
} kinds[] = {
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

static uint8_t digests_for(uint8_t type, const struct pdu_format *format)
{
	return kinds[type].takes_digests ? format->digests : 0;
}

static uint32_t digested_header_size(uint8_t type, const struct pdu_format *format)
{
	return kinds[type].header_length +
	       (digests_for(type, format) & PDU_DIGEST_HEADER ? PDU_DIGEST_SIZE : 0);
}

static uint32_t alignment_in_bytes(uint8_t code)
{
	return (code + 1U) * 4;
}

uint32_t pdu_header_size(const struct pdu_common *common, const struct pdu_format *format,
			 enum pdu_sender sender, struct pdu_fault *fault)
{
	uint8_t type = common->type;

	if (unlikely(type >= ARRAY_SIZE(kinds) || !kinds[type].header_length ||
		     kinds[type].sender != sender))
		return pdu_fail_field(fault, common.type, "invalid PDU type");
	if (unlikely(common->header_length != kinds[type].header_length))
		return pdu_fail_field(fault, common.header_length,
				      "HLEN does not fit the PDU type");
	/* These two are checked now, or we would wait for bytes that may never come. */
	if (unlikely(kinds[type].takes_digests &&
		     (common->flags ^ format->digests) & PDU_FLAG_HEADER_DIGEST))
		return pdu_fail_field(fault, common.flags, "HDGSTF is not as negotiated");

	uint32_t size = digested_header_size(type, format);

	if (unlikely(common->length < size))
		return pdu_fail_field(fault, common.length, "PLEN is less than the header");
	return size;
}

static bool check_header_digest(const union pdu_header *header, struct pdu_fault *fault)
{
	uint32_t received;

	memcpy(&received, header->bytes + header->common.header_length, sizeof(received));
	if (likely(received == crc32c(header, header->common.header_length)))
		return true;
	return pdu_fail(fault, PDU_FATAL_HEADER_DIGEST, received, "wrong header digest");
}

static bool check_data_layout(const struct pdu_common *common, const struct pdu_format *format,
			      struct pdu_layout *layout, struct pdu_fault *fault)
{
	if (unlikely((common->flags ^ format->digests) & PDU_FLAG_DATA_DIGEST))
		return pdu_fail_field(fault, common.flags, "DDGSTF is not as negotiated");
	if (unlikely(common->data_offset < layout->header ||
		     common->data_offset % alignment_in_bytes(format->receive_alignment)))
		return pdu_fail_field(fault, common.data_offset, "PDO is misplaced or misaligned");
	layout->padding = common->data_offset - layout->header;
	layout->data_digest = format->digests & PDU_DIGEST_DATA ? PDU_DIGEST_SIZE : 0;
	if (unlikely(common->length <= common->data_offset + layout->data_digest))
		return pdu_fail_field(fault, common.length, "PLEN leaves no room for data");
	layout->data = common->length - common->data_offset - layout->data_digest;
	return true;
}

bool pdu_check_header(const union pdu_header *header, const struct pdu_format *format,
		      struct pdu_layout *layout, struct pdu_fault *fault)
{
	const struct pdu_common *common = &header->common;
	const struct pdu_kind *kind = &kinds[common->type];

	*layout = (struct pdu_layout){.header = digested_header_size(common->type, format)};
	if (layout->header > kind->header_length && !check_header_digest(header, fault))
		return false;
	if (common->length > layout->header) {
		if (unlikely(!kind->takes_data))
			return pdu_fail_field(fault, common.length,
					      "PLEN does not fit the PDU type");
		if (unlikely(!kind->takes_digests)) {
			layout->data = common->length - layout->header;
			return layout->data <= PDU_MAX_TERMINATE_DATA ||
			       pdu_fail_field(fault, common.length, "termination request too long");
		}
		if (!check_data_layout(common, format, layout, fault))
			return false;
	}
	if ((common->type == PDU_H2C_DATA || common->type == PDU_C2H_DATA) &&
	    unlikely(!layout->data || header->transfer.length != layout->data))
		return pdu_fail_field(fault, transfer.length,
				      "DATAL is zero or disagrees with PLEN");
	return true;
}

uint32_t pdu_prefix_size(enum pdu_type type, const struct pdu_format *format, uint32_t data_length)
{
	uint32_t size = digested_header_size(type, format);

	if (!data_length || likely(!format->send_alignment))
		return size;
	return roundup(size, alignment_in_bytes(format->send_alignment));
}

uint32_t pdu_seal(void *pdu, enum pdu_type type, uint8_t flags, const struct pdu_format *format,
		  uint32_t data_length)
{
	uint8_t digests = digests_for(type, format) & ~(data_length ? 0 : PDU_DIGEST_DATA);
	uint32_t prefix = pdu_prefix_size(type, format, data_length);
	uint32_t written = kinds[type].header_length;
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

uint32_t pdu_build_terminate(void *pdu, enum pdu_sender sender, const struct pdu_fault *fault,
			     const void *quoted, uint32_t quoted_length)
{
	quoted_length = MIN(quoted_length, PDU_MAX_TERMINATE_DATA);

	const struct pdu_terminate header = {
		.common.type = sender == PDU_FROM_HOST ? PDU_H2C_TERMINATE : PDU_C2H_TERMINATE,
		.common.header_length = sizeof(header),
		.common.length = sizeof(header) + quoted_length,
		.status = fault->status,
		.information = fault->information,
	};

	memcpy(pdu, &header, sizeof(header));
	memcpy((uint8_t *)pdu + sizeof(header), quoted, quoted_length);
	return header.common.length;
}
