/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/queue_set.h"

#include "daemon/net/xdp/drivers.h"
#include "nvme/support/cache_lines.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RECEIVE_BYTES_PER_WORKER (8 * MIB)
#define MAX_RECEIVE_FRAMES 8192
#define SPARE_FRAMES 512	    /* beyond the NIC's ring, however many queues there are */
#define SPARE_ZERO_COPY_FRAMES 2048 /* beyond twice that */
#define DRIVER_SLACK 256	    /* drivers refill in batches, and some only with a whole one */
#define SMALLEST_BUFFER 3072	    /* that a driver makes of a large frame */
#define MAX_PACKET_DESCRIPTORS 16
#define REBIND_TIMEOUT (2 * SECOND) /* a queue stays busy for a moment after its last owner */
#define REBIND_PAUSE_US 5000
#define MAX_SOCKETS (XDP_MAX_QUEUES + MAX_WORKERS)
#define METADATA_SIZE CACHE_LINE /* more than it needs, so that the packet is aligned */

uint32_t queue_set_copy_frame_size(unsigned mtu)
{
	return mtu <= xdp_frame_mtu(XDP_SMALL_FRAME) ? XDP_SMALL_FRAME : XDP_LARGE_FRAME;
}

static uint32_t receive_frames_of(const struct queue_set *set, unsigned queue)
{
	return queue == set->first ? set->first_receive_frames : set->receive_frames;
}

static void plan_frames(struct queue_set *set, const struct xdp_device *device)
{
	size_t share = RECEIVE_BYTES_PER_WORKER * set->worker_count / (set->end - set->first);
	unsigned ring = device->ring_size, least = (device->is_virtual ? 0 : ring) + SPARE_FRAMES;

	if (set->zero_copy_end)
		least = 2 * ring + SPARE_ZERO_COPY_FRAMES;
	/* An even number, so that small frames fill whole pages. */
	set->receive_frames = MAX(MIN(share / set->frame_size, MAX_RECEIVE_FRAMES), least) & ~1U;
	set->first_receive_frames = set->receive_frames;
	/* In Linux 7.3, generic XDP sees all of a veth's packets on its first queue. */
	if (set->is_generic && device->is_virtual)
		set->first_receive_frames =
			MIN(RECEIVE_BYTES_PER_WORKER * set->worker_count / set->frame_size,
			    MAX_RECEIVE_FRAMES);
	set->backlog_limit = (set->receive_frames - ring - DRIVER_SLACK) /
			     (set->multi_buffer ? howmany(device->mtu, SMALLEST_BUFFER) + 1 : 1);
}

/* Returns whether any queue has two workers that send on it. */
static bool plan_sending(struct queue_set *set)
{
	unsigned end = set->zero_copy_end ?: set->end;
	bool is_shared = false;

	for (unsigned worker = 0; worker < set->worker_count; worker++) {
		unsigned queue = set->first;

		while (queue < end && queue_set_home(set, queue) != worker)
			queue++;
		is_shared = is_shared || queue == end;
		set->sending_queues[worker] =
			queue < end ? queue : set->first + worker % (end - set->first);
	}
	return is_shared;
}

/* A packet needs a descriptor for its headers, one into the pool, and enough to copy the rest. */
bool queue_set_can_send_from_pools(const struct xdp_device *device)
{
	return device->features.zero_copy &&
	       device->features.zero_copy_frames >= howmany(device->mtu, XDP_LARGE_FRAME) + 3;
}

/* Metadata needs room before each descriptor's data, which a buffer's pages do not have. */
static void plan_payload(struct queue_set *set, const struct xdp_device *device, bool is_shared)
{
	bool nic_reads_frames = set->zero_copy_end && set->transmit == XDP_TRANSMIT_RING;
	bool sends_from_pools = nic_reads_frames && set->may_map_pools && !is_shared &&
				queue_set_can_send_from_pools(device);

	set->packet_descriptors =
		sends_from_pools ? MIN(device->features.zero_copy_frames, MAX_PACKET_DESCRIPTORS)
				 : 0;
	set->offloads_checksums = nic_reads_frames && !sends_from_pools &&
				  set->may_offload_checksums && device->features.makes_checksums;
}

void queue_set_plan(struct queue_set *set, const struct xdp_device *device,
		    enum xdp_transmit transmit, bool kernel_has_multi_buffer)
{
	set->end = MIN(device->queue_count, XDP_MAX_QUEUES);
	set->zero_copy_end = MIN(set->zero_copy_end, set->end);
	/* A driver rounds a frame's room down: igb makes 1,024 bytes of a small one. */
	set->frame_size =
		set->zero_copy_end ? XDP_LARGE_FRAME : queue_set_copy_frame_size(device->mtu);
	set->multi_buffer = set->zero_copy_end ? xdp_zero_copy_needs_multi_buffer(device)
					       : kernel_has_multi_buffer;
	plan_frames(set, device);

	bool is_shared = plan_sending(set);
	/* The kernel alternates between a queue's sockets, even in the middle of a packet. */
	bool would_interleave = is_shared && set->multi_buffer;
	bool prefers_ring = set->zero_copy_end && !would_interleave &&
			    !xdp_zero_copy_ring_is_unreliable(device);

	set->transmit = transmit;
	if (transmit == XDP_TRANSMIT_AUTO)
		set->transmit = prefers_ring ? XDP_TRANSMIT_RING : XDP_TRANSMIT_SUPER_FRAMES;
	plan_payload(set, device, is_shared);
}

static bool sends_on(const struct queue_set *set, unsigned worker, unsigned queue)
{
	return set->transmit == XDP_TRANSMIT_RING && set->sending_queues[worker] == queue;
}

static unsigned count_senders(const struct queue_set *set, unsigned queue)
{
	unsigned count = 0;

	for (unsigned worker = 0; worker < set->worker_count; worker++)
		count += sends_on(set, worker, queue);
	return count;
}

static size_t frames_size(const struct queue_set *set, unsigned queue)
{
	return (size_t)(receive_frames_of(set, queue) +
			count_senders(set, queue) * XSK_TRANSMIT_FRAMES) *
	       set->frame_size;
}

/* A UMEM is one range of addresses, so a pool is mapped a second time, after its queue's frames. */
static size_t umem_size(const struct queue_set *set, unsigned queue)
{
	if (!set->packet_descriptors)
		return frames_size(set, queue);
	return align_up(frames_size(set, queue), REGION_ALIGNMENT) +
	       count_senders(set, queue) * WORKER_POOL_SIZE;
}

size_t queue_set_memory_size(const struct queue_set *set)
{
	size_t size = 0;

	for (unsigned id = set->first; id < set->end; id++)
		size += umem_size(set, id);
	return size;
}

static int add_socket(struct queue_set *set, struct xsk_queue *queue, unsigned worker)
{
	struct queue_socket *socket = &set->sockets[set->socket_count];
	bool sends = sends_on(set, worker, queue->id);
	int result = xsk_queue_add_socket(queue, socket, sends);

	if (result < 0)
		return result;
	socket->worker = worker;
	set->socket_count++;
	if (sends)
		set->sending_sockets[worker] = socket;
	return 0;
}

static int bind_home_socket(struct queue_set *set, struct xsk_queue *queue)
{
	uint64_t deadline = clock_now() + REBIND_TIMEOUT;

	for (;;) {
		int result = xsk_queue_open(queue);

		if (result == 0)
			result = add_socket(set, queue, queue->state->home);
		if (result != -EBUSY || queue->inherited_fds || clock_now() >= deadline)
			return result;
		xsk_queue_close(queue);
		usleep(REBIND_PAUSE_US);
	}
}

static int bind_queue(struct queue_set *set, struct xsk_queue *queue)
{
	int result = bind_home_socket(set, queue);

	for (unsigned worker = 0; result == 0 && worker < set->worker_count; worker++)
		if (worker != queue->state->home && sends_on(set, worker, queue->id))
			result = add_socket(set, queue, worker);
	return result;
}

/* Each queue has its frames for receiving, and then those of each worker that sends on it. */
static int map_frames(struct queue_set *set)
{
	struct region_part parts[XDP_MAX_QUEUES + MAX_WORKERS];
	size_t frame_size = set->frame_size;
	unsigned count = 0;
	struct error error;

	for (unsigned id = set->first; id < set->end; id++) {
		parts[count++] = (struct region_part){receive_frames_of(set, id) * frame_size,
						      set->cores[queue_set_home(set, id)]};
		for (unsigned worker = 0; worker < set->worker_count; worker++)
			if (sends_on(set, worker, id))
				parts[count++] = (struct region_part){
					XSK_TRANSMIT_FRAMES * frame_size, set->cores[worker]};
		parts[count - 1].size += umem_size(set, id) - frames_size(set, id);
	}
	/* Pools are mapped over part of it, and a successor has other pools. */
	return (set->packet_descriptors ? region_map : region_map_shareable)(
		&set->region, queue_set_memory_size(set), parts, count, &error);
}

/* No queue is shared, so its sender is its home worker. */
static int map_pool(const struct queue_set *set, struct xsk_queue *queue,
		    const struct region *pools)
{
	if (!set->packet_descriptors || !queue->transmit_frames)
		return 0;
	queue->pool_offset = umem_size(set, queue->id) - WORKER_POOL_SIZE;
	return region_map_again(pools, queue_set_home(set, queue->id) * WORKER_POOL_SIZE,
				WORKER_POOL_SIZE, queue->frames + queue->pool_offset);
}

/* The set has its frames. */
static int open_queues(struct queue_set *set, const struct xdp_device *device,
		       const struct region *pools, struct xdp_queue_state *states,
		       int *inherited_fds, unsigned *failed_queue)
{
	int result = 0;
	uint8_t *frames = set->region.base;

	set->queues = cache_lines_alloc_zeroed(set->end * sizeof(*set->queues));
	set->sockets =
		cache_lines_alloc_zeroed((set->end + set->worker_count) * sizeof(*set->sockets));
	if (!set->queues || !set->sockets)
		result = -ENOMEM;
	for (unsigned id = set->first; result == 0 && id < set->end; id++) {
		struct xsk_queue *queue = &set->queues[id];

		*queue = (struct xsk_queue){
			.interface_name = device->name,
			.ifindex = device->ifindex,
			.id = id,
			.zero_copy = id < set->zero_copy_end,
			.multi_buffer = set->multi_buffer,
			.is_virtual = device->is_virtual,
			.frames = frames,
			.frame_size = set->frame_size,
			.receive_frames = receive_frames_of(set, id),
			.transmit_frames = count_senders(set, id) * XSK_TRANSMIT_FRAMES,
			.metadata_size = set->offloads_checksums ? METADATA_SIZE : 0,
			.state = &states[id],
			.inherited_fds = inherited_fds ? inherited_fds + set->socket_count : NULL,
		};
		frames += umem_size(set, id);
		states[id] = (struct xdp_queue_state){
			.home = queue_set_home(set, id),
			.backlog_limit = queue->zero_copy ? set->backlog_limit : 0,
		};
		*failed_queue = id;
		result = map_pool(set, queue, pools) ?: bind_queue(set, queue);
		if (result == 0 && inherited_fds)
			result = xsk_queue_recover_frames(queue);
	}
	return result;
}

int queue_set_open(struct queue_set *set, const struct xdp_device *device,
		   const struct region *pools, struct xdp_queue_state *states,
		   unsigned *failed_queue)
{
	*failed_queue = set->first;

	int result = map_frames(set) ?: open_queues(set, device, pools, states, NULL, failed_queue);

	if (result < 0)
		queue_set_close(set);
	return result;
}

/* Upgrades. */

/* Raise it when the same plan leads to other rings, sockets or places of frames. */
#define LAYOUT_VERSION 1
#define LAYOUT_SIZE 512

/* Two sets with the same text can use each other's sockets. */
static const char *describe_layout(const struct queue_set *set, char text[LAYOUT_SIZE])
{
	size_t used =
		snprintf(text, LAYOUT_SIZE,
			 "%d: queues %u-%u, %u zero-copy; frames of %u: %u, %u, %u; %d%d%d; on",
			 LAYOUT_VERSION, set->first, set->end, set->zero_copy_end, set->frame_size,
			 set->first_receive_frames, set->receive_frames,
			 set->transmit == XDP_TRANSMIT_RING ? XSK_TRANSMIT_FRAMES : 0,
			 set->multi_buffer, set->offloads_checksums, !!set->packet_descriptors);

	for (unsigned i = 0; i < set->worker_count && used < LAYOUT_SIZE; i++)
		used += snprintf(text + used, LAYOUT_SIZE - used, " %u", set->sending_queues[i]);
	return text;
}

void queue_set_save(const struct queue_set *set, struct parcel *parcel)
{
	char layout[LAYOUT_SIZE];

	parcel_put_text(parcel, "layout", describe_layout(set, layout));
	parcel_put_fd(parcel, "frames", set->region.is_shareable ? set->region.fd : -1);
	/* Those that a successor cannot use go too, so that it knows when they close. */
	for (unsigned i = 0; i < set->socket_count; i++) {
		parcel_begin(parcel, "socket");
		parcel_put_fd(parcel, "fd", set->sockets[i].watch.fd);
		parcel_end(parcel);
	}
}

static void close_if_open(int fd)
{
	if (fd >= 0)
		close(fd);
}

void queue_set_discard(struct parcel_node *saved)
{
	close_if_open(parcel_take_fd(saved, "frames"));
	parcel_for_each(socket, saved, "socket")
		close_if_open(parcel_take_fd(&socket, "fd"));
}

int queue_set_adopt(struct queue_set *set, const struct xdp_device *device,
		    struct xdp_queue_state *states, struct parcel_node *saved)
{
	char layout[LAYOUT_SIZE];
	int fds[MAX_SOCKETS + 1], result = -ENOTSUP;
	unsigned count = 0, failed_queue;

	memset(fds, -1, sizeof(fds));
	parcel_for_each(socket, saved, "socket")
		if (count < MAX_SOCKETS)
			fds[count++] = parcel_take_fd(&socket, "fd");
	if (!set->packet_descriptors &&
	    strcmp(parcel_get_text(saved, "layout") ?: "", describe_layout(set, layout)) == 0)
		result = region_adopt(&set->region, parcel_take_fd(saved, "frames"),
				      queue_set_memory_size(set))
				 ?: open_queues(set, device, NULL, states, fds, &failed_queue);
	if (result < 0)
		queue_set_close(set);
	while (count)
		close_if_open(fds[--count]);
	queue_set_discard(saved);
	return result;
}

static void *close_queue(void *queue)
{
	xsk_queue_close(queue);
	return NULL;
}

/* Closing a socket waits milliseconds for the kernel, so wait for all queues at once. */
static void close_queues(struct queue_set *set)
{
	pthread_t threads[XDP_MAX_QUEUES];
	unsigned started = 0;

	for (unsigned id = set->first; id < set->end; id++) {
		struct xsk_queue *queue = &set->queues[id];

		if (queue->is_open &&
		    pthread_create(&threads[started], NULL, close_queue, queue) == 0)
			started++;
		else
			close_queue(queue);
	}
	while (started)
		pthread_join(threads[--started], NULL);
}

void queue_set_close(struct queue_set *set)
{
	if (set->queues)
		close_queues(set);
	free(set->queues);
	free(set->sockets);
	region_unmap(&set->region);
	set->queues = NULL;
	set->sockets = NULL;
	set->socket_count = 0;
	set->region = (struct region){0};
}
