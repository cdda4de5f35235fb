/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/fast_path.h"

#include "daemon/net/xdp/drivers.h"
#include "daemon/net/xdp/extra_sockets.h"
#include "daemon/net/xdp/xdp_worker.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <string.h>

#define LOOK_PERIOD SECOND /* the kernel announces no change of queues */
#define STARVED_TICKS 4

/* An attempt may reset the link. */
#define MIN_RETRY_BACKOFF (5 * SECOND)
#define MAX_RETRY_BACKOFF (600 * SECOND)

struct xdp_port *fast_path_find(struct fast_path *fast_path, unsigned ifindex)
{
	for (unsigned i = 0; ifindex && i < fast_path->port_count; i++)
		if (fast_path->ports[i].ifindex == ifindex)
			return &fast_path->ports[i];
	return NULL;
}

static void add_statistics(const struct xdp_port *port, struct xdp_statistics *total)
{
	const struct queue_set *set = &port->interface.queues;

	if (!xdp_port_is_in_service(port))
		return;
	for (unsigned id = set->first; id < set->end; id++)
		list_for_each(struct queue_socket, socket, &set->queues[id].sockets, in_queue)
			queue_socket_add_statistics(socket, total);
}

void fast_path_report_counters(const struct fast_path *fast_path, counter_visitor *visit,
			       void *context)
{
	struct xdp_statistics total = fast_path->closed_sockets;

	xdp_program_report(&fast_path->setting.program, visit, context);
	for (unsigned i = 0; i < fast_path->port_count; i++)
		add_statistics(&fast_path->ports[i], &total);
#define VISIT_STATISTIC(name) visit(context, "xsk_" #name, total.name);
	XSK_STATISTICS(VISIT_STATISTIC)
}

/* A change, step by step. */

static void stop_loop_if_stopping(struct fast_path *fast_path)
{
	if (fast_path->is_stopping)
		loop_stop(&fast_path->control->loop);
}

static struct xdp_port *visit_owner(struct worker_visit *visit)
{
	return container_of(visit, struct xdp_port, visit);
}

static struct xdp_worker *visited_worker(struct worker_visit *visit)
{
	return visit_owner(visit)->fast_path->setting.workers[visit->worker].xdp;
}

static void visit_workers(struct xdp_port *port, worker_visit_step *run, worker_visit_step *done)
{
	struct fast_path *fast_path = port->fast_path;

	port->visit = (struct worker_visit){.workers = fast_path->mailboxes,
					    .worker_count = fast_path->setting.worker_count,
					    .home = &fast_path->control->loop.mailbox,
					    .run = run,
					    .done = done};
	worker_visit_start(&port->visit);
}

/* Lets flows be lifted there, so every worker must have its sockets by now. */
static void publish(struct xdp_port *port)
{
	port->is_changing = false;
	port->generation++;
	port->retry_at = NEVER;
	port->ifindex = port->interface.device.ifindex;
	xdp_interface_describe(&port->interface, &port->report);
}

static void log_outcome(const struct xdp_port *port)
{
	const struct xdp_report *report = &port->report;
	const struct xdp_shortfall *shortfall = &report->shortfall;

	if (report->mode == XDP_MODE_OFF)
		log_warning("%s: the fast path is off, and its flows are on sockets: %s%s%s",
			    port->interface.name, shortfall->reason,
			    *shortfall->command ? "; to mend that: " : "", shortfall->command);
	else
		log_info("%s: the fast path is on, with %s XDP in %s mode%s%s",
			 port->interface.name,
			 report->mode == XDP_MODE_NATIVE ? "native" : "generic",
			 report->zero_copy ? "zero-copy" : "copy", *shortfall->reason ? ": " : "",
			 shortfall->reason);
}

/* Other failures end only with a change of the device, which a look finds. */
static void plan_retry(struct xdp_port *port)
{
	if (!port->result || port->result == -ENODEV || port->result == -EOPNOTSUPP ||
	    port->interface.device.has_program) {
		port->retry_backoff = 0;
		return;
	}
	port->retry_backoff =
		MIN(MAX(2 * port->retry_backoff, MIN_RETRY_BACKOFF), MAX_RETRY_BACKOFF);
	port->retry_at = port->fast_path->control->loop.now + port->retry_backoff;
}

static void finish_change(struct worker_visit *visit)
{
	struct xdp_port *port = visit_owner(visit);
	struct fast_path *fast_path = port->fast_path;

	publish(port);
	plan_retry(port);
	log_outcome(port);
	fast_path->changed(fast_path->context);
	fast_path_look(fast_path);
	stop_loop_if_stopping(fast_path);
}

static void add_to_worker(struct worker_visit *visit)
{
	xdp_worker_take_interface(visited_worker(visit), &visit_owner(visit)->interface);
	worker_visit_continue(visit);
}

static void reopen(struct message *message)
{
	struct xdp_port *port = container_of(message, struct xdp_port, reopening);
	struct error error; /* the interface's shortfall repeats it */

	xdp_interface_close(&port->interface);
	port->result = xdp_interface_open(&port->interface, &error);
	visit_workers(port, add_to_worker, finish_change);
}

static void start_reopening(struct worker_visit *visit)
{
	struct xdp_port *port = visit_owner(visit);

	extra_sockets_close_all(port);
	mailbox_post(&port->fast_path->thread.mailbox, &port->reopening, reopen);
}

static void remove_from_worker(struct worker_visit *visit)
{
	xdp_worker_leave_interface(visited_worker(visit), &visit_owner(visit)->interface);
	worker_visit_continue(visit);
}

static void begin_change(struct xdp_port *port)
{
	struct fast_path *fast_path = port->fast_path;

	add_statistics(port, &fast_path->closed_sockets);
	port->is_changing = true;
	port->report = (struct xdp_report){
		.mode = XDP_MODE_OFF, .rx_queues = port->report.rx_queues, .mtu = port->report.mtu};
	xdp_shortfall_set(&port->report.shortfall, "it is being set up again");
	/* The orders to hand flows back reach the workers first, while the rings still work. */
	fast_path->changed(fast_path->context);
	visit_workers(port, remove_from_worker, start_reopening);
}

/* What starts one. */

void fast_path_distrust(struct xdp_port *port, const char *evidence)
{
	if (!xdp_port_is_in_service(port) || port->fast_path->is_stopping)
		return;

	struct xdp_interface *interface = &port->interface;
	bool may_copy =
		port->report.zero_copy && interface->setting->options.zero_copy != XDP_ZERO_COPY_ON;

	interface->trust = may_copy ? XDP_TRUST_COPY_MODE : XDP_TRUST_NOTHING;
	xdp_shortfall_set(&interface->distrust, "in %s mode %s",
			  port->report.zero_copy ? "zero-copy" : "copy", evidence);
	log_warning("%s: %s; falling back to %s", interface->name, interface->distrust.reason,
		    may_copy ? "copy mode" : "sockets");
	begin_change(port);
}

static void compare_devices(struct message *message)
{
	struct fast_path *fast_path = container_of(message, struct fast_path, look);

	for (unsigned i = 0; !fast_path->is_stopping && i < fast_path->port_count; i++) {
		struct xdp_port *port = &fast_path->ports[i];

		if (port->is_changing || !*port->seen.name)
			continue;
		if (xdp_interface_is_outdated(&port->interface, &port->seen) ||
		    fast_path->control->loop.now >= port->retry_at)
			begin_change(port);
		else
			port->report.mtu = port->interface.device.mtu = port->seen.mtu;
	}
	fast_path->is_looking = false;
	if (fast_path->must_look_again)
		fast_path_look(fast_path);
	stop_loop_if_stopping(fast_path);
}

/* A driver that is resetting keeps these questions waiting, so they are the thread's too. */
static void probe_devices(struct message *message)
{
	struct fast_path *fast_path = container_of(message, struct fast_path, look);

	for (unsigned i = 0; i < fast_path->port_count; i++) {
		struct xdp_port *port = &fast_path->ports[i];
		struct error error;
		int result = xdp_device_probe(&port->seen, port->interface.name, &error);

		/* A shortage of descriptors, say, tells nothing about the device. */
		if (result < 0 && result != -ENODEV)
			port->seen = (struct xdp_device){0};
	}
	worker_post(fast_path->control, message, compare_devices);
}

void fast_path_look(struct fast_path *fast_path)
{
	fast_path->must_look_again = fast_path->is_looking;
	if (fast_path->is_looking || fast_path->is_stopping)
		return;
	fast_path->is_looking = true;
	fast_path->next_look_at = fast_path->control->loop.now + LOOK_PERIOD;
	mailbox_post(&fast_path->thread.mailbox, &fast_path->look, probe_devices);
}

static void check_zero_copy_queues(struct xdp_port *port)
{
	const struct queue_set *set = &port->interface.queues;

	for (unsigned id = set->first; id < set->zero_copy_end; id++) {
		/* XDP keeps our backlog short of the frames, so only a leak leads here. */
		if (xsk_queue_count_starved_ticks(&set->queues[id]) >= STARVED_TICKS) {
			fast_path_distrust(port, "the driver ran out of frames, and dropped other "
						 "traffic too");
			return;
		}
	}
}

void fast_path_tick(struct fast_path *fast_path, uint64_t now)
{
	if (now >= fast_path->next_look_at)
		fast_path_look(fast_path);
	for (unsigned i = 0; i < fast_path->port_count; i++) {
		struct xdp_port *port = &fast_path->ports[i];

		if (!xdp_port_is_in_service(port))
			continue;
		ntuple_retry(port->interface.filters);
		extra_sockets_tick(port, now);
		check_zero_copy_queues(port);
	}
}

/* Start and end. */

int fast_path_open(struct fast_path *fast_path, const char *const *names, unsigned count,
		   const struct xdp_setting *setting, struct error *error)
{
	struct xdp_program *program = &fast_path->setting.program;

	fast_path->setting = *setting;
	fast_path->control = &setting->workers[setting->worker_count];
	if (xdp_program_load(program, names[0], count, setting->worker_count, error) < 0)
		return error->code;
	for (unsigned i = 0; i < setting->worker_count; i++) {
		fast_path->mailboxes[i] = &setting->workers[i].loop.mailbox;
		if (xdp_worker_open(&setting->workers[i], fast_path, error) < 0)
			return error->code;
	}
	while (fast_path->port_count < count) {
		unsigned index = fast_path->port_count++;
		struct xdp_port *port = &fast_path->ports[index];

		port->fast_path = fast_path;
		port->interface = (struct xdp_interface){
			.setting = &fast_path->setting, .name = names[index], .index = index};
		list_init(&port->extra_sockets);

		int result = xdp_interface_open(&port->interface, error);

		if (result < 0 && result != -ENODEV)
			return result;
		for (unsigned i = 0; i < setting->worker_count; i++)
			xdp_worker_take_interface(setting->workers[i].xdp, &port->interface);
		publish(port);
		if (!xdp_port_is_in_service(port))
			log_outcome(port);
	}
	pinned_maps_create(&fast_path->pinned, xdp_program_object(program), names[0]);
	return 0;
}

int fast_path_start(struct fast_path *fast_path, void (*changed)(void *context), void *context,
		    struct error *error)
{
	int result = mailbox_thread_start(&fast_path->thread, "nvmfx-nic");

	fast_path->changed = changed;
	fast_path->context = context;
	return result < 0 ? error_set(error, result, "cannot start a thread for --iface: %s",
				      strerror(-result))
			  : 0;
}

static bool is_busy(const struct fast_path *fast_path)
{
	for (unsigned i = 0; i < fast_path->port_count; i++)
		if (fast_path->ports[i].is_changing)
			return true;
	return fast_path->is_looking;
}

void fast_path_stop(struct fast_path *fast_path)
{
	fast_path->is_stopping = true;
	while (is_busy(fast_path))
		loop_run(&fast_path->control->loop);
}

void fast_path_close(struct fast_path *fast_path)
{
	pinned_maps_remove(&fast_path->pinned);
	for (unsigned i = 0; i < fast_path->setting.worker_count; i++)
		xdp_worker_close(&fast_path->setting.workers[i]);
	for (unsigned i = 0; i < fast_path->port_count; i++)
		extra_sockets_close_all(&fast_path->ports[i]);
	mailbox_thread_stop(&fast_path->thread);
	for (unsigned i = 0; i < fast_path->port_count; i++)
		xdp_interface_close(&fast_path->ports[i].interface);
	xdp_program_unload(&fast_path->setting.program);
}
