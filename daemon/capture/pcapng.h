/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The blocks of a pcapng file with one Ethernet interface, in this machine's byte order. Each
 * function returns how many bytes it added, which is 0 without memory. Times are nanoseconds since
 * 1970.
 */
#pragma once

#include "daemon/net/stream/byte_queue.h"

size_t pcapng_write_start(struct byte_queue *file, const char *comment);

/* What pcapng_write_packet() will write. */
size_t pcapng_packet_size(size_t length);
size_t pcapng_write_packet(struct byte_queue *file, uint64_t time, const void *bytes, size_t length,
			   size_t original_length, bool is_inbound);

#define PCAPNG_STATISTICS_SIZE 52
size_t pcapng_write_statistics(struct byte_queue *file, uint64_t time, uint64_t packets,
			       uint64_t dropped);
