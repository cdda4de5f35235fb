/* SPDX-License-Identifier: BSD-3-Clause */
/* CRC32C, the NVMe/TCP digest. ISA-L picks the instructions at run time. */
#pragma once

#include <isa-l/crc.h>
#include <stddef.h>
#include <stdint.h>

static inline uint32_t crc32c(const void *bytes, size_t length)
{
	return ~crc32_iscsi((unsigned char *)bytes, (int)length, ~0U);
}
