/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Turns a tap's segments into the packets of a capture, on the workers.
 *
 * A capture file can leave out only the end of a packet, but a segment may hold PDU headers with
 * data between them. So a segment is cut before each header that follows data, into packets with
 * their own sequence numbers and lengths. Each then has its headers at the front, which is also
 * where Wireshark looks for one when it joins a stream.
 *
 * Wireshark decodes a packet that is cut short as far as it goes, but after a whole one it waits
 * for the rest of the PDU. The few PDUs that it can decode only whole get zeros for their data.
 */
#pragma once

#include "daemon/net/stream/tap.h"
#include "daemon/worker/feed.h"

/* A record of the feed. */
struct captured_packet {
	uint64_t dropped_before; /* by its worker */
	uint32_t original_length;
	bool is_inbound;
	uint8_t bytes[];
};

struct packet_recorder {
	struct stream_tap tap; /* for the streams of TCP flows */
	struct feed *feed;
	bool keeps_data;
};

/* On the control thread. */
void packet_recorder_init(struct packet_recorder *recorder, struct feed *feed, bool keeps_data);
