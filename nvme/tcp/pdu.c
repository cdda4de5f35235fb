/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/tcp/pdu.h"

uint32_t pdu_header_size(const struct pdu_common *common, const struct pdu_format *format,
			 enum pdu_sender sender, struct pdu_fault *fault)
{
	uint8_t type = common->type;

	if (unlikely(type >= ARRAY_SIZE(pdu_kinds) || !pdu_kinds[type].header_length ||
		     pdu_kinds[type].sender != sender))
		return pdu_fail_field(fault, common.type, "invalid PDU type");
	if (unlikely(common->header_length != pdu_kinds[type].header_length))
		return pdu_fail_field(fault, common.header_length,
				      "HLEN does not fit the PDU type");
	/* These two are checked now, or we would wait for bytes that may never come. */
	if (unlikely(pdu_kinds[type].takes_digests &&
		     (common->flags ^ format->digests) & PDU_FLAG_HEADER_DIGEST))
		return pdu_fail_field(fault, common.flags, "HDGSTF is not as negotiated");

	uint32_t size = pdu_digested_header_size(type, format);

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
		     common->data_offset % pdu_alignment_in_bytes(format->receive_alignment)))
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
	const struct pdu_kind *kind = &pdu_kinds[common->type];

	*layout = (struct pdu_layout){.header = pdu_digested_header_size(common->type, format)};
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
