/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/attachment.h"

#include "daemon/net/xdp/drivers.h"
#include "daemon/net/xdp/transmit.h"
#include "daemon/nic/topology.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Attaching and binding. */

static int attach(struct xdp_attachment *attachment, enum xdp_mode mode)
{
	struct xdp_device *device = &attachment->device, attached;
	struct error error;
	int fd = xdp_program_attach(&attachment->shared->program, device->ifindex, mode);

	if (fd < 0)
		return fd;
	attachment->link_fd = fd;
	attachment->mode = mode;
	/* virtio-net adds queues when a program is attached. */
	if (xdp_device_probe(&attached, device->name, &error) == 0)
		device->queue_count = attached.queue_count;
	return 0;
}

static void detach(struct xdp_attachment *attachment)
{
	if (attachment->mode != XDP_MODE_OFF)
		close(attachment->link_fd);
	attachment->mode = XDP_MODE_OFF;
}

static void plan_queues(struct xdp_attachment *attachment)
{
	const struct xdp_shared *shared = attachment->shared;

	attachment->queues.is_generic = attachment->mode == XDP_MODE_GENERIC;
	queue_set_plan(&attachment->queues, &attachment->device, shared->options.transmit,
		       shared->program.multi_buffer);
}

static int plan_and_open_queues(struct xdp_attachment *attachment, unsigned *failed_queue)
{
	const struct xdp_shared *shared = attachment->shared;

	plan_queues(attachment);
	return queue_set_open(&attachment->queues, &attachment->device, shared->pools,
			      xdp_program_queue_states(&shared->program, attachment->index),
			      failed_queue);
}

/* Binds in copy mode if `zero_copy_count` is 0. */
static int bind_queues(struct xdp_attachment *attachment, unsigned zero_copy_count,
		       unsigned *failed_queue)
{
	struct queue_set *queues = &attachment->queues;

	queues->zero_copy_end = zero_copy_count;
	queues->may_map_pools = attachment->shared->pools->is_shareable;
	queues->may_offload_checksums = true;

	int result = plan_and_open_queues(attachment, failed_queue);
	const char *extra = queues->packet_descriptors	 ? "send from the buffer pools"
			    : queues->offloads_checksums ? "make checksums"
							 : NULL;

	if (result == 0 || result == -EBUSY || !extra)
		return result;
	/* A pool may be too much to lock or to map for DMA, and Linux 6.8 to 6.10 lack a flag. */
	queues->may_map_pools = queues->may_offload_checksums = false;

	int plain_result = plan_and_open_queues(attachment, failed_queue);

	if (plain_result == 0)
		log_warning("%s: read data is copied and summed: cannot have the NIC %s: %s",
			    attachment->name, extra, strerror(-result));
	return plain_result;
}

static int explain_bind_failure(const struct xdp_attachment *attachment, unsigned queue, int result,
				struct error *error)
{
	const char *advice = "omit --iface to use sockets";

	if (result == -EBUSY)
		advice = "another program has an AF_XDP socket there; stop it or omit --iface";
	else if (result == -EPERM)
		advice = "run as root or with CAP_NET_RAW, or omit --iface";
	else if (result == -ENOBUFS || result == -ENOMEM)
		advice = "raise the locked-memory limit (ulimit -l) or grant CAP_IPC_LOCK";
	else if (result == -EMFILE)
		advice = "raise the open-file limit (ulimit -n), or use fewer queues or --cores";
	return error_set(error, result, "%s: cannot bind AF_XDP to queue %u: %s; %s",
			 attachment->name, queue, strerror(-result), advice);
}

/* Choosing the mode. Each step that falls short says why in `shortfall`. */

static bool may_ask_for_zero_copy(struct xdp_attachment *attachment)
{
	if (attachment->shared->options.zero_copy == XDP_ZERO_COPY_OFF)
		xdp_shortfall_set(&attachment->shortfall, "--xdp-zero-copy is off");
	else if (attachment->limit != XDP_LIMIT_NONE)
		attachment->shortfall = attachment->limit_reason;
	else
		return !xdp_find_zero_copy_hazard(&attachment->device, &attachment->shortfall);
	return false;
}

static void try_zero_copy(struct xdp_attachment *attachment, unsigned count)
{
	unsigned failed_queue;
	int result = bind_queues(attachment, count, &failed_queue);

	if (result == 0)
		return;
	xdp_explain_zero_copy_refusal(&attachment->device, result, &attachment->shortfall);
	/* A driver may grant it on its first queues and run out of resources on a later one. */
	if (failed_queue > attachment->queues.first)
		xdp_shortfall_set(&attachment->shortfall,
				  "the driver refused zero-copy on queue %u (%s)", failed_queue,
				  strerror(-result));
}

/* Leaves the queues bound only if they got zero-copy. */
static void try_native(struct xdp_attachment *attachment)
{
	const struct xdp_device *device = &attachment->device;

	if (xdp_find_native_hazard(device, &attachment->shortfall))
		return;

	unsigned count = xdp_zero_copy_queue_count(device), queues_before = device->queue_count;
	bool asks = may_ask_for_zero_copy(attachment);
	bool binds_first = asks && !xdp_driver_attaches_first(device);

	if (binds_first)
		try_zero_copy(attachment, count);

	int result = attach(attachment, XDP_MODE_NATIVE);

	if (result < 0) {
		queue_set_close(&attachment->queues);
		xdp_explain_native_refusal(device, result, &attachment->shortfall);
	} else if (asks && (!binds_first || device->queue_count != queues_before)) {
		queue_set_close(&attachment->queues);
		try_zero_copy(attachment, count);
	}
}

static int try_generic(struct xdp_attachment *attachment, struct error *error)
{
	if (!attachment->shared->program.multi_buffer && attachment->device.is_virtual)
		return error_set(
			error, -EOPNOTSUPP,
			"%s: generic XDP on a virtual device gets 64 KiB packets, which need "
			"multi-buffer (Linux 6.6 or later); use --xdp-mode native or omit --iface",
			attachment->name);

	int result = attach(attachment, XDP_MODE_GENERIC);

	if (result < 0)
		return error_set(error, result,
				 "%s: cannot attach XDP: %s; omit --iface to use sockets",
				 attachment->name, strerror(-result));
	if (!*attachment->shortfall.reason)
		xdp_shortfall_set(&attachment->shortfall, "--xdp-mode is generic");
	return 0;
}

static int refuse(const struct xdp_attachment *attachment, const char *wanted, const char *option,
		  struct error *error)
{
	const struct xdp_shortfall *shortfall = &attachment->shortfall;
	bool has_command = *shortfall->command;

	return error_set(error, -EOPNOTSUPP, "%s: cannot %s: %s; %s%s%somit %s", attachment->name,
			 wanted, shortfall->reason, has_command ? "run `" : "", shortfall->command,
			 has_command ? "`, or " : "", option);
}

/* For a device without zero-copy: fails if the options require more than it got. */
static int enforce_options(const struct xdp_attachment *attachment, struct error *error)
{
	const struct fast_path_options *options = &attachment->shared->options;

	if (options->mode == XDP_MODE_NATIVE && attachment->mode != XDP_MODE_NATIVE)
		return refuse(attachment, "attach native XDP", "--xdp-mode", error);
	if (options->zero_copy == XDP_ZERO_COPY_ON)
		return refuse(attachment, "use zero-copy", "--xdp-zero-copy", error);
	return 0;
}

static int attach_and_bind(struct xdp_attachment *attachment, struct error *error)
{
	const struct fast_path_options *options = &attachment->shared->options;
	unsigned failed_queue;

	if (options->mode == XDP_MODE_AUTO &&
	    xdp_prefers_generic(&attachment->device, attachment->shared->program.multi_buffer))
		xdp_explain_zero_copy_refusal(&attachment->device, -EOPNOTSUPP,
					      &attachment->shortfall);
	else if (options->mode != XDP_MODE_GENERIC)
		try_native(attachment);
	if (attachment->queues.queues)
		return 0;
	if (enforce_options(attachment, error) < 0)
		return error->code;

	bool may_be_generic = options->mode == XDP_MODE_GENERIC ||
			      xdp_may_fall_back_to_generic(&attachment->device);

	if (attachment->mode == XDP_MODE_OFF && may_be_generic &&
	    try_generic(attachment, error) < 0)
		return error->code;
	if (attachment->mode == XDP_MODE_OFF)
		return 0;

	int result = bind_queues(attachment, 0, &failed_queue);

	return result < 0 ? explain_bind_failure(attachment, failed_queue, result, error) : 0;
}

/* Checking and tuning the device, and putting it in service. */

static int check_usable(const struct xdp_attachment *attachment, struct error *error)
{
	const struct xdp_device *device = &attachment->device;
	const char *name = attachment->name;

	if (device->has_program)
		return error_set(
			error, -EBUSY,
			"%s: cannot attach XDP: another XDP program is attached (`ip link show "
			"%s` names it); stop or detach it, or omit --iface",
			name, name);
	if (!attachment->shared->program.multi_buffer &&
	    device->mtu > xdp_frame_mtu(XDP_LARGE_FRAME))
		return error_set(
			error, -EOPNOTSUPP,
			"%s: cannot attach XDP: MTU %u needs multi-buffer (Linux 6.6 or later); "
			"lower the MTU or omit --iface",
			name, device->mtu);
	return 0;
}

/* Without `tune` this still undoes the tuning of a daemon that was killed. */
static void begin_tuning(struct xdp_attachment *attachment, bool tune)
{
	const struct xdp_shared *shared = attachment->shared;

	tuning_begin(&attachment->tuning, NIC_SYSTEM_ROOT, attachment->name,
		     tune ? shared->cores : NULL, shared->worker_count, stdout);
	attachment->is_tuning_begun = true;
	/* mlx5 takes rules even if it has no switch for them. */
	attachment->ntuple = ntuple_open(attachment->name, tune);
}

/* With a queue to spare and rules that work, each worker gets a queue that only its flows reach. */
static void dedicate_queues(struct xdp_attachment *attachment)
{
	struct queue_set *queues = &attachment->queues;
	unsigned count = attachment->device.queue_count;

	if (!attachment->ntuple || count <= queues->near_count ||
	    count > MIN(xdp_zero_copy_queue_count(&attachment->device), XDP_MAX_QUEUES))
		return;

	int result = ntuple_probe(attachment->ntuple, count - 1);

	if (result < 0)
		printf("%s: left RSS alone: the driver refused an ntuple rule for TCP: %s\n",
		       attachment->name, strerror(-result));
	else if (tuning_confine_rss(&attachment->tuning, count - queues->near_count))
		queues->first = count - queues->near_count;
}

static void start_busy_polling(struct xdp_attachment *attachment)
{
	const struct queue_set *queues = &attachment->queues;
	int result = 0;

	for (unsigned id = queues->first; result == 0 && id < queues->end; id++)
		result =
			queue_socket_start_busy_polling(xsk_queue_home_socket(&queues->queues[id]));
	attachment->busy_poll = result == 0;
	if (result < 0)
		log_warning("%s: its queues are left to interrupts: cannot busy-poll: %s",
			    attachment->name, strerror(-result));
}

static int put_in_service(struct xdp_attachment *attachment, struct error *error)
{
	const struct xdp_shared *shared = attachment->shared;
	const struct queue_set *queues = &attachment->queues;

	for (unsigned i = 0; i < queues->socket_count; i++) {
		const struct queue_socket *socket = &queues->sockets[i];
		int result = xdp_program_add_socket(&shared->program, attachment->index, socket);

		if (result < 0)
			return explain_bind_failure(attachment, socket->queue->id, result, error);
	}
	for (unsigned i = 0; i < shared->worker_count; i++) {
		struct worker *worker = &shared->workers[i];

		attachment->transmitters[i] =
			queues->transmit == XDP_TRANSMIT_RING
				? ring_transmitter_open(queues, worker)
				: super_frame_transmitter_open(attachment->device.ifindex, worker);
		if (!attachment->transmitters[i])
			return error_set(
				error, -errno,
				"%s: cannot set up a worker's sockets: %m; run as root or with "
				"CAP_NET_RAW and CAP_NET_ADMIN, or omit --iface",
				attachment->name);
	}
	if (attachment->tuning.busy_poll)
		start_busy_polling(attachment);
	tuning_pin_interrupts(&attachment->tuning, queues->first);
	xdp_program_set_ifindex(&shared->program, attachment->index, attachment->device.ifindex);
	return 0;
}

static void choose_workers(struct xdp_attachment *attachment)
{
	const struct xdp_shared *shared = attachment->shared;
	struct queue_set *queues = &attachment->queues;

	*queues = (struct queue_set){.cores = shared->cores, .worker_count = shared->worker_count};
	queues->near_count =
		topology_near_workers(topology_interface_node(attachment->name), shared->cores,
				      shared->worker_count, queues->near_workers);
}

static int open_probed(struct xdp_attachment *attachment, struct error *error)
{
	const struct xdp_shared *shared = attachment->shared;
	const struct xdp_device *device = &attachment->device;

	if (xdp_find_device_obstacle(device, &attachment->shortfall)) {
		begin_tuning(attachment, false);
		if (!device->is_ethernet)
			return refuse(attachment, "use XDP", "--iface", error);
		return device->is_up ? enforce_options(attachment, error) : 0;
	}
	if (attachment->limit == XDP_LIMIT_OFF) {
		attachment->shortfall = attachment->limit_reason;
		return 0;
	}
	if (check_usable(attachment, error) < 0)
		return error->code;
	choose_workers(attachment);
	begin_tuning(attachment, shared->options.tune);
	if (shared->options.tune)
		dedicate_queues(attachment);
	if (attach_and_bind(attachment, error) < 0)
		return error->code;
	return attachment->mode == XDP_MODE_OFF ? 0 : put_in_service(attachment, error);
}

int xdp_attachment_open(struct xdp_attachment *attachment, struct error *error)
{
	unsigned last_ifindex = attachment->device.ifindex;
	int result = xdp_device_probe(&attachment->device, attachment->name, error);

	attachment->mode = XDP_MODE_OFF;
	attachment->shortfall = (struct xdp_shortfall){0};
	if (attachment->device.ifindex != last_ifindex)
		attachment->limit = XDP_LIMIT_NONE;
	if (result == 0)
		result = open_probed(attachment, error);
	else if (result == -ENODEV)
		xdp_find_device_obstacle(&attachment->device, &attachment->shortfall);
	if (result < 0 && (result != -EOPNOTSUPP || !*attachment->shortfall.reason) &&
	    attachment->device.ifindex)
		xdp_shortfall_set(&attachment->shortfall, "%s",
				  error->text + strlen(attachment->name) + strlen(": "));
	if (result < 0 || attachment->mode == XDP_MODE_OFF) {
		struct xdp_device detached;

		xdp_attachment_close(attachment);
		if (xdp_device_probe(&detached, attachment->name, &(struct error){0}) == 0)
			attachment->device.queue_count = detached.queue_count;
	}
	return result;
}

/* Upgrades. */

#define MEMBER(type, name, member) PARCEL_##type(name, struct xdp_attachment, member)

static_assert(XDP_LIMIT_NONE == 0 && XDP_LIMIT_COPY_MODE == 1 && XDP_LIMIT_OFF == 2,
	      "parcels hold these values");

/* With the device as it was, so that the next probe notices any change since. */
static const struct parcel_member saved_members[] = {
	MEMBER(NUMBER, "ifindex", device.ifindex),
	MEMBER(NUMBER, "mtu", device.mtu),
	MEMBER(NUMBER, "queue_count", device.queue_count),
	MEMBER(NUMBER, "ring_size", device.ring_size),
	MEMBER(NUMBER, "is_up", device.is_up),
	MEMBER(TEXT, "master", device.master),
	MEMBER(NUMBER, "limit", limit),
	MEMBER(TEXT, "limit_reason", limit_reason.reason),
	MEMBER(TEXT, "shortfall", shortfall.reason),
	MEMBER(TEXT, "shortfall_command", shortfall.command),
	MEMBER(NUMBER, "first_queue", queues.first),
	MEMBER(NUMBER, "zero_copy_end", queues.zero_copy_end),
	MEMBER(NUMBER, "may_map_pools", queues.may_map_pools),
	MEMBER(NUMBER, "may_offload_checksums", queues.may_offload_checksums),
	{0},
};

void xdp_attachment_save(const struct xdp_attachment *attachment, struct parcel *parcel)
{
	parcel_put_members(parcel, saved_members, attachment);
	if (attachment->mode == XDP_MODE_OFF)
		return;
	parcel_put_text(parcel, "mode", attachment->mode == XDP_MODE_NATIVE ? "native" : "generic");
	parcel_put_fd(parcel, "link", attachment->link_fd);
	queue_set_save(&attachment->queues, parcel);
}

static int adopt_or_bind_queues(struct xdp_attachment *attachment, struct parcel_node *saved)
{
	struct queue_set *queues = &attachment->queues;
	unsigned failed_queue;

	plan_queues(attachment);

	int result = queue_set_adopt(
		queues, &attachment->device,
		xdp_program_queue_states(&attachment->shared->program, attachment->index), saved);

	if (result == 0)
		return 0;
	log_info("%s: binding its queues again: %s", attachment->name,
		 queues->packet_descriptors ? "they sent from the old daemon's buffers"
		 : result == -EBUSY	    ? "Linux before 6.4 cannot hand them over"
		 : result == -ENOTSUP	    ? "this release lays them out differently"
					    : strerror(-result));
	return bind_queues(attachment, queues->zero_copy_end, &failed_queue);
}

static int adopt_in_service(struct xdp_attachment *attachment, struct parcel_node *saved,
			    struct error *error)
{
	const struct xdp_shared *shared = attachment->shared;

	/* It finds all as it wants it, and the originals in the record. */
	begin_tuning(attachment, shared->options.tune);

	int result = adopt_or_bind_queues(attachment, saved);

	/* There is no link while the program is suspended. */
	if (result == 0 && attachment->link_fd >= 0)
		result = xdp_program_replace(&shared->program, attachment->link_fd);
	if (result < 0)
		return error_set(error, result, "%s: %s", attachment->name, strerror(-result));
	return put_in_service(attachment, error);
}

int xdp_attachment_adopt(struct xdp_attachment *attachment, struct parcel_node *saved,
			 struct error *error)
{
	const struct xdp_device *device = &attachment->device;
	const char *mode = parcel_get_text(saved, "mode");

	xdp_device_probe(&attachment->device, attachment->name, error);

	unsigned present_ifindex = device->ifindex;

	choose_workers(attachment);
	parcel_get_members(saved, saved_members, attachment);
	if (!mode)
		return xdp_attachment_open(attachment, error);
	attachment->mode = strcmp(mode, "native") == 0 ? XDP_MODE_NATIVE : XDP_MODE_GENERIC;
	attachment->link_fd = parcel_take_fd(saved, "link");
	if (present_ifindex != device->ifindex ||
	    attachment->queues.first >= MIN(device->queue_count, XDP_MAX_QUEUES))
		queue_set_discard(saved);
	else if (adopt_in_service(attachment, saved, error) == 0)
		return 0;
	else
		log_warning("%s; setting the interface up again", error->text);
	xdp_attachment_close(attachment);
	return xdp_attachment_open(attachment, error);
}

/*
 * The kernel takes our frames from the driver some time after the sockets have closed. A queue can
 * be bound again only then, so a bind in copy mode waits for it.
 */
static void leave_zero_copy(struct xdp_attachment *attachment)
{
	unsigned failed_queue;

	if (!attachment->queues.queues || !attachment->queues.zero_copy_end)
		return;
	queue_set_close(&attachment->queues);
	bind_queues(attachment, 0, &failed_queue);
}

void xdp_attachment_close(struct xdp_attachment *attachment)
{
	xdp_program_set_ifindex(&attachment->shared->program, attachment->index, 0);
	for (unsigned i = 0; i < attachment->shared->worker_count; i++) {
		if (attachment->transmitters[i])
			attachment->transmitters[i]->close(attachment->transmitters[i]);
		attachment->transmitters[i] = NULL;
	}
	ntuple_close(attachment->ntuple);
	attachment->ntuple = NULL;
	if (xdp_driver_attaches_first(&attachment->device))
		leave_zero_copy(attachment);
	detach(attachment);
	queue_set_close(&attachment->queues);
	if (attachment->is_tuning_begun)
		tuning_end(&attachment->tuning);
	attachment->is_tuning_begun = attachment->busy_poll = false;
}

/* MTUs of the same class lead to the same frame size and the same mode. */
static unsigned mtu_class(const struct xdp_device *device)
{
	struct xdp_shortfall unused;

	return queue_set_copy_frame_size(device->mtu) |
	       (device->mtu > xdp_frame_mtu(XDP_LARGE_FRAME)) |
	       xdp_zero_copy_needs_multi_buffer(device) << 1 |
	       xdp_find_native_obstacle(device, &unused) << 2;
}

bool xdp_attachment_is_outdated(const struct xdp_attachment *attachment,
				const struct xdp_device *now)
{
	const struct xdp_device *then = &attachment->device;
	struct xdp_device at_new_mtu = *then;
	const struct queue_set *queues = &attachment->queues;

	at_new_mtu.mtu = now->mtu;
	if (now->ifindex != then->ifindex || now->is_up != then->is_up ||
	    strcmp(now->master, then->master) != 0 || now->queue_count != then->queue_count ||
	    now->ring_size != then->ring_size || mtu_class(&at_new_mtu) != mtu_class(then))
		return true;
	if (attachment->mode != XDP_MODE_OFF)
		return queues->zero_copy_end && queues->multi_buffer && now->mtu != then->mtu;
	return now->mtu != then->mtu || now->has_program != then->has_program ||
	       now->coalesces != then->coalesces || now->features.native != then->features.native;
}

void xdp_attachment_describe(const struct xdp_attachment *attachment, struct xdp_report *report)
{
	const struct queue_set *queues = &attachment->queues;

	*report = (struct xdp_report){
		.mode = attachment->mode,
		.rx_queues = attachment->device.queue_count,
		.mtu = attachment->device.mtu,
		.shortfall = attachment->shortfall,
	};
	if (attachment->mode == XDP_MODE_OFF)
		return;
	report->transmit = queues->transmit;
	report->zero_copy = queues->zero_copy_end;
	report->multi_buffer = queues->multi_buffer;
	report->sends_from_buffers = queues->packet_descriptors;
	report->checksum_offload = queues->offloads_checksums;
	report->busy_poll = attachment->busy_poll;
	report->dedicated_queues = queues->first ? queues->end - queues->first : 0;
	report->sockets = queues->socket_count;
}
