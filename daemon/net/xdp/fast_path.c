/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/fast_path.h"

#include "daemon/net/route.h"
#include "daemon/net/xdp/drivers.h"
#include "daemon/net/xdp/extra_sockets.h"
#include "daemon/net/xdp/xdp_worker.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define PROBE_PERIOD SECOND /* the kernel announces no change of queues */
#define STARVED_TICKS 4

/* Retries of a failed set-up are rare, because each may reset the link. */
#define MIN_RETRY_BACKOFF (5 * SECOND)
#define MAX_RETRY_BACKOFF (600 * SECOND)

struct xdp_interface *fast_path_find(struct fast_path *fast_path, unsigned ifindex)
{
	for (unsigned i = 0; ifindex && i < fast_path->interface_count; i++)
		if (fast_path->interfaces[i].ifindex == ifindex)
			return &fast_path->interfaces[i];
	return NULL;
}

static void add_statistics(const struct xdp_interface *interface, struct xdp_statistics *total)
{
	const struct queue_set *set = &interface->attachment.queues;

	if (!xdp_interface_is_in_service(interface))
		return;
	for (unsigned id = set->first; id < set->end; id++)
		list_for_each(struct queue_socket, socket, &set->queues[id].sockets, in_queue)
			queue_socket_add_statistics(socket, total);
}

struct xdp_statistics fast_path_socket_statistics(const struct fast_path *fast_path)
{
	struct xdp_statistics total = fast_path->closed_sockets;

	for (unsigned i = 0; i < fast_path->interface_count; i++)
		add_statistics(&fast_path->interfaces[i], &total);
	return total;
}

void fast_path_report_counters(const struct fast_path *fast_path, counter_visitor *visit,
			       void *context)
{
	const struct xdp_statistics total = fast_path_socket_statistics(fast_path);

	xdp_program_report(&fast_path->shared.program, visit, context);
#define VISIT_STATISTIC(name) visit(context, "xsk_" #name, total.name);
	XSK_STATISTICS(VISIT_STATISTIC)
}

/* Reopening an interface. begin_change() starts it, and the steps run from there upwards. */

static bool may_change(const struct fast_path *fast_path)
{
	return !fast_path->is_stopping && !fast_path->is_frozen;
}

static void stop_loop_if_awaited(struct fast_path *fast_path)
{
	if (fast_path->is_awaited)
		loop_stop(&fast_path->control->loop);
}

static struct xdp_interface *visit_owner(struct worker_visit *visit)
{
	return container_of(visit, struct xdp_interface, visit);
}

static struct xdp_worker *visited_worker(struct worker_visit *visit)
{
	return visit_owner(visit)->fast_path->shared.workers[visit->worker].xdp;
}

static void visit_workers(struct xdp_interface *interface, worker_visit_step *run,
			  worker_visit_step *done)
{
	struct fast_path *fast_path = interface->fast_path;

	interface->visit = (struct worker_visit){.workers = fast_path->mailboxes,
						 .worker_count = fast_path->shared.worker_count,
						 .home = &fast_path->control->loop.mailbox,
						 .run = run,
						 .done = done};
	worker_visit_start(&interface->visit);
}

/* Lets flows be lifted there, so every worker must have its sockets by now. */
static void publish(struct xdp_interface *interface)
{
	interface->is_changing = false;
	interface->generation++;
	interface->retry_at = NEVER;
	interface->ifindex = interface->is_retired ? 0 : interface->attachment.device.ifindex;
	xdp_attachment_describe(&interface->attachment, &interface->report);
}

static void log_outcome(const struct xdp_interface *interface)
{
	const struct xdp_report *report = &interface->report;
	const struct xdp_shortfall *shortfall = &report->shortfall;

	if (interface->is_retired)
		log_info("%s: the fast path has left it", interface->name);
	else if (report->mode == XDP_MODE_OFF)
		log_warning("%s: the fast path is off, and its flows are on sockets: %s%s%s",
			    interface->attachment.name, shortfall->reason,
			    *shortfall->command ? "; to mend that: " : "", shortfall->command);
	else
		log_info("%s: the fast path is on, with %s XDP in %s mode%s%s",
			 interface->attachment.name,
			 report->mode == XDP_MODE_NATIVE ? "native" : "generic",
			 report->zero_copy ? "zero-copy" : "copy", *shortfall->reason ? ": " : "",
			 shortfall->reason);
}

/* Retries only failures that can pass by themselves. A probe notices a change of the device. */
static void plan_retry(struct xdp_interface *interface)
{
	if (!interface->result || interface->result == -ENODEV ||
	    interface->result == -EOPNOTSUPP || interface->attachment.device.has_program) {
		interface->retry_backoff = 0;
		return;
	}
	interface->retry_backoff =
		MIN(MAX(2 * interface->retry_backoff, MIN_RETRY_BACKOFF), MAX_RETRY_BACKOFF);
	interface->retry_at = interface->fast_path->control->loop.now + interface->retry_backoff;
}

/* The old daemon's sums are in `closed_sockets`, with those of the sockets that are still open. */
static void note_taken_over(struct xdp_interface *interface)
{
	struct fast_path *fast_path = interface->fast_path;
	struct xdp_statistics own = {0};

	add_statistics(interface, &own);
#define SUBTRACT_STATISTIC(name) fast_path->closed_sockets.name -= own.name;
	XSK_STATISTICS(SUBTRACT_STATISTIC)
	if (xdp_interface_is_in_service(interface) && interface->attachment.link_fd < 0)
		fast_path->is_suspended = true;
	interface->generation--; /* to the flows that came along, it is the same set-up */
	interface->inherited = (struct parcel_node){0};
}

static void finish_change(struct worker_visit *visit)
{
	struct xdp_interface *interface = visit_owner(visit);
	struct fast_path *fast_path = interface->fast_path;

	publish(interface);
	if (parcel_exists(&interface->inherited))
		note_taken_over(interface);
	plan_retry(interface);
	log_outcome(interface);
	roles_update(fast_path);
	fast_path->changed(fast_path->context);
	fast_path_probe(fast_path);
	stop_loop_if_awaited(fast_path);
}

static void add_to_worker(struct worker_visit *visit)
{
	xdp_worker_add_interface(visited_worker(visit), &visit_owner(visit)->attachment);
	worker_visit_continue(visit);
}

static void reopen(struct message *message)
{
	struct xdp_interface *interface = container_of(message, struct xdp_interface, reopening);
	struct error error; /* the interface's shortfall repeats it */

	xdp_attachment_close(&interface->attachment);
	if (interface->is_retired)
		interface->result = 0;
	else if (parcel_exists(&interface->inherited))
		interface->result =
			xdp_attachment_adopt(&interface->attachment, &interface->inherited, &error);
	else
		interface->result = xdp_attachment_open(&interface->attachment, &error);
	visit_workers(interface, add_to_worker, finish_change);
}

static void start_reopening(struct worker_visit *visit)
{
	struct xdp_interface *interface = visit_owner(visit);

	extra_sockets_close_all(interface);
	mailbox_post(&interface->fast_path->thread.mailbox, &interface->reopening, reopen);
}

static void remove_from_worker(struct worker_visit *visit)
{
	xdp_worker_remove_interface(visited_worker(visit), &visit_owner(visit)->attachment);
	worker_visit_continue(visit);
}

static void begin_change(struct xdp_interface *interface)
{
	struct fast_path *fast_path = interface->fast_path;

	add_statistics(interface, &fast_path->closed_sockets);
	interface->is_changing = true;
	interface->report = (struct xdp_report){.mode = XDP_MODE_OFF,
						.rx_queues = interface->report.rx_queues,
						.mtu = interface->report.mtu};
	xdp_shortfall_set(&interface->report.shortfall, "it is being set up again");
	/* First, so that the workers hand flows back while their rings still work. */
	fast_path->changed(fast_path->context);
	visit_workers(interface, remove_from_worker, start_reopening);
}

/* The causes of a reopening. */

void fast_path_fall_back(struct xdp_interface *interface, const char *cause)
{
	if (!xdp_interface_is_in_service(interface) || !may_change(interface->fast_path))
		return;

	struct xdp_attachment *attachment = &interface->attachment;
	bool may_copy = interface->report.zero_copy &&
			attachment->shared->options.zero_copy != XDP_ZERO_COPY_ON;

	attachment->limit = may_copy ? XDP_LIMIT_COPY_MODE : XDP_LIMIT_OFF;
	xdp_shortfall_set(&attachment->limit_reason, "in %s mode %s",
			  interface->report.zero_copy ? "zero-copy" : "copy", cause);
	log_warning("%s: %s; falling back to %s", attachment->name, attachment->limit_reason.reason,
		    may_copy ? "copy mode" : "sockets");
	begin_change(interface);
}

/* An interface keeps its generation, which flows may remember from its last NIC. */
void fast_path_occupy(struct fast_path *fast_path, unsigned index, const char *name)
{
	struct xdp_interface *interface = &fast_path->interfaces[index];

	fast_path->interface_count = MAX(fast_path->interface_count, index + 1);
	interface->fast_path = fast_path;
	snprintf(interface->name, sizeof(interface->name), "%s", name);
	interface->attachment = (struct xdp_attachment){.shared = &fast_path->shared,
							.name = interface->name,
							.index = index,
							.mode = XDP_MODE_OFF};
	interface->report = (struct xdp_report){.mode = XDP_MODE_OFF};
	interface->is_retired = false;
	interface->retry_backoff = 0;
	list_init(&interface->extra_sockets);
}

/* Returns XDP_MAX_INTERFACES if there is none. */
static unsigned index_of(const struct fast_path *fast_path, const char *name)
{
	unsigned index = 0;

	while (index < XDP_MAX_INTERFACES && strcmp(fast_path->interfaces[index].name, name) != 0)
		index++;
	return index;
}

static void warn_of_excess(struct fast_path *fast_path)
{
	const char *name = fast_path->wanted.left_out;

	if (*name && !fast_path->has_warned_of_excess)
		log_warning("%s: its flows stay on sockets: --iface stands for more than %d NICs",
			    name, XDP_MAX_INTERFACES);
	fast_path->has_warned_of_excess = *name;
}

/* Each change ends with another probe, which takes the next step. */
static void follow_wanted_nics(struct fast_path *fast_path)
{
	const struct nic_set *wanted = &fast_path->wanted;

	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (interface->is_changing)
			continue;
		if (interface->is_retired) {
			*interface->name = '\0';
		} else if (!nic_set_has(wanted, interface->name)) {
			interface->is_retired = true;
			begin_change(interface);
		}
	}
	for (unsigned i = 0; i < wanted->count; i++) {
		unsigned vacant = index_of(fast_path, "");

		if (vacant == XDP_MAX_INTERFACES ||
		    index_of(fast_path, wanted->nics[i].name) < XDP_MAX_INTERFACES)
			continue;
		fast_path_occupy(fast_path, vacant, wanted->nics[i].name);
		begin_change(&fast_path->interfaces[vacant]);
	}
	warn_of_excess(fast_path);
}

/* A probe may be older than the last notification, so its roles are only a reason to look. */
static bool may_have_new_roles(const struct fast_path *fast_path)
{
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		if (!nic_role_equals(&fast_path->interfaces[i].probed_role,
				     &fast_path->interfaces[i].role))
			return true;
	return false;
}

static void compare_devices(struct message *message)
{
	struct fast_path *fast_path = container_of(message, struct fast_path, probe);

	if (!fast_path->is_stopping && may_have_new_roles(fast_path) && roles_update(fast_path))
		fast_path->changed(fast_path->context);
	if (may_change(fast_path) && fast_path->is_wanted_complete)
		follow_wanted_nics(fast_path);
	for (unsigned i = 0; may_change(fast_path) && i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (interface->is_changing || interface->is_retired || !*interface->probed.name)
			continue;
		if (xdp_attachment_is_outdated(&interface->attachment, &interface->probed) ||
		    fast_path->control->loop.now >= interface->retry_at)
			begin_change(interface);
		else
			interface->report.mtu = interface->attachment.device.mtu =
				interface->probed.mtu;
	}
	fast_path->is_probing = false;
	if (fast_path->must_probe_again)
		fast_path_probe(fast_path);
	stop_loop_if_awaited(fast_path);
}

/* Runs on the set-up thread, because a driver that is resetting blocks these queries. */
static void probe_devices(struct message *message)
{
	struct fast_path *fast_path = container_of(message, struct fast_path, probe);
	struct nl_sock *netlink = route_open();

	fast_path->is_wanted_complete =
		nic_set_update(&fast_path->wanted, fast_path->names, fast_path->name_count);
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];
		struct error error;
		int result =
			xdp_device_probe(&interface->probed, interface->attachment.name, &error);

		/* A shortage of descriptors, say, tells nothing about the device. */
		if (result < 0 && result != -ENODEV)
			interface->probed = (struct xdp_device){0};
		if (netlink)
			nic_role_read(netlink, interface->probed.ifindex, &interface->probed_role);
	}
	route_close(netlink);
	worker_post(fast_path->control, message, compare_devices);
}

void fast_path_probe(struct fast_path *fast_path)
{
	fast_path->must_probe_again = fast_path->is_probing;
	if (fast_path->is_probing || !may_change(fast_path))
		return;
	fast_path->is_probing = true;
	fast_path->next_probe_at = fast_path->control->loop.now + PROBE_PERIOD;
	mailbox_post(&fast_path->thread.mailbox, &fast_path->probe, probe_devices);
}

static void check_zero_copy_queues(struct xdp_interface *interface)
{
	const struct queue_set *set = &interface->attachment.queues;

	for (unsigned id = set->first; id < set->zero_copy_end; id++) {
		/* XDP limits our backlog to fewer than all frames, so only a leak leads here. */
		if (xsk_queue_count_starved_ticks(&set->queues[id]) >= STARVED_TICKS) {
			fast_path_fall_back(interface,
					    "the driver ran out of frames, and dropped other "
					    "traffic too");
			return;
		}
	}
}

void fast_path_tick(struct fast_path *fast_path, uint64_t now)
{
	if (now >= fast_path->next_probe_at)
		fast_path_probe(fast_path);
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (!xdp_interface_is_in_service(interface))
			continue;
		ntuple_retry(interface->attachment.ntuple);
		extra_sockets_tick(interface, now);
		check_zero_copy_queues(interface);
	}
}

/* Suspending the program. */

static bool is_suspendable(const struct xdp_interface *interface)
{
	return interface->report.mode == XDP_MODE_GENERIC &&
	       interface->fast_path->shared.options.mode == XDP_MODE_AUTO;
}

bool fast_path_can_suspend(const struct fast_path *fast_path)
{
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		if (is_suspendable(&fast_path->interfaces[i]))
			return true;
	return false;
}

void fast_path_suspend(struct fast_path *fast_path)
{
	if (fast_path->is_frozen)
		return;
	fast_path->is_suspended = true;
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (!is_suspendable(interface) || interface->attachment.link_fd < 0)
			continue;
		close(interface->attachment.link_fd);
		interface->attachment.link_fd = -1;
	}
}

void fast_path_resume(struct fast_path *fast_path)
{
	if (!fast_path->is_suspended)
		return;
	fast_path->is_suspended = false;
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		struct xdp_interface *interface = &fast_path->interfaces[i];

		if (!is_suspendable(interface) || interface->attachment.link_fd >= 0)
			continue;
		interface->attachment.link_fd = xdp_program_attach(
			&fast_path->shared.program, interface->ifindex, XDP_MODE_GENERIC);
		if (interface->attachment.link_fd >= 0)
			continue;
		interface->retry_at = 0;
		fast_path_probe(fast_path);
	}
}

/* Start and end. */

int fast_path_open(struct fast_path *fast_path, const char *const *names, unsigned count,
		   const struct xdp_shared *shared, struct error *error)
{
	struct xdp_program *program = &fast_path->shared.program;

	fast_path->shared = *shared;
	fast_path->names = names;
	fast_path->name_count = count;
	fast_path->control = &shared->workers[shared->worker_count];
	fast_path->is_frozen = parcel_exists(&shared->inherited);

	int socket_map = parcel_take_fd(&fast_path->shared.inherited, "socket_map");
	int loaded = xdp_program_load(program, names[0], shared->worker_count, socket_map, error);

	if (socket_map >= 0)
		close(socket_map);
	if (loaded < 0)
		return loaded;
	for (unsigned i = 0; i < shared->worker_count; i++) {
		fast_path->mailboxes[i] = &shared->workers[i].loop.mailbox;
		if (xdp_worker_open(&shared->workers[i], fast_path, error) < 0)
			return error->code;
	}
	nic_set_update(&fast_path->wanted, names, count);
	warn_of_excess(fast_path);
	for (unsigned index = 0; index < fast_path->wanted.count; index++) {
		struct xdp_interface *interface = &fast_path->interfaces[index];

		fast_path_occupy(fast_path, index, fast_path->wanted.nics[index].name);
		if (fast_path->is_frozen)
			continue;

		int result = xdp_attachment_open(&interface->attachment, error);

		if (result < 0 && result != -ENODEV)
			return result;
		for (unsigned i = 0; i < shared->worker_count; i++)
			xdp_worker_add_interface(shared->workers[i].xdp, &interface->attachment);
		publish(interface);
		if (!xdp_interface_is_in_service(interface))
			log_outcome(interface);
	}
	if (!fast_path->is_frozen)
		pinned_maps_create(&fast_path->pinned, xdp_program_object(program), names[0]);
	return 0;
}

int fast_path_start(struct fast_path *fast_path, void (*changed)(void *context), void *context,
		    struct error *error)
{
	int result = mailbox_thread_start(&fast_path->thread, "nvmfx-nic");

	fast_path->changed = changed;
	fast_path->context = context;
	if (result == 0 && !roles_start(fast_path))
		return error_set(error, -EIO,
				 "cannot follow the interfaces by netlink, which --iface needs");
	return result < 0 ? error_set(error, result, "cannot start a thread for --iface: %s",
				      strerror(-result))
			  : 0;
}

static bool is_busy(const struct fast_path *fast_path)
{
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		if (fast_path->interfaces[i].is_changing)
			return true;
	return fast_path->is_probing;
}

static void await_changes(struct fast_path *fast_path)
{
	fast_path->is_awaited = true;
	while (is_busy(fast_path))
		loop_run(&fast_path->control->loop);
	fast_path->is_awaited = false;
}

void fast_path_set_up_all(struct fast_path *fast_path)
{
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		if (*fast_path->interfaces[i].name)
			begin_change(&fast_path->interfaces[i]);
	await_changes(fast_path);
}

void fast_path_stop(struct fast_path *fast_path)
{
	fast_path->is_stopping = true;
	await_changes(fast_path);
	roles_stop(fast_path);
}

void fast_path_close(struct fast_path *fast_path)
{
	pinned_maps_remove(&fast_path->pinned);
	for (unsigned i = 0; i < fast_path->shared.worker_count; i++)
		xdp_worker_close(&fast_path->shared.workers[i]);
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		extra_sockets_close_all(&fast_path->interfaces[i]);
	mailbox_thread_stop(&fast_path->thread);
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		xdp_attachment_close(&fast_path->interfaces[i].attachment);
	xdp_program_unload(&fast_path->shared.program);
}
