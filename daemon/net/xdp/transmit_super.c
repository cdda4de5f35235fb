/* SPDX-License-Identifier: BSD-3-Clause */
/* Transmit through a packet socket, with segmentation and checksum offload. */
#include "daemon/net/xdp/transmit.h"

#include "daemon/net/socket_option.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FRAME_BUDGET 256 /* in one system call */
#define FLOW_BUDGET 16	 /* frames of one flow in one pass */
#define LARGE_PIECE KIB
#define SMALLEST_PAGE (4 * KIB)
#define MAX_EXCESS KIB
#define SOCKET_BUFFER_SIZE (16 * MIB)

/* Enough for a whole super-frame of 512-byte reads, with headers between them. */
#define MAX_PIECES (2 * FRAME_MAX_SUPER_PAYLOAD / 512 + 8)

struct super_frame_headers {
	struct virtio_net_hdr offloads;
	uint8_t bytes[FRAME_MAX_HEADER_SIZE];
};

struct super_frame_transmitter {
	struct transmitter base;
	int fd;
	struct traffic_class class; /* the socket's */
	unsigned frame_count, vector_count;
	struct mmsghdr messages[FRAME_BUDGET];
	struct super_frame_headers headers[FRAME_BUDGET];
	struct iovec vectors[16 * MAX_PIECES];
};

static struct super_frame_transmitter *from_base(struct transmitter *base)
{
	return container_of(base, struct super_frame_transmitter, base);
}

static void flush(struct transmitter *base)
{
	struct super_frame_transmitter *self = from_base(base);

	for (unsigned done = 0; done < self->frame_count;) {
		int sent = sendmmsg(self->fd, self->messages + done, self->frame_count - done,
				    MSG_DONTWAIT);

		if (unlikely(sent <= 0)) {
			counter_add(&self->base.counters->xdp_tx_dropped, 1);
			sent = 1;
		}
		done += sent;
	}
	self->frame_count = self->vector_count = 0;
}

static bool has_room(const struct super_frame_transmitter *self)
{
	return self->frame_count < FRAME_BUDGET &&
	       self->vector_count + 1 + MAX_PIECES <= ARRAY_SIZE(self->vectors);
}

/*
 * How much of the payload to count in `hdr_len`. The kernel copies the rest to fresh pages, and
 * this keeps the first large piece's offset within a cache line. Otherwise a read's data lands 24
 * bytes into a page, and at offsets 1 to 31 the string copy of AMD's Zen 3 is twenty times slower.
 */
static uint32_t bytes_before_alignment(const struct iovec *pieces, unsigned count)
{
	size_t position = 0;

	for (unsigned i = 0; i < count; position += pieces[i++].iov_len) {
		if (pieces[i].iov_len >= LARGE_PIECE)
			return (position - (uintptr_t)pieces[i].iov_base) % CACHE_LINE;
	}
	return 0;
}

/*
 * The kernel clears each of those pages, and charges the receiver for all of it. So what would
 * barely reach into one more, as the PDU headers of whole blocks do, goes in `hdr_len` too.
 */
static uint32_t bytes_beside_headers(const struct iovec *pieces, unsigned count, uint32_t length)
{
	uint32_t first = bytes_before_alignment(pieces, count);
	uint32_t excess = align_up((length - first) % SMALLEST_PAGE, CACHE_LINE);

	return length > SMALLEST_PAGE && excess <= MAX_EXCESS ? first + excess : first;
}

/* Adds a frame with as much of the output as MAX_PIECES hold, and leaves the rest in `output`. */
static void add_frame(struct super_frame_transmitter *self, const struct outbound_flow *flow,
		      struct tcp_output *output)
{
	const struct frame_template *template = &flow->template;
	struct worker_counters *counters = self->base.counters;
	struct super_frame_headers *headers = &self->headers[self->frame_count];
	struct iovec *vectors = &self->vectors[self->vector_count];
	size_t length = output->length;
	unsigned count = 1 + send_queue_gather(flow->payload, output->offset, &length, vectors + 1,
					       MAX_PIECES);
	struct segment_header header = output->header;

	if (unlikely(length < output->length))
		header.flags &= ~(TH_FIN | TH_PUSH);
	output->header.seq += length;
	output->offset += length;
	output->length -= length;

	uint32_t size = frame_build_headers(template, &header, length, headers->bytes);
	bool is_super = length > output->segment_size;

	headers->offloads = (struct virtio_net_hdr){
		.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
		.csum_start = template->tcp_offset,
		.csum_offset = offsetof(struct tcphdr, th_sum),
	};
	if (is_super) {
		headers->offloads.gso_type =
			template->is_ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
		headers->offloads.gso_size = output->segment_size;
	}
	headers->offloads.hdr_len = size + bytes_beside_headers(vectors + 1, count - 1, length);
	vectors[0] = (struct iovec){headers, sizeof(headers->offloads) + size};
	self->messages[self->frame_count++].msg_hdr =
		(struct msghdr){.msg_iov = vectors, .msg_iovlen = count};
	self->vector_count += count;
	counter_add(is_super ? &counters->xdp_tx_super_frames : &counters->xdp_tx_frames, 1);
}

/* A message can carry a priority of its own only since Linux 6.14. Flows seldom differ. */
static void change_class(struct super_frame_transmitter *self, struct traffic_class class)
{
	flush(&self->base);
	if (class.priority != self->class.priority)
		set_option(self->fd, SOL_SOCKET, SO_PRIORITY, class.priority);
	if (class.mark != self->class.mark)
		set_option(self->fd, SOL_SOCKET, SO_MARK, class.mark);
	self->class = class;
}

static bool send_super_frames(struct transmitter *base, struct outbound_flow *flow, uint64_t now)
{
	struct super_frame_transmitter *self = from_base(base);
	struct tcp_output output;

	if (unlikely(memcmp(&flow->class, &self->class, sizeof(self->class)) != 0))
		change_class(self, flow->class);
	for (unsigned budget = FLOW_BUDGET; budget; budget--) {
		if (!outbound_flow_next(flow, FRAME_MAX_SUPER_PAYLOAD, now, &output))
			return true;
		/* The engine counts all of its output as sent, so none of it can wait. */
		do {
			if (unlikely(!has_room(self)))
				flush(base);
			add_frame(self, flow, &output);
		} while (unlikely(output.length));
		flow->transmitted_at = now;
	}
	return false;
}

bool transmitter_gathers(const struct transmitter *transmitter)
{
	return transmitter && transmitter->send == send_super_frames;
}

void transmitter_flush(struct transmitter *transmitter)
{
	if (transmitter_gathers(transmitter))
		flush(transmitter);
}

static void close_transmitter(struct transmitter *base)
{
	if (from_base(base)->fd >= 0)
		close(from_base(base)->fd);
	free(from_base(base));
}

/*
 * Protocol 0 receives nothing. The qdisc is not bypassed, since it is there that the kernel cuts
 * up a super-frame for a device that cannot.
 */
static bool set_up_socket(int fd, unsigned ifindex)
{
	const struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_ifindex = ifindex};
	const int on = 1, buffer_size = SOCKET_BUFFER_SIZE;

	return fd >= 0 && setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) == 0 &&
	       setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &buffer_size, sizeof(buffer_size)) == 0 &&
	       bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0;
}

struct transmitter *super_frame_transmitter_open(unsigned ifindex, struct worker *worker)
{
	struct super_frame_transmitter *self = cache_lines_alloc_zeroed(sizeof(*self));

	if (!self)
		return NULL;
	self->base = (struct transmitter){.send = send_super_frames,
					  .close = close_transmitter,
					  .counters = &worker->counters};
	self->fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	if (set_up_socket(self->fd, ifindex))
		return &self->base;

	int cause = errno;

	close_transmitter(&self->base);
	errno = cause;
	return NULL;
}
