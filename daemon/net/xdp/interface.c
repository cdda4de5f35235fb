/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/interface.h"

#include "daemon/net/xdp/drivers.h"
#include "daemon/net/xdp/transmit.h"
#include "daemon/nic/topology.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Attaching and binding. */

static int attach(struct xdp_interface *interface, enum xdp_mode mode)
{
	struct xdp_device *device = &interface->device, attached;
	struct error error;
	int fd = xdp_program_attach(&interface->setting->program, device->ifindex, mode);

	if (fd < 0)
		return fd;
	interface->link_fd = fd;
	interface->mode = mode;
	/* virtio-net adds queues. */
	if (xdp_device_probe(&attached, device->name, &error) == 0)
		device->queue_count = attached.queue_count;
	return 0;
}

static void detach(struct xdp_interface *interface)
{
	if (interface->mode != XDP_MODE_OFF)
		close(interface->link_fd);
	interface->mode = XDP_MODE_OFF;
}

/* With `zero_copy_count` 0, in copy mode. */
static int bind_queues(struct xdp_interface *interface, unsigned zero_copy_count,
		       unsigned *failed_queue)
{
	const struct xdp_setting *setting = interface->setting;
	struct queue_set *queues = &interface->queues;

	queues->zero_copy_end = zero_copy_count;
	queue_set_plan(queues, &interface->device, setting->options.transmit,
		       setting->program.multi_buffer);
	return queue_set_open(queues, &interface->device,
			      xdp_program_queue_states(&setting->program, interface->index),
			      failed_queue);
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

/* Choosing the mode. Each step that falls short says why in `shortfall`. */

static bool may_ask_for_zero_copy(struct xdp_interface *interface)
{
	if (interface->setting->options.zero_copy == XDP_ZERO_COPY_OFF)
		xdp_shortfall_set(&interface->shortfall, "--xdp-zero-copy is off");
	else if (interface->trust != XDP_TRUST_ALL)
		interface->shortfall = interface->distrust;
	else
		return !xdp_find_zero_copy_hazard(&interface->device, &interface->shortfall);
	return false;
}

static void try_zero_copy(struct xdp_interface *interface, unsigned count)
{
	unsigned failed_queue;
	int result = bind_queues(interface, count, &failed_queue);

	if (result == 0)
		return;
	xdp_explain_zero_copy_refusal(&interface->device, result, &interface->shortfall);
	/* A driver may grant it on its first queues and run out of resources on a later one. */
	if (failed_queue > interface->queues.first)
		xdp_shortfall_set(&interface->shortfall,
				  "the driver refused zero-copy on queue %u (%s)", failed_queue,
				  strerror(-result));
}

/* Leaves the queues bound only if they got zero-copy. */
static void try_native(struct xdp_interface *interface)
{
	const struct xdp_device *device = &interface->device;

	if (xdp_find_native_hazard(device, &interface->shortfall))
		return;

	unsigned count = xdp_zero_copy_queue_count(device), queues_before = device->queue_count;
	bool asks = may_ask_for_zero_copy(interface);
	bool binds_first = asks && !xdp_driver_attaches_first(device);

	if (binds_first)
		try_zero_copy(interface, count);

	int result = attach(interface, XDP_MODE_NATIVE);

	if (result < 0) {
		queue_set_close(&interface->queues);
		xdp_explain_native_refusal(device, result, &interface->shortfall);
	} else if (asks && (!binds_first || device->queue_count != queues_before)) {
		queue_set_close(&interface->queues);
		try_zero_copy(interface, count);
	}
}

static int try_generic(struct xdp_interface *interface, struct error *error)
{
	if (!interface->setting->program.multi_buffer && interface->device.is_virtual)
		return error_set(
			error, -EOPNOTSUPP,
			"%s: generic XDP on a virtual device gets 64 KiB packets, which need "
			"multi-buffer (Linux 6.6 or later); use --xdp-mode native or omit --iface",
			interface->name);

	int result = attach(interface, XDP_MODE_GENERIC);

	if (result < 0)
		return error_set(error, result,
				 "%s: cannot attach XDP: %s; omit --iface to use sockets",
				 interface->name, strerror(-result));
	if (!*interface->shortfall.reason)
		xdp_shortfall_set(&interface->shortfall, "--xdp-mode is generic");
	return 0;
}

static int refuse(const struct xdp_interface *interface, const char *wanted, const char *option,
		  struct error *error)
{
	const struct xdp_shortfall *shortfall = &interface->shortfall;
	bool has_cure = *shortfall->command;

	return error_set(error, -EOPNOTSUPP, "%s: cannot %s: %s; %s%s%somit %s", interface->name,
			 wanted, shortfall->reason, has_cure ? "run `" : "", shortfall->command,
			 has_cure ? "`, or " : "", option);
}

/* For an interface that has no zero-copy. */
static int insist_on_options(const struct xdp_interface *interface, struct error *error)
{
	const struct fast_path_options *options = &interface->setting->options;

	if (options->mode == XDP_MODE_NATIVE && interface->mode != XDP_MODE_NATIVE)
		return refuse(interface, "attach native XDP", "--xdp-mode", error);
	if (options->zero_copy == XDP_ZERO_COPY_ON)
		return refuse(interface, "use zero-copy", "--xdp-zero-copy", error);
	return 0;
}

static int attach_and_bind(struct xdp_interface *interface, struct error *error)
{
	const struct fast_path_options *options = &interface->setting->options;
	unsigned failed_queue;

	if (options->mode != XDP_MODE_GENERIC)
		try_native(interface);
	if (interface->queues.queues)
		return 0;
	if (insist_on_options(interface, error) < 0)
		return error->code;

	bool may_be_generic = options->mode == XDP_MODE_GENERIC ||
			      xdp_may_fall_back_to_generic(&interface->device);

	if (interface->mode == XDP_MODE_OFF && may_be_generic && try_generic(interface, error) < 0)
		return error->code;
	if (interface->mode == XDP_MODE_OFF)
		return 0;

	int result = bind_queues(interface, 0, &failed_queue);

	return result < 0 ? explain_bind_failure(interface, failed_queue, result, error) : 0;
}

/* What comes before and after. */

static int check_usable(const struct xdp_interface *interface, struct error *error)
{
	const struct xdp_device *device = &interface->device;
	const char *name = interface->name;

	if (device->has_program)
		return error_set(
			error, -EBUSY,
			"%s: cannot attach XDP: another XDP program is attached (`ip link show "
			"%s` names it); stop or detach it, or omit --iface",
			name, name);
	if (!interface->setting->program.multi_buffer &&
	    device->mtu > xdp_frame_mtu(XDP_LARGE_FRAME))
		return error_set(
			error, -EOPNOTSUPP,
			"%s: cannot attach XDP: MTU %u needs multi-buffer (Linux 6.6 or later); "
			"lower the MTU or omit --iface",
			name, device->mtu);
	return 0;
}

/* Without `tune` this still undoes the tuning of a daemon that was killed. */
static void begin_tuning(struct xdp_interface *interface, bool tune)
{
	const struct xdp_setting *setting = interface->setting;

	tuning_begin(&interface->tuning, NIC_SYSTEM_ROOT, interface->name,
		     tune ? setting->cores : NULL, setting->worker_count, stdout);
	interface->is_tuning_begun = true;
	/* mlx5 takes rules even if it has no switch for them. */
	interface->filters = ntuple_open(interface->name, tune);
}

/* With a queue to spare and rules that work, each worker gets a queue that only its flows reach. */
static void dedicate_queues(struct xdp_interface *interface)
{
	struct queue_set *queues = &interface->queues;
	unsigned count = interface->device.queue_count;

	if (!interface->filters || count <= queues->near_count ||
	    count > MIN(xdp_zero_copy_queue_count(&interface->device), XDP_MAX_QUEUES))
		return;

	int result = ntuple_probe(interface->filters, count - 1);

	if (result < 0)
		printf("%s: left RSS alone: the driver refused an ntuple rule for TCP: %s\n",
		       interface->name, strerror(-result));
	else if (tuning_confine_rss(&interface->tuning, count - queues->near_count))
		queues->first = count - queues->near_count;
}

static void start_busy_polling(struct xdp_interface *interface)
{
	const struct queue_set *queues = &interface->queues;
	int result = 0;

	for (unsigned id = queues->first; result == 0 && id < queues->end; id++)
		result =
			queue_socket_start_busy_polling(xsk_queue_home_socket(&queues->queues[id]));
	interface->busy_poll = result == 0;
	if (result < 0)
		log_warning("%s: its queues are left to interrupts: cannot busy-poll: %s",
			    interface->name, strerror(-result));
}

static int put_in_service(struct xdp_interface *interface, struct error *error)
{
	const struct xdp_setting *setting = interface->setting;
	const struct queue_set *queues = &interface->queues;

	for (unsigned i = 0; i < queues->socket_count; i++) {
		const struct queue_socket *socket = &queues->sockets[i];
		int result = xdp_program_add_socket(&setting->program, interface->index, socket);

		if (result < 0)
			return explain_bind_failure(interface, socket->queue->id, result, error);
	}
	for (unsigned i = 0; i < setting->worker_count; i++) {
		struct worker *worker = &setting->workers[i];

		interface->transmitters[i] =
			queues->transmit == XDP_TRANSMIT_RING
				? ring_transmitter_open(queues, worker)
				: super_frame_transmitter_open(interface->device.ifindex, worker);
		if (!interface->transmitters[i])
			return error_set(
				error, -errno,
				"%s: cannot set up a worker's sockets: %m; run as root or with "
				"CAP_NET_RAW and CAP_NET_ADMIN, or omit --iface",
				interface->name);
	}
	if (interface->tuning.busy_poll)
		start_busy_polling(interface);
	tuning_pin_interrupts(&interface->tuning, queues->first);
	xdp_program_set_ifindex(&setting->program, interface->index, interface->device.ifindex);
	return 0;
}

static int open_probed(struct xdp_interface *interface, struct error *error)
{
	const struct xdp_setting *setting = interface->setting;
	const struct xdp_device *device = &interface->device;
	struct queue_set *queues = &interface->queues;

	if (xdp_find_device_obstacle(device, &interface->shortfall)) {
		begin_tuning(interface, false);
		if (!device->is_ethernet)
			return refuse(interface, "use XDP", "--iface", error);
		return device->is_up ? insist_on_options(interface, error) : 0;
	}
	if (interface->trust == XDP_TRUST_NOTHING) {
		interface->shortfall = interface->distrust;
		return 0;
	}
	if (check_usable(interface, error) < 0)
		return error->code;
	*queues = (struct queue_set){.worker_count = setting->worker_count};
	queues->near_count =
		topology_near_workers(topology_interface_node(interface->name), setting->cores,
				      setting->worker_count, queues->near_workers);
	begin_tuning(interface, setting->options.tune);
	if (setting->options.tune)
		dedicate_queues(interface);
	if (attach_and_bind(interface, error) < 0)
		return error->code;
	return interface->mode == XDP_MODE_OFF ? 0 : put_in_service(interface, error);
}

int xdp_interface_open(struct xdp_interface *interface, struct error *error)
{
	unsigned last_ifindex = interface->device.ifindex;
	int result = xdp_device_probe(&interface->device, interface->name, error);

	interface->mode = XDP_MODE_OFF;
	interface->shortfall = (struct xdp_shortfall){0};
	if (interface->device.ifindex != last_ifindex)
		interface->trust = XDP_TRUST_ALL;
	if (result == 0)
		result = open_probed(interface, error);
	else if (result == -ENODEV)
		xdp_find_device_obstacle(&interface->device, &interface->shortfall);
	if (result < 0 && (result != -EOPNOTSUPP || !*interface->shortfall.reason) &&
	    interface->device.ifindex)
		xdp_shortfall_set(&interface->shortfall, "%s",
				  error->text + strlen(interface->name) + strlen(": "));
	if (result < 0 || interface->mode == XDP_MODE_OFF) {
		struct xdp_device detached;

		xdp_interface_close(interface);
		if (xdp_device_probe(&detached, interface->name, &(struct error){0}) == 0)
			interface->device.queue_count = detached.queue_count;
	}
	return result;
}

void xdp_interface_close(struct xdp_interface *interface)
{
	xdp_program_set_ifindex(&interface->setting->program, interface->index, 0);
	for (unsigned i = 0; i < interface->setting->worker_count; i++) {
		if (interface->transmitters[i])
			interface->transmitters[i]->close(interface->transmitters[i]);
		interface->transmitters[i] = NULL;
	}
	ntuple_close(interface->filters);
	interface->filters = NULL;
	if (xdp_driver_attaches_first(&interface->device))
		queue_set_close(&interface->queues);
	detach(interface);
	queue_set_close(&interface->queues);
	if (interface->is_tuning_begun)
		tuning_end(&interface->tuning);
	interface->is_tuning_begun = interface->busy_poll = false;
}

/* Two MTUs are alike if they lead to the same frames and the same mode. */
static unsigned mtu_class(const struct xdp_device *device)
{
	struct xdp_shortfall unused;

	return queue_set_copy_frame_size(device->mtu) |
	       (device->mtu > xdp_frame_mtu(XDP_LARGE_FRAME)) |
	       xdp_zero_copy_needs_multi_buffer(device) << 1 |
	       xdp_find_native_obstacle(device, &unused) << 2;
}

bool xdp_interface_is_outdated(const struct xdp_interface *interface, const struct xdp_device *now)
{
	const struct xdp_device *then = &interface->device;
	struct xdp_device at_new_mtu = *then;
	const struct queue_set *queues = &interface->queues;

	at_new_mtu.mtu = now->mtu;
	if (now->ifindex != then->ifindex || now->is_up != then->is_up ||
	    strcmp(now->master, then->master) != 0 || now->queue_count != then->queue_count ||
	    now->ring_size != then->ring_size || mtu_class(&at_new_mtu) != mtu_class(then))
		return true;
	if (interface->mode != XDP_MODE_OFF)
		return queues->zero_copy_end && queues->multi_buffer && now->mtu != then->mtu;
	return now->mtu != then->mtu || now->has_program != then->has_program ||
	       now->coalesces != then->coalesces || now->features.native != then->features.native;
}

void xdp_interface_describe(const struct xdp_interface *interface, struct xdp_report *report)
{
	const struct queue_set *queues = &interface->queues;

	*report = (struct xdp_report){
		.mode = interface->mode,
		.rx_queues = interface->device.queue_count,
		.mtu = interface->device.mtu,
		.shortfall = interface->shortfall,
	};
	if (interface->mode == XDP_MODE_OFF)
		return;
	report->transmit = queues->transmit;
	report->zero_copy = queues->zero_copy_end;
	report->multi_buffer = queues->multi_buffer;
	report->busy_poll = interface->busy_poll;
	report->dedicated_queues = queues->first ? queues->end - queues->first : 0;
	report->sockets = queues->socket_count;
}
