/* SPDX-License-Identifier: BSD-3-Clause */
/* The host of one of the rig's I/O queues. Its packets are made once; only their headers change. */
#pragma once

#include "tests/bench/rings/rig.h"

#define HOST_MAX_BATCH_BYTES (520 * KIB)

struct host_packet {
	struct nic_packet frames;
	uint8_t *headers;
	uint32_t length, payload_sum;
	bool ends_batch;
};

struct host {
	_Alignas(CACHE_LINE) struct nic_queue *queue;
	struct stream *stream;
	struct frame_template template;
	const struct load *load;
	struct host_packet acknowledgement, packets[NIC_RECEIVE_FRAMES];
	unsigned packet_count, next_packet;
	uint32_t sent, received, awaited; /* sequence numbers */
	uint32_t timestamp_echo;
};

/* It makes as many different batches as the frames hold, or `max_batches`. */
void host_init(struct host *host, struct rig *rig, unsigned worker, unsigned max_batches);
void host_send_batch(struct host *host);

/*
 * Takes what the worker has sent, and returns whether that completes the batch. It exits at a
 * malformed packet, and if it `verifies`, at a wrong checksum.
 */
bool host_collect(struct host *host, bool verifies);
