/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/bench/rings/host.h"

#include "daemon/net/stream/stream_paths.h"

#include "daemon/net/engine/checksum.h"

#include <err.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#define LARGE_ODD_NUMBER 2654435761U

static uint32_t build_headers(const struct host *host, uint32_t length, uint8_t *headers)
{
	const struct segment_header header = {
		.seq = host->sent,
		.ack = host->received,
		.window = UINT16_MAX,
		.flags = TH_ACK,
		.has_timestamp = true,
		.timestamp = 1,
		.timestamp_echo = host->timestamp_echo,
	};

	return frame_build_headers(&host->template, &header, length, headers);
}

static bool store_packet(struct host *host, struct host_packet *packet, const uint8_t *payload,
			 uint32_t length)
{
	uint8_t bytes[NIC_MAX_CHUNKS * NIC_FRAME_SIZE];
	uint32_t headers_size = build_headers(host, length, bytes);
	struct checksum checksum = {0};

	checksum_add_copying(&checksum, bytes + headers_size, payload, length);
	packet->length = length;
	packet->payload_sum = checksum.sum;
	packet->headers = nic_store(host->queue, &packet->frames, bytes, headers_size + length);
	return packet->headers;
}

static size_t build_commands(const struct host *host, uint8_t *stream)
{
	uint32_t data_length = host->load->writes ? host->load->size : 0;
	uint32_t blocks = host->load->size / RIG_BLOCK_SIZE;
	size_t length = 0;

	for (uint16_t cid = 0; cid < host->load->batch; cid++) {
		struct pdu_command pdu = {
			.sqe = {.opcode = host->load->writes ? nvme_cmd_write : nvme_cmd_read,
				.flags = NVME_SQE_PSDT_SGL,
				.cid = cid,
				.nsid = 1,
				.sgl.length = host->load->size,
				.sgl.kind = host->load->writes ? NVME_SGL_IN_CAPSULE
							       : NVME_SGL_TRANSPORT,
				.cdw10 = (host->packet_count + cid) * LARGE_ODD_NUMBER %
					 (RIG_BLOCKS - blocks),
				.cdw12 = blocks - 1},
		};

		pdu_seal(&pdu, PDU_COMMAND, 0, &(struct pdu_format){0}, data_length);
		memcpy(stream + length, &pdu, sizeof(pdu));
		memset(stream + length + sizeof(pdu), cid + 1, data_length);
		length += sizeof(pdu) + data_length;
	}
	return length;
}

static bool store_batch(struct host *host)
{
	static uint8_t stream[HOST_MAX_BATCH_BYTES];
	size_t length = build_commands(host, stream);
	uint32_t segment_size =
		host->stream->lifted->outbound.mtu - RIG_TCP_IP_HEADERS - TCPOLEN_TSTAMP_APPA;
	unsigned count = host->packet_count;

	for (size_t done = 0; done < length; done += segment_size) {
		if (!store_packet(host, &host->packets[count++], stream + done,
				  MIN(length - done, segment_size)))
			return false;
	}
	host->packets[count - 1].ends_batch = true;
	host->packet_count = count;
	return true;
}

void host_init(struct host *host, struct rig *rig, unsigned worker, unsigned max_batches)
{
	const struct flow_key inbound = flow_key_reverse(&rig->io[worker]->stream.key);

	host->queue = &rig->nic.queues[worker];
	host->stream = &rig->io[worker]->stream;
	host->load = rig->load;
	frame_template_init(&host->template, &inbound, &(struct frame_route){.hop_limit = 64});
	store_packet(host, &host->acknowledgement, (const uint8_t *)"", 0);
	/* Use every frame, as a NIC would, so that no payload is in the L1 or L2 cache. */
	while (max_batches-- && store_batch(host))
		continue;
}

static void send_packet(struct host *host, const struct host_packet *packet)
{
	build_headers(host, packet->length, packet->headers);
	frame_finish_checksum(packet->headers + host->template.tcp_offset, packet->payload_sum);
	nic_receive(host->queue, &packet->frames);
	host->sent += packet->length;
}

void host_send_batch(struct host *host)
{
	const struct host_packet *packet;

	do {
		packet = &host->packets[host->next_packet];
		host->next_packet = (host->next_packet + 1) % host->packet_count;
		send_packet(host, packet);
	} while (!packet->ends_batch);
	host->awaited +=
		host->load->batch *
		(sizeof(struct pdu_response) +
		 (host->load->writes ? 0 : sizeof(struct pdu_transfer) + host->load->size));
}

bool host_collect(struct host *host, bool verifies)
{
	struct iovec chunks[NIC_MAX_CHUNKS];
	uint32_t earlier = host->received;
	struct segment segment;

	for (unsigned count; (count = nic_transmit(host->queue, chunks));) {
		if (!frame_parse(chunks, count, false, &segment) ||
		    (verifies && !segment_verify(&segment, NULL)))
			errx(EXIT_FAILURE, "the worker sent a malformed packet");
		/* If this process was paused, a tail loss probe repeats some bytes. */
		if (segment.header.seq == host->received)
			host->received += segment.payload_length;
		host->timestamp_echo = segment.header.timestamp;
	}
	if (host->received == host->awaited)
		return true;
	if (host->received != earlier)
		send_packet(host, &host->acknowledgement);
	return false;
}
