/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/late_frames.h"

#include "daemon/net/address.h"
#include "daemon/net/engine/checksum.h"
#include "daemon/net/xdp/extra_sockets.h"
#include "nvme/support/undumped.h"

#include <stdlib.h>
#include <unistd.h>

#define REDIRECT_LIFETIME SECOND
#define IPV6_HEADER_SIZE 40

struct flow_redirect {
	struct flow_slot slot;
	struct list in_worker;
	struct loop_timer expiry;
	struct xdp_worker *xdp;
	struct worker *successor;
	unsigned ifindex;
};

/* A copy of an IP packet, with its parsed form. */
struct late_frame {
	struct message message;
	struct xdp_worker *destination;
	struct segment segment;
	struct iovec chunk;
	uint8_t packet[];
};

static struct late_frame *copy_segment(const struct segment *segment)
{
	size_t size = segment->headers_length + segment->payload_length;
	struct late_frame *copy = undumped_alloc(sizeof(*copy) + size);

	if (!copy)
		return NULL;
	memcpy(copy->packet, segment->ip_header, segment->headers_length);

	const struct iovec *chunk = segment->chunks;

	for (size_t done = segment->headers_length, skip = segment->payload_offset; done < size;
	     chunk++, skip = 0) {
		size_t part = MIN(chunk->iov_len - skip, size - done);

		memcpy(copy->packet + done, (uint8_t *)chunk->iov_base + skip, part);
		done += part;
	}
	copy->chunk = (struct iovec){copy->packet, size};
	copy->segment = *segment;
	copy->segment.ip_header = copy->packet;
	copy->segment.chunks = &copy->chunk;
	copy->segment.payload_offset = segment->headers_length;
	return copy;
}

static void receive_late_frame(struct message *message)
{
	struct late_frame *late_frame = container_of(message, struct late_frame, message);

	xdp_worker_deliver(late_frame->destination, &late_frame->segment);
	undumped_free(late_frame);
}

union packet_info {
	struct cmsghdr header;
	uint8_t bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

/* Names the VRF or interface by which a packet is to arrive. Returns the size of the message. */
static size_t write_packet_info(union packet_info *info, bool is_ipv6, unsigned ifindex)
{
	const struct in_pktinfo v4 = {.ipi_ifindex = ifindex};
	const struct in6_pktinfo v6 = {.ipi6_ifindex = ifindex};
	size_t size = is_ipv6 ? sizeof(v6) : sizeof(v4);

	info->header.cmsg_len = CMSG_LEN(size);
	info->header.cmsg_level = is_ipv6 ? IPPROTO_IPV6 : IPPROTO_IP;
	info->header.cmsg_type = is_ipv6 ? IPV6_PKTINFO : IP_PKTINFO;
	memcpy(CMSG_DATA(&info->header), is_ipv6 ? (const void *)&v6 : &v4, size);
	return CMSG_SPACE(size);
}

/* A raw socket sends it, source address and all, to our own address by way of loopback. */
void late_frames_inject(const struct xdp_worker *xdp, const struct flow_key *key, unsigned ifindex,
			const void *packet, size_t size)
{
	union socket_address local;

	socket_address_from_key(&local, key->local_address, 0);

	bool is_ipv6 = local.any.sa_family == AF_INET6;
	union packet_info info = {.bytes = {0}};
	const struct msghdr message = {
		.msg_name = &local,
		.msg_namelen = socket_address_size(&local),
		.msg_iov = &(struct iovec){(void *)packet, size},
		.msg_iovlen = 1,
		.msg_control = &info,
		.msg_controllen = ifindex ? write_packet_info(&info, is_ipv6, ifindex) : 0,
	};

	sendmsg(xdp->loopback_fds[is_ipv6], &message, MSG_DONTWAIT);
}

static void give_to_kernel(const struct xdp_worker *xdp, struct late_frame *late_frame,
			   unsigned ifindex)
{
	const struct segment *segment = &late_frame->segment;
	uint8_t *packet = late_frame->packet;

	if (segment->checksum_unfinished) {
		size_t ip_size = packet[0] >> 4 == 6 ? IPV6_HEADER_SIZE : (packet[0] & 0x0f) * 4;
		struct checksum checksum = {0};

		checksum_add(&checksum, packet + segment->headers_length, segment->payload_length);
		frame_finish_checksum(packet + ip_size, checksum.sum);
	}
	late_frames_inject(xdp, &segment->key, ifindex, packet, late_frame->chunk.iov_len);
}

/* Forwards to `worker`, or to the kernel if that is NULL. */
static void forward(struct xdp_worker *xdp, const struct segment *segment, struct worker *worker,
		    unsigned ifindex)
{
	struct late_frame *late_frame = copy_segment(segment);

	if (!late_frame)
		return;
	counter_add(&xdp->worker->counters.xdp_rx_forwarded, 1);
	if (worker) {
		late_frame->destination = worker->xdp;
		worker_post(worker, &late_frame->message, receive_late_frame);
		extra_sockets_request(xdp->fast_path);
	} else {
		give_to_kernel(xdp, late_frame, ifindex);
		undumped_free(late_frame);
	}
}

static void follow_redirect(struct flow_slot *slot, const struct segment *segment)
{
	const struct flow_redirect *redirect = container_of(slot, struct flow_redirect, slot);

	forward(redirect->xdp, segment, redirect->successor, redirect->ifindex);
}

bool late_frames_forward_by_map(struct xdp_worker *xdp, const struct segment *segment)
{
	struct flow_entry flow;

	if (!xdp_program_read_flow(xdp_worker_program(xdp), &segment->key, &flow) ||
	    flow.worker == xdp->worker->index || flow.worker >= xdp->fast_path->shared.worker_count)
		return false;
	forward(xdp, segment, &xdp->worker->siblings[flow.worker], 0);
	return true;
}

static void remove_redirect(struct flow_redirect *redirect)
{
	list_remove(&redirect->slot.in_bucket);
	list_remove(&redirect->in_worker);
	loop_timer_cancel(&redirect->expiry);
	free(redirect);
}

static void expire_redirect(struct loop_timer *timer)
{
	remove_redirect(container_of(timer, struct flow_redirect, expiry));
}

void late_frames_redirect(struct xdp_worker *xdp, const struct flow_key *key, unsigned ifindex,
			  struct worker *successor)
{
	struct loop *loop = &xdp->worker->loop;
	struct flow_redirect *redirect = malloc(sizeof(*redirect));

	late_frames_forget(xdp, key);
	if (!redirect)
		return;
	*redirect = (struct flow_redirect){.slot = {.key = *key, .deliver = follow_redirect},
					   .xdp = xdp,
					   .successor = successor,
					   .ifindex = ifindex};
	flow_table_add(&xdp->flows, &redirect->slot);
	list_append(&xdp->redirects, &redirect->in_worker);
	loop_timer_init(&redirect->expiry, expire_redirect);
	loop_timer_set(loop, &redirect->expiry, loop->now + REDIRECT_LIFETIME);
}

void late_frames_forget(struct xdp_worker *xdp, const struct flow_key *key)
{
	struct flow_slot *slot = flow_table_find(&xdp->flows, key);

	if (slot && slot->deliver == follow_redirect)
		remove_redirect(container_of(slot, struct flow_redirect, slot));
}

void late_frames_init(struct xdp_worker *xdp)
{
	list_init(&xdp->redirects);
	/* Failure is harmless: an address family that the kernel lacks has no flows. */
	xdp->loopback_fds[0] = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
	xdp->loopback_fds[1] = socket(AF_INET6, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
}

void late_frames_destroy(struct xdp_worker *xdp)
{
	list_for_each_safe(struct flow_redirect, redirect, &xdp->redirects, in_worker)
		remove_redirect(redirect);
	for (size_t i = 0; i < ARRAY_SIZE(xdp->loopback_fds); i++)
		if (xdp->loopback_fds[i] >= 0)
			close(xdp->loopback_fds[i]);
}
