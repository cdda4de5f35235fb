/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/stragglers.h"

#include "daemon/net/address.h"
#include "daemon/net/engine/checksum.h"
#include "daemon/net/xdp/extra_sockets.h"
#include "nvme/support/undumped.h"

#include <stdlib.h>
#include <unistd.h>

#define SIGNPOST_LIFETIME SECOND
#define IPV6_HEADER_SIZE 40

struct signpost {
	struct flow_slot slot;
	struct list in_worker;
	struct loop_timer expiry;
	struct xdp_worker *xdp;
	struct worker *successor;
};

/* A copy of an IP packet, with its parsed form. */
struct straggler {
	struct message message;
	struct xdp_worker *destination;
	struct segment segment;
	struct iovec chunk;
	uint8_t packet[];
};

static struct straggler *copy_segment(const struct segment *segment)
{
	size_t size = segment->headers_length + segment->payload_length;
	struct straggler *copy = undumped_alloc(sizeof(*copy) + size);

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

static void receive_straggler(struct message *message)
{
	struct straggler *straggler = container_of(message, struct straggler, message);

	xdp_worker_deliver(straggler->destination, &straggler->segment);
	undumped_free(straggler);
}

void stragglers_inject(const struct xdp_worker *xdp, const struct flow_key *key, const void *packet,
		       size_t size)
{
	union socket_address local;

	/* A raw socket sends it, source address and all, to our own address by way of loopback. */
	socket_address_from_key(&local, key->local_address, 0);
	sendto(xdp->loopback_fds[local.any.sa_family == AF_INET6], packet, size, MSG_DONTWAIT,
	       &local.any, socket_address_size(&local));
}

static void give_to_kernel(const struct xdp_worker *xdp, struct straggler *straggler)
{
	const struct segment *segment = &straggler->segment;
	uint8_t *packet = straggler->packet;

	if (segment->checksum_unfinished) {
		size_t ip_size = packet[0] >> 4 == 6 ? IPV6_HEADER_SIZE : (packet[0] & 0x0f) * 4;
		struct checksum checksum = {0};

		checksum_add(&checksum, packet + segment->headers_length, segment->payload_length);
		frame_finish_checksum(packet + ip_size, checksum.sum);
	}
	stragglers_inject(xdp, &segment->key, packet, straggler->chunk.iov_len);
}

/* To the kernel if `worker` is NULL. */
static void forward(struct xdp_worker *xdp, const struct segment *segment, struct worker *worker)
{
	struct straggler *straggler = copy_segment(segment);

	if (!straggler)
		return;
	counter_add(&xdp->worker->counters.xdp_rx_forwarded, 1);
	if (worker) {
		straggler->destination = worker->xdp;
		worker_post(worker, &straggler->message, receive_straggler);
		extra_sockets_request(xdp->fast_path);
	} else {
		give_to_kernel(xdp, straggler);
		undumped_free(straggler);
	}
}

static void follow_signpost(struct flow_slot *slot, const struct segment *segment)
{
	const struct signpost *signpost = container_of(slot, struct signpost, slot);

	forward(signpost->xdp, segment, signpost->successor);
}

bool stragglers_forward_by_map(struct xdp_worker *xdp, const struct segment *segment)
{
	struct flow_entry flow;

	if (!xdp_program_read_flow(xdp_worker_program(xdp), &segment->key, &flow) ||
	    flow.worker == xdp->worker->index ||
	    flow.worker >= xdp->fast_path->setting.worker_count)
		return false;
	forward(xdp, segment, &xdp->worker->siblings[flow.worker]);
	return true;
}

static void remove_signpost(struct signpost *signpost)
{
	list_remove(&signpost->slot.in_bucket);
	list_remove(&signpost->in_worker);
	loop_timer_cancel(&signpost->expiry);
	free(signpost);
}

static void expire_signpost(struct loop_timer *timer)
{
	remove_signpost(container_of(timer, struct signpost, expiry));
}

void stragglers_redirect(struct xdp_worker *xdp, const struct flow_key *key,
			 struct worker *successor)
{
	struct loop *loop = &xdp->worker->loop;
	struct signpost *signpost = malloc(sizeof(*signpost));

	stragglers_forget(xdp, key);
	if (!signpost)
		return;
	*signpost = (struct signpost){.slot = {.key = *key, .deliver = follow_signpost},
				      .xdp = xdp,
				      .successor = successor};
	flow_table_add(&xdp->flows, &signpost->slot);
	list_append(&xdp->signposts, &signpost->in_worker);
	loop_timer_init(&signpost->expiry, expire_signpost);
	loop_timer_set(loop, &signpost->expiry, loop->now + SIGNPOST_LIFETIME);
}

void stragglers_forget(struct xdp_worker *xdp, const struct flow_key *key)
{
	struct flow_slot *slot = flow_table_find(&xdp->flows, key);

	if (slot && slot->deliver == follow_signpost)
		remove_signpost(container_of(slot, struct signpost, slot));
}

void stragglers_init(struct xdp_worker *xdp)
{
	list_init(&xdp->signposts);
	/* A family that the kernel lacks has no flows either. */
	xdp->loopback_fds[0] = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
	xdp->loopback_fds[1] = socket(AF_INET6, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
}

void stragglers_destroy(struct xdp_worker *xdp)
{
	list_for_each_safe(struct signpost, signpost, &xdp->signposts, in_worker)
		remove_signpost(signpost);
	for (size_t i = 0; i < ARRAY_SIZE(xdp->loopback_fds); i++)
		if (xdp->loopback_fds[i] >= 0)
			close(xdp->loopback_fds[i]);
}
