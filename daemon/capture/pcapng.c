/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/capture/pcapng.h"

#include <string.h>

#define BYTE_ORDER_MAGIC 0x1a2b3c4d
#define LINKTYPE_ETHERNET 1
#define NANOSECOND_RESOLUTION 9
#define BLOCK_FRAME_SIZE 12 /* its type, and its length at both ends */
#define OPTION_HEADER_SIZE 4

enum block_type {
	BLOCK_INTERFACE = 1,
	BLOCK_STATISTICS = 5,
	BLOCK_PACKET = 6,
	BLOCK_SECTION = 0x0a0d0d0a,
};

/* Codes from 2 on depend on the block. */
enum option_code {
	OPTION_END = 0,
	OPTION_COMMENT = 1,
	SHB_USERAPPL = 4,
	IF_NAME = 2,
	IF_TSRESOL = 9,
	EPB_FLAGS = 2,
	ISB_OSDROP = 7,
	ISB_USRDELIV = 8,
};

enum packet_flags {
	PACKET_INBOUND = 1,
	PACKET_OUTBOUND = 2
};

struct packet_fields {
	uint32_t interface, time_high, time_low, length, original_length;
};

/* A part of a block's body, which is padded to four bytes. One with a code is an option. */
struct block_part {
	const void *bytes;
	size_t length;
	enum option_code code;
};

static size_t write_block(struct byte_queue *file, enum block_type type,
			  const struct block_part *parts, size_t count)
{
	static const uint8_t zeros[OPTION_HEADER_SIZE]; /* padding, or OPTION_END */
	uint32_t start[] = {type, BLOCK_FRAME_SIZE + OPTION_HEADER_SIZE};

	for (size_t i = 0; i < count; i++)
		start[1] += (parts[i].code ? OPTION_HEADER_SIZE : 0) + align_up(parts[i].length, 4);

	uint8_t *to = byte_queue_reserve(file, start[1]);

	if (!to)
		return 0;
	to = mempcpy(to, start, sizeof(start));
	for (const struct block_part *part = parts; part < parts + count; part++) {
		const uint16_t option[] = {part->code, part->length};

		if (part->code)
			to = mempcpy(to, option, sizeof(option));
		to = mempcpy(to, part->bytes, part->length);
		to = mempcpy(to, zeros, align_up(part->length, 4) - part->length);
	}
	to = mempcpy(to, zeros, sizeof(zeros));
	memcpy(to, &start[1], sizeof(start[1]));
	file->end += start[1];
	return start[1];
}

size_t pcapng_write_start(struct byte_queue *file, const char *comment)
{
	static const char program[] = "nvmfxd " NVMFX_VERSION, name[] = "lifted flows";
	static const uint8_t resolution = NANOSECOND_RESOLUTION;
	static const struct {
		uint32_t magic;
		uint16_t major, minor;
		int64_t length;
	} section = {BYTE_ORDER_MAGIC, 1, 0, -1};
	static const struct {
		uint16_t link_type, reserved;
		uint32_t snap_length;
	} interface = {.link_type = LINKTYPE_ETHERNET};
	const struct block_part section_parts[] = {
		{.bytes = &section, sizeof(section)},
		{comment, strlen(comment), OPTION_COMMENT},
		{program, strlen(program), SHB_USERAPPL},
	};
	const struct block_part interface_parts[] = {
		{.bytes = &interface, sizeof(interface)},
		{name, strlen(name), IF_NAME},
		{&resolution, sizeof(resolution), IF_TSRESOL},
	};
	size_t size = write_block(file, BLOCK_SECTION, section_parts, ARRAY_SIZE(section_parts));
	size_t rest =
		write_block(file, BLOCK_INTERFACE, interface_parts, ARRAY_SIZE(interface_parts));

	return size && rest ? size + rest : 0;
}

size_t pcapng_packet_size(size_t length)
{
	return BLOCK_FRAME_SIZE + sizeof(struct packet_fields) + align_up(length, 4) +
	       OPTION_HEADER_SIZE + sizeof(uint32_t) + OPTION_HEADER_SIZE;
}

size_t pcapng_write_packet(struct byte_queue *file, uint64_t time, const void *bytes, size_t length,
			   size_t original_length, bool is_inbound)
{
	const struct packet_fields fields = {0, time >> 32, time, length, original_length};
	const uint32_t flags = is_inbound ? PACKET_INBOUND : PACKET_OUTBOUND;
	const struct block_part parts[] = {
		{.bytes = &fields, sizeof(fields)},
		{.bytes = bytes, length},
		{&flags, sizeof(flags), EPB_FLAGS},
	};

	return write_block(file, BLOCK_PACKET, parts, ARRAY_SIZE(parts));
}

size_t pcapng_write_statistics(struct byte_queue *file, uint64_t time, uint64_t packets,
			       uint64_t dropped)
{
	const uint32_t interface_and_time[] = {0, time >> 32, time};
	const struct block_part parts[] = {
		{.bytes = interface_and_time, sizeof(interface_and_time)},
		{&dropped, sizeof(dropped), ISB_OSDROP},
		{&packets, sizeof(packets), ISB_USRDELIV},
	};

	return write_block(file, BLOCK_STATISTICS, parts, ARRAY_SIZE(parts));
}
