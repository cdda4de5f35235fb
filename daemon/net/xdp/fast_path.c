/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/fast_path.h"

#include "daemon/net/xdp/compat.h"
#include "daemon/net/xdp/xsk_queue.h"
#include "daemon/nic/topology.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SMALL_FRAME 2048
#define LARGE_FRAME 4096
#define RECEIVE_BYTES_PER_WORKER (8 * MIB)
#define MIN_RECEIVE_FRAMES 512 /* a queue needs these even when there are far more than workers */
#define MAX_RECEIVE_FRAMES 8192
#define REBIND_PATIENCE (2 * SECOND) /* a queue stays busy for a moment after its last owner */
#define REBIND_PAUSE_US 5000
#define CLOSING_THREADS 64

static uint32_t receive_frames(const struct fast_path *fast_path,
			       const struct xdp_interface *interface)
{
	size_t share =
		RECEIVE_BYTES_PER_WORKER * fast_path->worker_count / fast_path->interface_count;
	size_t frames = share / interface->queue_count / interface->frame_size;

	/* A zero-copy driver first fills the NIC's own ring from them. Pairs make pages. */
	return MAX(MIN(frames, MAX_RECEIVE_FRAMES), interface->nic_ring_size + MIN_RECEIVE_FRAMES) &
	       ~1U;
}

/* Worker W sends on queue W modulo the number of queues. */
static uint32_t transmit_frames(const struct fast_path *fast_path,
				const struct xdp_interface *interface, unsigned queue)
{
	if (queue >= fast_path->worker_count)
		return 0;
	return XSK_TRANSMIT_FRAMES *
	       howmany(fast_path->worker_count - queue, interface->queue_count);
}

static size_t queue_memory_size(const struct fast_path *fast_path,
				const struct xdp_interface *interface, unsigned queue)
{
	return (size_t)interface->frame_size * (receive_frames(fast_path, interface) +
						transmit_frames(fast_path, interface, queue));
}

size_t fast_path_memory_size(const struct fast_path *fast_path)
{
	size_t size = 0;

	for (unsigned i = 0; i < fast_path->interface_count; i++)
		for (unsigned queue = 0; queue < fast_path->interfaces[i].queue_count; queue++)
			size += queue_memory_size(fast_path, &fast_path->interfaces[i], queue);
	return size;
}

const struct xdp_interface *fast_path_find(const struct fast_path *fast_path, unsigned ifindex)
{
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		if (fast_path->interfaces[i].ifindex == ifindex)
			return &fast_path->interfaces[i];
	return NULL;
}

int fast_path_probe(struct fast_path *fast_path, const char *const *names, unsigned count,
		    const unsigned *cores, unsigned worker_count, struct error *error)
{
	*fast_path = (struct fast_path){.worker_count = worker_count};
	for (unsigned i = 0; i < count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (xdp_interface_probe(interface, names[i], error) < 0)
			return error->code;
		if (fast_path_find(fast_path, interface->ifindex))
			return error_set(error, -EINVAL, "%s: named twice; give each --iface once",
					 names[i]);
		interface->frame_size =
			interface->mtu <= xdp_frame_mtu(SMALL_FRAME) ? SMALL_FRAME : LARGE_FRAME;
		interface->near_count =
			topology_near_workers(topology_interface_node(interface->name), cores,
					      worker_count, interface->near_workers);
		fast_path->interface_count++;
	}
	return 0;
}

static bool needs_multi_buffer(const struct xdp_interface *interface)
{
	return interface->mtu > xdp_frame_mtu(interface->frame_size);
}

static int bind_queue(struct xsk_queue *queue, unsigned worker_count)
{
	const struct xdp_interface *interface = queue->interface;
	uint16_t flags = (interface->zero_copy ? XDP_ZEROCOPY : XDP_COPY) |
			 (interface->multi_buffer ? XDP_USE_SG : 0);
	uint64_t deadline = clock_now() + REBIND_PATIENCE;
	int result;

	while ((result = xsk_queue_open(queue, worker_count, flags)) == -EBUSY &&
	       clock_now() < deadline)
		usleep(REBIND_PAUSE_US);
	return result;
}

/* Binds all queues or none. */
static int bind_queues(struct xdp_interface *interface, unsigned worker_count,
		       unsigned *failed_queue)
{
	for (unsigned id = 0; id < interface->queue_count; id++) {
		int result = bind_queue(&interface->queues[id], worker_count);

		if (result < 0) {
			*failed_queue = id;
			while (id)
				xsk_queue_close(&interface->queues[--id]);
			return result;
		}
	}
	return 0;
}

/*
 * The mode is forced, never left to the kernel, which would fall back to copying in silence. A
 * driver may grant zero-copy on its first queues and run out of resources on a later one.
 */
static int bind_in_best_mode(const struct fast_path *fast_path, struct xdp_interface *interface,
			     unsigned *failed_queue)
{
	int refusal = -EOPNOTSUPP;

	if (interface->mode == XDP_MODE_NATIVE) {
		interface->zero_copy = true;
		interface->multi_buffer = needs_multi_buffer(interface);
		refusal = bind_queues(interface, fast_path->worker_count, failed_queue);
		if (refusal == 0)
			return 0;
	}
	interface->zero_copy = false;
	interface->multi_buffer = fast_path->program.multi_buffer;

	int result = bind_queues(interface, fast_path->worker_count, failed_queue);

	if (result == 0 && (refusal != -EOPNOTSUPP || *failed_queue > 0))
		log_warning("%s: the driver refused zero-copy on queue %u (%s); using copy mode, "
			    "which is slower",
			    interface->name, *failed_queue, strerror(-refusal));
	return result;
}

static int explain_bind_failure(const struct xdp_interface *interface, unsigned queue, int result,
				struct error *error)
{
	const char *way_out = "omit --iface to use sockets";

	if (result == -EBUSY)
		way_out = "another program has an AF_XDP socket there; stop it or omit --iface";
	else if (result == -EPERM)
		way_out = "run as root or with CAP_NET_RAW, or omit --iface";
	else if (result == -ENOBUFS || result == -ENOMEM)
		way_out = "raise the locked-memory limit (ulimit -l) or grant CAP_IPC_LOCK";
	else if (result == -EMFILE)
		way_out = "raise the open-file limit (ulimit -n), or use fewer queues or --cores";
	return error_set(error, result, "%s: cannot bind AF_XDP to queue %u: %s; %s",
			 interface->name, queue, strerror(-result), way_out);
}

static int open_queues(struct fast_path *fast_path, unsigned index, uint8_t **memory,
		       struct error *error)
{
	struct xdp_interface *interface = &fast_path->interfaces[index];
	size_t size = interface->queue_count * sizeof(*interface->queues);

	interface->queues = aligned_alloc(CACHE_LINE, size);
	if (!interface->queues)
		return error_set(error, -ENOMEM, "%s: out of memory", interface->name);
	memset(interface->queues, 0, size);
	for (unsigned id = 0; id < interface->queue_count; id++) {
		struct xsk_queue *queue = &interface->queues[id];

		queue->interface = interface;
		queue->id = id;
		queue->frames = *memory;
		queue->receive_frames = receive_frames(fast_path, interface);
		queue->transmit_frames = transmit_frames(fast_path, interface, id);
		*memory += queue_memory_size(fast_path, interface, id);
	}

	unsigned failed_queue = 0;
	int result = bind_in_best_mode(fast_path, interface, &failed_queue);

	if (result < 0)
		return explain_bind_failure(interface, failed_queue, result, error);
	for (unsigned id = 0; id < interface->queue_count; id++) {
		for (unsigned worker = 0; result == 0 && worker < fast_path->worker_count; worker++)
			result = xdp_program_add_socket(
				&fast_path->program, index, id, worker,
				xsk_socket__fd(interface->queues[id].sockets[worker].socket));
		if (result < 0)
			return explain_bind_failure(interface, id, result, error);
	}
	return 0;
}

static enum xdp_transmit best_transmit(const struct fast_path *fast_path,
				       const struct xdp_interface *interface)
{
	/* The kernel takes frames from a queue's sockets in turn, even in the middle of a packet.
	 */
	bool would_interleave =
		interface->multi_buffer && fast_path->worker_count > interface->queue_count;

	return interface->zero_copy && !would_interleave ? XDP_TRANSMIT_RING
							 : XDP_TRANSMIT_SUPER_FRAMES;
}

static int attach(const struct fast_path *fast_path, struct xdp_interface *interface,
		  enum xdp_mode mode, struct error *error)
{
	bool has_multi_buffer = fast_path->program.multi_buffer;

	if (!has_multi_buffer && needs_multi_buffer(interface))
		return error_set(
			error, -EOPNOTSUPP,
			"%s: cannot attach XDP: MTU %u needs multi-buffer (Linux 6.6 or later); "
			"lower the MTU or omit --iface",
			interface->name, interface->mtu);
	if (xdp_program_attach(&fast_path->program, interface, mode, error) < 0)
		return error->code;
	if (!has_multi_buffer && interface->is_virtual && interface->mode == XDP_MODE_GENERIC)
		return error_set(
			error, -EOPNOTSUPP,
			"%s: generic XDP on a virtual device gets 64 KiB packets, which need "
			"multi-buffer (Linux 6.6 or later); use --xdp-mode native or omit --iface",
			interface->name);
	return 0;
}

int fast_path_open(struct fast_path *fast_path, uint8_t *memory, enum xdp_mode mode,
		   enum xdp_transmit transmit, struct error *error)
{
	if (xdp_program_load(&fast_path->program, fast_path->interfaces, fast_path->interface_count,
			     fast_path->worker_count, error) < 0)
		return error->code;
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (attach(fast_path, interface, mode, error) < 0 ||
		    open_queues(fast_path, i, &memory, error) < 0)
			return error->code;
		interface->transmit = transmit == XDP_TRANSMIT_AUTO
					      ? best_transmit(fast_path, interface)
					      : transmit;
	}
	pinned_maps_create(&fast_path->pinned, xdp_program_object(&fast_path->program),
			   fast_path->interfaces[0].name);
	return 0;
}

static void *close_queue(void *queue)
{
	xsk_queue_close(queue);
	return NULL;
}

/* Closing a socket waits milliseconds for the kernel, and there may be thousands: wait for many at
 * once. */
static void close_queues(struct xdp_interface *interface)
{
	pthread_t threads[CLOSING_THREADS];

	for (unsigned id = 0; id < interface->queue_count;) {
		unsigned started = 0;

		for (; id < interface->queue_count && started < CLOSING_THREADS; id++) {
			if (pthread_create(&threads[started], NULL, close_queue,
					   &interface->queues[id]) == 0)
				started++;
			else
				close_queue(&interface->queues[id]);
		}
		while (started)
			pthread_join(threads[--started], NULL);
	}
}

void fast_path_close(struct fast_path *fast_path)
{
	pinned_maps_remove(&fast_path->pinned);
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (interface->link_fd >= 0)
			close(interface->link_fd);
		if (interface->queues)
			close_queues(interface);
		free(interface->queues);
	}
	xdp_program_unload(&fast_path->program);
}
