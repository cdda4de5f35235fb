/* SPDX-License-Identifier: BSD-3-Clause */
/* The state of the whole target. It belongs to the control thread. */
#pragma once

#include "nvme/auth/keyring.h"
#include "nvme/support/mailbox_thread.h"
#include "nvme/support/visit.h"
#include "nvme/target/core/store.h"
#include "nvme/target/core/tick_wheel.h"

#include <stdlib.h>
#include <string.h>

/* What is remembered across a restart. See records/record.h. */
struct target_records {
	struct target_store *store; /* may be NULL */
	struct list subsystems;
	void *subsystems_by_nqn; /* a tsearch() tree */
	unsigned subsystem_count;

	/* See records/known_hosts.c and admin/identify_wait.c. */
	unsigned known_host_count;
	struct list changed_hosts, waiting_requests;
	uint64_t last_change, syncing_change, stored_change;
	uint64_t sync_ticks; /* for which a request has waited */
	struct target_store_sync sync;
	bool is_syncing;
	bool has_refused; /* some controller may have `has_missed_identify` */
	uint64_t retry_at;

	/* See reservation/records.c. */
	struct list reservations;
	void *reservations_by_name; /* a tsearch() tree */
	unsigned reservation_count;
};

/* See fabrics/authentication.c. */
struct authenticator {
	struct keyring keyring;
	struct dhchap_algorithms allowed;
	unsigned tls_host_count; /* allowed hosts that have a TLS key */
	struct list timed_sessions;
	struct mailbox_thread crypto_thread; /* started when first needed */
};

#define WATCH_WHEEL_SLOTS 256

/* See ordering/controller_watch.c. */
struct controller_watch {
	_Atomic(struct target_controller *) reported; /* a stack that any thread pushes on */
	struct list active;
	struct list wheel[WATCH_WHEEL_SLOTS]; /* by the tick of their deadline */
	uint64_t last_tick;
};

struct target {
	struct mailbox *control_mailbox;
	struct target_thread *workers;
	struct mailbox **worker_mailboxes;
	unsigned worker_count;

	struct list subsystems;
	unsigned subsystem_count;
	void *subsystems_by_nqn; /* a tsearch() tree */
	void *identifiers;	 /* a tsearch() tree of struct namespace_identifier */
	uint64_t last_namespace_generation;
	struct list reservation_files; /* the namespaces that have one */
	struct target_subsystem *discovery;
	bool has_discovery_port;
	uint64_t discovery_generation;
	struct list ports;
	uint16_t port_count, last_port_id;
	struct list referrals;
	void *referral_tree; /* for tsearch() */
	unsigned referral_count;
	struct list removals;	       /* those that wait for queues */
	uint64_t last_shutdown_number; /* this and the next: see fabrics/shutdown.c */
	unsigned flush_count;
	bool is_drained; /* see access.h */

	struct target_records records;
	struct authenticator authenticator;
	struct list controllers;
	struct tick_wheel ticks;
	struct list cross_resets;     /* those in progress; see admin/cross_reset.c */
	struct list waiting_connects; /* oldest first; see fabrics/connect_wait.c */
	struct controller_watch watch;
	struct list hosts_to_review; /* this and the next two: see ordering/stale_controller.c */
	struct message review;
	atomic_bool review_is_posted;
	struct list counted_hosts;
	void *counted_hosts_by_nqn;
	unsigned counted_host_count, absent_counted_host_count;
	uint64_t started_at, now;
	uint64_t unheard_time; /* how far target_heard_until() lags behind `now` */
	uint8_t machine_id[16];
};

/* Compare a deadline for a host with this, so that our own pause is not taken for its silence. */
static inline uint64_t target_heard_until(const struct target *target)
{
	return target->now - target->unheard_time;
}

/* On any thread. `done` runs from `home`. */
static inline void target_visit_workers(const struct target *target, struct worker_visit *visit,
					worker_visit_step *run, struct mailbox *home,
					worker_visit_step *done)
{
	*visit = (struct worker_visit){
		.workers = target->worker_mailboxes,
		.worker_count = target->worker_count,
		.run = run,
		.home = home,
		.done = done,
	};
	worker_visit_start(visit);
}
