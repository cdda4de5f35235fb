/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/admission.h"

#include "daemon/steer/flows.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <sys/resource.h>

#define KEPT_FOR_CONTROL 192 /* descriptors: RPC and metrics clients, and the daemon's own */
#define MIN_CONNECTIONS 16
#define MAX_CONNECTIONS 65536
/* Linux opens all of a controller's connections before it sends a Connect on any. */
#define MAX_CONNECTING 16384U
/* Each has a queue pair and its receives already. */
#define MAX_CONNECTING_RDMA 1024U
#define CONNECT_GRACE SECOND

/* A quarter is left for files, drives and AF_XDP. Read afresh, so that prlimit(1) takes effect. */
static unsigned max_connections(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return MAX_CONNECTIONS;

	rlim_t share = limit.rlim_cur / 4 * 3;

	if (share < KEPT_FOR_CONTROL + MIN_CONNECTIONS)
		return MIN_CONNECTIONS;
	return MIN(share - KEPT_FOR_CONTROL, (rlim_t)MAX_CONNECTIONS);
}

/* A shortage is logged once, and again only after the count has been well below the limit. */
static bool is_well_below(unsigned count, unsigned limit)
{
	return count < limit / 2;
}

static bool admits(struct target_admission *for_target, bool is_io_queue)
{
	struct admission *admission = container_of(for_target, struct admission, for_target);
	unsigned connections = max_connections();
	unsigned limit = connections / 8 * (is_io_queue ? 6 : 7);
	bool *has_logged = &admission->has_logged_refusal[is_io_queue];

	if (is_well_below(admission->connected_count, limit))
		*has_logged = false;
	if (admission->connected_count < limit)
		return true;
	if (!*has_logged)
		log_warning(
			"refusing new %s queues: %u queues are connected, and the limit is %u; %s",
			is_io_queue ? "I/O" : "admin", admission->connected_count, limit,
			connections < MAX_CONNECTIONS
				? "raise `ulimit -n` or LimitNOFILE=, or have hosts use fewer"
				: "have hosts use fewer");
	*has_logged = true;
	return false;
}

void admission_init(struct admission *admission)
{
	*admission = (struct admission){.for_target.admits = admits};
	list_init(&admission->connecting);
	list_init(&admission->connecting_rdma);
}

static struct flow *first_of(struct list *connecting)
{
	return list_is_empty(connecting) ? NULL
					 : list_first(connecting, struct flow, in_connecting);
}

static struct flow *oldest_connecting(struct admission *admission)
{
	struct flow *tcp = first_of(&admission->connecting);
	struct flow *rdma = first_of(&admission->connecting_rdma);

	return !tcp || (rdma && rdma->accepted_at < tcp->accepted_at) ? rdma : tcp;
}

static bool evict(struct flow *oldest, uint64_t now)
{
	/* When many real hosts connect at once, let the rest wait in the listener's backlog. */
	if (!oldest || now < oldest->accepted_at + CONNECT_GRACE)
		return false;
	list_remove(&oldest->in_connecting);
	oldest->is_evicted = true;
	flow_close(oldest);
	return true;
}

unsigned admission_make_room(struct admission *admission, uint64_t now)
{
	unsigned connections = max_connections();
	unsigned unconnected = connections - MIN(admission->connected_count, connections);
	unsigned limit = MIN(unconnected, MAX_CONNECTING);

	if (is_well_below(admission->connecting_count, limit))
		admission->has_logged_full = false;
	if (admission->connecting_count < limit)
		return limit - admission->connecting_count;
	if (!admission->has_logged_full)
		log_warning("no room for more connections: %u are queues and %u have yet to finish "
			    "Connect, of which the oldest now give way; look for their source with "
			    "`ss -tn`, or raise `ulimit -n` or LimitNOFILE=",
			    admission->connected_count, admission->connecting_count);
	admission->has_logged_full = true;
	return evict(oldest_connecting(admission), now);
}

int admission_make_room_for_rdma(struct admission *admission, uint64_t now, struct error *error)
{
	if (admission->connecting_rdma_count < MAX_CONNECTING_RDMA
		    ? admission_make_room(admission, now)
		    : evict(first_of(&admission->connecting_rdma), now))
		return 0;
	return error_set(
		error, -EBUSY,
		"there is no room, with %u connections yet to finish Connect; the host may "
		"try again, and `rdma resource show cm_id` shows their source",
		admission->connecting_count);
}

static void stop_counting_as_connecting(struct admission *admission, const struct flow *flow)
{
	admission->connecting_count--;
	admission->connecting_rdma_count -= !flow_is_tcp(flow);
}

void admission_add(struct admission *admission, struct flow *flow, uint64_t now)
{
	flow->accepted_at = now;
	flow->queue->admission = &admission->for_target;
	list_append(flow_is_tcp(flow) ? &admission->connecting : &admission->connecting_rdma,
		    &flow->in_connecting);
	admission->connecting_count++;
	admission->connecting_rdma_count += !flow_is_tcp(flow);
}

void admission_note_connected(struct admission *admission, struct flow *flow)
{
	list_remove(&flow->in_connecting);
	stop_counting_as_connecting(admission, flow);
	admission->connected_count++;
}

void admission_remove(struct admission *admission, struct flow *flow)
{
	list_remove(&flow->in_connecting);
	if (flow->is_connected)
		admission->connected_count--;
	else
		stop_counting_as_connecting(admission, flow);
}
