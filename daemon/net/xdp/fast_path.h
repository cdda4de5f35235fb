/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control thread's side of the fast path: the XDP program and the interfaces.
 *
 * An interface is the name of a NIC that --iface stands for; see nic_set.h. Its device is the
 * kernel's network device of that name, which may come, go and change. Its attachment is what is
 * set up on that device. When the device changes or fails, the workers stop using the attachment,
 * the set-up thread closes and reopens it, and the workers start using it again. A NIC that leaves
 * a bond or a bridge is retired: it is closed in the same way, and its place is then vacant.
 */
#pragma once

#include "daemon/net/nic_set.h"
#include "daemon/net/xdp/attachment.h"
#include "daemon/net/xdp/pinned_maps.h"
#include "daemon/net/xdp/roles.h"
#include "nvme/support/mailbox_thread.h"
#include "nvme/support/visit.h"

/* The control thread's, except for `attachment` and `result` while `is_changing`. */
struct xdp_interface {
	struct fast_path *fast_path;
	char name[NIC_SET_NAME_SIZE]; /* empty if vacant; changed only between probes */
	struct xdp_attachment attachment;
	bool is_changing, is_retired;
	unsigned generation; /* counts its set-ups */
	unsigned ifindex;
	struct xdp_report report;
	struct nic_role role;

	/* By the last probe. */
	struct xdp_device probed;
	struct nic_role probed_role;

	struct list extra_sockets;

	uint64_t retry_at, retry_backoff; /* after a set-up failed for lack of a resource */

	struct parcel_node inherited; /* what the next set-up takes over, if it exists */
	int result;		      /* of the set-up under way */
	struct worker_visit visit;
	struct message reopening;
};

struct fast_path {
	struct xdp_shared shared;
	struct xdp_interface interfaces[XDP_MAX_INTERFACES];
	unsigned interface_count; /* including vacant ones */
	const char *const *names; /* given with --iface */
	unsigned name_count;
	struct nic_set wanted; /* the set-up thread's while `is_probing` */
	bool is_wanted_complete, has_warned_of_excess;
	struct role_monitor roles;
	struct pinned_maps pinned;
	struct xdp_statistics closed_sockets;

	struct worker *control;
	struct mailbox *mailboxes[MAX_WORKERS]; /* the workers', for visits */
	struct mailbox_thread thread;		/* the set-up thread */
	bool is_probing, must_probe_again, is_stopping, is_suspended;
	bool is_frozen;	 /* for an upgrade: no interface starts to change */
	bool is_awaited; /* the control loop runs until none is changing */
	uint64_t next_probe_at;
	struct message probe;
	atomic_flag wants_sockets;
	struct message socket_request;

	/* Called when an interface goes out of service, is back, or has another role. */
	void (*changed)(void *context);
	void *context;
};

/*
 * Call it before the workers start. The control thread's worker is the one after `workers`' last. A
 * missing device is waited for. `names` must last. fast_path_close() also cleans up after a
 * failure. If `shared` has `inherited`, it touches no device: see upgrade.h.
 */
int fast_path_open(struct fast_path *fast_path, const char *const *names, unsigned count,
		   const struct xdp_shared *shared, struct error *error);

/* Call it when the workers have stopped. */
void fast_path_close(struct fast_path *fast_path);

/* Starts monitoring the devices. Stopping runs the control loop until no change is under way. */
int fast_path_start(struct fast_path *fast_path, void (*changed)(void *context), void *context,
		    struct error *error);
void fast_path_stop(struct fast_path *fast_path);

/* Call it a few times a second, and fast_path_probe() when the kernel reports a change. */
void fast_path_tick(struct fast_path *fast_path, uint64_t now);
void fast_path_probe(struct fast_path *fast_path);

/* Falls back to the next safer mode, until the device is recreated. `cause` is a clause. */
void fast_path_fall_back(struct xdp_interface *interface, const char *cause);

/*
 * Generic XDP copies every packet, also those that it passes. So where `auto` chose that mode, the
 * program is taken off while no flow needs it, and the attachment's `link_fd` is negative. If it
 * cannot return, the interface is set up again.
 */
bool fast_path_can_suspend(const struct fast_path *fast_path);
void fast_path_suspend(struct fast_path *fast_path);
void fast_path_resume(struct fast_path *fast_path);

/* NULL if that device is not one of the interfaces. */
struct xdp_interface *fast_path_find(struct fast_path *fast_path, unsigned ifindex);

static inline bool xdp_interface_is_in_service(const struct xdp_interface *interface)
{
	return interface->report.mode != XDP_MODE_OFF;
}

/* For upgrade.c. Setting up runs the control loop until every interface is done. */
void fast_path_occupy(struct fast_path *fast_path, unsigned index, const char *name);
void fast_path_set_up_all(struct fast_path *fast_path);
struct xdp_statistics fast_path_socket_statistics(const struct fast_path *fast_path);

/* Visits the program's counters and AF_XDP's. */
void fast_path_report_counters(const struct fast_path *fast_path, counter_visitor *visit,
			       void *context);
